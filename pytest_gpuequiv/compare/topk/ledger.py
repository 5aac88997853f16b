"""Collects what is wrong with the rows of an answer, and turns it into a `Comparison`."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ...formats.arrays import Array
from ..result import Comparison, Measure, Verdict
from .rules import Rows, Rules

_NAN_HINT = (
    'say what the kernel does with NaN: nan="skip" leaves such rows out, and nan="largest" or '
    'nan="smallest" ranks it.'
)


@dataclass
class Ledger:
    """Keeps one example of each kind of fault, and counts the rest."""

    rules: Rules
    rows: int = 0
    failed: int = 0
    skipped: int = 0
    has_content: bool = False
    picks: int = 0
    wrong_picks: int = 0
    worst_recall: float = 1.0
    worst_row: str = ""
    examples: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    hints: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def hint(self, text: str) -> None:
        if text not in self.hints:
            self.hints.append(text)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def conclude(self, check: str, subject: str, passing: Verdict) -> Comparison:
        findings = [self._finding(kind) for kind in self.examples]
        if not findings and not self.has_content:
            findings = ["nothing was compared: every row is empty, all NaN or left out."]
        if self.skipped:
            self.note(f"{self.skipped:,} of {self.rows:,} rows hold NaN and were left out.")
        if self.wrong_picks:
            self._report_recall()
        exact = self.rules.min_recall is None
        measures = (
            Measure("failing rows", self.failed, 0),
            Measure("wrong picks", self.wrong_picks, 0 if exact else None),
        )
        hints = tuple(self.hints) if findings else ()
        verdict: Verdict = "differs" if findings else passing
        return Comparison(check, verdict, subject, "", measures, tuple(findings), hints, tuple(self.notes))

    def _finding(self, kind: str) -> str:
        count = self.counts[kind]
        return self.examples[kind] + (
            f" {count:,} of {self.rows:,} rows have such a fault." if count > 1 else ""
        )

    def _report_recall(self) -> None:
        worst, overall = _floor(self.worst_recall), _floor(1 - self.wrong_picks / self.picks)
        self.note(f"recall is {overall:.2%} over all rows, and {worst:.2%} in the worst, {self.worst_row}.")
        if list(self.examples) == ["picks"] and worst >= 0.5:
            self.hint(f"if the kernel is approximate by design, min_recall={worst:g} would pass.")


def _floor(share: float) -> float:
    """Rounded down to four places, so that a limit copied from a message passes."""
    nearest = round(share, 4)
    return nearest if nearest <= share else math.floor(share * 1e4) / 1e4


class Page:
    """The ledger's entries for one run of rows. A row is charged with its first fault only."""

    def __init__(self, ledger: Ledger, rows: Rows) -> None:
        self.ledger, self.rows, self.rules = ledger, rows, ledger.rules
        self.open = np.ones(len(rows), bool)  # neither failed nor left out so far
        ledger.rows += len(rows)

    def fault(self, kind: str, marks: Array, explain: Callable[..., str]) -> bool:
        """Charge the marked rows. `explain` takes the row, and the slot if `marks` has one for each slot."""
        charged = (marks if marks.ndim == 1 else marks.any(axis=1)) & self.open
        if not charged.any():
            return False
        if kind not in self.ledger.examples:
            row = int(np.argmax(charged))
            text = explain(row) if marks.ndim == 1 else explain(row, int(np.argmax(marks[row])))
            self.ledger.examples[kind] = f"{self.rows.name(row)}: {text}"
        self.ledger.counts[kind] += int(charged.sum())
        self.ledger.failed += int(charged.sum())
        self.open &= ~charged
        return True

    def apply_nan_policy(self, has_nan: Array, what: str) -> None:
        if self.rules.nan == "skip":
            self.ledger.skipped += int((has_nan & self.open).sum())
            self.open &= ~has_nan
        elif self.rules.nan == "error" and self.fault("nan", has_nan, lambda _: f"{what} hold NaN."):
            self.ledger.hint(_NAN_HINT)

    def judge_picks(self, wrong: Array, counts: Array, explain: Callable[[int], str]) -> None:
        """Hold each open row, with `wrong` of its `counts` picks wrong, to the recall that is asked."""
        ledger, wrong = self.ledger, np.where(self.open, wrong, 0)
        ledger.picks += int(counts[self.open].sum())
        ledger.wrong_picks += int(wrong.sum())
        recall = np.where(wrong > 0, (counts - wrong) / np.maximum(counts, 1), 1.0)
        if recall[worst := int(np.argmin(recall))] < ledger.worst_recall:
            ledger.worst_recall, ledger.worst_row = float(recall[worst]), self.rows.name(worst)

        def explain_with_count(row: int) -> str:
            asked = (
                ""
                if self.rules.min_recall is None
                else f", more than min_recall={self.rules.min_recall} allows"
            )
            return f"{explain(row)} Wrong picks in this row: {wrong[row]:,} of {counts[row]:,}{asked}."

        self.fault("picks", recall < (self.rules.min_recall or 1.0), explain_with_count)
