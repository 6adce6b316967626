"""Times keepfed's engine and Leela Zero in turns, on one network. Start it through run.sh."""

import json
import random
import sys
from pathlib import Path

from gtp import Engine, compare_engines, use_two_cores

VISITS = 1600
BLOCKS, FILTERS = 6, 64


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


def main() -> None:
    folder = Path(sys.argv[1])
    weights = folder / "weights.txt"
    write_weights(weights)
    use_two_cores()
    leela = [str(folder / "leelaz"), f"-w{weights}", f"-v{VISITS}"]
    leela += ["-gq", "--noponder", "--timemanage", "off", "-r0"]
    peers = {f"leelaz -t{threads}": Engine([*leela, f"-t{threads}"], VISITS) for threads in (2, 4)}
    print(json.dumps([compare_engines("go-visits", weights, VISITS, peers)]))


if __name__ == "__main__":
    main()
