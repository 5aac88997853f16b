"""Tells the names of a series' items, such as car1 to car60, from the names of different quantities."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from .arrays import Array

MOST_QUANTITIES = 16  # x1 and x2 may be different quantities, and so may the places of a short list
WIDEST_TABLE = 256  # more numbers side by side are one array, and not that many quantities
MOST_LABELS = 100  # a column of text with more values names items, and not quantities
FIRST_ROWS = 1024  # these usually show that it has more

_DIGITS = re.compile(r"[0-9]+")


def series_names(names: Sequence[str]) -> list[str]:
    """Return these distinct names, with "#" for the digits of those that make a series."""
    stems = [_DIGITS.sub("#", name) for name in names]
    counts = Counter(stems)
    return [stem if counts[stem] > MOST_QUANTITIES else name for name, stem in zip(names, stems, strict=True)]


def quantity_numbers(size: int, columns: Iterable[tuple[Sequence[str], Array]]) -> Array:
    """Number each of `size` rows by the quantity that its text names, as in `a,lr,1e-4` and `a,tokens,2e6`.

    A column of text is given as its distinct labels, and each row's index among them. Those with the fewest
    labels are taken first, for as long as they make no more than `MOST_LABELS` quantities together.
    """
    numbers = np.zeros(size, np.int16)
    for labels, indices in sorted(columns, key=lambda column: len(column[0])):
        if len(labels) > MOST_LABELS or all(map(str.isdigit, labels)):
            continue  # these name items
        stems = series_names(labels)
        finer = numbers * MOST_LABELS + np.array([stems.index(stem) for stem in stems], np.int16)[indices]
        is_used = np.bincount(finer) > 0
        if is_used.sum() <= MOST_LABELS:
            numbers = (np.cumsum(is_used, dtype=np.int16) - 1)[finer]
    return numbers
