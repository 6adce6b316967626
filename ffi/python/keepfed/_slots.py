"""Weight slots: the newest version of a payload, from one publisher to many processes."""

from typing import Any, Self

from numpy.typing import NDArray

from ._library import Bytes, PathLike, SharedFile, check, ffi, found, lib, raw, wait
from ._loans import Builder, Lent, address_of


class Slots(SharedFile):
    _name = "kf_slots"

    @classmethod
    def create(
        cls, path: PathLike | None = None, *, slot_bytes: int, slots: int = 0, mode: int = 0
    ) -> Self:
        """As Ring.create."""
        return cls._create(path, slot_bytes=slot_bytes, slots=slots, mode=mode)

    @property
    def publisher_alive(self) -> bool:
        return bool(self._info().publisher_alive)

    def read(
        self, into: bytearray | NDArray[Any], at_least: int = 0, timeout: float | None = None
    ) -> tuple[int, int] | None:
        """Copies the newest version once it is `at_least`, and returns its number and its bytes.

        After the timeout it returns None, and `into` may hold anything.
        """
        buffer = raw(into, writable=True)
        version, length = ffi.new("uint64_t *"), ffi.new("size_t *")

        def attempt(timeout_ns: int) -> int:
            arguments = at_least, buffer, len(buffer), timeout_ns, version, length
            return self._call(lib.kf_slots_read, *arguments)

        return (version[0], length[0]) if found(wait(attempt, timeout)) else None


class Publisher(Builder):
    """The only publisher of some slots. It never waits. Each version must be above the last."""

    def __init__(self, slots: Slots) -> None:
        super().__init__("kf_publisher", slots._call, lib.kf_publisher_open)

    def publish(self, version: int, payload: Bytes) -> None:
        data = raw(payload)
        with self._lock:
            self._recall("publish")
            check(self._call(lib.kf_publisher_publish, version, data, len(data)))

    def reserve(self, version: int, length: int) -> Lent:
        """Lends bytes to build `version` in, for `commit`. They are not zeroed."""
        with self._lock:
            self._recall("reserve")
            start = self._output("void *", lib.kf_publisher_reserve, version, length)
            return Lent(self, address_of(start), length)

    def commit(self) -> None:
        with self._lock:
            self._recall("commit")
            check(self._call(lib.kf_publisher_commit))
