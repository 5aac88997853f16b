"""Judges statistics of columns: of the rows that `where` selects, per group, and as shares of a category."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...formats.tables.buffers import Array, arrow_array, values_of
from ..prediction import ROUNDING_STEPS, count_interval
from ..samples import Limits, Sample
from ..statistics import Judged, judge_sample, judge_value
from .columns import encode, is_number, name_row, numbers
from .digits import printed_digits, spread_sample
from .plan import SHARES, Plan
from .remarks import Remarks, rows
from .reruns import Reruns
from .where import select_rows

CLASS_LIMIT = 10_000  # groups, or groups times categories
_SELECTION_DRIFT = 0.05


@dataclass(frozen=True)
class Classes:
    """The distinct values of some columns over every run: their names, and each row's place among them."""

    labels: list[str]
    codes: list[Array]

    @classmethod
    def of(cls, runs: Sequence[pa.Table], names: Sequence[str], option: str, most: int) -> "Classes":
        if not names:
            return cls([""], [np.zeros(run.num_rows, np.int16) for run in runs])
        codes, size = encode(runs, names)
        run_of, row_of = np.full(size, -1), np.zeros(size, np.intp)
        for place, run_codes in enumerate(codes):
            run_of[run_codes], row_of[run_codes] = place, np.arange(run_codes.size)
        used = np.flatnonzero(run_of >= 0)
        if used.size > most:
            raise ValueError(
                f"{option} has {used.size:,} distinct values, and the limit is {most:,}: choose a coarser "
                "column, or fewer rows with where="
            )
        compact = np.cumsum(run_of >= 0).astype(np.int16) - 1
        labels = [name_row(runs[run_of[code]], names, int(row_of[code])) for code in used]
        return cls(labels, [compact[run_codes] for run_codes in codes])

    def sizes(self) -> Array:
        """Rows by run and class."""
        return np.array([np.bincount(codes, minlength=len(self.labels)) for codes in self.codes])

    def split(self, run: int, values: Array) -> list[Array]:
        if len(self.labels) == 1:
            return [values]
        codes = self.codes[run]
        ends = np.cumsum(np.bincount(codes, minlength=len(self.labels)))
        return np.split(values[np.argsort(codes, kind="stable")], ends[:-1])


def judge_aggregates(
    actual: pa.Table, expected: pa.Table, plan: Plan, reruns: Reruns, remarks: Remarks
) -> tuple[list[Judged], bool]:
    """Every statistic, and whether the reruns differ at all. Runs are actual, expected, then the reruns."""
    names = list(dict.fromkeys([*plan.filtered_on(), *plan.group_by, *plan.aggregates]))
    totals, runs = [], []
    for table in _each_run(actual, expected, reruns, names):
        totals.append(table.num_rows)
        mask = select_rows(table, plan.where)
        runs.append(table if mask is None else table.filter(arrow_array(mask)))
    if plan.where:
        conditions = " and ".join(map(str, plan.where))
        if not (runs[0].num_rows or runs[1].num_rows):
            remarks.findings.append(f"no statistic was compared: no row has {conditions}.")
            return [], False
        remarks.notes.append(
            f"statistics are of the rows with {conditions}: {runs[0].num_rows:,} of {rows(totals[0])} in "
            f"actual, and {runs[1].num_rows:,} of {totals[1]:,} in expected."
        )
    judge = _Judge(runs, plan, remarks)
    judged = judge.columns()
    if reruns:
        judged += judge.row_counts(totals)
    elif plan.where and not any("count" in limits for limits in plan.aggregates.values()):
        judged += _gross_change_of_selection(runs[0].num_rows, runs[1].num_rows)
    return judged, judge.noisy


def _gross_change_of_selection(ours: int, theirs: int) -> list[Judged]:
    """With no limit and no noise, rows may come and go as by chance, or by a few percent, but no more."""
    limit = max(_SELECTION_DRIFT, 5 / math.sqrt(max(theirs, 1)))
    entry = _labelled(
        replace(judge_value("", ours, [theirs], limit, None), of_values=False), "selected rows", ""
    )
    return [] if entry.measure.passed else [entry]


def _each_run(actual: pa.Table, expected: pa.Table, reruns: Reruns, names: list[str]) -> Iterator[pa.Table]:
    yield actual.select(names)
    yield expected.select(names)
    yield from reruns.tables(expected, names)


