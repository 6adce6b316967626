"""The ring: records between processes, through shared memory."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ._library import (
    SLICE_NS,
    Bytes,
    PathLike,
    SharedFile,
    as_dataclass,
    check,
    ffi,
    found,
    lib,
    pointer,
    raw,
    wait,
)
from ._loans import Builder, Lender, Lent, address_of
from ._trajectory import Trajectory, as_struct

_write = lib.kf_writer_write


@dataclass(frozen=True)
class LaneInfo:
    """Counts run from the ring's creation. A long wait in Python counts 20 times a second."""

    writer_alive: bool
    queued_bytes: int
    committed: int
    acknowledged: int
    waited: int
    refused: int
    corrupt: int


class Ring(SharedFile):
    """One file with a lane for each writer, and one reader. Others open it by its `path`."""

    _name = "kf_ring"

    @classmethod
    def create(
        cls, path: PathLike | None = None, *, lanes: int = 0, lane_bytes: int = 0, mode: int = 0
    ) -> Self:
        """Without a path it is in /dev/shm, and vanishes with its last user. 0 is the default."""
        return cls._create(path, lanes=lanes, lane_bytes=lane_bytes, mode=mode)

    @property
    def lanes(self) -> int:
        return int(self._info().lanes)

    @property
    def max_record_bytes(self) -> int:
        return int(self._info().max_record_bytes)

    @property
    def reader_alive(self) -> bool:
        return bool(self._info().reader_alive)

    def lane(self, lane: int) -> LaneInfo:
        return as_dataclass(LaneInfo, self._report("kf_lane_info", lib.kf_ring_get_lane, lane))


class Writer(Builder):
    """The only writer of `lane`, or of the first that is free."""

    def __init__(self, ring: Ring, lane: int | None = None) -> None:
        if lane is None:
            super().__init__("kf_writer", ring._call, lib.kf_writer_open)
        else:
            super().__init__("kf_writer", ring._call, lib.kf_writer_open_lane, lane)
        self._reserved: int | None = None

    @property
    def lane(self) -> int:
        return int(self._info().lane)

    @property
    def committed(self) -> int:
        """How many records the lane has ever committed."""
        return int(self._info().committed)

    def write(self, record: Bytes | Trajectory, timeout: float | None = None) -> None:
        """Commits a copy of `record`, or raises Full after the timeout."""
        # The usual case is spelt out, since each Python call costs as much as a record's copy.
        if timeout is None and not isinstance(record, Trajectory):
            data = record if type(record) is bytes else raw(record)
            with self._lock:
                is_free = self._reserved is None and self._handle is not None
                if is_free and not _write(self._handle, data, len(data), SLICE_NS):
                    return
        check(wait(partial(self._try_write, record), timeout))

    def _try_write(self, record: Bytes | Trajectory, timeout_ns: int) -> int:
        with self._lock:
            self._give_back("write")
            if isinstance(record, Trajectory):
                trajectory, _arrays = as_struct(record)
                return int(lib.kf_trajectory_write(trajectory, self._raw, timeout_ns))
            data = raw(record)
            return int(_write(self._raw, data, len(data), timeout_ns))

    def reserve(self, length: int, timeout: float | None = None) -> Lent:
        """Lends bytes of the lane to build a record in, for `commit`. They are not zeroed."""
        start, lent = ffi.new("void **"), []

        def attempt(timeout_ns: int) -> int:
            with self._lock:
                self._give_back("reserve")
                if not (status := self._call(lib.kf_writer_reserve, length, timeout_ns, start)):
                    self._reserved = length
                    lent.append(Lent(self, address_of(start[0]), length))
                return status

        check(wait(attempt, timeout))
        return lent[0]

    def commit(self, length: int | None = None) -> None:
        """Hands the reserved bytes to the reader, or the first `length` of them."""
        with self._lock:
            self._recall("commit")
            length = (self._reserved or 0) if length is None else length
            check(self._call(lib.kf_writer_commit, length))
            self._reserved = None

    def _give_back(self, action: str) -> None:
        self._recall(action)
        self._reserved = None


class Record(Lent):
    """A record in shared memory, until the reader acknowledges it."""

    __slots__ = ("lane", "position")
    _lender: "Reader"
    lane: int
    #: The bytes written to its lane before it. It is the same if the record is read again.
    position: int

    def __init__(self, reader: "Reader", row: list[int]) -> None:
        self._lender, self._round = reader, reader._round
        self._address, self._length, self.lane, self.position = row

    @property
    def data(self) -> NDArray[np.uint8]:
        """A read-only view. The record cannot be acknowledged for as long as you keep it."""
        reader = self._lender
        # With the lane's array in hand, no other thread can acknowledge; so this needs no lock.
        start, window = reader._lanes.get(self.lane, (0, None))
        offset = self._address - start
        end = offset + self._length
        if window is None or offset < 0 or end > reader._span or self._round != reader._round:
            del window
            return super().data
        return window[offset:end]


class Reader(Lender):
    """The only reader of a ring. It goes on from the last acknowledgement."""

    def __init__(self, ring: Ring, batch: int = 256) -> None:
        super().__init__("kf_reader", ring._call, lib.kf_reader_open)
        self._span = ring.max_record_bytes
        # A kf_record is four words.
        self._records = np.zeros((batch, 4), np.uint64)
        self._arguments = ffi.cast("kf_record *", pointer("uint64_t", self._records)), batch
        # Above 0 while records have been read and not handed over, as after Ctrl-C.
        self._count = ffi.new("size_t *")
        # One array serves many records, since a slice costs far less than a new one.
        self._lanes: dict[int, tuple[int, NDArray[np.uint8]]] = {}

    def read(self, timeout: float | None = None) -> list[Record]:
        """The next records as soon as there is one, or none after the timeout."""
        records: list[Record] = []

        def attempt(timeout_ns: int) -> int:
            with self._lock:
                arguments = self._raw, *self._arguments, timeout_ns, self._count
                status: int = 0 if self._count[0] else lib.kf_reader_read(*arguments)
                if not status:
                    rows = self._records[: self._count[0]].tolist()
                    records.extend([Record(self, row) for row in rows])
                    self._count[0] = 0
                return status

        found(wait(attempt, timeout))
        return records

    def acknowledge(self) -> None:
        """Frees every record read so far. It raises BufferError while an array shows one."""
        with self._lock:
            self._recall("acknowledge")
            if not self._count[0]:
                check(self._call(lib.kf_reader_acknowledge))

    def _view(self, lent: Lent) -> NDArray[np.uint8]:
        assert isinstance(lent, Record)
        # The largest record could have begun here, so that much is mapped.
        window = self._window(lent._address, self._span, writable=False)
        self._lanes[lent.lane] = lent._address, window
        return window[: lent._length]

    def _recall(self, action: str) -> None:
        self._lanes.clear()
        super()._recall(action)
