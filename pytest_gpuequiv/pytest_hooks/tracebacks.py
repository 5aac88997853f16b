"""Makes pytest print one traceback for each finding, and not one for each test that it fails."""

from collections.abc import Callable, Generator
from typing import Any

import pytest

from ..report.text import counted

_EVERY_TRACEBACK = 2  # the verbosity at which none is left out


class TracebackHooks:
    """Hides reports from pytest's FAILURES section alone. Its counts, short summary and JUnit file stay whole.

    `repeats` gives the node ids of the failures that an earlier traceback stands for.
    """

    def __init__(self, repeats: Callable[[], set[str]]) -> None:
        self._repeats = repeats
        self._failed: list[pytest.TestReport] = []  # all of them, while some are hidden

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_before_the_failures(
        self, terminalreporter: "pytest.TerminalReporter", config: pytest.Config
    ) -> Generator[None, Any, Any]:
        prints_tracebacks = config.option.tbstyle not in ("no", "line") and not config.option.no_summary
        if prints_tracebacks and config.get_verbosity() < _EVERY_TRACEBACK:
            failed, repeats = terminalreporter.stats.get("failed", []), self._repeats()
            shown = [report for report in failed if report.nodeid not in repeats]
            if len(shown) < len(failed):
                self._failed, terminalreporter.stats["failed"] = failed, shown
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_after_the_failures(
        self, terminalreporter: "pytest.TerminalReporter"
    ) -> Generator[None, Any, Any]:
        if self._failed:
            hidden = len(self._failed) - len(terminalreporter.stats["failed"])
            terminalreporter.stats["failed"], self._failed = self._failed, []
            terminalreporter.write_line(
                f"\ngpuequiv left out {counted(hidden, 'more traceback')} of the same findings: -vv prints them."
            )
        return (yield)
