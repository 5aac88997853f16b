"""Pairs the rows of two tables by key, and names the keys that are missing, extra or repeated."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...formats.tables.buffers import Array
from .columns import encode, is_text, name_row
from .remarks import Remarks, rows

_LISTED = 5
_GUESSES = 4  # leading columns tried as a key, for a hint


def _no_rows() -> Array:
    return np.empty(0, np.intp)


@dataclass(frozen=True)
class Match:
    """`size` pairs of rows. An index of None stands for every row in order."""

    size: int
    actual: Array | None = None
    expected: Array | None = None
    missing: Array = field(default_factory=_no_rows)  # rows of expected
    extra: Array = field(default_factory=_no_rows)  # rows of actual
    repeats: tuple[str, ...] = ()  # sentences

    @property
    def unmatched(self) -> int:
        return self.missing.size + self.extra.size

    @property
    def complete(self) -> bool:
        return not self.unmatched and not self.repeats

    def rows_of(self, pair: int) -> tuple[int, int]:
        """Where a pair stands in actual and in expected."""
        ours, theirs = (pair if index is None else int(index[pair]) for index in (self.actual, self.expected))
        return ours, theirs

    def report(
        self, actual: pa.Table, expected: pa.Table, key: Sequence[str], allowed: int, remarks: Remarks
    ) -> None:
        """`allowed` rows may go unmatched, since they do between reruns."""
        sentences = [
            f"{rows(found.size)} {problem}: {_name_rows(table, key, found)}."
            for found, table, problem in (
                (self.missing, expected, "missing from actual"),
                (self.extra, actual, "extra in actual"),
            )
            if found.size
        ]
        remarks.count("unmatched rows", self.unmatched, allowed)
        if self.unmatched > allowed:
            remarks.findings += sentences
        elif sentences:
            remarks.notes += [*sentences, "as many keys come and go between reruns of the baseline."]
        if self.repeats:
            remarks.findings += self.repeats
            remarks.hints.append("rows cannot be paired until each key is unique: add a column to key=.")


def match_rows(actual: pa.Table, expected: pa.Table, key: Sequence[str]) -> Match:
    (ours, theirs), size = encode([actual, expected], key)
    in_actual, in_expected = np.zeros(size, bool), np.zeros(size, bool)
    in_actual[ours] = in_expected[theirs] = True
    repeats = tuple(
        _name_repeats(side, table, key, codes)
        for side, table, codes, seen in (
            ("actual", actual, ours, in_actual),
            ("expected", expected, theirs, in_expected),
        )
        if np.count_nonzero(seen) < codes.size
    )
    if not repeats and np.array_equal(ours, theirs):
        return Match(ours.size)
    place = np.empty(size, np.int32 if ours.size < 2**31 else np.int64)
    place[ours] = np.arange(ours.size, dtype=place.dtype)
    if np.array_equal(in_actual, in_expected):
        return Match(theirs.size, place[theirs], repeats=repeats)
    found = in_actual[theirs]
    both = np.flatnonzero(found)
    missing, extra = np.flatnonzero(~found), np.flatnonzero(~in_expected[ours])
    return Match(both.size, place[theirs[both]], both, missing, extra, repeats)


def _name_rows(table: pa.Table, key: Sequence[str], found: Array) -> str:
    more = f"; and {found.size - _LISTED:,} more" if found.size > _LISTED else ""
    return "; ".join(name_row(table, key, int(row)) for row in found[:_LISTED]) + more


def _name_repeats(side: str, table: pa.Table, key: Sequence[str], codes: Array) -> str:
    counts = np.bincount(codes)
    repeated = np.flatnonzero(counts > 1)
    named = []
    for code in repeated[:_LISTED]:
        first, second = np.flatnonzero(codes == code)[:2]
        named.append(
            f"{name_row(table, key, int(first))} ({counts[code]:,} times, first in rows {first} and {second})"
        )
    more = f"; and {repeated.size - _LISTED:,} more" if repeated.size > _LISTED else ""
    return (
        f"{side} has {'a repeated key' if repeated.size == 1 else 'repeated keys'}: {'; '.join(named)}{more}."
    )


def key_hint(actual: pa.Table, expected: pa.Table) -> list[str]:
    """Suggests a column that holds the same unique values in another order."""
    for name in expected.column_names[:_GUESSES]:
        if pa.types.is_integer(expected[name].type) or is_text(expected[name].type):
            match = match_rows(actual, expected, [name])
            if match.complete and match.actual is not None:
                return [f"the rows seem to be in another order: key={name!r} pairs them."]
    return []
