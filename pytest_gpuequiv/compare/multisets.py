"""Pairs the members of two multisets of numbers, exactly or within a tolerance."""

import math
import numbers
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formats.arrays import Array
from .result import LooseToleranceWarning
from .slabs import common, equal


@dataclass(frozen=True)
class Tolerance:
    """`|actual - expected| <= atol + rtol * |expected|`. NaN and infinities meet only themselves."""

    rtol: float = 0.0
    atol: float = 0.0

    def __post_init__(self) -> None:
        for name, limit in (("rtol", 1), ("atol", math.inf)):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, numbers.Real):
                raise TypeError(f"{name}={value!r} must be a number")
            if not 0 <= float(value) < limit:
                raise ValueError(f"{name}={value!r} must be at least 0 and less than {limit}")
            object.__setattr__(self, name, float(value))

    def __bool__(self) -> bool:
        return bool(self.rtol or self.atol)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in vars(self).items() if value)

    def comparable(self, actual: Array, expected: Array) -> tuple[Array, Array]:
        """Both arrays in one type, in which `bounds` loses nothing."""
        actual, expected = common(actual, expected)
        if not self:
            return actual, expected
        huge = actual.dtype.kind in "iu" and any(
            (np.abs(x * 1.0) > 2.0**52).any() for x in (actual, expected)
        )
        wide = np.result_type(actual, np.longdouble if huge else np.float64)
        with np.errstate(invalid="ignore"):
            return actual.astype(wide, copy=False), expected.astype(wide, copy=False)

    def bounds(self, expected: Array) -> tuple[Array, Array]:
        """The least and greatest value that may stand for each of `expected`. Both rise with it."""
        if not self:
            return expected, expected
        top = np.finfo(expected.dtype).max
        with np.errstate(over="ignore", invalid="ignore"):
            near, far = expected * (1 - self.rtol), expected * (1 + self.rtol)
            low = np.maximum(np.minimum(near, far) - self.atol, -top)
            high = np.minimum(np.maximum(near, far) + self.atol, top)
        finite = np.isfinite(expected)
        return np.where(finite, low, expected), np.where(finite, high, expected)

    def close(self, actual: Array, expected: Array) -> Array:
        if not self:
            return equal(actual, expected)
        actual, expected = self.comparable(actual, expected)
        low, high = self.bounds(expected)
        return np.asarray(((low <= actual) & (actual <= high)) | (np.isnan(actual) & np.isnan(expected)))

    def admits_zeros(self, expected: Array) -> bool:
        """Whether zeros could stand for every finite value."""
        expected, _ = self.comparable(expected, expected)
        finite = expected[np.isfinite(expected)]
        return bool((np.abs(finite) * (1 - self.rtol) <= self.atol).all())

    def warn_loose(self) -> None:
        message = f"with {self}, an output of zeros would have passed: lower atol"
        warnings.warn(message, LooseToleranceWarning, stacklevel=3)


def match_sorted(points: Array, low: Array, high: Array) -> Array:
    """A largest matching of intervals to points. All three arrays must be sorted.

    Returns each interval's point, or -1. Giving each interval in turn its lowest free point is optimal.
    """
    first, stop = np.searchsorted(points, low, "left"), np.searchsorted(points, high, "right")
    # Each turn maps the lowest free point p to min(max(p, first) + 1, stop). Less the turn's number, that is
    # a clamp, and clamps compose into a clamp: so the loop is a prefix scan.
    turn = np.arange(len(low))
    ceiling = stop - turn - 1
    floor = np.minimum(first - turn, ceiling)
    step = 1
    while step < len(low) and (floor[step:] != ceiling[step:]).any():
        later = floor[step:], ceiling[step:]
        floor[step:], ceiling[step:] = np.clip(floor[:-step], *later), np.clip(ceiling[:-step], *later)
        step *= 2
    free = np.concatenate([[0], np.clip(0, floor, ceiling) + turn + 1])[:-1]
    taken = np.maximum(free, first)
    return np.where(taken < stop, taken, -1)


def unmatched(partners: Array, points: int) -> tuple[Array, Array]:
    """Masks of the points and of the intervals that `match_sorted` left alone."""
    alone: Any = np.ones(points, bool)
    alone[partners[partners >= 0]] = False
    return alone, partners < 0
