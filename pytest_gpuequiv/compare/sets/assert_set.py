"""`assert_set_equal`: finds the members of each output, and reports those that have no partner."""

import math
import numbers
from collections.abc import Set
from typing import Any

import numpy as np

from ...formats.arrays import Array, describe
from ...formats.tree import Keys, children, follow
from ..elements import (
    NUMBER_KINDS,
    Tolerance,
    equal,
    finite_peak,
    from_python,
    has_content,
    kind_of,
    read,
    sliceable,
)
from ..nested import compare_nested, converted
from ..registry import register_check
from ..result import Comparison, Draft, Measure, at, combine, warn_loose
from ..suggestions import with_hint
from ..validation import require_integer
from ..wording import counted, place, show, some_of
from .matching import all_close, unmatched_rows

_CHECK = "assert_set_equal"
_EXACT = Tolerance()
_EXAMPLES = 3  # members that a finding names
_SHOWN_ITEMS = 8  # of one member
_FEWEST_VALUES = 20  # so many distinct ones do not all stay in their columns by chance
_ALL_MATCHED = Measure("only in actual", 0, 0), Measure("only in expected", 0, 0)
_RTOLS = 1e-12, 1e-6, 1e-4  # those that a hint may offer
_ROUNDING = "if the members were computed with rounding, rtol={:g} would pass."
_TORN_ROWS = (
    "the elements match, but the rows do not. If each row is one member, as a pair is, pass axis=0; "
    "if it is not, flatten both sides."
)
_OTHER_ORDERS = (
    "outputs of one length match only separately, each in a different order. If their rows belong together, "
    "values are attached to the wrong rows; if they do not, check each output by itself."
)
_FREE_IN_EACH_ROW = (
    "each row along that axis has the same members in another order, but axis={axis} moves whole slices. "
    "If the order within each row is free, sort both sides along it."
)


@register_check
def assert_set_equal(
    actual: Any, expected: Any, *, axis: Any = None, rtol: float = 0.0, atol: float = 0.0
) -> Comparison:
    """Assert that two outputs have the same members in any order. Repeats count.

    Args:
        actual: an array, list or set of numbers or text; or dicts, tuples and dataclasses of these.
        expected: the reference, nested in the same way.
        axis: the axis whose order is free: with 0, the members are rows. With None they are the elements,
            or the tuples of a list or set. For nested outputs it may be nested like them.
        rtol: members must pair one to one, each number within `atol + rtol * abs(expected)`.
        atol: see `rtol`.

    Returns:
        A `Comparison` that is "identical" for equal members in the same order, and "close" for any other pass.

    Raises:
        EquivalenceError: if a member has no partner, or if both sides are empty or all NaN.
        TypeError: if an option has the wrong type, or a side is a table or mixes text and numbers.
        ValueError: if an option is out of range, or the tolerance leaves too many pairings to try.

    Example:
        >>> assert_set_equal([[3, 4], [1, 2]], [[1, 2], [3, 4]], axis=0).verdict
        'close'
    """
    __tracebackhide__ = True
    tolerance = Tolerance(rtol, atol)
    matched: list[tuple[Array, Array]] = []

    def gather(value: Any, keys: Keys) -> Any:
        return _as_array_of_members(value, follow(axis, keys))

    def compare_leaf(ours: Any, theirs: Any, keys: Keys) -> Comparison:
        return _compare_leaf(ours, theirs, follow(axis, keys), tolerance, matched)

    if type(actual) is type(expected) is np.ndarray:  # there is nothing to walk
        return _compare_leaf(actual, expected, axis, tolerance, matched).checked()
    actual, expected = converted(actual, gather), converted(expected, gather)
    comparison = compare_nested(_CHECK, actual, expected, compare_leaf).checked()
    for length in {len(ours) for ours, _ in matched} if comparison.verdict == "close" else ():
        parallel = [pair for pair in matched if len(pair[0]) == length]
        if len(parallel) > 1 and (torn := _judge_parallel(parallel, tolerance)):
            comparison = combine(_CHECK, [*comparison.leaves(), torn]).checked()
    return comparison


