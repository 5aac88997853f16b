"""How each sample is built and run: the tree's own test_args.json, then `[samples]` in the config file."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..config.file import check_keys, whole_number
from ..config.settings import seconds
from ..execution.environment import parse_changes
from ..execution.executor import EVIDENCE_LEVELS
from ..model.targets import Changes
from ..suggest import did_you_mean
from .discovery import Sample, matches

TREE_FILE = "test_args.json"

Arguments = tuple[str, ...]


@dataclass(frozen=True)
class SampleOptions:
    """The settings of one sample, as `SuiteOptions.of` gives them. Each field is a key of `[samples]`."""

    runs: tuple[Arguments, ...] = ((),)
    programs: Arguments = ()
    env: Changes = field(default_factory=dict)
    timeout: float | None = None
    evidence: str = ""
    gpus: int = 1
    run: bool = True
    skip: str = ""
    make_args: Arguments = ()
    cmake_args: Arguments = ()
    build_timeout: float = 1800.0

    def updated(self, changes: Mapping[str, Any]) -> "SampleOptions":
        """Variables and build arguments add up; any other setting is replaced."""
        added = {
            "env": {**self.env, **changes.get("env", {})},
            "make_args": (*self.make_args, *changes.get("make_args", ())),
            "cmake_args": (*self.cmake_args, *changes.get("cmake_args", ())),
        }
        return replace(self, **{**changes, **added})


def _arguments(value: Any) -> Arguments:
    if isinstance(value, str):
        return tuple(shlex.split(value))
    if not isinstance(value, list) or any(type(item) not in (str, int, float) for item in value):
        raise ValueError("it must be a list of arguments")
    return tuple(map(str, value))


def _runs(value: Any) -> tuple[Arguments, ...]:
    if not (isinstance(value, list) and value and all(isinstance(item, list) for item in value)):
        raise ValueError('it must hold a list of arguments for each run, as in [["-n=1"], ["-n=2"]]')
    return tuple(map(_arguments, value))


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("it must be true or false")
    return value


def _skip(value: Any) -> str:
    if isinstance(value, str):
        return value
    if _flag(value):
        return "skipped in the config file"
    return ""


def _evidence(value: Any) -> str:
    if value not in EVIDENCE_LEVELS:
        raise ValueError(f"choose from {', '.join(EVIDENCE_LEVELS)}")
    return str(value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "args": lambda value: (_arguments(value),),
    "runs": _runs,
    "programs": _arguments,
    "env": lambda value: parse_changes(value, "env"),
    "timeout": seconds,
    "evidence": _evidence,
    "gpus": lambda value: whole_number(value, "gpus"),
    "run": _flag,
    "skip": _skip,
    "make_args": _arguments,
    "cmake_args": _arguments,
    "build_timeout": seconds,
}


def _parsed(table: Any, where: str) -> dict[str, Any]:
    check_keys(table, _PARSERS, where)
    if "args" in table and "runs" in table:
        raise ValueError(f"{where} has both args and runs: args is one run, so keep only one of them")
    changes = {}
    for key, value in table.items():
        try:
            changes["runs" if key == "args" else key] = _PARSERS[key](value)
        except (ValueError, TypeError) as error:
            problem = str(error).split(f"={value!r}: ", 1)[-1]  # a shared parser has quoted the value already
            raise ValueError(f"{where}.{key}={value!r}: {problem}") from None
    return changes


def read_tree_file(path: Path) -> dict[str, dict[str, Any]]:
    """The arguments that cuda-samples ships for its own runner. There, `skip` means "do not run"."""
    try:
        entries = json.loads(path.read_bytes())
        return {name: _shipped_entry(name, entry) for name, entry in entries.items()}
    except (AttributeError, TypeError):
        raise ValueError(f'{path}: it must map names to tables, as in {{"clock": {{"args": []}}}}') from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}: it is not JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def _shipped_entry(name: str, entry: Any) -> dict[str, Any]:
    runs = [run.get("args", []) for run in entry.get("runs", [entry]) if not run.get("skip")]
    gpus = whole_number(entry.get("min_gpus", 1), f"{name}.min_gpus")
    table: dict[str, Any] = {"gpus": gpus, "run": bool(runs) and not entry.get("skip")}
    if len(runs) == 1:
        table["args"] = runs[0]
    elif runs:
        table["runs"] = runs
    return _parsed(table, name)


class SuiteOptions:
    """Every layer of settings for one pass over a tree, checked when the command starts.

    `table` is `[samples]` in the config file: settings for every sample, and tables for those that a name or a
    glob matches. `shipped` is what `read_tree_file` gave.
    """

    def __init__(self, table: Mapping[str, Any], shipped: Mapping[str, Mapping[str, Any]]) -> None:
        named = {key: value for key, value in table.items() if isinstance(value, Mapping) and key != "env"}
        self._general = _parsed({key: value for key, value in table.items() if key not in named}, "samples")
        self._named = {name: _parsed(value, f"samples.{name}") for name, value in named.items()}
        self._shipped = shipped

    def of(self, sample: Sample, limits: Mapping[str, Any], extras: Mapping[str, Any]) -> SampleOptions:
        """A later layer wins. `limits` and `extras` come from the command line."""
        named = [changes for pattern, changes in self._named.items() if matches(sample, pattern)]
        options = SampleOptions()
        for changes in (self._shipped.get(sample.name, {}), self._general, limits, *named, extras):
            options = options.updated(changes)
        return options

    def unused(self, samples: Sequence[Sample]) -> list[str]:
        """Only worth a note: one config file may serve several trees."""
        names = [sample.name for sample in samples]
        return [
            f"samples.{pattern} in the config file matches no sample{did_you_mean(pattern, names)}."
            for pattern in self._named
            if not any(matches(sample, pattern) for sample in samples)
        ]
