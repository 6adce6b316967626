"""Joins the comparisons' lists into one, and shows them as a table. Start it through run.sh."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from turns import has_bfloat16_products, show

GOALS = {
    "grpo-step": 4 if has_bfloat16_products() else 3,
    "decode-tokens": 2,
    "train-tokens": 1.5,
    "go-visits": 2.5,
    "katago-visits": 2,
    "ring-10k": 1.5,
    "ring-64": 5,
    "pack-plan": 5,
    "pack-fill": 5,
    "mcts-9": 2,
    "mcts-19": 3,
    "dispatch": 2.5,
}


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Each row says when it was measured, since a part's file may be from an earlier run."""
    measured = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="minutes")
    return [row | {"measured": measured} for row in json.loads(path.read_text())]


def verdict(row: dict[str, Any]) -> str:
    if row.get("ours_unfinished") or row.get("peer_unfinished"):
        return f"UNFINISHED runs: ours {row['ours_unfinished']}, peer {row['peer_unfinished']}"
    goal = GOALS.get(row["name"])
    if goal is None:
        return ""
    fills_less = row.get("ours_fill", 1) < row.get("peer_fill", 1)
    return f"goal {goal}" + ", BEHIND" * (row["ratio"] < goal or fills_less)


def main() -> None:
    paths = [path for path in map(Path, sys.argv[1:]) if path.exists()]
    rows = [row for path in paths for row in read_rows(path)]
    for row in rows:
        low, high = row["ratio_range"]
        show(
            f"{row['name']:19}{row['ours']:10.4g}{row['peer']:10.4g} {row['unit']:14}"
            f"{row['ratio']:6.2f} ({low:.2f} to {high:.2f})  {verdict(row)}"
        )
    print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
