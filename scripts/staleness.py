"""Prints the table of docs/losses.md: steps to a reward of 0.9 on the demo's task, by staleness.

Usage: python3 scripts/staleness.py target/release/keepfed
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = Path(__file__).parents[1] / "examples/lookup.toml"


def run(bound: int, importance: str, seed: int) -> tuple[str, float]:
    """The steps that it took, and the mean staleness that it trained on."""
    with tempfile.TemporaryDirectory() as folder:
        # With a tool that takes no time, the actor runs as far ahead as the bound lets it.
        settings = f"lookup.median_ms=0 staleness.bound={bound} staleness.late=wait seed={seed}"
        command = [sys.argv[1], "train", str(SETTINGS), "--json", f"--set=run_dir={folder}"]
        command += [f"--set={it}" for it in f"{settings} loss.importance={importance}".split()]
        summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    missed = f"{summary['final_reward']:.2f} after {summary['steps']}"
    steps = str(summary["steps"]) if summary["stop"] == "reward" else missed
    return steps, statistics.mean(json.loads(line)["staleness"] for line in lines)


if __name__ == "__main__":
    print("| `staleness.bound` | Mean staleness | `truncated` | `none` |\n|---|---|---|---|")
    for bound in (0, 4, 16, 64):
        runs = [[run(bound, it, seed) for seed in (1, 2, 3)] for it in ("truncated", "none")]
        staleness = statistics.mean(it[1] for seeds in runs for it in seeds)
        cells = " | ".join(", ".join(it[0] for it in seeds) for seeds in runs)
        print(f"| {bound} | {staleness:.1f} | {cells} |", flush=True)
