"""The CUDA driver API, through ctypes. Calling it starts CUDA, so pytest's own process does not."""

import ctypes
import functools
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

SM_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76  # CUdevice_attribute
_POINTER_DEVICE = 9  # CUpointer_attribute
_NOT_INITIALIZED = 3  # a CUresult
_NO_DRIVER = 35  # the CUresult for a driver that is absent or too old


class DriverError(RuntimeError):
    """A driver call failed. `code` is its CUresult."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DriverError(f"no CUDA driver: {error}", _NO_DRIVER) from None


@functools.cache
def _own_calls() -> Callable[[int], object]:
    """The function that tells the probe of our own calls, if the probe is in this process."""
    with suppress(KeyError, OSError, AttributeError):
        return ctypes.CDLL(os.environ["GPUEQUIV_PROBE"], os.RTLD_NOLOAD).gpuequiv_own_calls
    return lambda change: None


@contextmanager
def unwatched() -> Iterator[None]:
    """Keeps this thread's calls from the probe, so that they are not evidence, and a stand-in answers truly."""
    _own_calls()(1)
    try:
        yield
    finally:
        _own_calls()(-1)


def call(function: str, *arguments: Any) -> None:
    """Call a driver function with ctypes arguments, and raise `DriverError` if it fails."""
    code = getattr(_library(), function)(*arguments)
    if code:
        name = c_char_p()
        _library().cuGetErrorName(code, byref(name))
        raise DriverError(f"{function} failed with {(name.value or b'error').decode()} ({code})", code)


def read_int(function: str, *arguments: Any) -> int:
    """Call a driver function that writes an int through its first parameter. `arguments` are the others."""
    value = c_int()
    call(function, byref(value), *arguments)
    return value.value


def major_version() -> int | None:
    """The newest major version of CUDA that the driver supports, if there is a driver. It does not start CUDA."""
    try:
        return read_int("cuDriverGetVersion") // 1000
    except DriverError:
        return None


def is_started() -> bool:
    """Whether anything in this process has started CUDA. Asking does not start it."""
    return bool(_library().cuDeviceGetCount(byref(c_int())) != _NOT_INITIALIZED)


def device_count() -> int:
    """Start the driver, without a context, and count the devices that it sees."""
    call("cuInit", 0)
    return read_int("cuDeviceGetCount")


def device_uuid(device: int) -> str:
    """The UUID without NVML's "GPU-" or "MIG-" prefix."""
    raw = ctypes.create_string_buffer(16)
    call("cuDeviceGetUuid_v2", raw, device)
    return str(uuid.UUID(bytes=raw.raw))


def attribute(which: int, device: int) -> int:
    with unwatched():
        return read_int("cuDeviceGetAttribute", which, device)


def capability(device: int) -> int:
    """90 for an sm_90 device."""
    return 10 * attribute(CAPABILITY_MAJOR, device) + attribute(CAPABILITY_MINOR, device)


def device_of(pointer: int) -> int:
    """The device that holds this address."""
    return read_int("cuPointerGetAttribute", _POINTER_DEVICE, c_uint64(pointer))


def has_context(device: int) -> bool:
    """Whether this process has opened the device, as the CUDA runtime and the frameworks do."""
    flags, active = c_uint(), c_int()
    call("cuDevicePrimaryCtxGetState", device, byref(flags), byref(active))
    return bool(active.value)


@contextmanager
def primary_context(device: int) -> Iterator[None]:
    """Make the frameworks' context on `device` current in this thread."""
    context = c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    try:
        call("cuCtxPushCurrent_v2", context)
        try:
            yield
        finally:
            pop_context()
    finally:
        _library().cuDevicePrimaryCtxRelease_v2(device)


def pop_context() -> None:
    _library().cuCtxPopCurrent_v2(byref(c_void_p()))


def synchronize() -> None:
    """Wait for every stream of the current context, and raise the fault of any kernel."""
    call("cuCtxSynchronize")


@contextmanager
def allocation(size: int) -> Iterator[int]:
    """`size` zeroed bytes in the current context."""
    pointer = c_uint64()
    call("cuMemAlloc_v2", byref(pointer), c_size_t(max(size, 1)))
    try:
        call("cuMemsetD8_v2", pointer, 0, c_size_t(size))
        yield pointer.value
    finally:
        _library().cuMemFree_v2(pointer)


def copy_to_host(host: int, pointer: int, size: int) -> None:
    call("cuMemcpyDtoH_v2", c_void_p(host), c_uint64(pointer), c_size_t(size))


def copy_to_device(pointer: int, host: int, size: int) -> None:
    call("cuMemcpyHtoD_v2", c_uint64(pointer), c_void_p(host), c_size_t(size))


class Module:
    """A cubin or PTX text, loaded into the current context. It is never unloaded: it lasts as long as that."""

    def __init__(self, image: bytes) -> None:
        self._handle = c_void_p()
        self._functions: dict[str, c_void_p] = {}
        call("cuModuleLoadData", byref(self._handle), image)

    def launch(self, kernel: str, grid: Sequence[int], block: Sequence[int], *arguments: Any) -> None:
        """Launch on the default stream, with no dynamic shared memory. Each argument is a ctypes object."""
        self.prepared(kernel, grid, block, *arguments)()

    def prepared(
        self, kernel: str, grid: Sequence[int], block: Sequence[int], *arguments: Any
    ) -> Callable[[], None]:
        """A launch that can be made many times, each with what the arguments then hold."""
        if kernel not in self._functions:
            function = c_void_p()
            call("cuModuleGetFunction", byref(function), self._handle, kernel.encode())
            self._functions[kernel] = function
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        vars(pointers)["targets"] = arguments  # which must live as long
        grid, block = [*grid, 1, 1][:3], [*block, 1, 1][:3]
        return functools.partial(
            call, "cuLaunchKernel", self._functions[kernel], *grid, *block, 0, None, pointers, None
        )
