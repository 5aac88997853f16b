"""How Numba's objects and state reach a worker."""

from ..base import Framework


class Numba(Framework):
    name = "numba"
    packages = ("numba",)
