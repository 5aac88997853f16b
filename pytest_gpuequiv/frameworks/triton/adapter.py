"""How Triton's objects and state reach a worker."""

from typing import ClassVar

from ..base import Framework


class Triton(Framework):
    name = "triton"
    packages = ("triton",)
    comparisons: ClassVar = {"triton.testing": ("assert_close",)}
