"""What both Top-K checks do: hold an answer to its form, and keep count of the rows that fail."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...formats.arrays import Array, to_numpy
from ..elements import builtin, count_true, equal, kind_of
from ..result import Comparison, Draft, Measure
from ..suggestions import with_hint
from ..wording import show
from .inputs import Answer, Rows, Rules
from .scores import Scores

_APPROXIMATE_RECALL = 0.5  # a kernel with a lower recall is broken, not approximate


def checked(judge: Callable[["Faults"], Comparison], faults: "Faults") -> Comparison:
    """Return or raise the verdict of `judge`. A failure is judged again with each option that it suggests."""
    __tracebackhide__ = True

    def again(options: dict[str, Any]) -> Comparison:
        return judge(Faults(Draft(faults.draft.check), replace(faults.rules, **options)))

    return with_hint(judge(faults), faults.suggestions.items(), again).checked()


class Faults:
    """The faults that one check has found. It keeps one example of each kind, and counts the rest.

    The check calls `start` for each run of rows, applies its rules to that run, and ends with `finish`.
    A row is charged with its first fault only, since later rules assume that the earlier ones hold.
    """

    rows: Rows  # the current run
    pending: Array  # which of its rows have neither failed nor been left out so far
    unordered: Array  # which of them hold NaN that has no rank

    def __init__(self, draft: Draft, rules: Rules) -> None:
        self.draft, self.rules = draft, rules
        self.has_content = False
        self.has_fills = False  # some were checked, in a row that has no picks to judge
        self.examples: dict[str, str] = {}
        self.suggestions: dict[str, dict[str, Any]] = {}  # for each hint, the options that it offers
        self._failed: Counter[str] = Counter()  # rows, by kind of fault
        self._rows = self._skipped = self._picks = self._wrong_picks = 0
        self._worst_recall, self._worst_row = 1.0, ""
        self._first_of_nan_row: int | None = None  # an index, which may be the kernel's mark

    def start(self, rows: Rows) -> None:
        self.rows, self.pending = rows, np.ones(len(rows.starts), bool)
        self.unordered = ~self.pending
        self._rows += len(rows.starts)

    def credit(self, answer: Answer) -> None:
        """Count a run that the GPU found right in every row."""
        counts = self.rows.counts(answer.shape[-1])
        self._picks += int(counts.sum())
        self.has_content |= bool(counts.any())
        if counts.min() < answer.shape[-1]:
            self.note_padding(answer.indices, answer.values, not counts.all())

    def note_padding(self, indices: Any, values: Any, in_empty_rows: bool) -> None:
        for option, slots in (("index_fill", indices), ("value_fill", values)):
            if slots is not None and getattr(self.rules, option) is None:
                self.draft.notes.append(f"the padding of short rows was not checked: pass {option}=.")
            elif slots is not None:
                self.has_fills |= in_empty_rows

    def charge(self, kind: str, marks: Array, explain: Callable[..., str]) -> bool:
        """Fail the marked rows. `explain` takes the row, and the slot if `marks` has one for each slot."""
        charged = marks.reshape(len(marks), -1).any(axis=1) & self.pending
        if not charged.any():
            return False
        if kind not in self.examples:
            row = int(np.argmax(charged))
            slot = np.argwhere(marks[row])[0].tolist()
            self.examples[kind] = f"{self.rows.name(row)}: {explain(row, *slot)}"
        self._failed[kind] += count_true(charged)
        self.pending &= ~charged
        return True

    def apply_nan_policy(self, has_nan: Array, what: str, *sides: "Picks") -> None:
        if self.rules.nan == "skip":
            has_nan = self._judge_marks(has_nan, sides)
            self._skipped += count_true(has_nan & self.pending)
            self.pending &= ~has_nan
        elif self.rules.nan == "error" and self.charge("nan", has_nan, lambda _: f"{what} hold NaN."):
            self.draft.hints.append(
                'say what the kernel does with NaN: nan="skip" leaves such rows out, and nan="largest" or '
                'nan="smallest" ranks it.'
            )

    def _judge_marks(self, has_nan: Array, sides: tuple["Picks", ...]) -> Array:
        """Returns the rows to leave out."""
        mark, fill = self.rules.nan_fill, self.rules.index_fill
        indices = [side.indices for side in sides if side.indices is not None]
        if not (indices and has_nan.any()):
            return has_nan
        if mark is None:
            filled = fill is not None and all(holds_fill(each[has_nan], fill).all() for each in indices)
            self.has_fills |= filled
            self._first_of_nan_row = int(indices[0][has_nan][0, 0])
            return has_nan
        marked = np.array([holds_fill(each[:, 0], mark) for each in indices])
        # A kernel may return a row of at most k scores whole, without looking at them.
        whole = has_nan & ~marked.any(axis=0) & (self.rows.ends - self.rows.starts <= indices[0].shape[1])

        def explain(row: int) -> str:
            found = indices[int(marked[:, row].argmin())][row, 0]
            return f"it holds NaN, but its first index is {found}, not nan_fill={mark}."

        self.charge("nan_fill", has_nan & ~whole & ~marked.all(axis=0), explain)
        self.has_fills, self.unordered = True, whole
        return np.asarray(has_nan & ~whole)

    def judge_picks(self, wrong: Array, counts: Array, explain: Callable[[int], str]) -> None:
        """Hold each pending row, with `wrong` of its `counts` picks wrong, to the recall that is asked."""
        wrong = np.where(self.pending, wrong, 0)
        self._picks += int(counts[self.pending].sum())
        self._wrong_picks += int(wrong.sum())
        recall = np.where(wrong > 0, (counts - wrong) / np.maximum(counts, 1), 1.0)
        if recall.min() < self._worst_recall:
            self._worst_recall, self._worst_row = float(recall.min()), self.rows.name(int(recall.argmin()))

        def explain_with_count(row: int) -> str:
            text = f"{explain(row)} Wrong picks in this row: {wrong[row]:,} of {counts[row]:,}"
            if self.rules.min_recall:
                return f"{text}, more than min_recall={self.rules.min_recall} allows."
            return f"{text}."

        self.charge("picks", recall < (self.rules.min_recall or 1.0), explain_with_count)

    def finish(self, *, identical: bool = False, recall_is_last: bool = False) -> Comparison:
        """`recall_is_last` says that a row which fails only by its recall has met every other rule."""
        draft = self.draft
        draft.measures.append(Measure("failing rows", self._failed.total(), 0))
        if self._wrong_picks or not self.examples:  # a row with another fault has no picks counted
            allowed = None if self.rules.min_recall else 0
            draft.measures.append(Measure("wrong picks", self._wrong_picks, allowed))
        for kind, finding in self.examples.items():
            if self._failed[kind] > 1:
                finding += f" {self._failed[kind]:,} of {self._rows:,} rows have such a fault."
            draft.findings.append(finding)
        if not (self.examples or self.has_content):
            self._report_no_picks()
        if self._skipped:
            draft.notes.append(f"{self._skipped:,} of {self._rows:,} rows hold NaN and were left out.")
        if self._wrong_picks:
            worst, overall = _round_down(self._worst_recall), _round_down(1 - self._wrong_picks / self._picks)
            in_worst = f"{worst:.2%} in the worst, {self._worst_row}"
            draft.notes.append(f"recall is {overall:.2%} over all rows, and {in_worst}.")
            if list(self.examples) == ["picks"] and worst >= _APPROXIMATE_RECALL:
                hint = f"if the kernel is approximate by design, min_recall={worst:g} would pass."
                if recall_is_last:
                    draft.hints.append(hint)
                else:
                    self.suggestions[hint] = {"min_recall": worst}
        return draft.finish(identical=identical)

    def _report_no_picks(self) -> None:
        if self.has_fills:
            self.draft.notes.append(
                "every row is empty or holds NaN, so only padding and marks were checked."
            )
            return
        self.draft.findings.append("nothing was compared: every row is empty, all NaN or left out.")
        if self._first_of_nan_row is not None:
            self.draft.hints.append(
                f"if the kernel marks such rows by their first index, here {self._first_of_nan_row}, pass nan_fill=."
            )
        elif not self._skipped:
            self.draft.hints.append("to check empty rows by their padding, pass ends= and index_fill=.")


def _round_down(share: float) -> float:
    """To four places, so that a limit copied from a message passes."""
    return math.floor(share * 1e4 + 1e-9) / 1e4  # 0.29 × 10,000 is just under 2,900


class Picks:
    """One answer's slots in the current run of rows. The first `counts` of a row are picks, the rest padding.

    `values`, `indices` and `scores` are matrices on the host, or None. `who` names the answer, if there are two.
    """

    def __init__(self, faults: Faults, answer: Answer, counts: Array, who: str = "") -> None:
        self.faults, self.rows, self.rules, self.who = faults, faults.rows, faults.rules, who
        self.values, self.indices, self.counts = answer.values, answer.indices, counts
        self.scores: Any = None  # at the indices, once they are looked up
        self.is_pick: Array = np.arange(answer.shape[1]) < counts[:, None]

    @cached_property
    def columns(self) -> Array:
        return np.asarray(self.indices.astype(np.int64) - self.rows.offsets[:, None])

    def look_up(self, scores: Scores) -> None:
        """Fetch the scores at the indices. A slot that is out of range gets some other score."""
        if self.indices is not None:
            self.scores = scores.gather(np.clip(self.columns, 0, scores.width - 1))

    def check_form(self) -> None:
        """Indices must be in range and unique, values must belong to them, and padding must hold the fill."""
        if self.indices is not None:
            self._check_range()
            self._check_repeats()
        if self.values is not None and self.scores is not None:
            self._check_values()
        if not self.is_pick.all():
            empty = self.faults.pending & (self.rows.starts == self.rows.ends)
            self.faults.note_padding(self.indices, self.values, bool(empty.any()))
            self._check_fill("index_fill", self.indices, self.rules.index_fill)
            self._check_fill("value_fill", self.values, self.rules.value_fill)

    def _charge(self, kind: str, marks: Array, explain: Callable[[int, int], str]) -> bool:
        start = f"in {self.who}, " if self.who else ""
        return self.faults.charge(self.who + kind, marks, lambda *place: start + explain(*place))

    def _check_range(self) -> None:
        rows = self.rows
        early, late = self.columns < rows.starts[:, None], self.columns >= rows.ends[:, None]

        def explain(row: int, slot: int) -> str:
            index, offset = int(self.indices[row, slot]), int(rows.offsets[row])
            if index == self.rules.index_fill:
                return f"slot {slot} holds the fill {index}, but {self.counts[row]:,} picks are due."
            pick = f"index {index}"
            if offset:
                pick += f" (column {index - offset}, with offset {offset})"
            if late[row, slot]:
                return f"{pick} in slot {slot} is past the row's end, {rows.ends[row]}."
            return f"{pick} in slot {slot} is before the row's start, {rows.starts[row]}."

        if self._charge("range", (early | late) & self.is_pick, explain) and self.rules.starts is not None:
            hint = "if indices count from each row's start, offsets=-starts would pass."
            self.faults.suggestions[hint] = {"offsets": -to_numpy(self.rules.starts).astype(np.int64)}

    def _check_repeats(self) -> None:
        ordered = np.sort(np.where(self.is_pick, self.indices, np.iinfo(self.indices.dtype).max), axis=1)

        def explain(row: int, slot: int) -> str:
            index, picks = ordered[row, slot], self.indices[row, : self.counts[row]]
            first, second = np.flatnonzero(picks == index)[:2]
            text = f"repeated index {index}, in slots {first} and {second}."
            if not picks.any():
                text += " Every index is 0: the row looks unwritten."
            return text

        self._charge("repeat", (ordered[:, 1:] == ordered[:, :-1]) & self.is_pick[:, 1:], explain)

    def _check_values(self) -> None:
        due, dtype = self.scores, self.values.dtype
        if dtype != due.dtype and kind_of(dtype) == kind_of(due.dtype) == "f":
            due = _as_stored(due, dtype)
            if not equal(due, self.scores).all():
                self.faults.draft.notes.append(f"values were held to their scores rounded to {dtype.name}.")

        def explain(row: int, slot: int) -> str:
            return (
                f"slot {slot} holds the value {show(self.values[row, slot])}, but the score at its index, "
                f"{self.indices[row, slot]}, is {show(self.scores[row, slot])}."
            )

        self._charge("value", ~self.rules.tolerance.close(self.values, due) & self.is_pick, explain)

    def _check_fill(self, option: str, slots: Array | None, fill: float | None) -> None:
        if slots is None or fill is None:
            return

        def explain(row: int, slot: int) -> str:
            return (
                f"the row has only {self.counts[row]:,} scores, so slot {slot} is padding, but it holds "
                f"{show(slots[row, slot])}, not {option}={fill}."
            )

        self._charge(option, ~(holds_fill(slots, fill) | self.is_pick), explain)

    def check_order(self) -> None:
        if self.rules.order is None:
            return
        if self.rules.order == "index":
            slots = self.indices
            broken = slots[:, 1:] < slots[:, :-1]
        else:
            slots = self.scores if self.values is None else self.values
            keys = self.rules.ranking.keys(slots)
            broken = keys[:, 1:] > keys[:, :-1]
            if self.rules.tolerance and self.values is None:  # the kernel sorted its own scores, not these
                broken &= ~self.rules.tolerance.close(slots[:, 1:], slots[:, :-1])

        def explain(row: int, slot: int) -> str:
            first, second = map(show, slots[row, slot : slot + 2])
            return (
                f"out of {self.rules.order} order: slot {slot} has {first}, and slot {slot + 1} has {second}."
            )

        self._charge("order", broken & self.is_pick[:, 1:] & ~self.faults.unordered[:, None], explain)


def holds_fill(slots: Array, fill: float) -> Array:
    """Where the slots hold `fill`, as their type would store it."""
    due = np.asarray(fill)
    if kind_of(slots.dtype) == "f":
        due = _as_stored(due, slots.dtype)
    return equal(slots, due)


def _as_stored(numbers: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return builtin(numbers).astype(dtype)
