"""The one noise model: from a few reruns of the baseline, a bound that one more run will stay within.

It assumes that runs differ by normal errors. A figure is then one of two kinds:

- A distance from `expected`, such as an L2 error. `distance_bound` serves arrays that are paired element by element.
- A statistic of one run, such as a mean or a count. Its `Interval` serves `aggregates=` and tables.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..wording import counted
from .distribution import Distribution, level_of

DISTANCE_FALSE_ALARM = 0.01  # for one comparison of arrays
FALSE_ALARM = 1e-3  # for one comparison of statistics: a test makes about ten, and should stay under 1%
POWER = 0.95  # the chance of catching a shift that a report calls detectable
MIN_RERUNS = 2  # besides `expected`, for a statistic: with one, the interval is 780 deviations wide
ROUNDING_STEPS = 4  # how far rounding alone may move each value

_DISTANCES = 5  # the measures of an array, which share its false-alarm rate
_MOST_FREEDOM = 8.0  # the errors of a race are correlated, however many elements show them
_COUNT_SPREAD = 0.5  # the least standard deviation believed of a count that can vary
_TAIL = 10  # a quantile with fewer values beyond it is an extreme, and far from normal
_TAIL_CAUTION = 10  # what an extreme's false-alarm rate is divided by


class RoundingReruns(list[Any]):
    """A function's output, and then its outputs with the inputs moved by a last bit.

    Their noise is their distance from the first, whatever `expected` is. `own_of` names the target that made
    them, if it is itself being judged. They are `unasked` if they were made because the fixed limits were missed.
    """

    def __init__(self, outputs: Sequence[Any], own_of: str = "", *, unasked: bool = False) -> None:
        super().__init__(outputs)
        self.own_of = own_of
        self.unasked = unasked


def rerun_list(noise: Any) -> list[Any]:
    """The option `noise=`, validated."""
    if noise is None:
        return []
    if isinstance(noise, str) and noise == "rounding":
        raise TypeError(
            'noise="rounding" needs the function: give it to assert_equivalent, or give this check '
            "noise=rounding_reruns(function, *args)"
        )
    if isinstance(noise, str) and noise == "repeats":
        raise TypeError('noise="repeats" works only in assert_equivalent: give this check a list of reruns')
    if not isinstance(noise, list | tuple):
        raise TypeError(f"noise={noise!r:.80}: give a list of reruns of expected")
    return noise if isinstance(noise, RoundingReruns) else list(noise)


def like(noise: Sequence[Any], parts: list[Any]) -> list[Any]:
    """`parts`, one from each of the reruns, as the same kind of noise."""
    if isinstance(noise, RoundingReruns):
        return RoundingReruns(parts, noise.own_of, unasked=noise.unasked)
    return parts


def require_enough_reruns(count: int) -> None:
    if count < MIN_RERUNS:
        raise ValueError(
            f"noise= holds {count or 'no'} rerun: limits need at least {MIN_RERUNS} besides expected, and 5 make "
            f"them far tighter. In a test, use repeats={MIN_RERUNS + 1} or more"
        )


def distance_bound(seen: Sequence[float], freedom: float) -> float:
    """What one more rerun's distance will stay under, if each is the RMS of `freedom` normal errors.

    The ratio of its square to the mean square of `seen` then has an F distribution.
    """
    top = max(seen)
    if not 0 < top < math.inf:
        return 0.0
    import statistics

    from scipy.special import fdtri

    shares = [distance / top for distance in seen]
    freedom = min(freedom, _MOST_FREEDOM)
    if min(shares) < 1:  # distances that scatter widely have few degrees of freedom
        freedom = min(freedom, statistics.fmean(shares) ** 2 / (2 * statistics.variance(shares)))
    freedom = max(freedom, 1.0)
    ratio = float(fdtri(freedom, freedom * len(seen), 1 - DISTANCE_FALSE_ALARM / _DISTANCES))
    return top * math.sqrt(ratio * statistics.fmean(share * share for share in shares))


def distance_note(reruns: int) -> str:
    """What a report says of limits that came from `distance_bound`."""
    return (
        f"The limits cover the noise of {counted(reruns, 'rerun')}, at a false-alarm rate of about "
        f"{DISTANCE_FALSE_ALARM:.0%} if that noise is normal."
    )


class Interval(NamedTuple):
    """A prediction interval for one statistic. Without reruns it is all zero."""

    reach: float = 0.0  # one more run lies this near to the runs' mean
    spread: float = 0.0  # their standard deviation
    margin: float = 0.0  # a true shift this far past a limit is caught with probability POWER


def count_interval(counts: Sequence[float], alpha: float, *, can_vary: bool, unit: float = 1.0) -> Interval:
    """For a count, or a share with `unit` for one row. One that no rerun changed may still `can_vary`."""
    if len(counts) == 1 or not (can_vary or _deviation(counts)):
        return Interval()
    return _interval(len(counts), _deviation(counts), alpha, unseen=_COUNT_SPREAD * unit)


def ks_interval(distances: Sequence[float], size: int, alpha: float) -> Interval:
    """From each run's distance to their average. Exact if runs differ by a shift; cautious otherwise."""
    if not any(distances):
        return Interval()
    spread = math.hypot(*distances) / math.sqrt(len(distances) - 1)
    return _interval(len(distances), spread, alpha, unseen=_COUNT_SPREAD / size)


