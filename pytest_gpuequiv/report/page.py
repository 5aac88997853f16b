"""The HTML view: one page that needs no other file and no network.

The head of the page is filled in here. Tests travel as JSON, and templates/page.js draws only those in view.
"""

import base64
import hashlib
import json
import math
from bisect import bisect_left
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..compare.result import Comparison, ErrorMap, Measure
from ..model.states import CellVerdict
from . import audit, digest, findings, kernels
from .failure import failure_text, headline
from .model import FAILING, Call, Case, Cell, Located, Report
from .terminal import summary_lines
from .text import many_lines, one_line, shorten

TEMPLATES = Path(__file__).with_name("templates")
LONGEST_LOG = 40_000  # characters
MOST_FINDINGS = 200
PLAIN_FAILURES = 20  # shown where scripts are blocked
# A heat map's tile costs a byte. Every difference gets a map, coarser if need be; passes, while theirs last.
FAILING_TILES, PASSING_TILES = 8_000_000, 1_000_000
LARGEST_SIDE, SMALLEST_SIDE = 128, 8  # the page gives each tile at least a pixel
# A tile's level is the first of these bounds, in multiples of the allowed error, that it does not exceed.
# There are four to a decade and 1 is among them, so that no tile changes sides of the limit.
BOUNDS = (0.0, *(10 ** (step / 4) for step in range(-12, 17)))
HUGE = 1e6  # the checks write this for an error that is NaN or infinite
FIRST_CHARACTER = ord("]")  # of level 0; from here on, none needs escaping in JSON or HTML
OFF_THE_GAUGE = 99  # decades from its limit, for a measure whose ratio to it is 0, infinite or undefined


def to_html(report: Report) -> str:
    import jinja2  # slow to import, and no other view needs it

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_block,
    )
    style, script = _read("page.css"), _read("charts.js") + _read("page.js")
    targets, tests = digest.columns(report), digest.failures_first(report)
    facts = [name for target in targets for name in target.provenance]
    found = findings.find(report)
    data = json.dumps(_ScriptData(report).of(tests, found), allow_nan=False, separators=(",", ":"))
    return environment.from_string(_read("page.html")).render(
        report=report,
        digest=digest,
        audit=audit,
        kernels=kernels,
        findings=found[:MOST_FINDINGS],
        findings_headline=findings.headline(found),
        more_findings=len(found[MOST_FINDINGS:]),
        targets=targets,
        provenance={name: [target.provenance.get(name, "") for target in targets] for name in facts},
        plain=_plain(report, tests),
        data=data.replace("<", "\\u003c"),  # so that it cannot end its script element
        style=style,
        script=script,
        policy_hash=_policy_hash,
    )