class _Judge:
    """Shares one false-alarm rate between all the statistics of all columns and groups."""

    def __init__(self, runs: list[pa.Table], plan: Plan, remarks: Remarks) -> None:
        self.runs, self.plan, self.remarks = runs, plan, remarks
        self.groups = Classes.of(runs, plan.group_by, f"group_by={list(plan.group_by)!r}", CLASS_LIMIT)
        self.selected = bool(plan.where or plan.group_by)
        self.noisy = False
        groups = len(self.groups.labels)
        self.categories = {
            name: Classes.of(
                runs, [name], f"aggregates[{name!r}]: for shares, the column", CLASS_LIMIT // groups
            )
            for name, limits in plan.aggregates.items()
            if SHARES in limits
        }
        per_group = self.selected + sum(len(found.labels) - 1 for found in self.categories.values())
        per_group += sum(len(limits) + self._has_gaps(name) for name, limits in plan.aggregates.items())
        self.alpha = plan.false_alarm / (groups * per_group + (not plan.key))

    def _has_gaps(self, name: str) -> bool:
        """Whether the baseline has values that statistics leave out. Their number is one more statistic."""
        columns = (run[name] for run in self.runs[1:])
        return any(
            column.null_count
            or (pa.types.is_floating(column.type) and not np.isfinite(values_of(column)).all())
            for column in columns
        )

    def columns(self) -> list[Judged]:
        judged: list[Judged] = []
        for name, limits in self.plan.aggregates.items():
            if statistics := {statistic: limit for statistic, limit in limits.items() if statistic != SHARES}:
                judged += self._statistics(name, statistics)
            if SHARES in limits:
                judged += self._shares(name, limits[SHARES])
        return judged

    def _statistics(self, name: str, limits: Limits) -> Iterator[Judged]:
        values = [_values(run[name], name, limits) for run in self.runs]
        rounding = max(
            _rounding(run.field(name), column) for run, column in zip(self.runs[:2], values, strict=False)
        )
        samples = [
            [Sample(part, rounding=rounding) for part in self.groups.split(run, values.pop(0))]
            for run in range(len(self.runs))
        ]
        if not any(sample.size for run in samples[:2] for sample in run):
            self.remarks.findings.append(f"nothing was compared in {name!r}: every value is empty or NaN.")
            return
        groups = list(zip(*samples, strict=True))
        noisy = not all(first.same_as(rerun) for _, first, *reruns in groups for rerun in reruns)
        self.noisy |= noisy
        for label, (ours, *baselines) in zip(self.groups.labels, groups, strict=True):
            for entry in judge_sample(
                ours, baselines, limits, self.alpha, noisy=noisy, selected=self.selected
            ):
                yield _labelled(entry, f"{name} {entry.measure.name}", label)

    def _shares(self, name: str, limit: float | None) -> Iterator[Judged]:
        categories, groups = self.categories[name], self.groups
        shape = len(groups.labels), len(categories.labels)
        counts = np.array(
            [
                np.bincount(group * shape[1] + category, minlength=shape[0] * shape[1]).reshape(shape)
                for group, category in zip(groups.codes, categories.codes, strict=True)
            ]
        )
        noisy = bool((counts[2:] != counts[1]).any())
        self.noisy |= noisy
        for group, label in enumerate(groups.labels):
            sizes = counts[:, group].sum(axis=1)
            if not sizes.all():
                if len(self.runs) == 2:  # with reruns, the group's row count is judged anyway
                    yield _labelled(judge_value("", int(sizes[0]), [int(sizes[1])], 0, None), "rows", label)
                continue
            for category, shares in zip(
                categories.labels, (counts[:, group] / sizes[:, None]).T, strict=True
            ):
                ours, *theirs = shares.tolist()
                interval = None
                if len(theirs) > 1:
                    interval = count_interval(
                        theirs, self.alpha, can_vary=noisy or self.noisy, unit=1 / sizes[1]
                    )
                entry = judge_value("", ours, theirs, limit, interval, relative=False)
                yield _labelled(entry, f"{name} shares", ", ".join(filter(None, [label, category])))

    def row_counts(self, totals: Sequence[int]) -> Iterator[Judged]:
        """Statistics of the rows that remain cannot show that rows are gone, so reruns judge their number."""
        counted = [] if self.plan.key or len(set(totals)) == 1 else [("rows", "", list(totals), False)]
        if self.selected:
            sizes = zip(self.groups.labels, self.groups.sizes().T.tolist(), strict=True)
            counted += [("selected rows", label, counts, self.noisy) for label, counts in sizes]
        limit = max((limits.get("count") or 0.0 for limits in self.plan.aggregates.values()), default=0.0)
        for name, label, (ours, *theirs), can_vary in counted:
            entry = judge_value(
                "", ours, theirs, limit, count_interval(theirs, self.alpha, can_vary=can_vary)
            )
            yield _labelled(replace(entry, of_values=False), name, label)


def _labelled(entry: Judged, name: str, where: str) -> Judged:
    return replace(entry, measure=replace(entry.measure, name=name, where=where))


def _values(column: pa.ChunkedArray, name: str, limits: Limits) -> Array:
    """Numbers, with NaN in the empty cells."""
    kind = column.type
    if pa.types.is_boolean(kind) or pa.types.is_decimal(kind) or kind == pa.null():
        column = column.cast(pa.float64())
    elif not is_number(kind):
        if set(limits) != {"count"}:
            raise ValueError(
                f"aggregates[{name!r}]: the column does not hold numbers, so use 'shares' or 'count'"
            )
        return np.where(values_of(column.is_null()), np.nan, 0.0)
    values, missing = numbers(column)
    return values if missing is None or values.dtype.kind == "f" else np.where(missing, np.nan, values)


def _rounding(field: pa.Field, values: Array) -> float:
    """The relative size of the last printed digit, for a typical value."""
    if not pa.types.is_floating(field.type):
        return 0.0
    sample = spread_sample(values)
    digits = printed_digits(field, sample)
    # Samples allow several roundings a value, which one unit of a printed digit already covers.
    return float(np.median(digits.step(sample) / sample)) / ROUNDING_STEPS if digits and sample.size else 0.0
