"""Takes an `Outline` in NumPy. On a small array each call counts, and on a large one each pass over a block."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ..elements import count_true
from ..threads import map_on_threads, thread_count
from .host import BLOCKS_PER_THREAD, column_sums, dot, ones_of, run_sums, widen_into
from .operands import Layout, Pair
from .sums import LINE_START, LOW_LINE, Outline, line_floor

SMALL = 1 << 15  # elements. Such arrays are read whole, and kept until their measures are asked for
_BLOCK_BYTES = 1 << 18
_LEAST_TILED = 1 << 14  # elements: a smaller matrix is soon copied
_LEAST_RUN = 1 << 11  # of a tile's elements that lie together, if its columns are so long
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

Figures = tuple[float, ...]  # the first six of an `Outline`
Tile = tuple[Any, ...]  # an index


def host_outline(pair: Pair, layout: Layout, wide: bool, share: float) -> Outline | None:
    """None as soon as a block shows that the pair is no quick pass, as one with a NaN does."""
    real, size, width = _DOUBLE if wide else _SINGLE, layout.size, layout.width
    expected, tiles = None, _tiles(pair, layout, _BLOCK_BYTES // real.itemsize)
    if size * real.itemsize <= _BLOCK_BYTES and not tiles:
        actual, expected = pair.actual.read(0, size), pair.expected.read(0, size)
        figures, expected, squares = _of_block(actual, expected, share, np.empty((3, size), real))
        # With no excess, the columns' sizes serve only for the bounds that a large array reports.
        needs_columns = not layout.folded and (figures[4] > 0 or size > SMALL)
        rows, columns = run_sums(squares, width), column_sums(squares, layout.columns * needs_columns)
    else:
        figures, rows, columns = _of_blocks(pair, layout, share, real, tiles)
    if not _is_promising(figures, size, share):
        return None
    start, low = int(rows.argmax()) * width, LOW_LINE * figures[0] / size
    if expected is None:
        top = np.abs(pair.expected.read(start, min(start + width, size)).astype(real))
    else:
        top = np.abs(expected[start : start + width])
    if size % width:
        rows[-1] *= width / (size % width)
    least, under = rows.item(rows.argmin()) / width, 1.0
    if columns.size:
        least = min(least, columns.item(columns.argmin()) / layout.rows)
        if least < low:
            under = max(
                count_true(rows < low * width) / rows.size,
                count_true(columns < low * layout.rows) / columns.size,
            )
    sizes = math.sqrt(least), line_floor(layout, least, low, under)
    return Outline._make((*figures, *sizes, top.item(top.argmax()), top[:LINE_START].tolist()))


def _is_promising(figures: Figures, size: int, share: float) -> bool:
    return figures[4] <= 4 * share * math.sqrt(figures[0] / size) < math.inf


def _of_blocks(
    pair: Pair, layout: Layout, share: float, real: np.dtype[Any], tiles: list[Tile]
) -> tuple[Figures, Array, Array]:
    """With the energy of each line and each column. A block is some whole lines, or a tile."""
    step = max(_BLOCK_BYTES // real.itemsize // layout.width, 1) * layout.width
    count = len(tiles) or -(-layout.size // step)
    threads, figures = thread_count(count // BLOCKS_PER_THREAD), np.full((count, 6), np.nan)
    rows = np.zeros((threads, layout.height), real)
    columns = np.zeros((threads, layout.places // layout.stack), real)

    def work(thread: int) -> None:
        buffers = np.empty((3, min(max(_BLOCK_BYTES // real.itemsize, step), layout.size)), real)
        for index in range(count * thread // threads, count * (thread + 1) // threads):
            if tiles:
                *matrix, down, across = tiles[index]
                actual, expected = pair.actual.value[tiles[index]].T, pair.expected.value[tiles[index]].T
                found, _, squares = _of_block(
                    actual.ravel(), expected.ravel(), share, buffers[:, : actual.size]
                )
                line = np.ravel_multi_index((*matrix, down.start), layout.shape[:-1]) // layout.stack
                by_line = run_sums(column_sums(squares, actual.shape[1]), layout.stack)
                columns[thread, across] += run_sums(squares, actual.shape[1])
            else:
                span = index * step, min((index + 1) * step, layout.size)
                actual, expected = pair.actual.read(*span), pair.expected.read(*span)
                found, _, squares = _of_block(actual, expected, share, buffers[:, : actual.size])
                line, by_line = span[0] // layout.width, run_sums(squares, layout.width)
                columns[thread] += column_sums(squares, columns.shape[1])
            if not _is_promising(found, actual.size, share):
                return
            figures[index] = found
            rows[thread, line : line + by_line.size] += by_line

    map_on_threads(work, range(threads), threads)
    totals = *figures[:, :4].sum(0).tolist(), *figures[:, 4:].max(0).tolist()
    return totals, functools.reduce(np.add, rows), functools.reduce(np.add, columns)


def _tiles(pair: Pair, layout: Layout, size: int) -> list[Tile]:
    """Parts of transposed matrices, to be read down their columns. Empty for any other arrays."""
    if layout.size <= _LEAST_TILED or layout.folded or not (pair.actual.on_host and pair.expected.on_host):
        return []
    *batch, height, width = layout.shape
    if (
        width == 1
        or height * width <= _LEAST_TILED
        or pair.expected.value.strides[-2] != pair.expected.dtype.itemsize
    ):
        return []
    if layout.stack > 1 and layout.rows > height:  # a line might lie in two matrices
        return []
    tall = -(-min(height, max(size // width, _LEAST_RUN)) // layout.stack) * layout.stack
    wide = size // tall or 1
    corners = itertools.product(np.ndindex(*batch), range(0, height, tall), range(0, width, wide))
    return [(*matrix, slice(top, top + tall), slice(left, left + wide)) for matrix, top, left in corners]


def _of_block(actual: Array, expected: Array, share: float, buffers: Array) -> tuple[Figures, Array, Array]:
    """The figures, and `expected` in the working type, with its squares."""
    gaps, sizes, real = buffers[0], buffers[1], buffers.dtype
    is_half = actual.itemsize == 2 or expected.itemsize == 2
    if actual.dtype is not real:
        actual = widen_into(actual, gaps)
    if expected.dtype is not real:
        expected = widen_into(expected, buffers[2])
    np.subtract(actual, expected, gaps)
    energy, error, along = dot(expected, expected), dot(gaps, gaps), dot(gaps, expected)
    offset = dot(gaps, ones_of(real)[: gaps.size]) if is_half else 0.0
    excess = gap = gaps.item(np.abs(gaps, gaps).argmax())
    if gap:
        np.multiply(np.abs(expected, sizes), share, sizes)
        excess = gaps.item(np.subtract(gaps, sizes, gaps).argmax())
    return (energy, error, along, offset, excess, gap), expected, np.square(expected, sizes)