def _read(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _policy_hash(source: str) -> str:
    """Names `source` in the page's security policy, under which nothing else may load or run."""
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _plain(report: Report, tests: list[Case]) -> str:
    """The terminal's report, for viewers that block scripts."""
    failures = [
        f"FAILED {one_line(test.id)}\n{shorten(failure_text(call, report.targets), LONGEST_LOG)}"
        for test in tests[:PLAIN_FAILURES]
        for call in digest.failing_calls(test)
    ]
    return "\n\n".join(("\n".join(summary_lines(report, width=140)), *failures))


def _block(text: Any) -> Any:
    """Text with its controls spelled out. Any other value, Jinja's own markup too, is left as it is."""
    if type(text) is str and not text.isprintable():
        return "\n".join(many_lines(text))
    return text


def _filled(**fields: Any) -> dict[str, Any]:
    """Empty fields are left out: they add up over thousands of tests."""
    return {name: value for name, value in fields.items() if value}


class _ScriptData:
    """Turns the tests into what the page's script wants, with every figure as text already.

    One is made for each page, since it keeps count of the heat-map tiles that the page has room for.
    """

    def __init__(self, report: Report) -> None:
        self.targets = digest.columns(report)
        judgements = (judgement for _, cell in digest.cells(report) for judgement in cell.judgements)
        pieces = (piece for judgement in judgements for piece in digest.pieces(judgement.comparison))
        sizes = [_tile_count(piece.error_map) for piece in pieces if piece.error_map and not piece.passed]
        self.side = LARGEST_SIDE
        while self.side > SMALLEST_SIDE and sum(min(size, self.side**2) for size in sizes) > FAILING_TILES:
            self.side //= 2
        self.passing_tiles = PASSING_TILES

    def of(self, tests: list[Case], found: list[findings.Finding]) -> dict[str, Any]:
        numbers = {test.id: number for number, test in enumerate(tests)}
        return {
            "bounds": BOUNDS,
            "firstCharacter": FIRST_CHARACTER,
            "failing": sorted(FAILING),
            "labels": [one_line(target.label) for target in self.targets],
            "tests": [self._test(test) for test in tests],
            "findings": [
                {"tests": [numbers[test] for test in finding.tests], "launch": self._launch(finding.located)}
                for finding in found[:MOST_FINDINGS]
            ],
        }

    def _launch(self, located: Located | None) -> dict[str, Any] | None:
        """The comparison of a located launch's output."""
        if located is None or located.comparison is None:
            return None
        return self._result(located.comparison, located.against)

    def _test(self, test: Case) -> dict[str, Any]:
        words = digest.words(test)
        return {
            "id": one_line(test.id),
            "outcome": digest.outcome_word(test),
            "words": [words.get(target.label, "") for target in self.targets],
            **_filled(message=_block(test.message), calls=[self._call(call) for call in test.calls]),
        }

    def _call(self, call: Call) -> dict[str, Any]:
        title = one_line(call.name)
        if any(cell.verdict in FAILING or cell.verdict == CellVerdict.MISSING for cell in call.cells):
            title = headline(call, self.targets)
        return _filled(
            title=title,
            sameBits=[[*map(one_line, group)] for group in _same_bits(call)],
            cells=[self._cell(call, cell) for cell in call.cells],
        )

    def _cell(self, call: Call, cell: Cell) -> dict[str, Any]:
        repeated = any(judgement.repeat for judgement in cell.judgements)
        results = []
        for judgement in cell.judgements:
            against = judgement.against
            if repeated:
                against += f", run {judgement.repeat + 1}"
            results += [self._result(piece, against) for piece in digest.pieces(judgement.comparison)]
        return _filled(
            target=one_line(cell.target),
            word=digest.word(call, cell),
            seconds=f"{cell.seconds:.3g} s" if cell.seconds else "",
            reason=_block(cell.reason),
            located=_located_lines(cell),
            launch=self._launch(cell.located),
            rerun=one_line(cell.rerun),
            log=shorten(_block(cell.log), LONGEST_LOG),
            evidence=_block(str(cell.evidence.get("summary") or "")),
            kernels=_kernels(cell),
            loadErrors=[_load_error(error) for error in cell.evidence.get("load_errors") or ()],
            results=sorted(results, key=lambda result: result["verdict"] != "differs"),
        )

    def _result(self, result: Comparison, against: str) -> dict[str, Any]:
        return _filled(
            title=one_line(result.title),
            verdict=result.verdict,
            basis=one_line(f"{result.check} against {against}"),
            findings=[*map(_block, result.findings)],
            notes=[*map(_block, result.notes)],
            hints=[*map(_block, result.hints)],
            measures=[_measure(measure) for measure in result.measures],
            map=self._map(result),
        )

    def _map(self, result: Comparison) -> dict[str, Any] | None:
        if result.error_map is None or result.verdict == "identical":
            return None
        if not result.passed:
            return packed_map(result.error_map, self.side)
        self.passing_tiles -= _tile_count(result.error_map)
        if self.passing_tiles < 0:
            return None
        return packed_map(result.error_map, LARGEST_SIDE)


def _tile_count(error_map: ErrorMap) -> int:
    return sum(map(len, error_map.tiles))


def packed_map(error_map: ErrorMap, side: int) -> dict[str, Any]:
    """A heat map as one character for each tile, with at most `side` tiles each way, and its histogram.

    Tiles that are joined keep the worst level among them, so a bad one is never lost.
    """
    levels = [[_level(tile) for tile in row] for row in error_map.tiles if row]
    height, width = len(levels), max(map(len, levels), default=0)
    down, across = math.ceil(height / side) or 1, math.ceil(width / side) or 1
    if down > 1:
        levels = [[*map(max, zip(*levels[top : top + down], strict=False))] for top in range(0, height, down)]
    if across > 1:
        levels = [[max(row[left : left + across]) for left in range(0, width, across)] for row in levels]
    bins = []
    for (low, high), count in zip(pairwise(error_map.edges), error_map.histogram, strict=False):
        typical = high
        if high >= HUGE:  # the last bin has no upper edge to take its colour from
            typical = max(low, 1) * 10
        bins.append([_edge(low), _edge(high), count, _level(typical)])
    return {
        "rows": error_map.rows,
        "columns": error_map.columns,
        "grid": [height, width],
        "joined": [down, across],
        "tiles": [bytes(level + FIRST_CHARACTER for level in row).decode() for row in levels],
        "bins": bins,
    }


def _level(value: float) -> int:
    """The place among `BOUNDS`. One more level is for what is past them all, and the next for NaN and `HUGE`."""
    if value < HUGE:
        return bisect_left(BOUNDS, value)
    return len(BOUNDS) + 1


def _edge(value: float) -> str:
    if value >= HUGE:
        return "∞"
    return f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e")


def _measure(measure: Measure) -> list[Any]:
    """Name, observed, allowed, place, whether it passed, and the decades between it and its limit."""
    if measure.allowed is None:
        decades = None
    elif 0 < measure.observed < math.inf and 0 < measure.allowed < math.inf:
        decades = round(math.log10(measure.observed) - math.log10(measure.allowed), 2)
    elif measure.passed:
        decades = -OFF_THE_GAUGE
    else:
        decades = OFF_THE_GAUGE
    observed, allowed = digest.figures(measure)
    return [one_line(measure.name), observed, allowed, one_line(measure.where), measure.passed, decades]


def _located_lines(cell: Cell) -> list[str]:
    if cell.located is None:
        return []
    return [one_line(line) for line in (cell.located.summary, *cell.located.differences)]


def _kernels(cell: Cell) -> list[str]:
    compiled = {note["subject"] for note in cell.evidence.get("notes") or () if note["kind"] == "jit"}
    names = [
        f"{name} (JIT)" if name in compiled else str(name) for name in cell.evidence.get("kernels") or ()
    ]
    return [one_line(name) for name in (*names, *cell.evidence.get("configs", ()))]


def _load_error(error: Any) -> str:
    if isinstance(error, dict):
        error = ", ".join(f"{name}: {value}" for name, value in error.items())
    return one_line(str(error))


def _same_bits(call: Call) -> list[list[str]]:
    """The groups of targets whose outputs are bit for bit the same."""
    groups: list[set[str]] = []
    for cell in call.cells:
        group = {cell.target, *cell.same_bits_as}
        touching = [other for other in groups if other & group]
        groups = [other for other in groups if other not in touching] + [group.union(*touching)]
    order = {cell.target: number for number, cell in enumerate(call.cells)}
    return [
        sorted(group, key=lambda label: order.get(label, len(order))) for group in groups if len(group) > 1
    ]
