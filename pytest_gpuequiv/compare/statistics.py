"""Compares statistics of two runs without pairing their elements, within given limits or the noise."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.arrays import describe
from .prediction import (
    FALSE_ALARM,
    POWER,
    Interval,
    count_interval,
    ks_interval,
    shift_from_mean,
    value_interval,
)
from .result import Comparison, LooseToleranceWarning, Measure, Verdict, figure
from .samples import Limits, Sample, ks_distance, ks_from_average, parse_limits

MIN_RERUNS = 2
_LISTED = 8  # sentences of one kind in a report
_NONFINITE = "NaN or infinite values"


@dataclass(frozen=True)
class Judged:
    """One statistic of one run beside the baseline's. All but `change` are in the measure's own units."""

    measure: Measure
    change: str = ""  # "400.1 against 389.1"
    spread: float | None = None  # between the baseline's reruns, where there are any
    detectable: float | None = None
    of_values: bool = True  # as opposed to a count of them

    @property
    def label(self) -> str:
        return self.measure.name + (f" at {self.measure.where}" if self.measure.where else "")

    @property
    def excess(self) -> float:
        """Observed over allowed, for ranking."""
        observed, allowed = self.measure.observed, self.measure.allowed
        if math.isnan(observed):
            return math.inf
        return observed / allowed if allowed else math.inf if observed else 0.0


def compare_statistics(
    actual: NDArray[Any], expected: NDArray[Any], aggregates: Any, noise: Sequence[NDArray[Any]] = ()
) -> Comparison:
    """Judge the statistics named by `aggregates`. `noise` holds reruns of `expected`. A miss is returned."""
    check_reruns(len(noise))
    limits = parse_limits(aggregates, noisy=len(noise) > 0)
    ours, baselines = Sample(actual), [Sample(run) for run in (expected, *noise)]
    result = Comparison("assert_aggregate_close", "differs", describe(actual.dtype, actual.shape))
    if not (ours.size or baselines[0].size):
        return replace(result, findings=("nothing was compared: neither side holds a finite value.",))
    noisy = not all(baselines[0].same_as(rerun) for rerun in baselines[1:])
    alpha = FALSE_ALARM / (len(limits) + any(sample.nonfinite for sample in baselines))
    judged = judge_sample(ours, baselines, limits, alpha, noisy=noisy)
    same = ours.same_as(baselines[0]) and _same_elements(actual, expected)
    verdict: Verdict = (
        "identical" if same else "close" if all(j.measure.passed for j in judged) else "differs"
    )
    result = explain(replace(result, verdict=verdict), judged, runs=len(baselines), noisy=noisy)
    if ours.nonfinite:
        left_out = f"the statistics leave out {ours.nonfinite:,} {_NONFINITE}."
        result = replace(result, notes=(*result.notes, left_out))
    return result


def _same_elements(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    if actual.shape != expected.shape:
        return False
    with np.errstate(invalid="ignore"):
        equal = (actual == expected) | ((actual != actual) & (expected != expected))
    return bool(np.all(equal)) and np.array_equal(np.ma.getmaskarray(actual), np.ma.getmaskarray(expected))


def check_reruns(count: int) -> None:
    if 0 < count < MIN_RERUNS:
        raise ValueError(
            f"noise= holds {count} rerun: limits need at least {MIN_RERUNS} besides expected, and 5 make "
            f"them far tighter. In a test, use repeats={MIN_RERUNS + 1} or more"
        )


def judge_sample(
    actual: Sample,
    baselines: Sequence[Sample],
    limits: Limits,
    alpha: float,
    *,
    noisy: bool,
    selected: bool = False,
) -> list[Judged]:
    """Judge each statistic at the false-alarm rate `alpha`. `baselines` is expected, then its reruns.

    `noisy` says that the reruns differ at all; `selected`, that a filter chose the values, so that their
    number may vary although no rerun showed it.
    """
    judged = _judge_nonfinite(actual, baselines, limits, alpha, noisy=noisy)
    if not all(sample.size for sample in (actual, *baselines)):
        limits = {"count": limits.get("count")}  # the only statistic of no values
    for name, limit in limits.items():
        if name == "ks":
            judged.append(_judge_ks(actual, baselines, limit, alpha))
            continue
        values = [sample.statistic(name) for sample in baselines]
        interval = None
        if len(baselines) > 1 and name == "count":
            interval = count_interval(values, alpha, can_vary=noisy and selected)
        elif len(baselines) > 1:
            interval = value_interval(name, values, baselines, alpha, noisy=noisy)
        entry = judge_value(name, actual.statistic(name), values, limit, interval)
        judged.append(replace(entry, of_values=name != "count"))
    return judged


def _judge_nonfinite(
    actual: Sample, baselines: Sequence[Sample], limits: Limits, alpha: float, *, noisy: bool
) -> list[Judged]:
    """Statistics leave these values out, so their number is always judged. New ones never pass."""
    counts = [sample.nonfinite for sample in baselines]
    if not any(counts) and not actual.nonfinite:
        return []
    interval = count_interval(counts, alpha, can_vary=noisy and any(counts)) if len(counts) > 1 else None
    rows = (limits.get("count") or 0.0) * baselines[0].size if any(counts) else 0.0
    entry = judge_value(_NONFINITE, actual.nonfinite, counts, rows, interval, relative=False)
    return [replace(entry, of_values=False)]


def _judge_ks(actual: Sample, baselines: Sequence[Sample], limit: float | None, alpha: float) -> Judged:
    if len(baselines) == 1:
        return Judged(Measure("ks", ks_distance(actual, baselines[0]), limit))
    distance, *others = ks_from_average(actual, baselines)
    interval = ks_interval(others, baselines[0].size, alpha)
    allowed = max(limit or 0.0, interval.reach)
    return Judged(Measure("ks", distance, allowed), "", interval.spread, allowed + interval.margin)


def judge_value(
    name: str,
    value: float,
    values: Sequence[float],
    limit: float | None,
    interval: Interval | None,
    *,
    relative: bool = True,
) -> Judged:
    """Hold `value` to the mean of the baseline's `values`, within the wider of `limit` and `interval`."""
    centre, shift = sum(values) / len(values), shift_from_mean(value, values)
    scale = abs(centre) if relative and centre else 1.0
    allowed = 0.0 if relative and not centre else limit or 0.0  # no share of zero is more than zero
    change = f"{_number(value)} against {_number(centre)}"
    if relative and centre and shift:
        change += f" ({100 * shift / scale:+.3g}%)"
    if interval is None:
        return Judged(Measure(name, abs(shift) / scale, allowed), change)
    allowed = max(allowed, interval.reach / scale)
    measure = Measure(name, abs(shift) / scale, allowed)
    return Judged(measure, change, interval.spread / scale, allowed + interval.margin / scale)


