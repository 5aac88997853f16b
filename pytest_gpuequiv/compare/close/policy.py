"""Every rule and constant of the default verdict. docs/tolerances.md has what a user must know.

A measure is an error over a size, and must stay under a limit. Three things hold of every rule here:

- It reads only `expected`, so the code under test has no say in its limits. evidence.py reads both sides.
- If it widens a limit, it rests on a property of the whole array, never on a sample or on the order of the rows.
- It compares sizes with each other, never with a fixed number, so units do not matter.

tests/close/test_policy.py has a case for each rule that fails without it. tests/close/reference.py computes the
measures and limits in plain NumPy, and both back ends are tested against it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...formats.arrays import Array
from ..precision import BYTE, FLOAT32, FLOAT32_EPS, Format, epsilon_of, epsilons_of
from .operands import Layout
from .sums import SizeClass, Sums

CHECK = "assert_aggregate_close"


@dataclass(frozen=True)
class Options:
    """Those of one leaf, after the defaults of its dtype."""

    rel_l2: float | None = None
    precision: str | None = None
    scale: float = 0.0
    rtol: float | None = None
    atol: float | None = None
    outliers: float = 0

    @property
    def elementwise(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def outlier_count(self, compared: int) -> int:
        if isinstance(self.outliers, int):
            return self.outliers
        return math.floor(self.outliers * compared * (1 + 1e-12))  # 0.29 × 100 is just under 29


# ---- Limits -------------------------------------------------------------------------------------------------


class Limits(NamedTuple):
    l2: float
    gain: float
    row: float
    column: float
    element: float


BYTE_GAIN = 1 / 3  # for float8: of its epsilon's square, which is about the gain that rounding leaves
ROUNDED_SCALE = 2.0**-6  # but a scale factor may have been rounded to bfloat16, twice

# However coarse the type, one step is at most half a value. Zeros are a whole value off, and must never pass.
COARSEST = Limits(l2=0.25, gain=0.25, row=0.5, column=0.5, element=0.5)
ORDINARY_SIZE = 4096  # elements; past it, the largest of n normal errors grows like the root of log n
MOST_SPARSITY = 2.5  # the most by which zeros widen the limit of rel L2

PLAIN_GAIN = 0.05  # a fault that any limits should show

OUTLIER_FACTOR = 16.0  # an element that `outliers=` excuses may be this many times past its limit,
OUTLIER_CEILING = 0.25  # but no further off than this share of its size,
OUTLIER_LEAST = 1.5  # unless that is under this many times the limit
QUANTISED_STEP = 0.75  # of its size: as far as one level of a quantised value may be from the next


class Shares(NamedTuple):
    """How many values share the energy, and so how much of their rounding averages out."""

    compared: int
    elements: float
    rows: float
    columns: float
    folded: bool
    sparsity: float  # the floor that zeros put under every size, over the RMS

    @property
    def spiky(self) -> bool:
        """Whether the usual row `is_spike`, as a short one is. A tiny row may then be one whose spike cancelled."""
        return self.rows > SPIKE * self.elements


def derive_limits(number: Format, shares: Shares, precision: str | None, rel_l2: float | None) -> Limits:
    """With `rel_l2`, that is the first limit, and the others keep their ratios to it."""
    eps, base = number.eps, epsilons_of(number.name)
    if precision and epsilon_of(precision) >= eps:
        eps, base = epsilon_of(precision), epsilons_of(precision)
    l2 = base.l2 + (base.lone - base.l2) / shares.elements
    element, steady_gain = base.element, base.gain
    if base is BYTE:
        steady_gain = min(base.gain, max(eps * BYTE_GAIN, ROUNDED_SCALE / eps))
    else:
        element *= math.sqrt(math.log(max(shares.compared, ORDINARY_SIZE), ORDINARY_SIZE))
        if not shares.folded:  # a few rows are little more than their worst
            l2 = max(l2, base.l2 + (base.line - base.l2) / shares.rows)
    l2 *= min(max(shares.sparsity, 1), MOST_SPARSITY)
    if rel_l2 is not None:
        eps, l2, steady_gain = rel_l2 / base.l2, base.l2, base.gain
    # A row may share one rounded factor, such as its normaliser. Other errors average out by element.
    gain = max(steady_gain * (1 + 1 / math.sqrt(shares.rows)), base.lone / math.sqrt(shares.elements))
    # The shorter a line, the nearer its RMS error comes to that of its worst element.
    row = base.line + (element - base.line) / math.sqrt(shares.columns)
    column = base.line + (element - base.line) / math.sqrt(shares.rows)
    limits = Limits(l2 * eps, min(gain, l2) * eps, row * eps, column * eps, element * eps)
    if rel_l2 is not None:
        return limits._replace(l2=rel_l2)
    whole = COARSEST.l2 + (COARSEST.element - COARSEST.l2) / math.sqrt(shares.elements)
    return Limits(*map(min, limits, COARSEST._replace(l2=whole, gain=whole)))


def outlier_limit(limits: Limits) -> float:
    """How far an element that `outliers=` excuses may be."""
    return max(min(OUTLIER_FACTOR * limits.element, OUTLIER_CEILING), OUTLIER_LEAST * limits.element)


def is_quantised_step(actual: float, expected: float, around: Array, number: Format) -> bool:
    """Whether two values are neighbouring levels of a quantised number, times a scale.

    Such levels are k and k + 1 times their gap. So are a value and its double, or zero, so for a low k the lowest
    two levels must also recur in the expected values `around` them.
    """
    gap = abs(actual - expected)
    level = min(abs(actual), abs(expected)) / gap
    rounding = min(2 * number.eps * level * (level + 1), 0.1)
    if not (level < 256 and abs(level - np.rint(level)) <= rounding):
        return False
    lowest = np.isclose(np.abs(around), gap, rtol=8 * number.eps, atol=0)
    return bool(level > 3.5 or (lowest.sum() >= 4 and (around == 0).sum() >= 2))


# ---- Sizes --------------------------------------------------------------------------------------------------
# Rounding follows the size of the operands, which an output only hints at. So a size is an RMS, with floors.

LOW_QUANTILE = 0.1  # a line under this quantile of the lines may be small only because its terms cancelled
ONE_SCALE_FROM, ONE_SCALE_AT = 0.25, 0.4  # of the array's RMS: a quantile this high shows rows of one scale
NOISE = 64  # in the accumulator's epsilons: a line this far under the median may hold nothing but rounding
TRANSFORM = 64  # a transform leaves in every line the rounding of one this many times under the array's RMS
MOST_CANCELLATION = 6.0  # by chance, in a row of two or three elements
SPARSE_FROM, SPARSE_AT = 0.6, 0.9  # shares of zeros between which the nonzeros' RMS becomes a floor
WELL_FILLED = 8  # nonzeros in a line, on average: chance then leaves one in 3,000 empty
LARGE_COLUMN = 1.2  # times the array's RMS: below this, a column is not told from chance
MOST_OF_A_ROW = 0.9  # no floor lets a row lose more than this share of itself,
SPIKE = 0.45  # unless one value has this share of its energy, or of the usual row's
ROW_SUM_EPSILONS = 4  # by which the sums of two rows of probabilities may differ


@dataclass(frozen=True)
class Sizes:
    """What errors are measured against. The methods take a line's RMS in `expected`."""

    number: Format
    shares: Shares
    rms: float
    peak: float
    scale: float  # the user's floor
    floor: float  # under every size
    row_floor: float
    cancelled: float  # the operands of a row that is far under `row_floor`
    column_floor: float
    cancellation: float  # what a short row may have lost by chance
    stack: int  # rows pooled in a line

    def lifted(self, rms: float) -> float:
        """The least size of the operands that gave a row this large."""
        if self.cancellation > 1 and rms < self.rms:
            rms = min(rms * self.cancellation, self.rms)
        if rms >= self.row_floor:
            return rms
        if not rms:
            return self.cancelled
        # The further a row lies under the floor, the surer it is that larger terms cancelled.
        return min(self.row_floor / rms * self.row_floor, self.cancelled)

    def row(self, rms: float, limit: float) -> float:
        """`lifted`, but not so far that zeros would pass, unless the row is no more than the accumulator's noise.

        A row that `is_spike` gets all of `lifted`.
        """
        size = self.lifted(rms)
        if size == rms or self.shares.folded or self.shares.spiky:
            return size
        if rms <= max(self.floor, size * FLOAT32.element * FLOAT32_EPS) or not limit:
            return size
        return min(size, max(rms, rms * MOST_OF_A_ROW / limit))

    @property
    def row_factor(self) -> float:
        """An element's size is its magnitude, plus its row's size times this and `column_factor`."""
        return math.sqrt(self.stack)  # one large row may carry its whole stack

    def column_factor(self, rms: float) -> float:
        """An outlier channel has larger operands in every row, and so larger rounding."""
        if rms / LARGE_COLUMN <= self.rms or not self.rms:
            return 1.0
        return rms / LARGE_COLUMN / self.rms

    def column(self, rms: float, probabilities: bool) -> float:
        if probabilities and 0 < rms < self.rms / 2:
            # exp(x) has a relative error of |x| epsilons: one more allowance for each factor of e.
            rms *= min(1 + math.log(self.rms / 2 / rms), max(0.1 / self.number.eps, 1))
        return max(rms, self.column_floor)


