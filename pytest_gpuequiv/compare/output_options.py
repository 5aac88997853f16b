"""Options for each of a command's files, as the config file gives them. Importing this does not import NumPy."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from ..suggest import did_you_mean
from .defaults import LIMIT_NAMES, set_within, validate_options
from .validation import require_number

OptionsByOutput = Mapping[str, Mapping[str, Any]]

# Those of `assert_files_close` that can be given for one output.
OPTION_NAMES = (
    *("ignore_lines", "ignore", "key", "exact", "where", "aggregates", "group_by", "false_alarm", "schema"),
    *("read", "mask", "truth", "bits", "modulus", "dtype", "shape", *LIMIT_NAMES),
)

_configured: ContextVar[OptionsByOutput | None] = ContextVar("gpuequiv_outputs", default=None)


def validate_outputs(table: Any) -> dict[str, dict[str, Any]]:
    """Check a mapping from a glob to the options of the outputs that it matches."""
    example = 'give options for each name or glob, as in {"*.csv": {"key": "id"}}'
    if not isinstance(table, Mapping):
        raise TypeError(f"outputs={table!r}: {example}")
    for pattern, options in table.items():
        if not (isinstance(pattern, str) and isinstance(options, Mapping)):
            raise TypeError(f"outputs has {pattern!r}: {options!r}: {example}")
        try:
            validate_file_options(options)
        except (TypeError, ValueError) as error:
            raise ValueError(f"options for {pattern!r}: {error}") from None
    return {pattern: dict(options) for pattern, options in table.items()}


def validate_file_options(options: Mapping[str, Any]) -> None:
    """Find bad values now: two files that are equal would never put them to use."""
    for name in options.keys() - {*OPTION_NAMES}:
        raise TypeError(f"{name!r} is not an option for files{did_you_mean(name, OPTION_NAMES)}")
    limits = {name: value for name, value in options.items() if name in LIMIT_NAMES}
    for name in ("rtol", "atol"):
        if isinstance(limits.get(name), Mapping):
            for part, value in limits.pop(name).items():
                require_number(f"{name}[{part!r}]", value)
    validate_options(limits)
    for name in (*LIMIT_NAMES, "ignore_lines", "key", "aggregates") if options.get("bits") else ():
        if options.get(name) not in (None, ()):
            raise ValueError(
                f"the options bits and {name} belong to different checks: give each output its own"
            )
    line_patterns(options.get("ignore_lines"))


def line_patterns(value: Any) -> list[re.Pattern[str]]:
    """The option `ignore_lines`, compiled."""
    if isinstance(value, str | re.Pattern):
        value = [value]
    patterns = []
    for text in value or ():
        try:
            patterns.append(re.compile(text))
        except (re.error, TypeError) as error:
            raise ValueError(f"ignore_lines={text!r} is not a regular expression: {error}") from None
        if patterns[-1].search("") and patterns[-1].search("\0"):
            raise ValueError(f"ignore_lines={text!r} matches every line: look for a stray | or *")
    return patterns


def use_outputs(table: OptionsByOutput) -> AbstractContextManager[None]:
    """Make `table` the defaults of `assert_files_close` inside the block."""
    return set_within(_configured, table)


def configured_outputs() -> OptionsByOutput:
    return _configured.get() or {}
