"""Reads CSV that can be read in only one way: full rows of plain numbers, under one line of names or none.

Such a file has no dialect to find, and finding one takes ten times as long as reading a small file.
"""

import io
import re
from functools import lru_cache
from itertools import groupby, islice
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
_ONE_DIGIT = bytes.maketrans(b"123456789", b"0" * 9)  # a pattern finds one byte sooner than any of ten
_NUMBER = rb"-?+0{1,15}+(?:\.0*+|)(?:[eE][-+]?+00?+|)"
_WORD = rb"(?!(?i:nan?|inf(?:inity)?|null|none)[,\n])[A-Za-z][\w.-]*+"
_ZEROS_AND_ENDS = bytes.maketrans(b"\neE", b",,,")  # after it, "0," is a zero that ends a number's digits
_EVERY_OTHER_BIT = b"\x55"
_LARGEST = 1e15  # a longer whole number may be an id, which a float would round
_BINARY, _CAST, _TO_FLOAT64 = pa.binary(), pc.get_function("cast"), pc.CastOptions(pa.float64())


class PlainTable(NamedTuple):
    """A file that starts and ends as a plain table does. Its cells have not been looked at."""

    names: tuple[str, ...]
    rows: bytes  # as they were written
    has_header: bool

    def first_rows(self, height: int) -> bytes:
        """The rows from which a column's padding is taken. There are `height` in all."""
        sampled = SAMPLE_ROWS - self.has_header
        return self.rows if height <= sampled else b"".join(islice(io.BytesIO(self.rows), sampled))

    def has_plain_cells(self) -> bool:
        """Whether each column holds only plain numbers, or only words. This is quicker than reading them."""
        first = self.rows[: self.rows.index(b"\n")].split(b",")
        are_words = tuple([cell[:1].isalpha() for cell in first])
        if len(first) != len(self.names):
            return False
        return bool(_rows_of(are_words).fullmatch(self.rows.translate(_ONE_DIGIT)))


def find_plain(content: bytes) -> PlainTable | None:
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
    return PlainTable(names, rows, rows is not content)


@lru_cache(maxsize=16)  # the files of a folder usually share their header
def _names(line: bytes) -> tuple[str, ...]:
    """Empty unless these are distinct words."""
    if not _HEADER.fullmatch(line) or line.lstrip().startswith(b"//"):
        return ()
    names = tuple(name.strip() for name in line.decode().split(","))
    return names if len({*names}) == len(names) and all(map(is_word, names)) else ()


@lru_cache(maxsize=16)
def _rows_of(are_words: tuple[bool, ...]) -> re.Pattern[bytes]:
    """Return a pattern for rows that have words in these columns, and numbers in the others."""
    runs = []
    for is_of_words, columns in groupby(are_words):
        cell = _WORD if is_of_words else _NUMBER
        runs.append(b"%s(?:,%s){%d}+" % (cell, cell, len([*columns]) - 1))
    return re.compile(rb"(?:%s\n)++" % b",".join(runs))


def read_numbers(rows: bytes, width: int) -> Array | None:
    """Return a float64 matrix, or None unless each row has `width` plain numbers.

    The cells are parsed where they lie. Arrow sees each separator as a cell too, which is marked as empty.
    """
    codes = np.frombuffer(rows, np.uint8)
    ends = ((codes == ord(",")) | (codes == ord("\n"))).nonzero()[0]
    if codes.take(ends).tobytes() != (b"," * (width - 1) + b"\n") * (ends.size // width):
        return None
    offsets = np.zeros(2 * ends.size + 1, np.int32)
    offsets[1::2], offsets[2::2] = ends, ends + 1
    buffers = map(pa.py_buffer, (_EVERY_OTHER_BIT * (ends.size // 4 + 1), offsets, rows))
    cells = pa.Array.from_buffers(_BINARY, 2 * ends.size, list(buffers), ends.size)
    try:
        numbers = _CAST.call([cells], _TO_FLOAT64)
    except pa.ArrowInvalid:
        return None
    values = np.frombuffer(numbers.buffers()[1], np.float64, 2 * ends.size)[::2]
    return values.reshape(-1, width) if np.count_nonzero(np.abs(values) < _LARGEST) == values.size else None


def cells_of(rows: bytes) -> list[str]:
    return rows.decode().replace(",", " ").split()


def changed_columns(actual: PlainTable, expected: PlainTable) -> tuple[Array, Padding] | None:
    """Return the columns that differ, by column, side and row; and the widest padding that any column shows.

    Return None unless both hold plain numbers, with the same names and as many rows.
    """
    width, height = len(expected.names), expected.rows.count(b"\n")
    values = read_numbers(actual.rows + expected.rows, width) if actual.names == expected.names else None
    if values is None or len(values) != 2 * height:
        return None
    columns = values.T.copy().reshape(width, 2, height)
    sample = actual.first_rows(height) + expected.first_rows(height)
    marks = sample.translate(_ZEROS_AND_ENDS)
    may_show_padding = b"0," in marks or b".0000" in marks  # most files have no such number
    differ = (columns[:, 0] != columns[:, 1]).any(axis=1)
    if np.count_nonzero(differ) < width:
        columns = columns[differ]
    return columns, Padding.shown_by(cells_of(sample)) if may_show_padding else Padding()
