"""Pairs the rows of two tables by key, and names the keys that are missing, extra or repeated."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables.buffers import Array, values_of
from ..result import Draft
from ..wording import counted, some_of
from .columns import is_number, is_text

_EXAMPLES = 5  # keys that a finding names
_GUESSES = 4  # leading columns tried as a key, for a hint
_DENSE = 4  # whole numbers that span at most this many times their count are their own codes


class RowPairs:
    """Which row of `actual` stands for which row of `expected`. Without a key, rows pair by position.

    `ours` and `theirs` hold each pair's row in the two tables. None stands for every row in order.
    """

    def __init__(self, actual: pa.Table, expected: pa.Table, key: Sequence[str]) -> None:
        self.actual, self.expected, self.key = actual, expected, key
        self.size: int = expected.num_rows
        self.ours: Array | None = None
        self.theirs: Array | None = None
        self.missing = self.extra = np.empty(0, np.intp)  # rows of expected, and rows of actual
        self.repeats: list[str] = []  # a sentence for each table in which a key repeats
        if key:
            self._match_keys()

    def _match_keys(self) -> None:
        (ours, theirs), bound = encode([self.actual, self.expected], self.key)
        in_actual = self._mark_keys("actual", self.actual, ours, bound)
        in_expected = self._mark_keys("expected", self.expected, theirs, bound)
        if not self.repeats and np.array_equal(ours, theirs):
            return
        row_of = np.empty(bound, np.int32 if ours.size < 2**31 else np.int64)
        row_of[ours] = np.arange(ours.size, dtype=row_of.dtype)
        if not np.array_equal(in_actual, in_expected):
            found = in_actual[theirs]
            self.missing, self.extra = np.flatnonzero(~found), np.flatnonzero(~in_expected[ours])
            self.theirs, theirs = np.flatnonzero(found), theirs[found]
        self.ours, self.size = row_of[theirs], theirs.size

    def _mark_keys(self, side: str, table: pa.Table, codes: Array, bound: int) -> Array:
        present = np.zeros(bound, bool)
        present[codes] = True
        if np.count_nonzero(present) == codes.size:
            return present
        counts = np.bincount(codes)
        repeated, examples = np.flatnonzero(counts > 1), []
        for code in repeated[:_EXAMPLES]:
            first, second = np.flatnonzero(codes == code)[:2]
            where = f"{counts[code]:,} times, first in rows {first} and {second}"
            examples.append(f"{name_row(table, self.key, first)} ({where})")
        what = "a repeated key" if repeated.size == 1 else "repeated keys"
        self.repeats.append(f"{side} has {what}: {some_of(examples, repeated.size)}.")
        return present

    @property
    def unmatched(self) -> int:
        return self.missing.size + self.extra.size

    @property
    def complete(self) -> bool:
        return not self.unmatched and not self.repeats

    def report(self, draft: Draft, allowed: int) -> None:
        """`allowed` rows may go unmatched, since they do between reruns."""
        sentences = []
        sides = (self.expected, self.missing, "missing from"), (self.actual, self.extra, "extra in")
        for table, rows, problem in sides:
            if rows.size:
                examples = some_of([name_row(table, self.key, row) for row in rows[:_EXAMPLES]], rows.size)
                sentences.append(f"{counted(rows.size, 'row')} {problem} actual: {examples}.")
        draft.count("unmatched rows", self.unmatched, allowed)
        if self.unmatched > allowed:
            draft.findings += sentences
        elif sentences:
            draft.notes += [*sentences, "as many keys come and go between reruns of the baseline."]
        if self.repeats:
            draft.findings += self.repeats
            draft.hints.append("rows cannot be paired until each key is unique: add a column to key=.")


def likely_key(actual: pa.Table, expected: pa.Table) -> str | None:
    """Return a column that holds the same unique values in another order."""
    for name in expected.column_names[:_GUESSES]:
        if name in actual.column_names and (
            pa.types.is_integer(expected[name].type) or is_text(expected[name].type)
        ):
            pairs = RowPairs(actual, expected, [name])
            if pairs.complete and pairs.ours is not None:
                return str(name)
    return None


def show_cell(value: Any) -> str:
    if value is None:
        return "empty"
    if isinstance(value, str | bytes):
        return f"{value!r:.80}"
    return str(value)


def name_row(table: pa.Table, key: Sequence[str], row: int) -> str:
    """Such as "p=17"; without a key, "row 17", counted from 0."""
    return ", ".join(f"{name}={show_cell(table[name][int(row)].as_py())}" for name in key) or f"row {row}"


def encode(tables: Sequence[pa.Table], names: Sequence[str]) -> tuple[list[Array], int]:
    """For each table, a code per row that is equal where these columns are; and a bound above every code."""
    codes, bound = _encode_column([table[names[0]] for table in tables])
    for name in names[1:]:
        more, step = _encode_column([table[name] for table in tables])
        codes, bound = _encode_integers(
            [a.astype(np.int64) * step + b for a, b in zip(codes, more, strict=True)]
        )
    return codes, bound


def _encode_column(columns: Sequence[pa.ChunkedArray]) -> tuple[list[Array], int]:
    columns = _in_one_type(columns)
    kind = columns[0].type
    if pa.types.is_integer(kind) and not any(column.null_count for column in columns):
        return _encode_integers([values_of(column) for column in columns])
    joined = pa.chunked_array([part for column in columns for part in column.chunks], kind)
    if kind == pa.null():
        joined = joined.cast(pa.int8())
    encoded = joined.combine_chunks().dictionary_encode("encode")
    return _split_like(values_of(encoded.indices), columns), len(encoded.dictionary)


def _in_one_type(columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """The same values in a type that holds them all; as text, if no other does."""
    if any(pa.types.is_nested(column.type) for column in columns):
        texts = (
            [json.dumps(cell, sort_keys=True, default=str) for cell in column.to_pylist()]
            for column in columns
        )
        return [pa.chunked_array([cells], pa.large_string()) for cells in texts]
    kinds = list(dict.fromkeys(column.type for column in columns))
    if all(is_number(kind) or kind == pa.null() for kind in kinds):
        if any(map(pa.types.is_floating, kinds)):
            # Adding zero makes -0 and 0 one value.
            columns = [pc.add(c.cast("f8"), 0.0) if pa.types.is_floating(c.type) else c for c in columns]
            kinds = [pa.float64()]
        kinds += [pa.int64(), pa.uint64()]
    for kind in kinds:
        with contextlib.suppress(pa.ArrowException):
            return [column.cast(kind) for column in columns]
    return [column.cast(pa.large_string()) for column in columns]


def _encode_integers(arrays: Sequence[Array]) -> tuple[list[Array], int]:
    low = min((int(array.min()) for array in arrays if array.size), default=0)
    span = max((int(array.max()) for array in arrays if array.size), default=0) - low + 1
    if span > _DENSE * max(map(len, arrays)):
        distinct, codes = np.unique(np.concatenate(arrays), return_inverse=True)
        return _split_like(codes, arrays), distinct.size
    wide = [array.astype(f"{array.dtype.kind}8", copy=False) for array in arrays]
    if low:
        wide = [array - low for array in wide]
    return [array.view(np.int64) for array in wide], span


def _split_like(joined: Array, parts: Sequence[Any]) -> list[Array]:
    return np.split(joined, np.cumsum([len(part) for part in parts])[:-1])
