"""The modes in which the driver compiles PTX: `ptx`, and `ptx80` and the like."""

import os
from dataclasses import replace

from ...hardware.archs import Arch, cuda_arch
from ...model.devices import Device
from ...model.evidence import Evidence
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import OLDER_PTX, Target, Variation
from ..attempts import Attempts
from ..evidence.vendors import is_vendors
from .base import Mode

_WHOLE_PROCESS, _OWN_CODE = Variation(), Variation(own_ptx=True)
_NO_FILE = ""  # in the mode's memory: a run that compiled nothing, with no file to blame


class Ptx(Mode):
    """PTX only: for every library in the process, or where that cannot work, for the user's code alone.

    Its memory holds the vendors' files that have no PTX for this GPU, each with the error that showed it.
    """

    pattern = example = "ptx"
    rank = 2

    def applies_to(self, device: Device) -> bool:
        return device.is_cuda

    is_usual_on = applies_to

    def runs(self, attempts: Attempts) -> list[Run]:
        doomed, own = attempts.memory, None
        if doomed:
            own = attempts.unsettled(_OWN_CODE)
            libraries = _libraries(own)
            if libraries & doomed.keys() or not libraries:
                return _own_runs(attempts, own)
        whole = attempts.unsettled(_WHOLE_PROCESS)
        obstacles = _obstacles(whole)
        if not obstacles:
            return attempts.repeated(_WHOLE_PROCESS, whole)
        doomed |= obstacles
        return _own_runs(attempts, own or attempts.unsettled(_OWN_CODE))


def _libraries(run: Run) -> set[str]:
    """The files whose kernels it launched."""
    return {note.subject for note in (run.evidence or Evidence()).notes_of("library")}


def _obstacles(run: Run) -> dict[str, str]:
    """What kept a run of the whole process from testing PTX, if none of it is the user's doing."""
    evidence = run.evidence
    if evidence is None or evidence.gap or run.timed_out:
        return {}
    if evidence.load_errors and all(is_vendors(error.binary) for error in evidence.load_errors):
        return {error.binary: f"CUDA error {error.code}" for error in evidence.load_errors}
    if (
        evidence.launches
        and evidence.jit is False
        and not evidence.load_errors
        and run.status == RunStatus.OK
    ):
        return {_NO_FILE: ""}
    return {}


def _own_runs(attempts: Attempts, first: Run) -> list[Run]:
    runs = attempts.repeated(_OWN_CODE, first)
    compiled_nothing = first.status == RunStatus.OK and first.evidence and first.evidence.jit is False
    blamed = sorted(_libraries(first) & attempts.memory.keys())
    if compiled_nothing and blamed and not (first.evidence and first.evidence.load_errors):
        reason = (
            "nothing was JIT-compiled: it launched no kernel of your own that has PTX, and "
            f"{os.path.basename(blamed[0])} holds none for this GPU ({attempts.memory[blamed[0]]})."
        )
        runs[-1] = replace(runs[-1], reason=reason)
    return runs


class OlderPtx(Mode):
    """A build of PTX for an older arch: that arch's source path, on this GPU."""

    pattern, example = OLDER_PTX, "ptx80"
    rank = 5

    def applies_to(self, device: Device) -> bool:
        return device.is_cuda

    def built_for(self, target: Target) -> Arch | None:
        return self._arch

    @property
    def _arch(self) -> Arch | None:
        return cuda_arch(self.name.removeprefix("ptx"))

    def refusal(self, arch: str, *, builds: bool) -> Run | None:
        built, own = self._arch, cuda_arch(arch)
        if built and own and built.number > own.number:
            return Run(
                RunStatus.UNAVAILABLE, reason=f"PTX for compute_{built.number} is newer than this GPU."
            )
        if not builds:
            reason = f"mode {self.name} compiles for an older arch: it needs run_command(build=...)."
            return Run(RunStatus.ERROR, reason=reason)
        return None
