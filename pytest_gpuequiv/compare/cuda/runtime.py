"""Compiles the kernels in this folder, describes arrays to them, and keeps a little memory on each device."""

import ctypes
import functools
import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.arrays import Array, DeviceView
from ...hardware import driver, nvrtc

THREADS = 256  # of a block, as in operands.cuh
_MAX_AXES = 8  # as in operands.cuh
SCRATCH_BYTES = 20 << 20  # holds a size for each line of the largest grid that close.cu takes
_STORE_STEP = 4 << 20
_PINNED_BYTES = 4096
_SOON_COPIED = 64 << 10  # bytes, which take less time than a second copy of a few
_COMPARING_BLOCKS = 4096  # enough to fill a large GPU


class Unsupported(RuntimeError):
    """The kernels cannot read these arrays."""


DEVICE_ERRORS = (Unsupported, nvrtc.CompileError, driver.DriverError)


def first_line(error: Exception) -> str:
    """Why a kernel could not run, without the rest of a compiler's log."""
    return str(error).partition("\n")[0]


class Operand(ctypes.Structure):
    """An array as the kernels see it: innermost axis first, strides in elements."""

    _fields_ = (
        ("pointer", c_uint64),
        ("axes", c_int64),
        ("shape", c_int64 * _MAX_AXES),
        ("strides", c_int64 * _MAX_AXES),
    )

    @classmethod
    @functools.lru_cache
    def of(cls, pointer: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> "Operand":
        axes: list[list[int]] = []
        for length, stride in zip(reversed(shape), reversed(strides), strict=True):
            if axes and stride == axes[-1][0] * axes[-1][1]:
                axes[-1][0] *= length
            elif length > 1:
                axes.append([length, stride])
        if len(axes) > _MAX_AXES:
            raise Unsupported(f"an array has more than {_MAX_AXES} strided axes")
        operand = cls(pointer, len(axes) or 1)
        for axis, (length, stride) in enumerate(axes or [[1, 1]]):
            operand.shape[axis], operand.strides[axis] = length, stride
        return operand

    @property
    def contiguous(self) -> bool:
        return bool(self.axes == 1 and self.strides[0] == 1)


def operand_of(view: DeviceView) -> Operand:
    return Operand.of(view.pointer, view.shape, view.strides)


@functools.cache
def kernel_source(name: str) -> str:
    folder = Path(__file__).parent
    source = (folder / "operands.cuh").read_text() + (folder / name).read_text()
    return re.sub(r'#include "(.+)"', lambda header: (folder / header[1]).read_text(), source)


@functools.cache
def load(name: str, device: int, **macros: Any) -> driver.Module:
    """The kernels of one .cu file, compiled with these macros on first use."""
    options = tuple(f"-D{key}={value}" for key, value in macros.items())
    with driver.primary_context(device):
        return nvrtc.load_module(kernel_source(name), device, options)


class DeviceScratch:
    """Device memory, and a little pinned memory on the host, which kernels can write to as well.

    They are kept: allocating them takes longer than a comparison.
    """

    def __init__(self, device: int) -> None:
        pointer, host, self._context = c_uint64(), c_void_p(), c_void_p()
        with driver.primary_context(device):
            driver.call("cuMemAlloc_v2", byref(pointer), c_size_t(SCRATCH_BYTES))
            driver.call("cuMemAllocHost_v2", byref(host), c_size_t(_PINNED_BYTES))
            driver.call("cuDevicePrimaryCtxRetain", byref(self._context), device)  # the memory lives in it
        self.device, self.pointer, self.host = device, pointer.value, host.value or 0
        self.bytes = (ctypes.c_uint8 * _PINNED_BYTES).from_address(self.host)
        self._flags = (c_int * 2).from_address(self.host)
        self._store, self.store_bytes = c_uint64(), 0
        self.owner: object = None  # stands for what the store holds

    def __enter__(self) -> "DeviceScratch":
        with _lock:
            driver.call("cuCtxPushCurrent_v2", self._context)
            _lock.acquire()
        try:
            driver.synchronize()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        _lock.release()
        driver.pop_context()

    def lowered_flags(self) -> c_uint64:
        """The address of two ints of 0 in the pinned memory, which a kernel may set."""
        self._flags[:] = [0, 0]
        return c_uint64(self.host)

    def flags(self) -> list[int]:
        """Those two, once the kernels have ended."""
        driver.synchronize()
        return list(self._flags)

    def reserve(self, size: int) -> None:
        """Grow the store now, so that a full card is known while the host can still do the work."""
        if size > self.store_bytes:
            with self:
                self.store(size)

    def store(self, size: int = 0) -> int:
        """The address of more device memory, which grows to the largest size that is asked for."""
        if size > self.store_bytes:
            if self.store_bytes:
                driver.call("cuMemFree_v2", self._store)
            self.store_bytes, self.owner = 0, None
            # In few steps, since freeing and allocating can take as long as a hundred comparisons.
            size = -(-size // _STORE_STEP) * _STORE_STEP
            driver.call("cuMemAlloc_v2", byref(self._store), c_size_t(size))
            self.store_bytes = size
        return self._store.value


def clear(pointer: int, size: int) -> None:
    driver.call("cuMemsetD8_v2", c_uint64(pointer), 0, c_size_t(size))


def fetch(pointer: int, count: int, dtype: Any) -> Array:
    """An array from the current context's memory."""
    result = np.empty(count, dtype)
    if count:
        driver.copy_to_host(result.ctypes.data, pointer, result.nbytes)
    return result


_lock = threading.RLock()
_scratches: dict[int, DeviceScratch] = {}


def using(device: int) -> DeviceScratch:
    """Entered, it is this thread's alone, its context is current, and every stream has finished writing."""
    with _lock:
        if device not in _scratches:
            _scratches[device] = DeviceScratch(device)
        return _scratches[device]


@contextmanager
def zeroed(device: int, size: int) -> Iterator[int]:
    """`using`, with the address of `size` bytes of zeros: the scratch memory, if they fit there."""
    with using(device) as scratch:
        if size <= SCRATCH_BYTES:
            clear(scratch.pointer, size)
            yield scratch.pointer
        else:
            with driver.allocation(size) as pointer:
                yield pointer


def read_device(view: DeviceView, start: int, stop: int) -> Array:
    """Elements `start:stop` in C order, without any kernel of the array's framework."""
    return read_stretches(view, [start], stop - start)


def read_stretches(view: DeviceView, starts: Sequence[int], length: int) -> Array:
    """`length` elements from each start, one after another.

    Where processes share the GPU, each wait for a kernel takes a millisecond, and a plain copy far less.
    """
    operand, device = operand_of(view), common_device(view)
    result, size = np.empty(len(starts) * length, view.dtype), view.dtype.itemsize
    if not operand.contiguous and result.nbytes > SCRATCH_BYTES:
        raise Unsupported("too long a stretch of a strided array")
    with using(device) as scratch:
        if operand.contiguous and len(starts) > 1 and (end := max(starts) + length) * size <= _SOON_COPIED:
            whole = fetch(view.pointer, end, view.dtype)
            return np.concatenate([whole[start : start + length] for start in starts])
        for place, start in enumerate(starts):
            offset = place * length * size
            if operand.contiguous:
                driver.copy_to_host(result.ctypes.data + offset, view.pointer + start * size, length * size)
            else:
                arguments = c_int(size), c_int64(start), c_int64(length), c_uint64(scratch.pointer + offset)
                blocks = math.ceil(length / THREADS)
                load("bytes.cu", device).launch("gpuequiv_gather", [blocks], [THREADS], operand, *arguments)
        if not operand.contiguous:
            driver.copy_to_host(result.ctypes.data, scratch.pointer, result.nbytes)
    return result


def common_device(*views: DeviceView) -> int:
    devices = {driver.device_of(view.pointer) if view.device is None else view.device for view in views}
    if len(devices) != 1:
        raise Unsupported("the arrays are on different devices")
    return devices.pop()


def same_on_device(first: DeviceView, second: DeviceView) -> bool:
    """Whether a kernel found two arrays of one shape and dtype equal. False if it could not look."""
    count, size = math.prod(first.shape), first.dtype.itemsize
    # The axes in the order in which they lie in memory.
    axes = sorted(range(len(first.shape)), key=first.strides.__getitem__, reverse=True)
    try:
        device, shape = common_device(first, second), tuple(first.shape[axis] for axis in axes)
        operands = [
            Operand.of(view.pointer, shape, tuple(view.strides[axis] for axis in axes))
            for view in (first, second)
        ]
        if count * size % 8 == 0 and all(each.contiguous and each.pointer % 8 == 0 for each in operands):
            count, size = count * size // 8, 8
        if size > 8 or first.pointer % size or second.pointer % size:
            return False
        with using(device) as scratch:
            blocks = min(math.ceil(count / THREADS), _COMPARING_BLOCKS)
            arguments = *operands, c_int(size), c_int64(count), scratch.lowered_flags()
            load("bytes.cu", device).launch("gpuequiv_differs", [blocks], [THREADS], *arguments)
            return not scratch.flags()[0]
    except DEVICE_ERRORS:
        return False
