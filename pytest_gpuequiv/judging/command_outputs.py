"""Compares the files and metrics of two runs of a command, each with the options that concern it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

from ..compare.close.check import assert_aggregate_close
from ..compare.defaults import LIMIT_NAMES
from ..compare.exact import assert_exact
from ..compare.files.one_file import apply_to_files, compare_file
from ..compare.files.options import Given, OptionBook
from ..compare.metrics import Metric, compare_metrics
from ..compare.registry import Check, bound_options, known_check, name_of
from ..compare.result import Comparison, combine
from ..formats.errors import UnreadableFile
from ..model.results import CommandResult

# Where any of these is asked for, each output gets the check for its kind.
BY_KIND = ("assert_files_close", "assert_aggregate_close", "assert_tables_close")


def named_outputs(result: CommandResult) -> dict[str, Any]:
    metrics = {
        name: Metric(value, result.metric_steps.get(name, 0.0)) for name, value in result.metrics.items()
    }
    return {**result.files, **metrics}


def named_like(result: CommandResult, other: CommandResult) -> CommandResult:
    """Gives a glob's lone match the name `name/file`, where the same glob matched several files in `other`."""
    renamed = {}
    for name in result.files.keys() - other.files.keys():
        several = [key for key in other.files if key.startswith(f"{name}/") and key not in result.files]
        if several:
            file = _file_name(result, name)
            same = [key for key in several if _file_name(other, key) == file]
            if len(same) > 1:  # they differ in their folders
                same = [key for key in same if str(result.files[name]).endswith(key.removeprefix(name))]
            renamed[name] = same[0] if same else f"{name}/{file}"
    return replace(
        result,
        files={renamed.get(name, name): path for name, path in result.files.items()},
        file_names={renamed.get(name, name): file for name, file in result.file_names.items()},
    )


def _file_name(result: CommandResult, name: str) -> str:
    return result.file_names.get(name, result.files[name].name)


def with_file_names(
    part: Comparison, name: str, actual: CommandResult, expected: CommandResult
) -> Comparison:
    """Where a glob is all that names an output, the names of its lone matches must be equal too."""
    if name not in actual.files or name not in expected.files:
        return part
    ours, theirs = _file_name(actual, name), _file_name(expected, name)
    glob = PurePath(name).name
    if ours == theirs or not (fnmatchcase(ours, glob) and fnmatchcase(theirs, glob)):
        return part
    finding = f"this target wrote {ours}, and the baseline {theirs}."
    hint = (
        f"if the file's name may vary, name the output: outputs={{'result': {name!r}}} (--output NAME=GLOB)."
    )
    names = Comparison(part.check, "differs", findings=(finding,), hints=(hint,))
    return combine(part.check, [names, *(leaf for leaf in part.leaves() if not leaf.passed)])


def expected_outputs(expected: Any, actual: CommandResult) -> dict[str, Any]:
    if isinstance(expected, Mapping):
        return dict(expected)
    if len(actual.files) != 1:
        raise TypeError(f"expected= must map the names of outputs ({', '.join(actual.files)}) to their files")
    return dict.fromkeys(actual.files, expected)


class CommandComparison:
    """Compares one run's outputs, one at a time. `finish` then says whether every option was used.

    With `one_check`, a single check was chosen for the files, and its options are not the metrics'.
    """

    def __init__(self, actual: CommandResult, *, noisy: bool, one_check: bool) -> None:
        self._actual, self._one_check = actual, one_check
        self._book = OptionBook(noisy=noisy)
        self._given: dict[tuple[int, bool], Given] = {}

    def compare(
        self,
        name: str,
        check: Check,
        actual: Any,
        expected: Any,
        options: Mapping[str, Any],
        noise: Sequence[Any] | None,
    ) -> Comparison | None:
        """None for an output that `ignore` names."""
        is_metric, noise = isinstance(actual, Metric), noise or None
        if isinstance(expected, str) and not is_metric:
            raise TypeError(f"expected={expected!r} names a file that the recording does not hold")
        known, is_bystander = known_check(check), is_metric and self._one_check and bool(self._actual.files)
        try:
            if known and known.name in BY_KIND:
                given = self._accepted(check, options)
            elif is_bystander:
                given = []
            else:
                self._book.use_noise()
                apply = compare_metrics if is_metric else apply_to_files
                return apply(check, actual, expected, options, noise)

            alone = len(self._actual.files) + len(self._actual.metrics) == 1
            own = self._book.for_output(self._names(name), given, alone=alone, general=not is_bystander)
            if own is None:
                return None
            if not is_metric:
                as_table = known is not None and known.name == "assert_tables_close"
                return compare_file(actual, expected, noise or (), own, as_table=as_table)
        except UnreadableFile as error:  # the program wrote it, so it is a result
            self._book.excuse_all()
            return Comparison(name_of(check), "differs", findings=(f"it cannot be read: {error}",))
        own.kind = "a metric"
        if own.has("bits", "modulus"):
            return compare_metrics(assert_exact, actual, expected, own.take("bits", "modulus"), None)
        limits = own.take(*LIMIT_NAMES, "aggregates", "truth", "noise")
        limits.pop("noise", None)
        return compare_metrics(assert_aggregate_close, actual, expected, limits, noise)

    def _accepted(self, check: Check, options: Mapping[str, Any]) -> Given:
        """Outputs that share a check share its options, so that one of them is enough to use each."""
        key = id(check), bool(options)
        if key not in self._given:
            self._given[key] = self._book.accept({**bound_options(check), **options})
        return self._given[key]

    def _names(self, name: str) -> list[str]:
        """An output is known by its name, and by its file's."""
        if name not in self._actual.files:
            return [name]
        return [name, _file_name(self._actual, name)]

    def finish(self) -> None:
        self._book.require_used()
