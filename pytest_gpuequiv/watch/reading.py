"""What can be learnt by reading a test's code, without running it."""

import functools
import inspect
import itertools
import linecache
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_LONGEST_CODE = 160  # characters
_COMMENT = re.compile(r"\s+#.*")
_LOADER = re.compile(
    r"\b(?:(?:np|numpy|cp|cupy|jnp|torch|pickle|joblib|json)\.load|h5py\.File"
    r"|loadtxt|genfromtxt|fromfile|load_file|safe_open|loadmat|read_csv|read_parquet)\("
)
_FLOAT = re.compile(r"\b\d+\.\d+(?:[eE][-+]?\d+)?")
_HELPER_NAME = re.compile(r"assert|check|close|compare|verify|equal|near|match|similar", re.IGNORECASE)
_FRAMEWORKS = ("numpy", "torch", "cupy", "triton", "pytest", "_pytest", "unittest", "pytest_gpuequiv")
_MOST_HELPERS = 3


_calls: dict[tuple[str, int, int], str] = {}


def call_text(frame: FrameType) -> str:
    """The source of the call that a frame is making, on one line."""
    key = frame.f_code.co_filename, frame.f_lineno, frame.f_lasti
    if key not in _calls:
        _calls[key] = _source_at(frame.f_code, frame.f_lasti)
    return _calls[key]


def _source_at(code: CodeType, offset: int) -> str:
    first, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    if first is None or last is None:
        return ""
    lines = [linecache.getline(code.co_filename, number).encode() for number in range(first, last + 1)]
    lines[-1] = lines[-1][:end]  # the columns count bytes
    lines[0] = lines[0][start:]
    parts = [line.decode(errors="replace") for line in lines]
    parts[:-1] = [_COMMENT.sub("", part) for part in parts[:-1]]
    return " ".join(" ".join(parts).split())[:_LONGEST_CODE]


@functools.cache
def loads_arrays(file: str) -> bool:
    """Whether a source file calls one of the usual functions that read arrays from a file."""
    return any(map(_LOADER.search, linecache.getlines(file)))


@functools.cache
def float_literals(file: Path) -> frozenset[float]:
    """The numbers that a source file writes with a decimal point, less their signs."""
    return frozenset(map(float, _FLOAT.findall("".join(linecache.getlines(str(file))))))


def called_by(test: FunctionType, owner: type | None, is_own: Callable[[str], bool]) -> list[FunctionType]:
    """The functions that a test names, directly or through functions in files that are the project's own."""
    found = [test]
    for function in found:  # which grows meanwhile
        if function is test or is_own(function.__code__.co_filename):
            found += [named for named in dict.fromkeys(_named_in(function, owner)) if named not in found]
    return found[1:]


def _named_in(function: FunctionType, owner: type | None) -> Iterator[FunctionType]:
    """Globals, their attributes if they are modules, and the methods of the test's class."""
    names = list(_names(function.__code__))
    values: list[Any] = [function.__globals__.get(name) for name in names]
    for module in [value for value in values if type(value) is ModuleType]:
        values += [vars(module).get(name) for name in names]
    if owner:
        methods = (inspect.getattr_static(owner, name, None) for name in names)
        values += [method.__func__ if type(method) is staticmethod else method for method in methods]
    for value in values:
        if type(value) is FunctionType and (value.__module__ or "").partition(".")[0] not in _FRAMEWORKS:
            yield value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def likely_helpers(functions: list[FunctionType]) -> tuple[str, ...]:
    """Of `called_by`'s functions, the ones that seem to compare two values, as `watch` would name them."""
    names = []
    for function in functions:
        takes_two = function.__code__.co_argcount >= 2 or function.__code__.co_flags & inspect.CO_VARARGS
        if takes_two and _HELPER_NAME.search(function.__name__) and "<" not in function.__qualname__:
            names.append(f"{function.__module__}:{function.__qualname__}")
    return tuple(names[-_MOST_HELPERS:])  # the innermost
