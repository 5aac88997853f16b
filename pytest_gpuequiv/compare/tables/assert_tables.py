"""`assert_tables_close`: reads the tables, and joins the verdicts on schema, rows, values and statistics."""

import inspect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables import read_table
from ...formats.tables.marks import is_open_ended
from ...formats.tables.options import column_names, listed
from ...suggest import did_you_mean
from ..defaults import validate_options
from ..noise.distribution import StatisticLimits
from ..noise.prediction import FALSE_ALARM, count_interval, require_enough_reruns, rerun_list
from ..result import Comparison, Draft
from ..suggestions import with_hint
from ..validation import require_number
from ..wording import counted
from .aggregates import judge_aggregates
from .columns import align_schemas, comparable, is_number, with_columns
from .differences import PairedCells, judge_values
from .keys import RowPairs, likely_key
from .plan import SHARES, TablePlan, Where, parse_aggregates, parse_by_column

_READ_OPTIONS = [name for name in inspect.signature(read_table).parameters if name not in ("path", "columns")]
_USUAL_STATISTICS = ("mean", "std", "median")  # of a column of numbers that differs between reruns
_FEW_CATEGORIES = 50  # text with more distinct values is names or messages, whose shares mean nothing
_NAMED = 16  # columns that a note lists


def assert_tables_close(
    actual: Any,
    expected: Any,
    *,
    key: str | Sequence[str] = (),
    exact: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    rel_l2: float | None = None,
    precision: Any = None,
    scale: float | None = None,
    outliers: float | None = None,
    where: Mapping[str, Any] | None = None,
    aggregates: Mapping[str, Any] | None = None,
    group_by: str | Sequence[str] = (),
    noise: Sequence[Any] | None = None,
    false_alarm: float = FALSE_ALARM,
    schema: Literal["same", "names", "common"] = "same",
    read: Mapping[str, Any] | None = None,
) -> Comparison:
    """Assert that two tables, or the files that hold them, agree.

    By default the columns must be the same, and rows pair by position. Integers and text must be equal.
    Each column of floats is judged as `assert_aggregate_close` judges an array, with room for what printing lost.

    Args:
        actual: a table's path; a pyarrow, pandas or polars table; or a dict of columns.
        expected: the reference, in any of those forms.
        key: the columns that identify a row, so that rows may come in any order.
        exact: float columns that must be equal.
        ignore: columns whose values do not count.
        rtol: cells may differ by `atol + rtol * abs(expected)`. Give one number for every float column, or
            numbers by column name. It is never tighter than the digits that a file printed.
        atol: see `rtol`.
        rel_l2: as for `assert_aggregate_close`. It applies to each column of floats.
        precision: likewise.
        scale: likewise.
        outliers: likewise.
        where: the rows whose values count: `{"active": 2}`, `{"mode": ["car", "bus"]}`, `{"time": {">": 0}}`.
        aggregates: statistics by column, with limits (`{"time": {"mean": 1e-3}}`) or with limits from the
            noise (`{"time": ["mean", "p95"], "mode": ["shares"]}`). Only the columns that `exact`, `rtol`
            or `atol` cover are then compared row by row.
        group_by: columns whose values each get their own statistics.
        noise: two or more reruns of `expected`.
        false_alarm: how often limits from the noise may reject a run that is like the reruns.
        schema: "names" lets the columns' order and widths change; "common" also lets columns come and go.
        read: options for `read_table`, such as `{"decimal": ","}`.

    Returns:
        A `Comparison` that is "identical" if every value is equal, and otherwise "close".

    Raises:
        EquivalenceError: if the columns, rows, values or statistics differ, or if nothing was compared.
        TypeError: if an option has the wrong type.
        ValueError: if an option names no column or contradicts another, or a file cannot be read.

    Example:
        >>> actual = {"id": [2, 1], "time": [7.01, 3.0]}
        >>> expected = {"id": [1, 2], "time": [3.0, 7.0]}
        >>> assert_tables_close(actual, expected, key="id", atol=0.05).verdict
        'close'
    """
    __tracebackhide__ = True
    reader = _Reader(read, noise)
    general = {
        "rel_l2": rel_l2,
        "precision": precision,
        "scale": scale,
        "outliers": outliers,
        "rtol": rtol,
        "atol": atol,
    }
    limits = validate_options(
        {
            name: value
            for name, value in general.items()
            if name not in ("rtol", "atol") or not isinstance(value, Mapping)
        }
    )
    plan = TablePlan(
        key=column_names("key", key),
        exact=column_names("exact", exact),
        ignore=column_names("ignore", ignore),
        limits=limits,
        rtol=parse_by_column("rtol", rtol),
        atol=parse_by_column("atol", atol),
        where=Where({} if where is None else where),
        aggregates=parse_aggregates(aggregates, noisy=bool(noise)),
        group_by=column_names("group_by", group_by),
        false_alarm=require_number("false_alarm", false_alarm),
        schema=schema,
        pairs_the_rest=aggregates is None or bool(limits),
    )
    if plan.group_by and not (aggregates or noise):
        raise ValueError(f"group_by={group_by!r} has no effect without aggregates=")
    actual, expected = reader.load(actual), reader.load(expected)
    compare = partial(_compare, actual, expected, reader)
    return with_hint(compare(plan), _other_plans(actual, expected, plan), compare).checked()


