"""The books of one test: it makes the test's calls, applies its checks, and records both."""

import functools
import shutil
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..compare.noise.rounding import Move
from ..config.settings import CallOptions, in_scope
from ..execution.command.job import CommandJob
from ..execution.executor import Job
from ..execution.process.scratch import keep
from ..formats.tree import require_shallow
from ..judging.cells import report_call, target_infos
from ..judging.judge import Findings, judge, required_findings
from ..judging.outcome import CallLog, Decision, OutcomeRules, decide
from ..judging.request import WRAP, CheckRequest, stored
from ..judging.rounding import measure_every_device, with_default_noise
from ..known.accepting import KNOWN
from ..known.describing import describe
from ..locating.reruns import Repeatable
from ..model.failures import FailureRecord
from ..model.results import CallResults, TargetRuns
from ..model.states import Outcome
from ..model.targets import Target, TargetId
from ..recording import fingerprint
from ..recording.reader import RecordedTest
from ..recording.schema import CallEntry, Json, TestEntry
from ..recording.store import test_key
from ..report.model import VERDICTS, Call, Case, Cell, Report
from .core import Session, in_baseline_order
from .replay import RecordedDevice, as_wrapped
from .rounding import Rerunner

_EXAMPLES = "a Hypothesis test runs on live targets only, since its examples differ from run to run."


class NothingToDo(Exception):
    """No target could run a call, so the test should be skipped for the reason given."""


@dataclass(frozen=True)
class Work:
    """A call to make. Its job and its fingerprint cost time, and are made only if they are needed."""

    name: str
    job: Callable[[], Job]
    fingerprint: Callable[[], Mapping[str, str]]
    command: CommandJob | None = None
    line: str = ""  # where the test made it
    moved_job: Callable[[Move], Job] | None = None  # the same call, with its inputs moved by a last bit
    wrapped: bool = False  # it is a whole test, which brings its own check

    @classmethod
    def of_test(cls, name: str, job: Job) -> "Work":
        return cls(name, lambda: job, dict, wrapped=True)

    @classmethod
    def of_command(cls, job: CommandJob, line: str = "") -> "Work":
        return cls(job.name, lambda: job, lambda: fingerprint.of_command(job), job, line)


