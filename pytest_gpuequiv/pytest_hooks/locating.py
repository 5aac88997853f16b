"""Adds to a failed test's message the launch at which the failure starts, and the command that reruns it alone."""

import os
from collections.abc import Sequence

import pytest

from ..judging.cells import report_call
from ..judging.outcome import CallLog
from ..locating.commands import exec_command, pytest_command
from ..model.targets import Target
from ..report.located import located_text
from ..report.model import FAILING
from ..session.ledger import Ledger


def add_location(item: pytest.Item, report: pytest.TestReport, ledger: Ledger, log: CallLog) -> None:
    """`log` is the call that failed the test."""
    cancel_timer = getattr(item.config.hook, "pytest_timeout_cancel_timer", None)
    if cancel_timer:  # pytest-timeout's limit is on the test, which has ended
        cancel_timer(item=item)
    ledger.locate(log)
    _add_rerun_commands(_argument_for(item, ledger.test_id), log, ledger.targets_of(log))
    text = located_text(report_call(log))
    if text and hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("gpuequiv", text)  # type: ignore[union-attr]


def _argument_for(item: pytest.Item, test_id: str) -> str:
    """What names the test from the folder in which pytest was started."""
    _, separator, name = test_id.partition("::")
    return os.path.relpath(item.path, item.config.invocation_params.dir) + separator + name


def _add_rerun_commands(test: str, log: CallLog, targets: Sequence[Target]) -> None:
    by_label = {target.label: target for target in targets}
    for result, cell in zip(log.results.targets, report_call(log).cells, strict=True):
        target = by_label.get(cell.target)
        if target is None or target.id != result.target or cell.verdict not in FAILING:
            continue
        if log.results.wrapped and result.last.failed:
            log.reruns[target.id] = exec_command(test, target)
            continue
        against = [item.against for item in cell.judgements if not item.comparison.passed]
        baselines = [by_label[label] for label in against if label in by_label] or list(targets[:1])
        log.reruns[target.id] = pytest_command(test, [*baselines, target], wrapped=log.results.wrapped)
