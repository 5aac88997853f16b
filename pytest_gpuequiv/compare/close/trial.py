"""One pair of float arrays, summed once, and measured in the terms of the policy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...formats.arrays import Array
from ..cuda.runtime import DEVICE_ERRORS, first_line
from . import policy
from .census import class_numbers, rms_errors, sizes_of
from .device import DeviceBackend
from .host import HostBackend
from .layout import Layout
from .number import Format
from .options import Options
from .policy import Limits, Sizes
from .source import Pair
from .sums import Backend, Errors, Plan, Scales, SizeClass, Sums
from .survey import holds_probabilities, holds_scans, starts_as_scans, take_sums, without_fills

_NEAR_OVERFLOW, _SHRINK = 2.0**1000, 2.0**-16
_FLOAT32_SAFE = 1e-30, 1e30


@dataclass(frozen=True)
class LineSizes:
    """The policy's sizes, for each line of the grid and each column."""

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

    @cached_property
    def probabilities(self) -> bool:
        return holds_probabilities(self.pair, self.number)

    @cached_property
    def small_head(self) -> bool:
        """Whether this vector starts as a scan does, far under the floor that its other blocks give."""
        if self.layout.rows > 1 or self.sums.rows[0].size * policy.SMALL_HEAD >= self.sizes.row_floor:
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

    def overall(self, sums: Sums, sizes: Sizes) -> tuple[float, float, float]:
        """The RMS error, the relative L2 error and the gain."""
        totals, plan = sums.totals, sums.plan
        count = max(self.layout.size - totals.skipped, 1)
        size = max(sizes.rms, self.number.tiny, sizes.scale)
        rms = math.sqrt(totals.error / count)
        along = 0.0  # the error's part along `expected`, as an RMS
        if totals.energy:
            along = totals.dot / math.sqrt(totals.energy) / math.sqrt(count)
        return rms / plan.error_unit, relative(rms, size, plan), relative(along, size, plan)

    def column_rule(self, limits: Limits, sizes: Sizes) -> Callable[[float], float]:
        """Whether the rows are probabilities takes a pass to learn, so it is asked only if a column would fail."""
        plan = self.sums.plan
        fails = any(
            relative(each.error, sizes.column(each.size, False), plan) > limits.column
            for each in self.sums.columns
        )
        probabilities = fails and not self.options.elementwise and self.probabilities
        return lambda rms: sizes.column(rms, probabilities)

    def table(self, classes: Sequence[SizeClass], rule: Callable[[float], float]) -> Array:
        """`rule` for each class number. A sum that is taken again may round into a neighbouring class."""
        values = np.array([rule(each.size) for each in classes], self.sums.plan.real)
        repeats = np.diff([-1, *(each.number for each in classes)])
        repeats[-1] += 1
        return np.repeat(values, repeats)

    @cached_property
    def _row_classes(self) -> Array:
        return class_numbers(self.sums.row_lines, self.sums.plan)

    def by_column(self, rule: Callable[[float], float]) -> Array | None:
        columns = self.sums.column_lines
        if columns is None:
            return None
        return np.asarray(self.table(self.sums.columns, rule)[class_numbers(columns, self.sums.plan)])

    def column_factors(self, sizes: Sizes) -> Array | None:
        if not self.sums.columns or sizes.column_factor(self.sums.columns[-1].size) == 1:
            return None
        return self.by_column(sizes.column_factor)

    def line_sizes(self, limits: Limits, sizes: Sizes) -> LineSizes:
        if self.small_head:
            so_far = np.maximum.accumulate(sizes_of(self._row_classes)).clip(sizes.floor, sizes.row_floor)
            blocks = np.maximum(sizes_of(self._row_classes), so_far).astype(self.sums.plan.real)
            return LineSizes(blocks, None, None)
        columns = self.by_column(self.column_rule(limits, sizes))
        return LineSizes(self._row_sizes(limits, sizes), columns, self.column_factors(sizes))

    def _row_sizes(self, limits: Limits, sizes: Sizes) -> Array:
        usual = self.table(self.sums.rows, lambda rms: sizes.row(rms, limits.row))
        lifted = self.table(self.sums.rows, sizes.lifted)
        rows: Array = usual[self._row_classes]
        if (lifted > usual).any():
            lines = self.sums.row_lines
            spikes = policy.is_spike(lines.peak * self.sums.plan.unit, lines.energy)
            rows[spikes] = lifted[self._row_classes[spikes]]
        return rows

    def scales(self, rows: Array, column: Array | None, limit: float) -> Scales:
        """For the second pass, from the sizes of the rows and the factors of the columns."""
        options, shrink = self.options, 1.0
        if max(self.with_fills.totals.peak, options.scale) > _NEAR_OVERFLOW:
            shrink = _SHRINK
        if options.elementwise:
            line = np.full(self.layout.height, (options.atol or 0.0) * shrink)
            return Scales(options.rtol or 0.0, line, None, 1.0, shrink)
        if column is not None:
            column = np.tile(column, self.layout.stack)
        factor = shrink * self.sizes.row_factor
        return Scales(1.0, rows if factor == 1 else rows * factor, column, limit, shrink)

    def scan(self, backend: Backend, sums: Sums, scales: Scales) -> Errors:
        """The second pass. It reads the fills too, which may need double precision where the rest does not."""
        return backend.errors(Plan(sums.plan.wide or self.with_fills.plan.wide), scales)

    def observe(self, limits: Limits, lines: LineSizes, *, spare: bool = False) -> Observed:
        """Measure the pair. With `spare`, the elements that miss their limit stay out of the other measures."""
        scales = self.scales(lines.rows, lines.column_factors, limits.element)
        errors, sums = self.scan(self.backend, self.sums, scales), self.sums
        if spare and errors.misses:
            sums = self.backend.sums(sums.plan, scales)
        seen = self.measured(sums, errors, scales, lines, self.sizes)
        if self.fills and not spare:
            whole = policy.measure_sizes(self.layout, self.with_fills, self.number, self.sizes.scale)
            _, l2, gain = self.overall(self.with_fills, whole)
            seen = replace(seen, l2=max(seen.l2, l2), gain=max(seen.gain, gain, key=abs))
        return replace(seen, gap=self.with_fills.totals.gap)

    def measured(
        self, sums: Sums, errors: Errors, scales: Scales, lines: LineSizes, sizes: Sizes
    ) -> Observed:
        rows, columns = sums.row_lines, sums.column_lines
        by_row, by_column = ratios(rms_errors(rows), lines.rows, sums.plan), None
        if columns is not None and lines.columns is not None:
            by_column = ratios(rms_errors(columns), lines.columns, sums.plan)
        return Observed(sums, errors, scales, *self.overall(sums, sizes), sums.totals.gap, by_row, by_column)


def relative(error: float, size: float, plan: Plan) -> float:
    """`error`, which is in the plan's error unit, over `size`. Near the largest float64 it may not fit without."""
    if not error:
        return 0.0
    scaled = size * plan.error_unit
    return error / scaled if scaled else math.copysign(math.inf, error)


def ratios(errors: Array, sizes: Array, plan: Plan) -> Array:
    """`relative` for each line. It overwrites `errors`."""
    if plan.error_unit != 1:
        sizes = sizes.astype(np.float64) * plan.error_unit
    return np.asarray(np.divide(errors, sizes, out=errors, where=errors > 0))
