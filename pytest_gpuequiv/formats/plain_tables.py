"""Reads CSV that can be read in only one way: full rows of plain numbers, under one line of names or none.

Such a file has no dialect to find, and finding one takes ten times as long as reading a small file.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Array
from .digits import Padding
from .limits import MAX_COLUMNS
from .tables.cells import is_word
from .tables.dialect import SAMPLE_ROWS

_HEADER = re.compile(rb"[\w ,.()/-]+\n")
_FIRST_OF_NUMBERS = re.compile(rb"-?[0-9]+\.[0-9.,eE+-]+\n")  # without a point, 12,05 may be one number
_ZEROS_AND_ENDS = bytes.maketrans(b"\neE", b",,,")  # after it, "0," is a zero that ends a number's digits
_EVERY_OTHER_BIT = b"\x55"
_LARGEST = 1e15  # a longer whole number may be an id, which a float would round
_BINARY, _CAST, _TO_FLOAT64 = pa.binary(), pc.get_function("cast"), pc.CastOptions(pa.float64())
_NO_COLUMNS = np.empty((0, 0))


class PlainTable(NamedTuple):
    names: tuple[str, ...]
    values: Array  # float64, with a row for each of the file's
    rows: bytes  # as they were written
    sampled: int  # bytes of the first rows, from which a column's padding is taken

    def first_cells(self) -> list[str]:
        return self.rows[: self.sampled].decode().replace(",", " ").split()

    def widest_padding(self) -> Padding:
        """The padding of all columns together. Most files have no number that may show any."""
        marks = self.rows[: self.sampled].translate(_ZEROS_AND_ENDS)
        if b"0," not in marks and b".0000" not in marks:
            return Padding()
        return Padding.shown_by(self.first_cells())


def read_plain(content: bytes) -> PlainTable | None:
    """Return None for any other content."""
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n")
    top = content[: content.find(b"\n") + 1]
    if _FIRST_OF_NUMBERS.fullmatch(top):
        names, rows = tuple(f"column_{place + 1}" for place in range(top.count(b",") + 1)), content
    else:
        names, rows = _names(top), content[len(top) :]
    if not (1 < len(names) <= MAX_COLUMNS and rows.endswith(b"\n")):
        return None
    codes, width = np.frombuffer(rows, np.uint8), len(names)
    ends = ((codes == ord(",")) | (codes == ord("\n"))).nonzero()[0]
    if codes.take(ends).tobytes() != (b"," * (width - 1) + b"\n") * (ends.size // width):
        return None
    values = _numbers(rows, ends)
    if values is None or np.count_nonzero(np.abs(values) < _LARGEST) < values.size:
        return None
    sampled = min((SAMPLE_ROWS - (rows is not content)) * width, ends.size)
    return PlainTable(names, values.reshape(-1, width), rows, ends.item(sampled - 1) + 1)


def _numbers(rows: bytes, ends: Array) -> Array | None:
    """Parse the cells where they lie. Arrow sees each separator as a cell too, which is marked as empty."""
    offsets = np.zeros(2 * ends.size + 1, np.int32)
    offsets[1::2], offsets[2::2] = ends, ends + 1
    buffers = map(pa.py_buffer, (_EVERY_OTHER_BIT * (ends.size // 4 + 1), offsets, rows))
    cells = pa.Array.from_buffers(_BINARY, 2 * ends.size, list(buffers), ends.size)
    try:
        numbers = _CAST.call([cells], _TO_FLOAT64)
    except pa.ArrowInvalid:
        return None
    return np.frombuffer(numbers.buffers()[1], np.float64, 2 * ends.size)[::2]


@lru_cache(maxsize=16)  # the files of a folder usually share their header
def _names(line: bytes) -> tuple[str, ...]:
    """Empty unless these are distinct words."""
    if not _HEADER.fullmatch(line) or line.lstrip().startswith(b"//"):
        return ()
    names = tuple(name.strip() for name in line.decode().split(","))
    return names if len({*names}) == len(names) and all(map(is_word, names)) else ()


def changed_columns(actual: bytes, expected: bytes) -> tuple[Array, Array, Padding] | None:
    """Return the columns that differ, as the rows of two matrices, and the widest padding that any column shows.

    Return None unless both are plain tables with the same names and as many rows.
    """
    ours = read_plain(actual)
    if ours and actual == expected:
        return _NO_COLUMNS, _NO_COLUMNS, Padding()
    theirs = read_plain(expected) if ours else None
    if not (ours and theirs and ours.names == theirs.names and ours.values.shape == theirs.values.shape):
        return None
    left, right = ours.values.T.copy(), theirs.values.T.copy()
    differ = (left != right).any(axis=1)
    if np.count_nonzero(differ) < differ.size:
        left, right = left[differ], right[differ]
    return left, right, Padding(*map(max, ours.widest_padding(), theirs.widest_padding()))
