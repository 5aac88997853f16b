"""Turns what a trial observed into measures."""

from dataclasses import replace

from ..result import Measure
from .layout import Layout, column_span
from .options import all_pass
from .policy import OUTLIER_FACTOR, Limits, outlier_limit
from .trial import Observed, Trial, relative


def relative_measures(layout: Layout, seen: Observed, limits: Limits, outliers: int) -> list[Measure]:
    measures = [Measure("rel L2", seen.l2, limits.l2), Measure("gain", abs(seen.gain), limits.gain)]
    if layout.height > 1:
        line = int(seen.rows.argmax())
        measures.append(_worst_row(layout, seen.rows[line], line, limits))
    if seen.columns is not None:
        column = int(seen.columns.argmax())
        measures.append(_worst_column(seen.columns[column], column, limits))
    if not outliers:
        return [*measures, _worst_element(layout, seen.errors.worst, seen.errors.worst_at, limits.element)]
    worst = _worst_element(layout, seen.errors.worst, seen.errors.worst_at, outlier_limit(limits))
    return [*measures, worst, Measure("outliers", seen.errors.misses, outliers)]


def elementwise_measures(layout: Layout, seen: Observed, outliers: int) -> list[Measure]:
    """Under `rtol` and `atol`. The worst element is in multiples of its tolerance."""
    errors = seen.errors
    return [
        Measure("rel L2", seen.l2),
        _worst_element(layout, errors.worst, errors.worst_at, OUTLIER_FACTOR if outliers else 1.0),
        Measure("outliers" if outliers else "mismatches", errors.misses, outliers),
    ]


def passing_measures(trial: Trial, limits: Limits) -> tuple[list[Measure], bool] | None:
    """The same measures from the census alone, if they all pass, and whether the worst element is only a bound.

    No sum of a single row is read, so on a GPU they never leave the device. No row is known to be a spike,
    which can only make a figure larger.
    """
    layout, sums, sizes = trial.layout, trial.sums, trial.sizes
    if sums.totals.nonfinite or trial.fills or trial.small_head or not sizes.shares.compared:
        return None
    _, l2, gain = trial.overall(sums, sizes)
    measures = [Measure("rel L2", l2, limits.l2), Measure("gain", abs(gain), limits.gain)]
    rows = [(each, sizes.row(each.size, limits.row)) for each in sums.rows]
    if layout.height > 1:
        ratio, line = max([(relative(each.error, size, sums.plan), -each.line) for each, size in rows])
        measures.append(_worst_row(layout, ratio, -line, limits))
    if sums.columns:
        size_of = trial.column_rule(limits, sizes)
        ratio, line = max(
            (relative(each.error, size_of(each.size), sums.plan), -each.line) for each in sums.columns
        )
        measures.append(_worst_column(ratio, -line, limits))
    if not all_pass(measures):
        return None
    # An element's size is at least its row's, so no ratio exceeds the row's largest gap over that.
    bound = max([each.gap / size for each, size in rows]) / sizes.row_factor
    if bound <= limits.element:
        return [*measures, Measure("worst element", bound, limits.element)], bound > 0
    table = trial.table(sums.rows, lambda rms: sizes.row(rms, limits.row))
    scales = trial.scales(table, trial.column_factors(sizes), limits.element)
    errors = trial.scan(trial.backend, sums, replace(scales, classes_of=sums))
    if errors.misses:
        return None
    return [*measures, _worst_element(layout, errors.worst, errors.worst_at, limits.element)], False


def _worst_row(layout: Layout, ratio: float, line: int, limits: Limits) -> Measure:
    name = "worst block" if layout.folded else "worst row"
    return Measure(name, ratio, limits.row, layout.lines(line, line) if ratio else "")


def _worst_column(ratio: float, column: int, limits: Limits) -> Measure:
    return Measure("worst column", ratio, limits.column, column_span(column, column) if ratio else "")


def _worst_element(layout: Layout, ratio: float, flat: int, limit: float) -> Measure:
    return Measure("worst element", ratio, limit, layout.element(flat) if ratio else "")
