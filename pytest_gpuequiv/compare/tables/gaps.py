"""Measures how the paired cells of a column differ."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables.buffers import Array, arrow_array, values_of
from ...formats.tables.delimited import thread_count
from .columns import is_number, numbers
from .keys import Match
from .plan import Plan
from .tolerance import Rule, rule_for
from .where import select_rows

_BLOCK = 1 << 16  # pairs at a time, so that they stay in cache
_COARSE = 1e-3
_LONG_INTEGER = 2**52  # below this, a float64 holds any two integers and their difference


@dataclass
class Gaps:
    """How one column differs. `worst` is a pair's place in the match, if any pair differs."""

    name: str
    rule: Rule = field(default_factory=Rule)
    same: bool = True  # in every pair, selected or not
    failures: int = 0
    worst: int | None = None
    excess: float = 0.0  # the worst gap over what it was allowed
    gap: float = 0.0
    allowed: float = 0.0
    largest_gap: float = 0.0  # among the failures
    coarse_drift: int = 0  # pairs that rose, less those that fell, by a printed digit that is large for them

    def add(self, pairs: Array, gaps: Array, allowed: Array) -> None:
        """Take in pairs that differ. NaN or infinity against anything else never passes."""
        gaps = np.where(np.isnan(gaps), np.inf, gaps)
        allowed = np.where(np.isinf(gaps), 0.0, allowed)
        failed = gaps > allowed
        self.failures += int(np.count_nonzero(failed))
        self.largest_gap = max(self.largest_gap, float(gaps.max(where=failed, initial=0.0)))
        with np.errstate(divide="ignore", over="ignore"):
            excess = gaps / allowed
        top = int(np.where(excess == excess.max(), gaps, -1.0).argmax())
        if (excess[top], gaps[top]) > (self.excess, self.gap):
            self.worst, self.excess = int(pairs[top]), float(excess[top])
            self.gap, self.allowed = float(gaps[top]), float(allowed[top])


def selected_pairs(actual: pa.Table, expected: pa.Table, match: Match, plan: Plan) -> Array | None:
    """A pair counts if `where` selects either of its rows."""
    ours, theirs = select_rows(actual, plan.where), select_rows(expected, plan.where)
    if ours is None or theirs is None:
        return None
    either: Array = _take(ours, match.actual) | _take(theirs, match.expected)
    return either


def column_gaps(
    actual: pa.Table,
    expected: pa.Table,
    names: Sequence[str],
    match: Match,
    plan: Plan,
    selected: Array | None,
) -> list[Gaps]:
    def measure(name: str) -> Gaps:
        find_rule = partial(rule_for, name, (actual.field(name), expected.field(name)), plan)
        return _gaps(name, actual[name], expected[name], match, selected, find_rule)

    with ThreadPoolExecutor(thread_count(4)) as pool:  # each thread holds copies of two columns
        return list(pool.map(measure, names))


def same_values(actual: pa.ChunkedArray, expected: pa.ChunkedArray, match: Match) -> bool:
    return _gaps("", actual, expected, match, np.zeros(match.size, bool), lambda _: Rule()).same


def _take(values: Array, index: Array | None, part: slice = slice(None)) -> Array:
    return values[part] if index is None else values.take(index[part])


def _gaps(
    name: str,
    actual: pa.ChunkedArray,
    expected: pa.ChunkedArray,
    match: Match,
    selected: Array | None,
    find_rule: Callable[[tuple[Array, Array]], Rule],
) -> Gaps:
    result = Gaps(name)
    if is_number(expected.type):
        with np.errstate(all="ignore"):
            _add_numbers(
                result, _Side(actual, match.actual), _Side(expected, match.expected), selected, find_rule
            )
    elif expected.type != pa.null():
        ours = actual if match.actual is None else actual.take(arrow_array(match.actual))
        theirs = expected if match.expected is None else expected.take(arrow_array(match.expected))
        unequal = values_of(pc.not_equal(ours, theirs)) | values_of(pc.xor(ours.is_null(), theirs.is_null()))
        result.same = not unequal.any()
        pairs = np.flatnonzero(unequal if selected is None else unequal & selected)
        if pairs.size:
            result.add(pairs, np.full(pairs.size, np.inf), np.zeros(pairs.size))
    return result


class _Side:
    """One table's column of numbers, read in the order of the pairs."""

    def __init__(self, column: pa.ChunkedArray, index: Array | None) -> None:
        self.values, self.missing = numbers(column)
        self.index = index
        self.pairs = self.values.size if index is None else index.size

    def has_long_integers(self) -> bool:
        if self.values.dtype.kind == "f" or not self.values.size:
            return False
        return max(-int(self.values.min()), int(self.values.max())) >= _LONG_INTEGER

    def empty(self, part: slice) -> Array | bool:
        return self.missing is not None and _take(self.missing, self.index, part)

    def block(self, part: slice, dtype: type | None) -> Array:
        """As they are, or as floats with NaN in the empty cells."""
        values = _take(self.values, self.index, part)
        return values if dtype is None else np.where(self.empty(part), np.nan, values.astype(dtype))


def _add_numbers(
    result: Gaps,
    ours: _Side,
    theirs: _Side,
    selected: Array | None,
    find_rule: Callable[[tuple[Array, Array]], Rule],
) -> None:
    wide = np.longdouble if ours.has_long_integers() or theirs.has_long_integers() else np.float64
    alike = ours.values.dtype == theirs.values.dtype and ours.missing is None and theirs.missing is None
    rule = None
    for start in range(0, ours.pairs, _BLOCK):
        part = slice(start, start + _BLOCK)
        a, b = (side.block(part, None if alike else wide) for side in (ours, theirs))
        pairs = np.flatnonzero(a != b)
        pairs = pairs[~(np.isnan(a[pairs]) & np.isnan(b[pairs]))]
        if pairs.size or np.any(ours.empty(part) != theirs.empty(part)):
            result.same = False
        pairs = pairs if selected is None else pairs[selected[part][pairs]]
        if pairs.size:
            result.rule = rule = rule or find_rule((ours.values, theirs.values))
            a, b = a[pairs].astype(wide, copy=False), b[pairs].astype(wide, copy=False)
            gaps = np.abs(a - b)
            result.add(pairs + start, gaps, rule.allowed(a, b))
            coarse = gaps > rule.atol + max(rule.rtol, _COARSE) * np.abs(b)
            result.coarse_drift += int(np.sign(a - b)[coarse].sum())
