"""The message of a failed assertion: which target, which output, where, and observed beside allowed."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..compare.result import Comparison, Measure
from ..model.states import CellVerdict
from . import digest
from .model import FAILING, Call, Cell, TargetInfo
from .text import counted, joined, many_lines, one_line, table

WIDTH = 100  # of the table of measures
MAX_OUTPUTS = 4  # differing outputs shown in full; the rest are named
MAX_COLUMNS = 5
MAX_LISTED = 12  # of measures under one finding, and of names in one sentence
LOG_HEAD, LOG_TAIL = 40, 80  # lines: a compiler says the most at first, and a traceback at last

_COMPARED = (CellVerdict.DIFFERS, CellVerdict.CLOSE, CellVerdict.IDENTICAL)  # worst first
_STATES = {
    "differs": "differs",
    "error": "ended in an error",
    "build failed": "failed to build",
    "timed out": "timed out",
    "failed": "failed",
    "missing": "is missing",
    "unchecked": "was not checked",
}
_PLURALS = {"differs": "differ", "is": "are", "was": "were", "fails": "fail"}


@dataclass
class _Output:
    """One check of one output, on every target that had it. A target has one result for each repeat."""

    check: str
    path: str
    against: str  # empty for another target
    results: dict[str, list[tuple[int, Comparison]]] = field(default_factory=dict)

    def shown(self, label: str) -> Comparison:
        """A target's worst result, and of those the first."""
        results = [result for _, result in self.results[label]]
        return min(results, key=lambda result: _COMPARED.index(result.verdict))

    @property
    def failing(self) -> list[str]:
        return [label for label in self.results if not self.shown(label).passed]


def failure_text(call: Call, targets: Sequence[TargetInfo]) -> str:
    """A headline, a table of targets for each output that differs, and what is wrong with each target."""
    outputs = [output for output in _outputs(call) if output.failing]
    blocks = [[headline(call, targets)]]
    for output in outputs[:MAX_OUTPUTS]:
        lines, tabled = _measure_table(call, output)
        if len(outputs) > 1:
            lines.insert(0, _caption(output))
        blocks.append([f"  {line}" for line in lines])
        blocks += _merged({label: _findings(output, label, tabled) for label in output.failing})
    if len(outputs) > MAX_OUTPUTS:
        names = [f'"{item.path}"' if item.path else item.check for item in outputs[MAX_OUTPUTS:]]
        blocks.append([one_line(f"Also different: {_listed(names)}. The HTML and JSON reports hold more.")])
    if not outputs and call.cells:
        rows = [[one_line(cell.target), digest.word(call, cell)] for cell in call.cells]
        blocks.append([f"  {line}" for line in table(rows, ["target", "verdict"])])
    blocks += _merged({cell.target: _explanation(cell) for cell in call.cells})
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks)


def cause_line(call: Call) -> str:
    """The first target that failed, and why: 'sm80/native and 2 more: AssertionError: wrong tile'."""
    failing = [cell for cell in call.cells if cell.verdict in FAILING]
    if not failing:
        return ""
    cell = failing[0]
    subject = cell.target
    if len(failing) > 1:
        subject += f" and {len(failing) - 1} more"
    cause = cell.reason or _STATES[cell.verdict]
    if cell.verdict == CellVerdict.DIFFERS:
        judgement = next(item for item in cell.judgements if not item.comparison.passed)
        pieces = [piece for piece in digest.pieces(judgement.comparison) if not piece.passed]
        findings = [finding for piece in pieces for finding in piece.findings]
        cause = joined(": ", _state(cell, []), *findings[:1])
    first_line, _, _ = cause.partition("\n")
    return one_line(f"{subject}: {first_line}")


def _outputs(call: Call) -> list[_Output]:
    labels = {cell.target for cell in call.cells}
    found: dict[tuple[str, str, str, int], _Output] = {}
    for cell in call.cells:
        seen: Counter[tuple[str, str, str, int]] = Counter()  # a test may apply one check twice
        for judgement in cell.judgements:
            against = "" if judgement.against in labels else judgement.against
            for piece in digest.pieces(judgement.comparison):
                key = piece.check, piece.path, against
                output = found.setdefault((*key, seen[*key, judgement.repeat]), _Output(*key))
                output.results.setdefault(cell.target, []).append((judgement.repeat, piece))
                seen[*key, judgement.repeat] += 1
    return list(found.values())


def headline(call: Call, targets: Sequence[TargetInfo]) -> str:
    """'gemm: 2 of 3 targets differ from sm90/native (NVIDIA H200); 1 is missing'."""
    if all(cell.verdict == CellVerdict.UNAVAILABLE for cell in call.cells):
        return one_line(f"{call.name}: no target could run it")
    states = Counter(_state(cell, targets) for cell in call.cells if cell.verdict in _STATES)
    total = len(call.cells)
    if all(state.startswith("differs from") and "its first run" not in state for state in states):
        # A baseline is not among the targets that could have differed from it.
        total -= sum(digest.word(call, cell) == digest.BASELINE for cell in call.cells)
    clauses, out_of = [], f" of {counted(total, 'target')}"
    for state, count in states.items():
        verb = state.split()[0]
        if count > 1 and verb in _PLURALS:
            state = state.replace(verb, _PLURALS[verb], 1)
        clauses.append(f"{count}{out_of} {state}")
        out_of = ""
    return one_line(f"{call.name}: {'; '.join(clauses) or 'no target differs'}")


