"""What every comparison shares: our process, the rounds in turns, and the lengths of episodes."""

import os
import subprocess
import sys
from collections.abc import Callable
from statistics import median
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

ROW_LENGTH = 512

Lengths: TypeAlias = NDArray[np.int64]
Rate = Callable[[], float]
Row = dict[str, object]


class Ours:
    """The Rust program of this folder, which answers each line with seconds and a number."""

    def __init__(self, *arguments: str) -> None:
        command, pipe = [os.environ["OURS"], *arguments], subprocess.PIPE
        # keepfed runs as its users get it, without the peer's settings for malloc.
        plain = {name: it for name, it in os.environ.items() if not name.startswith("MALLOC_")}
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=plain)

    def tell(self, line: str) -> None:
        print(line, file=self.process.stdin, flush=True)

    def job(self, line: str = "") -> tuple[float, float]:
        assert self.process.stdout is not None
        self.tell(line)
        seconds, number = self.process.stdout.readline().split()
        return float(seconds), float(number)

    def rate(self, line: str = "") -> float:
        seconds, work = self.job(line)
        return work / seconds

    def close(self) -> None:
        self.process.communicate()


def compare(name: str, unit: str, ours: Rate, peer: Rate, peer_name: str, rounds: int) -> Row:
    rates = []
    for number in range(1, rounds + 1):
        own, other = ours(), peer()
        rates.append((own, other, own / other))
        print(f"{name} {number}/{rounds}: {own:.4g} against {other:.4g} {unit}", file=sys.stderr)
    row: Row = {"name": name, "unit": unit, "peer_name": peer_name}
    for key, values in zip(("ours", "peer", "ratio"), zip(*rates, strict=True), strict=True):
        row |= {key: median(values), f"{key}_range": [min(values), max(values)]}
    return row


def histogram() -> str:
    return os.environ.get("HISTOGRAM") or "synthetic"


def draw_lengths(count: int) -> Lengths:
    random, path = np.random.default_rng(0), os.environ.get("HISTOGRAM")
    if not path:
        return random.lognormal(5.3, 0.9, count).clip(1, ROW_LENGTH).astype(np.int64)
    try:
        lengths, counts = np.loadtxt(path, np.int64, skiprows=1, ndmin=2).T
    except (OSError, ValueError) as error:
        sys.exit(f"{path}: expected a header, then length and count: {error}")
    if lengths.min() < 1 or lengths.max() > ROW_LENGTH:
        sys.exit(f"{path}: give lengths from 1 to {ROW_LENGTH}")
    return random.choice(lengths, count, p=counts / counts.sum())
