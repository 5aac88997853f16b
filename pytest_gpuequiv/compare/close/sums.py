"""What the two passes over the data take and give. host.py and device.py each implement them.

The first pass gives sums, from which all measures but the worst element follow. The second looks at each element.
An `Outline` is a cheaper first pass, after which most valid pairs need neither.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...formats.arrays import Array
from .operands import Layout

NOWHERE = 1 << 62  # an index past every element
_LARGEST_CLASS = 0x7FEF  # of the finite sizes
_AT_ONCE = 1 << 16  # lines, which bounds the memory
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


class SizeClass(NamedTuple):
    """So many lines have an RMS in `expected` that rounds to this size."""

    size: float
    lines: int


class Lines:
    """Sums along each row, or down each column. They skip what is masked, not finite, or a fill.

    Lines are grouped by size, so that the policy is asked about ten sizes and not a million rows. A line's size is
    its RMS in `expected`, rounded to four bits of fraction, and its class number is the top 16 bits of that.

    Each array has an entry for each line. On a GPU, an entry may stand for many `members`: see census.py.
    """

    def __init__(self, plan: Plan, length: Array | int, sums: Array, members: Array | None = None) -> None:
        # The sum of squares and the largest magnitude, of `expected` and then of the differences. Columns lack peaks.
        self.energy, self.peak, error, self.gap, skipped = sums
        self.count = count = length - skipped.astype(np.int32)
        length = np.maximum(count, 1, dtype=error.dtype)
        self.errors: Array = np.sqrt(error / length)  # the RMS of the differences, in the plan's error unit
        self._numbers = np.empty(count.size, np.uint16)
        for part in _parts(count):
            # The peak stands in where squares have vanished, in a line that is far under the rest.
            root = np.sqrt(length[part], dtype=np.float64)
            rms = np.sqrt(self.energy[part], dtype=np.float64) / root / plan.unit
            np.maximum(rms, self.peak[part] / root, out=rms)
            self._numbers[part] = np.minimum((rms.view(np.uint64) + (1 << 47)) >> 48, _LARGEST_CLASS)
        self._lowest = int(self._numbers.min())
        counts = np.bincount(self._numbers - self._lowest, members).astype(np.int64, copy=False)
        self._used = np.flatnonzero(counts)
        sizes = ((self._used + self._lowest) << 48).view(np.float64)
        self.classes = list(map(SizeClass, sizes.tolist(), counts[self._used].tolist()))  # smallest first

    def sizes(self, rule: Callable[[float], float] = float) -> Array:
        """`rule` of each line's size."""
        table = np.zeros(self._used[-1] + 1, self.energy.dtype)
        table[self._used] = [rule(each.size) for each in self.classes]
        return np.asarray(table[self._numbers - self._lowest])

    def line(self, entry: int) -> int:
        """The line whose error this entry holds."""
        return entry

    def worst(self, ratios: Array) -> tuple[float, int]:
        """From a ratio for each entry, the largest and its line."""
        entry = int(ratios.argmax())
        return float(ratios[entry]), self.line(entry)

    def each(self) -> "Lines":
        """With an entry for each line."""
        return self

    def each_peak(self) -> Array:
        """The largest magnitude in each line."""
        return np.asarray(self.peak)

    def like(self, other: "Lines") -> "Lines":
        """With the entries of `other`, which has the same `expected`."""
        return self

    def share_moved(self) -> float:
        """The lines with any error, as a share of those with any energy."""
        filled = np.count_nonzero(self.energy)
        return int(np.count_nonzero(self.errors)) / int(filled) if filled else 1.0

    def of_lines(self, values: Array, lines: Array) -> Array:
        """From a value for each entry, that of each of these lines."""
        return np.asarray(values[lines])

    def over(self, ratios: Array, limit: float) -> Array:
        """The lines that are past the limit, given each entry's error over its size."""
        return np.flatnonzero(ratios > limit)

    def worst_over(self, ratios: Array, limit: float, step: int) -> Array:
        """The worst ratio in each run of `step` lines, or 0 if that is within the limit."""
        worst = np.maximum.reduceat(ratios, np.arange(0, ratios.size, step))
        return np.where(worst <= limit, 0, worst)


