"""Describes a test's failures by their kind and their size.

The kind stays the same from run to run, and after an edit that only moves lines. It changes if another output,
statement or kernel fails. The size tells the same failure from one that has grown much worse.
"""

import hashlib
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..compare.result import Comparison
from ..model.failures import FailedStatement, FailureRecord, Figures
from ..model.kernels import CardKernel, Reach
from ..model.states import CellVerdict
from ..report import digest
from ..report.model import FAILING, Call, Cell
from ..report.text import gist, joined, one_line, shorten, without_figures
from ..watch.limits import CHECK

DIFFERS = "differs"  # starts the kind of a failure that only a comparison across targets shows
NUMBERED = (
    "figure"  # starts the name of a number in a sentence, of which it is not known whether more is worse
)

_LONGEST_KIND = 240  # characters
_NUMBER = r"(?:[-+]?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?|\bnan\b|\binf\b)"
# As PyTorch, NumPy and most hand-written helpers print an error. A relative one is left out: it is as large as
# the smallest element happens to be small.
_NAMED_ERROR = re.compile(
    r"\b(mismatched elements|(?<!relative )diff(?:erence)?|err(?:or)?|ratio|rel L2|worst \w+)"
    rf"(?: among violations)? ?[:=] ?({_NUMBER})",
    re.IGNORECASE,
)
_ASSERTED = re.compile(rf"\bassert (?:[\w.]+\()?({_NUMBER})[^<>\n]*? ([<>=])=? (?:[\w.]+\()?({_NUMBER})")
_FIRST_STATEMENT = re.compile(r'^  File ".*\n    (\S.*)', re.MULTILINE)
_FOLDERS = re.compile(r"(?<![\w.])/[^\s'\"]*/")  # of an absolute path, which may be temporary


def describe(
    test: str, calls: Iterable[tuple[Call, Mapping[str, Sequence[FailedStatement]]]]
) -> list[FailureRecord]:
    """The failures of a test's calls. Each call comes with the statements that failed on each target, if known."""
    found: dict[tuple[str, str, str], FailureRecord] = {}
    for call, statements in calls:
        for cell in call.cells:
            blank = FailureRecord(one_line(test), one_line(cell.target), "")
            for record in _failures(blank, call, cell, statements.get(cell.target, ())):
                record = replace(record, kind=_fitted(one_line(record.kind)))
                found[record.key] = _merged(found[record.key], record) if record.key in found else record
    return list(found.values())


def _fitted(kind: str) -> str:
    """Two long kinds stay apart, even if they differ only in the part that is cut."""
    if len(kind) <= _LONGEST_KIND:
        return kind
    return f"{shorten(kind, _LONGEST_KIND)} [{hashlib.sha256(kind.encode()).hexdigest()[:8]}]"


def _failures(
    blank: FailureRecord, call: Call, cell: Cell, statements: Sequence[FailedStatement]
) -> Iterator[FailureRecord]:
    if cell.verdict not in FAILING:
        return
    differences: dict[tuple[str, str, str], FailureRecord] = {}
    for judgement in cell.judgements:
        for piece in digest.pieces(judgement.comparison):
            if piece.passed:
                continue
            # An output counts once, however many repeats it fails in.
            record = _difference(blank, call, piece)
            key = record.kind, piece.check, piece.path
            differences[key] = replace(_merged(differences.get(key, record), record), count=record.count)
    yield from differences.values()
    if cell.verdict != CellVerdict.DIFFERS or not differences:
        yield from _errors(blank, cell, statements)


def _difference(blank: FailureRecord, call: Call, piece: Comparison) -> FailureRecord:
    sentence, _, code = next(iter(piece.findings), "").partition("\n")
    if piece.check == CHECK and piece.parts:  # it counts the comparisons that were too many to keep
        return replace(blank, kind=f"{DIFFERS}: many comparisons", count=int(piece.measures[0].observed))
    output = joined(", ", call.name, piece.path and f"output {piece.path}")
    if piece.check == CHECK:
        output = joined(" #", code, piece.path.partition(" #")[2])  # the number of a call in a loop
    if piece.subject:
        output += f" ({piece.subject})"
    missed = [measure for measure in piece.measures if not measure.passed]
    if not missed:
        numbers = re.findall(rf"(?<![\w.]){_NUMBER}", sentence)
        figures = {f"{NUMBERED} {place}": _size(number) for place, number in enumerate(numbers, 1)}
        return replace(blank, kind=joined(": ", DIFFERS, output, without_figures(sentence)), figures=figures)
    figures = {one_line(measure.name): _size(measure.observed) for measure in missed}
    limits = {one_line(measure.name): _size(measure.allowed or 0) for measure in missed}
    has_nan = any("NaN" in finding.partition("\n")[0] for finding in piece.findings)
    kind = joined(": ", DIFFERS, output, "NaN" if has_nan else "")
    return replace(blank, kind=kind, figures=figures, limits=limits)


def _errors(
    blank: FailureRecord, cell: Cell, statements: Sequence[FailedStatement]
) -> Iterator[FailureRecord]:
    kernels = [kernel for kernel in digest.kernels_of(cell) if kernel.reach == Reach.FAILS]
    for kernel in kernels:
        kind = kernel_kind(kernel) + _steady(kernel.why)
        yield replace(blank, kind=kind, figures={"shared memory": kernel.shared} if kernel.shared else {})
    reason = _steady(cell.reason)
    if kernels:  # the exception is that of a kernel, unless it is an assertion's
        reason, statements = "", [each for each in statements if each.error == "AssertionError"]
    elif not statements:
        frame = _FIRST_STATEMENT.search(cell.log)
        statements = [FailedStatement(frame[1] if frame else "", "", f"{cell.reason}\n{cell.log}")]
    for statement in statements:
        cause = reason
        if statement.code:  # it says more than an assertion's message, which quotes values
            cause = "".join(reason.partition("AssertionError")[:2])
            error = "" if statement.error in cause else statement.error
            cause = f"{joined('; ', cause, error)} at {statement.code}"
        figures = _figures_in(statement.message) | statement.figures
        sizes = {name: _size(figure) for name, figure in figures.items() if figure}
        yield replace(blank, kind=f"{cell.verdict}: {cause}", figures=sizes)


def kernel_kind(kernel: CardKernel) -> str:
    """How the kind starts for a kernel that does not compile for a card, or is past one of its limits."""
    return f"{CellVerdict.ERROR}: {kernel.name}: "


def _steady(text: str) -> str:
    return without_figures(_FOLDERS.sub("", gist(text))).rstrip(".")


def _figures_in(message: str) -> Figures:
    """The sizes that a failed assertion printed."""
    figures: Figures = {}
    for name, number in _NAMED_ERROR.findall(message):
        figures[name.lower()] = max(_size(number), figures.get(name.lower(), 0))
    asserted = _ASSERTED.search(message)
    if asserted:
        left, relation, right = _signed(asserted[1]), asserted[2], _signed(asserted[3])
        figures["asserted"] = _size(left if relation == "<" else left - right)
    return figures


def _signed(number: str) -> float:
    return float(number.replace(",", ""))


def _size(number: str | float) -> float:
    """NaN is worse than any number."""
    size = abs(_signed(number) if isinstance(number, str) else number)
    return float(size) if size <= sys.float_info.max else math.inf


def _merged(first: FailureRecord, second: FailureRecord) -> FailureRecord:
    names = first.figures | second.figures
    figures = {name: max(first.figures.get(name, 0), second.figures.get(name, 0)) for name in names}
    return replace(
        first, figures=figures, limits=first.limits | second.limits, count=first.count + second.count
    )
