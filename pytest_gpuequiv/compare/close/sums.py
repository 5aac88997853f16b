"""What the two passes over the data take and give. The CPU and the GPU each implement `Backend`.

The first pass gives sums, from which all measures but the worst element follow, and a bound on that one. The
second looks at each element. A large array that passes seldom needs it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...formats.arrays import Array

NOWHERE = 1 << 62  # an index past every element
GLANCE = 64  # elements at the start of a line, which nearly always show that it holds no fill


class Plan(NamedTuple):
    """How to read the values."""

    wide: bool = False  # compute in double precision
    unit: float = 1.0  # if `wide`: a power of two that multiplies expected values before they are squared
    error_unit: float = 1.0  # the same for their differences
    cut: float = math.inf  # an expected value this large is a fill, and stays out of the sums

    @property
    def real(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.wide else np.float32)


@dataclass(frozen=True)
class Lines:
    """Sums along each row, or down each column. They skip what is masked, not finite, or a fill."""

    energy: Array  # of the squares of `expected`, in the plan's unit
    error: Array  # of the squares of the differences, in its error unit
    count: Array  # of the elements in those sums
    peak: Array  # the largest magnitude in `expected`; zeros for columns
    gap: Array  # the largest difference; zeros for columns


class SizeClass(NamedTuple):
    """The lines whose RMS in `expected` rounds to one size, and the worst that was seen in them."""

    number: int
    size: float
    lines: int
    error: float  # the largest RMS error, in the plan's error unit
    line: int  # the first that has it
    gap: float


class Totals(NamedTuple):
    """Over the whole array. Sums are in the plan's units."""

    energy: float
    error: float
    dot: float  # of the difference with `expected`
    weighted_peaks: float  # the sum of each row's energy times its peak squared
    peak: float
    gap: float
    top_line: int  # the first with the most energy
    top_peak: float  # its peak
    nonzero: int
    skipped: int  # masked, not finite in `expected`, or a fill
    nonfinite: int  # places where a NaN or an infinity faces something else


@dataclass
class Sums:
    """The first pass. The sums of single lines stay on a GPU until they are read."""

    plan: Plan
    totals: Totals
    rows: list[SizeClass]  # from the smallest size up
    columns: list[SizeClass]  # empty if the layout is folded
    fetch_rows: Callable[[], Lines]
    fetch_columns: Callable[[], Lines | None]
    owner: object = None  # of a device's store, for as long as that holds these sums
    glance: Sequence[float] = ()  # the magnitudes at the start of the top line, from a device

    @cached_property
    def row_lines(self) -> Lines:
        return self.fetch_rows()

    @cached_property
    def column_lines(self) -> Lines | None:
        return self.fetch_columns()


@dataclass(frozen=True)
class Scales:
    """An element's ratio is its gap over `weight × |expected| + line[i] × column[j]`.

    Both arrays are first multiplied by `shrink`, which keeps that sum from overflowing.
    """

    weight: float
    line: Array
    column: Array | None  # None for all ones
    limit: float  # an element with a larger ratio misses
    shrink: float = 1.0
    classes_of: Sums | None = None  # if given, `line` is indexed by these rows' class numbers


@dataclass
class Errors:
    """The second pass."""

    tiles: Array  # the worst ratio under each entry of the error map; infinite at a NaN mismatch
    worst: float = 0.0  # ratio
    worst_at: int = 0
    misses: int = 0
    nonfinite: int = 0
    nonfinite_at: int = NOWHERE
    first: int = NOWHERE  # miss or NaN mismatch
    last: int = -1
    masked: int = 0


class Backend(Protocol):
    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        """With `spare`, an element that misses by those scales counts as having no error."""

    def errors(self, plan: Plan, scales: Scales) -> Errors: ...