def is_spike(peak: Array, energy: Array) -> Array:
    """Whether one value is most of a row. If the row is tiny, that one may have cancelled to any value near zero.

    So it is with a lone survivor of ReLU, and with `p - 1` in the loss gradient of a confident row.
    """
    return np.asarray(peak * peak > SPIKE * energy)


def measure_sizes(layout: Layout, sums: Sums, number: Format, scale: float) -> Sizes:
    """`scale` is the user's floor under every size."""
    totals, unit = sums.totals, sums.plan.unit
    compared = layout.size - totals.skipped
    rms = math.sqrt(totals.energy / max(compared, 1)) / unit
    sparsity, by_row = _sparsity(sums, compared), sums.rows.classes
    floor = max(number.tiny, scale, min(rms * sparsity, totals.peak))
    rows = min(_sharing(by_row) * layout.stack, layout.rows)
    elements = 1.0
    if totals.weighted_peaks:  # a low estimate: it takes every element of a row to be as large as its peak
        elements = max(totals.energy / totals.weighted_peaks * totals.energy, 1.0)
    if sums.columns is None:  # blocks lie along a row, as columns do
        shares = Shares(compared, elements, rows, layout.width, True, sparsity)
        along = max(floor, _floor_along_rows(by_row, layout.width, rms, number))
        return Sizes(number, shares, rms, totals.peak, scale, floor, along, along, along, 1.0, 1)

    columns = _sharing(sums.columns.classes) * layout.stack
    low = _low_quantile(by_row, rms, number)
    row_floor = max(floor, _without_scatter(low, columns, rms))
    if number.complex:  # a transform may run down the columns too
        row_floor = max(row_floor, rms / TRANSFORM)
    cancelled = max(row_floor, _cancelled_operands(_without_scatter(low, layout.width, rms), rms))
    column_floor = max(floor, _floor_along_rows(sums.columns.classes, rows, rms, number))
    # Among many rows of two or three elements, some cancel in all of them by chance.
    cancellation = min((10 * layout.height) ** (1 / layout.width) / 10, MOST_CANCELLATION)
    shares = Shares(compared, elements, rows, columns, False, sparsity)
    floors = floor, row_floor, cancelled, column_floor
    return Sizes(number, shares, rms, totals.peak, scale, *floors, cancellation, layout.stack)


