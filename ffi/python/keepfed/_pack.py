"""Episodes of mixed length into rows of a few fixed lengths."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import Handle, Scalar, as_dataclass, check, ffi, found, lib, pointer, struct, vector

#: An array for each episode, by its number.
Episodes = Sequence[ArrayLike] | Mapping[int, ArrayLike]


class Options(TypedDict, total=False):
    """As in kf_pack_config."""

    devices: int
    micro_batch_rows: int
    micro_batch_tokens: int
    max_segments: int
    attention_parity: int
    drop_overlong: bool


@dataclass(frozen=True)
class PackSummary:
    """Every episode that went in is packed, dropped or empty."""

    episodes: int
    tokens: int
    rows: int
    capacity: int
    dropped_episodes: int
    dropped_tokens: int
    empty_episodes: int


class Layout(Handle):
    """Packed rows. Each column has `shape`, and is written into `out` if you give one."""

    def __init__(self) -> None:
        super().__init__("kf_layout", lib.kf_layout_new)
        # From the library's number for an episode to the user's, where those differ.
        self._numbers: dict[int, int] = {}

    @property
    def shape(self) -> tuple[int, int, int]:
        """Micro-batches, the rows of each, and their length."""
        info = self._info()
        return info.micro_batches, info.micro_batch_rows, info.row_length

    def pad(self, micro_batches: int) -> None:
        """Appends micro-batches of padding until there are this many."""
        check(self._call(lib.kf_layout_pad, micro_batches))

    def rows(self) -> list[list[int]]:
        """The episodes of each row, from left to right."""
        return [[self._numbers.get(place, place) for place in row] for row in self._places()]

    def _places(self) -> list[list[int]]:
        micro_batches, rows, length = self.shape
        segments = ffi.new("kf_segment[]", length)

        def row(index: int) -> list[int]:
            count = self._output("size_t", lib.kf_layout_get_row, index, segments, length)
            return [segment.episode for segment in segments[0:count]]

        return [row(index) for index in range(micro_batches * rows)]

    def tokens(
        self, episodes: Episodes, padding: int = 0, out: NDArray[np.uint32] | None = None
    ) -> NDArray[np.uint32]:
        return self._gather(lib.kf_layout_write_tokens, np.uint32, out, episodes, padding)

    def targets(
        self, episodes: Episodes, padding: int = 0, out: NDArray[np.uint32] | None = None
    ) -> NDArray[np.uint32]:
        """The token that each position predicts. An episode's last position gets `padding`."""
        return self._gather(lib.kf_layout_write_targets, np.uint32, out, episodes, padding)

    def values(
        self, episodes: Episodes, out: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        """A column of the targets: position p gets the value of token p + 1, or else zero."""
        return self._gather(lib.kf_layout_write_values, np.float32, out, episodes)

    def constants(
        self, episodes: ArrayLike | Mapping[int, float], out: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        """As `values`, from one value for each episode."""
        if self._numbers or isinstance(episodes, Mapping):
            picked = self._pick(episodes)
            episodes = [picked.get(place, 0) for place in range(max(picked, default=-1) + 1)]
        values = pointer("float", vector(episodes, np.float32))
        return self._write(lib.kf_layout_write_constants, np.float32, out, values, len(values))

    def segments(self, out: NDArray[np.uint32] | None = None) -> NDArray[np.uint32]:
        """1, 2, ... within each row, and 0 for padding."""
        return self._write(lib.kf_layout_write_segments, np.uint32, out)

    def positions(self, out: NDArray[np.uint32] | None = None) -> NDArray[np.uint32]:
        return self._write(lib.kf_layout_write_positions, np.uint32, out)

    def subtree_ends(self, out: NDArray[np.uint32] | None = None) -> NDArray[np.uint32]:
        """Within a row, token i attends to token j when j <= i < ends[j]."""
        return self._write(lib.kf_layout_write_subtree_ends, np.uint32, out)

    def _pick(self, episodes: Any) -> dict[int, Any]:
        places = (place for row in self._places() for place in row)
        return {place: episodes[self._numbers.get(place, place)] for place in places}

    def _gather(
        self,
        function: Callable[..., int],
        dtype: type[Scalar],
        out: NDArray[Scalar] | None,
        episodes: Episodes,
        *padding: int,
    ) -> NDArray[Scalar]:
        arrays = {place: vector(values, dtype) for place, values in self._pick(episodes).items()}
        table = _table(arrays)
        parts = ffi.cast("void *", table.ctypes.data)
        return self._write(function, dtype, out, parts, len(table), *padding)

    def _write(
        self,
        function: Callable[..., int],
        dtype: type[Scalar],
        out: NDArray[Scalar] | None,
        *arguments: Any,
    ) -> NDArray[Scalar]:
        shape = self.shape
        out = np.empty(shape, dtype) if out is None else out
        if out.shape != shape or out.dtype != dtype or not out.flags.carray:
            raise ValueError(f"out must be a writable, contiguous {np.dtype(dtype)} {shape}")
        check(self._call(function, 0, *arguments, ffi.cast("void *", out.ctypes.data), out.size))
        return out


def _table(arrays: Mapping[int, NDArray[Any]]) -> NDArray[np.uintp]:
    """The address and the length of each of `arrays`, which the caller keeps alive."""
    table = np.zeros((max(arrays, default=-1) + 1, 2), np.uintp)
    for place, array in arrays.items():
        table[place] = array.ctypes.data, len(array)
    return table


def _config(buckets: Sequence[int], options: Options) -> tuple[Any, object]:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown options: {sorted(unknown)}")
    lengths = ffi.new("size_t[]", list(buckets))
    return struct("kf_pack_config", buckets=lengths, bucket_count=len(lengths), **options), lengths


class Packer(Handle):
    """Packs episodes whose lengths are all known."""

    def __init__(self, buckets: Sequence[int], **options: Unpack[Options]) -> None:
        config, _lengths = _config(buckets, options)
        super().__init__("kf_packer", lib.kf_packer_new, config)

    def pack(self, lengths: ArrayLike) -> Layout:
        """Lays out episodes of these lengths, numbered from 0, in the bucket that costs least."""
        values = pointer("uint32_t", vector(lengths, np.uint32))
        return self._arrange(lib.kf_packer_plan, values, len(values))

    def pack_tries(self, episodes: Sequence[ArrayLike], contexts: ArrayLike) -> Layout:
        """As `pack`, with episodes that begin alike in a trie: see `Layout.subtree_ends`.

        An episode's context is how many tokens come before the first that carries loss. Only
        those are shared.
        """
        arrays = {place: vector(tokens, np.uint32) for place, tokens in enumerate(episodes)}
        counts = pointer("uint32_t", vector(contexts, np.uint32))
        if len(counts) != len(arrays):
            raise ValueError(f"there are {len(arrays)} episodes, and {len(counts)} contexts")
        table = _table(arrays)
        parts = ffi.cast("void *", table.ctypes.data)
        return self._arrange(lib.kf_packer_plan_tries, parts, counts, len(counts))

    def _arrange(self, plan: Callable[..., int], *arguments: Any) -> Layout:
        layout = Layout()
        with self._lock:
            check(self._call(plan, *arguments))
            check(self._call(lib.kf_packer_arrange, 0, layout._raw))
        return layout

    @property
    def summary(self) -> PackSummary:
        """Of the latest layout."""
        return as_dataclass(PackSummary, self._report("kf_pack_summary", lib.kf_packer_get_summary))


class Stream(Handle):
    """Packs episodes as they arrive. At most `window` wait, each for `max_wait` on your clock."""

    def __init__(
        self, buckets: Sequence[int], window: int, max_wait: int, **options: Unpack[Options]
    ) -> None:
        config, _lengths = _config(buckets, options)
        super().__init__("kf_stream", lib.kf_stream_new, config, window, max_wait)
        # The library indexes arrays by an episode's number, so it gets small ones, used again.
        self._numbers: dict[int, int] = {}
        self._free: list[int] = []

    def push(self, episode: int, length: int, now: int) -> bool:
        """Returns whether it will come out. A full window is an error, so pop between pushes."""
        with self._lock:
            place = self._free[-1] if self._free else len(self._numbers)
            if is_kept := bool(self._output("uint32_t", lib.kf_stream_push, place, length, now)):
                self._numbers[place] = episode
                del self._free[-1:]
            return is_kept

    def pop(self, now: int) -> Layout | None:
        """A micro-batch, if the window is full or the oldest episode's wait is over."""
        return self._take(lib.kf_stream_pop, now)

    def flush(self) -> Layout | None:
        """A micro-batch, if any episode waits."""
        return self._take(lib.kf_stream_flush)

    def _take(self, function: Callable[..., int], *now: int) -> Layout | None:
        with self._lock:
            layout = Layout()
            if not found(self._call(function, *now, layout._raw)):
                return None
            layout._numbers = {it: self._numbers.pop(it) for row in layout._places() for it in row}
            self._free += layout._numbers
            return layout

    @property
    def summary(self) -> PackSummary:
        return as_dataclass(PackSummary, self._report("kf_pack_summary", lib.kf_stream_get_summary))
