"""What an instrument is."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ..model.devices import Device
from ..model.results import Run, TargetRuns
from ..model.targets import Changes, InstrumentSettings, Target, Variation
from .attempts import Attempts


@dataclass(frozen=True)
class NextRun:
    """The run that is about to be made."""

    target: Target
    number: int  # no other run of this call on that device has it, and the first target's first run has 0
    leads: (
        bool  # whether that is the call's first device, and no other machine's runs will be compared with it
    )


class Instrument:
    """Changes or observes how code runs inside a child process. Poison and stand-ins are instruments.

    An instrument is a subclass of this in one Python file, and at most one C file of the same name beside it.
    A larger one is a package of its name, with any number of both.
    Defining the class is all that registers it. Its methods run in the parent. In the child, its C hooks see each
    load, allocation and launch (see probe/native/probe.h), and its `patches` change the frameworks.

    Poison is an example. `before_run` gives each run a pattern, as the setting `poison.pattern`. poison.c reads
    that setting, and fills each allocation. If an output then differs, `explain_difference` looks for the pattern.
    """

    name: ClassVar[str]
    # A mode gets a target of its own when it is named, and adds its runs to each stand-in's. It is then on for
    # all of that stand-in's runs, which share a process, so it should act only on the settings that `runs` gives.
    is_mode: ClassVar[bool] = False
    # Its first run also serves as a stand-in's plain run.
    starts_plain: ClassVar[bool] = False
    # It is on wherever the probe is, without being asked for.
    is_default: ClassVar[bool] = False
    # It also acts on the host, where that stands in for a card.
    needs_no_gpu: ClassVar[bool] = False
    # Each is a module, and the "module:function" that a child calls once the user's code has imported it.
    patches: ClassVar[Sequence[tuple[str, str]]] = ()

    def applies_to(self, device: Device) -> bool:
        """Whether it can do anything on this device."""
        return device.is_cuda

    def is_asked_for(self, target: Target, variation: Variation) -> bool:
        return self.name in (target.mode, *target.extra_modes, *variation)

    def settings(self, target: Target) -> InstrumentSettings:
        """Those that last as long as the process. Runs with other ones get another process."""
        return {}

    def environment(self, target: Target, inherited: Mapping[str, str], scratch: Path) -> Changes:
        """What it changes in the environment, for other programs to read. `scratch` lasts for the session."""
        return {}

    def before_run(self, run: NextRun) -> InstrumentSettings:
        """Settings for one run, beside those that `runs` gave it."""
        return {}

    def runs(self, attempts: Attempts) -> list[Run]:
        """Makes its runs on one target. They end at the first that is not ok."""
        return attempts.repeated({self.name: {}})

    def lacks(self, runs: Sequence[Run]) -> str:
        """Why these runs, which are all ok, gave the mode nothing to act on; empty if they did."""
        return ""

    def explain(self, run: Run, target: Target) -> Run:
        """The run as its events show it to be. Giving it another status or reason is the last word on it."""
        return run

    def explain_difference(
        self, result: TargetRuns, failed: Collection[int], baselines: Sequence[TargetRuns]
    ) -> str:
        """A likely cause, for a target whose runs at the indices `failed` differ from the baselines'."""
        return ""

    def explain_operands(self, operands: Sequence[Any]) -> str:
        """A likely cause, from the arrays of a comparison that a wrapped test failed. This runs in the child."""
        return ""

    @property
    def c_files(self) -> list[Path]:
        """Its C sources and headers."""
        path = Path(inspect.getfile(type(self)))
        if path.parent.name == self.name:
            return sorted(path.parent.glob("*.[ch]"))
        return list(path.parent.glob(f"{path.stem}.c"))
