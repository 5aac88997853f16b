"""The HTML view: one page that needs no other file and no network.

The head of the page is filled in here. Tests travel as JSON, and templates/page.js draws only those in view.
"""

import base64
import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from ..compare.result import Comparison, ErrorMap, Measure
from . import digest, heatmap
from .failure import failure_text, headline
from .model import FAILING, Call, Case, Cell, Report
from .terminal import summary_lines
from .text import many_lines, one_line, shorten

TEMPLATES = Path(__file__).with_name("templates")
# Every difference gets a map, coarser if need be. Passes get theirs while their own budget lasts.
FAILING_TILES = 8_000_000
PASSING_TILES = 1_000_000
LARGEST_SIDE, SMALLEST_SIDE = 128, 8  # the page gives each tile at least a pixel
LONGEST_LOG = 40_000
PLAIN_FAILURES = 20  # shown where scripts are blocked


def to_html(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _block(value) if type(value) is str else value,
    )
    style, script = _read("page.css"), _read("charts.js") + _read("page.js")
    targets, tests = digest.columns(report), digest.failures_first(report)
    facts = [name for target in targets for name in target.provenance]
    return environment.from_string(_read("page.html")).render(
        report=report,
        digest=digest,
        targets=targets,
        provenance={name: [target.provenance.get(name, "") for target in targets] for name in facts},
        plain=_plain(report, tests),
        data=_embedded(_Data(report).of(tests)),
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
    )


def _read(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    """Names `source` in the page's security policy, under which nothing else may load or run."""
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _embedded(data: Any) -> str:
    """JSON that cannot end its script element."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


def _plain(report: Report, tests: list[Case]) -> str:
    failures = [
        f"FAILED {one_line(test.id)}\n{shorten(failure_text(call, report.targets), LONGEST_LOG)}"
        for test in tests[:PLAIN_FAILURES]
        for call in digest.failing_calls(test)
    ]
    return "\n\n".join(("\n".join(summary_lines(report, width=140)), *failures))


def _block(text: str) -> str:
    return text if text.isprintable() else "\n".join(many_lines(text))


def _filled(**fields: Any) -> dict[str, Any]:
    """Empty fields are left out: they add up over thousands of tests."""
    return {name: value for name, value in fields.items() if value}


class _Data:
    """The tests as the page's script wants them: every figure is already text."""

    def __init__(self, report: Report) -> None:
        self.targets = digest.columns(report)
        sizes = [_tile_count(found) for found in _failing_maps(report)]
        self.side = LARGEST_SIDE
        while self.side > SMALLEST_SIDE and sum(min(size, self.side**2) for size in sizes) > FAILING_TILES:
            self.side //= 2
        self.passing_tiles = PASSING_TILES

    def of(self, tests: list[Case]) -> dict[str, Any]:
        return {
            "bounds": heatmap.BOUNDS,
            "firstCharacter": heatmap.FIRST_CHARACTER,
            "failing": sorted(FAILING),
            "labels": [one_line(target.label) for target in self.targets],
            "tests": [self._test(test) for test in tests],
        }

    def _test(self, test: Case) -> dict[str, Any]:
        words = digest.words(test)
        return {
            "id": one_line(test.id),
            "outcome": test.outcome,
            "words": [words.get(target.label, "") for target in self.targets],
            **_filled(message=_block(test.message), calls=[self._call(call) for call in test.calls]),
        }

    def _call(self, call: Call) -> dict[str, Any]:
        failed = any(cell.verdict in FAILING or cell.verdict == "missing" for cell in call.cells)
        return _filled(
            title=headline(call, self.targets) if failed else one_line(call.name),
            sameBits=[[*map(one_line, group)] for group in _same_bits(call)],
            cells=[self._cell(call, cell) for cell in call.cells],
        )

    def _cell(self, call: Call, cell: Cell) -> dict[str, Any]:
        repeated = any(judgement.repeat for judgement in cell.judgements)
        results = [
            self._result(piece, judgement.against, judgement.repeat + 1 if repeated else 0)
            for judgement in cell.judgements
            for piece in digest.pieces(judgement.comparison)
        ]
        return _filled(
            target=one_line(cell.target),
            word=digest.word(call, cell),
            seconds=f"{cell.seconds:.3g} s" if cell.seconds else "",
            reason=_block(cell.reason),
            log=shorten(_block(cell.log), LONGEST_LOG),
            evidence=_block(str(cell.evidence.get("summary") or "")),
            kernels=[one_line(str(name)) for name in cell.evidence.get("kernels") or ()],
            loadErrors=[_load_error(error) for error in cell.evidence.get("load_errors") or ()],
            results=sorted(results, key=lambda result: result["verdict"] != "differs"),
        )

    def _result(self, result: Comparison, against: str, run: int) -> dict[str, Any]:
        return _filled(
            title=one_line(result.title),
            verdict=result.verdict,
            basis=one_line(f"{result.check} against {against}{f', run {run}' if run else ''}"),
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
            return heatmap.packed(result.error_map, self.side)
        self.passing_tiles -= _tile_count(result.error_map)
        return heatmap.packed(result.error_map, LARGEST_SIDE) if self.passing_tiles >= 0 else None


def _failing_maps(report: Report) -> Iterator[ErrorMap]:
    for _, cell in digest.cells(report):
        for judgement in cell.judgements:
            pieces = digest.pieces(judgement.comparison)
            yield from (piece.error_map for piece in pieces if piece.error_map and not piece.passed)


def _tile_count(error_map: ErrorMap) -> int:
    return sum(map(len, error_map.tiles))


def _measure(measure: Measure) -> list[Any]:
    """Name, observed, allowed, place, whether it passed, and the decades between it and its limit."""
    decades = None
    if measure.allowed is not None:
        if 0 < measure.observed < math.inf and 0 < measure.allowed < math.inf:
            decades = round(math.log10(measure.observed) - math.log10(measure.allowed), 2)
        else:
            decades = -99 if measure.passed else 99
    return [
        one_line(measure.name),
        *digest.figures(measure),
        one_line(measure.where),
        measure.passed,
        decades,
    ]


def _load_error(error: Any) -> str:
    text = (
        ", ".join(f"{name}: {value}" for name, value in error.items()) if isinstance(error, dict) else error
    )
    return one_line(str(text))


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
