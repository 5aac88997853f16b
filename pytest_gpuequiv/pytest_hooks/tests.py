"""The pytest hooks that follow each test. Registered only in a session that uses gpuequiv."""

import os
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import pytest

from ..compare.defaults import use_limits, use_outputs
from ..compare.result import EquivalenceError
from ..config.settings import CallOptions
from ..current import driving_targets
from ..execution.function.patches import Patch
from ..execution.function.pickling import mark_test_module
from ..frameworks.triton.imported import ImportedKernels
from ..judging.cells import cause_of, told_failure
from ..judging.outcome import CallLog, Decision
from ..model.failures import FailureRecord, KnownChanges
from ..model.states import Outcome
from ..recording.schema import TestEntry
from ..recording.store import RecordingError, test_key
from ..report.files import to_json
from ..session.core import Session
from ..session.ledger import Ledger
from .expected import excuse
from .fixture import GpuEquiv
from .locating import add_location
from .patches import PatchWatcher
from .payload import editing_payload

_LONGEST_MESSAGE = 2000  # characters of a failure that our reports keep; pytest prints it whole


@dataclass
class _Test:
    """The running test, from its setup to its teardown."""

    item: pytest.Item
    ledger: Ledger
    wrapped: bool = False
    options: CallOptions | None = None  # None until the test asks for the fixture's services
    outcome: Outcome = Outcome.PASSED
    message: str = ""
    skipped_by_us: bool = False
    accepted: list[FailureRecord] | None = None  # its known failures, if all that it had were expected
    settled: int = 0  # how many of its calls were made before its teardown


