"""The host stands in for a card. It gives the frameworks a device to find, which `StandIn` then poses with."""

import functools
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..cache import cache_folder
from ..hardware.archs import CPU
from ..model.devices import Device
from ..model.events import Cause, NoteKind
from ..model.kernels import CardKernel, Reach
from ..model.results import Run
from ..model.states import RunStatus
from ..model.targets import Changes, InstrumentSettings, Target, Variation
from .base import Instrument
from .poison import NAN

_FRAMEWORKS = "pytest_gpuequiv.frameworks"
_CACHE_BYTES = 1 << 30
NO_GPU = "there is no GPU: the host stood in"
NEW_PROCESS = "new_process"  # the setting of a run that must see nothing of earlier ones
_INSPECT = "`gpuequiv inspect` checks which cards a binary has code for, with no GPU."
# How CUDA, PyTorch, CuPy, JAX, Numba and extensions say that they found no GPU, or were given the host's tensors.
_LACKS_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|0 active drivers|libcuda\.so|CUDA_HOME|dummy base class"
    r"|driver version is insufficient|no CUDA-capable device|CUDA_ERROR_NO_DEVICE|CudaSupportError|NVML"
    r"|Cannot initialize CUDA|Unknown backend|only interpret mode is supported|from the '(CPU|CUDA)' backend"
    r"|not implemented for '|(be|expected|on) (an? |the )?(CUDA|GPU) (tensor|device)"
    r"|must be on (CUDA|GPU)|is_cuda\(\)",
    re.IGNORECASE,
)


class NoGpu(Instrument):
    """It is on in a host's target that has a card. A run's settings are those of `host_variation`."""

    name = "no_gpu"  # instruments patch in the order of their names, and this must come before `stand_in`
    patches = (
        ("ctypes", f"{_FRAMEWORKS}.host_nvml:install"),
        ("torch", f"{_FRAMEWORKS}.torch.host_cuda:install"),
        ("triton", f"{_FRAMEWORKS}.triton.entry:drive_without_gpu"),
    )

    def applies_to(self, device: Device) -> bool:
        return device.arch == CPU

    def is_asked_for(self, target: Target, variation: Variation) -> bool:
        return target.card is not None

    def environment(self, target: Target, inherited: Mapping[str, str], scratch: Path) -> Changes:
        return {"TRITON_INTERPRET": None}

    def explain(self, run: Run, target: Target) -> Run:
        if target.arch != CPU or target.card is None or run.evidence is None:
            return run
        run = _with_garbage_noted(replace(run, evidence=replace(run.evidence, gap=NO_GPU)))
        if lacks_gpu(run) and not _is_the_tests_own(run):
            return _unavailable(run, f"it needs a real GPU ({run.reason.rstrip('.')}). {_INSPECT}")
        others = [name for name in ("CuPy", "JAX") if name.lower() in run.libraries]
        if others and not needs_cuda(run):
            return _unavailable(run, f"{others[0]} needs a real GPU to stand in for another.")
        return run


def garbage_in(run: Run) -> str:
    """Why some of the run's tensors were never computed; empty if they all were."""
    notes = run.notes_of(NoteKind.GARBAGE)
    return notes[0].text if notes else ""


def needs_new_process(variation: Variation) -> bool:
    return NEW_PROCESS in variation.get(NoGpu.name, {})


def needs_cuda(run: Run) -> bool:
    """Whether a stand-in's run used its device."""
    return bool(run.notes_of(NoteKind.NEEDS_CUDA, NoteKind.ASKED))


def lacks_gpu(run: Run) -> bool:
    """Whether a run on the host failed for want of a GPU."""
    return run.status == RunStatus.ERROR and bool(_LACKS_GPU.search(run.reason))


def _is_the_tests_own(run: Run) -> bool:
    """Whether a stand-in's failure only mentions a GPU. Python code sees one there, so its assertions are real."""
    is_assertion = run.reason.startswith("AssertionError") and "not compiled with CUDA" not in run.reason
    return is_assertion or bool(run.events_of(Cause))


def _unavailable(run: Run, reason: str) -> Run:
    return replace(run, status=RunStatus.UNAVAILABLE, reason=reason, output=None, skipped=True)


def _with_garbage_noted(run: Run) -> Run:
    """Once comparisons are off, nothing has checked the kernels that did run. They count as compiled."""
    why = garbage_in(run)
    if not (why and run.evidence):
        return run
    events = list(run.evidence.events)
    names = {kernel.name for kernel in run.evidence.events_of(CardKernel)}
    if len(names) == 1:  # several share one reason, which must then name the kernel that was left out
        why = re.sub(f"^{re.escape(names.pop())} ", "it ", why)
    for index, event in enumerate(events):
        if isinstance(event, CardKernel) and event.reach in (Reach.RAN, Reach.COMPILED):
            events[index] = replace(event, reach=Reach.COMPILED, why=why)
    if not run.evidence.events_of(CardKernel):
        events.append(CardKernel("PyTorch's operators", "", Reach.UNTRIED, why))
    return replace(run, evidence=replace(run.evidence, events=tuple(events)))


def host_variation(scratch: Path, seconds: float, defaults: Collection[str]) -> Variation:
    """The settings of each run. Every card gets one poison, so that their launches can share the cache."""
    variation: dict[str, InstrumentSettings] = {}
    variation["no_gpu"] = {"seconds": str(seconds), "cache": str(_interpreter_cache(scratch))}
    if "poison" in defaults:
        variation["poison"] = {"pattern": NAN}
    return variation


@functools.cache
def _interpreter_cache(scratch: Path) -> Path:
    """The folder of what launches wrote. The entries that have been unused the longest are dropped to make room."""
    folder = cache_folder(scratch) / "interpreted"
    with suppress(OSError):  # it is not there yet, or another session is doing the same
        total = 0
        for path in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True):
            total += path.stat().st_size
            if total > _CACHE_BYTES:
                path.unlink()
    return folder
