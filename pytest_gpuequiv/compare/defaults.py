"""Validates and holds the config file's defaults, by dtype and by output. Importing this does not import NumPy."""

import numbers
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from ..suggest import did_you_mean
from .validation import require_number

LIMIT_NAMES = ("rel_l2", "precision", "scale", "rtol", "atol", "outliers")
MANY_PARTS = 50  # leaves or files. Nobody reads every figure of so many that pass
RELATIVE, ELEMENTWISE = ("rel_l2", "precision", "scale"), ("rtol", "atol")
_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
_ARITHMETIC = {"tf32": "tf32", "tensorfloat32": "tf32", "fp8_accumulation": "fp8_accumulation"}

# The limits by dtype, and whether `expected` is a baseline.
_setting: ContextVar[tuple[Mapping[str, Any], bool]] = ContextVar("gpuequiv_limits", default=({}, False))
_among_many = ContextVar("gpuequiv_among_many", default=False)

OptionsByOutput = Mapping[str, Mapping[str, Any]]

# Those of `assert_files_close` that can be given for one output.
OPTION_NAMES = (
    *("ignore_lines", "ignore", "key", "exact", "where", "aggregates", "group_by", "false_alarm", "schema"),
    *("read", "mask", "truth", "bits", "modulus", "dtype", "shape", *LIMIT_NAMES),
)
configured_outputs: ContextVar[OptionsByOutput] = ContextVar("gpuequiv_outputs")


def validate_limits(table: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Check a mapping from dtype name to options, and return it under NumPy's names for the dtypes."""
    if not isinstance(table, Mapping):
        raise ValueError(f"limits={table!r}: give a table for each dtype, as in float32 = {{rel_l2 = 1e-4}}")
    checked: dict[str, dict[str, Any]] = {}
    for key, options in table.items():
        dtype = numeric_dtype(key)
        if dtype is None:
            raise ValueError(f"limits for {key!r}: that is not a numeric dtype, such as float32 or bfloat16")
        if dtype.name in checked:
            raise ValueError(f"limits for {key!r}: {dtype.name} is given twice")
        if not isinstance(options, Mapping):
            raise ValueError(f"limits for {key}: {options!r} is not a table, such as {{rel_l2 = 1e-4}}")
        try:
            checked[dtype.name] = validate_options(options)
        except (TypeError, ValueError) as error:
            raise ValueError(f"limits for {key}: {error}") from None
    return checked


class _SetWithin:
    """Sets a variable inside a block, in a third of the time that `contextmanager` takes."""

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)


def use_limits(table: Mapping[str, Any], *, baseline: bool = False) -> AbstractContextManager[None]:
    """Make `table` the defaults of `assert_aggregate_close` inside the block.

    `baseline` says that `expected` is another target's output, and not a reference that may have a wider type.
    """
    return _SetWithin(_setting, (validate_limits(table), baseline))


def against_baseline() -> bool:
    return _setting.get()[1]


def judging_parts(count: int) -> AbstractContextManager[None]:
    """Inside the block, `among_many` says whether an output has so many parts that a pass needs no detail."""
    return _SetWithin(_among_many, among_many() or count > MANY_PARTS)


def among_many() -> bool:
    return _among_many.get()


def has_defaults(*dtype_names: str) -> bool:
    table = _setting.get()[0]
    return bool(table) and any(map(table.get, dtype_names))


def with_defaults(dtype_name: str, explicit: Mapping[str, Any], *, widened: bool) -> dict[str, Any]:
    """`explicit` over the defaults of that dtype. Choosing one rule drops the defaults of the other.

    `widened` says that the call has `truth` or `noise`, which belong to the relative rule.
    """
    defaults = _setting.get()[0].get(dtype_name, {})
    dropped: tuple[str, ...] = ()
    if explicit.keys() & ELEMENTWISE:
        dropped = RELATIVE
    elif "precision" in explicit:
        dropped = (*ELEMENTWISE, "rel_l2")
    elif widened or explicit.keys() & RELATIVE:
        dropped = ELEMENTWISE
    return {name: value for name, value in defaults.items() if name not in dropped} | dict(explicit)


def validate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The limits that are set, as builtins."""
    for name in options:
        if name not in LIMIT_NAMES:
            guess = did_you_mean(name, LIMIT_NAMES)
            raise ValueError(f"{name!r} is not an option{guess}: choose from {', '.join(LIMIT_NAMES)}")
    given = {name: value for name, value in options.items() if value is not None}
    for name in RELATIVE:
        if name in given and given.keys() & ELEMENTWISE:
            raise ValueError(
                f"{name}={given[name]!r} has no effect beside rtol or atol: give one or the other"
            )
    return {name: _checked(name, value) for name, value in given.items()}


def _checked(name: str, value: Any) -> Any:
    if name == "precision":
        return _precision(value)
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()  # scale=x.abs().max()
    number = require_number(name, value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if name == "outliers" and number >= 1:
        raise ValueError(f"outliers={value!r}: give a count as an int, or a share as a float below 1")
    return number


def _precision(value: Any) -> str:
    if isinstance(value, str) and value.lower() in _ARITHMETIC:
        return _ARITHMETIC[value.lower()]
    dtype = numeric_dtype(value)
    if dtype is None or not dtype.name.startswith(("float", "bfloat", "complex")):
        raise ValueError(
            f'precision={value!r}: give "tf32", "fp8_accumulation" or a float dtype, such as "bfloat16"'
        )
    return str(dtype.name)


def numeric_dtype(value: Any) -> Any:
    """NumPy's type for a numeric dtype of any framework, or for its name; None for anything else."""
    import numpy as np

    from ..formats.arrays import dtype_named, is_extended

    try:
        if isinstance(value, str) or type(value).__module__ == "torch":
            dtype = dtype_named(_ALIASES.get(str(value), str(value)))
        else:
            dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        return None
    if dtype.kind in "biufc" or is_extended(dtype):
        return dtype
    return None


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
    return _SetWithin(configured_outputs, table)
