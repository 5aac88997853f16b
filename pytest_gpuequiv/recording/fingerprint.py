"""Digests of a call's inputs, by value: equal on any machine, checkout path, framework and device."""

import dataclasses
import enum
import functools
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..execution.command.job import CommandJob
from ..formats.array_files import array_bytes
from ..formats.arrays import framework_of, to_numpy
from ..formats.tree import MAX_DEPTH
from ..frameworks.adapters import FRAMEWORKS
from .store import digest, file_parts

# Code may change between a golden recording and a run, and differs by arch. It is not an input.
_CODE_SUFFIXES = {".py", ".sh", ".cu", ".cuh", ".ptx", ".cubin", ".fatbin", ".so"}
_LONGEST_REPR = 14_284  # bits in 4,300 digits, past which Python will not write an integer in decimal


def of_function(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], root: Path
) -> dict[str, str]:
    hasher = _Hasher(root)
    inputs = {f"argument {index}": value for index, value in enumerate(args, 1)}
    inputs |= {f"argument {name}": value for name, value in kwargs.items()}
    inputs |= {f"the function's {name}": value for name, value in _captured(function)}
    return {name: hasher.of(value) for name, value in inputs.items()}


def of_command(job: CommandJob) -> dict[str, str]:
    """Taken before placeholders are filled, and without the executable."""
    hasher = _Hasher(job.root)
    found = {"the arguments": hasher.of(job.argv[1:])}
    for name, source in job.inputs.items():
        if name == os.path.normpath(str(job.argv[0])):
            continue
        if isinstance(source, Path) and (folder := job.root / source).is_dir():
            found[f"input {name}"] = hasher.of(
                {str(path.relative_to(folder)): path for path in _data_files(folder)}
            )
        else:
            found[f"input {name}"] = hasher.of(source)
    return found


def _data_files(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if (
            path.is_file()
            and not _is_code(path)
            and not {".git", "__pycache__"} & {*path.relative_to(folder).parts}
        ):
            yield path


def _is_code(path: Path) -> bool:
    with open(path, "rb") as file:
        return path.suffix in _CODE_SUFFIXES or file.read(4).startswith((b"\x7fELF", b"#!"))


def _captured(function: Any) -> Iterator[tuple[str, Any]]:
    """The values that a callable brings with it. Of its globals, only arrays count: the rest is code."""
    if isinstance(function, functools.partial):
        yield from ((f"bound argument {index}", value) for index, value in enumerate(function.args, 1))
        yield from ((f"bound argument {name}", value) for name, value in function.keywords.items())
        yield from _captured(function.func)
    elif isinstance(function, types.MethodType):
        yield "self", function.__self__
        yield from _captured(function.__func__)
    elif hasattr(function, "_torchdynamo_orig_callable"):  # the wrapper that `torch.compile` makes
        yield from _captured(function._torchdynamo_orig_callable)
    elif isinstance(function, types.FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                yield f"variable {name}", cell.cell_contents
        if function.__defaults__ or function.__kwdefaults__:
            yield "defaults", (function.__defaults__, function.__kwdefaults__)
        for name in _global_names(function.__code__):
            if framework_of(function.__globals__.get(name)):
                yield f"global {name}", function.__globals__[name]
    elif not isinstance(function, type | types.BuiltinFunctionType) and not _is_library_object(function):
        yield "state", function


def _global_names(code: types.CodeType) -> set[str]:
    inner = [_global_names(item) for item in code.co_consts if isinstance(item, types.CodeType)]
    return set(code.co_names).union(*inner)


def _is_library_object(value: Any) -> bool:
    """A compiled or wrapped function, whose state is caches."""
    package = type(value).__module__.partition(".")[0]
    in_framework = any(package in adapter.packages for adapter in FRAMEWORKS.values())
    return callable(value) and (in_framework or package in ("ctypes", "functools", "numpy"))


class _Hasher:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._open: set[int] = set()  # the objects being walked, to stop at a cycle

    def of(self, value: Any) -> str:
        if id(value) in self._open:
            return "cycle"
        if len(self._open) > MAX_DEPTH:
            raise ValueError(
                f"an input is nested more than {MAX_DEPTH} levels deep, so it cannot be recorded"
            )
        self._open.add(id(value))
        try:
            return digest(part.encode(errors="surrogatepass") if isinstance(part, str) else part
                          for part in self._parts(value))[:32]  # fmt: skip
        finally:
            self._open.discard(id(value))

    def _parts(self, value: Any) -> Iterator[str | bytes | memoryview]:
        if isinstance(value, enum.Enum):
            yield f"enum {value.name}"
        elif isinstance(value, np.generic) or framework_of(value):
            yield from self._array(value)
        elif isinstance(value, int) and value.bit_length() > _LONGEST_REPR:
            yield hex(value)
        elif value is None or isinstance(value, bool | int | float | complex | range | np.dtype):
            yield repr(value)
        elif isinstance(value, str):
            yield f"text {value.replace(str(self._root), '')}"
        elif isinstance(value, bytes | bytearray):
            yield b"bytes " + value
        elif isinstance(value, os.PathLike):
            path = self._root / value
            yield from file_parts(path) if path.is_file() and not _is_code(path) else ["path"]
        elif isinstance(value, Mapping):
            yield from ["mapping", *sorted(self.of(key) + self.of(item) for key, item in value.items())]
        elif isinstance(value, set | frozenset):
            yield from ["set", *sorted(map(self.of, value))]
        elif isinstance(value, list | tuple):
            yield from ["sequence", *map(self.of, value)]
        else:
            yield self.of(_state(value))

    def _array(self, value: Any) -> Iterator[str | bytes | memoryview]:
        array = to_numpy(value)
        yield f"array {array.dtype.name} {array.shape}"
        if isinstance(array, np.ma.MaskedArray):
            yield self.of([array.compressed(), np.ma.getmaskarray(array)])
        elif array.dtype.hasobject:
            yield self.of(array.tolist())
        else:
            yield from array_bytes(np.asarray(array))


def _state(value: Any) -> Any:
    """Plain values that stand for any other object."""
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
        return value.__name__.rpartition(".")[2]
    if isinstance(value, types.FunctionType | types.MethodType | functools.partial):
        return dict(_captured(value))
    if _is_library_object(value):
        return "function"
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if "torch.nn" in sys.modules and isinstance(value, sys.modules["torch.nn"].Module):
        return value.state_dict()
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # a handle of some kind, with no value to speak of
        return type(value).__name__
    if isinstance(recipe, str):
        return recipe
    return [type(value).__name__, *recipe[1:3], *(list(items or ()) for items in recipe[3:5])]
