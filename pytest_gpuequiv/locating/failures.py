"""Decides whether a failed call is worth tracing, on which target, and against which other run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..judging.outcome import CallLog
from ..model.events import Cause
from ..model.results import Run, TargetRuns
from ..model.states import RunStatus
from ..model.targets import TargetId
from ..report.model import Symptom

_FAULT = re.compile(
    "illegal memory access|illegal instruction|misaligned address|device-side assert|launch failure"
    "|CUDA_ERROR_(ILLEGAL|MISALIGNED|ASSERT|LAUNCH_FAILED)|^the GPU faulted|^the worker (was killed|exited)"
)
_ASSERTION = re.compile(r"(^|: )(AssertionError|EquivalenceError|Failed(?!: Timeout))\b")
_NAN = re.compile(r"\bnans?\b|isnan|isfinite|is unwritten", re.IGNORECASE)


@dataclass(frozen=True)
class Side:
    """One run of a call, which can be made again."""

    target: TargetId
    run: Run


@dataclass(frozen=True)
class Failure:
    """A failing run, and the passing run that is most like it."""

    symptom: Symptom  # what to look for
    failing: Side
    baseline: Side | None = None  # only a difference needs one


def failure_in(log: CallLog) -> Failure | None:
    """The call's first failure that a trace could explain.

    A kernel that does not load or compile, and an ordinary exception, already say where they come from.
    """
    live = [result for result in log.results.targets if result.target.source == "live"]
    for side, evidence, against in _failing_runs(log, live):
        if not _launches_anything(side.run, live):
            continue
        if side.run.timed_out:
            return Failure(Symptom.HANG, side)
        if _FAULT.search(side.run.reason):
            return Failure(Symptom.FAULT, side)
        if side.run.failed and not _is_wrong_result(side.run):
            continue
        baseline = _baseline_for(side, against, log, live)
        if baseline:
            return Failure(Symptom.DIFFERS, side, baseline)
        if _NAN.search(evidence):
            return Failure(Symptom.NAN, side)
    return None


def _failing_runs(log: CallLog, live: list[TargetRuns]) -> Iterator[tuple[Side, str, str]]:
    """Each, with the text of its failure, and the label of what it was held against."""
    for result in live:
        run = result.last
        is_explained = run.evidence and (run.evidence.load_errors or run.evidence.events_of(Cause))
        if run.status == RunStatus.ERROR and not is_explained:
            marked = [line for line in run.log.splitlines() if line.startswith("E ")]  # by pytest
            yield Side(result.target, run), "\n".join([run.reason, *marked]), ""
        for findings in log.findings:
            for target, judgement in findings.judgements:
                if target == result.target and not judgement.comparison.passed:
                    side = Side(target, result.runs[judgement.repeat])
                    yield side, str(judgement.comparison), judgement.against


def _is_wrong_result(run: Run) -> bool:
    """Whether an assertion ended it. A suite's helper may turn a comparison that failed into any exception."""
    return bool(_ASSERTION.search(run.reason)) or any(statement.figures for statement in run.statements)


def _launches_anything(run: Run, results: list[TargetRuns]) -> bool:
    if run.evidence and run.evidence.activity != "unknown":
        return run.evidence.activity == "launched"
    return any("torch" in result.runs[0].libraries for result in results)


def _baseline_for(failing: Side, against: str, log: CallLog, live: list[TargetRuns]) -> Side | None:
    """The target's own first run, if that passed. Otherwise what it was held against, or any that passed."""
    failed = {
        (target, judgement.repeat)
        for findings in log.findings
        for target, judgement in findings.judgements
        if not judgement.comparison.passed
    }
    passing = [
        result
        for result in live
        if result.runs[0].status == RunStatus.OK and (result.target, 0) not in failed
    ]
    passing.sort(key=lambda result: (result.target != failing.target, result.target.label != against))
    if not passing:
        return None
    return Side(passing[0].target, passing[0].runs[0])
