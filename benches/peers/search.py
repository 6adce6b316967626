"""Times keepfed's search and OpenSpiel's in turns on one core. Start it through run.sh."""

import json
import os
import subprocess
import sys
from functools import partial

from turns import Ours, compare

ROUNDS = 7


def printed_rate(*command: str) -> float:
    return float(subprocess.check_output(command))


def main() -> None:
    open_spiel = sys.argv[1]
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    results = []
    for size in (9, 19):
        search = Ours("search", str(size))
        searches = str(8000 // size**2)
        own = partial(search.rate, searches)
        other = partial(printed_rate, open_spiel, str(size), searches)
        results.append(compare(f"mcts-{size}", "simulations/s", own, other, "OpenSpiel", ROUNDS))
        search.close()
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
