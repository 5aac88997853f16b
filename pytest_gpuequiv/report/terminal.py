"""The terminal summary: a test-by-target table, then what ran on each target and what did not."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from . import digest
from .failure import failure_text
from .model import FAILING, Case, Report
from .text import counted, first_line, many_lines, one_line, shorten, table

__all__ = ["failure_text", "summary_lines"]

MAX_FAILED = 40
MAX_OTHERS = 20
MAX_REASONS = 12
MIN_NAME = 32  # with less room than this for test ids, cells shrink to one character
SYMBOLS = {
    "error": "E",
    "build failed": "B",
    "timed out": "T",
    "failed": "F",
    "differs": "X",
    "missing": "M",
    "unchecked": "?",
    "close": "~",
    "identical": "=",
    "passed": ".",
    "built": "+",
    "waived": "w",
    "baseline": "b",
    "unavailable": "u",
}


@dataclass
class _Row:
    """A test, or several with the same outcome and cells."""

    name: str
    outcome: str
    words: tuple[str, ...]
    tests: int = 1


def summary_lines(report: Report, *, width: int = 100, verbose: bool = False) -> list[str]:
    """Failures come first. Unless `verbose`, long runs of passes are folded and long lists are cut."""
    width = max(width, 60)
    grid, numbered = _grid(report, width, verbose)
    blocks = [
        grid,
        _targets(report, width, numbered),
        table(
            [[one_line(rate.name), one_line(rate.target), digest.rate_text(rate)] for rate in report.rates]
        ),
        _messages(report, verbose),
        _reasons(report, verbose),
        [line for note in report.notes for line in _indented(f"note: {note}")],
        [line for problem in report.problems for line in _indented(f"PROBLEM: {problem}")],
        [one_line(f"{report.title}: {digest.tally(report)}")],
    ]
    return [line for block in blocks if block for line in ("", *block)][1:]


def _grid(report: Report, width: int, verbose: bool) -> tuple[list[str], bool]:
    """The table, and whether its columns had to be numbered."""
    labels = [target.label for target in digest.columns(report)]
    rows = _rows(digest.failures_first(report), labels, verbose)
    if not rows:
        return [], False
    headers = [one_line(label) for label in labels]
    cells = [[word.upper() if word in FAILING else word for word in row.words] for row in rows]
    legend = []
    numbered = bool(labels) and _room(width, headers, cells) < min(
        MIN_NAME, max(len(row.name) for row in rows)
    )
    if numbered:
        headers = [str(number + 1) for number in range(len(labels))]
        cells = [[SYMBOLS.get(word, word) for word in row.words] for row in rows]
        used = {word for row in rows for word in row.words}
        key = [f"{symbol}\0{word}" for word, symbol in SYMBOLS.items() if word in used]
        legend = [line.replace("\0", " ") for line in textwrap.wrap("   ".join(key), width)]
    room = max(_room(width, headers, cells), MIN_NAME)
    body = [
        [row.outcome.upper() if row.outcome == "failed" else row.outcome, _name(row, room, verbose), *words]
        for row, words in zip(rows, cells, strict=True)
    ]
    return [*table(body, ["result", "test", *headers]), *legend], numbered


def _room(width: int, headers: list[str], cells: list[list[str]]) -> int:
    """What the other columns leave for the test's id."""
    taken = sum(max(map(len, column)) + 2 for column in zip(headers, *cells, strict=True))
    return width - taken - len("skipped  ")


def _name(row: _Row, room: int, verbose: bool) -> str:
    name = one_line(row.name)
    if row.tests > 1 and name:
        name += f" ({counted(row.tests, 'test')})"
    if verbose or len(name) <= room:
        return name or counted(row.tests, "test")
    # The folders go first, then the file, and only then part of the test's own name.
    path, separator, rest = name.partition("::")
    for shorter in (f"{path.rpartition('/')[2]}::{rest}", rest) if separator else ():
        if len(shorter) <= room:
            return shorter
    return shorten(rest or name, room)


def _rows(tests: list[Case], labels: list[str], verbose: bool) -> list[_Row]:
    rows = []
    for test in tests:
        words = digest.words(test)
        rows.append(_Row(test.id, test.outcome, tuple(words.get(label, "-") for label in labels)))
    if verbose:
        return rows
    failed = [row for row in rows if row.outcome == "failed"]
    others = _folded(rows[len(failed) :], MAX_OTHERS)
    if len(failed) > MAX_FAILED:
        failed[MAX_FAILED // 2 :] = _folded(failed[MAX_FAILED // 2 :], MAX_FAILED // 2)
    return failed + others


def _folded(rows: list[_Row], limit: int) -> list[_Row]:
    """Join rows with the same cells by function, by file or altogether: the first way that fits."""
    ways: list[Callable[[str], str]] = [
        lambda name: name,
        lambda name: name.partition("[")[0],
        lambda name: name.partition("::")[0],
        lambda name: "",
    ]
    for way in ways:
        groups: dict[tuple[str, str, tuple[str, ...]], list[_Row]] = {}
        for row in rows:
            groups.setdefault((way(row.name), row.outcome, row.words), []).append(row)
        folded = [group[0] if len(group) == 1 else _Row(*key, len(group)) for key, group in groups.items()]
        if len(folded) <= limit:
            return folded
    folded.sort(key=lambda row: (row.outcome, -row.tests))
    kept, rest = folded[:limit], folded[limit:]
    for outcome in dict.fromkeys(row.outcome for row in rest):
        count = sum(row.tests for row in rest if row.outcome == outcome)
        kept.append(_Row("", outcome, ("",) * len(rows[0].words), count))
    return kept


def _targets(report: Report, width: int, numbered: bool) -> list[str]:
    totals, evidence = digest.totals(report), digest.evidence(report)
    targets = digest.columns(report)
    names = [f"{f'{n + 1}: ' * numbered}{one_line(target.label)}" for n, target in enumerate(targets)]
    column = max(map(len, names), default=0) + 2
    lines = []
    for name, target in zip(names, targets, strict=True):
        text = ": ".join(filter(None, (digest.origin(target), digest.totals_text(totals[target.label]))))
        details = [text, evidence.get(target.label, "")]
        wrapped = [
            line for item in details for line in textwrap.wrap(one_line(item), max(width - column, 30))
        ]
        lines += [f"{'' if n else name:{column}}{line}" for n, line in enumerate(wrapped)]
    return lines


def _messages(report: Report, verbose: bool) -> list[str]:
    """What failed tests have to say beyond their cells."""
    tests: dict[str, list[str]] = {}
    for test in report.tests:
        if test.outcome == "failed" and test.message:
            tests.setdefault(test.message if verbose else first_line(test.message), []).append(test.id)
    items = [
        f"failed ({one_line(ids[0]) if len(ids) == 1 else counted(len(ids), 'test')}): {message}"
        for message, ids in tests.items()
    ]
    return _capped(items, verbose)


def _reasons(report: Report, verbose: bool) -> list[str]:
    return _capped([f"{one_line(item.heading)}: {item.text}" for item in digest.reasons(report)], verbose)


def _capped(items: list[str], verbose: bool) -> list[str]:
    if not verbose and len(items) > MAX_REASONS:
        items = [
            *items[:MAX_REASONS],
            f"and {counted(len(items) - MAX_REASONS, 'more reason')}: -v lists them.",
        ]
    return [line for item in items for line in _indented(item)]


def _indented(text: str) -> list[str]:
    """Long lines are left to the terminal to wrap, so that paths and commands in them can be copied."""
    return [f"  {line}".rstrip() if number else line for number, line in enumerate(many_lines(text))]
