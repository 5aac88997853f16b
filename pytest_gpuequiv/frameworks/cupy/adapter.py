"""How CuPy's objects and state reach a worker."""

import gc
import os
import sys
from typing import Any, ClassVar

import numpy as np

from ...formats.arrays import Array, framework_of, from_numpy, to_numpy
from ..base import Framework, Recipe
from ..numpy.adapter import GAP_LIMIT, GPU_ALIGNMENT, Memory, as_numpy, target_has_gpu


class CuPy(Framework):
    name = "cupy"
    packages = ("cupy",)
    comparisons: ClassVar = {
        "cupy": ("allclose", "isclose"),
        "cupy.testing": ("assert_allclose", "assert_array_almost_equal"),
    }

    def reduce(self, value: Any, *, is_argument: bool) -> Recipe | None:
        if framework_of(value) != "cupy":
            return None
        if not is_argument:
            return as_numpy(value)
        misalignment = value.data.ptr % GPU_ALIGNMENT
        return _array, (Memory(self._on_host(value), keep_gaps=True, misalignment=misalignment),)

    def _on_host(self, value: Any) -> Array:
        """A copy with the same strides, where they allow it."""
        reaches = [(size - 1) * step for size, step in zip(value.shape, value.strides, strict=True)]
        span = value.itemsize + sum(reaches)
        if not value.size or min(value.strides, default=0) < 0 or span > value.nbytes + GAP_LIMIT:
            return to_numpy(value)
        flat = self.module.ndarray((span // value.itemsize,), value.dtype, value.data).get()
        return np.ndarray(value.shape, value.dtype, flat, 0, value.strides)

    def stays_in_process(self, value: Any) -> bool:
        return super().stays_in_process(value) or isinstance(value, self.module.RawModule)

    def seed(self, seed: int, *, on_gpu: bool) -> None:
        os.environ["CUPY_SEED"] = str(seed)  # read when it next makes a generator
        self.module.random.reset_states()

    def drew_gpu_random(self) -> bool:
        return bool(getattr(sys.modules.get("cupy.random._generator"), "_random_states", None))

    def release_memory(self, idle_bytes: int) -> None:
        pool = self.module.get_default_memory_pool()
        if pool.used_bytes() > idle_bytes:
            gc.collect()
        if pool.total_bytes() > idle_bytes:
            pool.free_all_blocks()

    def can_read(self, array: Any) -> bool:
        return not self.module.cuda.get_current_stream().is_capturing()


def _array(memory: Memory) -> Any:
    if not target_has_gpu():
        return memory.array()
    flat = from_numpy(memory.flat(), "cupy", gpu=True)
    return type(flat)(memory.shape, memory.dtype, flat.data + memory.padding * flat.itemsize, memory.strides)
