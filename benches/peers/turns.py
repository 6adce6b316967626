"""What every comparison shares: our process, the rounds in turns, and the lengths of episodes."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

ROW_LENGTH = 512

Lengths: TypeAlias = NDArray[np.int64]
Rate = Callable[[], float]
Row = dict[str, object]
Setting = TypeVar("Setting")


def show(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def has_bfloat16_products() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def plain_environment() -> dict[str, str]:
    """keepfed runs as its users get it, without the peer's settings for malloc."""
    return {name: it for name, it in os.environ.items() if not name.startswith("MALLOC_")}


class Ours:
    """The Rust program of this folder, which answers each line with seconds and a number."""

    def __init__(self, *arguments: str) -> None:
        command, pipe = [os.environ["OURS"], *arguments], subprocess.PIPE
        plain = plain_environment()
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


def fastest(peers: Mapping[Setting, Rate], tries: int = 2) -> Setting:
    """The setting with the best single rate, so that a first, cold try does it no harm."""
    rates = {}
    for setting, peer in peers.items():
        rates[setting] = max(peer() for _ in range(tries))
        show(f"the peer with {setting}: {rates[setting]:.4g}")
    return max(rates, key=rates.__getitem__)


def spreads(**figures: Sequence[float]) -> Row:
    """The median and the range of each figure."""
    row: Row = {}
    for key, values in figures.items():
        row |= {key: median(values), f"{key}_range": [min(values), max(values)]}
    return row


def compare(name: str, unit: str, ours: Rate, peer: Rate, peer_name: str, rounds: int) -> Row:
    own_rates: list[float] = []
    peer_rates: list[float] = []
    for number in range(1, rounds + 1):
        own_rates.append(ours())
        peer_rates.append(peer())
        show(f"{name} {number}/{rounds}: {own_rates[-1]:.4g} against {peer_rates[-1]:.4g} {unit}")
    ratios = [own / other for own, other in zip(own_rates, peer_rates, strict=True)]
    row: Row = {"name": name, "unit": unit, "peer_name": peer_name}
    return row | spreads(ours=own_rates, peer=peer_rates, ratio=ratios)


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
