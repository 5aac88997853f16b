"""Knows whether this run's tensors may hold garbage, because the host left out a launch or a large product."""

from collections.abc import Callable

from ..model.events import NoteKind
from .inside import note, run_number

LARGEST_LAUNCH = 64 << 20  # bytes, in all of its tensors. A larger one is left out.


class Garbage:
    """There is one in a process. Garbage lasts until the run ends, or for as long as something keeps it."""

    def __init__(self) -> None:
        self.on_first: Callable[[], None] = lambda: None  # called when a run first has some
        self._run = -1
        self._why = ""
        self._kept: dict[object, str] = {}

    @property
    def why(self) -> str:
        """Such as "matmul is too large for the interpreter"; empty if there is no garbage."""
        return self._why if self._run == run_number() else ""

    def add(self, why: str) -> None:
        if self.why:
            return
        self._run, self._why = run_number(), why
        note(NoteKind.GARBAGE, "", why)
        self.on_first()

    def keep(self, holder: object) -> None:
        """Say that something which outlives this run, such as a shared fixture, may hold its garbage."""
        if self.why:
            self._kept[holder] = self.why

    def inherit(self, holders: list[object]) -> None:
        """Begin a run that uses these holders."""
        self._run = -1
        for holder in holders:
            if holder in self._kept:
                self.add(self._kept[holder])


garbage = Garbage()
