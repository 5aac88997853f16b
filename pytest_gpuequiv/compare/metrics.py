"""Compares numbers that were printed in logs: single ones, and series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..formats.digits import Padding, padding_of
from .apply import compare_values
from .close.check import assert_aggregate_close
from .defaults import LIMIT_NAMES
from .elements import from_python
from .quantities.column import NumberColumn, verdict_on
from .quantities.judge import judge_columns
from .registry import Check
from .result import Comparison, Draft
from .wording import counted


@dataclass(frozen=True)
class Metric:
    """A number from a log, with one unit of the last digit that was printed. A series has a list of each."""

    value: Any
    step: Any = 0.0

    @property
    def values(self) -> list[Any]:
        return list(np.array(self.value, object).reshape(-1).tolist())

    @property
    def padding(self) -> Padding:
        return padding_of(self.values, np.broadcast_to(self.step, len(self.values)).tolist())


def compare_metrics(
    check: Check, actual: Metric, expected: Any, options: Mapping[str, Any], noise: Sequence[Metric] | None
) -> Comparison:
    """By default, a metric is a printed column like any other. `expected` may be a plain number, or a list."""
    printed = isinstance(expected, Metric)
    if not printed:
        expected = Metric(expected)
    if check is not assert_aggregate_close or options.keys() - {*LIMIT_NAMES}:
        values = None if noise is None else [metric.value for metric in noise]
        return compare_values(check, actual.value, expected.value, options, values)

    ours, theirs, *reruns = (from_python(metric.values) for metric in (actual, expected, *(noise or ())))
    is_series = bool(np.ndim(actual.value) or np.ndim(expected.value))
    draft = Draft("metric", f"series of {counted(ours.size, 'value')}" if is_series else "metric")
    if ours.size != theirs.size:
        return draft.fail(f"actual has {counted(ours.size, 'value')}, and expected {theirs.size:,}.")
    if {ours.dtype.kind, theirs.dtype.kind} == {"i", "f"}:  # %g prints 3.0 as 3
        ours, theirs = ours.astype(float), theirs.astype(float)
    paddings = actual.padding, expected.padding if printed else None
    column = NumberColumn("value", "", ours, theirs, lambda index: f"[{index}]", paddings, options, {})
    if reruns and all(rerun.size == theirs.size for rerun in reruns) and not verdict_on(column).passed:
        # One value's reruns say little by the array's measures, and more as a statistic.
        column = replace(
            column, reruns=reruns, general=options if is_series or options else {"aggregates": ["mean"]}
        )
    return draft.finish(identical=judge_columns(lambda: [column], draft))
