"""Makes the runs of one job on one target. Its mode decides which runs there are."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..model.results import Run
from ..model.states import OUT_OF_MEMORY, RunStatus
from ..model.targets import Target, Variation

LOOKS_LIKE_A_RACE = "Another run on this target passed, which looks like a race: try --gpuequiv-modes=races."


@dataclass
class Attempts:
    """The executor makes one for each target of a call, and hands it to the target's mode."""

    target: Target
    repeats: int
    unsettled: Callable[[Variation], Run]  # makes one run, whose evidence has not yet been held against it
    settle: Callable[[Run, bool], Run]  # the flag says whether this is a first run
    agree: Callable[[Any, Any], bool]  # whether two outputs are the same but for rounding
    memory: dict[str, str]  # what the mode has learnt of such jobs on this device. It lasts for the session.
    # Runs that no mode acted on, for the next mode to start from.
    plain: list[Run] = field(default_factory=list)

    def once(self, variation: Variation) -> Run:
        return self.settle(self.unsettled(variation), True)

    def are_alike(self, one: Run, other: Run) -> bool:
        """Whether both runs are ok, and their outputs agree."""
        return one.status == other.status == RunStatus.OK and self.agree(one.output, other.output)

    def repeated(self, variation: Variation, first: Run | None = None) -> list[Run]:
        """Every repeat, up to the first that is not ok. `first` is an unsettled run that was made already."""
        runs = [self.settle(first or self.unsettled(variation), True)]
        while len(runs) < self.repeats and runs[-1].status == RunStatus.OK:
            runs.append(self.settle(self.unsettled(variation), False))
        if len(runs) > 1 and runs[-1].failed and self.target.device.is_cuda:
            runs[-1] = suspected_of_a_race(runs[-1])
        return runs


def may_be_a_race(run: Run) -> bool:
    """Whether it failed in a way that a race can explain. Memory runs out when other processes take it."""
    return run.failed and not OUT_OF_MEMORY.search(run.reason)


def suspected_of_a_race(run: Run) -> Run:
    """The run, given that another on its target passed."""
    return run.with_remarks(LOOKS_LIKE_A_RACE) if may_be_a_race(run) else run
