"""Turns cells of text into numbers without losing a digit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .buffers import arrow_array, emptied, strings, values_of

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None")
EXACT_FLOAT = 2**53  # past this, a float64 skips whole numbers

_SPECIAL = r"(?i:nan(\(\w*\))?|inf(inity)?)"
_PLAIN = rf"^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|{_SPECIAL})$"
_WHOLE = r"^[-+]?[0-9]+$"
_SPACES = "\u00a0\u202f\u2009'"
_THOUSANDS_MARK = {".": ",", ",": ".", None: ""}
_RESPELLINGS = (
    ("^\u2212", "-"),
    (r"^([-+]?[0-9]*\.[0-9]*)[dD]([-+]?[0-9]+)$", r"\1e\2"),  # Fortran: 1.0D+03
    (r"^([-+]?[0-9]?\.[0-9]+)([-+][0-9]{3})$", r"\1e\2"),  # Fortran drops the letter from 1.0E+100
    (r"^([-+]?)1\.#INF0*$", r"\1inf"),  # Microsoft's older C library
    (r"^[-+]?1\.#(IND|QNAN|SNAN)0*$", "nan"),
)
_ANY_NUMBER = re.compile(
    rf"[-+\u2212]?([.,]?[0-9][0-9.,{_SPACES}]*([eEdD][-+]?[0-9]+|(?<=\.\d)\d*[-+]\d{{3}})?|1\.#\w+|{_SPECIAL})"
)
_MANGLED = re.compile(r"\([\d.,]+\)|[\d.,]+-|\*{3,}|-?\d+[.,\uff0e]\d+|#[A-Z/0]+[!?]")


def is_mangled(cell: str) -> bool:
    """Meant as a number, but not readable as one: (12.5), Fortran's *****, a spreadsheet's #DIV/0!."""
    return _MANGLED.fullmatch(cell) is not None


def looks_like_number(cell: str) -> bool:
    """Under either decimal mark."""
    return _ANY_NUMBER.fullmatch(cell) is not None


class InexactError(Exception):
    """A whole number too long for a float shares its column with fractions."""

    def __init__(self, value: int) -> None:
        self.value = value


@dataclass(frozen=True)
class Words:
    """Cells that are not all numbers."""

    first: str | None = None  # the first that is not; None where all are, but too long for 64 bits
    count: int = 0
    numbers: int = 0

    def are_a_fault(self, earlier_numbers: int) -> bool:
        """Whether this is a column of numbers with bad cells, and not one of text."""
        numbers = self.numbers + earlier_numbers
        return self.first is not None and (numbers >= self.count or (numbers > 0 and is_mangled(self.first)))


def as_text(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    return emptied(cells, pc.equal(cells, strings([""])[0]))


def as_numbers(cells: pa.Array, decimal: str | None) -> pa.Array | Words:
    """int64, uint64 or float64, whichever holds every cell. With no `decimal` known, 1,234 is no number."""
    cells = pc.utf8_trim_whitespace(cells)
    cells = emptied(cells, pc.is_in(cells, strings(MISSING)))
    if _all_match(cells, _WHOLE):
        return _integers(cells)
    spelled = cells if decimal != "," and _all_match(cells, _PLAIN) else _respelled(cells, decimal)
    valid = pc.match_substring_regex(spelled, _PLAIN)
    if valid.false_count:
        numbers = pc.and_(valid, pc.match_substring_regex(cells, "[0-9]")).true_count
        return Words(cells.filter(pc.invert(valid))[0].as_py(), valid.false_count, numbers)
    return _integers(spelled) if _all_match(spelled, _WHOLE) else _floats(spelled)


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return not any(pc.match_substring_regex(part, pattern).false_count for part in (cells[:16], cells))


def _respelled(cells: pa.Array, decimal: str | None) -> pa.Array:
    marks = f"[{_THOUSANDS_MARK[decimal]}{_SPACES}]"
    pattern = f"^[-+\u2212]?[1-9][0-9]{{0,2}}({marks}[0-9]{{3}})+([{decimal or '.'}][0-9]*)?$"
    grouped = pc.match_substring_regex(cells, pattern)
    if grouped.true_count:
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, marks, ""), cells)
    if decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    for pattern, spelling in _RESPELLINGS:
        if pc.match_substring_regex(cells, pattern).true_count:
            cells = pc.replace_substring_regex(cells, pattern, spelling)
    return cells


def _integers(cells: pa.Array) -> pa.Array | Words:
    cells = pc.utf8_ltrim(cells, "+")
    for kind in (pa.int64(), pa.uint64()):
        try:
            return cells.cast(kind)
        except pa.ArrowInvalid:
            continue
    return Words()


def _floats(cells: pa.Array) -> pa.Array | Words:
    floats = cells.cast(pa.float64())
    if not may_have_rounded(floats):
        return floats
    # Ids beside `nan`, or printed as 12.0, are still ids.
    ids = pc.replace_substring_regex(emptied(cells, pc.is_nan(floats)), r"\.0*$", "")
    if _all_match(ids, _WHOLE) and not isinstance(whole := _integers(ids), Words):
        return whole
    long = pc.and_(
        pc.match_substring_regex(cells, _WHOLE), arrow_array(np.abs(values_of(floats)) >= EXACT_FLOAT)
    )
    require_exact([int(cell) for cell in cells.filter(long).to_pylist() if len(cell) <= 21])
    return floats


def may_have_rounded(floats: pa.Array | pa.ChunkedArray) -> bool:
    """Whether any value lies where a 64-bit integer would have lost digits."""
    sizes = np.abs(values_of(floats))
    large = sizes >= EXACT_FLOAT
    return bool(large.any() and (sizes[large] <= 2.0**64).any())


def require_exact(integers: Sequence[int]) -> None:
    for value in integers:
        if abs(value) <= 2**64 and float(value) != value:
            raise InexactError(value)


def join_numbers(pieces: Sequence[pa.Array]) -> pa.ChunkedArray | None:
    """One column from its pieces. None if they span both int64 and uint64."""
    kinds = {piece.type for piece in pieces if piece.null_count < len(piece)}
    if not kinds:
        return pa.chunked_array([pa.nulls(sum(map(len, pieces)))])
    if pa.float64() in kinds:
        try:
            return pa.chunked_array([_widened(piece) for piece in pieces])
        except InexactError:
            try:
                pieces = [_narrowed(piece) for piece in pieces]
            except pa.ArrowInvalid:
                pass
            else:
                return join_numbers(pieces)
            raise
    try:
        kind = pa.uint64() if pa.uint64() in kinds else pa.int64()
        return pa.chunked_array([piece.cast(kind) for piece in pieces])
    except pa.ArrowInvalid:
        return None


def _widened(piece: pa.Array) -> pa.Array:
    if piece.type == pa.float64():
        return piece
    floats = piece.cast(pa.float64(), safe=False)
    if may_have_rounded(floats):
        require_exact(piece.drop_null().to_pylist())
    return floats


def _narrowed(piece: pa.Array) -> pa.Array:
    return emptied(piece, pc.is_nan(piece)).cast(pa.int64()) if piece.type == pa.float64() else piece


def finish_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of nothing but true and false is boolean."""
    words = strings(["true", "false", "True", "False", "TRUE", "FALSE"])
    if all(pc.all(pc.is_in(part.drop_null(), words), min_count=0).as_py() for part in (column[:16], column)):
        return column.cast(pa.bool_())
    return column
