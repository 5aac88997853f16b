"""An array of any framework as plain memory, which can be read and written without that framework."""

import ctypes
import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np

from ..formats.arrays import Array, dtype_named
from ..hardware import driver

ON_HOST = -1


class Buffer(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Where an array lies. `strides` are in elements, and `device` is a GPU's index or `ON_HOST`."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str  # empty for a pointer of which nothing else is known
    itemsize: int
    device: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """The address of its lowest byte, and the one past its highest."""
        low, high = _reach(self.shape, self.strides)
        return self.address + low * self.itemsize, self.address + (high + 1) * self.itemsize

    @property
    def span_bytes(self) -> int:
        start, stop = self.span
        return stop - start

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return _numpy_dtype(self.dtype, self.itemsize)

    def elements(self, span: Array) -> Array:
        """The array, as a view of the bytes of its span."""
        strides = [stride * self.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.numpy_dtype, span, self.address - self.span[0], strides)

    def read(self) -> Array:
        """The bytes of its span. On the host they are not a copy."""
        start, stop = self.span
        if self.device == ON_HOST:
            return np.frombuffer(memoryview((ctypes.c_char * (stop - start)).from_address(start)), np.uint8)
        span = np.empty(stop - start, np.uint8)
        with on_device(self.device):
            driver.copy_to_host(span.ctypes.data, start, span.size)
        return span

    def write(self, span: Array) -> None:
        """Store the bytes that `read` gave, after a change to them."""
        if self.device != ON_HOST:
            with on_device(self.device):
                driver.copy_to_device(self.span[0], span.ctypes.data, span.size)
                driver.synchronize()


@functools.lru_cache(maxsize=4096)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    steps = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0)


@functools.cache
def _numpy_dtype(name: str, itemsize: int) -> np.dtype[Any]:
    """A type that NumPy lacks, such as a packed pair of float4, counts as its bits."""
    try:
        return dtype_named(name)
    except TypeError:
        return np.dtype(f"u{itemsize}")


def unwritten_bits(pattern: int, itemsize: int) -> int | None:
    """The bits of an element that still holds the 16-bit `pattern` of fresh memory.

    None if they cannot be told from a true value, as one byte cannot.
    """
    if not pattern or itemsize not in (2, 4, 8):
        return None
    return int.from_bytes(pattern.to_bytes(2, "little") * (itemsize // 2), "little")


def unwritten(array: Array, pattern: int) -> Array:
    """Which elements still hold the pattern of fresh memory."""
    bits = unwritten_bits(pattern, array.itemsize)
    if bits is None:
        return np.zeros(array.shape, bool)
    return np.asarray(array.view(f"u{array.itemsize}") == bits)


@functools.cache
def _context(device: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    driver.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """As `driver.primary_context`, in half the calls: the context is kept for the life of the process."""
    driver.call("cuCtxPushCurrent_v2", _context(device))
    try:
        yield
    finally:
        driver.call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
