"""Compares two runs' outputs: a function's values or a command's files, by one check or by one for each name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..compare.apply import compare_values, same_bits
from ..compare.close.check import assert_aggregate_close
from ..compare.noise.prediction import RoundingReruns, like, rerun_list
from ..compare.registry import Check, known_check, name_of
from ..compare.result import Comparison, combine
from ..formats.tree import children, path_of
from ..model.results import CommandResult
from .command_outputs import CommandComparison, expected_outputs, named_like, named_outputs, with_file_names
from .rounding import takes_rounding

Checks = Check | Mapping[Any, Check | None]
CallOptions = Mapping[str, Any]
Named = Mapping[Any, Any]  # outputs by name


def compare_outputs(
    checks: Checks, actual: Any, expected: Any, options: CallOptions, noise: Sequence[Any] | None = None
) -> Comparison:
    """`noise` holds the baseline's other outputs, where the user asked for that."""
    if isinstance(actual, CommandResult):
        return _compare_commands(checks, actual, expected, options, noise)
    if not isinstance(checks, Mapping):
        return compare_values(checks, actual, expected, options, noise)
    ours, theirs = children(actual), children(expected)
    if ours is None or theirs is None:
        raise TypeError("a mapping of checks needs outputs with names: a dict, a dataclass or a tuple")
    reruns = [children(rerun) or {} for rerun in noise or ()]
    if hasattr(actual, "_fields") and not all(isinstance(name, int) for name in checks):
        ours, theirs, *reruns = (
            dict(zip(actual._fields, items.values(), strict=False)) for items in (ours, theirs, *reruns)
        )
    reruns = like(noise or (), reruns)
    return _compare_by_name(checks, ours, theirs, options, reruns, lambda _, *pair: compare_values(*pair))


def agree_by_default(first: Any, second: Any) -> bool:
    """Whether the default check passes two runs' outputs. Those that it cannot judge are taken to agree."""
    try:
        return compare_outputs(assert_aggregate_close, first, second, {}).passed
    except (TypeError, ValueError):
        return True


def same_output(first: Any, second: Any) -> bool:
    """Whether two runs gave the same bits. Commands' logs do not count."""
    if isinstance(first, CommandResult) and isinstance(second, CommandResult):
        has_outputs = bool(first.files or first.metrics)
        return has_outputs and same_bits((first.files, first.metrics), (second.files, second.metrics))
    return same_bits(first, second)


def _compare_commands(
    checks: Checks, actual: CommandResult, expected: Any, options: CallOptions, noise: Sequence[Any] | None
) -> Comparison:
    if isinstance(expected, CommandResult):
        actual, expected = named_like(actual, expected), named_like(expected, actual)
        ours, theirs = named_outputs(actual), named_outputs(expected)
    else:
        theirs = expected_outputs(expected, actual)
        ours = {name: value for name, value in named_outputs(actual).items() if name in theirs}
    if not ours and not theirs:
        raise ValueError("the command has no outputs= and no metrics=, so there is nothing to compare")
    if "noise" in options:  # a list of the user's own
        options = dict(options)
        noise = [expected_outputs(rerun, actual) for rerun in rerun_list(options.pop("noise"))]
    reruns = [
        named_outputs(named_like(rerun, actual)) if isinstance(rerun, CommandResult) else rerun
        for rerun in noise or ()
    ]
    command = CommandComparison(actual, noisy=bool(reruns), one_check=not isinstance(checks, Mapping))

    def compare(name: str, *arguments: Any) -> Comparison | None:
        part = command.compare(name, *arguments)
        if part is None or not isinstance(expected, CommandResult):
            return part
        return with_file_names(part, name, actual, expected)

    comparison = _compare_by_name(checks, ours, theirs, options, reruns, compare)
    if ours.keys() == theirs.keys():  # an option may be meant for an output that one side lacks
        command.finish()
    return comparison


def _compare_by_name(
    checks: Checks,
    ours: Named,
    theirs: Named,
    options: CallOptions,
    reruns: Sequence[Named],
    compare: Callable[..., Comparison | None],
) -> Comparison:
    """One check for all, or a mapping: there, a name left out gets the default check, and None gets none."""
    names = list({**theirs, **ours})
    title = name_of(checks)
    if isinstance(checks, Mapping):
        title = "by name"
        for key in checks:
            if not any(_covers(key, name) for name in names):
                raise ValueError(
                    f"there is a check for {key!r}, but the outputs are {', '.join(map(repr, names))}"
                )
    parts = []
    for name in names:
        check, own_options = _check_for(name, checks, options)
        if check is None:
            continue
        part: Comparison | None
        if name not in theirs:
            part = Comparison(name_of(check), "differs", findings=("only this target has it.",))
        elif name not in ours:
            part = Comparison(name_of(check), "differs", findings=("only the baseline has it.",))
        else:
            noise = like(reruns, [rerun[name] for rerun in reruns if name in rerun]) if reruns else None
            if isinstance(noise, RoundingReruns) and not takes_rounding(check, own_options):
                noise = None
            try:
                part = compare(name, check, ours[name], theirs[name], own_options, noise)
            except ValueError as error:
                if len(names) == 1 or not known_check(check):
                    raise
                raise ValueError(f'output "{name}": {error}') from None
        parts += [replace(leaf, path=_below(name, leaf.path)) for leaf in (part.leaves() if part else ())]
    return combine(title, parts)


def _covers(key: Any, name: Any) -> bool:
    """An output whose pattern matched several files has them as `name/file`."""
    return bool(key == name) or str(name).startswith(f"{key}/")


def _check_for(name: Any, checks: Checks, options: CallOptions) -> tuple[Check | None, CallOptions]:
    if not isinstance(checks, Mapping):
        return checks, options
    for key in (name, *checks):
        if key in checks and _covers(key, name):
            return checks[key], options
    return assert_aggregate_close, {}


def _below(name: Any, path: str) -> str:
    """The path of a leaf of one output, from the top."""
    if not path or path.startswith("["):
        return path_of((name,)) + path
    return path_of((name, path))
