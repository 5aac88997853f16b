"""Applies a check of two leaves to two nested outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..formats.arrays import is_plain_array
from ..formats.tree import (
    ABSENT,
    MAX_DEPTH,
    Keys,
    TooDeep,
    children,
    pairs,
    path_of,
    require_shallow,
)
from .defaults import judging_parts
from .result import Comparison, Draft, at_path, combine

_WORDS = str | bytes | None
_NUMBERS = {np.ndarray, float, int}  # the usual leaves, which are spared the tests for any other kind
LeafCheck = Callable[[Any, Any, Keys], Comparison]  # (actual, expected, the keys that lead to them)


def compare_nested(check: str, actual: Any, expected: Any, compare_leaf: LeafCheck) -> Comparison:
    """Judge every leaf. Strings and None must be equal; a difference in structure is a failing leaf."""
    if is_plain_array(actual) and is_plain_array(expected):
        return compare_leaf(actual, expected, ())
    found = [pair for pair in pairs(actual, expected) if pair.actual is not None or pair.expected is not None]
    return compare_pairs(check, found, compare_leaf)


def compare_pairs(check: str, found: Sequence[tuple[Keys, Any, Any]], compare_leaf: LeafCheck) -> Comparison:
    """Judge these leaves, each of which is its keys, `actual` and `expected`."""
    # A detector may find no boxes. That is an answer, so long as some other output has values to compare.
    others = len(found) > 1 and any(_has_values(expected) for _, _, expected in found)
    parts = []
    with judging_parts(len(found)):
        for keys, actual, expected in found:
            if others and 0 in _shape(actual) and _shape(actual) == _shape(expected):
                part = Comparison(check, "identical", subject="empty", notes=("Both are empty.",))
            elif type(actual) is type(expected) and type(actual) in _NUMBERS:
                part = compare_leaf(actual, expected, keys)
            else:
                part = _compare_pair(check, keys, actual, expected, compare_leaf)
            parts.append(at_path(part, path_of(keys)) if keys else part)
    return combine(check, parts)


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list):
        return (len(value),)
    return tuple(getattr(value, "shape", ()))


def _has_values(value: Any) -> bool:
    return not (value is ABSENT or isinstance(value, _WORDS) or 0 in _shape(value))


def _compare_pair(check: str, keys: Keys, actual: Any, expected: Any, compare_leaf: LeafCheck) -> Comparison:
    if expected is ABSENT:
        finding = "only actual has it."
    elif actual is ABSENT:
        finding = "only expected has it."
    elif isinstance(actual, _WORDS) or isinstance(expected, _WORDS):
        if type(actual) is type(expected) and actual == expected:
            return Comparison(check, "identical", subject=type(actual).__name__)
        finding = f"actual is {actual!r:.200}, expected is {expected!r:.200}."
    elif _has_named_parts(actual) or _has_named_parts(expected):
        finding = f"actual is a {type(actual).__name__}, expected is a {type(expected).__name__}."
    else:
        return compare_leaf(actual, expected, keys)  # a tuple or list that faces an array is read as one
    require_shallow((actual, expected))
    return Draft(check).fail(finding)


def _has_named_parts(value: Any) -> bool:
    return not isinstance(value, tuple | list) and children(value) is not None


def converted(value: Any, convert: Callable[[Any, Keys], Any], keys: Keys = ()) -> Any:
    """A copy of a nested output, with `convert(item, keys)` in place of each item, from the top down."""
    if len(keys) > MAX_DEPTH:
        raise TooDeep
    value = convert(value, keys)
    items = children(value)
    if items is None:
        return value
    parts = {key: converted(item, convert, (*keys, key)) for key, item in items.items()}
    if isinstance(value, tuple | list):
        return tuple(parts.values())
    return parts
