"""The form of an answer: indices in range and unique, values that belong to them, fills and order."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...formats.arrays import Array
from ..multisets import Tolerance
from ..slabs import builtin, equal, float_info, kind_of, show
from .ledger import Page
from .scores import ScoreRows


class Picks:
    """One answer's slots for a run of rows. The first `counts` of a row are picks, the rest padding."""

    def __init__(
        self, page: Page, values: Array | None, indices: Array | None, counts: Array, who: str = ""
    ) -> None:
        self.page, self.values, self.indices, self.counts = page, values, indices, counts
        self.scores: Array | None = None  # at the indices
        self._who = who
        slots = indices if values is None else values
        assert slots is not None
        self.real: Array = np.arange(slots.shape[1]) < counts[:, None]

    @cached_property
    def columns(self) -> Array:
        assert self.indices is not None
        return self.indices.astype(np.int64) - self.page.rows.offsets[:, None]

    def look_up(self, scores: ScoreRows, width: int) -> Array:
        """Fetch the scores at the indices. A slot that is out of range gets some other score."""
        self.scores = scores.gather(np.arange(len(self.counts)), np.clip(self.columns, 0, width - 1))
        return self.scores

    def check_form(self, tolerance: Tolerance) -> None:
        if self.indices is not None:
            self._check_range(self.indices)
            self._check_repeats(self.indices)
        if self.values is not None and self.scores is not None and self.indices is not None:
            self._check_values(self.values, self.scores, self.indices, tolerance)
        if not self.real.all():
            self._check_fill("index_fill", self.indices, self.page.rules.index_fill)
            self._check_fill("value_fill", self.values, self.page.rules.value_fill)

    def _fault(self, kind: str, marks: Array, explain: Callable[[int, int], str]) -> bool:
        prefix = f"in {self._who}, " if self._who else ""
        return self.page.fault(self._who + kind, marks, lambda row, slot: prefix + explain(row, slot))

    def _check_range(self, indices: Array) -> None:
        rows, columns = self.page.rows, self.columns
        early, late = columns < rows.starts[:, None], columns >= rows.ends[:, None]

        def explain(row: int, slot: int) -> str:
            index, offset = int(indices[row, slot]), rows.offsets[row]
            if index == self.page.rules.index_fill:
                return f"slot {slot} holds the fill {index}, but {self.counts[row]:,} picks are due."
            column = f" (column {index - int(offset)}, with offset {offset})" if offset else ""
            side = f"before the row's start, {rows.starts[row]}"
            if late[row, slot]:
                side = f"past the row's end, {rows.ends[row]}"
            return f"index {index}{column} in slot {slot} is {side}."

        outside = (early | late) & self.real
        if self._fault("range", outside, explain) and rows.starts.max() > 0 and not rows.offsets.any():
            self.page.ledger.hint("if indices count from each row's start, pass offsets=-starts.")

    def _check_repeats(self, indices: Array) -> None:
        ordered = np.sort(np.where(self.real, indices, np.iinfo(indices.dtype).max), axis=1)

        def explain(row: int, slot: int) -> str:
            index, picks = ordered[row, slot], indices[row, : self.counts[row]]
            first, second = np.flatnonzero(picks == index)[:2]
            unwritten = "" if picks.any() else " Every index is 0: the row looks unwritten."
            return f"repeated index {index}, in slots {first} and {second}.{unwritten}"

        self._fault("repeat", (ordered[:, 1:] == ordered[:, :-1]) & self.real[:, 1:], explain)

    def _check_values(self, values: Array, scores: Array, indices: Array, tolerance: Tolerance) -> None:
        due = scores
        if _is_narrower_float(values, scores):
            due = _as_stored(scores, values)
            self.page.ledger.note(f"values were held to their scores rounded to {values.dtype.name}.")

        def explain(row: int, slot: int) -> str:
            return (
                f"slot {slot} holds the value {show(values[row, slot])}, but the score at its index, "
                f"{indices[row, slot]}, is {show(scores[row, slot])}."
            )

        self._fault("value", ~tolerance.close(values, due) & self.real, explain)

    def _check_fill(self, option: str, slots: Array | None, fill: float | None) -> None:
        if slots is None:
            return
        if fill is None:
            self.page.ledger.note(
                f"the padding of short rows was not held to a fill: pass {option}= to check it."
            )
            return

        def explain(row: int, slot: int) -> str:
            return (
                f"the row has only {self.counts[row]:,} scores, so slot {slot} is padding, but it holds "
                f"{show(slots[row, slot])}, not {option}={fill}."
            )

        self._fault(option, ~(holds(slots, fill) | self.real), explain)

    def check_order(self, tolerance: Tolerance) -> None:
        rules = self.page.rules
        if rules.order is None:
            return
        if rules.order == "index":
            slots = self.indices
            assert slots is not None
            broken = slots[:, 1:] < slots[:, :-1]
        else:
            slots = self.scores if self.values is None else self.values
            assert slots is not None
            keys = rules.ranking.keys(slots)
            broken = keys[:, 1:] > keys[:, :-1]
            if tolerance and self.values is None:  # the kernel sorted its own scores, not these
                broken &= ~tolerance.close(slots[:, 1:], slots[:, :-1])

        def explain(row: int, slot: int) -> str:
            first, second = map(show, slots[row, slot : slot + 2])
            return f"out of {rules.order} order: slot {slot} has {first}, and slot {slot + 1} has {second}."

        self._fault("order", broken & self.real[:, 1:], explain)


def holds(slots: Array, fill: float) -> Array:
    """Where the slots hold `fill`, as their type would store it."""
    due = np.asarray(fill)
    return equal(slots, _as_stored(due, slots) if kind_of(slots.dtype) == "f" else due)


def _is_narrower_float(values: Array, scores: Array) -> bool:
    if {kind_of(values.dtype), kind_of(scores.dtype)} != {"f"}:
        return False
    ours, theirs = float_info(values.dtype), float_info(scores.dtype)
    return bool(ours.nmant < theirs.nmant or ours.nexp < theirs.nexp)


def _as_stored(numbers: Array, like: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return builtin(numbers).astype(like.dtype)
