"""Takes an `Outline` in NumPy. On a small array each call counts, and on a large one each pass over a block."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...formats.arrays import Array
from ..elements import count_true
from ..threads import MOST_THREADS, map_on_threads
from .host import (
    Block,
    block_size,
    blocks_of,
    column_sums,
    dot,
    ones_of,
    run_sums,
    runs_of,
    threads_for,
    widened,
)
from .operands import Layout, Pair, Source
from .policy import Limits
from .sums import LINE_START, LOW_LINE, Outline, line_floor

_LEAST_TILED = 1 << 14  # elements: a smaller matrix is soon copied
_LEAST_RUN = 1 << 11  # of a tile's elements that lie together, if its columns are so long
_COARSE = 1e-3  # a line's limit from which one step of a large value may pass it, so that each line's error is summed
_VERY_LARGE, _MANY_THREADS = 1 << 25, 8  # so many elements repay the buffers of so many threads
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

Figures = tuple[float, ...]  # the first six of an `Outline`


class _Tile(NamedTuple):
    """A block of a transposed matrix. It is read down its columns, as it lies in memory."""

    line: int
    height: int  # in lines
    column: int
    size: int  # at most
    place: tuple[Any, ...]

    def of(self, source: Source) -> Array:
        return np.asarray(source.value[self.place].T)


def host_outline(
    pair: Pair, layout: Layout, wide: bool, tiny: float, limits: Limits, plainly_wrong: float = math.inf
) -> Outline | None:
    """None as soon as a block shows that the pair is no quick pass, as one with a NaN does.

    A relative gap that is over `plainly_wrong` proves nothing, so it may be given as infinite.
    """
    real, size, width = _DOUBLE if wide else _SINGLE, layout.size, layout.width
    # A relative gap under this bounds every figure, so only the search for fills needs any line.
    settled = min(limits.row, limits.column) * (0.6 if tiny else 0.9)
    threads = threads_for(layout, _MANY_THREADS if size >= _VERY_LARGE else MOST_THREADS)
    if blocks := _blocks(pair, layout, block_size(real.itemsize, threads)):
        sums = _BlockReader(pair, layout, real, tiny, limits, settled, plainly_wrong).sums(
            runs_of(blocks, threads)
        )
        if sums is None:
            return None
        (figures, rows, columns), values = sums, None
    else:
        values, spare = widened(pair.expected.read(0, size), real), np.empty(size, real)
        gaps = widened(pair.actual.read(0, size), real) - values
        figures = _figures(values, gaps, _has_half(pair), tiny, spare)
        if not _is_promising(figures, size, limits):
            return None
        rows, columns, is_settled = [], [], figures[5] < settled
        if size > width or not is_settled:
            for squares in _squares(values, gaps, spare, with_errors=limits.row > _COARSE and not is_settled):
                rows.append(run_sums(squares, width))
                if not (layout.folded or is_settled):
                    columns.append(column_sums(squares, layout.columns))
    start = int(rows[0].argmax()) * width if size > width else 0
    stop = min(start + width, size)
    top = np.abs(pair.expected.read(start, stop).astype(real) if values is None else values[start:stop])
    sizes = (math.inf, 0.0, 0.0) if figures[5] < settled else _line_figures(layout, figures[0], rows, columns)
    return Outline._make((*figures, *sizes, top.item(top.argmax()), top[:LINE_START].tolist(), ()))


def _blocks(pair: Pair, layout: Layout, size: int) -> Sequence[Block | _Tile]:
    """Of about `size` elements. Empty if the pair is best read whole."""
    if layout.size > _LEAST_TILED and (tiles := _tiles(pair, layout, size)):
        return tiles
    return blocks_of(layout, size) if layout.size > 2 * size else ()


def _has_half(pair: Pair) -> bool:
    return pair.actual.dtype.itemsize == 2 or pair.expected.dtype.itemsize == 2


def _is_promising(figures: Figures, size: int, limits: Limits) -> bool:
    energy, _, _, _, gap, relative = figures
    widest = 2 * limits.element * math.sqrt(energy / size)
    return widest < math.inf and (relative <= limits.element or gap <= widest)


def _line_figures(layout: Layout, energy: float, rows: Any, columns: Any) -> tuple[float, float, float]:
    """An outline's worst line, smallest line and floor. `rows` and `columns` hold energies, and perhaps errors."""
    kinds = [(rows, layout.width)] if layout.folded else [(rows, layout.width), (columns, layout.rows)]
    worst, least, low, under = math.inf, math.inf, LOW_LINE * energy / layout.size, 0.0
    if len(rows) == 2:
        worst = math.sqrt(max(np.fmax.reduce(sums[1] / sums[0], initial=0) for sums, _ in kinds))
    if layout.size % layout.width:
        rows[0][-1] *= layout.width / (layout.size % layout.width)
    for sums, length in kinds:
        energies = sums[0]
        smallest = energies.item(energies.argmin()) / length
        least = min(least, smallest)
        if smallest < low:
            under = max(under, count_true(energies < low * length) / energies.size)
    return worst, math.sqrt(least), line_floor(layout, least, low, under)


