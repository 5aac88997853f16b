"""What every view says about a report: the order of tests, the grid's words, totals, reasons and evidence.

A *word* is what the grid shows for a cell: its verdict, or "baseline".
"""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from ..compare.result import Comparison, Measure, figure
from ..model.kernels import CardKernel, Reach, merge_kernels
from ..model.states import CellVerdict, Outcome
from .model import FAILING, OUTCOMES, VERDICTS, Call, Case, Cell, Rate, Report, TargetInfo
from .text import counted, joined, shorten

BASELINE = "baseline"
_DID_NOT_RUN = (CellVerdict.MISSING, CellVerdict.UNAVAILABLE, CellVerdict.WAIVED)
# The order of a test's words over several calls. Being the baseline says less than being compared.
_RANK = (*VERDICTS[:-1], BASELINE, VERDICTS[-1])
_OWN_CHECKS = ("its input", "its first run")  # these hold a target against no other
# The headings that reasons are listed under, in order. A failing cell's reason is in the failure's own text.
_REASON_KINDS = ("missing", "unchecked", "untried", "compiles", "unavailable", "note", "skipped", "xfailed")
_NAMES_WIDTH = 80
_FLOAT_DIGITS = 17  # enough to tell any two floats apart


def cells(report: Report) -> Iterator[tuple[Case, Cell]]:
    return ((test, cell) for test in report.tests for call in test.calls for cell in call.cells)


def word(call: Call, cell: Cell) -> str:
    """A cell's verdict, or "baseline" for a run that others were compared with."""
    if cell.verdict not in (CellVerdict.IDENTICAL, CellVerdict.CLOSE):
        return cell.verdict
    if any(judgement.against not in _OWN_CHECKS for judgement in cell.judgements):
        return cell.verdict
    baselines = {judgement.against for other in call.cells for judgement in other.judgements}
    if cell.target in baselines or cell.target == call.baseline:
        return BASELINE
    return cell.verdict


def words(test: Case) -> dict[str, str]:
    """One row of the grid: each target's worst word over the test's calls."""
    found: dict[str, str] = {}
    for call in test.calls:
        for cell in call.cells:
            this = word(call, cell)
            found[cell.target] = min(this, found.get(cell.target, this), key=_RANK.index)
    return found


def outcome_word(test: Case) -> str:
    """A report keeps a test whose failures are all expected as skipped. Its views use pytest's word for it."""
    if test.outcome == Outcome.SKIPPED and any(cell.expected for call in test.calls for cell in call.cells):
        return Outcome.XFAILED
    return test.outcome


def columns(report: Report) -> list[TargetInfo]:
    """The report's targets, then any that only a cell names."""
    known = {target.label: target for target in report.targets}
    for _, cell in cells(report):
        if cell.target not in known:
            known[cell.target] = TargetInfo(cell.target, "", "")
    return list(known.values())


def failures_first(report: Report) -> list[Case]:
    return sorted(report.tests, key=lambda test: OUTCOMES.index(test.outcome))


def failing_calls(test: Case) -> list[Call]:
    """The calls that explain a failed test: those that failed, or else those that left a target unjudged."""
    if test.outcome != Outcome.FAILED:
        return []
    failed = [call for call in test.calls if any(cell.verdict in FAILING for cell in call.cells)]
    unjudged = (CellVerdict.MISSING, CellVerdict.UNCHECKED)
    return failed or [call for call in test.calls if any(cell.verdict in unjudged for cell in call.cells)]


def has_run(cell: Cell) -> bool:
    """Whether it counts as a run on its target, good or bad. A wrapped test that left the GPU alone does not."""
    is_idle = cell.verdict == CellVerdict.UNCHECKED and cell.evidence.get("activity") == "untouched"
    return cell.verdict not in _DID_NOT_RUN and not is_idle


