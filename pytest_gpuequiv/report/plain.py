"""Turns the report's dataclasses into the builtins that every JSON parser accepts, and back."""

import functools
import json
import math
from dataclasses import Field, fields, is_dataclass
from typing import Any, TypeVar

import msgspec

from ..redaction import redact

T = TypeVar("T")

_SEQUENCES = (list, tuple)
_TOO_LONG_FOR_DECIMAL = 10**4300  # Python neither prints nor parses a decimal integer of over 4,300 digits


def to_plain(value: Any) -> Any:
    """Secrets are hidden, lone surrogates are spelled out, and a number that JSON cannot hold becomes text.

    That text is "NaN", "Infinity", "-Infinity", or a huge integer in hexadecimal.
    """
    return _strict(msgspec.to_builtins(value, enc_hook=_builtin, str_keys=True))


def _builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    return str(value)


def _strict(value: Any) -> Any:
    if isinstance(value, str):
        return _spelled_out(redact(value))
    if isinstance(value, dict):
        return {_spelled_out(key): _strict(item) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, int) and abs(value) >= _TOO_LONG_FOR_DECIMAL:
        return hex(value)
    return value


def _spelled_out(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def exact_integers(item: dict[str, Any]) -> dict[str, Any]:
    """An `object_hook` for `json.loads`, which reads a measure's huge integers back."""
    for name in ("observed", "allowed"):
        if isinstance(item.get(name), str) and item[name].startswith(("0x", "-0x")):
            item[name] = int(item[name], 16)
    return item


def from_plain(data: Any, kind: type[T]) -> T:
    """Undo `to_plain`. An unknown field is ignored. Raises ValueError if the data is not of that kind."""
    try:
        value = msgspec.convert(data, kind, strict=False)  # not strict, so that "NaN" is a float
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    _require_fields(value, data)
    return value


def _require_fields(value: Any, data: Any) -> None:
    """A default must not take the place of lost data. Only a field that older reports lack is marked optional."""
    if isinstance(value, _SEQUENCES):
        for item, item_data in zip(value, data, strict=True):
            _require_fields(item, item_data)
        return
    for field in _fields_of(value.__class__):
        if field.name in data:
            _require_fields(getattr(value, field.name), data[field.name])
        elif not field.metadata.get("optional"):
            raise ValueError(f"the field {field.name!r} is missing")


@functools.cache
def _fields_of(kind: Any) -> tuple[Field[Any], ...]:
    return fields(kind) if is_dataclass(kind) else ()
