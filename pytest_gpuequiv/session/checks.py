"""Applies a check to two outputs, whatever the check and whatever the outputs."""

import filecmp
import functools
import inspect
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ..compare.aggregate import assert_aggregate_close
from ..compare.result import Comparison, EquivalenceError, combine
from ..execution.results import CommandResult
from ..formats.array_files import array_bytes
from ..formats.arrays import framework_of, to_numpy
from ..formats.tree import child_path, children

Check = Callable[..., Any]
Checks = Check | Mapping[Any, Check | None]


def unwrapped(check: Any) -> Any:
    return unwrapped(check.func) if isinstance(check, functools.partial) else check


def name_of(check: Any) -> str:
    check = unwrapped(check)
    return str(getattr(check, "__name__", type(check).__name__))


def is_builtin(check: Any) -> bool:
    return str(getattr(unwrapped(check), "__module__", "")).startswith("pytest_gpuequiv.compare.")


def verdict_of(check: Check, /, *args: Any, **options: Any) -> Comparison:
    """Call a check. One that is not ours may raise AssertionError, or return False, to say no."""
    try:
        result = check(*args, **options)
    except EquivalenceError as error:
        return error.comparison
    except AssertionError as error:
        text = str(error).strip() or f"{traceback.extract_tb(error.__traceback__)[-1].line} failed."
        return Comparison(name_of(check), "differs", findings=(text[:4000],))
    if isinstance(result, Comparison):
        return result
    name = name_of(check)
    if inspect.isgenerator(result) or inspect.iscoroutine(result):
        raise TypeError(f"the check {name} returned a {type(result).__name__}, so its body never ran")
    if _says_no(result):
        return Comparison(name, "differs", findings=(f"{name} returned False.",))
    if name == "<lambda>" and isinstance(result, float | np.floating):
        message = f"a check returned {result}, which passes: compare it with a limit, or assert"
        warnings.warn(message, stacklevel=2)
    return Comparison(name, "close")


def _says_no(answer: Any) -> bool:
    if isinstance(answer, list | tuple):
        return any(map(_says_no, answer))
    return bool(isinstance(answer, bool | np.bool_) or framework_of(answer)) and not to_numpy(answer).all()


def compare_outputs(
    check: Checks, actual: Any, expected: Any, options: Mapping[str, Any], noise: Sequence[Any] | None = None
) -> Comparison:
    """`noise` holds the baseline's other outputs, where the user asked for that."""
    if not isinstance(check, Mapping):
        return compare_values(check, actual, expected, options, noise)
    ours, theirs = children(actual), children(expected)
    if ours is None or theirs is None:
        raise TypeError("a mapping of checks needs outputs with names: a dict, a dataclass or a tuple")
    if hasattr(actual, "_fields") and not all(isinstance(name, int) for name in check):
        ours, theirs = actual._asdict(), dict(zip(actual._fields, theirs.values(), strict=False))
    reruns = [dict(zip(theirs, (children(rerun) or {}).values(), strict=False)) for rerun in noise or ()]
    return compare_by_name(check, ours, theirs, options, None if noise is None else reruns, compare_values)


def compare_values(
    check: Check, actual: Any, expected: Any, options: Mapping[str, Any], noise: Sequence[Any] | None
) -> Comparison:
    if actual is None and is_builtin(check):
        finding = (
            "nothing was compared: the function returned None. One that works in place must return its array."
        )
        return Comparison(name_of(check), "differs", findings=(finding,))
    if name_of(check) == "assert_tables_close" and any(map(_only_names_a_file, (actual, expected))):
        raise TypeError(
            "a table's file must be given as a Path to a file that exists, so that it can be recorded"
        )
    result = verdict_of(
        check, actual, expected, **options, **({} if noise is None else {"noise": list(noise)})
    )
    if result.verdict == "close" and not is_builtin(check) and same_bits(actual, expected):
        return replace(result, verdict="identical")
    return result


def _only_names_a_file(value: Any) -> bool:
    """A recording holds such a name as text, and following it would lead out of the recording."""
    return isinstance(value, str | PurePath) and not isinstance(value, Path)


def compare_by_name(
    checks: Checks,
    ours: Mapping[Any, Any],
    theirs: Mapping[Any, Any],
    options: Mapping[str, Any],
    noise: Sequence[Mapping[Any, Any]] | None,
    compare: Callable[..., Comparison],
) -> Comparison:
    """One check for all, or a mapping: there, a name left out gets the default check, and None gets none."""
    names = list({**theirs, **ours})
    if isinstance(checks, Mapping) and (
        unknown := [key for key in checks if not any(_covers(key, n) for n in names)]
    ):
        raise ValueError(
            f"there is a check for {unknown[0]!r}, but the outputs are {', '.join(map(repr, names))}"
        )
    parts = []
    for name in names:
        check, own_options = _check_for(name, checks, options)
        if check is None:
            continue
        if name in ours and name in theirs:
            reruns = None if noise is None else [rerun[name] for rerun in noise if name in rerun]
            try:
                part = compare(check, ours[name], theirs[name], own_options, reruns)
            except ValueError as error:
                if len(names) == 1 or not is_builtin(check):
                    raise
                raise ValueError(f'output "{name}": {error}') from None
        else:
            side = "this target" if name in ours else "the baseline"
            part = Comparison(name_of(check), "differs", findings=(f"only {side} has it.",))
        parts += [replace(leaf, path=_joined(child_path("", name), leaf.path)) for leaf in part.leaves()]
    return combine("by name" if isinstance(checks, Mapping) else name_of(checks), parts)


def _covers(key: Any, name: Any) -> bool:
    """An output whose pattern matched several files has them as `name/file`."""
    return bool(key == name) or str(name).startswith(f"{key}/")


def _check_for(
    name: Any, checks: Checks, options: Mapping[str, Any]
) -> tuple[Check | None, Mapping[str, Any]]:
    if not isinstance(checks, Mapping):
        return checks, options
    keys = sorted((key for key in checks if _covers(key, name)), key=lambda key: key != name)
    return (checks[keys[0]], options) if keys else (assert_aggregate_close, {})


def _joined(outer: str, inner: str) -> str:
    return outer + inner if inner[:1] in ("", "[") else f"{outer}.{inner}"


def same_bits(first: Any, second: Any) -> bool:
    """Whether two outputs are identical. It stops at the first block that is not."""
    if isinstance(first, CommandResult) and isinstance(second, CommandResult):
        return bool(first.files or first.metrics) and same_bits(
            (first.files, first.metrics), (second.files, second.metrics)
        )
    if isinstance(first, Path) and isinstance(second, Path):
        return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
    ours, theirs = children(first), children(second)
    if ours is not None and theirs is not None:
        return ours.keys() == theirs.keys() and all(same_bits(ours[key], theirs[key]) for key in ours)
    if framework_of(first) and framework_of(second):
        left, right = to_numpy(first), to_numpy(second)
        if (
            left.dtype != right.dtype
            or left.shape != right.shape
            or left.dtype.hasobject
            or np.ma.is_masked(left)
        ):
            return False
        pairs = zip(array_bytes(np.asarray(left)), array_bytes(np.asarray(right)), strict=True)
        return all(np.array_equal(a, b) for a, b in pairs)
    plain = isinstance(first, str | bytes | int | float | complex | list | np.generic | None)
    return plain and type(first) is type(second) and repr(first) == repr(second)
