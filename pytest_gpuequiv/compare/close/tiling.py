"""Shares the elements of two arrays out among the threads of close.cu, as pieces.cuh reads them."""

import ctypes
from ctypes import c_int64
from typing import Any, NamedTuple

from ..cuda.runtime import THREADS, Operand
from .operands import Layout

SPAN = 8  # as in pieces.cuh
_WAVE = 256  # blocks that a large GPU runs at once
_WAVES = 4  # each block ends with a pause, to add up its columns, and the last wave may be far from full
_PIECES = 32, 256  # of one thread: the fewest that are worth another wave, and the most
_ACROSS_TRANSPOSED = 4  # threads along a row. The others of the warp read down the columns
_LAYERS = 8  # rows of one line that are read side by side
_ROWS_TOGETHER = 64  # long rows of a transposed array, which one block reads side by side

Strides = tuple[int, ...]


class _Matrix(ctypes.Structure):
    _fields_ = (("rows", Operand), ("stride", c_int64), ("gap", c_int64))


_MATRIX_WORDS = ctypes.sizeof(_Matrix) // 8
# Where a tiling's words hold the pointers of actual, expected and the mask.
POINTERS = slice(0, 3 * _MATRIX_WORDS, _MATRIX_WORDS)


class Tiling(NamedTuple):
    reading: str
    words: Any  # the `Arrays` of pieces.cuh, with no pointers yet
    blocks: int
    shares_lines: bool  # several blocks add to the sums of one line


def tiling_of(layout: Layout, strides: tuple[Strides, ...], *, aligned: bool) -> Tiling:
    """`strides` are those of actual, of expected, and of any mask. `aligned` says that each starts at 16 bytes."""
    wholes = [Operand.of(0, layout.shape, each) for each in strides]
    if all(whole.axes == 1 for whole in wholes):  # each line can be read as one row
        rows, columns, stack = layout.height, layout.width, 1
        steps = [whole.strides[0] for whole in wholes]
        matrices = [_Matrix(Operand.of(0, (rows,), (columns * step,)), step) for step in steps]
        is_packed = aligned and set(steps) == {1} and (rows == 1 or columns % SPAN == 0)
        reading = "PACKED" if is_packed else "STRIDED"
    else:
        rows, columns, stack = layout.rows, layout.columns, layout.stack
        axis = max(axis for axis, length in enumerate(layout.shape) if length > 1)
        matrices = [_Matrix(Operand.of(0, layout.shape[:axis], each[:axis]), each[axis]) for each in strides]
        reading = "ALONG_ROWS" if layout.folded else "STRIDED"
    is_transposed = any(0 < abs(each.rows.strides[0]) < abs(each.stride) for each in matrices[:2])
    if reading == "ALONG_ROWS":
        lanes = across = THREADS // min(rows, _ROWS_TOGETHER) if is_transposed else THREADS
        layers, strips, length = 1, -(-rows // (THREADS // lanes)), columns
        run = _run(strips, length, lanes * SPAN, 1)
    else:
        across = min(1 << ((columns - 1) // SPAN).bit_length(), _ACROSS_TRANSPOSED if is_transposed else 32)
        layers = min(1 << (stack.bit_length() - 1), _LAYERS, 32 // across)
        lanes, strips, length = across * layers, -(-columns // (across * SPAN)), layout.height
        run = _run(strips, length, THREADS // lanes, -(-stack // layers))
    for matrix in matrices:
        matrix.gap = matrix.stride * across
    even_rows = min(matrix.rows.shape[0] for matrix in matrices)
    sizes = layout.size, layout.height, layout.width, layout.period, rows, columns, stack, even_rows
    words = memoryview(bytes((_Matrix * 3)(*matrices))).cast("q").tolist()
    words += *sizes, lanes, across, layers, THREADS // lanes, strips, run
    arrays = (c_int64 * len(words))(*words)
    return Tiling(reading, arrays, strips * -(-length // run), strips > 1 or reading == "ALONG_ROWS")


def _run(strips: int, length: int, step: int, pieces: int) -> int:
    """How much of a strip's length one block takes. To go one `step`, each of its threads reads so many pieces."""
    steps = -(-length // step)
    in_one_wave = strips * steps * pieces // _WAVE
    waves = max(min(in_one_wave // _PIECES[0], _WAVES), in_one_wave // _PIECES[1] + 1)
    return step * -(-steps // max(waves * _WAVE // strips, 1))
