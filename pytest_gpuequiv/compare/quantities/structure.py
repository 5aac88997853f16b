"""Compares all of two documents but the values of their numbers: which leaves they have, and their texts."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from ...formats.arrays import Array
from ...formats.json_files import Document, Leaves, Lone, keys_of, lone_text, name_of_form
from ...formats.tree import Keys, path_of
from ..result import Draft

Describe = Callable[[Keys], str]  # names a leaf by its keys
Difference = tuple[Keys, str | None, str | None]  # a leaf, and its text on each side that has it

_SHOWN = 5


def compare_structure(
    ours: Document, theirs: Document, draft: Draft, describe: Describe = path_of
) -> list[str]:
    """Add the first differences to `draft`. Return the names of the columns and the lone leaves that differ."""
    pointers = [key for key, value in theirs.lone.items() if not _lone_match(ours.lone.get(key), value)]
    pointers += [key for key in ours.lone if key not in theirs.lone]
    keys = theirs.columns | ours.columns
    forms = dict.fromkeys(key[0] for key in keys if not match(ours.columns.get(key), theirs.columns.get(key)))
    differences = chain(
        (_lone_difference(ours, theirs, pointer) for pointer in pointers),
        chain.from_iterable(_differences(_of_form(ours, form), _of_form(theirs, form)) for form in forms),
    )
    for leaf, left, right in islice(differences, _SHOWN):
        if left is None or right is None:
            draft.findings.append(f"only {'expected' if left is None else 'actual'} has {describe(leaf)}.")
        else:
            draft.findings.append(f"{describe(leaf)}: {left:.200} against {right:.200}.")
    return list(map(name_of_form, chain(map(keys_of, pointers), forms)))


def match(ours: Leaves | None, theirs: Leaves | None) -> bool:
    """Whether both sides have these leaves in the same places, and with the same texts."""
    if ours is None or theirs is None or not np.array_equal(ours.indices, theirs.indices):
        return False
    return ours.are_numbers or np.array_equal(ours.values, theirs.values)


def _lone_match(ours: Lone | None, theirs: Lone) -> bool:
    return ours == theirs if isinstance(theirs, str) else isinstance(ours, int | float)


def _lone_difference(ours: Document, theirs: Document, pointer: str) -> Difference:
    left, right = (lone_text(side.lone[pointer]) if pointer in side.lone else None for side in (ours, theirs))
    return keys_of(pointer), left, right


def _of_form(document: Document, form: Keys) -> list[Leaves]:
    return [document.columns[key] for key in ((form, True), (form, False)) if key in document.columns]


def _differences(ours: Sequence[Leaves], theirs: Sequence[Leaves]) -> Iterator[Difference]:
    """Each side has the numbers and the other leaves of one form."""
    for right in theirs:
        partners = [(left, _places_in(left, right)) for left in ours]
        agree = np.zeros(right.values.size, bool)
        for left, places in partners:
            if left.are_numbers == right.are_numbers:
                agree = (places >= 0) & (right.are_numbers or left.values[places] == right.values)
        for leaf in map(int, np.flatnonzero(~agree)):
            texts = (left.text(places[leaf]) for left, places in partners if places[leaf] >= 0)
            yield right.keys(leaf), next(texts, None), right.text(leaf)
    for left in ours:
        is_alone = np.ones(left.values.size, bool)
        for right in theirs:
            is_alone &= _places_in(right, left) < 0
        for leaf in map(int, np.flatnonzero(is_alone)):
            yield left.keys(leaf), left.text(leaf), None


def _places_in(among: Leaves, wanted: Leaves) -> Array:
    """For each wanted leaf, the place of the one with the same indices, or -1. Leaves are in the order of those."""
    if not wanted.indices.size:  # an option picked the one item
        return np.zeros(1, int)
    # Big-endian bytes sort as the rows of indices do.
    known, sought = (
        each.indices.astype(">i4", order="C").view(f"S{4 * each.indices.shape[1]}").ravel()
        for each in (among, wanted)
    )
    places = known.searchsorted(sought)
    places[known.take(places, mode="clip") != sought] = -1
    return places
