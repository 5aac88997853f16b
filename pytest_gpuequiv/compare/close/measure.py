"""Measures one pair of float arrays in the terms of the policy. A `Trial` holds the pair and its sums."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...formats.arrays import Array
from ..cuda.runtime import DEVICE_ERRORS, first_line
from ..precision import FILL_KINDS, Format, fill_cut, rules_out_fill
from ..result import Measure
from . import policy
from .device import DeviceBackend
from .host import HostBackend
from .operands import Layout, Pair, column_span
from .policy import Limits, Options, Sizes
from .sums import LINE_START, Errors, Plan, Scales, Sums

Backend = HostBackend | DeviceBackend

# Sizes between these have squares, and rounding errors with squares, that the working type holds.
NARROW_RANGE, _WIDE_RANGE = (2.0**-38, 2.0**38), (2.0**-200, 2.0**200)
_LEAST_NARROW_GAP = 2.0**-62
_NEAR_OVERFLOW, _SHRINK = 2.0**1000, 2.0**-16
_FLOAT32_SAFE = 1e-30, 1e30
_WINDOWS, _WINDOW = 16, 2048  # of a sample
_AT_ONCE = 1 << 18  # elements


def take_sums(backend: Backend, plan: Plan) -> Sums:
    """With this plan, or with a wider one if its sums would overflow or vanish."""
    sums = backend.sums(plan)
    if not plan.wide:
        if _fits_single_precision(sums):
            return sums
        plan = plan._replace(wide=True)
        sums = backend.sums(plan)
    ranged = plan._replace(unit=_unit(sums.totals.peak), error_unit=_unit(sums.totals.gap))
    if ranged == plan:
        return sums
    return backend.sums(ranged)


def _fits_single_precision(sums: Sums) -> bool:
    totals = sums.totals
    if totals.nonfinite and not (totals.peak or totals.gap):  # a failure with nothing to sum
        return True
    if not (0 < totals.peak < NARROW_RANGE[1] and totals.gap < NARROW_RANGE[1]):
        return False
    return not (0 < totals.gap < _LEAST_NARROW_GAP or sums.smallest < NARROW_RANGE[0])


def _unit(value: float) -> float:
    if not value or _WIDE_RANGE[0] < value < _WIDE_RANGE[1]:
        return 1.0
    exponent = math.frexp(value)[1] if math.isfinite(value) else 1024
    return math.ldexp(1.0, -max(-1000, min(exponent, 1000)))


def without_fills(backend: Backend, pair: Pair, sums: Sums, number: Format, wide: bool) -> Sums:
    """The sums of what is left once fills are set aside; `sums` itself if there are none."""
    layout, under = Layout.of(pair.expected.shape), {}

    def peak_under(cut: float) -> float:
        under[cut] = take_sums(backend, Plan(wide, cut=cut))
        return under[cut].totals.peak

    for _ in range(0 if pair.complex else FILL_KINDS):
        start = sums.totals.top_line * layout.width
        stop = min(start + layout.width, layout.size)
        if not pair.mask:
            few = abs(pair.expected.read(start, min(start + LINE_START, stop))).tolist()
            if rules_out_fill(few, sums.totals.top_peak):
                break
        line = pair.expected.read(start, stop).astype(np.float64)
        usable = np.abs(line) < sums.plan.cut
        if (kept := pair.kept(start, stop)) is not None:
            usable &= kept
        cut = fill_cut(line[usable], sums.rows.each_peak, peak_under, number)
        if cut is None or under[cut].totals.skipped == layout.size:  # one constant throughout is data
            break
        sums = under[cut]
    return sums


def holds_probabilities(pair: Pair, number: Format) -> bool:
    """Whether every row of `expected` is a distribution. Most arrays show in their first block that they are not."""
    layout = Layout.of(pair.expected.shape)
    if pair.complex or layout.folded:
        return False
    step = max(_AT_ONCE // layout.columns, 1) * layout.columns
    least, greatest = math.inf, 0.0
    for start in range(0, layout.size, step):
        rows = pair.expected.read(start, min(start + step, layout.size)).astype(np.float64)
        rows = np.nan_to_num(rows, copy=False).reshape(-1, layout.columns)
        totals = rows.sum(1)
        least = float(totals.min(where=totals > 0, initial=least))
        greatest = max(greatest, float(totals.max()))
        if not policy.are_probabilities(float(rows.min()), least, greatest, number):
            return False
    return True


def _row_heads(pair: Pair, layout: Layout) -> Iterator[Array]:
    for start in range(0, layout.size, layout.columns):
        yield pair.expected.read(start, start + policy.SCAN_HEAD).astype(np.float64)


def starts_as_scans(pair: Pair, number: Format) -> bool:
    layout = Layout.of(pair.expected.shape)
    if pair.complex or layout.columns < policy.SCAN_STRETCH:
        return False
    return all(policy.starts_as_scan(head, number) for head in _row_heads(pair, layout))


def holds_scans(pair: Pair, number: Format, rms: float) -> bool:
    """Whether every row of `expected` is a running sum of data, from end to end."""
    layout, stretch = Layout.of(pair.expected.shape), policy.SCAN_STRETCH
    if not (
        starts_as_scans(pair, number)
        and all(policy.has_rough_steps(head, number) for head in _row_heads(pair, layout))
    ):
        return False
    for end in range(layout.columns, layout.size + 1, layout.columns):
        for start in range(end - layout.columns, end, _AT_ONCE):
            stop = min(start + _AT_ONCE, end)
            whole = max((stop - start) // stretch, 1) * stretch
            # Where the stretches do not fill the part, two readings overlap.
            for first in {min(start, stop - whole), stop - whole}:
                stretches = pair.expected.read(first, first + whole).astype(np.float64).reshape(-1, stretch)
                if not policy.go_on_as_scans(stretches, rms, layout.columns):
                    return False
    return True


@dataclass(frozen=True)
class LineSizes:
    """The policy's sizes, for each entry of the rows' sums and of the columns'."""

    rows: Array
    columns: Array | None
    column_factors: Array | None


