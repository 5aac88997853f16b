"""How JAX's objects and state reach a worker."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...formats.arrays import framework_of, from_numpy, to_numpy
from ..base import Framework, FrameworkSetting, Recipe
from ..numpy.adapter import Memory, as_numpy

# JAX would otherwise take most of the card, and keep it while idle.
_MEMORY = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}
_OPTIONS = ("jax_enable_x64", "jax_default_matmul_precision")


class Jax(Framework):
    name = "jax"
    packages = ("jax", "jaxlib")

    def environment(self, inherited: Mapping[str, str], *, on_gpu: bool) -> Mapping[str, str]:
        if not on_gpu:
            return {"JAX_PLATFORMS": "cpu"}
        return {name: inherited.get(name, value) for name, value in _MEMORY.items()}

    def reduce(self, value: Any, *, is_argument: bool) -> Recipe | None:
        if framework_of(value) != "jax" or not isinstance(value.dtype, np.dtype):  # a PRNG key pickles itself
            return None
        if not is_argument:
            return as_numpy(value)
        return _array, (Memory(to_numpy(value), keep_gaps=True),)

    def settings(self) -> dict[str, FrameworkSetting]:
        config = self.module.config
        return {
            name: FrameworkSetting(
                functools.partial(getattr, config, name), functools.partial(config.update, name)
            )
            for name in _OPTIONS
        }


def _array(memory: Memory) -> Any:
    return from_numpy(memory.array(), "jax")
