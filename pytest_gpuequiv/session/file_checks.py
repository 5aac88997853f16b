"""Applies a check to what commands leave behind: files, and numbers from their logs."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compare.aggregate import assert_aggregate_close
from ..compare.exact import assert_exact
from ..compare.result import Comparison, Measure
from ..execution.results import CommandResult
from ..formats.array_files import is_array_file, read_arrays
from ..formats.errors import UnreadableFile
from .checks import Check, Checks, compare_by_name, compare_values, is_builtin, name_of, verdict_of

_AS_BYTES = (
    "A file of unknown type is compared byte for byte: pass assert_tables_close, or a check of your own."
)


@dataclass(frozen=True)
class _Metric:
    """A number from a log, with one unit of the last digit that was printed."""

    value: float
    step: float = 0.0


def _named_outputs(result: CommandResult) -> dict[str, Any]:
    metrics = {
        name: _Metric(value, result.metric_steps.get(name, 0.0)) for name, value in result.metrics.items()
    }
    return {**result.files, **metrics}


def compare_commands(
    checks: Checks,
    actual: CommandResult,
    expected: Any,
    options: Mapping[str, Any],
    noise: Sequence[Any] | None,
) -> Comparison:
    ours = _named_outputs(actual)
    if isinstance(expected, CommandResult):
        theirs = _named_outputs(expected)
    else:
        theirs = _expected_outputs(expected, actual)
        ours = {name: value for name, value in ours.items() if name in theirs}
    if not ours and not theirs:
        raise ValueError("the command has no outputs= and no metrics=, so there is nothing to compare")
    if not isinstance(checks, Mapping) and actual.files:
        # The check and its options were chosen for the files.
        checks = {name: checks for name in {**theirs, **ours} if name not in actual.metrics}
    reruns = None if noise is None else [*map(_named_outputs, noise)]
    return compare_by_name(checks, ours, theirs, options, reruns, _compare_output)


def _expected_outputs(expected: Any, actual: CommandResult) -> dict[str, Any]:
    if isinstance(expected, Mapping):
        return dict(expected)
    if len(actual.files) != 1:
        raise TypeError(f"expected= must map the names of outputs ({', '.join(actual.files)}) to their files")
    return dict.fromkeys(actual.files, expected)


def _compare_output(
    check: Check, actual: Any, expected: Any, options: Mapping[str, Any], noise: Sequence[Any] | None
) -> Comparison:
    if not isinstance(actual, _Metric):
        if isinstance(expected, str):
            raise TypeError(f"expected={expected!r} names a file that the recording does not hold")
        try:
            return compare_files(check, actual, expected, options, noise)
        except UnreadableFile as error:  # the program wrote it, so it is a result
            return Comparison(name_of(check), "differs", findings=(f"it cannot be read: {error}",))
    wanted = expected if isinstance(expected, _Metric) else _Metric(expected)
    reruns = None if noise is None else [metric.value for metric in noise]
    if check is not assert_aggregate_close or options:
        return compare_values(check, actual.value, wanted.value, options, reruns)
    return _compare_metrics(actual.value, wanted.value, _printed_step(actual, wanted), reruns)


def _printed_step(first: _Metric, second: _Metric) -> float:
    """The finer one, as %g trims zeros. With under three digits, a step is too much to put down to printing."""
    step = min(filter(None, (first.step, second.step)), default=0.0)
    return step if step * 99.9 <= max(abs(first.value), abs(second.value)) else 0.0


def _compare_metrics(
    actual: float, expected: float, step: float, noise: Sequence[float] | None
) -> Comparison:
    """Equal to the printed digit; failing that, within the reruns' noise, or as close as float32 sums are."""
    gap = abs(actual - expected)
    if gap <= step * 1.001:
        return Comparison("metric", "close" if gap else "identical", "metric")
    if noise is not None:
        first, second, *reruns = (np.array([value], float) for value in (actual, expected, *noise))
        result = verdict_of(assert_aggregate_close, first, second, aggregates=["mean"], noise=reruns)
    elif isinstance(gap, int):
        result = Comparison("metric", "differs", measures=(Measure("gap", gap, 0),))
    else:
        result = verdict_of(assert_aggregate_close, float(actual), float(expected), precision="float32")
    return replace(
        result, subject="metric", findings=() if result.passed else (f"{actual!r} against {expected!r}.",)
    )


def compare_files(
    check: Check, actual: Path, expected: Any, options: Mapping[str, Any], noise: Sequence[Any] | None = None
) -> Comparison:
    """A check of the user's own gets the paths. Ours get what the files hold."""
    from ..formats.tables import is_table_file

    name = name_of(check)
    if not is_builtin(check) or name == "assert_tables_close":
        return compare_values(check, actual, expected, options, noise)
    if is_array_file(actual):
        wanted = read_arrays(Path(expected)) if isinstance(expected, os.PathLike) else expected
        return compare_values(
            check, read_arrays(actual), wanted, options, noise and [*map(read_arrays, noise)]
        )
    if name == "assert_aggregate_close" and is_table_file(actual):
        from ..compare.tables import assert_tables_close

        bound = check.keywords if isinstance(check, functools.partial) else {}
        if for_arrays := {*bound, *options} & {"rel_l2", "precision", "scale", "outliers", "mask", "truth"}:
            raise TypeError(
                f"{min(for_arrays)} is for arrays, and {actual.name} is a table: use rtol or atol"
            )
        return compare_values(assert_tables_close, actual, expected, {**bound, **options}, noise)
    if name not in ("assert_aggregate_close", "assert_exact"):
        raise TypeError(f"{name} needs arrays, and {actual.name} is not a .npy, .npz or .safetensors file")
    if name == "assert_exact":
        return compare_values(check, actual, expected, options, None)
    result = verdict_of(assert_exact, actual, expected)
    return result if result.passed else replace(result, hints=(_AS_BYTES,))
