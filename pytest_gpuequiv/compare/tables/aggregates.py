"""Judges statistics of columns: of the rows that `where` selects, per group, and as shares of a category."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ...formats.digits import PrintedSample
from ...formats.tables.buffers import Array, arrow_array, values_of
from ...formats.tables.marks import field_padding
from ..noise.distribution import Distribution, StatisticLimits
from ..noise.prediction import ROUNDING_STEPS, Interval, count_interval
from ..noise.statistics import Shift, judge_distribution, judge_value, report_shifts
from ..result import Draft
from ..wording import counted
from .columns import is_number
from .keys import encode, name_row
from .plan import SHARES, TablePlan

# Groups, or groups times categories: their codes are 16-bit, and each is judged in Python.
_MOST_CLASSES = 10_000
# With no limit and no noise, the rows that `where` selects may change by this share, or by chance.
_SELECTION_SHARE, _SELECTION_DEVIATIONS = 0.05, 5
_SAMPLE = 1024  # values that show how a column was printed


def judge_aggregates(tables: Iterable[pa.Table], plan: TablePlan, draft: Draft, *, same: bool) -> None:
    """`tables` is actual, expected, then the reruns. `same` says that the first two hold the same values."""
    totals, runs = [], []
    for table in tables:
        totals.append(table.num_rows)
        if plan.where:
            table = table.filter(arrow_array(plan.where.select(table)))
        runs.append(table)
    if plan.where:
        ours, theirs = runs[0].num_rows, runs[1].num_rows
        if not (ours or theirs):
            draft.findings.append(f"no statistic was compared: no row has {plan.where}.")
            return
        draft.notes.append(
            f"statistics are of the rows with {plan.where}: {ours:,} of {counted(totals[0], 'row')} in "
            f"actual, and {theirs:,} of {totals[1]:,} in expected."
        )
    judge = _Statistics(runs, plan, draft)
    shifts = [*judge.of_columns(), *judge.of_row_counts(totals)]
    if shifts:
        identical = same and draft.passed
        report_shifts(draft, shifts, len(runs) - 1, plan.false_alarm, noisy=judge.noisy, identical=identical)


class _Classes:
    """The distinct values of some columns over every run: their `labels`, and each run's `codes` for its rows."""

    def __init__(self, runs: Sequence[pa.Table], names: Sequence[str], option: str, most: int) -> None:
        if not names:
            self.labels, self.codes = [""], [np.zeros(run.num_rows, np.int16) for run in runs]
            return
        codes, bound = encode(runs, names)
        run_of, row_of = np.full(bound, -1), np.zeros(bound, np.intp)
        for place, run_codes in enumerate(codes):
            run_of[run_codes], row_of[run_codes] = place, np.arange(run_codes.size)
        used = np.flatnonzero(run_of >= 0)
        if used.size > most:
            raise ValueError(
                f"{option} has {used.size:,} distinct values, and the limit is {most:,}: choose a coarser "
                "column, or fewer rows with where="
            )
        compact = np.cumsum(run_of >= 0).astype(np.int16) - 1
        self.labels = [name_row(runs[run_of[code]], names, row_of[code]) for code in used]
        self.codes = [compact[run_codes] for run_codes in codes]

    def sizes(self, run: int) -> Array:
        return np.bincount(self.codes[run], minlength=len(self.labels))

    def split(self, run: int, values: Array) -> list[Array]:
        if len(self.labels) == 1:
            return [values]
        return np.split(values[np.argsort(self.codes[run], kind="stable")], np.cumsum(self.sizes(run))[:-1])