def _other_plans(actual: pa.Table, expected: pa.Table, plan: TablePlan) -> Iterator[tuple[str, TablePlan]]:
    """Yield the hints that are worth trying. None lets a column of expected go missing."""
    if plan.schema == "same" and actual.schema != expected.schema:
        yield 'schema="names" lets the order and the width of columns change.', replace(plan, schema="names")
    if plan.schema != "common" and {*actual.column_names} > {*expected.column_names}:
        yield 'schema="common" compares only the columns that both have.', replace(plan, schema="common")
    key = None if plan.key else likely_key(actual, expected)
    if key is not None and key not in (*plan.ignore, *plan.named_for_pairing()):
        yield f"the rows are in another order: key={key!r} pairs them.", replace(plan, key=(key,))


def read_options(options: Any) -> dict[str, Any]:
    """The option `read`, validated."""
    if not isinstance(options, Mapping | None):
        raise TypeError(f'read={options!r}: give options of read_table, such as {{"decimal": ","}}')
    for name in options or ():
        if name not in _READ_OPTIONS:
            guess = did_you_mean(name, _READ_OPTIONS)
            raise ValueError(f"read= has {name!r}{guess}: choose from {', '.join(_READ_OPTIONS)}")
    return dict(options or {})


class _Reader:
    """Reads the tables of one comparison. Reruns are read one at a time, and only the columns that are needed."""

    def __init__(self, options: Any, noise: Any) -> None:
        self._options = read_options(options)
        if isinstance(noise, str) and noise == "repeats":
            raise ValueError("noise='repeats' needs runs.assert_equivalent; here, give a list of the reruns")
        self.noise = rerun_list(noise)
        if noise is not None:
            require_enough_reruns(len(self.noise))

    def load(self, source: Any, columns: Sequence[str] | None = None) -> pa.Table:
        return read_table(source, columns=columns, **self._options)

    def reruns(self, expected: pa.Table, names: Sequence[str]) -> Iterator[pa.Table]:
        """These columns of each rerun, in types comparable with expected's."""
        for place, source in enumerate(self.noise):
            try:
                table = self.load(source, names)
            except ValueError as error:
                problem = str(error).replace("columns= names", "expected has")
                raise ValueError(f"noise[{place}]: {problem}") from None
            columns = {}
            for name in names:
                pair = comparable(table, expected, name)
                if pair is None or expected[name].type not in (pair[1].type, pa.null()):
                    raise ValueError(
                        f"noise[{place}] is no rerun of expected: its {name!r} holds {table[name].type}"
                    )
                columns[name] = pair[0]
            yield with_columns(table, columns)


