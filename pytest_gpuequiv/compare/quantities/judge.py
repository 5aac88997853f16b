"""Reports on all the columns of one file, and offers an option only after it has tried it."""

import cmath
import re
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from ...formats.arrays import Array
from ..noise.statistics import excess
from ..result import Comparison, Draft, Measure
from ..suggestions import is_biased, round_up
from ..wording import NOTHING
from .column import Limits, NumberColumn, verdict_on
from .timings import is_timing

LISTED = 8  # columns that a report describes. No more are judged once so many have failed
_INDEX = re.compile(r"\[\d+(?:, \d+)*\]")

Columns = Callable[[], Iterable[NumberColumn]]  # makes them one at a time, since a table's may be large


def judge_columns(columns: Columns, draft: Draft, changed: Sequence[str] = ()) -> bool:
    """Add the verdict on each column to `draft`, and return whether all hold the same values.

    `changed` names the columns of other values, such as text, that `draft` has already failed.
    """
    failing: list[NumberColumn] = []
    closest: Measure | None = None
    same, only_numbers_fail, only_rounding = True, draft.passed, True
    infinite, has_results = "", False
    for column in columns():
        if (
            column.expected.size > 1
            and cmath.isinf(column.expected.flat[0])
            and np.isinf(column.expected).all()
        ):
            infinite = column.title
        else:
            has_results = has_results or not _only_counts(column.expected.ravel())
        result = verdict_on(column)
        same &= result.verdict == "identical"
        draft.notes += [f"{column.title}: {note}" for note in result.notes if len(draft.notes) < LISTED]
        if result.passed:
            for measure in result.measures:
                if measure.allowed and not (closest and excess(measure) <= excess(closest)):
                    closest = _placed(measure, column)
        elif len(failing) < LISTED:
            failing.append(column)
            _report(column, result, draft)
            only_rounding &= _could_be_rounding(column, result)
        else:
            draft.findings.append(f"{column.title} differs too, and the columns after it were not judged.")
            return False
    if infinite and draft.passed and not has_results:
        draft.findings.append(
            f"{NOTHING}: no value of {infinite} is finite, and no other column holds results."
        )
    if closest and not failing:
        draft.measures.append(closest)
    names = dict.fromkeys([*changed, *(column.name for column in failing)])
    if names and all(map(is_timing, names)) and (changed or only_numbers_fail):
        flag = shlex.quote(",".join(name.replace(",", "\\,") for name in names))
        draft.hints.append(f"if these are timings or dates, leave them out: --ignore {flag} (ignore=).")
    elif failing and only_numbers_fail and only_rounding:
        draft.hints += _limits_hint(failing, columns)
    return same


@np.errstate(invalid="ignore")
def _only_counts(values: Array) -> bool:
    """Whether these are whole and rising, as the numbers of steps are."""
    return bool(
        values.size > 1 and values[0] % 1 == 0 and (values[1:] > values[:-1]).all() and not (values % 1).any()
    )


def _report(column: NumberColumn, result: Comparison, draft: Draft) -> None:
    findings = [_with_places(finding, column) for finding in result.findings]
    if column.expected.size == 1 and result.measures:
        where = "" if column.place(0) in (column.title, "[0]") else f", at {column.place(0)}"
        findings = [f"{column.actual.item()!r} against {column.expected.item()!r}{where}."]
    draft.findings += [f"{column.title}: {finding}" for finding in findings]
    missed = [measure for measure in result.measures if not measure.passed]
    if missed:
        draft.measures.append(_placed(max(missed, key=excess), column))
    if not column.is_of_floats and column.general and not column.limits:
        draft.notes.append("integers must be equal, unless rtol or atol names their column.")


def _with_places(text: str, column: NumberColumn) -> str:
    """Turn the array's indices, such as [17], into the file's places."""

    def place(match: re.Match[str]) -> str:
        index = [int(part) for part in match[0][1:-1].split(",")]
        return column.place(int(np.ravel_multi_index(index, column.expected.shape)))

    return _INDEX.sub(place, text)


def _placed(measure: Measure, column: NumberColumn) -> Measure:
    return replace(measure, name=f"{column.title} {measure.name}", where=_with_places(measure.where, column))


def _takes_general_limits(column: NumberColumn) -> bool:
    return column.is_of_floats and not (column.own or column.reruns or "aggregates" in column.general)


def _could_be_rounding(column: NumberColumn, result: Comparison) -> bool:
    """Not so for ids or counts, nor where an array is offered no wider limit: a gain, say, or a wrong tail."""
    sides = column.actual, column.expected
    if not _takes_general_limits(column) or all((side == np.rint(side)).all() for side in sides):
        return False
    is_spread = any("outliers=" not in hint and "assert_set_equal" not in hint for hint in result.hints)
    return is_spread and not is_biased(*sides)


def _limits_hint(failing: Sequence[NumberColumn], columns: Columns) -> list[str]:
    """Return the first option that would pass, and would still reject zeros and a 5% gain in every column."""
    lone = [(column.actual.item(), column.expected.item()) for column in failing if column.expected.size == 1]
    if lone and is_biased(*np.array(lone).T):
        return []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for name, value in _candidates(failing):
            others = filter(_takes_general_limits, columns())
            if all(_is_safe({name: value}, column) for column in chain(failing, others)):
                option = f"{name}={value!r}" + " in place of the limits given" * bool(failing[0].general)
                return [f"if rounding explains them, {option} allows this file's differences."]
    return []


def _candidates(failing: Sequence[NumberColumn]) -> Iterator[tuple[str, str | float]]:
    yield "precision", "float32"
    needed: dict[str, list[float]] = {"rtol": [], "rel_l2": [], "atol": []}
    for column in failing:
        finite = np.isfinite(column.expected)
        sizes = np.abs(column.expected[finite].astype(float))
        gaps = np.abs(column.actual[finite].astype(float) - column.expected[finite])
        needed["rtol"].append((gaps / sizes).max(where=gaps > 0, initial=0))
        needed["rel_l2"].append(
            2 * np.linalg.norm(gaps) / np.linalg.norm(sizes)
        )  # room for the worst element
        needed["atol"].append(gaps.max(initial=0))
    for name, figures in needed.items():
        if np.isfinite(figure := round_up(np.max(figures))):
            yield name, figure


def _is_safe(limits: Limits, column: NumberColumn) -> bool:
    """A fault that the column's printing hides anyway does not count against the limits."""
    if not verdict_on(replace(column, general=limits)).passed:
        return False
    for factor in (0.0, 1.05):
        wrong = np.where(np.isfinite(column.expected), column.expected * factor, column.expected)
        faulty = replace(column, actual=wrong, general={})
        if verdict_on(replace(faulty, general=limits)).passed and not verdict_on(faulty).passed:
            return False
    return True
