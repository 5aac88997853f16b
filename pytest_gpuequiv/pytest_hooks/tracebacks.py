"""Makes pytest print one traceback for each finding, and not one for each test that it fails."""

import copy
from collections.abc import Callable, Generator
from typing import Any

import pytest

from ..report.text import counted

_EVERY_TRACEBACK = 2  # the verbosity at which none is left out


class TracebackHooks:
    """Hides reports from pytest's FAILURES section alone. Its counts, short summary and JUnit file stay whole.

    `repeats` gives the node ids of the failures that an earlier traceback stands for. `is_ours` says whether
    the test with a node id ran on the targets.
    """

    def __init__(self, repeats: Callable[[], set[str]], is_ours: Callable[[str], bool]) -> None:
        self._repeats, self._is_ours = repeats, is_ours
        self._failed: list[pytest.TestReport] = []  # all of them, while some are hidden or cut short

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_before_the_failures(
        self, terminalreporter: "pytest.TerminalReporter", config: pytest.Config
    ) -> Generator[None, Any, Any]:
        failed = terminalreporter.stats.get("failed", [])
        if failed and config.option.tbstyle != "no" and not config.option.no_summary:
            self._failed, terminalreporter.stats["failed"] = failed, self._shown(failed, config)
        return (yield)

    def _shown(self, failed: list[pytest.TestReport], config: pytest.Config) -> list[pytest.TestReport]:
        if config.option.tbstyle == "line":
            return [_as_one_line(report) if self._is_ours(report.nodeid) else report for report in failed]
        if config.get_verbosity() >= _EVERY_TRACEBACK:
            return failed
        repeats = self._repeats()
        return [report for report in failed if report.nodeid not in repeats]

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_after_the_failures(
        self, terminalreporter: "pytest.TerminalReporter"
    ) -> Generator[None, Any, Any]:
        hidden = 0
        if self._failed:
            hidden = len(self._failed) - len(terminalreporter.stats["failed"])
            terminalreporter.stats["failed"], self._failed = self._failed, []
        if hidden:
            terminalreporter.write_line(
                f"\ngpuequiv left out {counted(hidden, 'more traceback')} of the same findings: -vv prints them."
            )
        return (yield)


class _CauseAlone:
    """Takes the place of a report's `longrepr`. It keeps only the line that `--tb=line` is meant to print."""

    def __init__(self, reprcrash: object) -> None:
        self.reprcrash = reprcrash

    def toterminal(self, writer: object) -> None:
        pass


def _as_one_line(report: pytest.TestReport) -> pytest.TestReport:
    """pytest 9 prints a failure's whole message above its line, and ours holds each target's traceback."""
    cause = getattr(report.longrepr, "reprcrash", None)
    if cause is None:
        return report
    brief: Any = copy.copy(report)
    brief.longrepr = _CauseAlone(cause)
    return brief  # type: ignore[no-any-return]
