"""Tells the names of a series' items, such as car1 to car60, from the names of different quantities."""

import re
from collections import Counter
from collections.abc import Sequence

MOST_QUANTITIES = 16  # x1 and x2 may be different quantities, and so may the places of a short list
WIDEST_TABLE = 256  # more numbers side by side are one array, and not that many quantities

_DIGITS = re.compile(r"[0-9]+")


def series_names(names: Sequence[str]) -> list[str]:
    """Return these distinct names, with "#" for the digits of those that make a series."""
    stems = [_DIGITS.sub("#", name) for name in names]
    counts = Counter(stems)
    return [stem if counts[stem] > MOST_QUANTITIES else name for name, stem in zip(names, stems, strict=True)]
