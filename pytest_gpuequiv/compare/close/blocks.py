"""Walks an array in blocks that stay in the CPU's cache, on a few threads."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...formats.arrays import Array
from ..elements import kind_of
from ..threads import map_on_threads, thread_count
from .layout import Layout
from .source import Source

_BLOCK_BYTES = 1 << 20
_LONG_LINE = 1 << 16
_CACHE_LINE = 64
_BLOCKS_PER_THREAD = 4

T = TypeVar("T")


class Block(NamedTuple):
    """Whole lines of the grid, or its short last line."""

    line: int
    start: int
    height: int
    width: int

    @property
    def stop(self) -> int:
        return self.start + self.height * self.width

    @property
    def lines(self) -> slice:
        return slice(self.line, self.line + self.height)

    def of(self, source: Source) -> Array:
        return source.read(self.start, self.stop).reshape(self.height, self.width)


def _lines_per_block(layout: Layout, itemsize: int) -> int:
    return max(1, _BLOCK_BYTES // itemsize // layout.width)


def in_parallel(layout: Layout, itemsize: int, work: Callable[[Iterator[Block]], T]) -> list[T]:
    """Give each thread a run of blocks, and return the results in the array's order."""
    step = _lines_per_block(layout, itemsize)
    threads = thread_count(layout.height // (step * _BLOCKS_PER_THREAD))
    if layout.width > _LONG_LINE:  # each thread keeps sums for every column
        threads = min(threads, 2)

    def run(thread: int) -> T:
        first, last = (layout.height * share // threads for share in (thread, thread + 1))
        return work(_blocks(layout, first, last, step))

    return map_on_threads(run, range(threads), threads)


def _blocks(layout: Layout, first: int, last: int, step: int) -> Iterator[Block]:
    whole, rest = divmod(layout.size, layout.width)
    for line in range(first, min(last, whole), step):
        yield Block(line, line * layout.width, min(step, min(last, whole) - line), layout.width)
    if last > whole:
        yield Block(whole, whole * layout.width, 1, rest)


class Buffers:
    """One thread's scratch arrays, reused from block to block."""

    def __init__(self, layout: Layout, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.real = np.finfo(dtype).dtype
        self._length = min(layout.size, _lines_per_block(layout, dtype.itemsize) * layout.width)
        self._arrays: dict[str, Array] = {}

    def get(self, name: str, block: Block, dtype: Any = None) -> Array:
        if name not in self._arrays:
            self._arrays[name] = _aligned(self._length, np.dtype(self.dtype if dtype is None else dtype))
        return self._arrays[name][: block.height * block.width].reshape(block.height, block.width)

    def load(self, name: str, source: Source, block: Block) -> Array:
        """A block of `source` in the working type. It may be the user's memory: do not write to it."""
        return self.widen(name, block.of(source), block)

    def widen(self, name: str, raw: Array, block: Block) -> Array:
        """`load`, for a block that has been read."""
        if raw.dtype == self.dtype:
            return raw
        out = self.get(name, block)
        narrow = (
            raw.dtype.isnative
            and raw.itemsize <= 2
            and kind_of(raw.dtype) == "f"
            and self.dtype == np.float32
        )
        if narrow and raw.dtype.type.__name__ == "bfloat16" and np.little_endian:
            _widen_bfloat16(raw.reshape(-1).view(np.uint16), out.reshape(-1).view(np.uint32))
        elif narrow and raw.size > 1 << 12:
            np.take(_value_table(raw.dtype), raw.view(f"u{raw.itemsize}"), out=out, mode="wrap")
        else:
            np.copyto(out, raw, casting="unsafe")
        return out


def _widen_bfloat16(halves: Array, words: Array) -> None:
    """Put each half at the top of its word in one pass: a word written two bytes late is a shifted word."""
    words[0] = 0
    np.copyto(words.view(np.uint8)[2:-2].view(np.uint32), halves[:-1])
    words[-1] = int(halves[-1]) << 16


def _aligned(length: int, dtype: np.dtype[Any]) -> Array:
    """A vector store that straddles two cache lines costs two."""
    raw = np.empty(length * dtype.itemsize + _CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % _CACHE_LINE :][: length * dtype.itemsize].view(dtype)


@functools.cache
def _value_table(dtype: np.dtype[Any]) -> Array:
    """Every value of a narrow float type, by its bits. A look-up is faster than NumPy's cast."""
    return np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)