class Ledger:
    """Keeps the log of each call that one test makes. It is made as the test starts, and closed as it ends.

    With `examples`, the test is Hypothesis's: its calls use live targets only, and are reported as one.
    """

    def __init__(self, session: Session, test_id: str, *, examples: bool = False) -> None:
        self.session, self.test_id, self.examples = session, test_id, examples
        self.key, self.root = test_key(test_id), session.root
        self.logs: list[CallLog] = []
        self._writer = None if examples else session.writer
        self._own: dict[CallLog, CallLog] = {}  # by the log that `Runs` knows
        self._entries: dict[CallLog, CallEntry] = {}
        self._meant_to_fail: list[Json] = []  # stored checks that raised, should the test pass all the same
        self._folders: list[Path] = []
        self._calls = 0
        self.extra_modes: tuple[str, ...] = ()  # those that added their runs to its stand-ins
        self._jobs: dict[
            CallLog, tuple[Callable[[], Job], CallOptions]
        ] = {}  # of calls that may yet be located

    @functools.cached_property
    def _recorded(self) -> dict[RecordedDevice, RecordedTest | None]:
        if self.examples:
            return {}
        return {device: device.test(self.key) for device in self.session.recorded}

    def call(self, work: Work, options: CallOptions) -> tuple[CallResults, CallLog]:
        """Run or replay one call on every target. Raises `NothingToDo` if none can."""
        index, self._calls = self._calls, self._calls + 1
        inputs = work.fingerprint() if self._writer or self._recorded else {}
        job = functools.cache(work.job)
        live = self.session.run_live(job, options)
        if self.session.known:
            modes = {mode for target in self.session.targets(options) for mode in target.extra_modes}
            self.extra_modes = tuple(sorted(modes.union(self.extra_modes)))
        self._folders += [run.folder for result in live for run in result.runs if run.folder]
        rerunner = work.moved_job and Rerunner(self.session, work.moved_job, options, int(self.key[:8], 16))
        if rerunner:
            live = rerunner.attached(live)
        recorded = self._replayed(work, index, inputs, options)
        results = CallResults(options.name or work.name, in_baseline_order([*live, *recorded]), work.wrapped)

        log = CallLog.of(results)
        log.unmet += self.session.unmet(results)
        self.logs.append(log)
        self._own[log] = log
        self._jobs[log] = job, options
        weakref.finalize(results, self._forget_job_if_passed, log)
        if self.examples:
            log.example_of = work.line
        if work.command and work.command.require:
            log.required = True
            log.findings.append(required_findings(results))
        if self._writer:
            targets = self._writer.encode_targets([result for result in live if result.target.mode])
            checks = [{"method": "require"}] if log.required else []
            self._entries[log] = CallEntry(results.name, inputs, options.scope, targets, checks)
            if rerunner:
                rerunner.record_in(self._entries[log], self._writer.store)
        if work.wrapped:
            self.apply(WRAP, results, log)
        if not (log.ran or log.failed):
            raise NothingToDo(self._why_nothing_ran(results, options))
        return results, log

    def _forget_job_if_passed(self, log: CallLog) -> None:
        """Once a call's outputs are gone, no check can fail it, and its job may hold large arguments."""
        if not (log.failed or log.differing):
            self._jobs.pop(log, None)

    def targets_of(self, log: CallLog) -> list[Target]:
        """The live targets of a failed call that this test made."""
        return self.session.targets(self._jobs[log][1]) if log in self._jobs else []

    def locate(self, log: CallLog) -> None:
        """Run a failed call again, to find the launch at which its failure starts."""
        session, targets = self.session, self.targets_of(log)
        if targets:
            job, options = self._jobs[log]
            call = Repeatable(job(), targets, session.policy(options))
            session.locator.locate(self.test_id, log, call, session.executor)

    def _replayed(
        self, work: Work, index: int, inputs: Mapping[str, str], options: CallOptions
    ) -> list[TargetRuns]:
        if self.examples:
            devices = [device.id for device in self.session.recorded if not device.id.is_golden]
            return [
                TargetRuns.missing(device, _EXAMPLES)
                for device in devices
                if in_scope(device.arch, options.scope)
            ]
        results = []
        for result in self.session.run_recorded(self._recorded, index, inputs, options):
            if work.command and not result.target.is_golden:
                result = replace(result, runs=work.command.review(result.runs))
            results.append(result)
        if work.wrapped:
            return as_wrapped(results, self._recorded)
        return results

    def _why_nothing_ran(self, results: CallResults, options: CallOptions) -> str:
        session = self.session
        reasons = [
            f"{result.target.label}: {result.last.reason}" for result in results.targets if not result.ok
        ]
        if reasons:
            return "; ".join(reasons)
        if session.plan.devices or session.recorded:
            wanted = ", ".join(options.archs) or f"{options.min_arch} or later"
            return f"it applies to {wanted}, and no target is that"
        return f"{session.plan.machine.describe()}; {session.prefix}archs=cpu runs on the host"

    def own(self, log: CallLog) -> CallLog:
        """This test's log of a call: a copy, if a fixture made the call for several tests."""
        if log not in self._own:
            self._own[log] = replace(log, findings=list(log.findings), shared=True)
            self.logs.append(self._own[log])
        return self._own[log]

    def has(self, log: CallLog) -> bool:
        return log in self._own

    def named_logs(self, where: str) -> dict[str, CallLog]:
        """A fixture's calls, under names that are the same in every process of a run."""
        return {f"call {number} of {where} ({log.name})": log for number, log in enumerate(self.logs, 1)}

    def apply(self, request: CheckRequest, results: CallResults, log: CallLog) -> None:
        """Judge a call's results, and store the request if the call is being recorded."""
        __tracebackhide__ = True
        require_shallow(request.options.get("expected"))
        request = with_default_noise(request, self.session.config, results)
        entry = self._entries.get(log)
        if entry and self._writer:
            measure_every_device(request, self.session.config, results)
            entry.checks.append(stored(request, self._writer.store))
        findings = judge(results, request, self.session.config, self.session.settings.baseline)
        if findings.differs:
            findings.remarks += _kept_folders(results, findings)
        log.findings.append(findings)
        if entry and log.failed:
            self._meant_to_fail.append(entry.checks[-1])

    def outcome(self, start: int = 0) -> Decision:
        """That of a test whose own code passed, by its calls from the `start`th on."""
        return self._decide(self.logs[start:])

    def _decide(self, logs: list[CallLog]) -> Decision:
        return decide(logs, OutcomeRules(self.session.settings.archs, recording=self._writer is not None))

    def failures_of(self, logs: list[CallLog]) -> list[FailureRecord]:
        """The failures of these calls that no `xfail` mark covers, as the file of known failures lists them."""
        calls = [(report_call(log), log.statements) for log in logs]
        for log, (call, _) in zip(logs, calls, strict=True):
            call.cells = [cell for cell in call.cells if log.expected.get(cell.target, KNOWN) == KNOWN]
            earlier = self.logs[: self.logs.index(log)] if log in self.logs else []
            number = 1 + sum(other.name == log.name for other in earlier)
            if number > 1 and not self.examples:  # each call of one function is known by itself
                call.name += f" #{number}"
        stand_ins = {
            result.target.label for log in logs for result in log.results.targets if result.target.stand_in
        }
        return [
            replace(
                failure,
                count=1 if self.examples else failure.count,  # Hypothesis draws more or fewer in each run
                modes=self.extra_modes if failure.target in stand_ins else (),
            )
            for failure in describe(self.test_id, calls)
        ]

    def goes_on_after(self, log: CallLog) -> bool:
        known = self.session.known
        if known is None or not log.failed or log.problems:
            return False
        return all(map(known.covers, self.failures_of([log])))

    def passes_but_for(self, logs: list[CallLog]) -> bool:
        """Whether nothing but the failing targets of these calls fails the test."""
        if any(log.problems or (log.ran and not (log.checked or log.alone or log.shared)) for log in logs):
            return False
        return self._decide([log for log in self.logs if log not in logs]).status != Outcome.FAILED

    def miss_unused_recordings(self, *, skipped: bool) -> None:
        """Recorded runs that the test did not get to are `missing`, which fails it."""
        absent = []
        for device, test in self._recorded.items():
            if test is None or device.id.is_golden:
                continue
            start, why = self._calls, f"the test made only {self._calls} here"
            if skipped:
                why = "the test was skipped here"
                if test.entry.outcome == Outcome.PASSED:
                    start = 0
            unused = [
                call
                for call in test.entry.calls[start:]
                if call.modes(test.device) and in_scope(device.id.arch, call.scope)
            ]
            if unused:
                absent.append(
                    TargetRuns.missing(device.id, f"{len(unused)} recorded call(s) went unchecked: {why}.")
                )
        if absent:
            unmet = [f"{result.target.label} is missing: {result.last.reason}" for result in absent]
            self.logs.append(CallLog(CallResults("recorded calls", tuple(absent)), unmet=unmet))

    @property
    def explains_failure(self) -> bool:
        """Whether the cells say all that the failure's message does."""
        return any(log.raised and not log.problems for log in self.logs)

    def close(self, outcome: Outcome, message: str) -> Report:
        """Record the test if asked to, and give a report of it alone."""
        self._jobs.clear()
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)  # it leaves a kept folder alone: that is a link by now
        if self.session.writer:
            self.session.writer.add_test(self._entry(outcome, message))
        recording = self._writer is not None
        calls = [report_call(log, recording=recording) for log in self.logs if log.results.targets]
        if self.examples and calls:
            calls = [_worst_examples(calls)]
        shown = Outcome.SKIPPED if outcome == Outcome.XFAILED else outcome
        case = Case(self.test_id, shown, message, calls)
        return Report(target_infos(self.logs), [case])

    def _entry(self, outcome: Outcome, message: str) -> TestEntry:
        for log, entry in self._entries.items():
            entry.read = log.read or not log.ran
            if outcome == Outcome.PASSED:
                # A check that failed in a test that passed was meant to: only the test's code can judge that.
                kept = [check for check in entry.checks if not any(check is c for c in self._meant_to_fail)]
                entry.read |= len(kept) < len(entry.checks)
                entry.checks = kept
        unrecorded = _EXAMPLES if self.examples and any(log.ran for log in self.logs) else ""
        return TestEntry(self.test_id, outcome, message, list(self._entries.values()), unrecorded)


def _kept_folders(results: CallResults, findings: Findings) -> list[tuple[TargetId, str]]:
    """Keep the folder of each command that differs, and its baseline's, and say where."""
    runs = {result.target: result.runs for result in results.targets}
    baselines = {target.label: runs[target][0].folder for target in findings.baselines}
    remarks: dict[TargetId, str] = {}
    for target, judgement in findings.judgements:
        folder, baseline = runs[target][judgement.repeat].folder, baselines.get(judgement.against)
        if folder and not judgement.comparison.passed and target not in remarks:
            remarks[target] = f"Its folder is kept: {keep(folder)}"
            if baseline:
                remarks[target] += f" (the baseline's: {keep(baseline)})"
    return list(remarks.items())


def _worst_examples(calls: list[Call]) -> Call:
    """One cell for each target: its worst, and of those the last, which Hypothesis has shrunk."""
    cells: dict[str, Cell] = {}
    for cell in (cell for call in calls for cell in call.cells):
        if VERDICTS.index(cell.verdict) <= VERDICTS.index(cells.setdefault(cell.target, cell).verdict):
            cells[cell.target] = cell
    return Call(calls[-1].name, calls[-1].baseline, list(cells.values()))
