"""Adds to a failed test's message the launch at which the failure starts, and the command that reruns it alone."""

import os
from collections.abc import Sequence
from itertools import islice

import pytest

from ..judging.cells import report_call
from ..judging.outcome import CallLog
from ..locating.commands import exec_command, pytest_command
from ..model.targets import Target
from ..report.located import located_text
from ..report.model import FAILING
from ..report.text import one_line
from ..session.ledger import Ledger

_SETUP_OPTIONS = (
    *("-c", "--config-file", "--rootdir", "--confcutdir", "--import-mode"),
    *("-m", "-o", "--override-ini", "-p", "-W"),
)


def add_location(item: pytest.Item, report: pytest.TestReport, ledger: Ledger, log: CallLog) -> None:
    """`log` is the call that failed the test."""
    cancel_timer = getattr(item.config.hook, "pytest_timeout_cancel_timer", None)
    if cancel_timer:  # pytest-timeout's limit is on the test, which has ended
        cancel_timer(item=item)
    ledger.locate(log)
    test = [_argument_for(item, ledger.test_id), *_options_of_suite(item.config)]
    _add_rerun_commands(test, log, ledger.targets_of(log))
    text = located_text(report_call(log))
    if text and hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("gpuequiv", text)  # type: ignore[union-attr]


def _argument_for(item: pytest.Item, test_id: str) -> str:
    """What names the test from the folder in which pytest was started."""
    _, separator, name = test_id.partition("::")
    if one_line(name) != name:  # no report shows a secret or a control character, so every parameter is run
        name = name.partition("[")[0]
    return os.path.relpath(item.path, item.config.invocation_params.dir) + separator + name


def _options_of_suite(config: pytest.Config) -> list[str]:
    """The options that were typed and that the test may need: the project's own, and those that set pytest up."""
    takes_value = dict.fromkeys(_SETUP_OPTIONS, True)
    for option in config._parser._anonymous.options:  # what `parser.addoption` adds, as in a conftest file
        has_value = option.attrs().get("action", "store") in ("store", "append")
        takes_value |= dict.fromkeys(option.names(), has_value)
    kept, words = [], iter(map(str, config.invocation_params.args))
    for word in words:
        name, equals, _ = word.partition("=")
        if name in takes_value:
            kept += [word, *islice(words, int(takes_value[name] and not equals))]
    return kept


def _add_rerun_commands(test: Sequence[str], log: CallLog, targets: Sequence[Target]) -> None:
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
