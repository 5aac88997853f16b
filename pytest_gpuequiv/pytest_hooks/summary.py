"""The pytest hooks that gather every test's row into one report. Under xdist they run in the controller."""

import sys
from dataclasses import replace

import pytest

from ..hardware.archs import arch_order
from ..judging.cells import merge_targets
from ..model.failures import KnownChanges
from ..model.kernels import KernelSource
from ..model.states import Outcome
from ..recording.store import RecordingError
from ..report import digest, findings
from ..report.annotations import annotations
from ..report.files import from_json
from ..report.kernels import never_launched
from ..report.model import Case, Rating, Report
from ..report.saving import write_or_explain
from ..report.terminal import summary_lines
from ..report.text import counted
from ..session.core import Session
from ..session.requirements import unused_targets
from ..watch import audit
from .payload import take_payload

_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
_MOST_NOTES = 20
_NOTHING_AUDITED = (
    "the audit saw no comparison of floats. If the suite has helpers of its own, name them under watch in the "
    "config file."
)


def finish_recording(gpu_session: Session, session: pytest.Session, exitstatus: int) -> str:
    """Mark the recording as complete if the run was. Returns what went wrong, if anything."""
    if gpu_session.writer and exitstatus in _FINISHED and not (session.shouldfail or session.shouldstop):
        try:
            gpu_session.writer.finish()
        except RecordingError as error:
            return str(error)
    return ""


def _share_names(row: Report) -> None:
    """Thousands of tests launch the same few kernels, so each name is kept once."""
    for _, cell in digest.cells(row):
        for key in ("kernels", "own_kernels"):
            if cell.evidence.get(key):
                cell.evidence[key] = list(map(sys.intern, cell.evidence[key]))
        for item in (*cell.evidence.get("notes", ()), *cell.evidence.get("card_kernels", ())):
            item.update({name: sys.intern(text) for name, text in item.items() if isinstance(text, str)})


class SummaryHooks:
    """Builds the session's report from the rows on pytest's reports, prints it, and writes its files."""

    def __init__(self, session: Session, *, runs_tests: bool) -> None:
        self._session, self._runs_tests = session, runs_tests
        self._report = Report(notes=list(session.notes))
        self._rows: dict[str, list[Case]] = {}  # by node id; a test that was run again has several
        self._failed: set[str] = set()  # the node ids that pytest counts as failed
        self._shared: dict[str, bool] = {}  # whether any test judged each call that fixtures made for several
        self._ratings: dict[object, Rating] = {}
        self._imported: set[KernelSource] = set()
        self._known: dict[str, KnownChanges] = {}  # by node id
        self._interrupted = False

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True  # pytest.exit() comes here too, and may give any exit status

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed.add(report.nodeid)
        payload = take_payload(report)
        if payload.row:
            row = from_json(payload.row)
            _share_names(row)
            self._rows.setdefault(report.nodeid, []).extend(row.tests)
            self._report.targets = merge_targets([*self._report.targets, *row.targets])
        notes = self._report.notes
        for note in payload.notes:
            if note not in notes and len(notes) < _MOST_NOTES:
                notes.append(note)
        self._imported.update(payload.imported)
        if payload.known:
            self._known[report.nodeid] = payload.known
        audit.add(self._ratings, payload.ratings)
        for name, judged in payload.shared.items():
            self._shared[name] = judged or self._shared.get(name, False)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        problem = f"{report.nodeid} could not be collected, so its tests did not run."
        if report.failed and problem not in self._report.problems:
            self._report.problems.append(problem)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._rows.setdefault(crashitem, []).append(
            Case(crashitem, Outcome.FAILED, "its xdist worker crashed.")
        )

    @pytest.hookimpl(trylast=True)  # other plugins may still change the exit status
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self._runs_tests:
            return
        report, settings = self._report, self._session.settings
        self._gather_rows()
        report.problems += dict.fromkeys(self._session.problems)
        self._conclude_known()
        report.unlaunched = never_launched(report, self._imported)
        report.audit = audit.worst_first(self._ratings)
        if settings.audit and not report.audit:
            report.notes.append(_NOTHING_AUDITED)
        report.problems += filter(None, [finish_recording(self._session, session, exitstatus)])
        if exitstatus not in _FINISHED or session.shouldfail or self._interrupted:
            report.problems.append("pytest stopped early, so this report is incomplete.")
        elif settings.shard and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        elif not settings.shard:
            report.problems += self._unjudged_shared_calls()
            if exitstatus != pytest.ExitCode.TESTS_FAILED:
                report.problems += unused_targets(report, self._session, whole_tests=settings.wrap)
        self._write_files(session.exitstatus)
        if report.problems and session.exitstatus in _FINISHED:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _gather_rows(self) -> None:
        """A plugin may run a failed test again. Its last run is then the one that pytest goes by."""
        report = self._report
        for nodeid, rows in self._rows.items():
            row, failures = rows[-1], [row for row in rows if row.outcome == Outcome.FAILED]
            if nodeid in self._failed:
                row = (
                    failures or [replace(row, outcome=Outcome.FAILED, message="pytest reports it as failed.")]
                )[-1]
            elif failures and row.outcome != Outcome.FAILED:
                report.notes.append(f"{row.id} failed at first, and was run again.")
            report.tests.append(row)
        report.targets.sort(
            key=lambda target: (target.source != "golden", arch_order(target.arch), bool(target.stand_in))
        )

    def _conclude_known(self) -> None:
        if self._session.known is None:
            return
        try:
            self._report.notes += self._session.known.conclude(self._known.values())
        except (OSError, ValueError) as error:
            self._report.problems.append(f"the known failures could not be written: {error}")

    def _write_files(self, exitstatus: int) -> None:
        # The terminal has pytest's own account of these, and the files do not.
        others, also = sorted(self._failed - self._rows.keys()), []
        if others:
            also.append(f"{counted(len(others), 'other test')} failed, such as {others[0]}.")
        elif exitstatus and self._report.passed:
            also.append(f"pytest ended with exit code {int(exitstatus)}.")
        settings, whole = self._session.settings, replace(self._report, problems=self._report.problems + also)
        self._report.problems += write_or_explain(whole, settings.json, settings.markdown, settings.html)

    def _unjudged_shared_calls(self) -> list[str]:
        return [
            f"{name} ran, but no test judged its outputs. "
            "Call assert_equivalent(), assert_each() or assert_repeatable() on what it returned."
            for name, judged in self._shared.items()
            if not judged
        ]

    def has_row(self, nodeid: str) -> bool:
        return nodeid in self._rows

    def repeats(self) -> set[str]:
        """The node ids of the failed tests that add nothing to the first test of each finding."""
        ids = findings.repeats(self._report, findings.find(self._report))
        return {nodeid for nodeid, rows in self._rows.items() if rows[-1].id in ids}

    def pytest_terminal_summary(
        self, terminalreporter: "pytest.TerminalReporter", config: pytest.Config
    ) -> None:
        report = self._report
        is_audit = self._session.settings.audit and self._runs_tests
        if report.problems or is_audit or any(test.calls for test in report.tests):
            terminalreporter.section("gpuequiv")
            width = config.get_terminal_writer().fullwidth
            for line in summary_lines(report, width=max(width, 100), verbose=config.get_verbosity() > 0):
                terminalreporter.write_line(line)
            for line in annotations(report, config.rootpath):
                terminalreporter.write_line(line)
        elif report.tests and not self._session.plan.devices:
            terminalreporter.write_line(
                f"gpuequiv: nothing was checked: {self._session.plan.machine.describe()}"
            )
