"""Sorts the numbers of nested data into columns: JSON documents, and the lists and structs of a table."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ...formats.digits import Padding
from ...formats.json_files import Document, keys_of, name_of_form, named_quantities, padding_shown
from ...formats.series import MOST_QUANTITIES, WIDEST_TABLE, series_names
from ...formats.tree import Keys, path_of
from ..defaults import has_defaults
from ..precision import lone_tolerance
from .column import Limits, NumberColumn
from .structure import Describe, match

Piece = tuple[Keys, Array]  # a form, and some of the numbers that have it
OwnLimits = Callable[[str], Limits]  # gives the options that name a column

_NUMBER = int, float
_STEP_KEY = re.compile(r"(?<![^.])\d+(?=$|[.\[])")


def number_columns(
    documents: Sequence[Document], general: Limits, own_of: OwnLimits, describe: Describe = path_of
) -> Iterator[NumberColumn]:
    """Yield the numbers that actual and expected, the first two documents, have in the same places."""
    ours, theirs, *others = documents
    numbers = (key for key, leaves in theirs.columns.items() if leaves.are_numbers)
    keys = [key for key in numbers if match(ours.columns.get(key), theirs.columns[key])]
    pointers = [
        pointer
        for pointer, value in theirs.lone.items()
        if isinstance(value, _NUMBER) and isinstance(ours.lone.get(pointer), _NUMBER)
    ]
    usable = [ours, theirs]
    for rerun in others:
        has_lone = all(isinstance(rerun.lone.get(pointer), _NUMBER) for pointer in pointers)
        if has_lone and all(match(rerun.columns.get(key), theirs.columns[key]) for key in keys):
            usable.append(rerun)
    for group in _lone_groups(usable, pointers, general, own_of):
        yield _lone_column(usable, group, general, own_of)
    for pieces in _list_groups(ours, theirs, keys, general, own_of):
        yield _column(usable, pieces, general, own_of(name_of_form(pieces[0][0])), describe)


def _lone_groups(
    documents: Sequence[Document], pointers: list[str], general: Limits, own_of: OwnLimits
) -> Iterator[list[str]]:
    """Yield each lone number by itself, unless its key numbers a series, as in {"1": 0.5, "2": 0.4}.

    Of those that pass whatever their type, the worst speaks for them all.
    """
    ours, theirs, *reruns = (document.lone for document in documents)
    has_options = general or reruns or has_defaults("float32", "float64")
    tolerance = 0.99 * lone_tolerance("float64")
    names = [path_of(keys_of(pointer)) for pointer in pointers]
    series: dict[tuple[str, bool, str], list[str]] = defaultdict(list)
    worst: tuple[float, str] | None = None
    for pointer, name, stem in zip(pointers, names, series_names(names), strict=True):
        actual: Any = ours[pointer]
        expected: Any = theirs[pointer]
        own, are_integers = own_of(name), type(actual) is type(expected) is int
        if "aggregates" in (own or general):
            stem, are_integers = _STEP_KEY.sub("#", stem), False
        gap = abs(actual - expected) / (abs(expected) or math.ulp(0))
        if "#" in stem:
            series[stem, are_integers, repr(own)].append(pointer)
        elif own or has_options or not gap <= (0 if type(expected) is int else tolerance):
            yield [pointer]
        elif worst is None or gap > worst[0]:
            worst = gap, pointer
    yield from series.values()
    if worst:
        yield [worst[1]]


def _lone_column(
    documents: Sequence[Document], pointers: list[str], general: Limits, own_of: OwnLimits
) -> NumberColumn:
    sides = [[document.lone[pointer] for pointer in pointers] for document in documents]
    are_integers = all(type(number) is int for side in sides for number in side)
    actual, expected, *reruns = (np.array(side, np.int64 if are_integers else float) for side in sides)

    def place(index: int) -> str:
        return path_of(keys_of(pointers[index]))

    title, name = place(0) or "the list", place(0) if len(pointers) == 1 else ""
    paddings = padding_shown(sides[0]), padding_shown(sides[1])
    return NumberColumn(title, name, actual, expected, place, paddings, general, own_of(place(0)), reruns)


def _list_groups(
    ours: Document, theirs: Document, keys: list[tuple[Keys, bool]], general: Limits, own_of: OwnLimits
) -> list[list[Piece]]:
    groups: dict[tuple[Any, ...], list[Piece]] = defaultdict(list)
    quantities = named_quantities(theirs)
    for key, stem in zip(keys, series_names([path_of(form) for form, _ in keys]), strict=True):
        leaves = theirs.columns[key]
        own = own_of(leaves.name)
        # Integers among floats are judged apart, and so stay exact. A statistic is of the whole series.
        apart = ours.columns[key].integers & leaves.integers
        if "aggregates" in (own or general):
            stem, apart = _STEP_KEY.sub("#", stem), np.zeros_like(apart)
        elif (items := (key[0][:-1], apart.size)) in quantities and "outliers" not in {**general, **own}:
            apart = apart + 2 * quantities[items]
        for label, rows in leaves.split(apart):
            # An object's keys may number a series of short lists. Long lists stay apart.
            groups[stem if rows.size <= MOST_QUANTITIES else key, label, repr(own)].append((key[0], rows))
    return list(groups.values())


def _column(
    documents: Sequence[Document], pieces: Sequence[Piece], general: Limits, own: Limits, describe: Describe
) -> NumberColumn:
    sides = [[(document.columns[form, True], rows) for form, rows in pieces] for document in documents]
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