def _judge_parallel(parallel: list[tuple[Array, Array]], tolerance: Tolerance) -> Comparison | None:
    """Judge outputs of one length, which each match by themselves. Return None if one order matches them all."""
    outputs = [np.stack(pair) for pair in parallel]  # each of (side, member, item)
    for index, both in enumerate(outputs):
        if both.dtype.kind not in NUMBER_KINDS:
            outputs[index] = np.unique(both, return_inverse=True)[1].reshape(both.shape)
    ours, theirs = np.concatenate(outputs, axis=2)
    torn = _count_unmatched(ours, theirs, tolerance)
    if not torn:
        return None
    # Outputs in free orders would not move nine rows in ten together, unless values repeat so much that they
    # match by chance. Giving the first output's members to other rows shows how many do.
    moved = int((~tolerance.close(ours, theirs)).any(axis=1).sum())
    mixed = np.hstack([np.roll(outputs[0][0], len(ours) // 2, axis=0), *(both[0] for both in outputs[1:])])
    draft = Draft(_CHECK, f"{len(outputs)} outputs of {len(ours):,} members")
    if 10 * torn <= min(moved, _count_unmatched(mixed, theirs, tolerance)):
        return draft.fail(
            f"these outputs were reordered together, but for {torn:,} rows that were torn apart."
        )
    warn_loose(_OTHER_ORDERS)
    draft.notes.append(_OTHER_ORDERS)
    return draft.finish()


def _count_unmatched(ours: Array, theirs: Array, tolerance: Tolerance) -> int:
    return unmatched_rows(*tolerance.comparable(ours, theirs), tolerance)[0].size


class _Records(np.ndarray[Any, Any]):
    """Tuples that were members of a list or a set, and so must stay whole."""


def _as_array_of_members(value: Any, axis: Any) -> Any:
    """A plain collection of members as an array, so that it is not compared position by position."""
    if isinstance(value, Set):
        value = list(value)
    if not isinstance(value, list | tuple):
        return value
    if _all_scalars(value):
        return from_python(value)
    has_axis, is_list = axis is not None and children(axis) is None, isinstance(value, list)
    shapes = {tuple(getattr(item, "shape", ())) for item in value}
    if has_axis and is_list and len(shapes) == 1 and len(shapes.pop()) == 1:  # vectors of one length
        return from_python(value)
    holds_rows = (has_axis or is_list) and all(isinstance(item, list | tuple) for item in value)
    if holds_rows and len({len(row) for row in value}) == 1:
        items = [item for row in value for item in row]
        if _all_scalars(items):
            return from_python(value).view(_Records if isinstance(value[0], tuple) else np.ndarray)
        if all(_all_scalars([item]) for item in items):
            raise TypeError(f"rows such as {value[0]!r:.80} mix text and numbers: use assert_tables_close")
    return tuple(value)  # a nested output, even if it is a list of matrices


def _all_scalars(items: Any) -> bool:
    """Whether these are all numbers, or all text."""
    if any(all(isinstance(item, kind) for item in items) for kind in (int | float, str, bytes)):
        return True
    return all(
        isinstance(item, numbers.Number) or (getattr(item, "shape", None) == () and not isinstance(item, str))
        for item in items
    )


def _compare_leaf(
    actual: Any, expected: Any, axis: Any, tolerance: Tolerance, matched: list[tuple[Array, Array]]
) -> Comparison:
    """If the members match, it adds both sides' to `matched`."""
    if hasattr(actual, "columns") or hasattr(expected, "columns"):
        raise TypeError("a table is not an array: use assert_tables_close, or pass a matrix with axis=0")
    if axis is None and (isinstance(actual, _Records) or isinstance(expected, _Records)):
        axis = 0
    actual, expected = read(sliceable(actual)), read(sliceable(expected))
    if not expected.ndim:
        axis = None  # a scalar beside the rows, such as their count
    draft = Draft(_CHECK, describe(actual.dtype, actual.shape))
    kinds = {_kind(side) for side in (actual, expected) if side.size}
    if not kinds:
        return draft.fail("nothing was compared: both sides are empty.")
    if len(kinds) > 1:
        return draft.fail(
            f"the types differ: actual is {actual.dtype.name}, expected is {expected.dtype.name}."
        )
    if axis is not None and not _same_member_shape(actual.shape, expected.shape, axis):
        shapes = f"actual is {actual.shape}, expected is {expected.shape}"
        return draft.fail(f"the shapes differ off axis {axis}: {shapes}.")
    if kinds != {"number"}:
        tolerance = _EXACT

    sides = _Members("actual", actual, axis), _Members("expected", expected, axis)
    ours, theirs = tolerance.comparable(sides[0].matrix, sides[1].matrix)
    extra, missing = unmatched_rows(ours, theirs, tolerance)
    if not (extra.size or missing.size or has_content(theirs)):
        return draft.fail("nothing was compared: both sides are all NaN or masked.")
    if extra.size or missing.size:
        draft.count("only in actual", extra.size)
        draft.count("only in expected", missing.size)
        _explain(draft, sides, extra, missing, tolerance)
        if axis is not None and actual.ndim > 1 and _sorted_alike(actual, expected, axis, tolerance):
            draft.findings.append(_FREE_IN_EACH_ROW.format(axis=axis))
        may_be_rounding = not tolerance and kind_of(ours.dtype) in "fc" and len(ours) == len(theirs)
        hints = [(_ROUNDING.format(rtol), rtol) for rtol in _RTOLS if may_be_rounding]
        return with_hint(
            draft.finish(), hints, lambda rtol: _compare_leaf(actual, expected, axis, Tolerance(rtol), [])
        )
    draft.measures += _ALL_MATCHED
    matched.append((ours, theirs))
    if axis is None and min(actual.ndim, expected.ndim) > 1:
        _judge_rows(actual, expected, tolerance, draft)
    if tolerance.atol:
        tolerance.warn_if_loose(finite_peak(theirs))
    for side in sides:
        if side.masked:
            draft.notes.append(f"{side.masked:,} masked elements of {side.who} were left out.")
    return draft.finish(identical=actual.shape == expected.shape and all_close(ours, theirs, _EXACT))


def _sorted_alike(actual: Array, expected: Array, axis: int, tolerance: Tolerance) -> bool:
    ours, theirs = (np.sort(side, axis) for side in tolerance.comparable(actual, expected))
    return ours.shape == theirs.shape and bool(tolerance.close(ours, theirs).all())


def _judge_rows(actual: Array, expected: Array, tolerance: Tolerance, draft: Draft) -> None:
    """Judge matrices whose elements match. A free order of elements would not keep each in its column."""
    ours, theirs = (np.ma.filled(side, 0).reshape(-1, side.shape[-1]) for side in (actual, expected))
    if ours.shape == theirs.shape and (1 in ours.shape or not _count_unmatched(ours, theirs, tolerance)):
        return
    if _sorted_alike(ours, theirs, 0, tolerance) and np.unique(theirs).size >= _FEWEST_VALUES:
        draft.findings.append(f"every column keeps its own values, so the rows were torn apart: {_TORN_ROWS}")
    else:
        warn_loose(_TORN_ROWS)
        draft.notes.append(_TORN_ROWS)


def _kind(array: Array) -> str:
    kind = kind_of(array.dtype)
    if kind in "OV":
        raise TypeError(
            f"members must be numbers of at most 64 bits or text, not {array.dtype.name}: "
            "pass a matrix with axis=0, or use assert_tables_close for a table"
        )
    if kind in NUMBER_KINDS:
        return "number"
    return kind


def _same_member_shape(ours: tuple[int, ...], theirs: tuple[int, ...], axis: Any) -> bool:
    if not -len(theirs) <= require_integer("axis", axis) < len(theirs):
        raise ValueError(f"axis={axis} does not exist in an array of shape {theirs}")
    return len(ours) == len(theirs) and ours[:axis] + ours[axis:][1:] == theirs[:axis] + theirs[axis:][1:]


class _Members:
    """One side's array as a matrix with one member in each row."""

    def __init__(self, who: str, array: Array, axis: int | None) -> None:
        self.who, self._array, self._axis = who, array, axis
        self.masked = 0 if type(array) is np.ndarray else np.count_nonzero(np.ma.getmask(array))
        if axis is None:
            data = np.ma.compressed(array) if self.masked else np.asarray(array).ravel()
        elif self.masked:
            raise TypeError(f"axis={axis} cannot take masked elements: fill them, or drop their rows")
        else:
            data = np.moveaxis(np.asarray(array), axis, 0) if axis else np.asarray(array)
        self.matrix: Array = data.reshape(len(data), math.prod(data.shape[1:]))

    def name(self, member: int) -> str:
        """Its value and its place."""
        items = self.matrix[member]
        show_item = hex if items.dtype == np.uint64 else show
        text = ", ".join(map(show_item, items[:_SHOWN_ITEMS]))
        if len(items) > _SHOWN_ITEMS:
            text += ", ..."
        if self._axis is not None:
            return f"[{text}] at {member}"
        if self.masked:
            member = np.flatnonzero(~np.ma.getmaskarray(self._array))[member]
        return f"the value {text}{at(place(member, self._array.shape))}"


def _explain(
    draft: Draft, sides: tuple[_Members, _Members], extra: Array, missing: Array, tolerance: Tolerance
) -> None:
    ours, theirs = sides[0].matrix, sides[1].matrix
    if len(ours) != len(theirs):
        draft.findings.append(f"actual has {len(ours):,} members, and expected has {len(theirs):,}.")
    for side, alone in zip(sides, (extra, missing), strict=True):
        if alone.size:
            names = some_of([side.name(member) for member in alone[:_EXAMPLES]], alone.size)
            share = f"{alone.size:,} of {side.who}'s {counted(len(side.matrix), 'member')}"
            draft.findings.append(f"no partner{tolerance.within} for {share}: {names}.")
    if not len(ours) or not len(theirs):
        return
    member = ours[extra[0]] if extra.size else theirs[missing[0]]
    counts = [int(equal(side, member).all(axis=1).sum()) for side in (ours, theirs)]
    if min(counts) and counts[0] != counts[1]:
        times = f"{counted(counts[0], 'time')} in actual, and {counted(counts[1], 'time')} in expected"
        draft.findings.append(f"repeats count: the first of these comes {times}.")
