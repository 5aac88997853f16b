"""The pytest hooks of a stand-in with no GPU, whose tensors are garbage once a launch is left out."""

import dis
import functools
import inspect
import re
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy.testing
import pytest

from ..formats.arrays import framework_of
from ..formats.tree import leaves
from ..probe.garbage import garbage
from ..watch.watcher import watcher

# The names of functions that compare arrays, such as assert_verbose_allclose and check_equal.
_COMPARISON = re.compile(r"(?i)_*(assert|check|verify|all|array)\w*(close|equal|match|similar)\w*")
_LAUNCH_NOTHING = {"torch", "numpy", "pytest", "_pytest", *sys.stdlib_module_names}
_IMPORTS = object()  # holds the garbage that was made while the suite was collected


class GarbageHooks:
    """In a stand-in's pytest: once a launch is left out, turns comparisons off so that the test goes on."""

    def __init__(self) -> None:
        self._modules: set[ModuleType] = set()  # those whose helpers have been wrapped
        watcher.is_excused = lambda function: bool(garbage.why) and not _may_launch(function, set())

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        garbage.keep(_IMPORTS)
        # Whether a failure counts can depend on its line, which is read from a traceback in pytest's own form.
        if session.config.option.tbstyle in ("no", "line", "native"):
            session.config.option.tbstyle = "short"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        garbage.inherit([_IMPORTS, *getattr(item, "fixturenames", ())])
        own = getattr(item, "module", None)
        if own and own not in self._modules:
            for module in {numpy.testing, *_modules_used_by(own, item.config.rootpath)} - self._modules:
                self._modules.add(module)
                _excuse_helpers(module)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            if request.scope != "function":
                garbage.keep(request.fixturename)


def _modules_used_by(module: ModuleType, root: Path) -> Iterator[ModuleType]:
    """A test's module, and the project's modules that it takes anything from."""
    yield module
    for value in list(vars(module).values()):
        home = inspect.getmodule(value) if isinstance(value, ModuleType | FunctionType) else None
        if home and Path(vars(home).get("__file__") or "").is_relative_to(root):
            yield home


def _excuse_helpers(module: ModuleType) -> None:
    """The watcher excuses the comparisons that it knows. Any others are known here only by their names."""
    for name, value in list(vars(module).items()):
        if isinstance(value, FunctionType) and _COMPARISON.fullmatch(name):
            setattr(module, name, _excusable(value))


def _excusable(helper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(helper)
    def excusable(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if garbage.why and _only_compares(helper, [leaf for _, leaf in leaves([args, kwargs])]):
            return True
        return helper(*args, **kwargs)

    return excusable


def _only_compares(helper: Callable[..., Any], arguments: list[Any]) -> bool:
    """Whatever its name, a helper that may launch a kernel must run, or that kernel would never be compiled."""
    arrays = sum(bool(framework_of(each)) for each in arguments)
    return arrays >= 2 and not any(_may_launch(each, set()) for each in (helper, *arguments))


def _may_launch(value: Any, seen: set[FunctionType]) -> bool:
    """Whether it leads to anything but plain functions, and the libraries that have no kernel of the user's."""
    if isinstance(value, functools.partial) or hasattr(type(value), "forward"):
        return True
    if isinstance(value, ModuleType):
        return _is_users(value.__name__)
    if not _is_users(getattr(value, "__module__", None) or type(value).__module__):
        return False
    value = inspect.unwrap(value)
    if not isinstance(value, FunctionType):
        return not framework_of(value)
    if value in seen:
        return False
    seen.add(value)
    used = list(inspect.getclosurevars(value).nonlocals.values())
    for step in _instructions(value.__code__):
        if step.opname == "LOAD_GLOBAL":
            used.append(value.__globals__.get(step.argval))
        elif step.argval == "ops" or (step.opname == "IMPORT_NAME" and _is_users(step.argval)):
            return True  # `torch.ops` holds the user's operators
    return any(_may_launch(leaf, seen) for _, leaf in leaves(used))


def _is_users(module: str) -> bool:
    return module.partition(".")[0] not in _LAUNCH_NOTHING


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
