"""How Triton's objects and state reach a worker."""

from ..base import Framework


class Triton(Framework):
    name = "triton"
    packages = ("triton",)