@dataclass(frozen=True)
class Observed:
    """How far one array is from its reference, line by line."""

    sums: Sums
    errors: Errors
    scales: Scales
    rms: float  # of the error
    l2: float
    gain: float  # signed
    gap: float  # the largest
    rows: Array  # each one's RMS error over its size
    columns: Array | None

    @property
    def figures(self) -> Limits:
        column = 0.0 if self.columns is None else float(self.columns.max())
        return Limits(self.l2, abs(self.gain), float(self.rows.max()), column, self.errors.worst)


class ElementSample(NamedTuple):
    """Finite elements that are not fills, from all over the array; every one of a small array."""

    actual: Array
    expected: Array
    places: Array


class Trial:
    """Made for one leaf of one check. It takes the first pass at once, and the rest when they are asked for."""

    def __init__(self, pair: Pair, number: Format, options: Options) -> None:
        self.pair, self.number, self.options = pair, number, options
        self.layout = Layout.of(pair.expected.shape)
        self.notes: list[str] = []
        self.backend = self.backend_for(pair)
        given = (options.scale, options.rtol, options.atol)
        wide = number.wide or any(size and not _FLOAT32_SAFE[0] < size < _FLOAT32_SAFE[1] for size in given)
        self.with_fills = take_sums(self.backend, Plan(wide))
        self.sums = without_fills(self.backend, pair, self.with_fills, number, wide)
        self.sizes = policy.measure_sizes(self.layout, self.sums, number, options.scale)
        if self.small_head:
            self.sums = self.sums.by_line()

    def by_line(self) -> "Trial":
        """The same, with an entry for each line, so that each can have a size of its own."""
        other = copy.copy(self)
        other.sums = self.sums.by_line()
        return other

    def under(self, options: Options) -> "Trial":
        """The same pair and sums, with other options."""
        other = copy.copy(self)
        other.options = options
        other.sizes = policy.measure_sizes(self.layout, self.sums, self.number, options.scale)
        return other

    @cached_property
    def sample(self) -> ElementSample:
        size = self.layout.size
        windows = [(0, size)]
        if size > _WINDOWS * _WINDOW:
            starts = [(size - _WINDOW) * window // (_WINDOWS - 1) for window in range(_WINDOWS)]
            windows = [(start, start + _WINDOW) for start in starts]
        actual, expected = np.concatenate([self.pair.window(*window) for window in windows], axis=1)
        places = np.concatenate([np.arange(*window) for window in windows])
        usable = np.isfinite(actual) & (np.abs(expected) < self.sums.plan.cut)
        return ElementSample(actual[usable], expected[usable], places[usable])

    def least_gain(self, limits: Limits) -> float:
        """The smallest gain that fails. It is over the limit where a floor stands in for the RMS."""
        rms = self.sizes.rms
        return limits.gain * max(rms, self.number.tiny, self.sizes.scale) / rms if rms else math.inf

    def allows_gain(self, limits: Limits, gain: float) -> bool:
        """Whether `expected` times `1 - gain` would be within the limit on the gain, or within `rtol` and `atol`."""
        sizes, options = self.sizes, self.options
        if not options.elementwise:
            return gain <= self.least_gain(limits)
        tolerance = (options.atol or 0) + (options.rtol or 0) * sizes.peak
        if options.outlier_count(sizes.shares.compared) >= sizes.shares.compared:
            tolerance *= policy.OUTLIER_FACTOR
        return gain * sizes.peak <= tolerance

    def outlier_cap(self, limits: Limits, errors: Errors) -> float:
        """How far off an element that `outliers=` excuses may be."""
        if self.options.elementwise:
            return policy.OUTLIER_FACTOR
        cap, place = policy.outlier_limit(limits), errors.worst_at
        if errors.worst <= cap:
            return cap
        start = max(place - LINE_START, 0)
        actual, expected = self.pair.window(start, min(place + LINE_START, self.layout.size))
        is_step = policy.is_quantised_step(
            actual[place - start], expected[place - start], expected, self.number
        )
        return max(cap, policy.QUANTISED_STEP) if is_step else cap

    def backend_for(self, pair: Pair) -> Backend:
        if pair.actual.view and pair.expected.view:
            try:
                return DeviceBackend(pair, self.layout)
            except DEVICE_ERRORS as error:
                self.notes = [f"Compared in chunks through the host: {first_line(error)}."]
        return HostBackend(pair, self.layout)

    @property
    def fills(self) -> int:
        return self.sums.totals.skipped - self.with_fills.totals.skipped

    @property
    def underflows(self) -> bool:
        return self.number.name == "float16" and 0 < self.sizes.rms < self.number.tiny

    @cached_property
    def probabilities(self) -> bool:
        return holds_probabilities(self.pair, self.number)

    @cached_property
    def small_head(self) -> bool:
        """Whether this vector starts as a scan does, far under the floor that its other blocks give."""
        if self.layout.rows > 1 or self.sums.rows.classes[0].size * policy.SMALL_HEAD >= self.sizes.row_floor:
            return False
        return starts_as_scans(self.pair, self.number)

    def drift(self, limits: Limits) -> float:
        """What multiplies the limits: more than 1 if the rows are long running sums."""
        if self.options.elementwise or self.options.rel_l2 is not None:
            return 1.0
        factor = policy.scan_drift(self.number, limits, self.layout.columns)
        return factor if factor > 1 and holds_scans(self.pair, self.number, self.sizes.rms) else 1.0

    def limits(self, options: Options) -> Limits:
        return policy.derive_limits(self.number, self.sizes.shares, options.precision, options.rel_l2)

    def overall(self, sums: Sums, sizes: Sizes | None = None) -> tuple[float, float, float]:
        """The RMS error, the relative L2 error and the gain."""
        totals, plan, sizes = sums.totals, sums.plan, sizes or self.sizes
        count = max(self.layout.size - totals.skipped, 1)
        size = max(sizes.rms, self.number.tiny, sizes.scale)
        rms = math.sqrt(totals.error / count)
        along = 0.0  # the error's part along `expected`, as an RMS
        if totals.energy:
            along = totals.dot / math.sqrt(totals.energy) / math.sqrt(count)
        return rms / plan.error_unit, relative(rms, size, plan), relative(along, size, plan)

    def line_sizes(self, limits: Limits) -> LineSizes:
        sizes, rows, columns, plan = self.sizes, self.sums.rows, self.sums.columns, self.sums.plan
        if self.small_head:
            so_far = np.maximum.accumulate(rows.sizes()).clip(sizes.floor, sizes.row_floor)
            return LineSizes(np.maximum(rows.sizes(), so_far), None, None)
        by_row = rows.sizes(lambda rms: sizes.row(rms, limits.row))
        if any(sizes.lifted(each.size) > sizes.row(each.size, limits.row) for each in rows.classes):
            by_row = np.where(
                policy.is_spike(rows.peak * plan.unit, rows.energy), rows.sizes(sizes.lifted), by_row
            )
        if columns is None:
            return LineSizes(by_row, None, None)
        by_column = columns.sizes(lambda rms: sizes.column(rms, probabilities=False))
        # Whether the rows are probabilities takes a pass to learn, so it is asked only if a column would fail.
        fails = ratios(columns.errors, by_column, plan).max() > limits.column
        if fails and not self.options.elementwise and self.probabilities:
            by_column = columns.sizes(lambda rms: sizes.column(rms, probabilities=True))
        has_outliers = sizes.column_factor(columns.classes[-1].size) != 1
        return LineSizes(by_row, by_column, columns.sizes(sizes.column_factor) if has_outliers else None)

    def scales(self, rows: Array, column: Array | None, limit: float) -> Scales:
        """For the second pass, from the sizes of the rows and the factors of the columns."""
        options, shrink = self.options, 1.0
        if max(self.with_fills.totals.peak, options.scale) > _NEAR_OVERFLOW:
            shrink = _SHRINK
        if options.elementwise:
            line = np.full(rows.size, (options.atol or 0.0) * shrink)
            return Scales(self.sums, options.rtol or 0.0, line, None, 1.0, shrink)
        if column is not None:
            column = np.tile(column, self.layout.stack)
        factor = shrink * self.sizes.row_factor
        return Scales(self.sums, 1.0, rows if factor == 1 else rows * factor, column, limit, shrink)

    def scan(self, backend: Backend, sums: Sums, scales: Scales) -> Errors:
        """The second pass. It reads the fills too, which may need double precision where the rest does not."""
        return backend.errors(Plan(sums.plan.wide or self.with_fills.plan.wide), scales)

    def observe(self, limits: Limits, lines: LineSizes, *, spare: bool = False) -> Observed:
        """Measure the pair. With `spare`, the elements that miss their limit stay out of the other measures."""
        scales = self.scales(lines.rows, lines.column_factors, limits.element)
        errors, sums = self.scan(self.backend, self.sums, scales), self.sums
        if spare and errors.misses:
            sums = self.backend.sums(sums.plan, scales).like(sums)
        seen = self.measured(sums, errors, scales, lines)
        if self.fills and not spare:
            whole = policy.measure_sizes(self.layout, self.with_fills, self.number, self.sizes.scale)
            _, l2, gain = self.overall(self.with_fills, whole)
            seen = replace(seen, l2=max(seen.l2, l2), gain=max(seen.gain, gain, key=abs))
        return replace(seen, gap=self.with_fills.totals.gap)

    def measured(self, sums: Sums, errors: Errors, scales: Scales, lines: LineSizes) -> Observed:
        by_row, by_column = line_ratios(sums, lines)
        return Observed(sums, errors, scales, *self.overall(sums), sums.totals.gap, by_row, by_column)


def line_ratios(sums: Sums, lines: LineSizes) -> tuple[Array, Array | None]:
    """Each row's RMS error over its size, and each column's."""
    by_row = ratios(sums.rows.errors, lines.rows, sums.plan)
    if sums.columns is None or lines.columns is None:
        return by_row, None
    return by_row, ratios(sums.columns.errors, lines.columns, sums.plan)


def relative(error: float, size: float, plan: Plan) -> float:
    """`error`, which is in the plan's error unit, over `size`. Near the largest float64 it may not fit without."""
    return float(np.divide(error, size * plan.error_unit)) if error else 0.0


def ratios(errors: Array, sizes: Array, plan: Plan) -> Array:
    """`relative` for each line."""
    if plan.error_unit != 1:
        sizes = sizes.astype(np.float64) * plan.error_unit
    return np.asarray(np.divide(errors, sizes, out=np.zeros(errors.shape, errors.dtype), where=errors > 0))


def measures_of(trial: Trial, seen: Observed, limits: Limits) -> list[Measure]:
    """Each figure beside its limit. Under `rtol` and `atol`, the worst element is in multiples of its tolerance."""
    layout, errors = trial.layout, seen.errors
    outliers = trial.options.outlier_count(trial.sizes.shares.compared)
    cap = trial.outlier_cap(limits, errors) if outliers else seen.scales.limit
    worst = Measure(
        "worst element", errors.worst, cap, layout.element(errors.worst_at) if errors.worst else ""
    )
    count = Measure("outliers" if outliers else "mismatches", errors.misses, outliers)
    if trial.options.elementwise:
        return [Measure("rel L2", seen.l2), worst, count]
    measures = [Measure("rel L2", seen.l2, limits.l2), Measure("gain", abs(seen.gain), limits.gain)]
    if layout.height > 1:
        ratio, line = seen.sums.rows.worst(seen.rows)
        where = layout.lines(line, line) if ratio else ""
        measures.append(Measure(f"worst {layout.line_name}", ratio, limits.row, where))
    if seen.columns is not None:
        ratio, column = seen.sums.lines[1].worst(seen.columns)
        where = column_span(column, column) if ratio else ""
        measures.append(Measure("worst column", ratio, limits.column, where))
    return [*measures, worst, count] if outliers else [*measures, worst]
