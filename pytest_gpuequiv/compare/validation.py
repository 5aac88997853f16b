"""Checks of the options that the comparisons take. Each error quotes `name=value` and says what to give."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from ..suggest import did_you_mean


def require_number(name: str, value: Any) -> float:
    """A tolerance or a limit: finite, and not negative."""
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):  # the first is far quicker
        raise TypeError(f"{name}={value!r}: give a number")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name}={value!r}: give a finite number, 0 or more")
    return float(value)


def require_integer(name: str, value: Any, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name}={value!r} must be an integer")
    if int(value) < least:
        raise ValueError(f"{name}={value!r} must be at least {least}")
    return int(value)


def require_flag(name: str, value: Any) -> None:
    if type(value).__name__ not in ("bool", "bool_"):  # NumPy's too, which this module must not import
        raise TypeError(f"{name}={value!r} must be True or False")


def require_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if value not in choices:
        guess = did_you_mean(value, filter(None, choices))
        raise ValueError(f"{name}={value!r}{guess}: choose from {', '.join(map(repr, choices))}")
