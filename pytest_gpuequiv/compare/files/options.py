"""Hands each option to the outputs that can use it, and notices one that none did."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from ...formats.tables.options import column_names, listed
from ...suggest import did_you_mean
from ..defaults import (
    ELEMENTWISE,
    LIMIT_NAMES,
    RELATIVE,
    configured_outputs,
    line_patterns,
    validate_file_options,
    validate_outputs,
)

BY_NAME = ("ignore", "exact", "rtol", "atol", "aggregates")  # the options that may name a column of numbers

_LISTS_OF_NAMES = ("key", "exact", "ignore", "group_by")
_MAPPINGS_BY_NAME = ("rtol", "atol", "where", "aggregates")
_USERS = {
    **dict.fromkeys(LIMIT_NAMES, "floats in arrays, tables and text"),
    **dict.fromkeys(("mask", "truth"), "arrays"),
    **dict.fromkeys(("schema", "read", "false_alarm"), "tables"),
    **dict.fromkeys(("dtype", "shape"), "raw binary"),
    "aggregates": "arrays and text, unless it names a table's columns",
    "ignore_lines": "text",
    "modulus": "arrays of integers",
    "noise": "numbers",
}


@dataclass(eq=False)
class Setting:
    """One option, or its share for one `part`: a column, a dataset, a JSON leaf or a file."""

    option: str
    part: str | None
    value: Any
    used: bool = False


@dataclass
class _Group:
    """Options that were given together: for all outputs, or for those that `pattern` matches."""

    settings: list[Setting]
    pattern: str | None = None
    from_config: bool = False
    outputs: list["OutputOptions"] = field(default_factory=list)


def covers(pattern: str, name: str) -> bool:
    """Whether a name or glob stands for `name`, or for a folder, group or object that holds it."""
    pattern = pattern.strip("/")
    if name == pattern or name.startswith(tuple(pattern + mark for mark in "/@.[")):
        return True
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}[/@]*")


def _names_output(pattern: str, names: Iterable[str]) -> bool:
    pattern = pattern.rstrip("/")
    return any(
        name == pattern or name.startswith(f"{pattern}/") or fnmatchcase(name, pattern) for name in names
    )


def _settings(options: Mapping[str, Any]) -> Iterator[Setting]:
    for option, value in options.items():
        if value is None or (option == "bits" and value is False):
            continue
        if option in _LISTS_OF_NAMES:
            yield from (Setting(option, name, name) for name in column_names(option, value))
        elif option == "ignore_lines":
            yield from (Setting(option, None, pattern) for pattern in line_patterns(value))
        elif option in _MAPPINGS_BY_NAME and _is_by_name(option, value):
            for name in column_names(option, list(value)):
                yield Setting(option, None if name == "*" else name, value[name])
        elif option == "where":
            raise TypeError(f'where={value!r}: give values by column, as in {{"active": 2}}')
        else:
            yield Setting(option, None, value)


def _is_by_name(option: str, value: Any) -> bool:
    """The aggregates of arrays are by statistic, as in {"mean": 1e-3}, and those of tables are by column."""
    if not isinstance(value, Mapping):
        return False
    return option != "aggregates" or any(isinstance(limits, Collection) for limits in value.values())


def _replaces(new: Setting, old: Setting) -> bool:
    if new.option == old.option:
        return new.option in ("key", "group_by") or (new.part == old.part and new.option != "ignore_lines")
    rules = {new.option, old.option}
    return new.part is None and old.part is None and all(rules & {*rule} for rule in (RELATIVE, ELEMENTWISE))


class OutputOptions:
    """The options of one output. To ask for one marks it as used, so ask only for what will be applied."""

    def __init__(self, name: str, settings: list[Setting], own: Collection[Setting], alone: bool) -> None:
        self.name, self.is_alone = name, alone
        self.settings, self._own = settings, own
        self.kind = "left out"  # these three are for the message about an option that nothing used
        self.parts: dict[str, None] = {}
        self.problem = ""
        self.suggestions: dict[str, str] = {}  # options that might mend a failure, each still to be tried

    def has(self, *options: str) -> bool:
        return any(setting.option in options for setting in self.settings)

    def is_own(self, option: str) -> bool:
        """Whether it was meant for this very output, and not for whichever can use it."""
        return any(setting.option == option for setting in self._own)

    def peek(self, option: str) -> Any:
        """Its value or None, without marking it."""
        return next((setting.value for setting in self.settings if setting.option == option), None)

    def take(self, *options: str) -> dict[str, Any]:
        """Those of these options that are set for the whole output."""
        return {setting.option: setting.value for setting in self._use(options, [None])}

    def take_general(self) -> dict[str, Any]:
        """The limits for every column of a text or a document. Their reruns count as used too."""
        self.take("noise")
        return self.take(*LIMIT_NAMES, "aggregates")

    def with_option(self, option: str, value: str) -> "OutputOptions":
        """A copy with one option more, to try it out."""
        settings = [*map(replace, self.settings), *_settings({option: value})]
        return OutputOptions(self.name, settings, self._own, self.is_alone)

    def line_patterns(self) -> list[Any]:
        return [setting.value for setting in self._use(["ignore_lines"], [None])]

    def named_parts(self, options: Collection[str] = (*_LISTS_OF_NAMES, *_MAPPINGS_BY_NAME)) -> list[str]:
        """The columns, datasets and so on that these options name."""
        parts = (setting.part for setting in self.settings if setting.option in options)
        return list(dict.fromkeys(part for part in parts if part is not None))

    def take_for_columns(self, option: str, columns: Collection[str]) -> dict[str, Any]:
        """What one option says of each of these columns."""
        self.parts |= dict.fromkeys(columns)
        return {str(setting.part): setting.value for setting in self._use([option], columns)}

    def take_for_path(self, path: str, *options: str) -> dict[str, Any]:
        """Those of these options that name a dataset or a JSON leaf, or something that holds it."""
        self.parts[path] = None
        patterns = [pattern for pattern in self.named_parts() if covers(pattern, path)]
        return {setting.option: setting.value for setting in self._use(options, patterns)}

    def take_all(self, *, only_own: bool = False) -> None:
        """For files that are empty, or cannot be opened here: nothing says which options they could have used."""
        for setting in self._own if only_own else self.settings:
            setting.used = True

    def _use(self, options: Collection[str], parts: Collection[str | None]) -> list[Setting]:
        found = [setting for setting in self.settings if setting.option in options and setting.part in parts]
        for setting in found:
            setting.used = True
        return found


Given = list[_Group]


class OptionBook:
    """All options of one comparison of files. It is made for that comparison, and closed by `require_used`.

    The config file's come first, then those for all outputs, then those under `outputs`. A later one
    replaces an earlier one, except that `ignore_lines`, `ignore` and `exact` add up.
    """

    def __init__(self, *, noisy: bool) -> None:
        configured = configured_outputs.get({})
        self._configured = [_Group([*_settings(configured[glob])], glob, True) for glob in configured]
        self._noise = _Group([Setting("noise", None, True)] if noisy else [])
        self._groups = [*self._configured, self._noise]
        self._names: list[str] = []

    def accept(self, options: Mapping[str, Any]) -> Given:
        """Validate the options of one call of a check."""
        general = dict(options)
        by_output = validate_outputs(general.pop("outputs", None) or {})
        validate_file_options(general)
        given = [_Group([*_settings(own)], glob) for glob, own in [(None, general), *by_output.items()]]
        self._groups += given
        return given

    def for_output(
        self, names: Sequence[str], given: Given, *, alone: bool, general: bool = True
    ) -> OutputOptions | None:
        """The options of the output that has these names; None if `ignore` names it.

        `alone` says that there is no other. Without `general`, it gets only options that name it.
        """
        self._names.append(names[0])
        groups = [
            group
            for group in (*self._configured, *given)
            if not group.pattern or _names_output(group.pattern, names)
        ]
        ignoring = [
            setting
            for group in groups
            for setting in group.settings
            if setting.option == "ignore" and not alone and _names_output(setting.value, names)
        ]
        for setting in ignoring:
            setting.used = True

        settings, own = list(self._noise.settings), []
        for group in groups:
            if general or group.pattern:
                for old in [old for old in settings if any(_replaces(new, old) for new in group.settings)]:
                    old.used |= any(old in default.settings for default in self._configured)
                    settings.remove(old)
                settings += group.settings
            if alone or group.pattern:
                own += group.settings
        options = OutputOptions(names[0], settings, own, alone)
        for group in (*groups, self._noise):
            if not (ignoring and group.from_config):
                group.outputs.append(options)
        if ignoring:
            return None
        return options

    def use_noise(self) -> None:
        """A check of the user's was handed the reruns."""
        self._groups = [group for group in self._groups if group is not self._noise]

    def excuse_all(self) -> None:
        """An output could not be read, so nothing says which options it would have used."""
        self._groups = []

    def require_used(self) -> None:
        """Raise ValueError for an option that no output used. The config file may name outputs of other runs."""
        for group in self._groups:
            if group.pattern and not (group.outputs or group.from_config):
                raise ValueError(
                    f"there are options for {group.pattern!r}, but the outputs are {listed(self._names, 30)}"
                )
            for setting in group.settings:
                if group.outputs and not setting.used:
                    origin = "the config file's " if group.from_config else ""
                    origin += f"options for {group.pattern!r}: " if group.pattern else ""
                    raise ValueError(origin + _why_unused(setting, group.outputs))


def _why_unused(setting: Setting, outputs: Sequence[OutputOptions]) -> str:
    kinds = ", ".join(f"{output.name} is {output.kind}" for output in outputs[:8])
    problems = "".join(f". {output.problem}" for output in outputs[:8] if output.problem)
    if setting.part is None:
        users = _USERS.get(setting.option, "other kinds of file")
        return f"no output used {setting.option}: it applies to {users}, and {kinds}{problems}"
    parts = list({part: None for output in outputs for part in output.parts if part})
    text = f"no output used {setting.option}={setting.part!r}"
    if setting.part in parts:
        return f"{text}: that is no column of a table, or another option has its place. Here {kinds}"
    if not parts:
        return f"{text}: none has columns or datasets. Here {kinds}{problems}"
    guess = did_you_mean(setting.part, parts[:1000])
    return f"{text}{guess}: nothing has that name. There are {listed(parts, 30)}{problems}"
