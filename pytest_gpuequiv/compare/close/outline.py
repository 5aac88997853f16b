"""Takes an `Outline` in NumPy. On a small array each call counts, and on a large one each pass over a block."""

import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...formats.arrays import Array
from ..elements import count_true
from ..threads import map_on_threads
from .host import Block, block_size, blocks_of, column_sums, dot, ones_of, run_sums, runs_of, widen_into
from .operands import Layout, Pair, Source
from .policy import Limits
from .sums import LINE_START, LOW_LINE, Outline, line_floor

_LEAST_TILED = 1 << 14  # elements: a smaller matrix is soon copied
_LEAST_RUN = 1 << 11  # of a tile's elements that lie together, if its columns are so long
_COARSE = 1e-3  # a line's limit from which one step of a large value may pass it, so that each line's error is summed
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

Figures = tuple[float, ...]  # the first six of an `Outline`


class _Tile(NamedTuple):
    """A block of a transposed matrix. It is read down its columns, as it lies in memory."""

    line: int
    place: tuple[Any, ...]

    def of(self, source: Source) -> Array:
        return np.ascontiguousarray(source.value[self.place].T)


def host_outline(pair: Pair, layout: Layout, wide: bool, tiny: float, limits: Limits) -> Outline | None:
    """None as soon as a block shows that the pair is no quick pass, as one with a NaN does."""
    real, size, width = _DOUBLE if wide else _SINGLE, layout.size, layout.width
    tiles = _tiles(pair, layout, block := block_size(layout, real.itemsize))
    if tiles or size > block:
        sums = _of_blocks(pair, layout, limits, real, tiny, tiles or blocks_of(layout, block))
        if sums is None:
            return None
        (figures, rows, columns), values, is_settled = sums, None, False
    else:
        buffers = np.empty((3, size), real)
        figures, values = _of_block(pair.actual.read(0, size), pair.expected.read(0, size), tiny, buffers)
        if not _is_promising(figures, size, limits):
            return None
        # A small relative gap bounds every figure, so only the search for fills needs any line.
        is_settled = figures[5] < min(limits.row, limits.column) * (0.6 if tiny else 0.9)
        squares = _squares(values, buffers, with_errors=limits.row > _COARSE and not is_settled)
        rows = [run_sums(each, width) for each in squares]
        columns = [column_sums(each, layout.columns) for each in squares if not (layout.folded or is_settled)]
    start = int(rows[0].argmax()) * width
    stop = min(start + width, size)
    top = np.abs(pair.expected.read(start, stop).astype(real) if values is None else values[start:stop])
    sizes = (math.inf, 0.0, 0.0) if is_settled else _line_figures(layout, figures[0], rows, columns)
    return Outline._make((*figures, *sizes, top.item(top.argmax()), top[:LINE_START].tolist()))


def _is_promising(figures: Figures, size: int, limits: Limits) -> bool:
    energy, *_, gap, relative = figures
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
    for (energies, *_), length in kinds:
        smallest = energies.item(energies.argmin()) / length
        least = min(least, smallest)
        if smallest < low:
            under = max(under, count_true(energies < low * length) / energies.size)
    return worst, math.sqrt(least), line_floor(layout, least, low, under)


def _of_blocks(pair: Pair, layout: Layout, limits: Limits, real: Any, tiny: float, blocks: list[Any]) -> Any:
    """The figures, and the sums of each line and each column; None if they are not promising."""
    kinds, given_up = 1 + (limits.row > _COARSE), threading.Event()
    found: list[Figures] = []

    def work(run: Sequence[Block | _Tile]) -> tuple[Array, Array]:
        memory = np.empty((3, max(block_size(layout, real.itemsize), layout.width)), real)
        rows, columns = np.zeros((kinds, layout.height), real), np.zeros((kinds, layout.places), real)
        for block in reversed(run):  # most faults lie at the end
            actual, expected = block.of(pair.actual), block.of(pair.expected)
            buffers, length = memory[:, : actual.size], actual.shape[1]
            figures, values = _of_block(actual.ravel(), expected.ravel(), tiny, buffers)
            if given_up.is_set() or not _is_promising(figures, actual.size, limits):
                given_up.set()
                break
            found.append(figures)
            for kind, squares in enumerate(_squares(values, buffers, with_errors=kinds == 2)):
                by_line, place = run_sums(squares, length), 0
                by_column = column_sums(squares, 0 if layout.folded else length)
                if isinstance(block, _Tile):
                    by_line, by_column = run_sums(by_column, layout.stack), by_line
                    place = block.place[-1].start
                rows[kind, block.line : block.line + by_line.size] += by_line
                columns[kind, place : place + by_column.size] += by_column
        return rows, columns

    runs = runs_of(blocks, layout.size)
    rows, columns = (
        sum(each[1:], each[0]) for each in zip(*map_on_threads(work, runs, len(runs)), strict=True)
    )
    if given_up.is_set():
        return None
    by_figure = list(zip(*found, strict=True))
    totals = *map(math.fsum, by_figure[:4]), *map(max, by_figure[4:])
    return totals, rows, columns.reshape(kinds, layout.stack, -1).sum(1)


def _tiles(pair: Pair, layout: Layout, size: int) -> list[_Tile]:
    """Parts of transposed matrices, to be read down their columns. Empty for any other arrays."""
    if layout.size <= _LEAST_TILED or layout.folded or not (pair.actual.on_host and pair.expected.on_host):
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
            tiles.append(_Tile((number * height + top) // layout.stack, place))
    return tiles


def _of_block(actual: Array, expected: Array, tiny: float, buffers: Array) -> tuple[Figures, Array]:
    """The figures, and `expected` in the working type. The gaps are left in the first of the buffers."""
    gaps, sizes, real = buffers[0], buffers[1], buffers.dtype
    is_half = actual.itemsize == 2 or expected.itemsize == 2
    if actual.dtype != real:
        actual = widen_into(actual, gaps)
    if expected.dtype != real:
        expected = widen_into(expected, buffers[2])
    np.subtract(actual, expected, gaps)
    sums = dot(expected, expected), dot(gaps, gaps), dot(gaps, expected)
    offset = dot(gaps, ones_of(real)[: gaps.size]) if is_half else 0.0
    relative = gap = gaps.item(np.abs(gaps, gaps).argmax())
    if 0 < gap < math.inf:
        np.abs(expected, sizes)
        if tiny:
            np.maximum(sizes, tiny, out=sizes)
        relative = sizes.item(np.divide(gaps, sizes, sizes).argmax())
        if math.isnan(relative):  # zero over zero
            relative = float(np.fmax.reduce(sizes))
    return (*sums, offset, gap, relative), expected


def _squares(expected: Array, buffers: Array, *, with_errors: bool) -> list[Array]:
    energies = np.square(expected, buffers[1])
    return [energies, np.square(buffers[0], buffers[0])] if with_errors else [energies]
