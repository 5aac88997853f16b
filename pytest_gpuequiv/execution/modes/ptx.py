"""The modes in which the driver compiles PTX: `ptx`, and `ptx80` and the like."""

from ...hardware.archs import Arch, cuda_arch
from ...instruments.attempts import Attempts
from ...instruments.own_ptx import OWN_CODE, OwnPtx
from ...model.devices import Device
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import OLDER_PTX, Target
from .base import Mode


class Ptx(Mode):
    """PTX only: for every library in the process, or where that cannot work, for the user's code alone."""

    pattern = example = "ptx"
    rank = 2
    likely_variations = ({}, OWN_CODE)

    def applies_to(self, device: Device) -> bool:
        return device.is_cuda

    is_usual_on = applies_to

    def runs(self, attempts: Attempts) -> list[Run]:
        return OwnPtx().runs(attempts)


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
