"""What the views say about a report: the order of tests, the grid's words, totals, reasons and evidence."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..compare.result import Comparison, Measure, figure
from .model import FAILING, VERDICTS, Call, Case, Cell, Rate, Report, TargetInfo
from .text import counted

BASELINE = "baseline"
NOT_JUDGED = ("missing", "unchecked", "unavailable")
# The order of a test's words over several calls. Being the baseline says less than being compared.
_RANK = (*VERDICTS[:-1], BASELINE, VERDICTS[-1])
_OUTCOMES = ("failed", "passed", "skipped")
_OWN_CHECKS = ("its input", "its first run")


def word(call: Call, cell: Cell) -> str:
    """A cell's verdict, or "baseline" for a run that others were held against."""
    if cell.verdict not in ("identical", "close"):
        return cell.verdict
    if any(judgement.against not in _OWN_CHECKS for judgement in cell.judgements):
        return cell.verdict
    used = any(judgement.against == cell.target for other in call.cells for judgement in other.judgements)
    return BASELINE if used or cell.target == call.baseline else cell.verdict


def words(test: Case) -> dict[str, str]:
    """One row of the grid: each target's worst word over the test's calls."""
    found: dict[str, str] = {}
    for call in test.calls:
        for cell in call.cells:
            this = word(call, cell)
            found[cell.target] = min(this, found.get(cell.target, this), key=_RANK.index)
    return found


def columns(report: Report) -> list[TargetInfo]:
    """The report's targets, then any that only a cell names."""
    known = {target.label: target for target in report.targets}
    for _, cell in cells(report):
        if cell.target not in known:
            known[cell.target] = TargetInfo(cell.target, "", "")
    return list(known.values())


def failures_first(report: Report) -> list[Case]:
    return sorted(report.tests, key=lambda test: _OUTCOMES.index(test.outcome))


def failing_calls(test: Case) -> list[Call]:
    """The calls that explain a failed test."""
    if test.outcome != "failed":
        return []
    for verdicts in (FAILING, {"missing", "unchecked"}):
        if calls := [call for call in test.calls if any(cell.verdict in verdicts for cell in call.cells)]:
            return calls
    return []


def tally(report: Report) -> str:
    """'2 failed, 40 passed on 4 targets'."""
    outcomes = Counter(test.outcome for test in report.tests)
    parts = [f"{outcomes[outcome]:,} {outcome}" for outcome in _OUTCOMES if outcomes[outcome]]
    text = f"{', '.join(parts) or 'no tests'} on {counted(len(columns(report)), 'target')}"
    return f"{text}; {counted(len(report.problems), 'problem')}" if report.problems else text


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
    return ", ".join(filter(None, (target.device, "" if target.source == "live" else target.source)))


def rate_text(rate: Rate) -> str:
    """A share is never rounded to 0% or 100% unless it is that."""
    if not rate.total:
        return "0 of 0"
    percent = 100 * rate.count / rate.total
    if 0 < rate.count < rate.total:
        percent = min(max(percent, 0.1), 99.9)
    return f"{rate.count:,} of {rate.total:,} ({percent:.1f}%)"


@dataclass
class Reason:
    """Why some cells were not judged, or some tests were skipped."""

    verdict: str
    targets: list[str]
    tests: int
    text: str

    @property
    def heading(self) -> str:
        where = f" on {', '.join(self.targets)}" if self.targets else ""
        return f"{self.verdict}{where} ({counted(self.tests, 'test')})"


def reasons(report: Report) -> list[Reason]:
    """Each distinct reason once: the worst kind first, then the commonest."""
    tests: dict[tuple[str, str], set[int]] = defaultdict(set)
    targets: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for test, cell in cells(report):
        if cell.verdict in NOT_JUDGED and cell.reason:
            tests[cell.verdict, cell.reason].add(id(test))
            targets[cell.verdict, cell.reason][cell.target] = None
    for test in report.tests:
        if test.outcome == "skipped" and test.message:
            tests["skipped", test.message].add(id(test))
    found = [Reason(key[0], list(targets[key]), len(ids), key[1]) for key, ids in tests.items()]
    return sorted(found, key=lambda reason: ((*NOT_JUDGED, "skipped").index(reason.verdict), -reason.tests))


def evidence(report: Report) -> dict[str, str]:
    """For each target that has any, one line on what ran there."""
    seen: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for _, cell in cells(report):
        if cell.evidence:
            seen[cell.target].append(cell.evidence)
    return {label: _evidence_line(items) for label, items in seen.items()}


def _evidence_line(items: list[dict[str, Any]]) -> str:
    if len(items) == 1 and items[0].get("summary"):
        return str(items[0]["summary"])
    activity = Counter(item.get("activity", "unknown") for item in items)
    parts = []
    if activity["launched"]:
        launches = sum(item.get("launches") or 0 for item in items)
        kernels = {name for item in items for name in item.get("kernels") or ()}
        what = counted(launches, "launch") if launches else "launches"
        what += f" of {counted(len(kernels), 'kernel')}" if kernels else ""
        parts.append(f"{what} in {counted(activity['launched'], 'call')}")
    counts = {
        "JIT-compiled": sum(item.get("jit") is True for item in items),
        "load errors": sum(bool(item.get("load_errors")) for item in items),
        "a context but no launch seen": activity["context"],
        "GPU untouched": activity["untouched"],
        "GPU use unknown": activity["unknown"],
    }
    return "; ".join(
        parts + [f"{name} in {counted(count, 'call')}" for name, count in counts.items() if count]
    )


def pieces(comparison: Comparison) -> Iterator[Comparison]:
    """Every leaf of a comparison, and every level above that has something of its own to say."""
    own = comparison.findings or comparison.measures or comparison.hints or comparison.notes
    if own or not comparison.parts:
        yield comparison
    for part in comparison.parts:
        yield from pieces(part)


def figures(measure: Measure) -> tuple[str, str]:
    """Observed and allowed, with enough digits that a near miss does not read as a tie."""
    if measure.allowed is None:
        return figure(measure.observed), ""
    pair = figure(measure.observed), figure(measure.allowed)
    digits = 2
    while pair[0] == pair[1] and measure.observed > measure.allowed:
        pair = f"{measure.observed:.{digits}e}", f"{measure.allowed:.{digits}e}"
        digits += 1
    return pair


def cells(report: Report) -> Iterator[tuple[Case, Cell]]:
    return ((test, cell) for test in report.tests for call in test.calls for cell in call.cells)
