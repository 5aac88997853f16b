"""The message of a failed assertion: which target, which output, where, and observed beside allowed."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..compare.result import Comparison, Measure
from . import digest
from .model import FAILING, Call, Cell, TargetInfo
from .text import counted, many_lines, one_line, table

WIDTH = 100
MAX_OUTPUTS = 4  # differing outputs shown in full; the rest are named
MAX_COLUMNS = 5
MAX_LISTED = 12  # of measures under one finding, and of names in one sentence
LOG_HEAD, LOG_TAIL = 40, 80

_STATES = {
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
        order = ("differs", "close", "identical")
        return min((result for _, result in self.results[label]), key=lambda item: order.index(item.verdict))

    @property
    def failing(self) -> list[str]:
        return [label for label in self.results if not self.shown(label).passed]


def failure_text(call: Call, targets: Sequence[TargetInfo]) -> str:
    """A headline, a table of targets for each output that differs, and what is wrong with each target."""
    outputs = [output for output in _outputs(call) if output.failing]
    blocks = [[headline(call, targets)]]
    for output in outputs[:MAX_OUTPUTS]:
        caption = [_caption(output)] if len(outputs) > 1 else []
        lines, tabled = _measure_table(call, output)
        blocks.append([f"  {line}" for line in (*caption, *lines)])
        blocks += _merged([(label, _findings(output, label, tabled)) for label in output.failing])
    if rest := outputs[MAX_OUTPUTS:]:
        names = [f'"{one_line(output.path)}"' if output.path else one_line(output.check) for output in rest]
        blocks.append([f"Also different: {_listed(names)}. The HTML and JSON reports hold more."])
    if not outputs and call.cells:
        rows = [[one_line(cell.target), digest.word(call, cell)] for cell in call.cells]
        blocks.append([f"  {line}" for line in table(rows, ["target", "verdict"])])
    blocks += _merged([(cell.target, lines) for cell in call.cells if (lines := _explanation(cell))])
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks)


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
    """The call, and how many targets came to what."""
    states: Counter[str] = Counter()
    for cell in call.cells:
        if cell.verdict == "differs":
            states[_difference(cell, targets)] += 1
        elif cell.verdict in _STATES:
            states[_STATES[cell.verdict]] += 1
    # A baseline is not among the targets that could have differed from it.
    compared = all(state.startswith("differs from") and "its first run" not in state for state in states)
    total = sum(not compared or digest.word(call, cell) != digest.BASELINE for cell in call.cells)
    clauses: list[str] = []
    for state, count in states.items():
        verb, space, rest = state.partition(" ")
        subject = str(count) if clauses else f"{count} of {counted(total, 'target')}"
        clauses.append(f"{subject} {verb if count == 1 else _PLURALS.get(verb, verb)}{space}{rest}")
    if not clauses:
        ran = any(cell.verdict != "unavailable" for cell in call.cells)
        clauses = ["no target differs" if ran else "no target could run it"]
    return one_line(f"{call.name}: {'; '.join(clauses)}")


def _difference(cell: Cell, targets: Sequence[TargetInfo]) -> str:
    judgement = next((item for item in cell.judgements if not item.comparison.passed), None)
    if judgement is None:
        return "differs"
    if judgement.against == "its input":
        return f"fails {judgement.comparison.check}"
    if judgement.against == "expected":
        return "differs from the expected value"
    origin = next((digest.origin(target) for target in targets if target.label == judgement.against), "")
    return f"differs from {judgement.against}{f' ({origin})' if origin else ''}"


def _caption(output: _Output) -> str:
    name = f', output "{output.path}"' if output.path else ""
    return one_line(f"{output.check}{name}{f', against {output.against}' if output.against else ''}")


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
    rows = []
    for cell in call.cells:
        if cell.target in output.results:
            result = output.shown(cell.target)
            shown = [] if result.verdict == "identical" else [_entry(result, limit) for limit in limits]
            rows.append([one_line(cell.target), result.verdict, *shown])
        elif cell.target == call.baseline and cell.verdict in ("identical", "close", "differs"):
            continue
        elif (word := digest.word(call, cell)) != digest.BASELINE:
            judged = word in ("identical", "close", "differs") and cell.judgements
            rows.append([one_line(cell.target), "-" if judged else word])
    if limits:
        rows.append(["allowed", "", *(digest.figures(limit)[1] for limit in limits)])
    return [row + [""] * (2 + len(limits) - len(row)) for row in rows]


def _entry(result: Comparison, limit: Measure) -> str:
    """A target's figure, with its own limit if that is not the one in the last row."""
    measure = next((measure for measure in result.measures if measure.name == limit.name), None)
    if measure is None:
        return "-"
    observed, allowed = digest.figures(measure)
    return observed if allowed in ("", digest.figures(limit)[1]) else f"{observed} (of {allowed})"


def _findings(output: _Output, label: str, tabled: list[str]) -> list[str]:
    """What follows the target's label in its paragraph."""
    result, runs = output.shown(label), output.results[label]
    title = one_line(result.title)
    bad = [str(repeat + 1) for repeat, item in runs if not item.passed]
    if len(runs) > 1 or bad != ["1"]:
        every = len(bad) == len(runs) > 1
        title += ", every repeat" if every else f", run{'s' * (len(bad) > 1)} {_listed(bad)}"
    findings = [line for finding in result.findings for line in many_lines(finding)]
    # What the table and the findings have said is not said again.
    listed = [
        _measure_line(measure)
        for measure in result.measures
        if not measure.passed and (measure.name not in tabled or not _mentioned(measure.where, findings))
    ]
    if len(listed) > MAX_LISTED:
        listed[MAX_LISTED:] = [f"and {counted(len(listed) - MAX_LISTED, 'more measure')} past the limit"]
    notes = [line for note in result.notes for line in many_lines(f"note: {note}")]
    hints = [line for hint in result.hints for line in many_lines(f"hint: {hint}")]
    first = findings[0] if findings else f"fails {one_line(result.check)}."
    return [f", {title}: {first}", *(f"  {line}" for line in (*findings[1:], *listed, *notes, *hints))]


def _mentioned(place: str, findings: list[str]) -> bool:
    return not place or any(re.search(rf"(?<!\w){re.escape(place)}(?!\w)", line) for line in findings)


def _measure_line(measure: Measure) -> str:
    observed, allowed = digest.figures(measure)
    where = f" at {measure.where}" if measure.where else ""
    return one_line(f"{measure.name}: {observed} (allowed {allowed}){where}")


def _explanation(cell: Cell) -> list[str]:
    """The reason and the log of a cell, as they follow its label."""
    log = many_lines(cell.log) if cell.verdict in FAILING - {"differs"} else []
    if not (cell.reason or log):
        return []
    if len(log) > LOG_HEAD + LOG_TAIL + 1:
        log[LOG_HEAD:-LOG_TAIL] = [f"[{len(log) - LOG_HEAD - LOG_TAIL:,} lines left out]"]
    first, *rest = many_lines(cell.reason) or ["see its output."]
    state = "" if cell.verdict in ("identical", "close", "differs") else f", {cell.verdict}"
    return [f"{state}: {first}", *(f"  {line}" for line in rest), *(f"  | {line}" for line in log)]


def _merged(paragraphs: list[tuple[str, list[str]]]) -> list[list[str]]:
    """Targets with the same thing to say share a paragraph."""
    labels: dict[tuple[str, ...], list[str]] = {}
    for label, lines in paragraphs:
        labels.setdefault(tuple(lines), []).append(one_line(label))
    return [[" and ".join(names) + lines[0], *lines[1:]] for lines, names in labels.items()]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more