def value_interval(
    name: str, values: Sequence[float], baselines: Sequence[Distribution], alpha: float, *, noisy: bool
) -> Interval:
    """For a moment or a quantile, which took `values`. `noisy` says that the reruns differ at all."""
    if len(values) == 1:
        return Interval()
    first, level, unseen = baselines[0], level_of(name), 0.0
    if level is None:
        rows = first.size if name == "sum" else 1
        magnitude = float(np.abs(first.values / first.size).sum())
        least = ROUNDING_STEPS * first.rounding * magnitude * rows
        if noisy:
            unseen = _COUNT_SPREAD * _typical_gap(first) * rows / first.size
    else:
        least = ROUNDING_STEPS * first.rounding * abs(values[0])
        if noisy and min(level, 1 - level) * first.size < _TAIL:
            alpha /= _TAIL_CAUTION
            unseen = _COUNT_SPREAD * max(_tail_gap(run, level) for run in baselines)
        if noisy:
            least += _rank_reach(level, values, baselines, alpha)
    return _interval(len(values), _deviation(values), alpha, unseen=unseen, least=least)


def shift_from_mean(value: float, values: Sequence[float]) -> float:
    """`value` minus the mean of `values`, without rounding large integers first."""
    return sum(value - other for other in values) / len(values)


def _deviation(values: Sequence[float]) -> float:
    return math.hypot(*(shift_from_mean(value, values) for value in values)) / math.sqrt(len(values) - 1)


def _interval(runs: int, spread: float, alpha: float, *, unseen: float, least: float = 0.0) -> Interval:
    """`unseen` is a standard deviation too small for a few reruns to show; `least`, a floor on the reach."""
    believed = math.hypot(spread, unseen)
    reach = max(_half_width(runs, alpha) * believed, least)
    return Interval(reach, spread, _half_width(runs, 2 * (1 - POWER)) * believed)


@lru_cache(maxsize=256)
def _half_width(runs: int, alpha: float) -> float:
    """Of a two-sided prediction interval, in sample standard deviations."""
    from scipy.special import stdtrit  # a fifth of the import time of scipy.stats

    return -float(stdtrit(runs - 1, alpha / 2)) * math.sqrt(1 + 1 / runs)


def _rank_reach(level: float, values: Sequence[float], runs: Sequence[Distribution], alpha: float) -> float:
    """How far a quantile moves when its rank moves as much as ranks do between reruns (Woodruff's method).

    Tied values can hold a median still in every rerun while the share of values below it wanders. This
    allows the step to the next value if that share comes near enough, and no step if it does not.
    """
    import statistics  # a slow import

    middle, slack = statistics.median_high(values), 0.0
    for side in ("left", "right"):
        shares = [float(run.share_up_to(middle, side)) for run in runs]
        slack = max(slack, count_interval(shares, alpha, can_vary=True, unit=1 / runs[0].size).reach)
    ends = [statistics.median_high(run.quantile(level + step) for run in runs) for step in (-slack, slack)]
    return max(abs(shift_from_mean(end, values)) for end in ends)


def _typical_gap(run: Distribution) -> float:
    """The median distance between neighbouring distinct values: the least that one row changes by."""
    with np.errstate(over="ignore"):
        gaps = np.diff(run.values.astype(np.float64, copy=False))
    if not gaps.any():
        return 0.0
    return float(np.quantile(gaps[gaps > 0], 0.5, method="lower"))


def _tail_gap(run: Distribution, level: float) -> float:
    """The distance from an extreme to the next distinct value; 0 if so many share it that it is a cap."""
    tail = run.values[:_TAIL].tolist()
    if level > 0.5:
        tail = run.values[::-1][:_TAIL].tolist()
    return next((abs(value - tail[0]) for value in tail if value != tail[0]), 0.0)
