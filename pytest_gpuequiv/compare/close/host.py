"""The two passes in NumPy, in blocks that stay in the cache, on a few threads. close.cu computes the same on a GPU."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...formats.arrays import Array
from ..elements import count_true
from ..threads import MOST_THREADS, map_on_threads, thread_count
from .operands import MAX_COLUMNS, Layout, Pair, Source
from .sums import Errors, Plan, Scales, Sums, Totals, summarise

_PER_THREAD = 1 << 20  # elements
_BLOCK_BYTES = 1 << 18
_MOST_GROWTH = 7  # of a block, on threads. From 460,800 elements on, OpenBLAS would wake its own
_SHORT_LINE = 12  # elements
_NARROW = 48  # columns, up to which their peaks are found faster one by one than row by row
_FEW = 1 << 12  # elements, for which one slow call takes less than a few fast ones do
_LONGEST_DOT = 1 << 13  # doubles. For more, BLAS wakes its threads, which can take milliseconds
_MANY_PARTS = 512  # of a thread's product. For fewer, NumPy keeps the interpreter's lock

# Once it has freed a block this large, glibc keeps smaller ones for reuse. Until then each temporary array is
# mapped anew, and its page faults cost more than the arithmetic.
np.empty(16 << 20, np.uint8)

T = TypeVar("T")


class Block(NamedTuple):
    """Whole lines of the grid, or its short last line."""

    line: int
    start: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.height * self.width

    @property
    def stop(self) -> int:
        return self.start + self.size

    @property
    def lines(self) -> slice:
        return slice(self.line, self.line + self.height)

    def of(self, source: Source) -> Array:
        """It may be the user's memory: do not write to it."""
        return source.read(self.start, self.stop).reshape(self.height, self.width)

    def kept(self, pair: Pair) -> Array | None:
        kept = pair.kept(self.start, self.stop)
        return None if kept is None else kept.reshape(self.height, self.width)


