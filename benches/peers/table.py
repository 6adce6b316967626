"""Joins the comparisons' lists into one, and shows them as a table. Start it through run.sh."""

import json
import sys
from pathlib import Path

GOALS = {
    "ring-10k": 1.5,
    "ring-64": 5,
    "pack-plan": 5,
    "pack-fill": 5,
    "mcts-9": 2,
    "mcts-19": 3,
    "go-visits": 2.5,
    "dispatch": 2.5,
    "train-tokens": 1.5,
    "decode-tokens": 2,
}


def main() -> None:
    rows = [row for path in sys.argv[1:] for row in json.loads(Path(path).read_text())]
    for row in rows:
        goal, (low, high) = GOALS.get(row["name"]), row["ratio_range"]
        fills_less = row.get("ours_fill", 1) < row.get("peer_fill", 1)
        verdict = ""
        if goal is not None:
            verdict = f"goal {goal}" + ", BEHIND" * (row["ratio"] < goal or fills_less)
        print(
            f"{row['name']:19}{row['ours']:10.4g}{row['peer']:10.4g} {row['unit']:14}"
            f"{row['ratio']:6.2f} ({low:.2f} to {high:.2f})  {verdict}",
            file=sys.stderr,
        )
    print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
