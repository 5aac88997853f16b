"""The two passes in NumPy, in blocks that stay in the cache, on a few threads. close.cu computes the same on a GPU."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...formats.arrays import Array
from ..elements import count_true
from ..threads import map_on_threads, thread_count
from .operands import Layout, Pair, Source
from .sums import (
    Errors,
    Plan,
    Scales,
    Sums,
    Totals,
    summarise,
)

_BLOCK_BYTES = 1 << 20
_MANY_COLUMNS = 1 << 16
_SHORT_LINE, _LONG_LINE = 12, 1024  # elements
_CACHE_LINE = 64
_FEW = 1 << 11  # elements, for which a cast takes less than a few calls do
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
    if layout.width > _MANY_COLUMNS:  # each thread keeps sums for every column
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
        return widen_into(raw, self.get(name, block))


def widen_into(raw: Array, out: Array) -> Array:
    """Copy `raw` to `out`. NumPy casts a 16-bit float at a time, so moving the bits is several times as fast."""
    name = raw.dtype.type.__name__ if raw.size > _FEW and raw.dtype.isnative and out.dtype == "f4" else ""
    if name == "bfloat16" and np.little_endian:
        halves, words = raw.reshape(-1).view(np.uint16), out.reshape(-1).view(np.uint32)
        words[0], words[-1] = 0, int(halves[-1]) << 16
        # A word that is written two bytes late is a shifted word.
        np.copyto(words.view(np.uint8)[2:-2].view(np.uint32), halves[:-1])
    elif name == "float16" and raw.view(np.int16).max() < 0x7C00 and raw.view(np.uint16).max() < 0xFC00:
        words = out.view(np.int32)  # all are finite, so only the exponent's bias differs
        np.copyto(words, raw.view(np.int16))
        words <<= 13
        words &= ~0x70000000
        out *= 2.0**112
    elif name.startswith("float8"):
        np.take(np.arange(256, dtype=np.uint8).view(raw.dtype).astype("f4"), raw.view(np.uint8), out=out)
    else:
        out[...] = raw
    return out


def _aligned(length: int, dtype: np.dtype[Any]) -> Array:
    """A vector store that straddles two cache lines costs two."""
    raw = np.empty(length * dtype.itemsize + _CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % _CACHE_LINE :][: length * dtype.itemsize].view(dtype)


class HostBackend:
    def __init__(self, pair: Pair, layout: Layout) -> None:
        self._pair, self._layout = pair, layout

    def _buffers(self, plan: Plan) -> Buffers:
        dtype = plan.real
        for side in (self._pair.actual, self._pair.expected):
            if side.dtype.char in "gG":  # long double
                dtype = np.dtype(np.longdouble)
        if self._pair.complex:
            dtype = np.result_type(dtype, np.complex64)
        return Buffers(self._layout, dtype)

    def _typed(self, plan: Plan, scales: Scales) -> Scales:
        real, column = self._buffers(plan).real, scales.column
        line = scales.line.astype(real, copy=False)
        return replace(scales, line=line, column=None if column is None else column.astype(real))

    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        layout = self._layout
        rows, skipped_in_rows = np.zeros((4, layout.height), plan.real), np.zeros(layout.height, np.int32)
        scales = spare and self._typed(plan, spare)

        def work(blocks: Iterator[Block]) -> _Adder:
            adder = _Adder(self._pair, layout, plan, scales, rows, skipped_in_rows)
            buffers = self._buffers(plan)
            for block in blocks:
                adder.add(block, buffers)
            return adder

        total, *others = in_parallel(layout, self._buffers(plan).dtype.itemsize, work)
        for part in others:
            total.merge(part)
        columns = total.column_energy, total.column_error, total.column_skipped
        totals = Totals(nonzero=total.nonzero, skipped=total.skipped, nonfinite=total.nonfinite)
        totals = totals._replace(dot=total.dot, offset=total.offset)
        return summarise(layout, plan, (*rows, skipped_in_rows), columns, totals)

    def errors(self, plan: Plan, scales: Scales) -> Errors:
        scales = self._typed(plan, scales)

        def work(blocks: Iterator[Block]) -> Errors:
            scan = _Scan(self._pair, self._layout, scales, self._buffers(plan))
            for block in blocks:
                scan.add(block)
            return scan.found

        total, *others = in_parallel(self._layout, self._buffers(plan).dtype.itemsize, work)
        for part in others:
            np.maximum(total.tiles, part.tiles, out=total.tiles)
            if part.worst > total.worst:
                total.worst, total.worst_at = part.worst, part.worst_at
            total.misses += part.misses
            total.nonfinite += part.nonfinite
            total.masked += part.masked
            total.nonfinite_at = min(total.nonfinite_at, part.nonfinite_at)
            total.first, total.last = min(total.first, part.first), max(total.last, part.last)
        return total


def _zeroed(values: Array, kept: Array, out: Array) -> Array:
    """`values` where `kept`, else 0. Multiplying the bits clears a NaN too, and does not branch."""
    if values.itemsize <= 8:
        bits = f"u{values.itemsize}"
        np.multiply(values.view(bits), kept, out=out.view(bits))
    else:
        out[...] = np.where(kept, values, 0)
    return out


def _line_dots(first: Array, second: Array) -> Array:
    if first.shape[1] <= _SHORT_LINE:
        return np.asarray(functools.reduce(np.add, (first * second).T))
    # BLAS is the faster, but it starts threads of its own for doubles, and has a cost for each call.
    blas = first.itemsize == 4 and first.shape[1] >= 64
    dots: Array = np.vecdot(first, second) if blas else np.einsum("ij,ij->i", first, second)
    return dots


def _line_peaks(values: Array, out: Array) -> Array:
    """The largest magnitude in each line; NaN if it holds one."""
    if values.dtype.kind == "f" and values.shape[1] >= _LONG_LINE:  # two reads are faster than a write
        return np.asarray(np.abs(np.maximum(values.max(1), -values.min(1))))
    sizes = np.abs(values, out=out)
    if sizes.shape[1] <= _SHORT_LINE:  # NumPy has a cost for each line that it reduces
        return np.asarray(functools.reduce(np.maximum, sizes.T))
    if sizes.itemsize > 8:
        return np.asarray(sizes.max(1))
    # Magnitudes are ordered like their bits, and the integers' maximum is the faster.
    return np.asarray(sizes.view(f"i{sizes.itemsize}").max(1).view(sizes.dtype))


def _is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and dtype.type.__name__ in ("float16", "bfloat16")


def _peaks_and_nonzeros_of_halves(halves: Array, scratch: Array) -> tuple[Array, int]:
    """From the bits as they are stored, which are half as many to read. It writes to the start of `scratch`."""
    sizes = scratch.reshape(-1).view(np.int16)[: halves.size].reshape(halves.shape)
    np.bitwise_and(halves.view(np.int16), 0x7FFF, out=sizes)
    return sizes.max(1).view(halves.dtype), int(np.count_nonzero(sizes))


def _finite(actual: Array, expected: Array) -> tuple[Array, Array, Array]:
    """Where `expected` is finite, where both are, and where a NaN or infinity is not matched by its like."""
    in_expected = np.isfinite(expected)
    in_both = in_expected & np.isfinite(actual)
    mismatched = ~in_both
    if not in_expected.all():
        mismatched &= (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    return in_expected, in_both, mismatched


def _ratios(actual: Array, expected: Array, scales: Scales, block: Block, buffers: Buffers) -> Array:
    """Each element's gap over its size. Both arrays must be finite."""
    real = buffers.real
    if scales.shrink != 1:
        actual, expected = actual * scales.shrink, expected * scales.shrink
    gaps = buffers.get("gaps", block, real)
    np.abs(np.subtract(actual, expected, out=buffers.get("difference", block)), out=gaps)
    size = np.abs(expected, out=buffers.get("size", block, real))
    if scales.weight != 1:
        size *= scales.weight
    floor = scales.line[block.lines, None]
    if scales.column is not None:
        floor = np.multiply(floor, scales.column[: block.width], out=buffers.get("floor", block, real))
    size += floor
    if not scales.line[block.line]:
        np.copyto(size, 1, where=gaps == 0)  # atol=0: no gap is no miss, even at a zero
    return np.asarray(np.divide(gaps, size, out=gaps))


