"""How each sample is built and run: the tree's own test_args.json, then `[samples]` in the config file."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from ..config.forms import COUNT, SECONDS, SWITCH, Form, Parser, parse_table, parse_value
from ..config.settings import EVIDENCE
from ..execution.environment import parse_changes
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


_ARGUMENTS = Form(list[str | int | float], "a list of arguments", from_text=shlex.split)
_RUNS = Form(
    Annotated[list[list[str | int | float]], Meta(min_length=1)],
    'a list of arguments for each run, as in [["-n=1"], ["-n=2"]]',
)
_SKIP = Form(bool | str, "a reason, or true or false")


def _arguments(value: Any) -> Arguments:
    return tuple(map(str, _ARGUMENTS(value)))


def _skip(value: Any) -> str:
    if _SKIP(value) is True:
        return "skipped in the config file"
    return str(value or "")


_PARSERS: dict[str, Parser] = {
    **dict.fromkeys(("args", "programs", "make_args", "cmake_args"), _arguments),
    **dict.fromkeys(("timeout", "build_timeout"), SECONDS),
    "runs": lambda value: tuple(map(_arguments, _RUNS(value))),
    "env": partial(parse_changes, what="it"),
    "evidence": EVIDENCE,
    "gpus": COUNT,
    "run": SWITCH,
    "skip": _skip,
}


def _parsed(table: Any, where: str) -> dict[str, Any]:
    changes = parse_table(table, _PARSERS, where)
    if "args" in changes and "runs" in changes:
        raise ValueError(f"{where} has both args and runs: args is one run, so keep only one of them")
    if "args" in changes:
        changes["runs"] = (changes.pop("args"),)
    return changes


def read_tree_file(path: Path) -> dict[str, dict[str, Any]]:
    """The arguments that cuda-samples ships for its own runner. There, `skip` means "do not run"."""
    try:
        entries = json.loads(path.read_bytes())
        return {name: _shipped_entry(name, entry) for name, entry in entries.items()}
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}: it is not JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    except (AttributeError, TypeError):
        raise ValueError(f'{path}: it must map names to tables, as in {{"clock": {{"args": []}}}}') from None


def _shipped_entry(name: str, entry: Any) -> dict[str, Any]:
    runs = [run.get("args", []) for run in entry.get("runs", [entry]) if not run.get("skip")]
    gpus = parse_value(f"{name}.min_gpus", entry.get("min_gpus", 1), COUNT)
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
