"""Outputs and options as JSON, with their bulk in blobs. Decoding imports and calls nothing that a file names."""

import collections
import dataclasses
import enum
import importlib.util
import json
import math
import re
import sys
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import msgspec
import numpy as np

from ..formats.array_files import little_endian, read_arrays, safetensors_parts
from ..formats.arrays import Array, dtype_named, framework_of, from_numpy, is_extended, to_numpy
from ..model.observations import Observation, Observations
from ..model.results import CommandResult
from .store import Store, file_parts

# Bits. Python can be set to refuse decimal text of over 640 digits, and by default refuses 4,300.
LONGEST_DECIMAL = 2048
_COMMAND = ("files", "metrics", "log_path", "returncode", "metric_steps")
_SETS = {"set": set, "frozenset": frozenset}


class Unrecordable(TypeError):
    """A value has no form but a pickle."""


def encode(value: Any, store: Store) -> Any:
    """None, booleans, integers, finite floats, text and lists are themselves; the rest are `{"type": ...}`."""
    if isinstance(value, np.generic):
        return {**_encode_array(np.asarray(value), store), "type": "scalar"}
    if isinstance(value, enum.Enum):
        return {"type": "enum", **_class_name(type(value)), "value": encode(value.value, store)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "text": repr(value)}
    if isinstance(value, int) and value.bit_length() > LONGEST_DECIMAL:
        return {"type": "int", "text": hex(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return [encode(item, store) for item in value]
    if isinstance(value, Observations):
        return _encode_observations(value)
    framework = framework_of(value)
    if framework:
        return {**_encode_array(to_numpy(value), store), "torch": framework == "torch"}
    return _encode_container(value, store) or _encode_other(value, store)


def _encode_observations(observations: Observations) -> str:
    """A suite makes many thousands, so fields that have their defaults are left out."""
    defaults = {field.name: field.default for field in dataclasses.fields(Observation)}
    items = [
        {name: value for name, value in item.items() if value is not defaults[name]}
        for item in msgspec.to_builtins(observations.items)
    ]
    return json.dumps(items, separators=(",", ":"))  # msgspec writes NaN as null


def decode_observations(text: str | None) -> Observations | None:
    """Read the output of a wrapped test's run. A run that skipped or crashed has none."""
    if text is None:
        return None
    return Observations(msgspec.convert(json.loads(text), tuple[Observation, ...]))


def _class_name(kind: type) -> dict[str, str]:
    return {"module": kind.__module__, "name": kind.__qualname__}


def _encode_array(array: Array, store: Store) -> dict[str, Any]:
    if isinstance(array, np.ma.MaskedArray):
        data, mask = _encode_array(array.data, store), _encode_array(np.ma.getmaskarray(array), store)
        return {"type": "masked", "data": data, "mask": mask}
    if array.dtype.hasobject:
        raise Unrecordable("an array of Python objects")
    dtype = little_endian(array.dtype)
    is_number = dtype.kind in "biufc" or is_extended(dtype)
    return {
        "type": "array",
        "dtype": dtype.name if is_number else np.lib.format.dtype_to_descr(dtype),
        "shape": list(array.shape),
        "blob": store.add_blob(lambda: safetensors_parts("data", np.asarray(array)), ".safetensors"),
    }


def _encode_container(value: Any, store: Store) -> dict[str, Any] | None:
    if isinstance(value, CommandResult):
        return {"type": "command", "fields": {name: encode(getattr(value, name), store) for name in _COMMAND}}
    if isinstance(value, Mapping):
        return {
            "type": "dict",
            "items": [[encode(key, store), encode(item, store)] for key, item in value.items()],
        }
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {
            field.name: encode(getattr(value, field.name), store) for field in dataclasses.fields(value)
        }
        return {"type": "dataclass", **_class_name(type(value)), "fields": fields}
    if isinstance(value, tuple):
        items = [encode(item, store) for item in value]
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", ())
        if value and len(names) == len(value):
            return {
                "type": "namedtuple",
                **_class_name(type(value)),
                "fields": dict(zip(names, items, strict=True)),
            }
        return {"type": "tuple", "items": items}
    if type(value) in _SETS.values():
        return {"type": type(value).__name__, "items": [encode(item, store) for item in value]}
    return None


def _encode_other(value: Any, store: Store) -> Any:
    if isinstance(value, complex):
        return {"type": "complex", "items": encode([value.real, value.imag], store)}
    if isinstance(value, bytes | bytearray):
        return {"type": "bytes", "blob": store.add_blob(lambda: [bytes(value)], ".bin")}
    if isinstance(value, PurePath):
        if not (isinstance(value, Path) and value.is_file()):
            return {"type": "path", "text": str(value)}
        suffix = "".join(part for part in value.suffixes[-2:] if re.fullmatch(r"\.\w{1,12}", part, re.ASCII))
        return {"type": "file", "name": value.name, "blob": store.add_blob(lambda: file_parts(value), suffix)}
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return {"type": "dtype", "name": dtype_named(str(value)).name}
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return {"type": "dtype", "name": np.dtype(value).name}
    if type(value).__name__ in ("Table", "DataFrame") and hasattr(value, "__arrow_c_stream__"):
        library = type(value).__module__.partition(".")[0]
        return {
            "type": "table",
            "library": library,
            "blob": store.add_blob(lambda: [_arrow_file(value)], ".arrow"),
        }
    raise Unrecordable(f"a value of type {type(value).__qualname__}")


def _arrow_file(value: Any) -> memoryview:
    import pyarrow as pa

    table, sink = pa.table(value), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue())


class Decoder:
    """With `frameworks`, tensors and data frames get their own type back where its library is installed."""

    def __init__(self, store: Store, *, frameworks: bool) -> None:
        self._store = store
        self._frameworks = frameworks

    def __call__(self, data: Any) -> Any:
        if isinstance(data, list):
            return [*map(self, data)]
        if not isinstance(data, dict):
            return data
        kind = data["type"]
        if "blob" in data:
            return self._from_blob(kind, data, self._store.blob(data["blob"]))
        if "fields" in data:
            return _instance(kind, data, {name: self(item) for name, item in data["fields"].items()})
        if "items" in data:
            builders: dict[str, Any] = {
                "dict": dict,
                "tuple": tuple,
                "complex": lambda pair: complex(*pair),
                **_SETS,
            }
            return builders[kind](self(data["items"]))
        match kind:
            case "float":
                return float(data["text"])
            case "int":
                return int(data["text"], 16)
            case "path":
                return PurePath(data["text"])  # pure: it names nothing that may be opened
            case "dtype":
                return dtype_named(data["name"])
            case "masked":
                return np.ma.MaskedArray(self(data["data"]), self(data["mask"]))
            case "enum":
                known, value = _loaded_class(data), self(data["value"])
                members = known if known and issubclass(known, enum.Enum) else ()
                return next((member for member in members if member.value == value), value)
        raise KeyError(kind)

    def _wants(self, library: str) -> bool:
        return self._frameworks and (library in sys.modules or importlib.util.find_spec(library) is not None)

    def _from_blob(self, kind: str, data: dict[str, Any], path: Path) -> Any:
        if kind == "file":
            return path
        if kind == "bytes":
            return path.read_bytes()
        if kind == "table":
            return self._table(data["library"], path)
        arrays, name = read_arrays(path), data["dtype"]
        dtype = dtype_named(name) if isinstance(name, str) else np.lib.format.descr_to_dtype(_tuples(name))
        array = arrays["data"].reshape(-1).view(np.uint8).view(dtype).reshape(data["shape"])
        if kind == "scalar":
            return array[()]
        return from_numpy(array, "torch") if data.get("torch") and self._wants("torch") else array

    def _table(self, library: str, path: Path) -> Any:
        import pyarrow as pa

        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        if library == "polars" and self._wants("polars"):
            return importlib.import_module("polars").from_arrow(table)
        return table.to_pandas() if library == "pandas" and self._wants("pandas") else table


def _tuples(fields: Any) -> Any:
    """A structured dtype's description, after JSON made lists of its tuples."""
    if isinstance(fields, str):
        return fields
    return [(name, _tuples(kind), *map(tuple, shape)) for name, kind, *shape in fields]


def _loaded_class(data: dict[str, Any]) -> type | None:
    """The class, if this process has defined it already."""
    found: Any = sys.modules.get(data["module"])
    for name in data["name"].split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def _instance(kind: str, data: dict[str, Any], fields: dict[str, Any]) -> Any:
    if kind == "command":
        if not all(isinstance(path, Path) for path in (fields["log_path"], *fields["files"].values())):
            raise ValueError("a command's file is not in the recording")
        names = {name: str(file["name"]) for name, file in data["fields"]["files"]["items"]}
        return CommandResult(**{name: fields[name] for name in _COMMAND}, file_names=names)
    known: Any = _loaded_class(data)
    if kind == "namedtuple":
        if not (known and issubclass(known, tuple) and getattr(known, "_fields", None) == tuple(fields)):
            return collections.namedtuple("Recorded", list(fields), rename=True)(*fields.values())
        return tuple.__new__(known, fields.values())
    if not (
        dataclasses.is_dataclass(known) and {item.name for item in dataclasses.fields(known)} == {*fields}
    ):
        known = dataclasses.make_dataclass("Recorded", list(fields))
    instance: Any = object.__new__(known)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
