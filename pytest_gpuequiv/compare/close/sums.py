"""What the two passes over the data take and give. The CPU and the GPU each implement `Backend`.

The first pass gives sums, from which all measures but the worst element follow, and a bound on that one. The
second looks at each element. A large array that passes seldom needs it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...formats.arrays import Array
from .operands import Layout

NOWHERE = 1 << 62  # an index past every element
LINE_START = 64  # elements at the start of a line, which nearly always show that it holds no fill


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

    energy: float = 0.0
    error: float = 0.0
    dot: float = 0.0  # of the difference with `expected`
    weighted_peaks: float = 0.0  # the sum of each row's energy times its peak squared
    peak: float = 0.0
    gap: float = 0.0
    top_line: int = 0  # the first with the most energy
    top_peak: float = 0.0  # its peak
    nonzero: int = 0
    skipped: int = 0  # masked, not finite in `expected`, or a fill
    nonfinite: int = 0  # places where a NaN or an infinity faces something else
    offset: float = 0.0  # the sum of the differences, if either side is a 16-bit type


@dataclass(frozen=True)
class Sums:
    """The first pass."""

    plan: Plan
    totals: Totals
    rows: list[SizeClass]  # from the smallest size up
    columns: list[SizeClass]  # empty if the layout is folded
    row_lines: Lines
    column_lines: Lines | None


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


class Outline(NamedTuple):
    """A few figures of a pair, from which quick.py can pass it. A line is a row, a column or a block."""

    energy: float  # this and the next three are as in `Totals`
    error: float
    dot: float
    offset: float
    excess: float  # the most by which a gap passes a given share of its expected value
    gap: float
    smallest: float  # the least RMS of a line
    floor: float  # an RMS that nine in ten of the rows reach, and of the columns; `smallest` for blocks
    top_peak: float
    line_start: Sequence[float]  # the magnitudes at the start of the line with the most energy

    @property
    def l2(self) -> float:
        return math.sqrt(self.error / self.energy)

    @property
    def gain(self) -> float:
        return abs(self.dot) / self.energy


LOW_LINE = 1 / 32  # of the array's mean square
_FEW_LINES = 0.08  # well under the policy's low quantile


def line_floor(layout: Layout, least: float, low: float, share_under: float) -> float:
    """An outline's floor, from the least mean square of a line, and the share of lines that are under a `low` one."""
    return math.sqrt(max(least, low) if share_under < _FEW_LINES and not layout.folded else least)


class Backend(Protocol):
    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        """With `spare`, an element that misses by those scales counts as having no error."""

    def errors(self, plan: Plan, scales: Scales) -> Errors: ...


# ---- The census ---------------------------------------------------------------------------------------------
# Lines are grouped by size, so that judging a million rows costs no more than judging ten. A line's size is its
# RMS, rounded to four bits of fraction, and its class number is the top 16 bits of that as a float64.

CLASSES = 0x7FF0  # those of the finite sizes
_DROPPED_BITS = 48
_AT_ONCE = 1 << 16  # lines, which bounds the memory


def sizes_of(numbers: Array) -> Array:
    return (numbers.astype(np.uint64) << _DROPPED_BITS).view(np.float64)


def _parts(lines: Lines) -> Iterator[slice]:
    for start in range(0, lines.energy.size, _AT_ONCE):
        yield slice(start, start + _AT_ONCE)


def class_numbers(lines: Lines, plan: Plan) -> Array:
    numbers = np.empty(lines.energy.size, np.uint16)
    for part in _parts(lines):
        count = np.maximum(lines.count[part], 1.0)
        # The peak stands in where squares have vanished, in a line that is far under the rest.
        rms = np.maximum(np.sqrt(lines.energy[part] / count) / plan.unit, lines.peak[part] / np.sqrt(count))
        rounded = (rms.view(np.uint64) + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS
        numbers[part] = np.minimum(rounded, CLASSES - 1)
    return numbers


def rms_errors(lines: Lines) -> Array:
    """In the plan's error unit."""
    errors = np.maximum(lines.count, 1, dtype=lines.error.dtype)
    np.divide(lines.error, errors, out=errors)
    np.sqrt(errors, out=errors)
    return np.asarray(errors)


def take_census(lines: Lines, plan: Plan) -> list[SizeClass]:
    numbers, errors = class_numbers(lines, plan), rms_errors(lines)
    lowest = int(numbers.min())
    span = int(numbers.max()) - lowest + 1
    counts, first = np.zeros(span, int), np.full(span, numbers.size)
    worst, gaps = np.zeros(span, errors.dtype), np.zeros(span, lines.gap.dtype)
    numbers -= lowest
    for part in _parts(lines):
        slots = numbers[part].astype(np.intp)
        counts += np.bincount(slots, minlength=span)
        np.maximum.at(worst, slots, errors[part])
        np.maximum.at(gaps, slots, lines.gap[part])
    for part in _parts(lines):
        holders = np.flatnonzero(errors[part] == worst[numbers[part]]) + part.start
        np.minimum.at(first, numbers[holders], holders)
    used = np.flatnonzero(counts)
    fields = used + lowest, sizes_of(used + lowest), counts[used], worst[used], first[used], gaps[used]
    return list(map(SizeClass, *(field.tolist() for field in fields)))


def _row_lines(layout: Layout, energy: Array, error: Array, peak: Array, gap: Array, skipped: Array) -> Lines:
    count = layout.width - skipped
    count[-1] -= layout.height * layout.width - layout.size
    return Lines(energy, error, count, peak, gap)


def _column_lines(layout: Layout, *by_place: Array) -> Lines | None:
    if layout.folded:
        return None
    energy, error, skipped = (sums.reshape(layout.stack, -1).sum(0) for sums in by_place)
    none = np.zeros(layout.columns, energy.dtype)
    return Lines(energy, error, layout.rows - skipped, none, none)


def summarise(
    layout: Layout, plan: Plan, by_row: Sequence[Array], by_place: Sequence[Array], totals: Totals
) -> Sums:
    """The first pass, from the `totals` that the sums of its lines do not give.

    `by_row` is each line's energy, error, peak, gap and count of skipped elements. `by_place` is the energy, the error
    and that count for each place along a line.
    """
    rows, columns = _row_lines(layout, *by_row), _column_lines(layout, *by_place)
    weighted_peaks = 0.0
    for part in _parts(rows):
        peaks = rows.peak[part].astype(np.float64) * plan.unit
        weighted_peaks += float(np.einsum("i,i->", peaks * peaks, rows.energy[part].astype(np.float64)))
    top_line = int(rows.energy.argmax())
    totals = totals._replace(
        energy=float(rows.energy.sum(dtype=np.float64)),
        error=float(rows.error.sum(dtype=np.float64)),
        weighted_peaks=weighted_peaks,
        peak=float(rows.peak.max()),
        gap=float(rows.gap.max()),
        top_line=top_line,
        top_peak=float(rows.peak[top_line]),
    )
    by_column = [] if columns is None else take_census(columns, plan)
    return Sums(plan, totals, take_census(rows, plan), by_column, rows, columns)
