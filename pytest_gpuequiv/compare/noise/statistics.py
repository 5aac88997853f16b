"""Compares statistics of two runs without pairing their elements, within given limits or the noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...formats.arrays import Array, describe
from ..elements import equal
from ..result import Comparison, Draft, Measure, at, figure, warn_loose
from . import prediction
from .distribution import Distribution, StatisticLimits, ks_distances, parse_limits
from .prediction import FALSE_ALARM, POWER, Interval, count_interval

_LISTED = 8  # statistics that a report names
_NONFINITE = "NaN or infinite values"
_COUNTS = ("count", "rows", _NONFINITE)  # the statistics that an output of zeros would get right


@dataclass(frozen=True)
class Shift:
    """How far one statistic of one run is from the baseline's. The figures are in the measure's units."""

    measure: Measure
    change: str  # "400.1 against 389.1"
    spread: float = 0.0  # between the baseline's reruns
    detectable: float = 0.0  # the smallest true shift that would be caught reliably

    def named(self, name: str, where: str) -> "Shift":
        return replace(self, measure=replace(self.measure, name=name, where=where))

    @property
    def label(self) -> str:
        return self.measure.name + at(self.measure.where)


def excess(measure: Measure) -> float:
    """Observed over allowed, for ranking."""
    if not measure.observed:
        return 0.0
    if math.isnan(measure.observed) or not measure.allowed:
        return math.inf
    return measure.observed / measure.allowed


def compare_statistics(
    actual: Array, expected: Array, aggregates: Any, noise: Sequence[Array] = ()
) -> Comparison:
    """Judge the statistics that `aggregates` names. `noise` holds reruns of `expected`. A miss is returned."""
    if len(noise):
        prediction.require_enough_reruns(len(noise))
    limits = parse_limits("aggregates", aggregates, noisy=len(noise) > 0)
    ours, baselines = Distribution(actual), [Distribution(run) for run in (expected, *noise)]
    draft = Draft("assert_aggregate_close", describe(actual.dtype, actual.shape))
    if not (ours.size or baselines[0].size):
        return draft.fail("nothing was compared: neither side holds a finite value.")
    noisy = not all(baselines[0].same_as(rerun) for rerun in baselines[1:])
    alpha = FALSE_ALARM / (len(limits) + any(run.nonfinite for run in baselines))
    shifts = judge_distribution(ours, baselines, limits, alpha, noisy=noisy)
    identical = ours.same_as(baselines[0]) and _same_elements(actual, expected)
    report_shifts(draft, shifts, len(baselines), FALSE_ALARM, noisy=noisy, identical=identical)
    if ours.nonfinite:
        draft.notes.append(f"the statistics leave out {ours.nonfinite:,} {_NONFINITE}.")
    return draft.finish(identical=identical)


def _same_elements(actual: Array, expected: Array) -> bool:
    if not np.array_equal(np.ma.getmaskarray(actual), np.ma.getmaskarray(expected)):
        return False
    return bool(equal(np.ma.compressed(actual), np.ma.compressed(expected)).all())


def judge_distribution(
    actual: Distribution,
    baselines: Sequence[Distribution],
    limits: StatisticLimits,
    alpha: float,
    noisy: bool,
    selected: bool = False,
) -> list[Shift]:
    """Judge each statistic at the false-alarm rate `alpha`. `baselines` is expected, then its reruns.

    `noisy` says that the reruns differ at all; `selected`, that a filter chose the values, so that their
    number may vary although no rerun showed it. Statistics leave out NaN and infinities, so the number of
    those is always judged, and new ones never pass.
    """
    shifts, nonfinite = [], [run.nonfinite for run in baselines]
    if any(nonfinite):
        interval = count_interval(nonfinite, alpha, can_vary=noisy)
        rows = (limits.get("count") or 0.0) * baselines[0].size
        shifts.append(judge_value(_NONFINITE, actual.nonfinite, nonfinite, rows, interval, relative=False))
    elif actual.nonfinite:
        shifts.append(judge_value(_NONFINITE, actual.nonfinite, nonfinite, 0.0, Interval(), relative=False))
    if not all(run.size for run in (actual, *baselines)):
        limits = {"count": limits.get("count")}  # the only statistic of no values
    for name, limit in limits.items():
        if name == "ks":
            shifts.append(_judge_ks(actual, baselines, limit, alpha))
        elif name == "count":
            sizes = [run.size for run in baselines]
            interval = count_interval(sizes, alpha, can_vary=noisy and selected)
            shifts.append(judge_value(name, actual.size, sizes, limit, interval))
        else:
            values = [run.statistic(name) for run in baselines]
            interval = prediction.value_interval(name, values, baselines, alpha, noisy=noisy)
            shifts.append(judge_value(name, actual.statistic(name), values, limit, interval))
    return shifts


def _judge_ks(actual: Distribution, runs: Sequence[Distribution], limit: float | None, alpha: float) -> Shift:
    distance, *others = ks_distances(actual, runs)
    reach, spread, margin = prediction.ks_interval(others, runs[0].size, alpha)
    allowed = max(limit or 0.0, reach)
    return Shift(Measure("ks", distance, allowed), f"a distance of {distance:.3g}", spread, allowed + margin)


def judge_value(
    name: str,
    value: float,
    values: Sequence[float],
    limit: float | None,
    noise: Interval,
    relative: bool = True,
) -> Shift:
    """Hold `value` to the mean of the baseline's `values`, within the wider of `limit` and `noise`."""
    centre, shift = sum(values) / len(values), prediction.shift_from_mean(value, values)
    scale, change = 1.0, f"{_number(value)} against {_number(centre)}"
    if relative and not centre:
        limit = 0.0  # no share of zero is more than zero
    elif relative:
        scale = abs(centre)
        if shift:
            change += f" ({100 * shift / scale:+.3g}%)"
    allowed = max(limit or 0.0, noise.reach / scale)
    measure = Measure(name, abs(shift) / scale, allowed)
    return Shift(measure, change, noise.spread / scale, allowed + noise.margin / scale)


