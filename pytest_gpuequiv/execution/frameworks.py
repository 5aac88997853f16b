"""A worker's housekeeping in PyTorch, CuPy and JAX. It touches only those that the user's code imported."""

import gc
import importlib.abc
import importlib.machinery
import importlib.util
import os
import random
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

_IDLE_BYTES = 64 << 20  # of cached GPU memory that an idle worker may keep
_LIBRARIES = ("numpy", "torch", "triton", "cupy", "jax")


class Seeder(importlib.abc.MetaPathFinder):
    """Seeds the global generators before a call; and PyTorch's on import, if the call is the first to."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._seed = 0
        self._looking = False
        sys.meta_path.insert(0, self)

    def seed(self, seed: int) -> None:
        self._seed = seed
        random.seed(seed)
        np.random.seed(seed)
        # CuPy reads this when it next makes a generator. Seeding one now would open the GPU.
        os.environ["CUPY_SEED"] = str(seed)
        if cupy := sys.modules.get("cupy"):
            cupy.random.reset_states()
        if torch := sys.modules.get("torch"):
            self._seed_torch(torch)

    def _seed_torch(self, torch: Any) -> None:
        torch.default_generator.manual_seed(self._seed)
        if self._on_gpu:
            torch.cuda.manual_seed_all(self._seed)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self._looking:
            return None
        self._looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._looking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: types.ModuleType) -> None:
                execute(module)
                self._seed_torch(module)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


def _torch_on_gpu() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def drew_gpu_random() -> bool:
    """Whether a GPU's global generator was drawn from since it was seeded."""
    torch = _torch_on_gpu()
    if torch and any(generator.get_offset() for generator in torch.cuda.default_generators):
        return True
    return bool(getattr(sys.modules.get("cupy.random._generator"), "_random_states", None))


def synchronize() -> None:
    """Wait for PyTorch's work on another vendor's GPU."""
    if torch := _torch_on_gpu():
        torch.cuda.synchronize()


def release_memory(devices: int) -> None:
    """Give cached GPU memory back, so that the next target can use the card."""
    torch = _torch_on_gpu()
    if torch and any(torch.cuda.memory_reserved(device) > _IDLE_BYTES for device in range(devices)):
        if torch.cuda.memory_allocated() > _IDLE_BYTES:
            gc.collect()
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        pool = cupy.get_default_memory_pool()
        if pool.used_bytes() > _IDLE_BYTES:
            gc.collect()
        if pool.total_bytes() > _IDLE_BYTES:
            pool.free_all_blocks()


def library_versions() -> dict[str, str]:
    versions = {
        name: str(getattr(sys.modules[name], "__version__", "")) for name in _LIBRARIES if name in sys.modules
    }
    if toolkit := getattr(sys.modules.get("torch.version"), "cuda", None):
        versions["torch CUDA"] = str(toolkit)
    return versions
