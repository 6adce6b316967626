"""The C library: loading it, its errors, its waits and its handles."""

import dataclasses
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

import cffi
import numpy as np
from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")
Scalar = TypeVar("Scalar", bound=np.generic)
PathLike = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview | NDArray[Any]

# A signal does not end a wait in C, so none lasts longer than this.
SLICE_NS = 50_000_000
# In a configuration, 0 itself chooses the default.
ALMOST_ZERO = 1e-30


def _declarations(header: str) -> str:
    """The header without the preprocessor's lines, but for those that name a number."""
    header = re.sub(r"#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    return re.sub(r"(?m)^#(?!define KF_\w+ \d+$).*", "", header)


ffi: Any = cffi.FFI()
ffi.cdef(_declarations(Path(__file__).with_name("keepfed.h").read_text()))
lib: Any = ffi.dlopen(str(Path(__file__).with_name("libkeepfed.so")))


class Error(Exception):
    """A failure in keepfed. `status` is its name in the C API, such as "KF_INVALID"."""

    status: str = ""


class Full(Error):
    """There was no room in time. Nothing was written."""


class Corrupt(Error):
    """Stored data failed its checks. A ring has skipped it, and reading can go on."""


class Taken(Error):
    """A live process holds the lane, or the reader's or publisher's place."""


_ERRORS = {lib.KF_FULL: Full, lib.KF_CORRUPT: Corrupt, lib.KF_TAKEN: Taken}
_AGAIN = (lib.KF_FULL, lib.KF_EMPTY)


def text(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def c_text(value: PathLike | None) -> Any:
    if value is None:
        return ffi.NULL
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise ValueError(f"{value!r} has a NUL in it")
    return ffi.new("char[]", encoded)


def check(status: int) -> None:
    if status:
        error = _ERRORS.get(status, Error)(text(lib.kf_error_message()))
        error.status = str(ffi.string(ffi.cast("kf_status", status)))
        raise error


def found(status: int) -> bool:
    """Whether the call had something to give."""
    if status == lib.KF_EMPTY:
        return False
    check(status)
    return True


def wait(attempt: Callable[[int], int], timeout: float | None) -> int:
    """Repeats `attempt(timeout_ns)` while it finds no room or nothing, and returns its status."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"the timeout is {timeout}: it must be 0 or more, or None")
    left = float("inf") if timeout is None else timeout
    deadline = time.monotonic() + left
    while (status := attempt(int(min(left * 1e9, SLICE_NS)))) in _AGAIN:
        if (left := deadline - time.monotonic()) <= 0:
            break
        # Another thread may be waiting for the same object.
        time.sleep(0)
    return status


def struct(name: str, /, **fields: Any) -> Any:
    """A struct that begins with its size. The caller keeps alive what its fields point to."""
    return ffi.new(f"{name} *", {"size": ffi.sizeof(name), **fields})


def output(c_type: str, function: Callable[..., int], *arguments: Any) -> Any:
    """What `function` writes through its last argument."""
    place = ffi.new(f"{c_type} *")
    check(function(*arguments, place))
    return place[0]


def report(name: str, function: Callable[..., int], *arguments: Any) -> Any:
    info = struct(name)
    check(function(*arguments, info))
    return info


def as_dataclass(kind: type[T], info: Any, **others: Any) -> T:
    """Copies the fields of a C struct that `kind` has, each as the type that it has there."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    types: dict[str, Any] = {it.name: it.type for it in fields if it.name not in others}
    return kind(**{name: cast(getattr(info, name)) for name, cast in types.items()}, **others)


def vector(values: ArrayLike, dtype: type[Scalar]) -> NDArray[Scalar]:
    """`values` as C takes them, copied only if need be. A value that would change is refused."""
    given = np.asarray(values)
    if given.ndim != 1:
        raise ValueError(f"expected one dimension, not the shape {given.shape}")
    converted = np.require(given, dtype, ["C", "A"])
    may_differ = given.dtype != converted.dtype and converted.dtype.kind == "u"
    if may_differ and not np.array_equal(given, converted):
        raise ValueError(f"expected whole numbers that fit {converted.dtype}")
    return converted


def pointer(c_type: str, array: NDArray[Any]) -> Any:
    return ffi.from_buffer(f"{c_type}[]", array)


def raw(data: Bytes, writable: bool = False) -> Any:
    """The bytes of any buffer. A strided array is copied, if it is only to be read."""
    if isinstance(data, np.ndarray):
        if data.dtype.hasobject:
            raise TypeError("an array of objects has no bytes to share")
        if not (data.flags.c_contiguous or writable):
            data = data.copy()
    return ffi.from_buffer(data, require_writable=writable)


class Handle:
    """Owns an object of the library. A call holds its lock, since the interpreter's is released."""

    def __init__(
        self, name: str, function: Callable[..., int], *arguments: Any, keeps: object = None
    ) -> None:
        """`keeps` lives until the object has been freed."""
        self._name = name
        self._lock = threading.RLock()
        free = getattr(lib, f"{name}_free")
        self._handle = ffi.gc(
            output(f"{name} *", function, *arguments), lambda raw, _kept=keeps: free(raw)
        )

    @property
    def _raw(self) -> Any:
        if self._handle is None:
            raise ValueError(f"the {type(self).__name__} is closed")
        return self._handle

    def _call(self, function: Callable[..., int], *arguments: Any) -> int:
        with self._lock:
            return function(self._raw, *arguments)

    def _output(self, c_type: str, function: Callable[..., int], *arguments: Any) -> Any:
        return output(c_type, self._call, function, *arguments)

    def _report(self, name: str, function: Callable[..., int], *arguments: Any) -> Any:
        return report(name, self._call, function, *arguments)

    def _info(self) -> Any:
        return self._report(f"{self._name}_info", getattr(lib, f"{self._name}_get_info"))

    def close(self) -> None:
        """Frees it now, and not when it is collected."""
        with self._lock:
            handle, self._handle = self._handle, None
            if handle is not None:
                ffi.release(handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(
            f"a {type(self).__name__} cannot be copied or sent: open one where it is used"
        )


class SharedFile(Handle):
    """A file that other processes open by its `path`: a ring, or weight slots."""

    _name: str

    @classmethod
    def _create(cls, path: PathLike | None, **fields: int) -> Self:
        name, config = cls._name, struct(f"{cls._name}_config", **fields)
        if path is None:
            return cls(name, getattr(lib, f"{name}_create_unnamed"), b"/dev/shm", config)
        return cls(name, getattr(lib, f"{name}_create"), c_text(path), config)

    @classmethod
    def open(cls, path: PathLike) -> Self:
        return cls(cls._name, getattr(lib, f"{cls._name}_open"), c_text(path))

    @property
    def path(self) -> str:
        with self._lock:
            return text(self._info().path)
