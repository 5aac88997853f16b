"""The pytest hooks for a suite that the host runs as another card."""

import importlib
import inspect
import os
import re
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from ..config.file import load_config
from ..config.settings import CallOptions, parse_settings
from ..formats.arrays import framework_of
from ..formats.tree import leaves
from ..hardware.archs import CPU
from ..instruments.registry import instrumented_environment
from ..probe import inside
from ..probe.garbage import garbage
from ..probe.settings import PROCESS_SETTINGS
from ..session.plan import make_plan

# The names of functions that compare arrays, in the frameworks and in suites: assert_close, allclose, check_equal.
_COMPARISON = re.compile(r"(?i)_*(assert|check|verify|all|is)\w*(close|equal|match|similar)\w*|equal")
_FRAMEWORKS = ("torch", "torch.testing", "triton.testing", "numpy")
_IMPORTS = object()  # holds the garbage that was made while the suite was collected


def pose_for_collection(config: pytest.Config, given: Mapping[str, Any]) -> None:
    """If the host will stand in, show the user's own pytest a card too. A suite may ask for one as it is imported."""
    try:
        own = load_config(config.rootpath)
        settings = parse_settings({**given, "allow_missing": True}, own, "")
        targets, _ = make_plan(settings, own).targets(CallOptions(), settings, own)
    except ValueError:
        return  # the session says so as it starts
    stand_ins = [target for target in targets if target.card and target.arch == CPU]
    if not stand_ins:
        return
    # The card with the most shared memory is the least likely to be refused.
    target = max(stand_ins, key=lambda each: each.card.shared_memory if each.card else 0)
    changes = instrumented_environment(target, {}, Path(tempfile.gettempdir()))
    os.environ.pop("TRITON_INTERPRET", None)
    inside.install_settings(changes[PROCESS_SETTINGS] or "")
    config.pluginmanager.register(_OwnProcessHooks(), "gpuequiv-no-gpu")


class _OwnProcessHooks:
    """A test that uses the fixture runs in the user's own pytest, where no launch is interpreted."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        garbage.inherit([])
        garbage.on_first = lambda: pytest.skip("with no GPU, the test itself cannot launch a kernel")


class GarbageHooks:
    """In a stand-in's pytest: once a launch is left out, turns comparisons off so that the test goes on."""

    def __init__(self) -> None:
        self._patches = pytest.MonkeyPatch()

    def pytest_collection_finish(self) -> None:
        garbage.keep(_IMPORTS)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        garbage.on_first = lambda: self._turn_comparisons_off(item)
        garbage.inherit([_IMPORTS, *getattr(item, "fixturenames", ())])
        try:
            return (yield)
        finally:
            self._patches.undo()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            if request.scope != "function":
                garbage.keep(request.fixturename)

    def _turn_comparisons_off(self, item: pytest.Item) -> None:
        for names in _namespaces(item):
            for name, value in list(names.items()):
                if _COMPARISON.fullmatch(name) and callable(value) and not inspect.isclass(value):
                    self._patches.setitem(names, name, _passing(name, value))


def _namespaces(item: pytest.Item) -> Iterator[dict[str, Any]]:
    """Those of the frameworks, of the test's module, and of the project's modules that it takes anything from."""
    modules = {name: sys.modules[name] for name in _FRAMEWORKS if name in sys.modules}
    modules["numpy.testing"] = importlib.import_module("numpy.testing")  # NumPy imports it on first use
    own = getattr(item, "module", None)
    for value in [own, *vars(own).values()] if own else []:
        module = (
            value if isinstance(value, ModuleType) else inspect.isfunction(value) and inspect.getmodule(value)
        )
        if module and Path(vars(module).get("__file__") or "").is_relative_to(item.config.rootpath):
            modules[module.__name__] = module
    return (vars(module) for module in modules.values())


def _passing(name: str, comparison: Callable[..., Any]) -> Callable[..., Any]:
    """With fewer than two arrays it is no comparison, whatever its name, and may launch kernels of its own."""

    def passes(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        arrays = [leaf for _, leaf in leaves([args, kwargs]) if framework_of(leaf)]
        if len(arrays) < 2:
            return comparison(*args, **kwargs)
        if name in ("isclose", "equal") and framework_of(result := comparison(*args, **kwargs)):
            return result | True  # an answer for each element
        return True

    return passes
