"""Runs the first pass, and runs it again where the values need more range or hold a fill."""

import math
from collections.abc import Iterator

import numpy as np

from ...formats.arrays import Array
from . import policy
from .layout import Layout
from .number import Format
from .source import Pair
from .sums import GLANCE, Backend, Plan, Sums

# Sizes between these have squares, and rounding errors with squares, that the working type holds.
NARROW_RANGE, _WIDE_RANGE = (2.0**-38, 2.0**38), (2.0**-200, 2.0**200)
_LEAST_NARROW_GAP = 2.0**-62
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
    if not (0 < totals.peak < NARROW_RANGE[1] and totals.gap < NARROW_RANGE[1]):
        return False
    if 0 < totals.gap < _LEAST_NARROW_GAP:
        return False
    return not any(0 < each.size < NARROW_RANGE[0] for each in (*sums.rows[:2], *sums.columns[:2]))


def _unit(value: float) -> float:
    if not value or _WIDE_RANGE[0] < value < _WIDE_RANGE[1]:
        return 1.0
    exponent = math.frexp(value)[1] if math.isfinite(value) else 1024
    return math.ldexp(1.0, -max(-1000, min(exponent, 1000)))


def without_fills(backend: Backend, pair: Pair, sums: Sums, number: Format, wide: bool) -> Sums:
    """The sums of what is left once fills are set aside; `sums` itself if there are none."""
    layout = Layout.of(pair.expected.shape)
    for _ in range(0 if pair.complex else policy.FILL_KINDS):
        start = sums.totals.top_line * layout.width
        stop = min(start + layout.width, layout.size)
        if not pair.masked:
            few = sums.glance or pair.expected.read(start, min(start + GLANCE, stop)).tolist()
            if policy.rules_out_fill(few, sums.totals.top_peak):
                break
        line = pair.expected.read(start, stop).astype(np.float64)
        usable = np.abs(line) < sums.plan.cut
        kept = pair.kept(start, stop)
        fills = policy.fills_in(line[usable if kept is None else usable & kept])
        least = policy.least_fill(fills, sums.row_lines.peak) if fills.size else None
        if least is None:
            break
        rest = take_sums(backend, Plan(wide, cut=least / 4))
        if not policy.is_fill(fills, least, rest.totals.peak, number):
            break
        sums = rest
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