def _state(cell: Cell, targets: Sequence[TargetInfo]) -> str:
    """What became of a target, as the end of a sentence about it."""
    failed = [judgement for judgement in cell.judgements if not judgement.comparison.passed]
    if cell.verdict != CellVerdict.DIFFERS or not failed:
        return _STATES[cell.verdict]
    against = failed[0].against
    if against == "its input":
        return f"fails {failed[0].comparison.check}"
    if against == "expected":
        return "differs from the expected value"
    for target in targets:
        if target.label == against and digest.origin(target):
            return f"differs from {against} ({digest.origin(target)})"
    return f"differs from {against}"


def _caption(output: _Output) -> str:
    caption = output.check
    if output.path:
        caption += f', output "{output.path}"'
    return one_line(joined(", against ", caption, output.against))


def _measure_table(call: Call, output: _Output) -> tuple[list[str], list[str]]:
    """A table of as many of the measures that matter as fit the width, and their names."""
    results = [output.shown(label) for label in (*output.failing, *output.results)]
    measures = [measure for result in results for measure in result.measures if measure.allowed is not None]
    order = list(dict.fromkeys(measure.name for measure in measures))
    missed = {measure.name for measure in measures if not measure.passed}
    wanted = sorted(order, key=lambda name: name not in missed)[:MAX_COLUMNS]
    while True:
        names = [name for name in order if name in wanted]
        limits = [next(measure for measure in measures if measure.name == name) for name in names]
        lines = table(_rows(call, output, limits), ["target", "verdict", *map(one_line, names)])
        if len(wanted) <= 1 or max(map(len, lines)) <= WIDTH:
            return lines, names
        wanted.pop()


def _rows(call: Call, output: _Output, limits: list[Measure]) -> list[list[str]]:
    """A row for each target but the baseline, then one of limits. "-" is a target judged by other checks."""
    rows = []
    for cell in call.cells:
        label, word = one_line(cell.target), digest.word(call, cell)
        if cell.target in output.results:
            result = output.shown(cell.target)
            rows.append([label, result.verdict])
            if result.verdict != "identical":
                rows[-1] += [_entry(result, limit) for limit in limits]
        elif word == digest.BASELINE or (cell.target == call.baseline and word in _COMPARED):
            continue
        elif word in _COMPARED and cell.judgements:
            rows.append([label, "-"])
        else:
            rows.append([label, word])
    if limits:
        rows.append(["allowed", "", *(digest.figures(limit)[1] for limit in limits)])
    return [row + [""] * (2 + len(limits) - len(row)) for row in rows]


def _entry(result: Comparison, limit: Measure) -> str:
    """A target's figure, with its own limit if that is not the one in the last row."""
    for measure in result.measures:
        if measure.name == limit.name:
            observed, allowed = digest.figures(measure)
            if allowed in ("", digest.figures(limit)[1]):
                return observed
            return f"{observed} (of {allowed})"
    return "-"


def _findings(output: _Output, label: str, tabled: list[str]) -> list[str]:
    """What follows the target's label in its paragraph. `tabled` names the measures that the table shows."""
    result, runs = output.shown(label), output.results[label]
    title = one_line(result.title)
    failed_runs = [str(repeat + 1) for repeat, item in runs if not item.passed]
    if len(failed_runs) == len(runs) > 1:
        title += ", every repeat"
    elif len(failed_runs) > 1:
        title += f", runs {_listed(failed_runs)}"
    elif len(runs) > 1 or failed_runs != ["1"]:
        title += f", run {failed_runs[0]}"
    findings = [line for finding in result.findings for line in many_lines(finding)]
    listed = []
    for measure in result.measures:
        # What the table and the findings have said is not said again.
        if measure.passed or (measure.name in tabled and _mentioned(measure.where, findings)):
            continue
        observed, allowed = digest.figures(measure)
        listed.append(
            one_line(joined(" at ", f"{measure.name}: {observed} (allowed {allowed})", measure.where))
        )
    if len(listed) > MAX_LISTED:
        listed[MAX_LISTED:] = [f"and {counted(len(listed) - MAX_LISTED, 'more measure')} past the limit"]
    notes = [line for note in result.notes for line in many_lines(f"note: {note}")]
    hints = [line for hint in result.hints for line in many_lines(f"hint: {hint}")]
    first, *rest = findings or [f"fails {one_line(result.check)}."]
    return [f", {title}: {first}", *rest, *listed, *notes, *hints]


def _mentioned(place: str, findings: list[str]) -> bool:
    return not place or any(re.search(rf"(?<!\w){re.escape(place)}(?!\w)", line) for line in findings)


def _explanation(cell: Cell) -> list[str]:
    """The reason and the log of a cell, as they follow its label."""
    log = []
    if cell.verdict in FAILING and cell.verdict != CellVerdict.DIFFERS:
        log = many_lines(cell.log)
    if not (cell.reason or log):
        return []
    if len(log) > LOG_HEAD + LOG_TAIL + 1:
        log[LOG_HEAD:-LOG_TAIL] = [f"[{len(log) - LOG_HEAD - LOG_TAIL:,} lines left out]"]
    first, *rest = many_lines(cell.reason) or ["see its output."]
    if cell.verdict in _COMPARED:
        return [f": {first}", *rest]
    return [f", {cell.verdict}: {first}", *rest, *(f"| {line}" for line in log)]


def _merged(paragraphs: dict[str, list[str]]) -> list[list[str]]:
    """Start each paragraph with its target's label. Targets with the same thing to say share one."""
    labels: dict[tuple[str, ...], list[str]] = {}
    for label, lines in paragraphs.items():
        if lines:
            labels.setdefault(tuple(lines), []).append(one_line(label))
    return [
        [" and ".join(names) + first, *(f"  {line}" for line in rest)]
        for (first, *rest), names in labels.items()
    ]


def _listed(names: list[str]) -> str:
    if len(names) > MAX_LISTED:
        return f"{', '.join(names[:MAX_LISTED])} and {len(names) - MAX_LISTED:,} more"
    return ", ".join(names)