class _RunSums(NamedTuple):
    """Of one thread's blocks."""

    figures: list[Figures]
    first_line: int
    rows: Array  # the energies from `first_line` on, and perhaps the errors
    columns: Array | None  # the same; None if they were not summed, since every block was settled


@dataclass
class _BlockReader:
    """Sums a pair in blocks, on a few threads. What one of them finds may spare the others some work."""

    pair: Pair
    layout: Layout
    real: np.dtype[Any]
    tiny: float
    limits: Limits
    settled: float
    plainly_wrong: float
    is_promising: bool = True  # until a block rules out a quick pass
    is_settled: bool = True  # until a relative gap reaches `settled`, from when columns must be summed too
    is_plainly_wrong: bool = False  # once one is over `plainly_wrong`, from when relative gaps are skipped

    def sums(self, runs: Sequence[Sequence[Block | _Tile]]) -> tuple[Figures, Any, Any] | None:
        """The figures, and the sums of each line and each column; None if they are not promising."""
        found = map_on_threads(self._read, runs, len(runs))
        if self.is_promising and not self.is_settled:  # some runs may have ended before that was known
            early = [index for index, sums in enumerate(found) if sums.columns is None]
            again = map_on_threads(self._read, [runs[index] for index in early], len(early))
            for index, sums in zip(early, again, strict=True):
                found[index] = sums
        if not self.is_promising:
            return None
        by_figure = list(zip(*(figures for sums in found for figures in sums.figures), strict=True))
        relative = math.inf if self.is_plainly_wrong else max(by_figure[5])
        totals = *map(math.fsum, by_figure[:4]), max(by_figure[4]), relative
        kinds = 1 if self.is_settled else len(found[0].rows)
        rows = np.zeros((kinds, self.layout.height), self.real)
        for sums in found:
            rows[:, sums.first_line : sums.first_line + sums.rows.shape[1]] += sums.rows[:kinds]
        if self.is_settled:
            return totals, rows, []
        columns = functools.reduce(np.add, [sums.columns for sums in found if sums.columns is not None])
        return totals, rows, columns.reshape(kinds, self.layout.stack, -1).sum(1)

    def _read(self, run: Sequence[Block | _Tile]) -> _RunSums:
        layout, real, kinds = self.layout, self.real, 1 + (self.limits.row > _COARSE)
        memory = np.empty((3, max(block.size for block in run)), real)
        first_line, figures, columns = run[0].line, list[Figures](), None
        rows = np.zeros((kinds, run[-1].line + run[-1].height - first_line), real)
        for block in reversed(run):  # most faults lie at the end
            actual, expected = block.of(self.pair.actual), block.of(self.pair.expected)
            gaps, spare, copy = memory[:, : actual.size]
            values = _subtract(actual, expected, gaps.reshape(actual.shape), copy.reshape(actual.shape))
            figures.append(self._figures(values, gaps, spare))
            if not self.is_promising:
                break
            if columns is None and not self.is_settled:
                if len(figures) > 1:
                    return self._read(run)  # for the columns of the earlier blocks
                columns = np.zeros((kinds, layout.places), real)
            length, is_tile = actual.shape[1], isinstance(block, _Tile)
            left = block.column if isinstance(block, _Tile) else 0
            lines = slice(block.line - first_line, block.line - first_line + block.height)
            with_errors = kinds == 2 and columns is not None
            for kind, squares in enumerate(_squares(values, gaps, spare, with_errors=with_errors)):
                if is_tile:
                    rows[kind, lines] += run_sums(column_sums(squares, length), layout.stack)
                else:
                    rows[kind, lines] = run_sums(squares, length)
                if columns is not None and not layout.folded:
                    by_column = run_sums(squares, length) if is_tile else column_sums(squares, length)
                    columns[kind, left : left + by_column.size] += by_column
        return _RunSums(figures, first_line, rows, columns)

    def _figures(self, expected: Array, gaps: Array, spare: Array) -> Figures:
        """Return one block's figures, and update the flags that all threads share."""
        has_half = _has_half(self.pair)
        figures = _figures(expected, gaps, has_half, self.tiny, None if self.is_plainly_wrong else spare)
        if not _is_promising(figures, gaps.size, self.limits) and figures[5] == math.inf:
            figures = _figures(expected, gaps, has_half, self.tiny, spare)
        if not _is_promising(figures, gaps.size, self.limits):
            self.is_promising = False
        if figures[5] >= self.settled:
            self.is_settled = False
        if figures[5] > self.plainly_wrong:
            self.is_plainly_wrong = True
        return figures


