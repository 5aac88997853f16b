"""Offers an option only after it has been tried."""

import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..formats.arrays import Array
from .result import Comparison, EquivalenceError, combine

WIDEST_HINT = 0.025  # of a value's size. Under a tolerance up to this, zeros and a gain of 5% still fail
_CHANCE = 3  # standard deviations

Change = TypeVar("Change")


def with_hint(
    result: Comparison, suggestions: Iterable[tuple[str, Change]], again: Callable[[Change], Comparison]
) -> Comparison:
    """Give a failure the first of these hints with whose change the comparison passes when it is made `again`."""
    for hint, change in () if result.passed else suggestions:
        with suppress(EquivalenceError, ValueError), warnings.catch_warnings(action="ignore"):
            if again(change).passed:
                parts = [part if part.passed else replace(part, hints=(hint,)) for part in result.leaves()]
                return combine(result.check, parts)
    return result


def is_biased(actual: Array, expected: Array) -> bool:
    """Whether more values rose, or more grew in size, than chance explains. A wider limit would hide that."""
    with np.errstate(invalid="ignore"):
        rose = np.nan_to_num(np.sign(np.subtract(actual, expected, dtype=np.float64)))
        excess = max(abs(rose.sum()), abs(np.nansum(rose * np.sign(expected))))
    moved = np.count_nonzero(rose)
    return bool(excess > _CHANCE * math.sqrt(moved) or excess == moved >= 4)


def round_up(value: float) -> float:
    """The next figure of two digits, with a little to spare."""
    return float(f"{value * 1.06:.1e}")
