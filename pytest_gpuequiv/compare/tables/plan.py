"""The options of `assert_tables_close`, validated: what is to be done with each column."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ...formats.tables.options import column_names, require_columns
from ..samples import Limits, parse_limits
from .where import Condition, parse_where

SCHEMAS = ("same", "names", "common")
SHARES = "shares"


@dataclass(frozen=True)
class Tolerance:
    """`rtol` or `atol`."""

    every: float | None  # for the float columns
    named: dict[str, float]


@dataclass(frozen=True)
class Plan:
    key: tuple[str, ...]
    exact: tuple[str, ...]
    ignore: tuple[str, ...]
    rtol: Tolerance
    atol: Tolerance
    where: tuple[Condition, ...]
    aggregates: dict[str, Limits]
    group_by: tuple[str, ...]
    false_alarm: float
    schema: str
    pairs_the_rest: bool  # the columns that no option names

    def filtered_on(self) -> list[str]:
        return [condition.column for condition in self.where]

    def needed(self) -> list[str]:
        """The columns without which no value can be judged."""
        return list(dict.fromkeys([*self.key, *self.filtered_on(), *self.group_by, *self.aggregates]))

    def named_for_pairing(self) -> set[str]:
        return {*self.exact, *self.rtol.named, *self.atol.named}

    def paired(self, names: Sequence[str]) -> list[str]:
        named, spoken_for = self.named_for_pairing(), {*self.ignore, *self.aggregates}
        wanted = [name for name in names if name in named or (self.pairs_the_rest and name not in spoken_for)]
        return [name for name in wanted if name not in self.key]

    def tolerance(self, name: str, *, floats: bool) -> tuple[float, float] | None:
        """(rtol, atol) as the user set them for this column, if they did."""
        rtol, atol = (t.named.get(name, t.every if floats else None) for t in (self.rtol, self.atol))
        return None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)

    def require_columns(self, present: Sequence[str]) -> None:
        for option, names in self._named().items():
            require_columns(option, names, present)

    def _named(self) -> dict[str, Sequence[str]]:
        return {
            "key": self.key,
            "exact": self.exact,
            "ignore": self.ignore,
            "rtol": list(self.rtol.named),
            "atol": list(self.atol.named),
            "where": self.filtered_on(),
            "aggregates": list(self.aggregates),
            "group_by": self.group_by,
        }

    def __post_init__(self) -> None:
        named = self._named()
        clashes = [("ignore", other) for other in ("key", "exact", "rtol", "atol", "aggregates")]
        clashes += [(first, second) for first in ("key", "exact") for second in ("rtol", "atol")]
        for first, second in clashes:
            for name in set(named[first]) & set(named[second]):
                raise ValueError(f"{first}= and {second}= both name the column {name!r}: keep one")


def make_plan(
    *,
    key: Any,
    exact: Any,
    ignore: Any,
    rtol: Any,
    atol: Any,
    where: Any,
    aggregates: Any,
    group_by: Any,
    false_alarm: Any,
    schema: Any,
    noisy: bool,
) -> Plan:
    if schema not in SCHEMAS:
        raise ValueError(f"schema={schema!r}: choose from {', '.join(map(repr, SCHEMAS))}")
    if not 0 < _number("false_alarm", false_alarm) < 0.5:
        raise ValueError(f"false_alarm={false_alarm!r}: give a probability above 0 and below 0.5")
    relative, absolute = _tolerance("rtol", rtol), _tolerance("atol", atol)
    plan = Plan(
        key=_names("key", key),
        exact=_names("exact", exact),
        ignore=_names("ignore", ignore),
        rtol=relative,
        atol=absolute,
        where=parse_where(where),
        aggregates=_aggregates(aggregates, noisy=noisy),
        group_by=_names("group_by", group_by),
        false_alarm=float(false_alarm),
        schema=schema,
        pairs_the_rest=aggregates is None or relative.every is not None or absolute.every is not None,
    )
    if plan.group_by and not (plan.aggregates or noisy):
        raise ValueError(f"group_by={group_by!r} has no effect without aggregates=")
    return plan


def _names(option: str, value: Any) -> tuple[str, ...]:
    return () if value is None else column_names(option, value)


def _number(option: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{option}={value!r}: give a number")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{option}={value!r}: give a finite number, 0 or more")
    return float(value)


def _tolerance(option: str, value: Any) -> Tolerance:
    if isinstance(value, Mapping):
        names = column_names(option, list(value))
        return Tolerance(None, {name: _number(f"{option}[{name!r}]", value[name]) for name in names})
    return Tolerance(None if value is None else _number(option, value), {})


def _aggregates(value: Any, *, noisy: bool) -> dict[str, Limits]:
    if value is None:
        return {}
    example = 'give statistics by column, such as {"time": {"mean": 1e-3}}'
    if not isinstance(value, Mapping) or any(isinstance(limits, Real) for limits in value.values()):
        raise TypeError(f"aggregates={value!r}: {example}")
    if not value:
        raise ValueError(f"aggregates={value!r} is empty: {example}")
    return {
        name: parse_limits(value[name], noisy=noisy, option=f"aggregates[{name!r}]", also=[SHARES])
        for name in column_names("aggregates", list(value))
    }