class _Statistics:
    """The statistics of one comparison. Those of all columns and groups share one false-alarm rate."""

    def __init__(self, runs: list[pa.Table], plan: TablePlan, draft: Draft) -> None:
        self.runs, self.plan, self.draft = runs, plan, draft
        self.groups = _Classes(runs, plan.group_by, f"group_by={list(plan.group_by)!r}", _MOST_CLASSES)
        self.selected = bool(plan.where or plan.group_by)
        self.noisy = False  # whether the reruns have differed in any column so far
        self.categories = {}
        groups, per_group = len(self.groups.labels), int(self.selected)
        for name, limits in plan.aggregates.items():
            per_group += len(limits) + any(_has_nonfinite(run[name]) for run in runs[1:])
            if SHARES in limits:
                option = f"aggregates[{name!r}]: for shares, the column"
                self.categories[name] = _Classes(runs, [name], option, _MOST_CLASSES // groups)
                per_group += len(self.categories[name].labels) - 1
        self.alpha = plan.false_alarm / (groups * per_group + int(not plan.key))

    def of_columns(self) -> Iterator[Shift]:
        for name, limits in self.plan.aggregates.items():
            if limits.keys() - {SHARES}:
                yield from self._of_values(name, {each: limits[each] for each in limits if each != SHARES})
            if SHARES in limits:
                yield from self._of_shares(name, limits[SHARES])

    def _of_values(self, name: str, limits: StatisticLimits) -> Iterator[Shift]:
        values = [_values(run[name], name, limits) for run in self.runs]
        rounding = max(_rounding(self.runs[run].field(name), values[run]) for run in (0, 1))
        by_run = []
        for run in range(len(self.runs)):  # popping frees each run's values once they are sorted
            by_run.append([Distribution(part, rounding) for part in self.groups.split(run, values.pop(0))])
        if not any(group.size for group in (*by_run[0], *by_run[1])):
            self.draft.findings.append(f"nothing was compared in {name!r}: every value is empty or NaN.")
            return
        by_group = list(zip(*by_run, strict=True))
        noisy = not all(first.same_as(rerun) for _, first, *reruns in by_group for rerun in reruns)
        self.noisy |= noisy
        for label, (ours, *theirs) in zip(self.groups.labels, by_group, strict=True):
            for shift in judge_distribution(ours, theirs, limits, self.alpha, noisy, self.selected):
                yield shift.named(f"{name} {shift.measure.name}", label)

    def _of_shares(self, name: str, limit: float | None) -> Iterator[Shift]:
        categories, groups = self.categories[name], self.groups
        height, width = len(groups.labels), len(categories.labels)
        cells = (
            group * width + category for group, category in zip(groups.codes, categories.codes, strict=True)
        )
        counts = np.array(
            [np.bincount(run, minlength=height * width).reshape(height, width) for run in cells]
        )
        self.noisy |= bool((counts[2:] != counts[1]).any())
        for group, label in enumerate(groups.labels):
            sizes = counts[:, group].sum(axis=1)
            if sizes.all():
                shares = (counts[:, group] / sizes[:, None]).T.tolist()
                for category, (ours, *theirs) in zip(categories.labels, shares, strict=True):
                    noise = count_interval(theirs, self.alpha, can_vary=self.noisy, unit=1 / sizes[1])
                    shift = judge_value(name, ours, theirs, limit, noise, relative=False)
                    yield shift.named(f"{name} shares", ", ".join(filter(None, [label, category])))
            elif len(self.runs) == 2:  # with reruns, the group's row count is judged anyway
                yield judge_value("rows", int(sizes[0]), [int(sizes[1])], 0, Interval()).named("rows", label)

    def of_row_counts(self, totals: Sequence[int]) -> Iterator[Shift]:
        """Statistics of the rows that remain cannot show that rows are gone, so their number is judged too."""
        limits = [each["count"] or 0.0 for each in self.plan.aggregates.values() if "count" in each]

        def judge(name: str, where: str, counts: Sequence[int], can_vary: bool) -> Shift:
            noise = count_interval(counts[1:], self.alpha, can_vary=can_vary)
            shift = judge_value(name, counts[0], counts[1:], max(limits, default=0.0), noise)
            return shift.named(name, where)

        if len(self.runs) > 2:
            if not self.plan.key and len(set(totals)) > 1:
                yield judge("rows", "", totals, can_vary=False)
            if self.selected:
                sizes = np.array([self.groups.sizes(run) for run in range(len(self.runs))])
                for label, counts in zip(self.groups.labels, sizes.T.tolist(), strict=True):
                    yield judge("selected rows", label, counts, self.noisy)
        elif self.plan.where and not limits:
            ours, theirs = (run.num_rows for run in self.runs)
            limit = max(_SELECTION_SHARE, _SELECTION_DEVIATIONS / math.sqrt(max(theirs, 1)))
            shift = judge_value("selected rows", ours, [theirs], limit, Interval())
            if not shift.measure.passed:
                yield shift


def _has_nonfinite(column: pa.ChunkedArray) -> bool:
    """Whether it has values that statistics leave out. Their number is one more statistic."""
    if pa.types.is_floating(column.type):
        return not np.isfinite(values_of(column)).all()
    return bool(column.null_count)


def _values(column: pa.ChunkedArray, name: str, limits: StatisticLimits) -> Array:
    """Numbers, with NaN in the empty cells."""
    kind = column.type
    if pa.types.is_boolean(kind) or pa.types.is_decimal(kind) or kind == pa.null():
        return values_of(column.cast(pa.float64()))
    if pa.types.is_integer(kind) and column.null_count:
        return values_of(column.cast(pa.float64(), safe=False))
    if is_number(kind):
        return values_of(column)
    if set(limits) != {"count"}:
        raise ValueError(
            f"aggregates[{name!r}]: the column does not hold numbers, so use 'shares' or 'count'"
        )
    return np.where(values_of(column.is_null()), np.nan, 0.0)


def _rounding(field: pa.Field, values: Array) -> float:
    """The relative size of the last printed digit, for a typical value."""
    padding = field_padding(field)
    if padding is None or not pa.types.is_floating(field.type):
        return 0.0
    sample = values[np.isfinite(values) & (values != 0)]
    sample = np.unique(np.abs(sample[:: 1 + sample.size // _SAMPLE]))
    if not sample.size:
        return 0.0
    # The noise model allows several roundings a value, which one unit of a printed digit already covers.
    steps = PrintedSample(sample.tolist(), padding).digits().steps(sample)
    return float(np.median(steps / sample)) / ROUNDING_STEPS
