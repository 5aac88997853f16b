"""Compares two texts line by line: words must be equal, and each column of numbers close."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ...formats.decoding import Text
from ...formats.digits import Padding
from ...formats.text.lines import PADDING_SAMPLE, Series, TextLines, first_overflow, may_hold_nonfinite
from ...formats.text.pairing import LinePairs, pair_lines
from ..quantities.column import Limits, NumberColumn
from ..quantities.judge import judge_columns
from ..quantities.timings import timing_pattern
from ..result import Comparison, Draft
from ..threads import map_on_threads, thread_count
from ..wording import NOTHING, counted
from .options import BY_NAME, OutputOptions
from .parts import CHECK, as_unstable

_SHOWN = 5  # gaps that a failure describes
_WIDTH = 120  # characters of a line that a finding quotes
_BYTES_FOR_A_THREAD = 1 << 16
_MOST_TIMINGS = 8  # forms of line that one hint leaves out
# "checking for NaN" and "nan=0" speak of NaN, and are not results.
_ABOUT_NAN = re.compile(
    r"(\w-|\b(no|not|for|of|or|and|on|any|with|without) |^\W*(?=nan [a-z]))nan\b"
    r"|\bnan ?([:=/]|-[a-z]|check|count|detect|guard|value|or\b|and\b)",
    re.IGNORECASE,
)


def compare_texts(texts: Sequence[Text], options: OutputOptions, subject: str = "") -> Comparison:
    """`texts` are actual, expected and its reruns. Blank lines and the amount of space do not count."""
    actual, expected = texts[:2]
    draft = Draft(CHECK, subject or "text, " + counted(actual.count(b"\n"), "line"))
    general = options.take_general()
    if all(not text or text.isspace() for text in (actual, expected)):
        return draft.fail(f"{NOTHING}: every line is blank or ignored.")
    if overflow := first_overflow(expected):
        return draft.fail(
            f"{NOTHING} at expected's line {overflow:,}: its stars are a number too wide to print."
        )
    is_named = any(name.encode(errors="replace") in expected for name in options.named_parts())
    are_equal = actual == expected
    if are_equal and not is_named and not may_hold_nonfinite(expected):
        return draft.finish(identical=True)

    sides = map_on_threads(TextLines, texts, thread_count(min(2, len(expected) // _BYTES_FOR_A_THREAD)))
    pairs = pair_lines(sides[0], sides[1])
    if are_equal:
        sides = sides[:2]
    for rerun in sides[2:]:
        between = pair_lines(rerun, sides[1])
        if between.gaps:
            _report_gaps(rerun, sides[1], between, draft)
            return as_unstable(draft.finish())
    _report_gaps(sides[0], sides[1], pairs, draft)
    series = list(sides[1].series(pairs.theirs))
    names = dict.fromkeys(each.name for each in series)
    named = {option: options.take_for_columns(option, names) for option in BY_NAME}

    def columns() -> Iterator[NumberColumn]:
        for each in series:
            own = {option: values[each.name] for option, values in named.items() if each.name in values}
            if "ignore" not in own and (column := _column(sides, pairs, each, general, own)):
                yield column

    same = judge_columns(columns, draft)
    if not draft.passed and (timings := _timings(sides[0], sides[1], pairs)):
        options.suggestions["ignore_lines"] = timings
    return draft.finish(identical=same)


def _column(
    sides: Sequence[TextLines], pairs: LinePairs, series: Series, general: Limits, own: Limits
) -> NumberColumn | None:
    """Return None where the word NaN is no result."""

    def lines_of(rows: Any) -> tuple[Any, Any]:
        return pairs.ours[rows], pairs.theirs[rows]

    values, are_integers = [], True
    for side, paired in zip(sides, chain([pairs.ours], repeat(pairs.theirs)), strict=False):
        where = np.add.outer(side.starts[paired[series.rows]], series.offsets)
        values.append(side.numbers.values[where])
        are_integers = are_integers and bool(side.numbers.integers[where].all())
    if all(np.isnan(each.flat[0]) and np.isnan(each).all() for each in values):
        if _ABOUT_NAN.search(sides[1].text(pairs.theirs[series.rows[0]])):
            return None
    elif are_integers:
        values = [each.astype(np.int64) for each in values]

    def place(index: int) -> str:
        row, number = divmod(index, np.size(series.offsets))
        ours, theirs = lines_of(series.rows[row])
        line = _name_lines(sides[0], ours, sides[1], theirs)
        return f"{line}, number {number + 1}" if np.ndim(series.offsets) else line

    title = repr(series.name) if series.name else f"column {series.position + 1}"
    paddings = Padding(), Padding()
    if not np.array_equal(values[0], values[1]):
        lines = lines_of(series.rows[:PADDING_SAMPLE])
        paddings = sides[0].padding(lines[0], values[0]), sides[1].padding(lines[1], values[1])
    return NumberColumn(title, series.name, values[0], values[1], place, paddings, general, own, values[2:])


def _name_lines(actual: TextLines, ours: int, expected: TextLines, theirs: int) -> str:
    if actual.line_numbers[ours] == expected.line_numbers[theirs]:
        return f"line {actual.line_numbers[ours]:,}"
    return f"line {actual.line_numbers[ours]:,} (expected's {expected.line_numbers[theirs]:,})"


def _report_gaps(actual: TextLines, expected: TextLines, pairs: LinePairs, draft: Draft) -> None:
    draft.count("lines with other words", sum(max(map(len, gap)) for gap in pairs.gaps))
    for ours, theirs in pairs.gaps[:_SHOWN]:
        if ours and theirs:
            where = _name_lines(actual, ours[0], expected, theirs[0])
            quotes = _from_the_difference(actual.text(ours[0]), expected.text(theirs[0]))
            draft.findings.append(f"{where} has other words: {quotes}.")
            continue
        side, lines, gap = ("actual", actual, ours) if ours else ("expected", expected, theirs)
        start = f"its line {lines.line_numbers[gap[0]]:,}: {lines.text(gap[0])!r:.{_WIDTH}}"
        draft.findings.append(f"only {side} has {counted(len(gap), 'line')}, starting at {start}.")


def _from_the_difference(ours: str, theirs: str) -> str:
    """Both lines, or as much of them as fits from just before they part."""
    common = next((at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), 0)
    if common > _WIDTH // 2:
        ours, theirs = ("..." + line[common - _WIDTH // 4 :] for line in (ours, theirs))
    return f"{ours[:_WIDTH]!r} against {theirs[:_WIDTH]!r}"


def _timings(actual: TextLines, expected: TextLines, pairs: LinePairs) -> str:
    """Return a pattern for the lines that differ and hold only a timing or a date. It matches no other line."""
    firsts: Array = np.unique(expected.form_of[pairs.theirs], return_index=True)[1]
    lines = [*zip(pairs.ours[firsts], pairs.theirs[firsts], strict=True)]
    lines += [(ours[0], theirs[0]) for ours, theirs in pairs.gaps if ours and theirs]
    texts = [(actual.text(ours)[:500], expected.text(theirs)[:500]) for ours, theirs in lines]
    patterns = [timing_pattern(ours, theirs) if ours != theirs else None for ours, theirs in texts]
    pattern = "|".join([*dict.fromkeys(filter(None, patterns))][:_MOST_TIMINGS])
    others = (theirs for (_, theirs), own in zip(texts, patterns, strict=True) if not own)
    dropped = [expected.form_of[theirs] for (_, theirs), own in zip(lines, patterns, strict=True) if own]
    if np.isin(expected.form_of, dropped).sum() > max(_MOST_TIMINGS, len(expected) // 2):
        return ""  # these are the records, each with a time stamp
    return "" if any(re.search(pattern, line) for line in others) else pattern
