"""The pytest hooks that watch each test's comparisons, in the process that runs the test."""

import inspect
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import pytest

from ..model.observations import Observations
from ..watch import audit
from ..watch.functions import watch_frameworks, watch_helpers
from ..watch.reading import called_by, likely_helpers, loads_arrays
from ..watch.watcher import WatchedTest, name_of, watcher
from .payload import editing_payload


class WatchHooks:
    """Puts what a test compared on its teardown report, which xdist and pytest-forked carry between processes.

    That is the payload's `ratings` if `rates`, and otherwise its `observations`. `is_plain_host` says that
    this is a target which cannot import a helper's module if that needs CUDA, nor the tests that use it.
    """

    def __init__(
        self, helpers: Sequence[str], folder: Path, *, rates: bool, is_plain_host: bool = False
    ) -> None:
        self._helpers, self._folder, self._rates = helpers, folder, rates
        self._is_plain_host = is_plain_host
        self._called: dict[object, list[FunctionType]] = {}  # by each test function and its class
        watch_frameworks()

    def pytest_collection_finish(self) -> None:
        if self._is_plain_host:  # the user's own pytest has refused any name that is wrong
            for helper in self._helpers:
                with suppress(Exception):
                    watch_helpers([helper], self._folder)
            return
        try:
            watch_helpers(self._helpers, self._folder)
        except ValueError as error:
            raise pytest.UsageError(f"gpuequiv: {error}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        config = item.config
        if self._rates:
            watcher.start(WatchedTest(config.rootpath, item.path, audits=True, pairs=False))
        elif not _draws_examples(item):
            audits = config.getoption("gpuequiv_audit", None) or config.getini("gpuequiv_audit")
            watcher.start(WatchedTest(config.rootpath, item.path, self._loads_arrays(item), bool(audits)))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        outer = watcher.in_shared_fixture
        watcher.in_shared_fixture = outer or fixturedef.scope != "function"
        try:
            return (yield)
        finally:
            watcher.in_shared_fixture = outer

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when != "teardown":
            return report
        with editing_payload(report) as payload:
            if watcher.trouble:
                payload.notes.append(watcher.trouble)
            observed = watcher.stop()
            if self._rates:
                payload.ratings = audit.rate([observed])
            elif observed.items or _draws_examples(item):
                payload.observations = observed
            else:
                payload.observations = Observations(unwatched=likely_helpers(self._called_by(item)))
        return report

    def _called_by(self, item: pytest.Item) -> list[FunctionType]:
        function, owner = getattr(item, "function", None), getattr(item, "cls", None)
        if (function, owner) not in self._called:
            test = function and inspect.unwrap(function)
            self._called[function, owner] = []
            if isinstance(test, FunctionType):
                self._called[function, owner] = called_by(test, owner, lambda file: _is_own(file, item))
        return self._called[function, owner]

    def _loads_arrays(self, item: pytest.Item) -> bool:
        """Whether the file of the test, of a fixture of it, or of a helper beside it, reads arrays from files."""
        definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        fixtures = [definition.func for listed in definitions.values() for definition in listed]
        files = {str(item.path)}
        files.update(each.__code__.co_filename for each in fixtures if isinstance(each, FunctionType))
        for function in self._called_by(item):
            if Path(function.__code__.co_filename).parent in (item.path.parent, item.path.parent.parent):
                files.add(function.__code__.co_filename)
        return any(_is_own(file, item) and loads_arrays(file) for file in files)


def _is_own(file: str, item: pytest.Item) -> bool:
    return bool(name_of(file, item.config.rootpath, item.path))


def _draws_examples(item: pytest.Item) -> bool:
    """Hypothesis draws other examples on each target, so their comparisons cannot be paired."""
    return bool(getattr(getattr(item, "function", None), "is_hypothesis_test", False))