class TestHooks:
    """Gives each test a ledger, and turns that into the test's outcome and its row of the report.

    It lives in each process that runs tests. Rows travel to `SummaryHooks` in the payload of pytest's own reports.
    """

    __test__ = False

    def __init__(self, session: Session, config: pytest.Config) -> None:
        self.session = session
        self.fixture = GpuEquiv(self)
        self._config = config
        self._test: _Test | None = None
        self._setting_up: list[Ledger] = []  # of the fixtures above function scope that are being set up
        self._shared: dict[str, dict[str, CallLog]] = {}  # the calls of each such fixture, while it lives
        self._ended_shared: dict[str, CallLog] = {}  # those of fixtures that ended with the running test
        self._ran_in_workers: set[str] = set()  # the node ids of such tests
        self._imported = ImportedKernels()
        self._patches = PatchWatcher()
        config.add_cleanup(self._patches.stop)

    def begin(self, item: pytest.Item, *, wrapped: bool = False) -> None:
        """Open a test's ledger. A `wrapped` test's code runs on the targets, and not here."""
        function = item.obj if isinstance(item, pytest.Function) and not wrapped else None
        examples = bool(getattr(function, "is_hypothesis_test", False))
        if examples and uses_fixture(item):
            _lift_deadline(function)
        self._test = _Test(item, Ledger(self.session, test_id(item), examples=examples), wrapped)

    def _running(self) -> _Test:
        __tracebackhide__ = True
        if self._test is None:
            raise RuntimeError("the gpuequiv fixture can only be used while a test is running")
        return self._test

    def ledger(self, *, for_new_call: bool = False) -> Ledger:
        """That of the running test, or of the fixture above function scope that is being set up."""
        __tracebackhide__ = True
        test = self._running()
        module = getattr(test.item, "module", None)
        if isinstance(module, ModuleType):
            mark_test_module(module)
        if not self._setting_up:
            return test.ledger
        if for_new_call and (self.session.writer or self.session.recorded):
            raise pytest.UsageError(
                f"the fixture {self._setting_up[-1].test_id!r} outlives a test, so its runs cannot be recorded "
                "or replayed: make the call in the test, or in a function-scoped fixture"
            )
        return self._setting_up[-1]

    def options(self) -> CallOptions:
        __tracebackhide__ = True
        test = self._running()
        if self._setting_up:
            return CallOptions()
        test.options = test.options or marker_options(test.item, self.session)
        return test.options

    def patches(self) -> list[Patch]:
        return self._patches.active()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        """Runs that several tests share belong to each test that uses their fixture, whatever it hands on."""
        __tracebackhide__ = True
        if request.scope == "function":
            return (yield)
        name, ledger = str(request.fixturename), Ledger(self.session, str(request.fixturename))
        self._setting_up.append(ledger)
        try:
            return (yield)
        finally:
            self._setting_up.pop()
            if ledger.logs:
                where = f"the fixture {name!r} in {request.node.nodeid or 'the session'}"
                self._shared[name] = ledger.named_logs(where)
                request.addfinalizer(lambda: self._ended_shared.update(self._shared.pop(name, {})))

    def _adopt_shared_calls(self, test: _Test) -> None:
        names = set(getattr(test.item, "fixturenames", ()))
        request = getattr(test.item, "funcargs", {}).get("request")
        if request:
            names.update(request.fixturenames)  # with those that it fetched by name
        for name in self._shared.keys() & names:
            for log in self._shared[name].values():
                test.ledger.own(log)

    def around_call(self) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        with use_limits(self.session.config.limits_for()), use_outputs(self.session.config.outputs):
            try:
                with driving_targets(uses_fixture(self._running().item)):
                    result = yield
            except pytest.skip.Exception:
                self._raise_failure(self._running())  # here, so that an xfail mark applies to it
                raise
        self.conclude()
        return result

    def _raise_failure(self, test: _Test) -> None:
        __tracebackhide__ = True
        self._adopt_shared_calls(test)
        outcome = test.ledger.outcome()
        if outcome.call:
            raise pytest.fail.Exception(explained(outcome), pytrace=False) from None

    def conclude(self) -> None:
        """Give a test whose own code passed its outcome, as part of its call phase."""
        __tracebackhide__ = True
        test = self._running()
        self._adopt_shared_calls(test)
        if not test.ledger.logs and not self.session.recorded:
            return
        test.ledger.miss_unused_recordings(skipped=False)
        outcome = test.ledger.outcome()
        if outcome.status == Outcome.FAILED:
            raise pytest.fail.Exception(explained(outcome), pytrace=False)  # no line of the test is to blame
        if outcome.status == Outcome.SKIPPED and any(log.ran for log in test.ledger.logs):
            test.skipped_by_us = True
            pytest.skip(outcome.message)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._test and self._test.item is item:
            self.follow(report, call)
        # pytest-testmon cannot see the code that ran in a worker. With no coverage, it never deselects the test.
        coverage = getattr(report, "nodes_files_lines", {})
        for nodeid in self._ran_in_workers.intersection(coverage):
            del coverage[nodeid]
        return report

    def follow(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        """Take in one phase of the running test, and amend its report. The teardown closes the test."""
        test = self._running()
        try:
            if report.when == "teardown":
                self._judge_late_calls(test, report)
            else:
                self._judge_skip(test, report)
                test.settled = len(test.ledger.logs)
            told = _call_told_of(test, report, call)
            if told and report.when == "call":
                test.accepted = excuse(report, test.ledger, told)
            _note_outcome(test, report, call)
            if told and report.failed:
                _name_the_cause(test, report, call, told)
            if report.when == "teardown":
                self._test = None
                self._close(test, report)
        except RecordingError as error:
            report.outcome, report.longrepr = "failed", str(error)
            test.outcome, test.message = Outcome.FAILED, str(error)

    def _judge_skip(self, test: _Test, report: pytest.TestReport) -> None:
        """A skip, wherever it came from, hides neither a crash nor recorded runs that went unchecked."""
        if not report.skipped or hasattr(report, "wasxfail") or test.skipped_by_us:
            return
        self._adopt_shared_calls(test)
        test.ledger.miss_unused_recordings(skipped=True)
        outcome = test.ledger.outcome()
        if outcome.call:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "skipped"
            report.outcome, report.longrepr = "failed", f"{explained(outcome)} ({why})"

    def _judge_late_calls(self, test: _Test, report: pytest.TestReport) -> None:
        """Those that a fixture made in its teardown."""
        if report.failed or len(test.ledger.logs) == test.settled:
            return
        outcome = test.ledger.outcome(start=test.settled)
        if outcome.status == Outcome.FAILED:
            report.outcome, report.longrepr = "failed", explained(outcome)
        elif outcome.status == Outcome.SKIPPED and report.passed:
            report.outcome, report.longrepr = "skipped", (str(test.item.path), 0, outcome.message)

    def _close(self, test: _Test, report: pytest.TestReport) -> None:
        ledger = test.ledger
        shared, self._ended_shared = self._ended_shared, {}
        for calls in self._shared.values():
            shared |= calls
        is_ours = test.wrapped or uses_fixture(test.item)
        if not ledger.logs and (test.outcome == Outcome.PASSED or not is_ours):
            return
        self._ran_in_workers.add(test.item.nodeid)
        row = ledger.close(test.outcome, test.message)
        report.user_properties += [
            (f"gpuequiv:{label}", str(word)) for label, word in row.tests[0].verdicts().items()
        ]
        with editing_payload(report) as payload:
            payload.row = to_json(row, summed_up=False)
            known = self.session.known
            if known and (test.outcome == Outcome.PASSED or test.accepted is not None):
                accepted = test.accepted or []
                payload.known = KnownChanges(
                    accepted, known.mended(row.tests[0], accepted, ledger.extra_modes)
                )
            payload.imported = self._imported.new()
            for name, log in shared.items():
                if ledger.has(log) and log.ran:
                    # A call that a failure or a skip kept the test from judging is excused.
                    payload.shared[name] = ledger.own(log).checked or test.outcome != Outcome.PASSED

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # pytest-forked reports a child that died with a phase of its own, and no teardown.
        if self.session.writer and report.when not in ("setup", "call", "teardown"):
            with suppress(RecordingError):  # the recording is then partial
                self.session.writer.add_test(
                    TestEntry(report.nodeid, Outcome.FAILED, "its process crashed.", [])
                )

    def pytest_keyboard_interrupt(self) -> None:
        if self.session.writer:
            self.session.writer.whole = False

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and self.session.writer:
            self.session.writer.whole = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.session.settings.shard:
            number, count = map(int, self.session.settings.shard.split("/"))
            ours = {item: int(test_key(test_id(item)), 16) % count == number - 1 for item in items}
            self._config.hook.pytest_deselected(items=[item for item in items if not ours[item]])
            items[:] = [item for item in items if ours[item]]


def explained(outcome: Decision) -> str:
    """The whole message of a failure, with every target of the call that failed."""
    if outcome.call is None:
        return outcome.message
    return str(told_failure(outcome.call))


def _note_outcome(test: _Test, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
    if report.passed or test.outcome == Outcome.FAILED:
        return
    test.outcome = Outcome(report.outcome)
    if report.skipped and hasattr(report, "wasxfail"):
        test.outcome = Outcome.XFAILED
    if test.accepted is not None and not report.failed:
        test.message = report.wasxfail
    elif report.failed and test.ledger.explains_failure:
        test.message = ""
    elif isinstance(report.longrepr, str):
        test.message = report.longrepr[:_LONGEST_MESSAGE]
    elif call.excinfo:
        test.message = str(call.excinfo.value).strip()[:_LONGEST_MESSAGE] or repr(call.excinfo.value)
    elif isinstance(report.longrepr, tuple):
        test.message = report.longrepr[2]


def _call_told_of(test: _Test, report: pytest.TestReport, call: pytest.CallInfo[None]) -> CallLog | None:
    """The call whose failure this report is, if it is a failure of ours."""
    if not report.failed:
        return None
    is_text = isinstance(report.longrepr, str)
    message = str(report.longrepr if is_text else call.excinfo and call.excinfo.value)
    # The test may have caught what we raised, and then failed for a reason of its own.
    told = [log for log in test.ledger.logs if log.message and message.startswith(log.message)]
    return told[-1] if told else None


def _name_the_cause(
    test: _Test, report: pytest.TestReport, call: pytest.CallInfo[None], told: CallLog
) -> None:
    """Give a failure of ours the line that pytest's short summary and --tb=line show: its target and cause."""
    if isinstance(report.longrepr, str):
        message = report.longrepr
        raised = pytest.CallInfo.from_call(lambda: pytest.fail(message, pytrace=False), call.when)
        assert raised.excinfo
        report.longrepr = raised.excinfo.getrepr(style="value")
    add_location(test.item, report, test.ledger, told)
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is None:
        return
    crash.message = cause_of(told)
    if not (call.excinfo and call.excinfo.errisinstance(EquivalenceError)):  # no line of the test raised it
        path, line, _ = test.item.reportinfo()
        crash.path, crash.lineno = os.fspath(path), (line or 0) + 1


def uses_fixture(item: pytest.Item) -> bool:
    return "gpuequiv" in getattr(item, "fixturenames", ())


def test_id(item: pytest.Item) -> str:
    """The node id, without the "@group" that some releases of xdist append under --dist=loadgroup."""
    parent, appended, _ = item.nodeid.rpartition(f"::{item.name}@")
    if appended:
        return f"{parent}::{item.name}"
    return item.nodeid


def marker_options(item: pytest.Item, session: Session) -> CallOptions:
    __tracebackhide__ = True
    options = CallOptions()
    for marker in reversed(list(item.iter_markers("gpuequiv"))):
        if marker.args:
            raise TypeError(f"@pytest.mark.gpuequiv takes keywords only, as in archs={marker.args[0]!r}")
        options = options.updated(marker.kwargs, session.config)
    return options


def _lift_deadline(test: Any) -> None:
    """Starting a worker, or waiting for a GPU, would make the first example look flaky. `timeout` still holds."""
    import hypothesis

    function = getattr(test, "__func__", test)
    settings = getattr(function, "_hypothesis_internal_use_settings", None)
    if settings:
        function._hypothesis_internal_use_settings = hypothesis.settings(settings, deadline=None)
