"""Describes a test's failures by their kind and their size.

The kind stays the same from run to run, and after an edit that only moves lines. It changes if another output,
statement or kernel fails. The size tells the same failure from one that has grown much worse.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..compare.result import Comparison
from ..model.failures import FailedStatement, FailureRecord
from ..model.kernels import CardKernel, Reach
from ..model.states import CellVerdict
from ..report import digest
from ..report.model import FAILING, Call, Cell
from ..report.text import joined, one_line, shorten, without_figures
from ..watch.limits import CHECK
from .numbers import ASSERTIONS, exceptions_figures, named_figures, numbered_figures, size, wording

DIFFERS = "differs"  # starts the kind of a failure that only a comparison across targets shows

_LONGEST_KIND = 240  # characters
_FIRST_STATEMENT = re.compile(r'^  File ".*\n    (\S.*)', re.MULTILINE)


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
        figures = numbered_figures(sentence)
        return replace(blank, kind=joined(": ", DIFFERS, output, without_figures(sentence)), figures=figures)
    figures = {one_line(measure.name): size(measure.observed) for measure in missed}
    limits = {one_line(measure.name): size(measure.allowed or 0) for measure in missed}
    has_nan = any("NaN" in finding.partition("\n")[0] for finding in piece.findings)
    kind = joined(": ", DIFFERS, output, "NaN" if has_nan else "")
    return replace(blank, kind=kind, figures=figures, limits=limits)


def _errors(
    blank: FailureRecord, cell: Cell, statements: Sequence[FailedStatement]
) -> Iterator[FailureRecord]:
    kernels = [kernel for kernel in digest.kernels_of(cell) if kernel.reach == Reach.FAILS]
    for kernel in kernels:
        kind = kernel_kind(kernel) + wording(kernel.why)
        yield replace(blank, kind=kind, figures={"shared memory": kernel.shared} if kernel.shared else {})
    reason = wording(cell.reason)
    if kernels:  # the exception is that of a kernel, unless it is an assertion's
        reason, statements = "", [each for each in statements if each.error == "AssertionError"]
    elif not statements:
        frame = _FIRST_STATEMENT.search(cell.log)
        statements = [FailedStatement(frame[1] if frame else "", "", f"{cell.reason}\n{cell.log}")]
    for statement in statements:
        yield _raised(replace(blank, kind=cell.verdict), reason, statement)


def _raised(blank: FailureRecord, reason: str, statement: FailedStatement) -> FailureRecord:
    """One exception. `reason` is the wording of its cell's, which tells only of the test's first."""
    text = statement.message
    if statement.error:  # a class of any name is read as an exception's
        text = f"{'Assertion' if statement.error in ASSERTIONS else ''}Error: {text.strip()}"
    measured = named_figures(statement.message) | statement.figures
    figures = {name: size(figure) for name, figure in measured.items() if figure}
    is_explained = bool(measured) and text.startswith(
        "AssertionError"
    )  # its other numbers are places and values
    if not is_explained:
        figures |= exceptions_figures(text)
    cause = reason
    if statement.code:
        # The statement says more than an assertion's message, unless that is the author's own.
        cause = "".join(reason.partition("AssertionError")[:2])
        words = wording(text).partition("Error: ")[2]
        if words.startswith("assert ") or is_explained or words in cause:
            words = ""
        error = "" if statement.error in cause else statement.error
        cause = f"{joined(': ', joined('; ', cause, error), words)} at {statement.code}"
    return replace(blank, kind=f"{blank.kind}: {cause}", figures=figures)


def kernel_kind(kernel: CardKernel) -> str:
    """How the kind starts for a kernel that does not compile for a card, or is past one of its limits."""
    return f"{CellVerdict.ERROR}: {kernel.name}: "


def _merged(first: FailureRecord, second: FailureRecord) -> FailureRecord:
    names = first.figures | second.figures
    figures = {name: max(first.figures.get(name, 0), second.figures.get(name, 0)) for name in names}
    return replace(
        first, figures=figures, limits=first.limits | second.limits, count=first.count + second.count
    )
