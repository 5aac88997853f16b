"""The options of `assert_tables_close`, validated: which rows count, and what is done with each column."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables.buffers import Array, values_of
from ...formats.tables.options import ReadOptions, column_names, require_columns
from ..defaults import ELEMENTWISE, LIMIT_NAMES, validate_options
from ..noise.distribution import NAMES, StatisticLimits, parse_limits
from ..noise.prediction import FALSE_ALARM, require_enough_reruns, rerun_list
from ..validation import require_choice, require_number
from .columns import is_number, is_text

SHARES = "shares"  # the statistic of a column of categories
_ORDER = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}  # in NumPy and in Arrow
OPERATORS = ("==", "!=", *_ORDER)
_LISTS = "key", "exact", "ignore", "group_by"
_READ_OPTIONS = [name for name in vars(ReadOptions()) if name != "columns"]
_CONTRADICTIONS = [
    *itertools.product(["ignore"], ["key", "exact", "rtol", "atol", "aggregates"]),
    *itertools.product(["key", "exact"], ["rtol", "atol"]),
]


class _Condition:
    def __init__(self, column: str, operator: str, value: Any) -> None:
        if operator not in OPERATORS:
            raise ValueError(f"where[{column!r}] has {operator!r}: choose from {', '.join(OPERATORS)}")
        values = value if isinstance(value, list | tuple | set | frozenset | range) else [value]
        self.column, self.operator = column, operator
        self.values = [each.item() if isinstance(each, np.generic) else each for each in values]
        if not all(isinstance(each, str | int | float | None) for each in self.values):
            raise TypeError(f"where[{column!r}]={value!r}: give numbers, text or None")
        if not values or (operator in _ORDER and (len(values) > 1 or None in values)):
            raise ValueError(f"where[{column!r}]={value!r}: {operator} needs a value to compare with")

    def __str__(self) -> str:
        return f"{self.column} {self.operator} {' or '.join(map(repr, self.values))}"

    def select(self, column: pa.ChunkedArray) -> Array:
        try:
            met = np.asarray(np.any([self._test(column, value) for value in self.values], axis=0))
        except (ValueError, OverflowError, pa.ArrowException):
            raise ValueError(f"where= asks for {self}, but the column holds {column.type}") from None
        if self.operator == "!=":
            return ~met
        return met

    def _test(self, column: pa.ChunkedArray, value: Any) -> Any:
        """`!=` is tested as `==`. An empty cell equals None alone, and is neither above nor below anything."""
        function = _ORDER.get(self.operator, "equal")
        if value is None or value != value:
            return values_of(column.is_null(nan_is_null=True))
        if column.type == pa.null():
            return np.zeros(len(column), bool)
        if is_number(column.type):
            if isinstance(value, str):
                value = int(value) if value.lstrip("+-").isdigit() else float(value)
            # NumPy, unlike Arrow, rounds 0.1 to a float32 column's type.
            return getattr(np, function)(values_of(column), value) & values_of(column.is_valid())
        if is_text(column.type):
            value = str(value)
        return values_of(getattr(pc, function)(column, pa.scalar(value).cast(column.type)))


class Where(list[_Condition]):
    """The option `where`: plain data in, a mask of rows out."""

    def __init__(self, where: Any) -> None:
        if not isinstance(where, Mapping):
            raise TypeError(
                f'where={where!r}: give values by column, as in {{"active": 2, "time": {{">": 0}}}}'
            )
        for column in column_names("where", list(where)):
            tests = where[column]
            if not isinstance(tests, Mapping):
                tests = {"==": tests}
            self.extend(_Condition(column, operator, value) for operator, value in tests.items())
        self.columns = [condition.column for condition in self]

    def __str__(self) -> str:
        return " and ".join(map(str, self))

    def select(self, table: pa.Table) -> Array:
        """The rows that meet every condition."""
        return np.asarray(np.all([each.select(table[each.column]) for each in self], axis=0))


class TablePlan:
    """The options of one call of `assert_tables_close`, whose docstring describes them.

    With `excuses_nothing`, statistics of some columns do not leave the others out.
    """

    def __init__(self, options: Mapping[str, Any], *, excuses_nothing: bool = False) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        self.read, self.noise = read_options(given.get("read")), rerun_list(given.get("noise"))
        if "noise" in given:
            require_enough_reruns(len(self.noise))
        by_column = {name: given.pop(name) for name in ELEMENTWISE if isinstance(given.get(name), Mapping)}
        self.limits = validate_options({name: given.get(name) for name in LIMIT_NAMES})
        self.rtol, self.atol = (column_names(name, by_column.get(name)) for name in ELEMENTWISE)
        self.key, self.exact, self.ignore, self.group_by = (
            column_names(name, given.get(name)) for name in _LISTS
        )
        # For each column that an option has compared row by row, those options.
        self.own_limits: dict[str, dict[str, Any]] = {name: {"exact": True} for name in self.exact}
        for option, limits in by_column.items():
            for name, limit in limits.items():
                self.own_limits.setdefault(name, {})[option] = require_number(f"{option}[{name!r}]", limit)
        self.where = Where(given.get("where", {}))
        self.aggregates = _aggregates(given.get("aggregates"), noisy=bool(self.noise))
        self.false_alarm = require_number("false_alarm", options.get("false_alarm", FALSE_ALARM))
        self.schema: str = options.get("schema", "same")
        self.excuses_nothing = excuses_nothing
        # That is, the columns that no option names.
        self.pairs_the_rest = excuses_nothing or bool(self.limits) or not self.aggregates

        require_choice("schema", self.schema, ("same", "names", "common"))
        if not 0 < self.false_alarm < 0.5:
            raise ValueError(f"false_alarm={self.false_alarm!r}: give a probability above 0 and below 0.5")
        for first, second in _CONTRADICTIONS:
            for name in filter(getattr(self, second).__contains__, getattr(self, first)):
                raise ValueError(f"{first}= and {second}= both name the column {name!r}: keep one")
        if self.group_by and not (self.aggregates or self.noise):
            raise ValueError(f"group_by={given['group_by']!r} has no effect without aggregates=")

    def but(self, **changes: Any) -> "TablePlan":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def require_columns(self, present: Sequence[str]) -> None:
        require_columns("where", self.where.columns, present)
        for option in (*_LISTS, *ELEMENTWISE, "aggregates"):
            if names := getattr(self, option):
                require_columns(option, names, present)

    def needed(self) -> list[str]:
        """The columns without which no value can be judged."""
        return list(dict.fromkeys([*self.key, *self.where.columns, *self.group_by, *self.aggregates]))

    def paired(self, names: Sequence[str]) -> list[str]:
        """Those of these columns that are compared row by row."""
        wanted = set(self.own_limits)
        if self.pairs_the_rest:
            wanted |= set(names) - {*self.ignore, *self.aggregates}
        return [name for name in names if name in wanted and name not in self.key]


def read_options(options: Any) -> ReadOptions:
    """The option `read`, validated."""
    if not isinstance(options, Mapping | None):
        raise TypeError(f'read={options!r}: give options of read_table, such as {{"decimal": ","}}')
    for name in options or ():
        require_choice("read", name, _READ_OPTIONS)
    return ReadOptions.of(**options) if options else ReadOptions()


def _aggregates(value: Any, *, noisy: bool) -> dict[str, StatisticLimits]:
    if value is None:
        return {}
    example = 'give statistics by column, such as {"time": {"mean": 1e-3}}'
    if not isinstance(value, Mapping) or any(isinstance(limits, Real) for limits in value.values()):
        raise TypeError(f"aggregates={value!r}: {example}")
    if not value:
        raise ValueError(f"aggregates={value!r} is empty: {example}")
    return {
        name: parse_limits(f"aggregates[{name!r}]", value[name], noisy=noisy, known=[*NAMES, SHARES])
        for name in column_names("aggregates", list(value))
    }
