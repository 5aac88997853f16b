"""`assert_tables_close`: reads the tables, and joins the verdicts on schema, rows, values and statistics."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables.marks import is_open_ended
from ...formats.tables.options import listed
from ...formats.tables.sources import load
from ..noise.distribution import StatisticLimits
from ..noise.prediction import FALSE_ALARM, count_interval
from ..registry import register_check
from ..result import Comparison, Draft
from ..suggestions import with_hint
from ..wording import counted
from .aggregates import judge_aggregates
from .columns import align_schemas, comparable, is_number, with_columns
from .differences import PairedCells
from .keys import RowPairs, likely_key
from .plan import SHARES, TablePlan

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
    options = {name: value for name, value in locals().items() if name not in ("actual", "expected")}
    __tracebackhide__ = True
    return compare_by_plan(actual, expected, TablePlan(options)).checked()


register_check(assert_tables_close, takes_paths=True)


def compare_by_plan(actual: Any, expected: Any, plan: TablePlan) -> Comparison:
    actual, expected = load(actual, plan.read), load(expected, plan.read)
    compare = partial(_compare, actual, expected)
    return with_hint(compare(plan), _other_plans(actual, expected, plan), compare)


def _other_plans(actual: pa.Table, expected: pa.Table, plan: TablePlan) -> Iterator[tuple[str, TablePlan]]:
    """Yield the hints that are worth trying. None lets a column of expected go missing."""
    if plan.schema == "same" and actual.schema != expected.schema:
        yield (
            'schema="names" lets columns change their order, and float32 face float64.',
            plan.but(schema="names"),
        )
    if plan.schema != "common" and {*actual.column_names} > {*expected.column_names}:
        yield 'schema="common" compares only the columns that both have.', plan.but(schema="common")
    key = None if plan.key else likely_key(actual, expected)
    if key is not None and key not in (*plan.ignore, *plan.own_limits):
        yield f"the rows are in another order: key={key!r} pairs them.", plan.but(key=(key,))


def _reruns(plan: TablePlan, expected: pa.Table, names: Sequence[str]) -> Iterator[pa.Table]:
    """Read these columns of one rerun at a time, in types comparable with expected's."""
    for place, source in enumerate(plan.noise):
        try:
            table = load(source, replace(plan.read, columns=tuple(dict.fromkeys(names))))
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


def _compare(actual: pa.Table, expected: pa.Table, plan: TablePlan) -> Comparison:
    size = f"{counted(actual.num_rows, 'row')} × {counted(actual.num_columns, 'column')}"
    draft = Draft("assert_tables_close", f"table, {size}")
    our_names, their_names = actual.column_names, expected.column_names
    plan.require_columns(list(dict.fromkeys([*their_names, *our_names])))
    if is_open_ended(actual) != is_open_ended(expected):
        side = "actual" if is_open_ended(actual) else "expected"
        draft.notes.append(f"{side} has no line end after its last row, so its last value may be cut short.")
    same = sorted(our_names) == sorted(their_names)
    actual, expected = align_schemas(actual, expected, plan.schema, draft)
    shared = expected.column_names
    if not shared or not set(plan.needed()) <= set(shared):
        return draft.fail("values were not compared, since that needs the same columns on both sides.")
    if not (actual.num_rows or expected.num_rows):
        return draft.fail("nothing was compared: both tables have no rows.")

    if plan.noise and (plan.excuses_nothing or not plan.aggregates):
        plan = _plan_from_noise(expected, plan, draft)
    paired = plan.paired(shared)
    if not (paired or plan.aggregates or plan.key):
        raise ValueError(f"ignore={list(plan.ignore)!r} leaves no column to compare")
    used = {*paired, *plan.key}
    unpaired = [name for name in shared if name not in used]
    unjudged = [name for name in unpaired if name not in plan.aggregates]
    if unjudged:
        draft.notes.append(f"not compared: {listed(unjudged, _NAMED)}.")

    pairs = _pair_rows(actual, expected, plan, draft)
    if pairs and paired:
        same &= PairedCells(pairs, plan).judge(paired, draft)
    same &= draft.passed and pairs is not None and pairs.complete
    if same and pairs:
        # The verdict on a column says nothing of the rows that were not selected, and takes an empty cell for NaN.
        unsure = [
            name for name in paired if plan.where or actual[name].null_count or expected[name].null_count
        ]
        same = all(map(PairedCells(pairs, plan, selected=False).are_equal, [*unpaired, *unsure]))
    if plan.aggregates:
        names = list(dict.fromkeys([*plan.where.columns, *plan.group_by, *plan.aggregates]))
        tables = itertools.chain(
            [actual.select(names), expected.select(names)], _reruns(plan, expected, names)
        )
        judge_aggregates(tables, plan, draft, same=same)
    return draft.finish(identical=same)


def _pair_rows(actual: pa.Table, expected: pa.Table, plan: TablePlan, draft: Draft) -> RowPairs | None:
    """None if it cannot be told which rows pair."""
    if not plan.key and actual.num_rows != expected.num_rows:
        count_is_judged = plan.noise or any("count" in limits for limits in plan.aggregates.values())
        if plan.paired(expected.column_names) or not count_is_judged:
            draft.count("row count difference", abs(actual.num_rows - expected.num_rows))
            rows = counted(actual.num_rows, "row")
            draft.findings.append(f"actual has {rows}, and expected has {expected.num_rows:,}.")
            draft.hints.append("to see which rows are missing or extra, pass key=.")
        return None
    pairs, allowed = RowPairs(actual, expected, plan.key), 0
    if pairs.unmatched and not pairs.repeats:  # keys may come and go only as often as between reruns
        counts = [
            RowPairs(rerun, expected, plan.key).unmatched for rerun in _reruns(plan, expected, plan.key)
        ]
        if any(counts):
            reach = count_interval(counts, plan.false_alarm, can_vary=True).reach
            allowed = math.floor(sum(counts) / len(counts) + reach)
    pairs.report(draft, allowed)
    if pairs.repeats:
        return None
    return pairs


def _plan_from_noise(expected: pa.Table, plan: TablePlan, draft: Draft) -> TablePlan:
    """With no `aggregates`, a column that fails pairing between reruns is judged by its statistics."""
    paired = plan.paired(expected.column_names)
    candidates = steady = [name for name in paired if name not in plan.own_limits]
    if not candidates:
        return plan
    for rerun in _reruns(plan, expected, [*plan.needed(), *candidates]):
        steady = _steady_columns(steady, rerun, expected, plan)
    varying = {name: _usual_statistics(expected[name]) for name in candidates if name not in steady}
    aggregates = {name: limits for name, limits in varying.items() if limits}
    unjudged = [name for name in varying if name not in aggregates]
    if aggregates:
        draft.notes.append(
            f"these differ between reruns, so statistics judge them: {listed([*aggregates], _NAMED)}."
        )
    elif unjudged == paired and not plan.aggregates:
        draft.findings.append(
            f"nothing was compared: {listed(unjudged)} is text that differs between reruns."
        )
    return plan.but(aggregates=plan.aggregates | aggregates, ignore=(*plan.ignore, *unjudged))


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
