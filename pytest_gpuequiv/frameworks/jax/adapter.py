"""How JAX's objects and state reach a worker."""

import functools
from typing import Any

import numpy as np

from ...formats.arrays import framework_of, from_numpy, to_numpy
from ..base import Framework, Recipe, Setting
from ..numpy.adapter import Memory, as_numpy

_OPTIONS = ("jax_enable_x64", "jax_default_matmul_precision")


class Jax(Framework):
    name = "jax"
    packages = ("jax", "jaxlib")

    def reduce(self, value: Any, *, is_argument: bool) -> Recipe | None:
        if framework_of(value) != "jax" or not isinstance(value.dtype, np.dtype):  # a PRNG key pickles itself
            return None
        if not is_argument:
            return as_numpy(value)
        return _array, (Memory(to_numpy(value), keep_gaps=True),)

    def settings(self) -> dict[str, Setting]:
        config = self.module.config
        return {
            name: Setting(functools.partial(getattr, config, name), functools.partial(config.update, name))
            for name in _OPTIONS
        }


def _array(memory: Memory) -> Any:
    return from_numpy(memory.array(), "jax")
