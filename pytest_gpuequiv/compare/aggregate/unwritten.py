"""Looks for a stretch of `actual` that holds one value where it should hold results."""

from typing import Any

import numpy as np

from ...formats.arrays import Array
from .judge import Observed
from .layout import Layout, column_span
from .trial import Trial

_REACH = 1 << 15  # elements read on each side of a place
_PROBES = 16  # rows read to confirm a region
_SHORTEST_RUN = 4  # of a value other than zero
_LISTED = 4


def find_unwritten(trial: Trial, seen: Observed, bad_lines: Array, bad_columns: Array) -> str | None:
    layout, errors = trial.layout, seen.errors
    seed = _seed(trial, seen, bad_lines, bad_columns)
    if seed is None:
        return None
    row, column = divmod(seed, layout.columns)
    value = trial.pair.window(seed, seed + 1)[0][0]
    left, right = _run(trial, row, column, value) or (column, column)
    if value != 0 and right - left + 1 < min(_SHORTEST_RUN, max(layout.columns, 2)):
        return None
    first, last = (errors.first, errors.last) if errors.last >= 0 else (seed, seed)
    if right - left >= _REACH:  # the run goes on past what was read
        left, right = min(left, first % layout.columns), max(right, last % layout.columns)
    top, bottom = first // layout.columns, last // layout.columns
    held = "zero" if value == 0 else "NaN" if np.isnan(value) else trial.pair.actual.item(seed)

    def narrowed(rows: list[int]) -> tuple[int, int] | None:
        """The columns that hold `value` in all of these rows."""
        runs = [_run(trial, each, column, value) for each in rows]
        if not all(runs):
            return None
        if right - left >= _REACH:
            return left, right
        return max(run[0] for run in runs if run), min(run[1] for run in runs if run)

    whole = (0, layout.columns - 1)
    if span := narrowed([row, *_spaced(range(layout.rows))]):
        if span == whole:
            return f"actual is all {held}: it looks unwritten."
        inside = span[0] <= first % layout.columns and last % layout.columns <= span[1]
        rest = inside and all(span[0] <= each <= span[1] for each in bad_columns[[0, -1][: bad_columns.size]])
        return _sentence(
            _columns(layout, *span), span[0] != span[1], held, rest and _fits(seen, layout.rows, span)
        )
    if (left, right) == whole and layout.stack == 1 and not layout.folded and bad_lines.size:
        empty = bad_lines.tolist()
        if narrowed(_spaced(empty)) == whole:
            rest = empty[0] <= top and bottom <= empty[-1] and _fits(seen, len(empty), whole)
            return _sentence(listed_lines(layout, bad_lines), len(empty) > 1, held, rest)
    if (span := narrowed([row, *_spaced(range(top, bottom + 1))])) and _fits(seen, bottom - top + 1, span):
        if span == whole:
            return _sentence(layout.row_span(top, bottom), top != bottom, held, True)
        if top == bottom and span[0] == span[1]:
            return _sentence(f"element {layout.element(seed)}", False, held, True)
        return _sentence(
            f"the tile at {layout.row_span(top, bottom)}, {column_span(*span)}", False, held, True
        )
    return _sentence(layout.row_span(row, row), False, held, False) if (left, right) == whole else None


def _seed(trial: Trial, seen: Observed, bad_lines: Array, bad_columns: Array) -> int | None:
    """An element that is surely wrong."""
    layout, errors = trial.layout, seen.errors
    if layout.size == 1:
        return None
    if errors.clashes or errors.misses:
        return errors.clash_at if errors.clashes else errors.worst_at
    if bad_columns.size and seen.columns is not None:
        return int(seen.columns.argmax())
    return int(seen.rows.argmax()) * layout.width if bad_lines.size else None


def _run(trial: Trial, row: int, column: int, value: Any) -> tuple[int, int] | None:
    """The first and last column of the run of `value` around this place; None if it holds another."""
    start, stop = max(column - _REACH, 0), min(column + _REACH + 1, trial.layout.columns)
    offset = row * trial.layout.columns
    actual = trial.pair.actual.read(offset + start, offset + stop).astype(type(value))
    others = np.flatnonzero(~np.isnan(actual) if np.isnan(value) else actual != value) + start
    place = int(others.searchsorted(column))
    if place < others.size and others[place] == column:
        return None
    return int(others[place - 1]) + 1 if place else start, int(
        others[place]
    ) - 1 if place < others.size else stop - 1


def _spaced(rows: range | list[int]) -> list[int]:
    return sorted({rows[(len(rows) - 1) * probe // (_PROBES - 1)] for probe in range(_PROBES)})


def _fits(seen: Observed, rows: int, span: tuple[int, int]) -> bool:
    """Whether a region this large can hold every bad element."""
    return seen.errors.misses + seen.errors.clashes <= rows * (span[1] - span[0] + 1)


def _columns(layout: Layout, first: int, last: int) -> str:
    if layout.rows > 1:
        return column_span(first, last)
    return f"element {first}" if first == last else f"elements {first}–{last}"


def _sentence(region: str, plural: bool, held: str, rest_agree: bool) -> str:
    every = "" if region.startswith("element ") else "all "
    rest = " and the rest agree" if rest_agree else ""
    return f"{region} {'are' if plural else 'is'} {every}{held}{rest}: it looks unwritten."


def spans(numbers: Array) -> list[tuple[int, int]]:
    """The first few runs of consecutive numbers, and one more if there are more."""
    breaks = np.flatnonzero(np.diff(numbers) > 1)[: _LISTED + 1].tolist()
    ends = [*breaks, numbers.size - 1][: _LISTED + 1]
    return [
        (int(numbers[start]), int(numbers[end]))
        for start, end in zip([0, *(at + 1 for at in breaks)], ends, strict=False)
    ]


def listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (" and more" if len(names) > _LISTED else "")


def listed_lines(layout: Layout, lines: Array) -> str:
    return listed([layout.lines(*span) for span in spans(lines)])
