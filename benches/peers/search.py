"""Times keepfed's search and its peers in turns. Start it through run.sh."""

import json
import os
import random
import subprocess
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path

from turns import Ours, Rate, compare

ROUNDS = 7
VISITS = 1600
BLOCKS, FILTERS = 6, 64


def printed_rate(*command: str) -> float:
    return float(subprocess.check_output(command))


def write_weights(path: Path) -> None:
    """Random weights in Leela Zero's format, scaled so that no layer saturates."""
    draw = random.Random(0).gauss

    def layer(outputs: int, inputs: int, gain: float = 1.0) -> list[list[float]]:
        return [[draw(0, gain / inputs**0.5) for _ in range(outputs * inputs)], [0.0] * outputs]

    def unit(outputs: int, inputs: int) -> list[list[float]]:
        return [*layer(outputs, inputs), [0.0] * outputs, [1.0] * outputs]

    tensors = unit(FILTERS, 9 * 18)
    for _ in range(2 * BLOCKS):
        tensors += unit(FILTERS, 9 * FILTERS)
    tensors += unit(2, FILTERS) + layer(362, 722)
    tensors += unit(1, FILTERS) + layer(256, 361) + layer(1, 256, gain=0.1)
    lines = [" ".join(f"{value:.5g}" for value in tensor) for tensor in tensors]
    path.write_text("\n".join(["1", *lines, ""]))


def visit_rate(command: list[str]) -> Rate:
    """Each call searches a new position, so that neither tree nor cache helps."""
    pipe, rows = subprocess.PIPE, count(1)
    engine = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def ask(line: str) -> None:
        assert engine.stdout is not None
        print(line, file=engine.stdin, flush=True)
        if not engine.stdout.readline().startswith("=") or engine.stdout.readline().strip():
            sys.exit(f"{command[0]} failed at {line}")

    def rate() -> float:
        ask("clear_board")
        ask(f"play b B{next(rows)}")
        ask("play w Q16")
        started = time.perf_counter()
        ask("genmove b")
        return VISITS / (time.perf_counter() - started)

    return rate


def main() -> None:
    work, keepfed = Path(sys.argv[1]), sys.argv[2]
    cores = sorted(os.sched_getaffinity(0))[-2:]
    os.sched_setaffinity(0, cores[-1:])
    results = []
    for size in (9, 19):
        search, searches = Ours("search", str(size)), str(8000 // size**2)
        own = partial(search.rate, searches)
        other = partial(printed_rate, str(work / "peer"), str(size), searches)
        results.append(compare(f"mcts-{size}", "simulations/s", own, other, "OpenSpiel", ROUNDS))
        search.close()

    os.sched_setaffinity(0, cores)
    write_weights(weights := work / "weights.txt")
    ours = visit_rate([keepfed, "go", "gtp", f"--net={weights}", f"--sims={VISITS}"])
    flags = f"-gq --noponder --timemanage off -r0 -v{VISITS}".split()
    leela = [str(work / "leela-zero" / "leelaz"), *flags]
    peers = {threads: visit_rate([*leela, f"-t{threads}", f"-w{weights}"]) for threads in (2, 4)}
    best = max(peers, key=lambda threads: max(peers[threads]() for _ in range(2)))
    ours()
    results.append(compare("go-visits", "visits/s", ours, peers[best], f"leelaz -t{best}", ROUNDS))
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
