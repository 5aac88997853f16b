"""Passes printed columns that would pass even if printing had lost nothing. Inferring their digits is slow."""

import numpy as np

from ...formats.arrays import Array
from ...formats.digits import Padding
from ...formats.printing import evident_types
from ..close.column import compare_column
from ..precision import epsilon_of, epsilons_of

# Values that are each within this share of their own size pass, however they are grouped into columns.
NEAR = {name: epsilons_of(name).gain * 2 / 3 * epsilon_of(name) for name in ("float32", "float64")}


def passing_gap(columns: Array, padding: Padding) -> float | None:
    """Return the largest gap if each column surely passes the default limits, and otherwise None.

    The arguments are those of `evident_types`.
    """
    types = evident_types(columns, padding)
    if not types:
        return None
    gaps = np.abs(columns[:, 0] - columns[:, 1])
    near = np.abs(columns[:, 1]) * [[NEAR[name]] for name in types]
    is_far = gaps > near
    if np.count_nonzero(is_far):
        if (gaps.max(axis=1) > 2 * near.max(axis=1)).any():
            return None  # it is likely to fail, and explaining that would be slow
        for place in is_far.any(axis=1).nonzero()[0]:
            result = compare_column(*columns[place], dtype=types[place])
            if not result.passed or result.notes:
                return None
    return float(gaps.item(gaps.argmax()))
