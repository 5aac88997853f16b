"""Lists the adapter of each framework."""

import sys

from .base import Framework
from .cupy.adapter import CuPy
from .jax.adapter import Jax
from .numba.adapter import Numba
from .numpy.adapter import NumPy
from .torch.adapter import Torch
from .triton.adapter import Triton

FRAMEWORKS = {adapter.name: adapter for adapter in (NumPy(), Torch(), Triton(), CuPy(), Jax(), Numba())}


def loaded() -> list[Framework]:
    """The adapters of the frameworks that this process has imported."""
    return [adapter for name, adapter in FRAMEWORKS.items() if sys.modules.get(name)]
