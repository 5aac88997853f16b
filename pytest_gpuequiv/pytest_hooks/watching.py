"""The pytest hooks that watch each test's comparisons, in the process that runs the test."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from ..watch import audit
from ..watch.functions import watch_frameworks, watch_helpers
from ..watch.watcher import watcher
from .payload import editing_payload


class WatchHooks:
    """Puts what a test compared on its teardown report, which xdist and pytest-forked carry between processes.

    That is the payload's `ratings` if `rates`, and otherwise its `observations`.
    """

    def __init__(self, helpers: Sequence[str], folder: Path, *, rates: bool) -> None:
        self._helpers, self._folder, self._rates = helpers, folder, rates
        watch_frameworks()

    def pytest_collection_finish(self) -> None:
        try:
            watch_helpers(self._helpers, self._folder)
        except ValueError as error:
            raise pytest.UsageError(f"gpuequiv: {error}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        # Hypothesis draws other examples on each target, so theirs cannot be paired.
        if self._rates or not getattr(getattr(item, "function", None), "is_hypothesis_test", False):
            watcher.start(item.config.rootpath, item.path)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when != "teardown":
            return report
        with editing_payload(report) as payload:
            if watcher.trouble:
                payload.notes.append(watcher.trouble)
            if self._rates:
                payload.ratings = audit.rate([watcher.stop()])
            else:
                payload.observations = watcher.stop()
        return report
