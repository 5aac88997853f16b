"""`assert_tables_close`: reads the tables, and joins the verdicts on schema, rows, values and statistics."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from ...formats.tables.marks import is_open_ended
from ...formats.tables.options import listed
from ..prediction import FALSE_ALARM
from ..result import Comparison, Verdict
from ..statistics import explain
from .aggregates import judge_aggregates
from .gaps import same_values
from .keys import Match, key_hint, match_rows
from .paired import pair_columns
from .plan import Plan, make_plan
from .remarks import Remarks, rows
from .reruns import Reader, Reruns
from .schema import align_schemas

CHECK = "assert_tables_close"


def assert_tables_close(
    actual: Any,
    expected: Any,
    *,
    key: str | Sequence[str] = (),
    exact: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    where: Mapping[str, Any] | None = None,
    aggregates: Mapping[str, Any] | None = None,
    group_by: str | Sequence[str] = (),
    noise: Sequence[Any] | None = None,
    false_alarm: float = FALSE_ALARM,
    schema: Literal["same", "names", "common"] = "same",
    read: Mapping[str, Any] | None = None,
) -> Comparison:
    """Check that two tables, or the files that hold them, agree.

    key: columns that identify a row. Without one, rows pair by position.
    exact, ignore: columns that must be equal, and columns whose values do not count.
    rtol, atol: for every float column, or by column name. Never tighter than the digits a file printed.
    where: the rows whose values count: {"active": 2}, {"mode": ["car", "bus"]}, {"time": {">": 0}}.
    aggregates: statistics by column, with limits ({"time": {"mean": 1e-3}}) or with limits from the noise
        ({"time": ["mean", "p95"], "mode": ["shares"]}). Columns are then paired only on request.
    group_by: columns whose values each get their own statistics.
    noise: two or more reruns of `expected`.
    false_alarm: how often limits from the noise may reject a run that is like the reruns.
    schema: "names" lets the columns' order and widths change; "common" also lets columns come and go.
    read: options for `read_table`.
    """
    __tracebackhide__ = True
    reader = Reader(read)
    reruns = Reruns(noise, reader)
    plan = make_plan(
        key=key,
        exact=exact,
        ignore=ignore,
        rtol=rtol,
        atol=atol,
        where=where,
        aggregates=aggregates,
        group_by=group_by,
        false_alarm=false_alarm,
        schema=schema,
        noisy=bool(reruns),
    )
    return _compare(reader.load(actual), reader.load(expected), plan, reruns).checked()


def _compare(actual: pa.Table, expected: pa.Table, plan: Plan, reruns: Reruns) -> Comparison:
    width = actual.num_columns
    remarks = Remarks(f"table, {rows(actual.num_rows)} × {width} column{'s' * (width != 1)}")
    plan.require_columns(list(dict.fromkeys([*expected.column_names, *actual.column_names])))
    open_ended = is_open_ended(actual), is_open_ended(expected)
    if open_ended[0] != open_ended[1]:
        side = "actual" if open_ended[0] else "expected"
        remarks.notes.append(
            f"{side} has no line end after its last row, so its last value may be cut short."
        )
    same_names = sorted(actual.column_names) == sorted(expected.column_names)
    actual, expected = align_schemas(actual, expected, plan, remarks)
    if not set(plan.needed()) <= set(expected.column_names) or not expected.num_columns:
        remarks.findings.append("values were not compared, since that needs the same columns on both sides.")
    elif not (actual.num_rows or expected.num_rows):
        remarks.findings.append("nothing was compared: both tables have no rows.")
    else:
        return _compare_values(actual, expected, plan, reruns, remarks, same_names=same_names)
    return remarks.comparison(CHECK, "differs")


def _compare_values(
    actual: pa.Table, expected: pa.Table, plan: Plan, reruns: Reruns, remarks: Remarks, *, same_names: bool
) -> Comparison:
    names = expected.column_names
    if reruns and not plan.aggregates:
        plan = reruns.plan_from_noise(expected, plan, remarks)
    paired = plan.paired(names)
    if not (paired or plan.aggregates or plan.key):
        raise ValueError(f"ignore={list(plan.ignore)!r} leaves no column to compare")
    if unjudged := [name for name in names if name not in {*paired, *plan.aggregates, *plan.key}]:
        remarks.notes.append(f"not compared: {listed(unjudged, 16)}.")

    match = _judge_rows(actual, expected, plan, reruns, remarks, pairing=bool(paired))
    same = same_names and match is not None and match.complete
    if match is not None and paired:
        same &= pair_columns(actual, expected, paired, match, plan, remarks)
        if remarks.findings and match.complete and not plan.key:
            remarks.hints += key_hint(actual, expected)
    others = [name for name in names if name not in {*paired, *plan.key}]
    same = same and match is not None and all(same_values(actual[n], expected[n], match) for n in others)

    judged, noisy = (
        judge_aggregates(actual, expected, plan, reruns, remarks) if plan.aggregates else ([], False)
    )
    holds = not remarks.findings and (same or all(entry.measure.passed for entry in judged))
    verdict: Verdict = "differs" if not holds else "identical" if same else "close"
    result = remarks.comparison(CHECK, verdict)
    if not judged:
        return result
    return explain(result, judged, runs=len(reruns) + 1, noisy=noisy, false_alarm=plan.false_alarm)


def _judge_rows(
    actual: pa.Table, expected: pa.Table, plan: Plan, reruns: Reruns, remarks: Remarks, *, pairing: bool
) -> Match | None:
    """Which rows pair; None if that cannot be told."""
    if not plan.key:
        if actual.num_rows == expected.num_rows:
            return Match(actual.num_rows)
        counted = reruns or any("count" in limits for limits in plan.aggregates.values())
        if pairing or not counted:
            remarks.count("row count difference", abs(actual.num_rows - expected.num_rows))
            remarks.findings.append(
                f"actual has {actual.num_rows:,} rows, and expected {expected.num_rows:,}."
            )
            remarks.hints.append("key= names the rows that are missing or extra.")
        return None
    match = match_rows(actual, expected, plan.key)
    allowed = reruns.unmatched_allowed(expected, plan) if match.unmatched and not match.repeats else 0
    match.report(actual, expected, plan.key, allowed, remarks)
    return None if match.repeats else match
