"""One column of numbers from a file, and its verdict."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ...formats.digits import Padding
from ...formats.printing import infer_printing
from ..apply import verdict_of
from ..close.check import assert_aggregate_close
from ..close.column import compare_column
from ..defaults import LIMIT_NAMES, has_defaults
from ..elements import finite_peak, zeros_would_pass
from ..precision import are_fills, lone_tolerance
from ..result import Comparison, Draft, Measure, warn_loose
from ..wording import NOTHING, place

Limits = Mapping[str, Any]  # options of `assert_aggregate_close`, and "exact"


@dataclass
class NumberColumn:
    """The values of one quantity on both sides, such as a table's column or every `loss` in a log."""

    title: str  # what a finding calls it
    name: str  # what an option calls it; empty if none can
    actual: Array
    expected: Array
    place: Callable[[int], str]  # names an element by its flat index: "line 12", "p=17"
    paddings: tuple[Padding | None, Padding | None]  # None for a side that was never printed
    general: Limits  # the options for every column
    own: Limits  # and those that name this one
    reruns: Sequence[Array] = ()

    @property
    def is_of_floats(self) -> bool:
        return "f" in (self.actual.dtype.kind, self.expected.dtype.kind)

    @property
    def limits(self) -> dict[str, Any]:
        """The options that apply. Integers are loosened only by a tolerance that names them."""
        for name in ("exact", "aggregates"):
            if name in (self.own or self.general):
                return {name: (self.own or self.general)[name]}
        shared = ("rtol", "atol", "outliers") if self.own else LIMIT_NAMES
        inherited = {name: value for name, value in self.general.items() if name in shared}
        return {**inherited, **self.own} if self.is_of_floats else dict(self.own)


@np.errstate(all="ignore")
def verdict_on(column: NumberColumn) -> Comparison:
    """The result names elements by their indices, such as [17], and not by their places in the file."""
    actual, expected, limits = column.actual, column.expected, column.limits
    unequal = ((actual != expected) & ((actual == actual) | (expected == expected))).ravel().nonzero()[0]
    if not unequal.size and actual.dtype == expected.dtype:
        return _verdict_on_equal(column)
    if "aggregates" in limits:
        pairwise = verdict_on(replace(column, general={}, own={}, reruns=()))
        return pairwise if pairwise.passed else _compare_statistics(column)
    if "exact" in limits:
        return compare_column(actual, expected, atol=0)
    noise = () if limits.keys() & {"rtol", "atol"} else column.reruns
    if not column.is_of_floats:
        return compare_column(actual, expected, noise=noise, name=column.title, **limits)

    dtype, digits, lost = infer_printing((actual, expected), column.paddings, unequal)
    del unequal  # it may be as large as the column
    if expected.size == 1 and dtype and not (limits or has_defaults(dtype)):
        # A log may hold thousands of lone numbers, and this is all that an array's measures ask of one.
        gap = np.abs(actual - expected).item()
        allowed = (lost + lone_tolerance(dtype) * np.abs(expected)).item()
        if 0 < gap <= allowed < math.inf:
            return Comparison("", "close", measures=(Measure("difference", gap, allowed, "[0]"),))
    result = compare_column(
        actual, expected, lost=lost, dtype=dtype, noise=noise, name=column.title, **limits
    )
    if digits and result.verdict == "close" and not any(measure.observed for measure in result.measures):
        return replace(result, measures=(), notes=(f"it has {digits}, so its last digit may differ by one.",))
    return result


def _verdict_on_equal(column: NumberColumn) -> Comparison:
    values = column.expected
    if not math.isfinite(values.flat[0]) and np.isnan(values).any() and not np.isfinite(values).any():
        return Draft("").fail(f"{NOTHING}: it is NaN on both sides, from {place(0, values.shape)} on.")
    tolerance = column.limits.get("rtol", 0.0), column.limits.get("atol", 0.0)
    if any(tolerance) and values.size > 1 and zeros_would_pass(finite_peak(values), *tolerance):
        warn_loose(f"rtol and atol are so wide that zeros would pass in {column.title}")
    return Comparison("", "identical")


def _compare_statistics(column: NumberColumn) -> Comparison:
    """A fill that both sides have in the same place is left out."""
    sides = [side.reshape(-1) for side in (column.actual, column.expected, *column.reruns)]
    kept = ~(are_fills(sides[1]) & (sides[0] == sides[1]))
    actual, expected, *reruns = (side[kept] for side in sides)
    return verdict_of(assert_aggregate_close, actual, expected, noise=reruns or None, **column.limits)