def _sharing(classes: Sequence[SizeClass]) -> float:
    """How many lines share the energy: all of them if they are alike, 1 if one has it all."""
    top, squares, fourths = classes[-1].size, 0.0, 0.0
    if not top:
        return 1.0
    for each in classes:
        square = (each.size / top) ** 2
        squares += each.lines * square
        fourths += each.lines * square * square
    return squares * squares / fourths


def _quantile(classes: Sequence[SizeClass], level: float) -> float:
    rank = math.ceil(level * (sum([each.lines for each in classes]) - 1))
    for each in classes:
        rank -= each.lines
        if rank < 0:
            break
    return each.size


def _low_quantile(classes: Sequence[SizeClass], rms: float, number: Format) -> float:
    """Of the sizes of the lines that hold more than zeros or noise."""
    filled = [each for each in classes if each.size]
    if not filled:
        return rms
    noise = _quantile(filled, 0.5) * (NOISE * number.accumulator_eps)
    return _quantile([each for each in filled if each.size >= noise], LOW_QUANTILE)


def _without_scatter(low: float, length: float, rms: float) -> float:
    """Short lines of one true scale scatter like a chi variable. This undoes what that takes off the quantile."""
    return max(low, min(low / max(1 - 0.95 / math.sqrt(length), 0.125), rms))


