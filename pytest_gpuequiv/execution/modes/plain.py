"""The modes that run code as it was built: `native`, `default`, and the host's `baseline`."""

import functools
from pathlib import Path

import numpy as np

from ...hardware.archs import CPU
from ...model.devices import Device
from ...model.targets import Changes, Target
from .base import Mode


class Native(Mode):
    """Machine code only: cubins on a CUDA GPU, and the host's own SIMD code on `cpu`."""

    pattern = example = "native"
    rank = 1

    def applies_to(self, device: Device) -> bool:
        return device.is_cuda or device.arch == CPU

    is_usual_on = applies_to


class Default(Mode):
    """The driver chooses. It is the one mode of other vendors' GPUs."""

    pattern = example = "default"
    rank = 3

    def applies_to(self, device: Device) -> bool:
        return device.arch != CPU

    def is_usual_on(self, device: Device) -> bool:
        return device.arch != CPU and not device.is_cuda


class Baseline(Mode):
    """The host without NumPy's and PyTorch's SIMD dispatch."""

    pattern = example = "baseline"
    rank = 4

    def applies_to(self, device: Device) -> bool:
        return device.arch == CPU

    is_usual_on = applies_to

    def environment(self, target: Target, scratch: Path) -> Changes:
        return {
            "NPY_DISABLE_CPU_FEATURES": _simd_extensions(),
            "NPY_ENABLE_CPU_FEATURES": None,
            "ATEN_CPU_CAPABILITY": "default",
        }


@functools.cache
def _simd_extensions() -> str:
    return " ".join(np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", []))
