"""A window of recent records to sample from."""

from typing import Any, Literal

from ._library import ALMOST_ZERO, Bytes, PathLike, c_text, check, ffi, found, lib, raw, struct
from ._loans import Lender, Lent, address_of

_SAMPLING = {
    "uniform": lib.KF_SAMPLE_UNIFORM,
    "fifo": lib.KF_SAMPLE_FIFO,
    "prioritised": lib.KF_SAMPLE_PRIORITISED,
}


class Sample(Lent):
    """A record of a window, until the next insert."""

    __slots__ = ("key", "probability", "times_sampled")

    def __init__(self, replay: Lender, sample: Any) -> None:
        super().__init__(replay, address_of(sample.data), sample.length)
        self.key: int = sample.key
        self.probability: float = sample.probability
        self.times_sampled: int = sample.times_sampled


class Replay(Lender):
    """The newest records within a count and a size; with `restore`, those of a saved window."""

    def __init__(
        self,
        records: int,
        bytes: int,
        *,
        sampling: Literal["uniform", "fifo", "prioritised"] = "uniform",
        exponent: float = 1.0,
        samples_per_insert: float | None = None,
        warm_up: int = 0,
        seed: int = 0,
        restore: PathLike | None = None,
    ) -> None:
        if sampling not in _SAMPLING:
            raise ValueError(f"sampling is {sampling!r}: it must be one of {list(_SAMPLING)}")
        if samples_per_insert == 0:
            raise ValueError("samples_per_insert is 0: it must be above that, or None")
        config = struct(
            "kf_replay_config",
            records=records,
            bytes=bytes,
            sampling=_SAMPLING[sampling],
            exponent=exponent or ALMOST_ZERO,
            samples_per_insert=samples_per_insert or 0,
            warm_up=warm_up,
            seed=seed,
        )
        if restore is None:
            super().__init__("kf_replay", lib.kf_replay_new, config)
        else:
            super().__init__("kf_replay", lib.kf_replay_restore, c_text(restore), config)

    def __len__(self) -> int:
        return int(self._info().records)

    def insert(self, record: Lent | Bytes) -> int:
        """Copies a record in and returns its key, unless an array still shows a sample."""
        data = raw(record.data if isinstance(record, Lent) else record)
        with self._lock:
            self._recall("insert")
            return int(self._output("uint64_t", lib.kf_replay_insert, data, len(data)))

    def set_priority(self, key: int, priority: float) -> bool:
        """Returns whether that record is still in the window."""
        return found(self._call(lib.kf_replay_set_priority, key, priority))

    def sample(self, count: int) -> list[Sample]:
        """Exactly `count` samples, or none if there are not that many to be had."""
        samples = ffi.new("kf_sample[]", count)
        with self._lock:
            has_drawn = found(self._call(lib.kf_replay_sample, samples, count))
            return [Sample(self, sample) for sample in samples] if has_drawn else []

    def save(self, path: PathLike) -> None:
        check(self._call(lib.kf_replay_save, c_text(path)))
