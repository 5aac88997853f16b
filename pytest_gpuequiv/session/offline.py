"""Judges recordings with the checks that they hold: no GPU, no framework, and no import of the tests."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..config.file import Config
from ..config.settings import BaselineChoice, in_scope
from ..hardware.archs import arch_order
from ..judging.cells import archs_that_ran, merge_targets, report_call, target_infos
from ..judging.judge import judge, required_findings
from ..judging.outcome import CallLog, OutcomeRules, decide
from ..judging.request import WRAP, UnknownCheck, restored
from ..model.results import CallResults, TargetRuns
from ..model.states import CellVerdict, Outcome
from ..recording.reader import RecordedTest, open_recordings
from ..recording.schema import CallEntry, Json
from ..report.model import Case, Report
from . import replay
from .core import in_baseline_order
from .replay import RecordedDevice

_USE_REPLAY = "cannot be stored in a recording: judge it with pytest --gpuequiv-replay."


def compare_recordings(
    paths: Sequence[Path],
    *,
    archs: Sequence[str] = (),
    baseline: BaselineChoice | None = None,
    config: Config,
    allow_unchecked: bool = False,
) -> Report:
    """`archs` must all be there. With `allow_unchecked`, a test that cannot be judged is skipped, not failed."""
    recordings = open_recordings(paths)
    devices = replay.recorded_devices(recordings, [], live=())
    held = sorted({device.id.arch for device in devices}, key=arch_order)
    report = Report(problems=replay.flaws(recordings, devices), notes=replay.remarks(recordings))
    if len({recording.commit for recording in recordings}) > 1:
        commits = ", ".join(f"{item.name} from {item.commit[:12] or 'an unknown one'}" for item in recordings)
        report.notes.append(
            f"the recordings are of different commits, so a difference may not be the arch's: {commits}."
        )
    limits = config.limits or next(filter(None, (recording.limits for recording in recordings)), {})
    others = [recording.name for recording in recordings if recording.limits != limits]
    if others:
        used = f"those of {config.path}" if config.limits else "another recording's"
        report.notes.append(f"{', '.join(others)} had other limits when recorded; {used} were used.")
    outputs = config.outputs or next(filter(None, (recording.outputs for recording in recordings)), {})
    config = replace(config, outputs=outputs)

    for key in {key for device in devices for key in device.keys}:
        test = _TestJudge(
            {device: device.test(key) for device in devices}, replace(config, limits=limits), baseline
        )
        report.tests.append(test.case(OutcomeRules(held, allow_unchecked=allow_unchecked)))
        report.targets = merge_targets([*report.targets, *target_infos(test.logs)])
    report.tests.sort(key=lambda test: test.id)
    report.targets.sort(key=lambda target: (arch_order(target.arch), target.label))

    ran = archs_that_ran(report)
    for arch in archs:
        if arch not in held:
            report.problems.append(f"{arch} is required, and the recordings hold only {', '.join(held)}.")
        elif arch not in ran:
            report.problems.append(f"{arch} is required, and no recorded test ran on it.")
    if all(test.outcome == Outcome.SKIPPED for test in report.tests):
        report.problems.append("nothing was compared: the recordings hold no test that can be judged.")
    return report


class _TestJudge:
    """Judges one test from what each device recorded of it."""

    def __init__(
        self,
        tests: dict[RecordedDevice, RecordedTest | None],
        config: Config,
        baseline: BaselineChoice | None,
    ) -> None:
        self.logs: list[CallLog] = []
        self._all = [test for test in tests.values() if test]
        # An expected failure excuses the arch that it happened on, and no other.
        self._excused = [test for test in self._all if test.entry.outcome == Outcome.XFAILED]
        self._tests = {device: test for device, test in tests.items() if not (test and test in self._excused)}
        self._held = [test for test in self._tests.values() if test]
        self._config, self._baseline = config, baseline
        self._problems: list[str] = []
        self._unjudged: dict[CallLog, str] = {}  # calls that have a check which cannot be applied here

    def case(self, rules: OutcomeRules) -> Case:
        for index in range(max((len(test.entry.calls) for test in self._held), default=0)):
            self._judge_call(index)
        for reason in {test.entry.unrecorded for test in self._held} - {""}:
            absent = tuple(TargetRuns.missing(device.id, reason) for device in self._tests)
            self.logs.append(CallLog(CallResults("its calls", absent), gaps=[reason]))
        if not any(log.failed for log in self.logs):
            for device, test in self._tests.items():
                if test and test.entry.outcome == Outcome.FAILED:
                    self._problems.append(
                        f"it failed when {device.id.arch} was recorded: {test.entry.message}"
                    )
        if self._excused:
            rules = replace(rules, required_archs=())
        outcome = decide(self.logs, rules, list(dict.fromkeys(self._problems)))
        message = outcome.message
        if outcome.status == Outcome.SKIPPED and self._excused and not any(log.judged for log in self.logs):
            message = f"it was expected to fail: {self._excused[0].entry.message}"
        elif not self.logs:
            message = message or self._all[0].entry.message
        calls = [report_call(log) for log in self.logs]
        for log, call in zip(self.logs, calls, strict=True):
            for cell in call.cells:
                if log in self._unjudged and cell.verdict in (
                    CellVerdict.IDENTICAL,
                    CellVerdict.CLOSE,
                    CellVerdict.UNCHECKED,
                ):
                    cell.verdict, cell.reason = CellVerdict.UNCHECKED, self._unjudged[log]
        return Case(self._all[0].entry.id, outcome.status, message, calls)

    def _judge_call(self, index: int) -> None:
        holders = [test for test in self._held if test.modes(index)]
        if not holders:
            return
        # A test that failed stopped early, so the fullest account of what it asks is the one to follow.
        source = max(holders, key=lambda test: len(test.entry.calls[index].checks))
        call, found = source.entry.calls[index], []
        for device, test in self._tests.items():
            if in_scope(device.id.arch, call.scope):
                found += device.results(test, index, call.fingerprint, frameworks=False)
        is_wrapped = call.checks == [{"method": WRAP.method}]
        if is_wrapped:
            found = replay.as_wrapped(found, self._tests)
        results = CallResults(call.name, in_baseline_order(found), is_wrapped)
        log = CallLog.of(results)
        self.logs.append(log)
        for whose, runs in results.absent_devices().items():
            log.gaps.append(f"{whose.label} did not run it: {runs[0].reason}")
        unjudged = self._apply_checks(call, source, results, log)
        if unjudged:
            self._unjudged[log] = unjudged[0]
            log.gaps.append(f"{call.name}: {unjudged[0]}")

    def _apply_checks(
        self, call: CallEntry, test: RecordedTest, results: CallResults, log: CallLog
    ) -> list[str]:
        """Returns why any of the call's checks cannot be applied here."""
        asked = [check for check in call.checks if check.get("method") != "require"]
        if len(asked) < len(call.checks):
            log.required = True
            log.findings.append(required_findings(results))
        compared = any(check.get("method") == "assert_equivalent" for check in asked)
        if not (asked or call.read or log.judged):
            asked = [{"method": "assert_equivalent"}]  # outputs that were only recorded get the default check
        unjudged = [self._apply(check, test, results, log) for check in asked]
        if call.read and not (results.wrapped or (log.judged and compared)):
            unjudged.append(f"the test's own code {_USE_REPLAY}")
        return list(filter(None, unjudged))

    def _apply(self, check: Json, test: RecordedTest, results: CallResults, log: CallLog) -> str:
        if "custom" in check:
            return f"{check['custom']} {_USE_REPLAY}"
        try:
            request = restored(check, test.decode)
        except UnknownCheck as name:
            return (
                f"the check {name} is not registered here: list its module under plugins in the config file."
            )
        except (LookupError, TypeError) as error:
            problem = f"a check of {test.entry.id} is not one that this release knows ({error!r})"
            raise test.store.corrupt(problem) from None
        try:
            log.findings.append(judge(results, request, self._config, self._baseline))
        except (ValueError, TypeError) as error:
            self._problems.append(f"its check could not be applied: {error}")
        return ""
