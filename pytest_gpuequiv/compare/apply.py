"""Calls a check, ours or the user's, and turns its answer into a `Comparison`."""

import inspect
import numbers
import traceback
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ..formats.arrays import framework_of, to_numpy
from ..formats.decoding import same_bytes
from ..formats.tree import leaves, pairs
from .elements import slabs
from .noise.prediction import like
from .registry import Check, known_check, name_of
from .result import Comparison, EquivalenceError

_LONGEST_FINDING = 4000  # characters of a custom check's message that reports keep
_SLAB = 1 << 15  # elements, whose copies stay in the cache
_RETURNED_NONE = (
    "nothing was compared: the function returned None. One that works in place must return its array."
)


def compare_values(
    check: Check, actual: Any, expected: Any, options: Mapping[str, Any], noise: Sequence[Any] | None = None
) -> Comparison:
    """Apply a check to two values. `noise` holds reruns of `expected`, where the user asked for that."""
    known = known_check(check)
    ours = known is not None and known.built_in
    if ours and actual is None:
        return Comparison(name_of(check), "differs", findings=(_RETURNED_NONE,))
    if known and known.takes_paths and (_only_names_a_file(actual) or _only_names_a_file(expected)):
        raise TypeError("a file must be given as a Path to a file that exists, so that it can be recorded")
    if noise is not None:
        options = {**options, "noise": like(noise, list(noise))}
    result = verdict_of(check, actual, expected, **options)
    if result.verdict == "close" and not ours and same_bits(actual, expected):
        return replace(result, verdict="identical")
    return result


def _only_names_a_file(value: Any) -> bool:
    """A recording holds such a name as text, and following it would lead out of the recording."""
    return isinstance(value, str | PurePath) and not isinstance(value, Path)


def verdict_of(check: Check, /, *args: Any, **options: Any) -> Comparison:
    """Call a check. It says no by raising AssertionError, or by returning anything that holds a no."""
    name = name_of(check)
    try:
        answer = check(*args, **options)
        if inspect.isgenerator(answer) or inspect.iscoroutine(answer):
            raise TypeError(f"the check {name} returned a {type(answer).__name__}, so its body never ran")
        if isinstance(answer, Comparison):
            return answer
        refused = _says_no(answer)  # it runs the checks in a lazy answer such as map(), and those may raise
    except EquivalenceError as error:
        return error.comparison
    except AssertionError as error:
        text = str(error).strip() or f"{traceback.extract_tb(error.__traceback__)[-1].line} failed."
        return Comparison(name, "differs", findings=(text[:_LONGEST_FINDING],))
    is_lambda = inspect.isfunction(check) and check.__code__.co_name == "<lambda>"
    if is_lambda and _is_float(answer):
        # A function may assert and then return the error that it measured. A lambda cannot assert.
        warnings.warn(f"a check returned {answer}, not yes or no: compare it with a limit", stacklevel=2)
        refused = answer == 0
    if refused:
        return Comparison(name, "differs", findings=(f"{name} returned {_describe_no(answer)}.",))
    return Comparison(name, "close")


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def _describe_no(answer: Any) -> str:
    if isinstance(answer, numbers.Number | np.bool_):
        return str(answer)
    return f"False in a {type(answer).__name__}"


def _says_no(answer: Any) -> bool:
    """Whether False, the integer 0 or a failed `Comparison` is anywhere in a check's answer."""
    for _, item in leaves(answer, whole=Comparison):
        if isinstance(item, Comparison):
            refused = not item.passed
        elif item is None or isinstance(item, str | bytes) or _is_float(item):
            refused = False  # what a function that asserts may leave behind
        elif framework_of(item) or hasattr(item, "__array__"):  # with pandas, polars and Arrow columns
            refused = not _all_true(to_numpy(item))
        elif hasattr(item, "as_py"):  # an Arrow scalar
            refused = not item.as_py()
        elif isinstance(item, Collection | Iterator):
            refused = any(_says_no(element) for element in item)
        else:
            refused = not item
        if refused:
            return True
    return False


def _all_true(array: np.ndarray[Any, Any]) -> bool:
    try:
        return bool(array.all())
    except TypeError:  # pandas' NA is neither true nor false
        return False


def same_bits(first: Any, second: Any) -> bool:
    """Whether two outputs are identical. It stops at the first block that is not."""
    if type(first) is np.ndarray:  # there is nothing to walk
        return _same_leaf(first, second)
    return all(_same_leaf(pair.actual, pair.expected) for pair in pairs(first, second))


def _same_leaf(first: Any, second: Any) -> bool:
    if isinstance(first, Path) and isinstance(second, Path):
        return first.is_file() and second.is_file() and same_bytes(first, second)
    if framework_of(first) and framework_of(second):
        left, right = to_numpy(first), to_numpy(second)
        if (left.dtype, left.shape) != (right.dtype, right.shape):
            return False
        if left.dtype.hasobject or (type(left) is not np.ndarray and np.ma.is_masked(left)):
            return False
        left, right = np.asarray(left), np.asarray(right)
        return all(left[index].tobytes() == right[index].tobytes() for index in slabs(left.shape, _SLAB))
    if type(first) is not type(second):
        return False
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_same_leaf, first, second))
    if isinstance(first, int | str | bytes | None):
        return bool(first == second)
    # repr() tells -0.0 from 0.0, and NaN is the same as NaN.
    return isinstance(first, float | complex | np.generic) and repr(first) == repr(second)