def _number(value: float) -> str:
    return f"{int(value):,}" if abs(value) < 2**64 and value == int(value) else f"{value:.7g}"


def explain(
    result: Comparison, judged: Sequence[Judged], *, runs: int, noisy: bool, false_alarm: float = FALSE_ALARM
) -> Comparison:
    """Add the statistics to `result`: the worst of each name as a measure, and the sentences."""
    ranked = sorted(judged, key=lambda entry: -entry.excess)
    worst = {entry.measure.name: entry for entry in judged}
    worst.update({entry.measure.name: entry for entry in reversed(ranked)})
    failed = [] if result.verdict == "identical" else [entry for entry in ranked if not entry.measure.passed]
    findings = [_finding(entry) for entry in failed[:_LISTED]]
    if len(failed) > _LISTED:
        findings.append(f"in all, {len(failed):,} of {len(judged):,} statistics differ.")
    notes, hints = [], []
    if runs > 1 and noisy:
        notes.append(
            f"limits come from {runs} runs of the baseline, for a false alarm in {100 * false_alarm:g}% of "
            f"comparisons over {len(judged):,} statistic{'s' * (len(judged) != 1)}."
        )
        notes += [_sensitivity(entry) for entry in worst.values()]
    elif runs > 1:
        notes.append(f"the baseline's {runs} runs hold the same values, so noise allows only for rounding.")
    if failed and not (runs > 1 and noisy):
        hints.append(
            'where rounding grows from step to step, state limits, such as {"mean": 1e-3}.'
            if runs > 1
            else 'if reruns on one card differ as much, pass them as noise= (noise="repeats" in a test).'
        )
    _warn_if_loose(judged)
    measures = [entry.measure for entry in worst.values() if entry.measure.passed or failed]
    return replace(
        result,
        measures=(*result.measures, *measures),
        findings=(*result.findings, *findings),
        notes=(*result.notes, *notes),
        hints=(*result.hints, *hints),
    )


def _finding(entry: Judged) -> str:
    observed = entry.measure.observed
    start = f"{entry.label}: {entry.change or f'a distance of {observed:.3g}'}"
    if math.isnan(observed):
        return f"{start}, which overflows."
    if entry.spread is None:
        return f"{start}."
    if not entry.spread:
        return f"{start}. It differs between targets, and is the same in every rerun of the baseline."
    return (
        f"{start}. It differs between targets by {observed / entry.spread:,.0f} times what it differs "
        "between reruns of the baseline."
    )


def _sensitivity(entry: Judged) -> str:
    between = f"differs between reruns by {figure(entry.spread)}" if entry.spread else "is the same in reruns"
    if not entry.detectable:
        return f"{entry.label} {between}; any shift would be caught."
    caught = f"a shift of {figure(entry.detectable)} would be caught {POWER:.0%} of the time"
    return f"{entry.label} {between}; {caught}."


def _warn_if_loose(judged: Sequence[Judged]) -> None:
    of_values = [entry for entry in judged if entry.of_values]
    if of_values and all((entry.measure.allowed or 0.0) >= 1 for entry in of_values):
        names = ", ".join(dict.fromkeys(entry.measure.name for entry in of_values))
        message = f"the limits on {names} are so wide that zeros would pass: add a statistic, or more reruns"
        warnings.warn(message, LooseToleranceWarning, stacklevel=2)
