"""The pieces of which the checks build their sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..formats.arrays import is_extended
from .elements import builtin
from .result import figure

NOTHING = "nothing was compared"  # how every check starts its finding about an output with no values

_LONGEST_SHOWN = 1024  # bits of an integer that is printed in full: about four lines


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "4,096 rows"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def some_of(examples: Sequence[str], total: int) -> str:
    """The examples, and how many of `total` they leave out."""
    if total > len(examples):
        examples = [*examples, f"and {total - len(examples):,} more"]
    return "; ".join(examples)


def show(value: Any) -> str:
    """An element, with enough digits to tell it from its neighbours."""
    if isinstance(value, str):
        return repr(str(value))
    if isinstance(value, np.generic) and is_extended(value.dtype):
        value = builtin(np.asarray(value))[()]
    if isinstance(value, np.longdouble) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and value.bit_length() > _LONGEST_SHOWN:
        return figure(value)
    return str(value)


def place(flat: int, shape: tuple[int, ...]) -> str:
    """A position in C order as the user would index it: "[3, 17]". A scalar has none."""
    if not shape:
        return ""
    return str([int(part) for part in np.unravel_index(flat, shape)])
