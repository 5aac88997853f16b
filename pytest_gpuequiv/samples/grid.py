"""Gathers the results of a sample-by-target grid, and turns them into a report with rates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..judging.cells import report_call, target_infos
from ..judging.outcome import CallLog, OutcomeRules, decide
from ..model.results import CallResults, Run, TargetRuns
from ..model.states import CellVerdict, RunStatus
from ..model.targets import TargetId
from ..report.model import Case, Rate, Report
from .discovery import Sample


def word_for(run: Run, success: CellVerdict = CellVerdict.PASSED) -> CellVerdict:
    """A run's status, in the words of sample suites."""
    if run.timed_out:
        return CellVerdict.TIMED_OUT
    if run.skipped:
        return CellVerdict.WAIVED
    if run.status == RunStatus.OK:
        return success
    if run.status == RunStatus.ERROR:
        return CellVerdict.FAILED
    return CellVerdict(run.status)


class Grid:
    """The results of one pass over a tree. `success` is what a good cell says: "passed" or "built"."""

    def __init__(
        self, samples: Sequence[Sample], compiled: Mapping[TargetId, int], success: CellVerdict
    ) -> None:
        self._calls: dict[Sample, dict[str, list[TargetRuns]]] = {sample: {} for sample in samples}
        self._compiled = compiled  # how many samples were built for each planned target
        self._success = success

    def add(self, sample: Sample, results: CallResults) -> None:
        self._calls[sample].setdefault(results.name, []).extend(results.targets)

    def report(self, notes: list[str], *, every_target: bool) -> Report:
        """`every_target` asks for a good cell in each column; otherwise one for each device will do."""
        logs = {sample: self._logs(sample) for sample in self._calls}
        every_log = [log for row in logs.values() for log in row]
        cases = [self._case(sample, row) for sample, row in logs.items()]
        rates = [
            Rate("compiled", target.label, count, len(cases)) for target, count in self._compiled.items()
        ]
        if self._success == CellVerdict.PASSED:
            for target, count in self._compiled.items():
                verdicts = [case.verdicts().get(target.label) for case in cases]
                applicable = count - verdicts.count(CellVerdict.UNAVAILABLE)
                rates.append(Rate("passed", target.label, verdicts.count(CellVerdict.PASSED), applicable))
        runs: dict[str, list[Run]] = {}
        for result in (result for log in every_log for result in log.results.targets):
            runs.setdefault(result.target.label if every_target else result.target.device_label, []).append(
                result.last
            )
        problems = [
            run.reason for column in runs.values() for run in column if run.status == RunStatus.MISSING
        ]
        for name, column in runs.items():
            if all(run.status == RunStatus.UNAVAILABLE for run in column):
                problems.append(f"nothing was checked on {name}: every sample was waived or unavailable.")
        return Report(
            target_infos(every_log), cases, [*dict.fromkeys(problems)], notes, rates, "gpuequiv samples"
        )

    def _logs(self, sample: Sample) -> list[CallLog]:
        """A sample judges its own result, as does a test that reads its outputs."""
        order = {target: place for place, target in enumerate(self._compiled)}
        logs = []
        for name, results in self._calls[sample].items():
            results.sort(key=lambda result: order.get(result.target, len(order)))
            logs.append(CallLog(CallResults(name, tuple(results)), read=True))
        return logs

    def _case(self, sample: Sample, logs: list[CallLog]) -> Case:
        outcome, calls = decide(logs, OutcomeRules()), []
        for log in logs:
            call = report_call(log)
            call.cells = [
                replace(cell, verdict=word_for(result.last, self._success), reason=result.last.reason)
                for cell, result in zip(call.cells, log.results.targets, strict=True)
            ]
            calls.append(call)
        return Case(sample.id, outcome.status, outcome.message, calls)
