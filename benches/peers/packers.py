"""The peers' side of each job. A job returns its seconds and the rows that it made."""

import importlib
import importlib.util
import sys
import time
from collections.abc import Callable
from types import ModuleType

import numpy as np
import seqpacker
from turns import ROW_LENGTH, Lengths

Job = Callable[[], tuple[float, float]]


def seqpacker_plan(lengths: Lengths, strategy: str) -> Job:
    """Uses `pack_flat`, which builds no Python objects for the rows."""

    def job() -> tuple[float, int]:
        start = time.perf_counter()
        _, splits = seqpacker.Packer(ROW_LENGTH, strategy).pack_flat(lengths)
        return time.perf_counter() - start, len(splits) + 1

    return job


def tunix_packing() -> ModuleType:
    """Imports Tunix's packer without the package's `__init__`, which needs JAX."""
    package = importlib.util.find_spec("tunix")
    if package is None:
        sys.exit("Tunix is not installed; start this through run.sh")
    sys.modules["tunix"] = importlib.util.module_from_spec(package)
    packing = importlib.import_module("tunix.rl.packing")
    if packing._packing_ext is None:
        sys.exit("Tunix's C++ extension is missing, so it would not run at its best")
    return packing


def tunix_fill(lengths: Lengths) -> Job:
    """Writes six columns: ids, two masks, advantages, segment ids and positions."""
    packing = tunix_packing()
    items = [
        packing.PackItem(
            prompt_ids=np.zeros(1, np.int32),
            completion_ids=np.arange(1, length, dtype=np.int32),
            completion_mask=np.ones(length - 1, np.float32),
            advantages=np.full(length - 1, 0.5, np.float32),
        )
        for length in lengths
    ]

    def job() -> tuple[float, int]:
        start = time.perf_counter()
        chunks = packing.pack_core(items, budget=ROW_LENGTH, pack_size=8)
        seconds = time.perf_counter() - start
        rows = sum(np.count_nonzero(chunk.num_real_segments) for chunk in chunks)
        return seconds, int(rows)

    return job
