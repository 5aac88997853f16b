"""Groups a report's failures by their cause and their kernel.

One kernel that needs too much shared memory may fail 40 tests on two cards. That is one `Finding`.
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from ..compare.result import Comparison
from ..model.kernels import Reach
from ..model.states import CellVerdict, Outcome
from . import digest
from .model import FAILING, Call, Case, Cell, Located, Report
from .text import counted, gist, joined, without_figures

_PLACE = r"(?P<file>[^\s():]+):(?P<line>\d+)"
# How an instrument blames a kernel: "scale (ops.py:9) reads past the end of its argument x (float32, ...".
_BLAME = re.compile(rf"(?P<kernel>[\w:]+) (?:\({_PLACE}\) )?(?P<cause>[a-z][^(:]*)")
# The innermost frame is the last match, in a traceback from Python or from pytest.
_FRAME = re.compile(r'^(?:  File "([^"]+)", line (\d+)|([^\s:]+\.py):(\d+): )', re.MULTILINE)
# These words are the same whatever went wrong, so they join only the parameters of one test function.
_NAMES_NO_CAUSE = re.compile(
    r"\b(AssertionError|EquivalenceError|Failed)\b|timed out|the case failed|exited with code"
    r"|was killed|crashed|faulted|illegal (memory access|instruction)|misaligned address"
    r"|device-side assert|launch failure"
)
_PARAMETERS = re.compile(r"\[.*|/\d+$", re.DOTALL)  # in the id of a test of pytest's, or of GoogleTest's


@dataclass
class Finding:
    """One cause, and every test that it fails.

    Attributes:
        texts: for each target on which it occurs, by label, a sentence on what is wrong there.
        tests: the ids of the tests that it fails. The first is the one that the first sentence is about.
        kernel: the kernel that is to blame, if one is known.
        file: with `line`, where that kernel is defined, or else where the failure was raised.
        located: the launch at which it starts, if a rerun of the first test looked for one.
        untraced: how many of its tests were not traced, and are only like the first.
        rerun: a command that reruns the first test alone.
    """

    texts: dict[str, str]
    tests: list[str]
    kernel: str = ""
    file: str = ""
    line: int = 0
    located: Located | None = None
    untraced: int = 0
    rerun: str = ""

    @property
    def heading(self) -> str:
        """Such as "sm90/as-rtx4090, 38 tests"."""
        tests = counted(len(self.tests), "test")
        if len(self.tests) == 1:
            tests = self.tests[0].partition("::")[2] or self.tests[0]
        return f"{' and '.join(self._alike()[self.text])}, {tests}"

    @property
    def text(self) -> str:
        return next(iter(self.texts.values()))

    @property
    def details(self) -> list[str]:
        """The sentences that follow `text`."""
        others = list(self._alike().items())[1:]
        lines = [f"{' and '.join(labels)}: {text}" for text, labels in others]
        if self.located and self.located.kernel:
            lines += self.located.differences
        elif self.located:
            lines.append(f"In a traced rerun, {self.located.summary}")
        if self.untraced:
            lines.append(f"{self.untraced:,} of these tests failed in the same way, and were not traced.")
        if len(self.tests) > 1:
            lines.append(f"One of them is {self.tests[0]}")
        if self.located and self.located.repro_command:
            lines.append(f"Reproduce: {self.located.repro_command}")
        return lines

    def _alike(self) -> dict[str, list[str]]:
        labels: dict[str, list[str]] = {}
        for label, text in self.texts.items():
            labels.setdefault(text, []).append(label)
        return labels


@dataclass(frozen=True)
class _Occurrence:
    """One cause on one target of one test. Those with the same `key` make one finding."""

    key: Hashable
    test: str
    cell: Cell = field(compare=False)
    text: str
    kernel: str = ""
    file: str = ""
    line: int = 0
    need: int = 0  # of shared memory. The greatest is the one to show.


def find(report: Report) -> list[Finding]:
    """The report's findings: those that fail the most tests first. A failure that is known is not among them."""
    occurrences = [
        occurrence
        for test in report.tests
        if test.outcome == Outcome.FAILED
        for call in test.calls
        for cell in call.cells
        if cell.verdict in FAILING and not cell.expected
        for occurrence in _occurrences(test, call, cell)
    ]
    # Only one of the failures that look alike is traced. The rest take its launch, unless several were blamed.
    launches: dict[Hashable, set[Hashable]] = {}
    for occurrence in occurrences:
        if _launch_of(occurrence.cell):
            launches.setdefault(occurrence.key, set()).add(_launch_of(occurrence.cell))
    groups: dict[Hashable, list[_Occurrence]] = {}
    for occurrence in occurrences:
        key = _launch_of(occurrence.cell) or occurrence.key
        if len(launches.get(key, ())) == 1:
            (key,) = launches[key]
        groups.setdefault(key, []).append(occurrence)
    findings = [_finding(group) for group in groups.values()]
    return sorted(findings, key=lambda finding: -len(finding.tests))


