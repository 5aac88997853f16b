"""Traces every launch of a run, so that a failure can be located. The package `tracing` does the work."""

from ..model.devices import Device
from .base import Instrument

_FRAMEWORKS = "pytest_gpuequiv.frameworks"


class Trace(Instrument):
    """A run's settings are the `folder` for its trace, the `pattern` of its fresh memory, and whether it `waits`."""

    name = "trace"
    patches = (
        ("ctypes", "pytest_gpuequiv.tracing.native:install"),  # that is, at once
        ("torch", f"{_FRAMEWORKS}.torch.trace:install"),
        ("torch._inductor.runtime.triton_heuristics", f"{_FRAMEWORKS}.torch.trace:trace_inductor"),
        ("triton", f"{_FRAMEWORKS}.triton.trace:install"),
        ("cupy", f"{_FRAMEWORKS}.cupy.trace:install"),
    )

    def applies_to(self, device: Device) -> bool:
        return device.is_cuda or device.platform is None
