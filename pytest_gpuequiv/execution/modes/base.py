"""What a mode is."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from ...hardware.archs import Arch
from ...instruments.attempts import Attempts
from ...model.devices import Device
from ...model.evidence import Evidence
from ...model.results import Run
from ...model.targets import DISABLE_JIT, FORCE_JIT, Changes, Target, Variation

JIT_VARIABLES = (FORCE_JIT, DISABLE_JIT, "CUDA_FORCE_JIT", "CUDA_DISABLE_JIT")

_NOTHING_LAUNCHED = "nothing was JIT-compiled: it copied data but launched no kernel."
_NOTHING_COMPILED = (
    "nothing was JIT-compiled: every kernel reached the driver as a finished cubin (as from XLA or "
    "Numba), so this mode would only repeat native."
)


class Mode:
    """One way of running code on a device. `mode_named` makes one from a name, and it holds no other state.

    This class is itself a mode from the config file, which only changes the environment. To add a built-in
    mode, put a subclass in a module of this package, or write an instrument that is one.
    """

    pattern: ClassVar[str] = ""  # a regular expression for the names that mean this mode
    example: ClassVar[str] = ""  # one such name, for messages
    rank: ClassVar[int] = 0  # the order of the modes that run unasked: the first is the baseline
    # Its runs are likely to need a process for each of these, which may be started ahead of time.
    likely_variations: ClassVar[Sequence[Variation]] = ({},)

    def __init__(self, name: str) -> None:
        self.name = name

    def applies_to(self, device: Device) -> bool:
        """Whether it means anything on this device."""
        return True

    def is_usual_on(self, device: Device) -> bool:
        """Whether it runs when no mode is named."""
        return False

    def environment(self, target: Target, scratch: Path) -> Changes:
        """What it changes in the environment of a process. `scratch` is a folder that lasts for the session."""
        # Code in a warm JIT cache loads even with JIT disabled, so the two never share a cache.
        if target.jit is True:
            return {FORCE_JIT: "1", "CUDA_CACHE_PATH": str(scratch / "jit-cache")}
        if target.jit is False:
            return {DISABLE_JIT: "1", "CUDA_CACHE_PATH": str(scratch / "native-cache")}
        return {}

    def built_for(self, target: Target) -> Arch | None:
        """The arch that a `build` is made for, if that is not the device's own."""
        return None

    def refusal(self, arch: str, *, builds: bool) -> Run | None:
        """The run that says why it cannot be tried on that arch. `builds` says whether the job has a build."""
        return None

    def runs(self, attempts: Attempts) -> list[Run]:
        """Makes the target's runs. They end at the first that is not ok."""
        return attempts.repeated({})

    def lacks(self, target: Target, evidence: Evidence) -> str:
        """Why a run with this evidence did not exercise the mode; empty if it did, or may have."""
        if not target.jit or evidence.jit is not False:
            return ""
        if evidence.launches == 0:
            return _NOTHING_LAUNCHED
        return _NOTHING_COMPILED
