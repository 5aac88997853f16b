"""Draws a report's cells, and a failure's message, from the log of a call. Nothing reads them back."""

from collections.abc import Iterable
from dataclasses import replace

from ..compare.result import Comparison, EquivalenceError, combine
from ..hardware.archs import CPU
from ..hardware.binaries.names import plain_name
from ..model.evidence import Evidence
from ..model.kernels import Reach, merge_kernels
from ..model.results import TargetRuns
from ..model.states import CellVerdict
from ..report import digest
from ..report.failure import cause_line
from ..report.model import FAILING, Call, Cell, Report, TargetInfo, worst
from ..report.terminal import failure_text
from ..report.text import counted, one_line
from .judge import ITS_INPUT
from .outcome import CallLog
from .stand_ins import shortfall


def report_call(log: CallLog, *, recording: bool = False) -> Call:
    """One cell for each target."""
    call = Call(log.name, cells=[_cell(log, result, recording) for result in log.results.targets])
    for cell in call.cells:
        cell.expected = cell.verdict in FAILING and cell.target in log.expected
    for findings in log.findings:
        if len(findings.baselines) == 1 and not findings.alone:
            call.baseline = findings.baselines[0].label
    return call


def _cell(log: CallLog, result: TargetRuns, recording: bool) -> Cell:
    target, run = result.target, result.last
    verdict = CellVerdict.UNCHECKED if result.ok else CellVerdict(run.status)
    cell = Cell(target.label, verdict, run.reason, seconds=sum(run.seconds for run in result.runs))
    cell.located, cell.rerun = log.located.get(target), log.reruns.get(target, "")
    evidence = _evidence_of(result)
    if run.evidence:
        cell.evidence = evidence.to_dict()
        configs = {config for item in result.runs for config in item.configs}
        if configs:
            cell.evidence["configs"] = sorted(map(str, configs))
            cell.evidence["summary"] += (
                f"; {counted(len(configs), 'autotune config')} in {counted(len(result.runs), 'run')}"
            )
    remarks = []
    for findings in log.findings:
        cell.judgements += [judgement for whose, judgement in findings.judgements if whose == target]
        remarks += [text for whose, text in findings.remarks if whose == target]
        if target in findings.alone:
            remarks.append(f"{findings.check} had nothing to compare: {findings.alone[target]}.")
        for group in findings.same_bits:
            if target in group:
                cell.same_bits_as = [other.label for other in group if other != target]
    if not result.ok:
        cell.log = run.log
        has_untried = any(kernel.reach == Reach.UNTRIED for kernel in evidence.card_kernels)
        if cell.verdict == CellVerdict.COMPILES and has_untried:
            cell.verdict = CellVerdict.UNTRIED
        if len(result.runs) > 1 and not run.configs:
            cell.reason = f"in run {len(result.runs)}, {run.reason}"
        return cell
    for findings in log.findings:
        if target in findings.errors:
            cell.verdict, cell.reason = CellVerdict.ERROR, findings.errors[target]
            return cell
    if log.results.wrapped and _is_untouched(cell) and target not in log.differing:
        cell.verdict = CellVerdict.UNCHECKED
        cell.reason = f"it passed without using the GPU. {run.reason}".strip()
        return cell
    if cell.judgements:
        # That an output is valid for its input says nothing of how near it is to another.
        telling = [
            item for item in cell.judgements if item.against != ITS_INPUT or not item.comparison.passed
        ]
        cell.verdict = worst(CellVerdict(item.comparison.verdict) for item in telling or cell.judgements)
    elif target in log.judged:
        cell.verdict = CellVerdict.IDENTICAL  # the baseline
    elif log.results.wrapped:
        cell.verdict = CellVerdict.PASSED
    not_run = ""
    lack = shortfall(evidence) if target.stand_in else None
    if lack and cell.verdict not in FAILING:
        cell.verdict, not_run = lack
    if cell.verdict == CellVerdict.UNCHECKED:
        remarks = [_why_unchecked(log, recording)]
    cell.reason = " ".join(dict.fromkeys(filter(None, [run.reason, not_run, *remarks])))
    return cell


def _is_untouched(cell: Cell) -> bool:
    return cell.evidence.get("activity") == "untouched"


def _evidence_of(result: TargetRuns) -> Evidence:
    """The last run's, with what a stand-in did for the kernels of all its runs."""
    kernels = [kernel for run in result.runs if run.evidence for kernel in run.evidence.card_kernels]
    evidence = result.last.evidence or Evidence()
    # An old recording holds the kernels' symbols.
    names = tuple(dict.fromkeys(map(plain_name, evidence.kernels)))
    notes = tuple(replace(note, subject=plain_name(note.subject)) for note in evidence.notes)
    return replace(evidence, kernels=names, notes=notes, card_kernels=merge_kernels(kernels))


def _why_unchecked(log: CallLog, recording: bool) -> str:
    if log.read:
        return "read by the test's own code."
    if log.alone:
        return f"nothing to compare: {log.alone}."
    if recording:
        return "recorded for later."
    if log.required:
        return "its log met require=, and its outputs were never judged."
    return "never judged."


def target_infos(logs: Iterable[CallLog]) -> list[TargetInfo]:
    """The report's columns for these calls."""
    infos = []
    for log in logs:
        for result in log.results.targets:
            target, provenance = result.target, result.provenance | result.last.libraries
            facts = target.label, target.arch, target.mode, target.device, target.source
            infos.append(TargetInfo(*facts, provenance, target.stand_in))
    return merge_targets(infos)


def merge_targets(targets: Iterable[TargetInfo]) -> list[TargetInfo]:
    """One entry for each label, with all that any call learnt of its provenance."""
    merged: dict[str, TargetInfo] = {}
    for target in targets:
        merged.setdefault(target.label, target).provenance.update(target.provenance)
    return list(merged.values())


def failure(log: CallLog) -> EquivalenceError:
    """The exception that reports a failed call, with every target in it."""
    call = report_call(log)
    paragraphs = [f"{log.name}: {text}" for text in log.problems]
    if any(cell.verdict in FAILING for cell in call.cells):
        for cell in call.cells:
            if cell.verdict == CellVerdict.UNCHECKED:
                cell.reason = ""  # a later assertion might have judged it
        paragraphs.insert(0, failure_text(call, target_infos([log])))
    message = "\n\n".join(paragraphs)
    comparisons = [item.comparison for cell in call.cells for item in cell.judgements]
    failed = [comparison for comparison in comparisons if not comparison.passed]
    if not failed:
        return EquivalenceError(Comparison("run", "differs", findings=(message,)), message)
    if len(failed) == 1:
        return EquivalenceError(failed[0], message)
    return EquivalenceError(combine(failed[0].check, failed), message)


def told_failure(log: CallLog) -> EquivalenceError:
    """Make the exception for a failed call, and note in its log that the test has been told."""
    error = failure(log)
    log.raised, log.message = len(log.findings), str(error)
    return error


def cause_of(log: CallLog) -> str:
    """One line on a failed call, for pytest's short summary."""
    return cause_line(report_call(log)) or one_line(" ".join(log.problems))


def archs_that_ran(report: Report) -> set[str]:
    """Those with a run of some call, good or bad.

    A golden recording's, a GPU's stand-in's and one that passed without its GPU do not count.
    """
    ran = {
        cell.target
        for _, cell in digest.cells(report)
        if digest.has_run(cell) or cell.verdict == CellVerdict.WAIVED
    }
    real = [target for target in report.targets if target.source != "golden"]
    real = [target for target in real if not target.stand_in or target.arch == CPU]
    return {target.arch for target in real if target.label in ran}