def headline(findings: list[Finding]) -> str:
    """Such as "3 findings in 41 failed tests"."""
    tests = {test for finding in findings for test in finding.tests}
    return f"{counted(len(findings), 'finding')} in {counted(len(tests), 'failed test')}"


def repeats(report: Report, findings: list[Finding]) -> set[str]:
    """The ids of the failed tests that add nothing to what the first test of each finding shows."""
    later = {test for finding in findings for test in finding.tests[1:]}
    firsts = {finding.tests[0] for finding in findings}
    return later - firsts - {test.id for test in report.tests if test.message}


def _launch_of(cell: Cell) -> Hashable:
    located = cell.located
    if located is None or not located.kernel:
        return None
    return located.symptom, located.kernel, located.file, located.line


def _finding(group: list[_Occurrence]) -> Finding:
    group.sort(key=lambda each: (not _launch_of(each.cell), each.cell.located is None, -each.need))
    first, located = group[0], group[0].cell.located
    tests = list(dict.fromkeys(each.test for each in group))
    finding = Finding({}, tests, first.kernel, first.file, first.line, located, rerun=first.cell.rerun)
    for each in group:
        text = each.cell.located.summary if each.cell.located and _launch_of(each.cell) else each.text
        finding.texts.setdefault(each.cell.target, text)
    if located is None or not located.kernel:
        return finding
    traced = {each.test for each in group if _launch_of(each.cell)}
    untraced = len(tests) - len(traced)
    return replace(finding, kernel=located.kernel, file=located.file, line=located.line, untraced=untraced)


def _occurrences(test: Case, call: Call, cell: Cell) -> Iterator[_Occurrence]:
    failing = [kernel for kernel in digest.kernels_of(cell) if kernel.reach == Reach.FAILS]
    for kernel in failing:
        file, line = _file_and_line(kernel.place)
        text = cell.reason
        if kernel.why.startswith("it "):
            text = f"{digest.kernel_title(kernel.name, kernel.place)}{kernel.why.removeprefix('it')}."
        key = kernel.name, kernel.place, without_figures(kernel.why)
        if "no image" in kernel.why:  # the library's build is to blame, and the reason says how to mend it
            key, text = ("", kernel.place, kernel.why), gist(cell.reason)
        yield _Occurrence(key, test.id, cell, text, kernel.name, file, line, kernel.shared)
    differences = [_difference(test, call, cell, *failed) for failed in islice(digest.failed_pieces(cell), 1)]
    if cell.verdict == CellVerdict.DIFFERS and differences and not failing:
        yield _blamed_kernel(test, cell) or differences[0]
        return
    if not failing:
        yield _blamed_kernel(test, cell) or _unexplained(test, cell)
    yield from differences  # it came before the error, which may be a known one


def _file_and_line(place: str) -> tuple[str, int]:
    """A place with no line is a library, and is no use to an editor."""
    file, _, line = place.rpartition(":")
    return (file, int(line)) if line.isdecimal() else ("", 0)


def _blamed_kernel(test: Case, cell: Cell) -> _Occurrence | None:
    """A reason that starts with the name of a kernel that ran blames that kernel."""
    text = gist(cell.reason)
    match = _BLAME.match(text)
    if match is None or match["kernel"] not in cell.evidence.get("kernels", ()):
        return None
    key = match["kernel"], match["file"], without_figures(match["cause"])
    return _Occurrence(
        key, test.id, cell, text, match["kernel"], match["file"] or "", int(match["line"] or 0)
    )


def _difference(test: Case, call: Call, cell: Cell, against: str, piece: Comparison) -> _Occurrence:
    missed = [str(measure) for measure in piece.measures if not measure.passed]
    diagnosis = gist(next(iter([*piece.findings, *missed]), ""))
    state = f"fails {piece.check}" if against == "its input" else f"differs from {against}"
    text = joined(": ", f"{piece.title} {state}", diagnosis)
    file, line = _file_and_line(piece.path.partition(" #")[0])
    key = _PARAMETERS.sub("", test.id), _PARAMETERS.sub("", call.name), piece.path, "NaN" in diagnosis
    return _Occurrence(key, test.id, cell, text, file=file, line=line)


def _unexplained(test: Case, cell: Cell) -> _Occurrence:
    """An error that names no kernel."""
    function = _PARAMETERS.sub("", test.id)
    text = gist(cell.reason) or f"its verdict is {cell.verdict}."
    file, line = "", 0
    for frame in _FRAME.finditer(cell.log):
        file, line = frame[1] or frame[3], int(frame[2] or frame[4])
    key: Hashable = cell.verdict, without_figures(text), file, line
    vague = _NAMES_NO_CAUSE.search(text)
    if vague or not cell.reason or cell.verdict in (CellVerdict.FAILED, CellVerdict.BUILD_FAILED):
        key = function, vague[0] if vague else text, file, line
    return _Occurrence(key, test.id, cell, text, file=file, line=line)