def _number(value: float) -> str:
    if abs(value) < 2**64 and value == int(value):
        return f"{int(value):,}"
    return f"{value:.7g}"


def report_shifts(
    draft: Draft, shifts: Sequence[Shift], runs: int, false_alarm: float, *, noisy: bool, identical: bool
) -> None:
    """Add the worst shift of each name as a measure, and the sentences.

    A run that is `identical` to expected passes, even if expected itself lies far from its reruns.
    """
    ranked = sorted(shifts, key=lambda shift: -excess(shift.measure))
    worst = {shift.measure.name: shift for shift in (*shifts, *reversed(ranked))}  # in the order of `shifts`
    failed = [shift for shift in ranked if not (identical or shift.measure.passed)]
    draft.measures += [shift.measure for shift in worst.values() if shift.measure.passed or failed]
    draft.findings += [_finding(shift, runs) for shift in failed[:_LISTED]]
    if len(failed) > _LISTED:
        draft.findings.append(f"in all, {len(failed):,} of {len(shifts):,} statistics differ.")
    if noisy:
        rate = f"{100 * false_alarm:g}% of the time"
        draft.notes.append(
            f"the limits come from {runs} runs of the baseline, and reject a valid run {rate}."
        )
        draft.notes += map(_sensitivity, worst.values())
    elif runs > 1:
        draft.notes.append(
            f"the baseline's {runs} runs hold the same values, so noise allows only for rounding."
        )
        if failed:
            draft.hints.append(
                'where rounding grows from step to step, state limits, such as {"mean": 1e-3}.'
            )
    elif failed:
        draft.hints.append(
            'if reruns on one card differ as much, pass them as noise= (noise="repeats" in a test).'
        )
    of_values = [shift.measure for shift in shifts if not shift.measure.name.endswith(_COUNTS)]
    if of_values and all((measure.allowed or 0.0) >= 1 for measure in of_values):
        names = ", ".join(dict.fromkeys(measure.name for measure in of_values))
        warn_loose(
            f"the limits on {names} are so wide that zeros would pass: add a statistic, or more reruns"
        )


def _finding(shift: Shift, runs: int) -> str:
    start = f"{shift.label}: {shift.change}"
    if math.isnan(shift.measure.observed):
        return f"{start}, which overflows."
    if runs == 1:
        return f"{start}."
    if not shift.spread:
        return f"{start}. It is the same in every rerun of the baseline."
    times = f"{shift.measure.observed / shift.spread:,.0f} times"
    return f"{start}. That is {times} its standard deviation between reruns."


def _sensitivity(shift: Shift) -> str:
    start = f"{shift.label} is the same in reruns"
    if shift.spread:
        start = f"{shift.label} varies between reruns by {figure(shift.spread)}"
    if not shift.detectable:
        return f"{start}; any shift would be caught."
    return f"{start}; a shift of {figure(shift.detectable)} would be caught {POWER:.0%} of the time."
