"""Pairs the lines of two texts, and finds its way back after lines that only one has, as diff does."""

from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .lines import TextLines

_WINDOW = 400  # lines of each text that are searched for the end of a gap
_MOST_GAPS = 50  # after these, only the lines that end both texts are paired


class LinePairs(NamedTuple):
    """`ours` and `theirs` index the lines that pair, which have equal words. `gaps` has the others."""

    ours: Array
    theirs: Array
    gaps: list[tuple[range, range]]


def pair_lines(actual: TextLines, expected: TextLines) -> LinePairs:
    known = {form: index for index, form in enumerate(expected.forms)}
    ours = np.array([known.setdefault(form, len(known)) for form in actual.forms], np.int32)[actual.form_of]
    theirs = expected.form_of
    if np.array_equal(ours, theirs):
        every = np.arange(len(actual), dtype=actual.starts.dtype)
        return LinePairs(every, every, [])

    paired = np.ones(ours.size, bool), np.ones(theirs.size, bool)
    gaps = []
    for left, right in _gaps(_keys(actual, ours), _keys(expected, theirs)):
        if np.array_equal(ours[left], theirs[right]):  # only their integers differ
            continue
        if len(left) == len(right):  # some may still have equal words
            unequal = np.flatnonzero(ours[left] != theirs[right])
            paired[0][left.start + unequal] = paired[1][right.start + unequal] = False
            gaps += [(left[at : at + 1], right[at : at + 1]) for at in unequal.tolist()]
        else:
            paired[0][left] = paired[1][right] = False
            gaps.append((left, right))
    return LinePairs(np.flatnonzero(paired[0]), np.flatnonzero(paired[1]), gaps)


def _keys(lines: TextLines, forms: Array) -> Array:
    """A line is known by its words and by the sum of its integers, such as a step's number."""
    whole = np.where(lines.numbers.integers, lines.numbers.values, 0).astype(np.int64)
    sums = np.concatenate([[0], np.cumsum(whole)])
    return np.asarray(np.diff(sums[lines.starts]) << 32 | forms)


def _common_length(ours: Array, theirs: Array) -> int:
    count = min(ours.size, theirs.size)
    unequal = ours[:count] != theirs[:count]
    return int(unequal.argmax()) if unequal.any() else count


def _gaps(ours: Array, theirs: Array) -> list[tuple[range, range]]:
    gaps: list[tuple[range, range]] = []
    left = right = 0
    while True:
        common = _common_length(ours[left:], theirs[right:])
        left, right = left + common, right + common
        windows = ours[left : left + _WINDOW].tolist(), theirs[right : right + _WINDOW].tolist()
        match = SequenceMatcher(None, *windows, autojunk=False).get_matching_blocks()[0]
        if not match.size or len(gaps) == _MOST_GAPS:
            break
        gaps.append((range(left, left + match.a), range(right, right + match.b)))
        left, right = left + match.a, right + match.b
    tail = _common_length(ours[left:][::-1], theirs[right:][::-1])
    return [*gaps, (range(left, ours.size - tail), range(right, theirs.size - tail))]