def _tiles(pair: Pair, layout: Layout, size: int) -> list[_Tile]:
    """Parts of transposed matrices, to be read down their columns. Empty for any other arrays."""
    if layout.folded or not (pair.actual.on_host and pair.expected.on_host):
        return []
    (*batch, height, width), values = layout.shape, pair.expected.value
    if width == 1 or height * width <= _LEAST_TILED or values.strides[-2] != values.itemsize:
        return []
    if layout.stack > 1 and layout.rows > height:  # a line might lie in two matrices
        return []
    tall = -(-min(height, max(size // width, _LEAST_RUN)) // layout.stack) * layout.stack
    wide, tiles = size // tall or 1, []
    for number, matrix in enumerate(np.ndindex(*batch)):
        for top, left in itertools.product(range(0, height, tall), range(0, width, wide)):
            place = *matrix, slice(top, top + tall), slice(left, left + wide)
            lines = -(-min(tall, height - top) // layout.stack)
            tiles.append(_Tile((number * height + top) // layout.stack, lines, left, tall * wide, place))
    return tiles


def _subtract(actual: Array, expected: Array, gaps: Array, copy: Array) -> Array:
    """Fill in `gaps`, and return `expected` as a vector of their type, which may be made in `copy`."""
    expected = widened(expected, gaps.dtype, copy)
    if not expected.flags.c_contiguous:
        copy[...] = expected
        expected = copy
    np.subtract(widened(actual, gaps.dtype, gaps), expected, gaps)
    return expected.ravel()


def _figures(expected: Array, gaps: Array, has_half: bool, tiny: float, spare: Array | None) -> Figures:
    """With no `spare` array to work in, the relative gap is left infinite."""
    energy, gap = dot(expected, expected), _peak(gaps)
    if not gap:
        return energy, 0.0, 0.0, 0.0, 0.0, 0.0
    offset = dot(gaps, ones_of(gaps.dtype)[: gaps.size]) if has_half else 0.0
    relative = math.inf
    if spare is not None and gap < math.inf:
        sizes = np.abs(expected, spare).clip(tiny, math.inf, spare) if tiny else expected
        relative = _peak(np.divide(gaps, sizes, spare))
        if math.isnan(relative):  # zero over zero
            relative = float(np.fmax.reduce(np.abs(spare, spare)))
    return energy, dot(gaps, gaps), dot(gaps, expected), offset, gap, relative


def _peak(values: Array) -> float:
    """The largest magnitude; NaN if there is one."""
    peak: float = max(values.item(values.argmax()), -values.item(values.argmin()))
    return peak


def _squares(expected: Array, gaps: Array, spare: Array, *, with_errors: bool) -> list[Array]:
    energies = np.square(expected, spare)
    return [energies, np.square(gaps, gaps)] if with_errors else [energies]