class Totals(NamedTuple):
    """Over the whole array. Sums are in the plan's units."""

    energy: float = 0.0
    error: float = 0.0
    dot: float = 0.0  # of the difference with `expected`
    weighted_peaks: float = 0.0  # the sum of each row's energy times its peak squared
    peak: float = 0.0
    gap: float = 0.0
    top_line: int = 0  # the first with the most energy
    nonzero: int = 0
    skipped: int = 0  # masked, not finite in `expected`, or a fill
    nonfinite: int = 0  # places where a NaN or an infinity faces something else
    offset: float = 0.0  # the sum of the differences; it may be 0 unless either side is a 16-bit type
    top_peak: float = 0.0  # the largest magnitude in the top line


@dataclass(frozen=True)
class Sums:
    """The first pass."""

    plan: Plan
    totals: Totals
    rows: Lines
    columns: Lines | None  # None if the layout is folded

    @property
    def lines(self) -> list[Lines]:
        return [self.rows] if self.columns is None else [self.rows, self.columns]

    @property
    def smallest(self) -> float:
        """The least size of a line that is not all zero."""
        return min(each.size or math.inf for lines in self.lines for each in lines.classes[:2])

    def by_line(self) -> "Sums":
        """With an entry for each line."""
        return Sums(self.plan, self.totals, self.rows.each(), self.columns and self.columns.each())

    def like(self, other: "Sums") -> "Sums":
        """With the entries of `other`, which has the same `expected`."""
        columns = self.columns and other.columns and self.columns.like(other.columns)
        return Sums(self.plan, self.totals, self.rows.like(other.rows), columns)


@dataclass(frozen=True)
class Scales:
    """An element's ratio is its gap over `weight × |expected| + line[i] × column[j]`.

    Both arrays are first multiplied by `shrink`, which keeps that sum from overflowing.
    """

    of: Sums  # whose entries `line` and `column` follow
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

    def merged(self, later: "Errors") -> "Errors":
        worse = later if later.worst > self.worst else self
        return Errors(
            np.maximum(self.tiles, later.tiles),
            worse.worst,
            worse.worst_at,
            self.misses + later.misses,
            self.nonfinite + later.nonfinite,
            min(self.nonfinite_at, later.nonfinite_at),
            min(self.first, later.first),
            max(self.last, later.last),
            self.masked + later.masked,
        )


class Outline(NamedTuple):
    """A few figures of a pair, from which quick.py can pass it. A line is a row, a column or a block."""

    energy: float  # this and the next three are as in `Totals`
    error: float
    dot: float
    offset: float
    gap: float
    relative: float  # the largest gap over its own expected value, or over a given `tiny` one if that is more
    worst_line: float  # the largest RMS error of a line over its own RMS; infinite if those were not summed
    smallest: float  # the least RMS of a line; this and `floor` may be left at 0
    floor: float  # an RMS that nine in ten of the rows reach, and of the columns; `smallest` for blocks
    top_peak: float
    line_start: Sequence[float]  # the magnitudes at the start of the line with the most energy
    start: Sequence[float] = ()  # the first values of `expected`, where another read of them would be slow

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


def _parts(values: Array) -> list[slice]:
    return [slice(start, start + _AT_ONCE) for start in range(0, values.size, _AT_ONCE)]


def summarise(layout: Layout, plan: Plan, by_row: Array, by_place: Array, totals: Totals) -> Sums:
    """The first pass, from the sums of each line and each place along one, and the `totals` that those lack."""
    lengths = np.full(layout.height, layout.width, np.int32)
    lengths[-1] = layout.size - (layout.height - 1) * layout.width
    rows, columns = Lines(plan, lengths, by_row), None
    if not layout.folded:
        columns = Lines(plan, layout.rows, by_place.reshape(5, layout.stack, -1).sum(1, np.float64))
    totals = totals._replace(
        energy=float(rows.energy.sum(dtype=np.float64)),
        error=float(by_row[2].sum(dtype=np.float64)),
        skipped=layout.size - int(rows.count.sum()),
    )
    return Sums(plan, with_peaks(totals, rows, plan), rows, columns)


def with_peaks(totals: Totals, rows: Lines, plan: Plan) -> Totals:
    """With the figures that follow from the largest values of the rows."""
    unit, top_line = np.float64(plan.unit), int(rows.energy.argmax())
    peaks = (np.square(rows.peak[part] * unit) * rows.energy[part] for part in _parts(rows.peak))
    return totals._replace(
        weighted_peaks=float(sum(map(np.sum, peaks))),
        peak=float(rows.peak.max()),
        gap=float(rows.gap.max()),
        top_line=top_line,
        top_peak=float(rows.peak[top_line]),
    )
