"""Passes Python's own numbers without making arrays of them. Whatever does not pass here gets the full check."""

import contextvars
import sys
from types import NoneType
from typing import Any

from ...formats.tree import pairs
from .. import defaults
from ..nested import LeafCheck, compare_pairs
from ..precision import lone_tolerance
from ..result import Comparison, Measure, lazy_parts, lazy_pass
from .policy import CHECK

_LONE, _TINY = lone_tolerance("float64"), sys.float_info.min
_EXACT_TYPES = {int, bool, str}


def lone_pass(actual: float, expected: float) -> Comparison | None:
    error = _error(actual, expected)
    if not error <= _LONE or defaults.has_defaults("float64"):
        return None
    return lazy_pass(CHECK, actual == expected, "float64, scalar", lambda: [Measure("rel L2", error, _LONE)])


def _error(actual: float, expected: float) -> float:
    return abs(actual - expected) / max(abs(expected), _TINY)


def scalars_pass(actual: Any, expected: Any, compare_leaf: LeafCheck) -> Comparison | None:
    """A pass of two nested outputs that hold only numbers and text. The options are the default ones.

    Its parts are made when they are first read. Thousands of them would set off the garbage collector, which
    ignores the plain tuples that are kept here.
    """
    found, identical = [], True
    for keys, ours, theirs in pairs(actual, expected):
        kind = type(ours)
        if kind is not type(theirs) or not keys:
            return None
        if kind is NoneType:
            continue
        if kind is float and _error(ours, theirs) <= _LONE:
            identical = identical and ours == theirs
        elif kind not in _EXACT_TYPES or ours != theirs:
            return None
        found.append((keys, ours, theirs))
    if not found or defaults.has_defaults("float64", "int64", "uint64", "bool"):
        return None
    context = contextvars.copy_context()  # other limits may be in force by then
    return lazy_parts(
        CHECK, identical, lambda: context.copy().run(compare_pairs, CHECK, found, compare_leaf).parts
    )