class _Adder:
    """The first pass over one thread's blocks. The threads share the arrays for rows."""

    def __init__(
        self, pair: Pair, layout: Layout, plan: Plan, spare: Scales | None, rows: Array, row_skipped: Array
    ) -> None:
        self.pair, self.plan, self.spare = pair, plan, spare
        self.rows, self.row_skipped = rows, row_skipped
        self.column_energy, self.column_error = np.zeros((2, layout.places), plan.real)
        self.column_skipped = np.zeros(layout.places, np.int32)
        self.dot = self.offset = 0.0
        self.nonzero = self.skipped = self.nonfinite = 0

    def merge(self, other: "_Adder") -> None:
        self.column_energy += other.column_energy
        self.column_error += other.column_error
        self.column_skipped += other.column_skipped
        self.dot += other.dot
        self.offset += other.offset
        self.nonzero += other.nonzero
        self.skipped += other.skipped
        self.nonfinite += other.nonfinite

    def add(self, block: Block, buffers: Buffers) -> None:
        plan = self.plan
        energy, error, peak, gap = self.rows[:, block.lines]
        ours_raw, theirs_raw = block.of(self.pair.actual), block.of(self.pair.expected)
        expected = buffers.widen("expected", theirs_raw, block)
        scratch = buffers.get("size", block, buffers.real)
        may_overflow = plan.error_unit < 1
        # Writing over the copy of `actual` keeps one block fewer in the cache.
        difference = buffers.get("difference" if may_overflow else "actual", block)

        def subtract(actual: Array, expected: Array) -> None:
            gap[:] = _line_peaks(np.subtract(actual, expected, out=difference), scratch)

        careful = self.pair.masked or self.spare or self.nonfinite  # one NaN seldom comes alone
        if not careful and _is_half(theirs_raw.dtype):
            peak[:], nonzero = _peaks_and_nonzeros_of_halves(theirs_raw, difference)
            actual = buffers.widen("actual", ours_raw, block)
            subtract(actual, expected)
        elif not careful:
            actual = buffers.widen("actual", ours_raw, block)
            subtract(actual, expected)  # first, since both arrays come from memory faster together
            peak[:], nonzero = _line_peaks(expected, scratch), count_true(expected != 0)
        if careful or not (peak.max() < plan.cut and gap.max() < math.inf):
            actual = buffers.widen("actual", ours_raw, block)
            actual, expected = self._summable(actual, expected, block, buffers)
            subtract(actual, expected)
            peak[:], nonzero = _line_peaks(expected, scratch), count_true(expected != 0)
        self.nonzero += nonzero
        if may_overflow:
            np.subtract(actual * plan.error_unit, expected * plan.error_unit, out=difference)
        elif plan.error_unit > 1:
            difference *= plan.error_unit
        if plan.unit != 1:
            expected = expected * plan.unit
        theirs = _as_real(expected, buffers.real)
        self._add_squares(theirs, energy, self.column_energy, block)
        if gap.any():
            ours = _as_real(difference, buffers.real)
            self._add_squares(ours, error, self.column_error, block)
            if 2 in (ours_raw.itemsize, theirs_raw.itemsize):
                self.offset += float(np.einsum("ij->", ours))
            if ours.itemsize == 4:  # one long product lets go of the interpreter's lock
                self.dot += float(np.dot(ours.reshape(-1), theirs.reshape(-1)))
            else:
                self.dot += float(np.einsum("ij,ij->", ours, theirs))

    def _add_squares(self, values: Array, rows: Array, columns: Array, block: Block) -> None:
        rows[:] = _line_dots(values, values)
        if columns.size:
            sums = np.einsum("ij,ij->j", values, values)
            columns[: block.width] += sums[::2] + sums[1::2] if self.pair.complex else sums

    def _summable(
        self, actual: Array, expected: Array, block: Block, buffers: Buffers
    ) -> tuple[Array, Array]:
        """Both sides with zeros where an element is skipped, and equal where its error does not count."""
        counted, _, mismatched = _finite(actual, expected)
        if self.plan.cut < math.inf:
            counted &= np.abs(expected) < self.plan.cut
        kept = self.pair.kept(block.start, block.stop)
        if kept is not None:
            counted &= kept.reshape(counted.shape)
            mismatched &= kept.reshape(counted.shape)
        mismatches = count_true(mismatched)
        self.nonfinite += mismatches
        if not counted.all():
            self._count_skipped(counted, block)
            expected = _zeroed(expected, counted, buffers.get("expected", block))
        if mismatches == mismatched.size:
            return expected, expected
        actual = _zeroed(actual, counted, buffers.get("actual", block))
        if mismatches:
            np.copyto(actual, expected, where=mismatched)
        if self.spare:
            missed = _ratios(actual, expected, self.spare, block, buffers) > self.spare.limit
            np.copyto(actual, expected, where=missed)
        return actual, expected

    def _count_skipped(self, counted: Array, block: Block) -> None:
        skipped = block.width - counted.sum(1, dtype=np.int32)
        self.row_skipped[block.lines] = skipped
        self.skipped += int(skipped.sum())
        if self.column_skipped.size:
            self.column_skipped[: block.width] += block.height - counted.sum(0, dtype=np.int32)


