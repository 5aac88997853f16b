"""Judges the cells of paired rows. Numbers go by column to the one judge, and all else must be equal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...formats.digits import ALL_DIGITS, Padding
from ...formats.json_files import Document, by_column
from ...formats.series import FIRST_ROWS, MOST_LABELS, quantity_numbers
from ...formats.tables.buffers import Array, arrow_array, values_of
from ...formats.tables.marks import field_padding
from ...formats.tables.options import listed
from ...formats.tree import Keys, path_of
from ..elements import count_true, equal, has_long_integers
from ..quantities.column import NumberColumn, verdict_on
from ..quantities.documents import number_columns
from ..quantities.judge import LISTED, judge_columns
from ..quantities.structure import compare_structure
from ..result import Draft
from ..wording import NOTHING, counted
from .columns import is_number, is_text
from .keys import RowPairs, name_row, show_cell
from .plan import TablePlan


class PairedCells:
    """The cells of two tables, in the order of their pairs. With `where`, only the pairs that it selects."""

    def __init__(self, pairs: RowPairs, plan: TablePlan, *, selected: bool = True) -> None:
        self._pairs, self._tables, self._plan = pairs, (pairs.actual, pairs.expected), plan
        self._rows, self.size = [pairs.ours, pairs.theirs], pairs.size
        self._by_name: dict[str, tuple[pa.ChunkedArray, pa.ChunkedArray]] = {}
        if plan.where and selected:  # a pair counts if either of its rows is selected
            rows = [np.arange(self.size) if each is None else each for each in self._rows]
            kept = plan.where.select(pairs.actual)[rows[0]] | plan.where.select(pairs.expected)[rows[1]]
            self._rows, self.size = [each[kept] for each in rows], count_true(kept)

    def judge(self, names: Sequence[str], draft: Draft) -> bool:
        """Add the verdict on these columns to `draft`. Return whether their numbers are all equal."""
        where, paired = self._plan.where, self._pairs.size
        empty = [name for name in names if all(side.null_count == len(side) for side in self._columns(name))]
        if paired and not self.size:
            draft.findings.append(f"{NOTHING}: no row has {where}.")
        elif len(empty) == len(names) and not self._plan.aggregates:
            draft.findings.append(f"{NOTHING}: every cell is empty or NaN.")
        elif where:
            draft.notes.append(f"where= leaves {self.size:,} of {counted(paired, 'row')} to pair.")
        if empty and draft.passed:
            draft.notes.append(f"empty on both sides: {listed(empty)}.")
        changed = [name for name in names if not self._judge_all_but_numbers(name, draft)]
        return judge_columns(lambda: chain.from_iterable(map(self._numbers, names)), draft, changed)

    def passes(self, name: str) -> bool:
        numbers_pass = all(verdict_on(column).passed for column in self._numbers(name))
        return numbers_pass and self._judge_all_but_numbers(name, Draft(""))

    def are_equal(self, name: str) -> bool:
        """Whether a column holds the same values on both sides. An empty cell is not NaN."""
        ours, theirs = self._cells(name)
        if not np.array_equal(values_of(ours.is_null()), values_of(theirs.is_null())):
            return False
        numbers = (equal(column.actual, column.expected).all() for column in self._numbers(name))
        return self._judge_all_but_numbers(name, Draft("")) and all(numbers)

    def _columns(self, name: str) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        if name not in self._by_name:  # Arrow makes a new object each time
            self._by_name[name] = self._tables[0].column(name), self._tables[1].column(name)
        return self._by_name[name]

    def _cells(self, name: str) -> list[pa.ChunkedArray]:
        sides = zip(self._columns(name), self._rows, strict=True)
        return [column if rows is None else column.take(arrow_array(rows)) for column, rows in sides]

    def _place(self, pair: int, among: Array | None = None) -> str:
        pair = pair if among is None else among[pair]
        row = pair if self._rows[1] is None else self._rows[1][pair]
        return name_row(self._tables[1], self._plan.key, row)

    def _describe(self, keys: Keys) -> str:
        """Name a leaf inside a cell. Its keys start with its column and its pair."""
        return f"{path_of((keys[0], *keys[2:]))} of {self._place(keys[1])}"

    def _documents(self, name: str) -> list[Document]:
        return [by_column({name: cells.to_pylist()}) for cells in self._cells(name)]

    def _judge_all_but_numbers(self, name: str, draft: Draft) -> bool:
        kinds = [column.type for column in self._columns(name)]
        if pa.types.is_nested(kinds[1]):
            ours, theirs = self._documents(name)
            return not compare_structure(ours, theirs, draft, self._describe)
        if kinds[1] == pa.null() or any(map(pa.types.is_floating, kinds)):
            return True
        if not is_number(kinds[1]) and (name in self._plan.rtol or name in self._plan.atol):
            raise ValueError(f"rtol= or atol= names the column {name!r}, which does not hold numbers")
        if is_number(kinds[1]) and not any(column.null_count for column in self._columns(name)):
            return True
        ours, theirs = self._cells(name)
        unequal = values_of(pc.xor(ours.is_null(), theirs.is_null()))
        if not is_number(kinds[1]):
            unequal = unequal | values_of(pc.not_equal(ours, theirs))
        if unequal.any() and len(draft.findings) < LISTED:
            first = int(unequal.argmax())
            share = f"{count_true(unequal):,} of {counted(self.size, 'row')}"
            cells = " against ".join(show_cell(side[first].as_py()) for side in (ours, theirs))
            draft.findings.append(f"{name!r} differs in {share}, first at {self._place(first)}: {cells}.")
        return not unequal.any()

    def _numbers(self, name: str) -> Iterator[NumberColumn]:
        fields = [table.field(name) for table in self._tables]
        general, own = self._plan.limits, self._plan.own_limits.get(name, {})
        paddings = field_padding(fields[0]), field_padding(fields[1])
        if pa.types.is_nested(fields[1].type):
            # A typed value was never rounded. Whether it is a float32 shows in its digits.
            ours, theirs = (Padding(digits=ALL_DIGITS) if each is None else each for each in paddings)
            for column in number_columns(self._documents(name), general, lambda _: own, self._describe):
                yield replace(column, name=name, paddings=(ours, theirs))
        elif is_number(fields[1].type) and self.size:
            actual, expected = self._values(name)
            whole = NumberColumn(repr(name), name, actual, expected, self._place, paddings, general, own)
            yield from self._by_quantity(whole) or [whole]

    def _values(self, name: str) -> list[Array]:
        """An empty cell is NaN beside floats. Text has no types, so there 64 beside 64.5 is a float."""
        columns = self._columns(name)
        values = []
        for column, other, rows in zip(columns, columns[::-1], self._rows, strict=True):
            faces_floats = pa.types.is_integer(column.type) and pa.types.is_floating(other.type)
            if faces_floats and (column.null_count or not has_long_integers(values_of(column))):
                column = column.cast(pa.float64(), safe=False)
            values.append(values_of(column) if rows is None else values_of(column).take(rows))
        return values

    def _by_quantity(self, column: NumberColumn) -> list[NumberColumn]:
        """Return the column's part for each quantity that differs, if the table has several."""
        if not column.is_of_floats or len(self._quantities) < 2 or "outliers" in column.limits:
            return []
        parts = []
        for rows in self._quantities:
            actual, expected = column.actual[rows], column.expected[rows]
            if not np.array_equal(actual, expected, equal_nan=True):
                place = partial(self._place, among=rows)
                parts.append(replace(column, actual=actual, expected=expected, place=place))
        return parts

    @cached_property
    def _quantities(self) -> list[Array]:
        """The pairs of each quantity, where columns of text name them."""
        table, labels = self._tables[1], []
        for field in table.schema:
            if (
                is_text(field.type)
                and pc.count_distinct(table[field.name][:FIRST_ROWS]).as_py() <= MOST_LABELS
            ):
                encoded = self._cells(field.name)[1].combine_chunks().dictionary_encode("encode")
                labels.append(([*map(str, encoded.dictionary.to_pylist())], values_of(encoded.indices)))
        if not labels:
            return []
        numbers = quantity_numbers(self.size, labels)
        return [np.flatnonzero(numbers == number) for number in range(numbers.max(initial=-1) + 1)]
