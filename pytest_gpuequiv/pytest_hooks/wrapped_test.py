"""One wrapped test in the user's own pytest: a single call on every target, and the reports of a single run."""

import os
import warnings

import pytest

from ..execution.suite.job import TestJob, UsesFixture
from ..execution.suite.messages import TestDetails
from ..execution.suite.suite import WrappedSuite
from ..judging.judge import observations_agree
from ..judging.outcome import CallLog
from ..model.observations import Observations
from ..model.states import Outcome
from ..model.targets import TargetId
from ..session.ledger import NothingToDo, Work
from ..watch import audit
from .launching import log_file_of
from .payload import editing_payload
from .tests import TestHooks, test_id


class WrappedTest:
    """Takes the place of a test's setup, call and teardown. `TestHooks` gives it its outcome, as it does any test."""

    def __init__(self, item: pytest.Item, hooks: TestHooks, suite: WrappedSuite) -> None:
        self._item, self._hooks, self._suite = item, hooks, suite
        self._details: dict[str, TestDetails] = {}  # by target
        self._audited: list[Observations] = []

    def run(self, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        """Return the reports of the three phases. Raises `UsesFixture` if the test must run in this process."""
        item = self._item
        self._hooks.begin(item, wrapped=True)
        setup = pytest.CallInfo.from_call(lambda: None, "setup")
        passed_on = KeyboardInterrupt, pytest.exit.Exception, UsesFixture
        call = pytest.CallInfo.from_call(lambda: self._call(nextitem), "call", reraise=passed_on)
        # An earlier test that ran in this process may have left fixtures for the one after it.
        setup_state = item.session._setupstate
        teardown = pytest.CallInfo.from_call(lambda: setup_state.teardown_exact(nextitem), "teardown")

        first = next(iter(self._details.values()), TestDetails())
        item.user_properties[:] = first.properties
        self._pass_on_warnings(first)
        self._pass_on_stops()
        self._pass_on_log()
        reports = [self._report(phase) for phase in (setup, call, teardown)]
        _, call_report, last_report = reports
        self._mark_skip_or_xfail(call_report, first)
        call_report.sections = last_report.sections = self._sections(failed=call_report.failed)
        with editing_payload(last_report) as payload:
            payload.notes += first.notes
            payload.ratings = audit.rate(self._audited)
        return reports

    def _call(self, nextitem: pytest.Item | None) -> None:
        __tracebackhide__ = True
        item, ledger, options = self._item, self._hooks.ledger(), self._hooks.options()
        next_id = test_id(nextitem) if nextitem else None
        job = TestJob(self._suite, test_id(item), next_id, observations_agree, isolate=options.isolate)
        try:
            results, log = ledger.call(Work.of_test(item.name, job), options)
        except NothingToDo:
            pytest.skip(ledger.outcome().message.removeprefix("skipped: ") or "no target applies to it")
        finally:
            self._details = job.details
        if ledger.session.settings.audit:
            sound = [result for result in results.ran if result.target not in log.differing]
            self._audited = [run.output for result in sound for run in result.runs]
        marks = {label: details.xpassed for label, details in self._details.items() if details.xpassed}
        for target in log.differing:
            mark = marks.get(target.label)
            if mark and mark.covers_differs and _only_differs(log, target):
                log.expected[target.label] = mark.reason
        strict = [label for label, mark in marks.items() if mark.strict]
        # A difference needs a baseline that passes, so one that the mark covers is enough for a strict mark.
        if strict and not log.expected and not any(target.label in marks for target in log.differing):
            failure = f"[XPASS(strict)] on {', '.join(strict)}: {marks[strict[0]].reason}"
            log.unmet.append(failure)
        self._hooks.conclude()

    def _report(self, phase: pytest.CallInfo[None]) -> pytest.TestReport:
        report = pytest.TestReport.from_item_and_call(self._item, phase)
        self._hooks.follow(report, phase)
        return report

    def _mark_skip_or_xfail(self, report: pytest.TestReport, first: TestDetails) -> None:
        if report.passed and first.xfail_reason and first.outcome == Outcome.PASSED:
            report.wasxfail = first.xfail_reason
        if not (report.skipped and isinstance(report.longrepr, tuple)):
            return
        path, line, _ = self._item.reportinfo()
        report.longrepr = os.fspath(path), (line or 0) + 1, report.longrepr[2]
        expected = self._labels_with(Outcome.XFAILED)
        if expected:
            report.wasxfail = self._details[expected[0]].xfail_reason

    def _labels_with(self, outcome: Outcome) -> list[str]:
        return [label for label, details in self._details.items() if details.outcome == outcome]

    def _sections(self, *, failed: bool) -> list[tuple[str, str]]:
        """What each target that failed printed; or if none did, what the first printed."""
        if self._item.config.option.capture == "no":
            for label, details in self._details.items():
                for title, text in details.sections:
                    if title == "Output":
                        print(f"\n[{label}] {text}", end="")
        labels = self._labels_with(Outcome.FAILED) if failed else []
        sections = []
        for label in labels or list(self._details)[:1]:
            sections += [(f"{title} on {label}", text) for title, text in self._details[label].sections]
        return sections

    def _pass_on_stops(self) -> None:
        session = self._item.session
        for label, details in self._details.items():
            if details.should_stop:
                session.shouldstop = f"on {label}, {details.should_stop}"
            if details.should_fail:
                session.shouldfail = f"on {label}, {details.should_fail}"

    def _pass_on_log(self) -> None:
        log_file = log_file_of(self._item.config)
        if log_file:
            log_file.writelines(details.logged for details in self._details.values())
            log_file.flush()

    def _pass_on_warnings(self, details: TestDetails) -> None:
        for category, text, file, line in details.warnings:
            arguments = {
                "warning_message": warnings.WarningMessage(text, category, file, line),
                "when": "runtest",
                "nodeid": self._item.nodeid,
                "location": None,
            }
            self._item.ihook.pytest_warning_recorded.call_historic(kwargs=arguments)


def _only_differs(log: CallLog, target: TargetId) -> bool:
    """Whether its runs ended well. A mark does not cover a stray access or a fall back to the CPU."""
    return target in log.ran and not any(target in findings.errors for findings in log.findings)
