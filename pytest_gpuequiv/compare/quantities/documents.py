"""Compares nested data that was split into columns: JSON documents, and the lists and structs of a table."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ...formats.digits import Padding
from ...formats.json_files import Document, Leaves, name_of_form, named_quantities
from ...formats.series import MOST_QUANTITIES, WIDEST_TABLE, series_names
from ...formats.tree import Keys, path_of
from ..defaults import has_defaults
from ..precision import lone_tolerance
from ..result import Draft
from .column import Limits, NumberColumn

Describe = Callable[[Keys], str]  # names a leaf by its keys
Piece = tuple[Keys, Array]  # a form, and some of the numbers that have it

_SHOWN = 5
_STEP_KEY = re.compile(r"(?<![^.])\d+(?=$|[.\[])")


def compare_structure(
    ours: Document, theirs: Document, draft: Draft, describe: Describe = path_of
) -> list[str]:
    """Judge all but the values of numbers. Return the names of the columns that differ."""
    forms = dict.fromkeys(key[0] for key in theirs | ours if not _match(ours.get(key), theirs.get(key)))
    findings = (finding for form in forms for finding in _differences(ours, theirs, form, describe))
    draft.findings += islice(findings, _SHOWN)
    return list(map(name_of_form, forms))


def _match(ours: Leaves | None, theirs: Leaves | None) -> bool:
    if ours is None or theirs is None:
        return False
    if ours.indices.size and not np.array_equal(ours.indices, theirs.indices):  # only lists give indices
        return False
    return ours.are_numbers or np.array_equal(ours.values, theirs.values)


def _differences(ours: Document, theirs: Document, form: Keys, describe: Describe) -> Iterator[str]:
    left: dict[Keys, tuple[bool, str]] = {}  # for each leaf, whether it is a number, and its text
    right = left.copy()
    for found, document in ((left, ours), (right, theirs)):
        for leaves in filter(None, (document.get((form, True)), document.get((form, False)))):
            found |= {
                leaves.keys(at): (leaves.are_numbers, leaves.text(at)) for at in range(leaves.values.size)
            }
    for keys in right | left:
        if keys not in left or keys not in right:
            yield f"only {'actual' if keys in left else 'expected'} has {describe(keys)}."
        elif left[keys] != right[keys] and not (left[keys][0] and right[keys][0]):
            yield f"{describe(keys)}: {left[keys][1]:.200} against {right[keys][1]:.200}."


def number_columns(
    documents: Sequence[Document],
    general: Limits,
    own_of: Callable[[str], Limits],
    describe: Describe = path_of,
) -> Iterator[NumberColumn]:
    """Yield the numbers that actual and expected, the first two documents, have in the same places."""
    ours, theirs, *reruns = documents
    keys = [key for key, leaves in theirs.items() if leaves.are_numbers and _match(ours.get(key), leaves)]
    reruns = [rerun for rerun in reruns if all(_match(rerun.get(key), theirs[key]) for key in keys)]
    groups: dict[tuple[Any, ...], list[Piece]] = defaultdict(list)
    quantities = named_quantities(theirs)
    stems = dict(zip(keys, series_names([path_of(form) for form, _ in keys]), strict=True))
    if not (general or reruns or has_defaults("float32", "float64")):
        lone = [key for key in keys if "#" not in stems[key] and not theirs[key].indices.size]
        for key in _surely_close([key for key in lone if not own_of(stems[key])], ours, theirs):
            del stems[key]
    for key, stem in stems.items():
        own = own_of(theirs[key].name)
        # Integers among floats are judged apart, and so stay exact. A statistic is of the whole series.
        apart = ours[key].integers & theirs[key].integers
        if "aggregates" in (own or general):
            stem, apart = _STEP_KEY.sub("#", stem), np.zeros_like(apart)
        elif (items := (key[0][:-1], apart.size)) in quantities and "outliers" not in {**general, **own}:
            apart = apart + 2 * quantities[items]
        for label, rows in theirs[key].split(apart):
            # An object's keys may number a series, as in {"1": 0.5, "2": 0.4}. Long lists stay apart.
            groups[stem if rows.size <= MOST_QUANTITIES else key, label, repr(own)].append((key[0], rows))
    for pieces in groups.values():
        own = own_of(name_of_form(pieces[0][0]))
        yield _column([ours, theirs, *reruns], pieces, general, own, describe)


def _surely_close(keys: list[tuple[Keys, bool]], ours: Document, theirs: Document) -> list[tuple[Keys, bool]]:
    """Return the lone numbers that pass whatever their type, but for the worst, which speaks for them all."""
    actual, expected = (np.array([side[key].values.item() for key in keys]) for side in (ours, theirs))
    integers = np.array([theirs[key].integers.item() for key in keys], bool)
    with np.errstate(all="ignore"):
        gaps = np.abs(actual - expected) / np.maximum(np.abs(expected), math.ulp(0))
    close = np.flatnonzero(gaps <= np.where(integers, 0, 0.99 * lone_tolerance("float64")))
    return [keys[at] for at in close[gaps[close].argsort()][:-1]]


def _column(
    documents: Sequence[Document], pieces: Sequence[Piece], general: Limits, own: Limits, describe: Describe
) -> NumberColumn:
    sides = [[(document[form, True], rows) for form, rows in pieces] for document in documents]
    first, first_rows = sides[1][0]
    if len(pieces) == 1 and first_rows.size == first.values.size:  # all of them, with no copy
        values = [side[0][0].values for side in sides]
    else:
        values = [np.concatenate([leaves.values[rows] for leaves, rows in side]) for side in sides]
    if all(leaves.integers[rows].all() for side in sides for leaves, rows in side):
        values = [each.astype(np.int64) for each in values]
    if len(pieces) == 1 and first.indices.shape[1] > 1:  # a whole matrix keeps its rows
        width = int(first.indices[first_rows[-1], -1]) + 1
        if width > WIDEST_TABLE and first_rows.size % width == 0:
            values = [each.reshape(-1, width) for each in values]

    def place(index: int) -> str:
        for leaves, rows in sides[1]:
            if index < rows.size:
                return describe(leaves.keys(rows[index]))
            index -= rows.size
        raise IndexError(index)

    ours, theirs = (Padding.widest([leaves.padding for leaves, _ in side]) for side in sides[:2])
    name = first.name if len(pieces) == 1 else ""
    title = first.name or "the list"
    return NumberColumn(title, name, values[0], values[1], place, (ours, theirs), general, own, values[2:])
