"""Judges a wrapped test: its own asserts have judged each run, and its comparisons are held across targets."""

from ..config.settings import Baseline
from ..model.observations import Observations
from ..model.results import CallResults, TargetRuns
from ..model.states import RunStatus
from ..report.model import Judgement
from ..watch import limits
from . import causes
from .judge import Findings, baseline_of
from .outcome import CallLog

METHOD = "wrap"  # as a recording names this check


def judge_wrapped(results: CallResults, chosen: Baseline | None) -> CallLog:
    """The whole log of the test's one call."""
    log = CallLog(results.without_outputs(), read=True, wrapped=True)
    for device, runs in results.idle_devices().items():
        if all(run.status == RunStatus.UNAVAILABLE and not run.skipped for run in runs):
            log.unmet.append(f"no mode ran on {device.label}: {runs[0].reason}")
    findings = Findings(limits.CHECK)
    log.findings.append(findings)
    if results.ran:
        # The test may skip on the baseline that was chosen.
        baseline = baseline_of(results.ran, chosen) or results.ran[0]
        for result in results.ran:
            _hold(result, baseline, findings)
        for result in results.ran:
            if result is not baseline and not agree(baseline.runs[0].output, result.runs[0].output):
                _blame_baseline(
                    baseline, result, findings, is_chosen=bool(chosen) or baseline.target.is_golden
                )
        if findings.judgements:
            findings.baselines.append(baseline.target)
    return log


def _hold(result: TargetRuns, baseline: TargetRuns, findings: Findings) -> None:
    label, theirs, failed = baseline.target.label, baseline.runs[0].output, set()
    for repeat, run in enumerate(result.runs):
        comparison = run is not baseline.runs[0] and limits.compare(run.output, theirs, label)
        if comparison:
            findings.add(result, Judgement(label, comparison, repeat))
            if not comparison.passed:
                failed.add(repeat)
    remarks = [causes.blamed_configs(result, failed), *limits.remarks(result.runs[0].output, theirs, label)]
    findings.remarks += [(result.target, remark) for remark in remarks if remark]


def _blame_baseline(baseline: TargetRuns, better: TargetRuns, findings: Findings, *, is_chosen: bool) -> None:
    """The baseline is only the first that ran, and may be the one with the bug.

    A stand-in may be more exact for a good reason, such as a T4's lack of TF32.
    """
    label = better.target.label
    if is_chosen or better.target.stand_in:
        remark = f"{baseline.target.label} is much further from the test's reference than this."
        findings.remarks.append((better.target, remark))
    elif all(item.comparison.passed for whose, item in findings.judgements if whose == baseline.target):
        comparison = limits.compare(baseline.runs[0].output, better.runs[0].output, label)
        assert comparison
        findings.add(baseline, Judgement(label, comparison))


def agree(output: Observations, baseline: Observations) -> bool:
    comparison = limits.compare(output, baseline, "")
    return comparison is None or comparison.passed