def tally(report: Report) -> str:
    """The last line: '2 failed, 40 passed on 3 targets; 1 target did not run'.

    Only targets that ran are counted. Those that ran nothing, or not every test that applies, are told apart.
    """
    if report.audit and not (report.tests or report.problems):
        return f"{counted(sum(rating.comparisons for rating in report.audit), 'comparison')} audited"
    outcomes = Counter(map(outcome_word, report.tests))
    order = (*OUTCOMES, Outcome.XFAILED)
    results = ", ".join(f"{outcomes[outcome]:,} {outcome}" for outcome in order if outcomes[outcome])
    labels = {target.label for target in columns(report)}
    ran = {cell.target for _, cell in cells(report) if has_run(cell)}
    absent_once = {cell.target for _, cell in cells(report) if cell.verdict in _DID_NOT_RUN}
    if results:
        clauses = [f"{results} on {counted(len(ran), 'target')}"]
    else:
        clauses = [f"no tests on {counted(len(labels), 'target')}"]
    if results and labels - ran:
        clauses.append(f"{counted(len(labels - ran), 'target')} did not run")
    if ran & absent_once:
        clauses.append(f"{counted(len(ran & absent_once), 'target')} ran only in part")
    unproven = sum(map(_passed_without_a_result, report.tests))
    if unproven:
        clauses.append(f"{unproven:,} of the passes only compiled or went untried")
    if report.problems:
        clauses.append(counted(len(report.problems), "problem"))
    return "; ".join(clauses)


def _passed_without_a_result(test: Case) -> bool:
    """Whether only stand-ins ran it, and none of them ran all of its code. That happens with no GPU."""
    verdicts = {cell.verdict for call in test.calls for cell in call.cells if has_run(cell)}
    partial = {CellVerdict.COMPILES, CellVerdict.UNTRIED}
    return test.outcome == Outcome.PASSED and bool(verdicts) and verdicts <= partial


def totals(report: Report) -> dict[str, dict[str, int]]:
    """For each target, how many tests have each word, worst first."""
    counts: dict[str, Counter[str]] = {target.label: Counter() for target in columns(report)}
    for test in report.tests:
        for label, found in words(test).items():
            counts[label][found] += 1
    return {label: {name: count[name] for name in _RANK if count[name]} for label, count in counts.items()}


