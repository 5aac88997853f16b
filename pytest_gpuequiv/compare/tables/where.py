"""The `where` filter: plain data in, a mask of rows out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables.buffers import Array, values_of
from ...formats.tables.options import column_names
from .columns import is_number, is_text, numbers

_ORDER = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
OPERATORS = ("==", "!=", *_ORDER)


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    values: tuple[Any, ...]  # several only with == and !=

    def __str__(self) -> str:
        return f"{self.column} {self.operator} {' or '.join(map(repr, self.values))}"


def parse_where(where: Any) -> tuple[Condition, ...]:
    if where is None:
        return ()
    if not isinstance(where, Mapping):
        raise TypeError(f'where={where!r}: give values by column, as in {{"active": 2, "time": {{">": 0}}}}')
    conditions = []
    for column in column_names("where", list(where)):
        tests = where[column] if isinstance(where[column], Mapping) else {"==": where[column]}
        for operator, value in tests.items():
            if operator not in OPERATORS:
                raise ValueError(f"where[{column!r}] has {operator!r}: choose from {', '.join(OPERATORS)}")
            values = tuple(value) if isinstance(value, list | tuple | set | frozenset | range) else (value,)
            values = tuple(one.item() if isinstance(one, np.generic) else one for one in values)
            if not all(isinstance(one, str | int | float | None) for one in values):
                raise TypeError(f"where[{column!r}]={where[column]!r}: give numbers, text or None")
            if not values or (operator in _ORDER and (len(values) > 1 or None in values)):
                raise ValueError(
                    f"where[{column!r}]={where[column]!r}: {operator} needs a value to compare with"
                )
            conditions.append(Condition(column, operator, values))
    return tuple(conditions)


def select_rows(table: pa.Table, conditions: Sequence[Condition]) -> Array | None:
    """The rows that meet every condition; None if there are no conditions."""
    mask = None
    for condition in conditions:
        column = table[condition.column]
        try:
            met = np.logical_or.reduce(
                [_test(column, condition.operator, value) for value in condition.values]
            )
        except (ValueError, OverflowError, pa.ArrowException):
            raise ValueError(f"where= asks for {condition}, but the column holds {column.type}") from None
        met = ~met if condition.operator == "!=" else met
        mask = met if mask is None else mask & met
    return mask


def _test(column: pa.ChunkedArray, operator: str, value: Any) -> Array:
    """`!=` is tested as `==`. An empty cell equals None alone, and is neither above nor below anything."""
    function = _ORDER.get(operator, "equal")
    met: Array
    if value is None or value != value:
        met = values_of(column.is_null(nan_is_null=True))
    elif column.type == pa.null():
        met = np.zeros(len(column), bool)
    elif is_number(column.type):
        if isinstance(value, str):
            value = int(value) if value.lstrip("+-").isdigit() else float(value)
        values, missing = numbers(column)
        met = getattr(np, function)(values, value)  # NumPy rounds 0.1 to a float32 column's type
        met = met if missing is None else met & ~missing
    else:
        scalar = pa.scalar(str(value) if is_text(column.type) else value).cast(column.type)
        met = values_of(getattr(pc, function)(column, scalar))
    return met