def _cancelled_operands(low: float, rms: float) -> float:
    """Where nine rows in ten are near the array's RMS, one far under them came from operands of that size too.

    In causal attention, the gradient of a query that sees two keys is such a row. Where the rows span many
    scales, a small one may be truly small, and gets only the `low` quantile.
    """
    if low >= rms:
        return low
    return low + (rms - low) * _ramp(low / rms, ONE_SCALE_FROM, ONE_SCALE_AT)


def _ramp(value: float, start: float, end: float) -> float:
    """0 up to `start`, and 1 from `end` on."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


def _floor_along_rows(classes: Sequence[SizeClass], length: float, rms: float, number: Format) -> float:
    """A transform, such as an FFT, spreads the rounding of a row's largest terms over the whole row."""
    eps = number.accumulator_eps
    if _quantile(classes, 0.5) < NOISE * eps * rms:  # a few peaks, and noise between them
        return rms
    low = _without_scatter(_low_quantile(classes, rms, number), length, rms)
    return max(low, rms / TRANSFORM * eps / number.eps)


def _sparsity(sums: Sums, compared: int) -> float:
    """The nonzeros' RMS over the array's, if most values are zero.

    What survives a high threshold is small beside the sums that it came from, and has their rounding.
    """
    nonzero, live = sums.totals.nonzero, float(compared)
    if not 0 < nonzero < compared * (1 - SPARSE_FROM):
        return 0.0
    for classes in (lines.classes for lines in sums.lines):
        # Beside lines that are well filled, one of zeros is padding, and says nothing of a threshold.
        used = sum(each.lines for each in classes if each.size)
        if used and nonzero >= WELL_FILLED * used:
            live *= used / sum(each.lines for each in classes)
    return math.sqrt(compared / nonzero) * _ramp(1 - nonzero / live, SPARSE_FROM, SPARSE_AT)


def are_probabilities(lowest: float, least_sum: float, greatest_sum: float, number: Format) -> bool:
    """Whether no value is negative and all rows have one sum, as after a softmax. Rows of zeros do not count."""
    return lowest >= 0 and least_sum >= greatest_sum * (1 - ROW_SUM_EPSILONS * max(number.eps, 2.0**-10))


# ---- Running sums -------------------------------------------------------------------------------------------
# A scan's head is small because it has few terms, so it gets no floor from the rest. Its tail may drift.

SCAN_HEAD = 1024  # elements that show how a row starts
SCAN_STRETCH = 4096  # elements, each run of which must look like a sum's
SCAN_LAG, SCAN_WANDER = 128, 3  # so many terms take a sum so many steps away; noise stays one step away
SCAN_STEPS = 16  # the first term is at most this many usual steps, and a walk's reach this many times its RMS
ROUGH_STEPS = 16  # the steps of data change by more than one part in this many
SMALL_HEAD = 4  # a block this many times under the floor may be the head of a scan


def starts_as_scan(head: Array, number: Format) -> bool:
    """Whether a row wanders off from one term, and its terms are data or counts. This guess only tightens."""
    if not (_wander(head) and abs(head[0]) <= SCAN_STEPS * np.abs(np.diff(head)).mean()):
        return False
    return has_rough_steps(head, number) or bool((head % 1 == 0).all())


def _wander(stretches: Array) -> bool:
    far = np.abs(stretches[..., SCAN_LAG:] - stretches[..., :-SCAN_LAG]).mean(-1)
    return bool((far > SCAN_WANDER * np.abs(np.diff(stretches)).mean(-1)).all())


def has_rough_steps(head: Array, number: Format) -> bool:
    """A sampled curve has smooth steps, but for its rounding."""
    step, bend = (np.abs(np.diff(head, order)).mean() for order in (1, 2))
    return bool(bend > max(step / ROUGH_STEPS, 4 * number.eps * np.abs(head).max()))


def go_on_as_scans(stretches: Array, rms: float, length: int) -> bool:
    """Whether in each of these the total dwarfs its terms, and wanders."""
    step = np.abs(np.diff(stretches)).mean(1)
    return _wander(stretches) and bool((step * math.sqrt(length) < SCAN_STEPS * rms).all())


def scan_drift(number: Format, limits: Limits, length: int) -> float:
    """What multiplies every limit of a long scan. Its additions' roundings add up like a random walk."""
    if number.eps > FLOAT32_EPS:
        return 1.0
    return max(number.eps * math.sqrt(length) / limits.l2, 1.0)
