"""Quick tests of small CSV and JSON files that have no options. Each is enough for a pass, and never fails one."""

import math
from typing import Any

import numpy as np

from ...formats.json_files import parse_json
from ...formats.printing import evident_types
from ...formats.tree import MAX_DEPTH
from ..close.column import compare_column
from ..defaults import has_defaults
from ..precision import epsilon_of, epsilons_of
from ..result import Comparison, Measure, lazy_pass
from .parts import CHECK

# Values that are each within this share of their own size pass, however they are grouped into columns.
_NEAR = {name: epsilons_of(name).gain * 2 / 3 * epsilon_of(name) for name in ("float32", "float64")}
_SAME_TABLES = Comparison(CHECK, "identical", "table")


def quick_pass(actual: bytes, expected: bytes, *, is_csv: bool) -> Comparison | None:
    if actual != expected and has_defaults(*_NEAR):
        return None
    if is_csv:
        return _pass_of_tables(actual, expected)
    theirs = parse_json(expected)
    gap = _largest_gap(theirs if actual == expected else parse_json(actual), theirs, 0)
    if not 0 <= gap <= _NEAR["float64"]:
        return None
    return lazy_pass(CHECK, not gap, "JSON", lambda: [Measure("largest relative gap", gap)])


def _pass_of_tables(actual: bytes, expected: bytes) -> Comparison | None:
    from ...formats.plain_tables import changed_columns, find_plain  # it imports pyarrow, which is slow

    theirs = find_plain(expected)
    if theirs and actual == expected:
        return _SAME_TABLES if theirs.has_plain_cells() else None
    ours = find_plain(actual)
    if not (ours and theirs and (changed := changed_columns(ours, theirs))):
        return None
    columns, padding = changed
    if not len(columns):
        return _SAME_TABLES
    if not (types := evident_types(columns, padding)):
        return None
    gaps = np.abs(columns[:, 0] - columns[:, 1])
    near = np.abs(columns[:, 1]) * [[_NEAR[name]] for name in types]
    far = (gaps > near).any(axis=1).nonzero()[0]
    if far.size and (gaps.max(axis=1) > 2 * near.max(axis=1)).any():
        return None  # it is likely to fail, and explaining that would be slow
    for place in far:
        result = compare_column(*columns[place], dtype=types[place])
        if not result.passed or result.notes:
            return None
    largest = gaps.item(gaps.argmax())
    return lazy_pass(CHECK, False, "table", lambda: [Measure("largest gap", largest)])


def _largest_gap(actual: Any, expected: Any, depth: int) -> float:
    """Of any two floats, relative to expected's. It is -1 if there are none, and infinite if all else is not equal."""
    kind = type(expected)
    if type(actual) is not kind or depth >= MAX_DEPTH:
        return math.inf
    if kind is float:
        gap = abs(actual - expected) / (abs(expected) or math.ulp(0))
        return gap if gap < math.inf else math.inf  # and so for NaN
    if kind is dict and actual.keys() == expected.keys():
        actual, expected = map(actual.get, expected), expected.values()
    elif kind is not list or len(actual) != len(expected):
        return -1 if actual == expected else math.inf
    return max((_largest_gap(*pair, depth + 1) for pair in zip(actual, expected, strict=True)), default=-1)
