"""Default limits of `assert_aggregate_close` for each dtype. Importing this does not import NumPy."""

import numbers
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from ..suggest import did_you_mean
from .validation import require_number

LIMIT_NAMES = ("rel_l2", "precision", "scale", "rtol", "atol", "outliers")
MANY_PARTS = 50  # leaves or files. Nobody reads every figure of so many that pass
RELATIVE, ELEMENTWISE = ("rel_l2", "precision", "scale"), ("rtol", "atol")
_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}

# The limits by dtype, and whether `expected` is a baseline.
_setting: ContextVar[tuple[Mapping[str, Any], bool]] = ContextVar("gpuequiv_limits", default=({}, False))
_among_many = ContextVar("gpuequiv_among_many", default=False)


def validate_limits(table: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Check a mapping from dtype name to options, and return it under NumPy's names for the dtypes."""
    if not isinstance(table, Mapping):
        raise ValueError(f"limits={table!r}: give a table for each dtype, as in float32 = {{rel_l2 = 1e-4}}")
    checked: dict[str, dict[str, Any]] = {}
    for key, options in table.items():
        name = _dtype_name(key)
        if name is None:
            raise ValueError(f"limits for {key!r}: that is not a numeric dtype, such as float32 or bfloat16")
        if name in checked:
            raise ValueError(f"limits for {key!r}: {name} is given twice")
        if not isinstance(options, Mapping):
            raise ValueError(f"limits for {key}: {options!r} is not a table, such as {{rel_l2 = 1e-4}}")
        try:
            checked[name] = validate_options(options)
        except (TypeError, ValueError) as error:
            raise ValueError(f"limits for {key}: {error}") from None
    return checked


@contextmanager
def set_within(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def use_limits(table: Mapping[str, Any], *, baseline: bool = False) -> AbstractContextManager[None]:
    """Make `table` the defaults of `assert_aggregate_close` inside the block.

    `baseline` says that `expected` is another target's output, and not a reference that may have a wider type.
    """
    return set_within(_setting, (validate_limits(table), baseline))


def against_baseline() -> bool:
    return _setting.get()[1]


def judging_parts(count: int) -> AbstractContextManager[None]:
    """Inside the block, `among_many` says whether an output has so many parts that a pass needs no detail."""
    return set_within(_among_many, among_many() or count > MANY_PARTS)


def among_many() -> bool:
    return _among_many.get()


def has_defaults(*dtype_names: str) -> bool:
    return any(map(_setting.get()[0].get, dtype_names))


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
    if isinstance(value, str) and value.lower() in ("tf32", "tensorfloat32"):
        return "tf32"
    if isinstance(value, str) and value.lower() == "fp8_accumulation":
        return "fp8_accumulation"
    name = _dtype_name(value)
    if name is None or not name.startswith(("float", "bfloat", "complex")):
        raise ValueError(
            f'precision={value!r}: give "tf32", "fp8_accumulation" or a float dtype, such as "bfloat16"'
        )
    return name


def _dtype_name(value: Any) -> str | None:
    """NumPy's name for a numeric dtype of any framework; None for anything else."""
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
        return dtype.name
    return None
