"""The terminal summary: the findings, a test-by-target table, then what ran on each target and what did not."""

import re
import textwrap
from dataclasses import dataclass

from ..model.states import Outcome
from . import audit, digest, findings, kernels
from .failure import failure_text
from .model import FAILING, Case, Report, TargetInfo
from .text import counted, joined, many_lines, one_line, shorten, table

__all__ = ["failure_text", "passing_notes", "summary_lines"]

MAX_FAILED, MAX_OTHERS, MAX_REASONS = 40, 20, 12  # rows: without -v, the summary should fit a screen or two
MAX_FINDINGS, MAX_KERNELS = 20, 10
MIN_WIDTH = 60
MIN_NAME = 32  # with less room than this for test ids, cells shrink to one character
SYMBOLS = {
    "error": "E",
    "build failed": "B",
    "timed out": "T",
    "failed": "F",
    "differs": "X",
    "missing": "M",
    "unchecked": "?",
    "untried": "n",
    "compiles": "c",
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
    width = max(width, MIN_WIDTH)
    grid, numbered = _grid(report, width, verbose)
    rates = [[one_line(rate.name), one_line(rate.target), digest.rate_text(rate)] for rate in report.rates]
    blocks = [
        _findings(report, verbose),
        grid,
        _targets(report, width, numbered),
        _kernels(report, width, verbose),
        _unlaunched(report, verbose),
        table(rates),
        _capped(_messages(report, verbose), verbose),
        _capped([f"{one_line(heading)}: {text}" for heading, text in digest.reasons(report)], verbose),
        audit.lines(report, verbose=verbose),
        [line for note in report.notes for line in _indented(f"note: {note}")],
        [line for problem in report.problems for line in _indented(f"PROBLEM: {problem}")],
        [one_line(f"{report.title}: {digest.tally(report)}")],
    ]
    return [line for block in blocks if block for line in ("", *block)][1:]


def _findings(report: Report, verbose: bool) -> list[str]:
    found = findings.find(report)
    if not found:
        return []
    shown = found if verbose else found[:MAX_FINDINGS]
    lines = [findings.headline(found), ""]
    for finding in shown:
        lines.append(one_line(f"{finding.heading}: {finding.text}"))
        lines += [f"  {one_line(line)}" for line in finding.details]
    if len(shown) < len(found):
        lines.append(f"and {counted(len(found) - len(shown), 'more finding')}: -v lists them.")
    return lines


def _kernels(report: Report, width: int, verbose: bool) -> list[str]:
    rows, cards = kernels.kernel_rows(report), kernels.cards(report)
    if not rows:
        return []
    shown = rows if verbose else rows[:MAX_KERNELS]
    lines: list[str] = []
    while cards:  # the cards that do not fit the width go on in another table
        count = len(cards)
        while count > 1 and max(map(len, _kernel_table(shown, cards[:count]))) > width:
            count -= 1
        lines += _kernel_table(shown, cards[:count])
        cards = cards[count:]
    if len(shown) < len(rows):
        lines.append(f"and {counted(len(rows) - len(shown), 'more kernel')}: -v lists them.")
    if any("%" in row.text(card) for row in shown for card in kernels.cards(report)):
        lines.append(kernels.LEGEND)
    return lines


def _kernel_table(rows: list[kernels.KernelRow], cards: list[TargetInfo]) -> list[str]:
    body = [[one_line(row.title), *map(row.text, cards)] for row in rows]
    return table(body, ["kernel", *(one_line(card.label) for card in cards)])


def _unlaunched(report: Report, verbose: bool) -> list[str]:
    titles = kernels.unlaunched_titles(report)
    if not titles:
        return []
    if not verbose and len(titles) > MAX_KERNELS:
        titles[MAX_KERNELS:] = [f"and {len(titles) - MAX_KERNELS:,} more, which -v lists"]
    return [one_line(f"{kernels.unlaunched_heading(report)}: {', '.join(titles)}.")]


def _grid(report: Report, width: int, verbose: bool) -> tuple[list[str], bool]:
    """The table, and whether its columns had to be numbered."""
    labels = [target.label for target in digest.columns(report)]
    rows = _rows(digest.failures_first(report), labels, verbose)
    if not rows:
        return [], False
    headers = [one_line(label) for label in labels]
    cells = [[_shouted(word) for word in row.words] for row in rows]
    wanted = min(MIN_NAME, max(len(row.name) for row in rows))
    numbered = bool(labels) and _room(width, headers, cells) < wanted
    legend = []
    if numbered:
        headers = [str(number + 1) for number in range(len(labels))]
        cells = [[SYMBOLS.get(word, word) for word in row.words] for row in rows]
        used = {word for row in rows for word in row.words}
        # A NUL stands in for the space after each symbol, so that no line breaks there.
        key = [f"{symbol}\0{word}" for word, symbol in SYMBOLS.items() if word in used]
        legend = [line.replace("\0", " ") for line in textwrap.wrap("   ".join(key), width)]
    room = max(_room(width, headers, cells), MIN_NAME)
    body = [
        [_shouted(row.outcome), _name(row, room, verbose), *words]
        for row, words in zip(rows, cells, strict=True)
    ]
    return [*table(body, ["result", "test", *headers]), *legend], numbered


def _shouted(word: str) -> str:
    if word in FAILING:
        return word.upper()
    return word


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
    without_folders = path.rpartition("/")[2] + separator + rest
    if len(without_folders) <= room:
        return without_folders
    return shorten(rest or name, room)


def _rows(tests: list[Case], labels: list[str], verbose: bool) -> list[_Row]:
    rows = []
    for test in tests:
        words = digest.words(test)
        rows.append(
            _Row(test.id, digest.outcome_word(test), tuple(words.get(label, "-") for label in labels))
        )
    if verbose:
        return rows
    failed = [row for row in rows if row.outcome == Outcome.FAILED]
    others = _folded(rows[len(failed) :], MAX_OTHERS)
    if len(failed) > MAX_FAILED:
        failed[MAX_FAILED // 2 :] = _folded(failed[MAX_FAILED // 2 :], MAX_FAILED // 2)
    return failed + others


def _folded(rows: list[_Row], limit: int) -> list[_Row]:
    """Join rows with the same cells by function, by file or altogether: the first way that fits."""
    for dropped in ("$", r"\[.*", "::.*", ".*"):  # nothing; the parameters; the function; the whole id
        groups: dict[tuple[str, str, tuple[str, ...]], list[_Row]] = {}
        for row in rows:
            name = re.sub(dropped, "", row.name, flags=re.DOTALL)
            groups.setdefault((name, row.outcome, row.words), []).append(row)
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
    """Each target's device, totals and evidence, beside its label."""
    totals, evidence = digest.totals(report), digest.evidence(report)
    targets = digest.columns(report)
    names = [one_line(target.label) for target in targets]
    if numbered:
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    indent = max(map(len, names), default=0) + 2
    lines = []
    for name, target in zip(names, targets, strict=True):
        results = joined(": ", digest.origin(target), digest.totals_text(totals[target.label]))
        for text in (results, evidence.get(target.label, "")):
            for line in textwrap.wrap(one_line(text), max(width - indent, MIN_WIDTH // 2)):
                lines.append(name.ljust(indent) + line)
                name = ""
    return lines


def _messages(report: Report, verbose: bool) -> list[str]:
    """What failed tests have to say beyond their cells: each message once, and unless `verbose` its first line."""
    tests: dict[str, list[str]] = {}
    for test in report.tests:
        if test.outcome == Outcome.FAILED and test.message:
            lines = many_lines(test.message)
            if not verbose:
                del lines[1:]
            tests.setdefault("\n".join(lines), []).append(test.id)
    items = []
    for message, ids in tests.items():
        if len(ids) == 1:
            items.append(f"failed ({one_line(ids[0])}): {message}")
        else:
            items.append(f"failed ({counted(len(ids), 'test')}): {message}")
    return items


def passing_notes(report: Report, *, verbose: bool = False) -> list[str]:
    """What the checks said of outputs that passed, such as what they left out. Each note comes once."""
    paths: dict[str, dict[str, None]] = {}
    for _, cell in digest.cells(report):
        for judgement in cell.judgements:
            if not judgement.comparison.passed:
                continue
            for leaf in judgement.comparison.leaves():
                for note in leaf.notes:
                    paths.setdefault(note, {})[leaf.path] = None
    items = []
    for note, (first, *others) in paths.items():
        where = one_line(first)
        if others:
            where = counted(1 + len(others), "output")
        items.append(f"{joined(' on ', 'note', where)}: {note}")
    return _capped(items, verbose)


def _capped(items: list[str], verbose: bool) -> list[str]:
    if not verbose and len(items) > MAX_REASONS:
        items[MAX_REASONS:] = [f"and {counted(len(items) - MAX_REASONS, 'more reason')}: -v lists them."]
    return [line for item in items for line in _indented(item)]


def _indented(text: str) -> list[str]:
    """Long lines are left to the terminal to wrap, so that paths and commands in them can be copied."""
    first, *rest = many_lines(text)
    return [first, *(f"  {line}".rstrip() for line in rest)]