class _Scan:
    """The second pass over one thread's blocks."""

    def __init__(self, pair: Pair, layout: Layout, scales: Scales, buffers: Buffers) -> None:
        self.pair, self.layout, self.scales, self.buffers = pair, layout, scales, buffers
        self.found = Errors(np.zeros(layout.map_shape))
        self._tile_starts = np.arange(0, layout.period, layout.tile[1])

    def add(self, block: Block) -> None:
        found = self.found
        actual = self.buffers.load("actual", self.pair.actual, block)
        expected = self.buffers.load("expected", self.pair.expected, block)
        careful = self.pair.masked or found.nonfinite
        if not careful:
            ratios = _ratios(actual, expected, self.scales, block, self.buffers)
        if careful or not math.isfinite(ratios.max()):
            usable = self._usable(actual, expected, block)
            if not usable.any():
                return
            actual = _zeroed(actual, usable, self.buffers.get("actual", block))
            expected = _zeroed(expected, usable, self.buffers.get("expected", block))
            ratios = _ratios(actual, expected, self.scales, block, self.buffers)
        worst = self._map(ratios, block)
        if worst > found.worst:
            found.worst, found.worst_at = worst, block.start + int(ratios.argmax())
        if worst > self.scales.limit:
            missed = ratios > self.scales.limit
            if missed.any():
                found.misses += count_true(missed)
                self._locate(missed, block)

    def _usable(self, actual: Array, expected: Array, block: Block) -> Array:
        """Where both sides are finite and not masked. It records the NaN and infinity mismatches."""
        found = self.found
        _, usable, mismatched = _finite(actual, expected)
        kept = self.pair.kept(block.start, block.stop)
        if kept is not None:
            found.masked += kept.size - count_true(kept)
            usable &= kept.reshape(usable.shape)
            mismatched &= kept.reshape(usable.shape)
        if mismatched.any():
            found.nonfinite += count_true(mismatched)
            found.nonfinite_at = min(found.nonfinite_at, self._locate(mismatched, block))
            self._map(mismatched, block, math.inf)
        return usable

    def _locate(self, flags: Array, block: Block) -> int:
        """Widen the span of bad elements to these, and return the first."""
        raw = flags.tobytes()
        first = block.start + raw.find(1)
        self.found.first = min(self.found.first, first)
        self.found.last = max(self.found.last, block.start + raw.rfind(1))
        return first

    def _map(self, values: Array, block: Block, flagged: float | None = None) -> float:
        """Raise the tiles under this block to `values`, or to `flagged` where those are true."""
        tall, period = self.layout.tile[0], self.layout.period
        top, bottom = block.line // tall, (block.line + block.height - 1) // tall + 1
        peaks = np.zeros((bottom - top, self.layout.width), values.dtype)
        for row, out in enumerate(peaks, top):
            lines = slice(max(row * tall - block.line, 0), (row + 1) * tall - block.line)
            np.maximum.reduce(values[lines], 0, out=out[: block.width])
        if self.layout.stack > 1:
            peaks = peaks.reshape(len(peaks), -1, period).max(1)
        tiles = np.maximum.reduceat(peaks, self._tile_starts, 1)
        if flagged is not None:
            tiles = np.where(tiles, flagged, 0)
        np.maximum(self.found.tiles[top:bottom], tiles, out=self.found.tiles[top:bottom])
        return float(tiles.max())


def _as_real(values: Array, real: np.dtype[Any]) -> Array:
    return np.ascontiguousarray(values).view(real) if values.dtype.kind == "c" else values
