"""The statistics that `aggregates=` can name, and their values for one run's numbers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ...formats.arrays import Array
from ...suggest import did_you_mean
from ..elements import count_true, float_info, kind_of
from ..validation import require_number

StatisticLimits = dict[str, float | None]  # by the statistic's name. None leaves the limit to the noise.

NAMES = ("count", "sum", "mean", "std", "min", "max", "median", "ks")
_PERCENTILE = re.compile(r"p(100|\d\d?(\.\d+)?)")
_GRID = 1 << 16  # points of each run at which distribution functions are compared at a time


def parse_limits(
    option: str, aggregates: Any, *, noisy: bool, known: Sequence[str] = NAMES
) -> StatisticLimits:
    """Validate a name, a list of names, or a mapping from name to limit."""
    if isinstance(aggregates, str):
        aggregates = [aggregates]
    if not isinstance(aggregates, Iterable):
        raise TypeError(f'{option}={aggregates!r}: give names and limits, such as {{"mean": 1e-3}}')
    limits = dict.fromkeys(aggregates)
    if not limits:
        raise ValueError(f'{option}={aggregates!r} is empty: name a statistic, such as {{"mean": 1e-3}}')
    for name in limits:
        if not isinstance(name, str) or (name not in known and level_of(name) is None):
            unknown = f"the unknown statistic {name!r}{did_you_mean(name, known)}"
            raise ValueError(f"{option} has {unknown}: use {', '.join(known)} or p0 to p100")
        if isinstance(aggregates, Mapping) and aggregates[name] is not None:
            limits[name] = require_number(f"{option} has {name}", aggregates[name])
        elif not noisy:
            raise ValueError(
                f"{option}={aggregates!r} sets no limit for {name!r}: give one, as in {{{name!r}: 1e-3}}, "
                'or pass reruns as noise= (noise="repeats" in a test with repeats)'
            )
    return limits


def level_of(name: str) -> float | None:
    """The share of values below an order statistic; None for any other name."""
    if _PERCENTILE.fullmatch(name):
        return float(name[1:]) / 100
    return {"min": 0.0, "median": 0.5, "max": 1.0}.get(name)


class Distribution:
    """One run's finite numbers, sorted, so that no statistic depends on their order even in its last bit.

    `rounding` is the values' relative precision. Give it where that is coarser than their type's.
    """

    def __init__(self, values: Array, rounding: float = 0.0) -> None:
        dtype, flat = values.dtype, np.ma.compressed(values)
        self.rounding, self.nonfinite = rounding, 0
        if kind_of(dtype) == "f":
            self.rounding = max(rounding, float(float_info(dtype).eps))
            flat = flat.astype(np.float64, copy=False)
            self.nonfinite = flat.size - count_true(np.isfinite(flat))
        elif kind_of(dtype) not in "biu":
            raise TypeError(f"aggregates need real numbers, not {dtype.name}: compare a real part or a size")
        elif dtype != np.uint64:
            flat = flat.astype(np.int64, copy=False)
        if self.nonfinite:
            flat = flat[np.isfinite(flat)]
        self.values: Array = np.sort(flat)
        self.size = self.values.size

    def statistic(self, name: str) -> float:
        """Any statistic but `count` and `ks`. Those that are whole numbers stay Python integers, which never round."""
        level = level_of(name)
        if level is not None:
            return self.quantile(level)
        if name == "mean":
            return self.statistic("sum") / self.size
        with np.errstate(over="ignore", invalid="ignore"):
            if name == "std":
                return float(self.values.std())
            if self.values.dtype.kind == "f":
                return float(self.values.sum())
        # Each half of the bits is summed by itself, so that neither sum overflows.
        return (int((self.values >> 32).sum()) << 32) + int((self.values & 0xFFFFFFFF).sum())

    def quantile(self, level: float) -> float:
        """Interpolated between ranks, as `numpy.quantile` does."""
        rank, part = divmod(min(max(level, 0.0), 1.0) * (self.size - 1), 1)
        low: float = self.values[int(rank)].item()
        high: float = self.values[min(int(rank) + 1, self.size - 1)].item()
        if part == 0 or low == high:
            return low
        return low + part * (high - low)

    def share_up_to(self, points: Any, side: Literal["left", "right"] = "right") -> Any:
        """The distribution function. From the left, it leaves out the values that equal a point."""
        return np.searchsorted(self.values, points, side) / self.size

    def same_as(self, other: "Distribution") -> bool:
        return self.nonfinite == other.nonfinite and np.array_equal(self.values, other.values)


def ks_distances(actual: Distribution, baselines: Sequence[Distribution]) -> list[float]:
    """How far `actual`, then each baseline, lies from the baselines' average distribution function."""
    runs = [actual, *baselines]
    if len(baselines) == 1:  # this one is exact, and the baseline is its own average
        grids = (run.values[i : i + _GRID] for run in runs for i in range(0, run.size, _GRID))
        return [max(float(np.abs(actual.share_up_to(at) - runs[1].share_up_to(at)).max()) for at in grids)]
    grid = np.unique(np.concatenate([run.values[:: -(1 + run.size // _GRID)] for run in runs]))
    curves = np.array([run.share_up_to(grid) for run in runs])
    curves -= curves[1].copy()  # equal curves then average to exactly zero
    return [float(gap) for gap in np.abs(curves - curves[1:].mean(axis=0)).max(axis=1)]
