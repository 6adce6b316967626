"""Times Go engines through the Go Text Protocol."""

import os
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

from turns import Row, compare, fastest

ROUNDS = 7


def use_two_cores() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])


class Engine:
    """A program that spends `visits` on each move of a 19x19 game."""

    def __init__(self, command: list[str], visits: int) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        self.program = command[0]
        self.visits = visits
        self.rows = count(1)

    def ask(self, line: str) -> None:
        answer = self.process.stdout
        assert answer is not None
        print(line, file=self.process.stdin, flush=True)
        if not answer.readline().startswith("=") or answer.readline().strip():
            sys.exit(f"{self.program} failed at {line}")

    def rate(self) -> float:
        """Each call searches a new position, so that neither tree nor cache helps."""
        self.ask("clear_board")
        self.ask("komi 7.5")
        self.ask(f"play b B{next(self.rows)}")
        # Off the diagonals, since KataGo searches only half of a symmetric position.
        self.ask("play w R16")
        started = time.perf_counter()
        self.ask("genmove b")
        return self.visits / (time.perf_counter() - started)

    def close(self) -> None:
        self.process.communicate("quit\n")


def compare_engines(name: str, network: Path, visits: int, peers: dict[str, Engine]) -> Row:
    """Sets keepfed against the fastest of `peers`."""
    tries = 2
    best = fastest({setting: peer.rate for setting, peer in peers.items()}, tries)
    keepfed = [os.environ["KEEPFED"], "go", "gtp", f"--net={network}", f"--sims={visits}"]
    ours = Engine(keepfed, visits)
    # As many as the peer has had, so that both go on to the same positions.
    for _ in range(tries):
        ours.rate()
    row = compare(name, "visits/s", ours.rate, peers[best].rate, best, ROUNDS)
    for engine in (ours, *peers.values()):
        engine.close()
    return row | {"visits": visits}
