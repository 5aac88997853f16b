"""Leaves out a stand-in's run of a test where it would repeat that of a smaller card of the same arch.

An L4 and an RTX 4090 get the same code, and hold it to the same limits. They differ only in their names, SMs and
memory, and what fits the L4 fits the RTX 4090. So the L4 *leads*, and the RTX 4090 *follows*, and takes its results.

The two part for good once the leader fails, is told which model it is, or leaves something that the others can
see. A test may depend on earlier ones, so the follower then first runs those that it has left out.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ...model.cards import Card
from ...model.events import ModelShown, NoteKind
from ...model.evidence import Evidence
from ...model.results import Run
from ...model.targets import Target, Variation
from ..executor import Policy
from ..worker.modules import Stamp, stamp_of
from .messages import TestDetails, TestTask


@dataclass(frozen=True)
class LeftOut:
    """A run that a follower did not make, with all that the test's marks chose for it."""

    task: TestTask
    target: Target
    policy: Policy
    variation: Variation
    files_read: dict[str, Stamp | None]  # as the leader found them

    def may_have_failed_by_delay(self, details: TestDetails) -> bool:
        """Whether it failed on something that is no longer as it was in its time."""
        if details.failed_by_looking or details.failed_by_io or details.failed_by_clock:
            return True
        return any(stamp_of(path) != stamp for path, stamp in self.files_read.items())


class Siblings:
    """Says which of a session's stand-ins still follow another, and which tests each has left out."""

    def __init__(self, targets: Iterable[Target] = ()) -> None:
        cards = {target.label: target.card for target in targets if target.card and target.device.is_cuda}
        self._leaders: dict[str, str] = {}  # each one's label, by that of its follower
        self._left_out: dict[str, list[LeftOut]] = {}  # by the follower's label
        smallest_first = sorted(cards, key=lambda label: (cards[label].sms, _memory(cards[label])))
        for place, label in enumerate(smallest_first):
            smaller = [other for other in smallest_first[:place] if _covers(cards[other], cards[label])]
            if smaller:
                self._leaders[label] = smaller[0]

    def note_start(self, label: str, evidence: Evidence | None) -> None:
        """That target has collected the suite, whose modules may have asked about its card."""
        if not _is_blind_to_model(evidence):
            self._leaders = {
                follower: leader for follower, leader in self._leaders.items() if leader != label
            }

    def leaders_among(self, targets: Sequence[Target]) -> dict[str, str]:
        """The leader of each follower in a test on these targets. A test that only one of the two gets parts them."""
        labels = {target.label for target in targets}
        self._leaders = {
            follower: leader
            for follower, leader in self._leaders.items()
            if (follower in labels) == (leader in labels)
        }
        return {follower: leader for follower, leader in self._leaders.items() if follower in labels}

    def follow(
        self, follower: Target, task: TestTask, policy: Policy, runs: list[Run], details: TestDetails
    ) -> list[Run] | None:
        """The follower's runs of a test, given its leader's. Returns None if they part here."""
        leader = self._leaders[follower.label]
        if details.files.took_turn or details.files.written or not all(map(_holds_for_larger_cards, runs)):
            del self._leaders[follower.label]
            return None
        files_read = {path: stamp_of(path) for path in details.files.read}
        left_out = LeftOut(task, follower, policy, runs[0].variation, files_read)
        self._left_out.setdefault(follower.label, []).append(left_out)
        copies = [replace(run, seconds=0.0) for run in runs]
        remark = f"it was not run again, since it would repeat {leader}: the same code, and the same answers."
        return [*copies[:-1], copies[-1].with_remarks(remark)]

    def to_catch_up(self, label: str) -> list[LeftOut]:
        """The tests that a target has left out. It must run them before any other."""
        return self._left_out.pop(label, [])


def _memory(card: Card) -> float:
    return card.memory or math.inf


def _covers(small: Card, large: Card) -> bool:
    """Whether code that passes on `small` passes on `large`, unless it asks which of them it is on."""
    as_small = replace(large, name=small.name, title=small.title, sms=small.sms, memory=small.memory)
    return as_small == small and small.sms <= large.sms and _memory(small) <= _memory(large)


def _is_blind_to_model(evidence: Evidence | None) -> bool:
    """Whether a run is known to have been told nothing that differs between two cards of one arch."""
    if evidence is None or evidence.gap:
        return False
    return not (evidence.events_of(ModelShown) or evidence.notes_of(NoteKind.NO_MEMORY))


def _holds_for_larger_cards(run: Run) -> bool:
    return not run.failed and _is_blind_to_model(run.evidence)
