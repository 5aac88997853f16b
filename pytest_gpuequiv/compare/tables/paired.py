"""Judges columns row by row, and says where they differ."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables.options import listed
from ..result import LooseToleranceWarning, Measure
from .columns import is_number, name_row, numbers, shown
from .gaps import Gaps, column_gaps, selected_pairs
from .keys import Match
from .plan import Plan
from .remarks import Remarks, rows
from .tolerance import Rule

_LISTED = 8
_GLANCE = 256  # rows that usually answer a question about a whole column
_WIDESPREAD = 0.1  # a share of differing rows that suggests a race more than a fault


def pair_columns(
    actual: pa.Table, expected: pa.Table, names: Sequence[str], match: Match, plan: Plan, remarks: Remarks
) -> bool:
    """Judge these columns. Returns whether they hold the same values."""
    _check_tolerances(expected, names, plan)
    selected = selected_pairs(actual, expected, match, plan)
    count = match.size if selected is None else int(np.count_nonzero(selected))
    if match.size and not count:
        remarks.findings.append(f"nothing was compared: no row has {' and '.join(map(str, plan.where))}.")
    elif not plan.aggregates and all(
        _is_blank(table[name]) for name in names for table in (actual, expected)
    ):
        remarks.findings.append("nothing was compared: every value is empty or NaN.")
    elif selected is not None:
        remarks.notes.append(f"where= leaves {count:,} of {rows(match.size)} to pair.")
    results = column_gaps(actual, expected, names, match, plan, selected)
    differing = sorted((gaps for gaps in results if gaps.worst is not None), key=lambda gaps: -gaps.excess)
    failing = [gaps for gaps in differing if gaps.failures]
    for gaps in (failing or differing)[:_LISTED]:
        _report(gaps, actual, expected, match, plan.key, count, remarks)
    if len(failing) > _LISTED:
        remarks.findings.append(
            f"these columns differ too: {listed([gaps.name for gaps in failing[_LISTED:]])}."
        )
    # Rounding moves few rows, or moves them both ways.
    if drifting := [
        g.name for g in differing if not g.failures and abs(g.coarse_drift) > max(count / 4, 6 * count**0.5)
    ]:
        message = f"many rows of {listed(drifting)} moved the same way by their last printed digit: print more digits"
        remarks.notes.append(f"{message}.")
        warnings.warn(message, LooseToleranceWarning, stacklevel=5)
    remarks.hints += _hints(failing, plan, count)
    return all(gaps.same for gaps in results)


def _check_tolerances(expected: pa.Table, names: Sequence[str], plan: Plan) -> None:
    loose = []
    for name in names:
        column = expected[name]
        given = plan.tolerance(name, floats=pa.types.is_floating(column.type))
        if given is None or name in plan.exact or column.null_count == len(column):
            continue
        if not is_number(column.type):
            raise ValueError(f"rtol= or atol= names the column {name!r}, which does not hold numbers")
        if _zeros_pass(column, *given):
            loose.append(name)
    if loose:
        message = f"rtol and atol are so wide that zeros would pass in {listed(loose)}"
        warnings.warn(message, LooseToleranceWarning, stacklevel=6)


def _zeros_pass(column: pa.ChunkedArray, rtol: float, atol: float) -> bool:
    for part in (column[:_GLANCE], column):
        sizes = np.abs(numbers(part)[0].astype(np.float64))
        largest = float(sizes.max(where=np.isfinite(sizes), initial=0.0))
        if largest > atol + rtol * largest:
            return False
    return largest > 0


def _is_blank(column: pa.ChunkedArray) -> bool:
    return all(pc.all(part.is_null(nan_is_null=True)).as_py() for part in (column[:1], column))


def _report(
    gaps: Gaps,
    actual: pa.Table,
    expected: pa.Table,
    match: Match,
    key: Sequence[str],
    count: int,
    remarks: Remarks,
) -> None:
    name, rule, (our_row, their_row) = gaps.name, gaps.rule, match.rows_of(gaps.worst or 0)
    ours, theirs = actual[name][our_row].as_py(), expected[name][their_row].as_py()
    place = name_row(expected, key, their_row)
    if not gaps.allowed:
        remarks.measures.append(Measure(f"{name} rows that differ", gaps.failures, 0, place))
    else:
        remarks.measures.append(Measure(f"{name} difference", gaps.gap, gaps.allowed, place))
    if gaps.failures:
        which = "most" if math.isfinite(gaps.gap) else "first"
        remarks.findings.append(
            f"{name!r} differs in {gaps.failures:,} of {rows(count)}, "
            f"{which} at {place}: {shown(ours)} against {shown(theirs)}."
        )
    elif gaps.gap > rule.atol + rule.rtol * abs(theirs) and any(rule.digits):
        digits = max(filter(None, rule.digits), key=lambda digits: digits.evident)
        remarks.notes.append(f"{name!r} is printed to {digits}, so its last digit may differ by one.")


def _hints(failing: Sequence[Gaps], plan: Plan, count: int) -> list[str]:
    sized = [gaps for gaps in failing if math.isfinite(gaps.largest_gap) and gaps.name not in plan.exact]
    hints = []
    if sized and len(sized) == len(failing) <= _LISTED:
        needed = {gaps.name: _round_up(gaps.largest_gap) for gaps in sized}
        hints.append(f"atol={needed} would allow these differences.")
    if whole := [
        g.name for g in sized if g.rule == Rule() and any(plan.tolerance(g.name, floats=True) or ())
    ]:
        hints.append(f"{whole[0]!r} holds only integers, which rtol and atol cover only if they name it.")
    if any(gaps.failures > max(1, _WIDESPREAD * count) for gaps in sized):
        hints.append(
            'if reruns on one card differ too, compare statistics: aggregates= with noise="repeats".'
        )
    return hints


def _round_up(value: float) -> float:
    """To two digits."""
    nearest = float(f"{value:.2g}")
    return (
        nearest if nearest >= value else float(f"{nearest + 10 ** (math.floor(math.log10(value)) - 1):.2g}")
    )
