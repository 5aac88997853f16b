"""Where one more run of the baseline would put a statistic: prediction intervals from its reruns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .samples import Sample, level_of

# For one comparison. A test judges every repeat of every target, and should stay under 1% as a whole.
FALSE_ALARM = 1e-3
POWER = 0.95  # the chance of catching a shift that a report calls detectable

_COUNT_SPREAD = 0.5  # the least standard deviation believed of a count that can vary
_TAIL = 10  # a quantile with fewer values beyond it is an extreme, and far from normal
_TAIL_CAUTION = 10  # what an extreme's false-alarm rate is divided by
ROUNDING_STEPS = 4  # how far rounding alone may move each value


@dataclass(frozen=True)
class Interval:
    """One more run lies within `reach` of the reruns' mean. `spread` is their standard deviation."""

    reach: float
    spread: float
    margin: float  # a true shift this far past a limit is caught with probability POWER


@lru_cache(maxsize=256)
def _factor(runs: int, alpha: float) -> float:
    """The half-width of a two-sided prediction interval, in sample standard deviations."""
    from scipy.special import stdtrit  # a fifth of the import time of scipy.stats

    return -float(stdtrit(runs - 1, alpha / 2)) * math.sqrt(1 + 1 / runs)


def _deviation(values: Sequence[float]) -> float:
    offsets = [value - values[0] for value in values]
    mean = sum(offsets) / len(offsets)
    return math.hypot(*(offset - mean for offset in offsets)) / math.sqrt(len(values) - 1)


def _interval(runs: int, spread: float, alpha: float, *, unseen: float = 0.0, least: float = 0.0) -> Interval:
    """`unseen` is a standard deviation too small for a few reruns to show; `least`, a floor on the reach."""
    believed = math.hypot(spread, unseen)
    reach = max(_factor(runs, alpha) * believed, least)
    return Interval(reach, spread, _factor(runs, 2 * (1 - POWER)) * believed)


def count_interval(counts: Sequence[float], alpha: float, *, can_vary: bool, unit: float = 1.0) -> Interval:
    """For a count, or a share with `unit` for one row. One that no rerun changed may still `can_vary`."""
    spread = _deviation(counts)
    return _interval(len(counts), spread, alpha, unseen=_COUNT_SPREAD * unit if can_vary or spread else 0.0)


def ks_interval(distances: Sequence[float], size: int, alpha: float) -> Interval:
    """From each rerun's distance to their average. Exact if runs differ by a shift; cautious otherwise."""
    spread = math.hypot(*distances) / math.sqrt(len(distances) - 1)
    return _interval(len(distances), spread, alpha, unseen=_COUNT_SPREAD / size if spread else 0.0)


def value_interval(
    name: str, values: Sequence[float], baselines: Sequence[Sample], alpha: float, *, noisy: bool
) -> Interval:
    """For a moment or a quantile, which took `values`. `noisy` says that the reruns differ at all."""
    first, level = baselines[0], level_of(name)
    runs, spread = len(values), _deviation(values)
    rounding = ROUNDING_STEPS * first.rounding
    if level is None:
        rows = first.size if name == "sum" else 1
        unseen = _COUNT_SPREAD * _typical_gap(first) * rows / first.size if noisy else 0.0
        return _interval(runs, spread, alpha, unseen=unseen, least=rounding * first.magnitude * rows)
    least, unseen = rounding * abs(values[0]), 0.0
    if noisy:
        if min(level, 1 - level) * first.size < _TAIL:
            alpha /= _TAIL_CAUTION
            unseen = _COUNT_SPREAD * max(_tail_gap(sample, upper=level > 0.5) for sample in baselines)
        least += _rank_reach(level, values, baselines, alpha)
    return _interval(runs, spread, alpha, unseen=unseen, least=least)


def _rank_reach(level: float, values: Sequence[float], baselines: Sequence[Sample], alpha: float) -> float:
    """How far a quantile moves when its rank moves as much as ranks do between reruns (Woodruff's method).

    Tied values can hold a median still in every rerun while the share of values below it wanders. This
    allows the step to the next value if that share comes near enough, and no step if it does not.
    """
    middle = sorted(values)[len(values) // 2]
    slack = max(
        count_interval(
            [float(sample.share_up_to(middle, inclusive=inclusive)) for sample in baselines],
            alpha,
            can_vary=True,
            unit=1 / baselines[0].size,
        ).reach
        for inclusive in (False, True)
    )
    ends = [[sample.quantile(level + sign * slack) for sample in baselines] for sign in (-1, 1)]
    return max(abs(shift_from_mean(sorted(end)[len(end) // 2], values)) for end in ends)


def shift_from_mean(value: float, values: Sequence[float]) -> float:
    """`value` minus the mean of `values`, without rounding large integers first."""
    return sum(value - other for other in values) / len(values)


def _typical_gap(sample: Sample) -> float:
    """The median distance between neighbouring distinct values: the least that one row changes by."""
    with np.errstate(over="ignore"):
        gaps = np.diff(sample.values.astype(np.float64, copy=False))
    gaps = gaps[gaps > 0]
    return float(np.quantile(gaps, 0.5, method="lower")) if gaps.size else 0.0


def _tail_gap(sample: Sample, *, upper: bool) -> float:
    """The distance from an extreme to the next distinct value; 0 if so many share it that it is a cap."""
    tail = (sample.values[: -_TAIL - 1 : -1] if upper else sample.values[:_TAIL]).tolist()
    return next((abs(value - tail[0]) for value in tail if value != tail[0]), 0.0)