def threads_for(layout: Layout, most: int = MOST_THREADS) -> int:
    return thread_count(layout.size // _PER_THREAD, most)


def block_size(itemsize: int, threads: int) -> int:
    """In elements. Threads take turns at the interpreter's lock between calls, so more of them need larger blocks."""
    return _BLOCK_BYTES * min(threads, _MOST_GROWTH) // itemsize


def blocks_of(layout: Layout, size: int) -> list[Block]:
    width, step = layout.width, max(1, size // layout.width)
    whole, rest = divmod(layout.size, width)
    blocks = [Block(line, line * width, min(step, whole - line), width) for line in range(0, whole, step)]
    return [*blocks, Block(whole, whole * width, 1, rest)] if rest else blocks


def runs_of(blocks: Sequence[T], threads: int) -> list[Sequence[T]]:
    """One run of blocks for each thread."""
    threads = min(threads, len(blocks))
    return [blocks[len(blocks) * at // threads : len(blocks) * (at + 1) // threads] for at in range(threads)]


def over_blocks(layout: Layout, work: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
    """The results are merged in the array's order."""
    threads = threads_for(layout)
    blocks = blocks_of(layout, block_size(4, threads))
    if len(blocks) == 1:
        with np.errstate(all="ignore"):
            return work(blocks[0])
    runs = runs_of(blocks, threads)
    parts = map_on_threads(lambda run: functools.reduce(merge, map(work, run)), runs, len(runs))
    return functools.reduce(merge, parts)


class HostBackend:
    def __init__(self, pair: Pair, layout: Layout) -> None:
        self._pair, self._layout = pair, layout

    def _load(self, block: Block, plan: Plan) -> list[Array]:
        """Both sides in the working type."""
        sides, dtype = (self._pair.actual, self._pair.expected), plan.real
        if sides[0].dtype.char in "gG" or sides[1].dtype.char in "gG":
            dtype = np.dtype(np.longdouble)
        if self._pair.complex:
            dtype = np.result_type(dtype, np.complex64)
        return [widened(block.of(side), dtype) for side in sides]

    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        """With `spare`, an element that misses by those scales counts as having no error."""
        layout = self._layout
        rows = np.zeros((5, layout.height), plan.real)

        def work(block: Block) -> tuple[Array, Array]:
            return self._add(block, plan, spare, rows[:, block.lines])

        columns, totals = over_blocks(layout, work, lambda one, other: (one[0] + other[0], one[1] + other[1]))
        dot, offset, nonzero, nonfinite = totals.tolist()
        counts = Totals(dot=dot, offset=offset, nonzero=int(nonzero), nonfinite=int(nonfinite))
        return summarise(layout, plan, rows, columns, counts)

    def _add(self, block: Block, plan: Plan, spare: Scales | None, rows: Array) -> tuple[Array, Array]:
        """Fill in the sums of these `rows`, and return what they add to the columns and to the totals."""
        energy, peak, error, gap, skipped = rows
        columns, nonfinite = np.zeros((5, self._layout.places), plan.real), 0
        column_energy, column_error, column_skipped = columns[::2, : block.width]
        actual, expected = self._load(block, plan)
        is_usual = _largest(np.abs(expected)) < plan.cut and count_true(np.isfinite(actual)) == actual.size
        if self._pair.mask or spare or not is_usual:
            counted, mismatched = self._counted(actual, expected, block)
            if plan.cut < math.inf:
                counted &= np.abs(expected) < plan.cut
            if not counted.all():
                _sum_lines((~counted).astype(plan.real), skipped, column_skipped)
                expected = np.where(counted, expected, 0)
            actual, nonfinite = np.where(counted & ~mismatched, actual, expected), count_true(mismatched)
        if spare:
            actual = np.where(_ratios(actual, expected, spare, block) > spare.limit, expected, actual)

        difference = actual - expected
        sizes, gaps = np.abs(expected), np.abs(difference)
        peak[:], gap[:], nonzero = _line_peaks(sizes), _line_peaks(gaps), count_true(sizes != 0)
        if plan.error_unit < 1:  # the plain difference may have overflowed
            difference = actual * plan.error_unit - expected * plan.error_unit
        if plan.unit != 1 or plan.error_unit != 1:
            difference, expected = difference * max(plan.error_unit, 1), expected * plan.unit
            sizes, gaps = np.abs(expected), np.abs(difference)
        _sum_lines(np.square(sizes, sizes), energy, column_energy)
        _sum_lines(np.square(gaps, gaps), error, column_error)
        along = dot(difference.ravel().view(gaps.dtype), expected.ravel().view(gaps.dtype))
        return columns, np.array([along, difference.real.sum(), nonzero, nonfinite], np.float64)

    def _counted(self, actual: Array, expected: Array, block: Block) -> tuple[Array, Array]:
        """Of the elements that the mask keeps: where `expected` is finite, and where a NaN or infinity is unmatched."""
        finite, kept = np.isfinite(expected), block.kept(self._pair)
        mismatched = ~(finite & np.isfinite(actual))
        if not finite.all():
            mismatched &= (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
        return (finite, mismatched) if kept is None else (finite & kept, mismatched & kept)

    def errors(self, plan: Plan, scales: Scales) -> Errors:
        return over_blocks(self._layout, lambda block: self._scan(block, plan, scales), Errors.merged)

    def _scan(self, block: Block, plan: Plan, scales: Scales) -> Errors:
        actual, expected = self._load(block, plan)
        ratios, mismatched = _ratios(actual, expected, scales, block), None
        if self._pair.mask or not math.isfinite(_largest(ratios)):
            counted, mismatched = self._counted(actual, expected, block)
            ratios = np.where(counted & ~mismatched, ratios, 0)
        found = errors_in(block, self._layout, ratios, ratios > scales.limit, mismatched)
        if (kept := block.kept(self._pair)) is not None:
            found.masked = kept.size - count_true(kept)
        return found


def _ratios(actual: Array, expected: Array, scales: Scales, block: Block) -> Array:
    """Each element's gap over its size."""
    if scales.shrink != 1:
        actual, expected = actual * scales.shrink, expected * scales.shrink
    gaps, size = np.abs(actual - expected), np.abs(expected)
    if scales.weight != 1:
        size *= scales.weight
    floor = scales.line[block.lines, None].astype(size.dtype)
    size += floor if scales.column is None else floor * scales.column[: block.width].astype(size.dtype)
    if not floor[0]:
        np.copyto(size, 1, where=gaps == 0)  # atol=0: no gap is no miss, even at a zero
    return np.asarray(np.divide(gaps, size, out=gaps))


def errors_in(
    block: Block, layout: Layout, ratios: Array, missed: Array, mismatched: Array | None = None
) -> Errors:
    """The second pass over one block. `mismatched` marks the NaN and infinities that the other side lacks."""
    worst_at = int(ratios.argmax())
    found = Errors(
        _tile_peaks(ratios, block, layout), ratios.item(worst_at), block.start + worst_at, count_true(missed)
    )
    if mismatched is not None and mismatched.any():
        found.nonfinite, found.nonfinite_at = count_true(mismatched), block.start + int(mismatched.argmax())
        found.tiles[_tile_peaks(mismatched, block, layout) > 0] = math.inf
        missed = missed | mismatched
    if found.misses or found.nonfinite:
        flags = missed.tobytes()
        found.first, found.last = block.start + flags.find(1), block.start + flags.rfind(1)
    return found


def _tile_peaks(values: Array, block: Block, layout: Layout) -> Array:
    """An error map that holds only this block's values."""
    tiles, (tall, wide) = np.zeros(layout.map_shape), layout.tile
    top, bottom = block.line // tall, (block.line + block.height - 1) // tall + 1
    starts = [0, *range((top + 1) * tall - block.line, block.height, tall)]
    peaks = np.zeros((bottom - top, layout.width), values.dtype)
    if block.width <= _NARROW:
        np.maximum.reduceat(values, starts, 0, out=peaks[:, : block.width])
    else:
        for out, start, stop in zip(peaks, starts, [*starts[1:], block.height], strict=True):
            np.maximum.reduce(values[start:stop], 0, out=out[: block.width])
    if layout.stack > 1:
        peaks = peaks.reshape(len(peaks), -1, layout.period).max(1)
    tiles[top:bottom] = np.maximum.reduceat(peaks, np.arange(0, layout.period, wide), 1)
    return tiles


# ---- The fastest ways that NumPy has ------------------------------------------------------------------------


def widened(raw: Array, dtype: np.dtype[Any], out: Array | None = None) -> Array:
    """`raw` in this type: itself, or a copy that may be made in `out`.

    NumPy casts a 16-bit float at a time, so moving the bits is several times as fast.
    """
    if raw.dtype == dtype:
        return raw
    if raw.size <= _FEW:
        return raw.astype(dtype)
    out = np.empty(raw.shape, dtype) if out is None else out
    name = raw.dtype.type.__name__ if raw.dtype.isnative and dtype == "f4" else ""
    if name == "bfloat16" and np.little_endian:
        halves, words = raw.reshape(-1).view(np.uint16), out.reshape(-1).view(np.uint32)
        words[0], words[-1] = 0, int(halves[-1]) << 16
        # A word that is written two bytes late is a shifted word.
        np.copyto(words.view(np.uint8)[2:-2].view(np.uint32), halves[:-1])
    elif name == "float16":
        words, flat = out.view(np.int32), out.reshape(-1)
        np.left_shift(raw.view(np.int16), 13, words, dtype=np.int32)
        words &= ~0x70000000
        out *= 2.0**112  # only the exponent's bias differs
        # NaN and the infinities have become 2**16 or more, so a small sum of squares shows that there are none.
        if flat.dot(flat) >= 2.0**32 and _largest(np.abs(flat)) >= 2.0**16:
            out[...] = raw
    elif name.startswith("float8"):
        np.take(np.arange(256, dtype=np.uint8).view(raw.dtype).astype("f4"), raw.view(np.uint8), out=out)
    else:
        out[...] = raw
    return out


def _line_peaks(sizes: Array) -> Array:
    """NumPy has a cost for each line that it reduces. It is least for integers, which order as magnitudes do."""
    if sizes.shape[1] <= _SHORT_LINE:
        return np.asarray(functools.reduce(np.maximum, sizes.T))
    bits = sizes.ravel().view(f"i{sizes.itemsize}" if sizes.itemsize <= 8 else sizes.dtype)
    return np.asarray(np.maximum.reduceat(bits, np.arange(0, sizes.size, sizes.shape[1])).view(sizes.dtype))


def _largest(values: Array) -> Any:
    """NaN if there is one."""
    return values.flat[values.argmax()]


def _sum_lines(values: Array, rows: Array, columns: Array) -> None:
    rows[:] = run_sums(values.ravel(), values.shape[1])
    columns[:] = column_sums(values.ravel(), columns.size)


def dot(first: Array, second: Array) -> float:
    if first.size <= _LONGEST_DOT or first.itemsize == 4:
        return float(first.dot(second))
    count = 8 if first.size <= 8 * _LONGEST_DOT else _MANY_PARTS
    whole = first.size - first.size % count
    parts = np.vecdot(first[:whole].reshape(count, -1), second[:whole].reshape(count, -1))
    return float(parts.dot(ones_of(parts.dtype)[:count]) + first[whole:].dot(second[whole:]))


def run_sums(values: Array, length: int) -> Array:
    """Of each run of `length`, and of what is left."""
    left = values.size % length
    if left and values.size <= _FEW:
        return np.asarray(np.add.reduceat(values, np.arange(0, values.size, length)))
    ones = ones_of(values.dtype)
    if values.size <= length:
        return np.array([dot(values, ones[: values.size])], values.dtype)
    if left:
        return np.concatenate((run_sums(values[:-left], length), run_sums(values[-left:], length)))
    return values if length == 1 else values.reshape(-1, length).dot(ones[:length])


def column_sums(values: Array, columns: int) -> Array:
    if columns in (0, values.size):
        return values[:columns]
    sums: Array = ones_of(values.dtype)[: values.size // columns].dot(values.reshape(-1, columns))
    return sums


@functools.cache
def ones_of(real: np.dtype[Any]) -> Array:
    """A product with these is NumPy's fastest sum, above all of short rows."""
    return np.ones(max(MAX_COLUMNS, block_size(real.itemsize, _MOST_GROWTH)), real)
