"""Judges a column of numbers from a file as the array that it was, widened only by what printing lost."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ...formats.printing import CHANCE
from ..defaults import validate_options
from ..result import Comparison
from .check import Leaf
from .floats import warn_if_weak
from .operands import Source


def compare_column(
    actual: Array,
    expected: Array,
    *,
    lost: Array | float = 0.0,
    dtype: str | None = None,
    noise: Sequence[Array] = (),
    name: str = "",
    **limits: Any,
) -> Comparison:
    """Return the verdict that `assert_aggregate_close` gives the values, whether they pass or not.

    Args:
        actual: a NumPy array of any shape.
        expected: the same.
        lost: the gap that printing explains, for each element or for all: one unit of the last digit.
        dtype: the float type that the values had, such as "float32" for those that were parsed to float64.
        noise: reruns of `expected`.
        name: what a warning calls the column.
        **limits: `rel_l2`, `precision`, `scale`, `rtol`, `atol` or `outliers`.
    """
    leaf = _leaf_of(dtype)
    if limits or noise:
        leaf = replace(leaf, limits=validate_options(limits), reruns=noise)
    with np.errstate(all="ignore"):
        judged = actual
        if np.count_nonzero(lost) and actual.shape == expected.shape:
            judged = _without_printing(actual, expected, np.broadcast_to(lost, expected.shape))
            leaf = replace(leaf, shown=Source(actual, "actual"))
        result = leaf.compare(judged, expected)
    if result.verdict == "identical" and not np.array_equal(actual, expected, equal_nan=True):
        result = replace(result, verdict="close")
    warn_if_weak(result, name)
    return result


@functools.cache
def _leaf_of(dtype: str | None) -> Leaf:
    return Leaf({}, dtype=dtype, brief=True)


def _without_printing(actual: Array, expected: Array, lost: Array) -> Array:
    """`actual`, with each value moved towards `expected` by as much as printing can have parted them.

    Printing rounds up as often as down. So if most values are a digit higher, or a digit nearer to zero, the
    part of that bias which chance does not explain stays in the error.
    """
    gaps = np.asarray(np.subtract(actual, expected, dtype=np.float64))
    printed = np.isfinite(gaps) & (lost > 0)
    explained = np.where(printed, gaps.clip(-lost, lost), 0)
    if not explained.any():
        return actual
    kept = ~printed | ((actual == 0) & (explained != gaps))  # an unwritten value must stay zero
    gaps -= explained
    steps, count = np.divide(explained, lost, out=explained, where=printed), np.count_nonzero(printed)
    offset, gain = steps.sum() / count, np.sum(steps * np.sign(expected), where=printed) / count
    share = max(offset, gain, key=abs)
    if abs(share) > CHANCE * math.sqrt(abs(share) / count):
        # Equal values round alike, so only distinct ones are evidence.
        chance = CHANCE * math.sqrt(np.abs(steps).sum() / count / np.unique(expected[printed]).size)
        direction = 1 if share == offset else np.sign(expected)
        # A bias in the seventh decimal says nothing of an equal value that was printed with one.
        units = np.minimum(lost, lost[steps != 0].max())
        gaps += math.copysign(max(abs(share) - chance, 0), share) * direction * units
    return np.where(kept, actual, np.add(expected, gaps, out=gaps))