def totals_text(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "no tests"


def origin(target: TargetInfo) -> str:
    """'NVIDIA H200', or 'NVIDIA H200, recorded'."""
    device = target.device
    if target.stand_in:
        device += f" standing in for {target.stand_in}"
    if target.source == "live":
        return device
    return joined(", ", device, target.source)


def rate_text(rate: Rate) -> str:
    """A share is never rounded to 0% or 100% unless it is that."""
    if not rate.total:
        return "0 of 0"
    percent = 100 * rate.count / rate.total
    if 0 < rate.count < rate.total:
        percent = min(max(percent, 0.1), 99.9)
    return f"{rate.count:,} of {rate.total:,} ({percent:.1f}%)"


def reasons(report: Report) -> list[tuple[str, str]]:
    """Each distinct reason once, after a heading such as 'unavailable on sm90/ptx (3 tests)'.

    The worst kind comes first, then the commonest. The reason of a passing cell, such as a check that had
    nothing to compare, is a "note".
    """
    tests: dict[tuple[str, str], set[int]] = defaultdict(set)
    targets: dict[tuple[str, str], list[str]] = defaultdict(list)
    for test, cell in cells(report):
        kind: str = cell.verdict
        if kind in ("identical", "close", "passed", "built"):
            kind = "note"
        if kind in _REASON_KINDS and cell.reason:
            tests[kind, cell.reason].add(id(test))
            targets[kind, cell.reason].append(cell.target)
    for test in report.tests:
        if test.outcome == Outcome.SKIPPED and test.message:
            tests[outcome_word(test), test.message].add(id(test))
    found = []
    for kind, text in sorted(tests, key=lambda key: (_REASON_KINDS.index(key[0]), -len(tests[key]))):
        heading = joined(" on ", kind, ", ".join(dict.fromkeys(targets[kind, text])))
        found.append((f"{heading} ({counted(len(tests[kind, text]), 'test')})", text))
    return found


def evidence(report: Report) -> dict[str, str]:
    """For each target that has any, one line on what ran there."""
    seen: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for _, cell in cells(report):
        if cell.evidence:
            seen[cell.target].append(cell.evidence)
    lines = {label: _evidence_line(items) for label, items in seen.items()}
    on_host = {target.label for target in report.targets if target.arch == "cpu"}
    for label, kernels in card_kernels(report).items():
        if label in on_host:
            lines[label] = "no GPU: " + _reach_text(kernels, "ran in Triton's interpreter")
        else:
            lines[label] = joined("; ", _reach_text(kernels, "ran as on that card"), lines.get(label, ""))
    return lines


def card_kernels(report: Report) -> dict[str, tuple[CardKernel, ...]]:
    """For each stand-in, one record for each of the user's kernels, over all tests."""
    found: dict[str, list[CardKernel]] = {target.label: [] for target in report.targets if target.stand_in}
    for _, cell in cells(report):
        if cell.target in found:
            found[cell.target] += kernels_of(cell)
    return {label: merge_kernels(kernels) for label, kernels in found.items()}


def kernels_of(cell: Cell) -> list[CardKernel]:
    """What a stand-in did for each of the user's kernels in one cell."""
    if "card_kernels" not in cell.evidence:
        return []
    import msgspec  # a slow import, which a comparison of files does not need

    return msgspec.convert(cell.evidence["card_kernels"], list[CardKernel])


def kernel_title(name: str, place: str) -> str:
    """Such as "matmul (ops.py:88)"."""
    return f"{name} ({os.path.basename(place)})" if place else name


def _reach_text(kernels: tuple[CardKernel, ...], ran: str) -> str:
    if not kernels:
        return "no kernel of yours"
    counts = Counter(kernel.reach for kernel in kernels)
    text = (
        f"of {counted(len(kernels), 'kernel')} of yours, {counts[Reach.RAN]:,} {ran}, "
        f"{counts[Reach.COMPILED]:,} only compiled, {counts[Reach.UNTRIED]:,} not tried"
    )
    if counts[Reach.FAILS]:
        text += f", {counts[Reach.FAILS]:,} failed"
    return text


def _evidence_line(items: list[dict[str, Any]]) -> str:
    if len(items) == 1 and items[0].get("summary"):
        return str(items[0]["summary"])
    activity = Counter(item.get("activity", "unknown") for item in items)
    launches = sum(item.get("launches") or 0 for item in items)
    kernels = {name for item in items for name in item.get("kernels") or ()}
    launched = "launches"
    if launches:
        launched = counted(launches, "launch")
    if kernels:
        launched += f" of {counted(len(kernels), 'kernel')}"
    notes = [note for item in items for note in item.get("notes") or ()]
    compiled = sorted({note["subject"] for note in notes if note["kind"] == "jit"})
    jit = "JIT-compiled"
    if compiled and len(compiled) < len(kernels):
        jit = (
            f"{counted(len(compiled), 'kernel')} JIT-compiled ({shorten(', '.join(compiled), _NAMES_WIDTH)})"
        )
    configs = {config for item in items for config in item.get("configs") or ()}
    calls = {
        launched: activity["launched"],
        jit: sum(item.get("jit") is True for item in items),
        counted(len(configs), "autotune config"): sum(bool(item.get("configs")) for item in items),
        "load errors": sum(bool(item.get("load_errors")) for item in items),
        "a context but no launch seen": activity["context"],
        "GPU untouched": activity["untouched"],
        "GPU use unknown": activity["unknown"],
    }
    return "; ".join(f"{event} in {counted(count, 'call')}" for event, count in calls.items() if count)


def pieces(comparison: Comparison) -> Iterator[Comparison]:
    """Every leaf of a comparison, and every level above that has something of its own to say."""
    own = comparison.findings or comparison.measures or comparison.hints or comparison.notes
    if own or not comparison.parts:
        yield comparison
    for part in comparison.parts:
        yield from pieces(part)


def failed_pieces(cell: Cell) -> Iterator[tuple[str, Comparison]]:
    """Each piece that fails on a target, after what it was held against."""
    for judgement in cell.judgements:
        yield from ((judgement.against, piece) for piece in pieces(judgement.comparison) if not piece.passed)


def figures(measure: Measure) -> tuple[str, str]:
    """Observed and allowed, with enough digits that a near miss does not read as a tie."""
    if measure.allowed is None:
        return _figure(measure.observed), ""
    for decimals in (None, *range(2, _FLOAT_DIGITS)):
        observed, allowed = _figure(measure.observed, decimals), _figure(measure.allowed, decimals)
        if observed != allowed or not measure.observed > measure.allowed:
            break
    return observed, allowed


def _figure(value: float, decimals: int | None = None) -> str:
    if isinstance(value, int) and abs(value) > sys.float_info.max:  # too long to read, or even to print
        return f"{Decimal(value):.{decimals or 1}e}"
    if decimals is None:
        return figure(value)
    return f"{value:.{decimals}e}"
