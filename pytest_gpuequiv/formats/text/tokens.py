"""Splits lines into words, punctuation and numbers, and reads the numbers."""

import string
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Array
from ..tables.buffers import arrow_array, binaries, binary_parts, values_of
from ..tables.rows import contains

NUMBER = "\x01"  # stands for each number in a line's form

_SPACE, _MARK, _SIGN, _LETTER, _EXPONENT, _DIGIT = range(6)  # a decimal point counts as a digit


def _byte_classes() -> bytes:
    classes = bytearray([_LETTER]) * 256
    groups = {string.whitespace: _SPACE, string.punctuation: _MARK, "_": _LETTER, "+-": _SIGN}
    for characters, kind in (groups | {"eEdD": _EXPONENT, "0123456789.": _DIGIT}).items():
        for character in characters:
            classes[ord(character)] = kind
    return bytes(classes)


_CLASSES = _byte_classes()
_ONE_EXPONENT = bytes.maketrans(b"dD", b"ee")
_BARE_EXPONENT = r"(\.[0-9]{3,})([-+][1-3][0-9][0-9])([^0-9.]|$)"  # and no letter in 0.1234-100
_NOT_FINITE = r"(?i:nan|inf(?:inity)?)"
_NUMBER = rf"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]{{1,4}})?|{_NOT_FINITE})"
# A unit or a full stop may follow: 1.25ms. A second point makes a word of it: 1.2.3.
_NUMBER_AND_UNIT = rf"^(?P<number>{_NUMBER})(?P<unit>\.*|[^0-9.][^.]*\.*)$"
_LONGEST_INTEGER = 2.0**53  # a longer one would lose digits as a float, so it stays a word
_FIRST_FEW = 64


class Numbers(NamedTuple):
    """The numbers of some lines, in their order."""

    values: Array
    integers: Array  # which are spelled as integers


def split_lines(lines: pa.Array) -> tuple[pa.Array, Array, Numbers]:
    """Return each line's form, how many numbers it has, and the numbers.

    A form is a line's tokens with `NUMBER` for each number. Lines of one form came from one print statement.
    """
    classes = _classes(lines)
    if ((classes[1:] == _SIGN) & (classes[:-1] == _DIGIT)).any():
        lines = pc.replace_substring_regex(lines, _BARE_EXPONENT, r"\1e\2\3")
        classes = _classes(lines)
    tokens, line_starts, numeric = _split(lines, classes)
    words = np.flatnonzero(~numeric)
    not_finite = pc.match_substring_regex(tokens.take(arrow_array(words)), rf"^[-+]?{_NOT_FINITE}\.*$")
    numeric[words[values_of(not_finite)]] = True
    candidates = np.flatnonzero(numeric)
    numbers, valid, marks = _read_numbers(tokens.take(arrow_array(candidates)))

    places, chosen = candidates[valid], np.arange(len(tokens))
    chosen[places] = len(tokens) + (np.flatnonzero(valid) if len(marks) > 1 else 0)
    marked = pa.concat_arrays([tokens, marks]).take(arrow_array(chosen))
    forms = pc.binary_join(pa.LargeListArray.from_arrays(arrow_array(line_starts), marked), _scalar(" "))
    counts = np.diff(np.searchsorted(places, line_starts))
    return forms, counts, Numbers(*(part[valid] for part in numbers))


def _scalar(text: str) -> pa.Scalar:
    return binaries(np.array([0, len(text)]), text.encode())[0]


def _classes(lines: pa.Array) -> Array:
    """Return the class of each byte, after two spaces that let the first bytes look back."""
    return np.frombuffer(b"\0\0" + binary_parts(lines)[1].translate(_CLASSES), np.uint8)


def _split(lines: pa.Array, classes: Array) -> tuple[pa.Array, Array, Array]:
    """Return the tokens, the index of each line's first, and which start as a number does.

    A punctuation mark is a token by itself, and a sign starts one: 1.5-2.5 is two.
    """
    offsets, content = binary_parts(lines)
    own, before = classes[2:], classes[1:-1]
    in_exponent = (before == _EXPONENT) & (classes[:-2] == _DIGIT)
    edges = (before <= _MARK) | (own <= _MARK) | ((own == _SIGN) & ~in_exponent)
    edges &= (own | before) != _SPACE
    bounds = np.flatnonzero(edges)
    places = np.flatnonzero(own[bounds] != _SPACE)  # the other pieces are the spaces between tokens
    starts = bounds[places]
    first = own[starts]
    numeric = (first == _DIGIT) | ((first == _SIGN) & (own[starts + 1] == _DIGIT))
    bounds = np.append(bounds, len(content))
    return binaries(bounds, content).take(arrow_array(places)), np.searchsorted(starts, offsets), numeric


def _as_floats(tokens: pa.Array) -> Array:
    """Raises ArrowInvalid for a word."""
    offsets, content = binary_parts(tokens)
    if contains(content, b"d", b"D"):  # Fortran's exponent
        tokens = binaries(offsets, content.translate(_ONE_EXPONENT))
    values_of(tokens[:_FIRST_FEW].cast(pa.float64()))  # a cast goes on after a failure, and each one is slow
    return values_of(tokens.cast(pa.float64()))


def _read_numbers(tokens: pa.Array) -> tuple[Numbers, Array, pa.Array]:
    """Return the tokens as numbers, which of them are valid, and the mark for each: `NUMBER` and its unit.

    If no number has a unit, there is one mark for all.
    """
    valid, marks = np.ones(len(tokens), bool), binaries(np.array([0, 1]), NUMBER.encode())
    try:
        values = _as_floats(tokens)
    except pa.ArrowInvalid:
        parts = pc.extract_regex(tokens, _NUMBER_AND_UNIT)
        valid = values_of(parts.is_valid()).copy()
        tokens, units = (part.fill_null(_scalar("0")) for part in parts.flatten())
        marks = pc.binary_join_element_wise(marks[0], units, _scalar(""))
        values = _as_floats(tokens)

    def are_spelled(pattern: str, among: Array) -> Array:
        found = among.copy()
        found[among] = values_of(pc.match_substring_regex(tokens.filter(arrow_array(among)), pattern))
        return found

    integers = are_spelled(r"^[-+]?[0-9]+$", values == np.rint(values))
    valid &= ~(integers & (np.abs(values) >= _LONGEST_INTEGER))
    # A digest such as 12e4567 would read as infinity, and 12e-4567 as zero.
    valid &= ~are_spelled(r"^[-+0.]*[1-9]", np.isinf(values) | ((values == 0) & ~integers))
    return Numbers(values, integers), valid, marks