def _compare(actual: pa.Table, expected: pa.Table, reader: _Reader, plan: TablePlan) -> Comparison:
    size = f"{counted(actual.num_rows, 'row')} × {counted(actual.num_columns, 'column')}"
    draft = Draft("assert_tables_close", f"table, {size}")
    plan.require_columns(list(dict.fromkeys([*expected.column_names, *actual.column_names])))
    if is_open_ended(actual) != is_open_ended(expected):
        side = "actual" if is_open_ended(actual) else "expected"
        draft.notes.append(f"{side} has no line end after its last row, so its last value may be cut short.")
    same = sorted(actual.column_names) == sorted(expected.column_names)
    actual, expected = align_schemas(actual, expected, plan.schema, draft)
    if not set(plan.needed()) <= set(expected.column_names) or not expected.num_columns:
        return draft.fail("values were not compared, since that needs the same columns on both sides.")
    if not (actual.num_rows or expected.num_rows):
        return draft.fail("nothing was compared: both tables have no rows.")

    if reader.noise and not plan.aggregates:
        plan = _plan_from_noise(expected, plan, reader, draft)
    paired = plan.paired(expected.column_names)
    if not (paired or plan.aggregates or plan.key):
        raise ValueError(f"ignore={list(plan.ignore)!r} leaves no column to compare")
    unpaired = [name for name in expected.column_names if name not in {*paired, *plan.key}]
    unjudged = [name for name in unpaired if name not in plan.aggregates]
    if unjudged:
        draft.notes.append(f"not compared: {listed(unjudged, _NAMED)}.")

    pairs = _pair_rows(actual, expected, plan, reader, draft)
    if pairs and paired:
        same &= judge_values(paired, pairs, plan, draft)
    same = (
        same
        and pairs is not None
        and pairs.complete
        and all(map(PairedCells(pairs, plan, selected=False).are_equal, unpaired))
    )
    if plan.aggregates:
        names = list(dict.fromkeys([*plan.where.columns, *plan.group_by, *plan.aggregates]))
        tables = itertools.chain(
            [actual.select(names), expected.select(names)], reader.reruns(expected, names)
        )
        judge_aggregates(tables, plan, draft, same=same)
    return draft.finish(identical=same)


def _pair_rows(
    actual: pa.Table, expected: pa.Table, plan: TablePlan, reader: _Reader, draft: Draft
) -> RowPairs | None:
    """None if it cannot be told which rows pair."""
    if not plan.key and actual.num_rows != expected.num_rows:
        count_is_judged = reader.noise or any("count" in limits for limits in plan.aggregates.values())
        if plan.paired(expected.column_names) or not count_is_judged:
            draft.count("row count difference", abs(actual.num_rows - expected.num_rows))
            draft.findings.append(f"actual has {actual.num_rows:,} rows, and expected {expected.num_rows:,}.")
            draft.hints.append("key= names the rows that are missing or extra.")
        return None
    pairs, allowed = RowPairs(actual, expected, plan.key), 0
    if pairs.unmatched and not pairs.repeats:  # keys may come and go only as often as between reruns
        counts = [
            RowPairs(rerun, expected, plan.key).unmatched for rerun in reader.reruns(expected, plan.key)
        ]
        if any(counts):
            reach = count_interval(counts, plan.false_alarm, can_vary=True).reach
            allowed = math.floor(sum(counts) / len(counts) + reach)
    pairs.report(draft, allowed)
    if pairs.repeats:
        return None
    return pairs


def _plan_from_noise(expected: pa.Table, plan: TablePlan, reader: _Reader, draft: Draft) -> TablePlan:
    """With no `aggregates`, a column that fails pairing between reruns is judged by its statistics."""
    paired, named = plan.paired(expected.column_names), plan.named_for_pairing()
    candidates = steady = [name for name in paired if name not in named]
    if not candidates:
        return plan
    for rerun in reader.reruns(expected, list(dict.fromkeys([*plan.needed(), *candidates]))):
        steady = _steady_columns(steady, rerun, expected, plan)
    varying = {name: _usual_statistics(expected[name]) for name in candidates if name not in steady}
    aggregates = {name: limits for name, limits in varying.items() if limits}
    unjudged = [name for name in varying if name not in aggregates]
    if aggregates:
        draft.notes.append(
            f"these differ between reruns, so statistics judge them: {listed([*aggregates], _NAMED)}."
        )
    elif unjudged == paired:
        draft.findings.append(
            f"nothing was compared: {listed(unjudged)} is text that differs between reruns."
        )
    return replace(plan, aggregates=aggregates, ignore=(*plan.ignore, *unjudged))


def _steady_columns(names: Sequence[str], rerun: pa.Table, expected: pa.Table, plan: TablePlan) -> list[str]:
    """Those of these columns that pass row by row in this rerun."""
    if not plan.key and rerun.num_rows != expected.num_rows:
        return []
    pairs = RowPairs(rerun, expected, plan.key)
    names = [name for name in names if expected[name].type != pa.null() or rerun[name].type == pa.null()]
    return list(filter(PairedCells(pairs, plan).passes, names))


def _usual_statistics(column: pa.ChunkedArray) -> StatisticLimits:
    if is_number(column.type):
        return dict.fromkeys(_USUAL_STATISTICS)
    if (
        column.type != pa.null()
        and not pa.types.is_nested(column.type)
        and pc.count_distinct(column).as_py() <= _FEW_CATEGORIES
    ):
        return {SHARES: None}
    return {}
