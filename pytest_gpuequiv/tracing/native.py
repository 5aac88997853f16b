"""Traces the launches that no framework's patch sees: those of CUDA C++, CuPy and the like.

instruments/trace.c calls in before and after each. Such a launch has only bytes for arguments. Each word of them that
points into an array of PyTorch's or CuPy's stands for that whole array.
"""

import bisect
import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ..hardware import driver
from ..hardware.binaries.names import plain_name
from ..probe.inside import library
from . import hooks
from .buffers import Buffer
from .tracer import active

_LEAST_ADDRESS = 1 << 32  # smaller words are taken to be numbers
_LARGEST_PLAIN_INTEGER = 1 << 24  # a larger word of four bytes is more likely a float


class _DriverLaunch(ctypes.Structure):
    """The start of `Launch` in probe.h."""

    _fields_ = (
        ("call", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("kernel", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
    )


class KnownArrays:
    """The live arrays of the frameworks, by address."""

    def __init__(self) -> None:
        self.before_search: list[Callable[[], None]] = []  # for a framework that adds its arrays late
        self._starts: list[int] = []
        self._arrays: dict[int, tuple[Buffer, Callable[[], Any]]] = {}

    def add(self, buffer: Buffer, owner: Callable[[], Any]) -> None:
        """`owner` is a weak reference, which dies when the memory is given back."""
        start = buffer.span[0]
        if start not in self._arrays:
            bisect.insort(self._starts, start)
        self._arrays[start] = buffer, owner

    def holding(self, address: int) -> Buffer | None:
        for catch_up in self.before_search:
            catch_up()
        for index in reversed(range(bisect.bisect_right(self._starts, address))):
            buffer, owner = self._arrays[self._starts[index]]
            if owner() is not None:
                return buffer if address < buffer.span[1] else None
            del self._arrays[self._starts.pop(index)]
        return None


known_arrays = KnownArrays()


class _Pending(threading.local):
    end: Callable[[], None] | None = None  # of the launch that this thread is making


_pending = _Pending()


def install() -> None:
    probe = library()
    if probe is not None:
        probe.gpuequiv_trace_listen(before_launch, after_launch)


def _before(pointer: Any, parameters: Any, stream: int | None) -> None:
    tracer, launch = active(), pointer.contents
    site = tracer and tracer.site(plain_name(launch.name.decode(errors="replace")))
    if not (tracer and site):
        return
    facts = {"grid": str(tuple(launch.grid)), "block": str(tuple(launch.block))}
    facts["dynamic shared memory"] = str(launch.shared)
    arrays: dict[str, Buffer] = {}
    with hooks.own_calls():
        device = driver.read_int("cuCtxGetDevice")
        for index, size in enumerate(_parameter_sizes(launch.function) if parameters else ()):
            data = ctypes.string_at(parameters[index], size)
            found = list(dict.fromkeys(_arrays_in(data, device)))
            for count, buffer in enumerate(found):
                arrays[f"argument {index + 1}" + (f".{count + 1}" if count else "")] = buffer
            if size <= 8 and not found:
                facts[f"argument {index + 1}"] = _number(data)
    begun = tracer.begin(site, arrays.copy, device, on_default_stream=not stream)
    if begun:
        _pending.end = functools.partial(tracer.end, begun, arrays.copy, facts.copy)
        hooks.mute(-1)  # or nothing would tell of its end


def _after() -> None:
    end, _pending.end = _pending.end, None
    if end:
        hooks.mute(1)
        end()


# They are kept here, since C holds no reference.
before_launch = ctypes.CFUNCTYPE(
    None, ctypes.POINTER(_DriverLaunch), ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p
)(_before)
after_launch = ctypes.CFUNCTYPE(None)(_after)


@functools.cache
def _parameter_sizes(handle: int) -> list[int]:
    """The handle may be a function's or a kernel's. Drivers before CUDA 12.4 cannot say."""
    sizes: list[int] = []
    offset, size = ctypes.c_size_t(), ctypes.c_size_t()
    for query in ("cuKernelGetParamInfo", "cuFuncGetParamInfo"):
        with suppress(driver.DriverError, AttributeError):
            while True:
                index = ctypes.c_size_t(len(sizes))
                driver.call(query, ctypes.c_void_p(handle), index, ctypes.byref(offset), ctypes.byref(size))
                sizes.append(size.value)
        if sizes:
            break
    return sizes


def _arrays_in(data: bytes, device: int) -> Iterator[Buffer]:
    for (word,) in struct.iter_unpack("Q", data[: len(data) // 8 * 8]):
        if word < _LEAST_ADDRESS:
            continue
        buffer = known_arrays.holding(word)
        if buffer:
            yield buffer
            continue
        with suppress(driver.DriverError):
            driver.device_of(word)
            yield Buffer(word, (), (), "", 1, device)


def _number(data: bytes) -> str:
    """A scalar argument, whose type can only be guessed."""
    value = int.from_bytes(data, "little", signed=True)
    if len(data) == 4 and abs(value) > _LARGEST_PLAIN_INTEGER:
        return f"{struct.unpack('f', data)[0]:.7g}"
    if len(data) == 8 and abs(value) > 1 << 52:
        return f"{struct.unpack('d', data)[0]:.15g}"
    return str(value)
