"""Prints the table of docs/results.md: long runs on the demo's task, by staleness.

Usage: python3 scripts/staleness.py target/release/keepfed [SEEDS "KEY=VALUE ..."]...
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SETTINGS = Path(__file__).parents[1] / "examples/lookup.toml"
BOUNDS = (2, 8, 32, 128)
PRESETS = ("dr_grpo", "rloo", "gspo", "ppo")
# With a quick tool and no limit on admission, every step is as stale as the bound lets it be.
FULL = "lookup.median_ms=0.5 staleness.admit=all"
ROWS = [
    *((1, f"staleness.bound=8 loss.preset={preset} {FULL}") for preset in PRESETS),
    (2, f"staleness.bound=8 loss.preset=dapo {FULL}"),
    (2, "staleness.bound=8 loss.preset=dapo lookup.median_ms=0.5"),
    (5, f"staleness.bound=8 loss.preset=dapo optimizer.beta2=0.999 {FULL}"),
    *((1, f"staleness.bound={bound} loss.anchor=0 {FULL}") for bound in (2, 32)),
    *((5, f"staleness.bound={bound} {FULL}") for bound in BOUNDS),
]


@dataclass
class Run:
    staleness: float
    steps_to_learn: int
    lowest: float
    last: float


def train(keepfed: str, settings: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command = [keepfed, "train", str(SETTINGS), f"--set=run_dir={folder}"]
        command += [f"--set={it}" for it in f"stop.reward=0 stop.steps=3000 {settings}".split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line) for line in lines]
    learnt = next(it["step"] for it in steps[19:] if it["recent_reward"] >= 0.9)
    return Run(
        staleness=statistics.mean(it["staleness"] for it in steps),
        steps_to_learn=learnt,
        lowest=min(it["recent_reward"] for it in steps[learnt + 99 :]),
        last=statistics.mean(it["reward"] for it in steps[-500:]),
    )


def main(keepfed: str, *given: str) -> None:
    rows = list(zip(map(int, given[::2]), given[1::2], strict=True)) or ROWS
    print("| Settings | Seeds | Mean staleness | Steps to 0.9 | Lowest | Last 500 |")
    print("|---|---|---|---|---|---|")
    pool = ThreadPoolExecutor(max_workers=os.cpu_count())
    started = [
        [pool.submit(train, keepfed, f"{settings} seed={seed + 1}") for seed in range(seeds)]
        for seeds, settings in rows
    ]
    for (seeds, settings), futures in zip(rows, started, strict=True):
        runs = [future.result() for future in futures]
        steps = sorted({it.steps_to_learn for it in runs})
        cells = [
            f"`{settings}`",
            str(seeds),
            f"{statistics.mean(it.staleness for it in runs):.1f}",
            f"{steps[0]} to {steps[-1]}" if len(steps) > 1 else str(steps[0]),
            f"{min(it.lowest for it in runs):.3f}",
            f"{min(it.last for it in runs):.3f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
