"""Arrays of any framework, to and from NumPy. A framework is imported only for data that came from it."""

import functools
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..hardware import driver
from .unusual import is_packed, is_wrapper, pack_float4, unpack_float4, unwrapped

Array = NDArray[Any]
Framework = Literal["numpy", "torch", "cupy", "jax", "dlpack"]  # the last: known only by an exchange protocol

_CLASSES: tuple[tuple[Framework, str], ...] = (("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array"))
_DLPACK_GPUS = (2, 10, 13)  # kDLCUDA, kDLROCM, kDLCUDAManaged
# The quickest way to tell. Each framework's own class is added once it has been met.
_FRAMEWORK_OF: dict[Any, Framework | None] = dict.fromkeys((float, int, list, tuple, dict))
_SPAN_SLACK = 1 << 26  # elements of padding that may be copied to spare a gather kernel


class StoredArray:
    """An array that stays in its file. The checks read it in parts; `np.asarray` reads all of it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, start: int, stop: int) -> Array:
        """Elements `start:stop` in C order."""
        raise NotImplementedError


def framework_of(value: Any) -> Framework | None:
    """Whose array this is; None if it is not an array."""
    if isinstance(value, np.ndarray):
        return "numpy"
    if type(value) in _FRAMEWORK_OF:
        return _FRAMEWORK_OF[type(value)]
    for name, kind in _CLASSES:
        if isinstance(value, own := getattr(sys.modules.get(name), kind, ())):
            _FRAMEWORK_OF[own] = name
            return name
    if hasattr(type(value), "__dlpack__") or _has_cuda_interface(value):
        return "dlpack"
    return None


def is_plain_array(value: Any) -> bool:
    """Whether this is a dense array of numbers, of NumPy's or PyTorch's own class. Most are, and need no other test."""
    if type(value) is np.ndarray:
        return value.dtype.kind in "biufc" or is_extended(value.dtype)
    torch: Any = sys.modules.get("torch")
    return type(value) is getattr(torch, "Tensor", None) and value.layout is torch.strided


def _has_cuda_interface(value: Any) -> bool:
    name = "__cuda_array_interface__"
    declared = hasattr(type(value), name) or name in getattr(value, "__dict__", ())
    return declared and isinstance(getattr(value, name, None), dict)


def reads_in_parts(value: Any) -> bool:
    """Whether a slice of this array holds just the elements that its shape promises."""
    framework = framework_of(value)
    if framework == "torch":
        return value.layout is sys.modules["torch"].strided and not (is_packed(value) or is_wrapper(value))
    return framework != "dlpack"


def on_gpu(value: Any) -> bool:
    match framework_of(value):
        case "torch":
            return bool(value.device.type not in ("cpu", "meta"))
        case "cupy":
            return True
        case "jax":
            return any(device.platform != "cpu" for device in value.devices())
        case "dlpack" if _has_cuda_interface(value):
            return True
        case "dlpack":
            return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_GPUS
    return False


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    """A NumPy or ml_dtypes type from its name, with or without "torch."."""
    name = name.removeprefix("torch.")
    kind = name
    if name not in np.sctypeDict:
        kind = getattr(import_module("ml_dtypes"), name, name)  # a slow import
    try:
        dtype: np.dtype[Any] = np.dtype(kind)
    except TypeError:
        raise TypeError(f"dtype {name!r} has no NumPy equivalent: convert the array first") from None
    return dtype


def dtype_of(value: Any) -> np.dtype[Any]:
    """The NumPy type of an array of any framework, without copying it."""
    if isinstance(value, (np.ndarray, StoredArray)):
        return value.dtype
    match framework_of(value):
        case "torch" if not (is_packed(value) or is_wrapper(value)):
            return dtype_named(str(value.dtype))
        case "cupy" | "jax":
            dtype: np.dtype[Any] = np.dtype(value.dtype)
            return dtype
    return to_numpy(value).dtype


def to_numpy(value: Any) -> Array:
    """The same dtype and bits on the host; a view where possible. Masked arrays stay masked."""
    if type(value) is np.ndarray:
        return value
    result: Array
    match framework_of(value):
        case "torch":
            result = _from_torch(value)
        case "cupy":
            result = value.get(order="A")
        case "dlpack":
            view = device_view(value)
            result = _copied(view) if view else _from_dlpack(value)
        case _:
            result = np.asanyarray(value)
    return result


def host_array(value: Any) -> Any:
    """A plain PyTorch tensor on the CPU as a NumPy view, in the fewest calls. Anything else is returned as it is."""
    if type(value) is np.ndarray:
        return value
    torch: Any = sys.modules.get("torch")
    if type(value) is not getattr(torch, "Tensor", None) or not value.is_cpu:
        return value
    try:
        if value.dtype is torch.bfloat16:
            return value.view(torch.int16).numpy().view(dtype_named("bfloat16"))
        return value.numpy()
    except (RuntimeError, TypeError):  # it has a gradient, or is sparse, or the like
        return value


def _from_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if (plain := host_array(tensor)) is not tensor:
        return np.asarray(plain)
    if is_wrapper(tensor):
        with torch.no_grad():
            values, absent = unwrapped(tensor)
        if absent is None:
            return _from_torch(values)
        return np.ma.MaskedArray(_from_torch(values), _from_torch(absent))
    tensor = tensor.detach()
    if is_packed(tensor):
        return unpack_float4(_from_torch(tensor.view(torch.uint8)))
    if tensor.layout != torch.strided:
        tensor = tensor.cpu().to_dense()
    if on_gpu(tensor) and tensor.numel():
        # `.cpu()` of a strided tensor launches a PyTorch kernel, which cannot load under forced JIT.
        span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        if span <= 4 * tensor.numel() + _SPAN_SLACK:
            tensor = tensor.as_strided((span,), (1,)).cpu().as_strided(tensor.shape, tensor.stride())
    tensor = tensor.cpu().resolve_conj().resolve_neg()
    dtype = dtype_named(str(tensor.dtype))
    if is_extended(dtype):
        tensor = tensor.view(torch.int16 if dtype.itemsize == 2 else torch.uint8)
    result: Array = tensor.numpy().view(dtype)
    return result


def _from_dlpack(value: Any) -> Array:
    if hasattr(type(value), "__array__") and not on_gpu(value):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"this {type(value).__name__} has a mask, or no numeric type: convert it first")
    try:
        if on_gpu(value):
            return np.from_dlpack(value, device="cpu")
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        # NumPy's importer knows neither bfloat16 nor every producer's device copy.
        if "torch" in sys.modules:
            return _from_torch(sys.modules["torch"].from_dlpack(value))
        raise TypeError(f"cannot read this {type(value).__name__} through DLPack: {error}") from error


def is_extended(dtype: np.dtype[Any]) -> bool:
    """Whether this is one of ml_dtypes' types, such as bfloat16 or a float8."""
    return dtype.type.__module__ == "ml_dtypes"


def from_numpy(array: Array, framework: Framework, *, gpu: bool = False) -> Any:
    """`array` as that framework's type, on this process's GPU if `gpu`. No kernel is launched."""
    if framework == "torch":
        import torch

        raw = array
        if is_extended(array.dtype):  # PyTorch takes these only as integers of the same width
            raw = array.view(f"i{array.itemsize}")
        name = array.dtype.name
        if name == "float4_e2m1fn":
            raw, name = pack_float4(array), "float4_e2m1fn_x2"
        tensor = torch.from_numpy(raw).view(getattr(torch, name))
        if gpu:
            return tensor.cuda()
        return tensor
    if framework == "cupy" and gpu:
        import cupy

        return cupy.asarray(array)
    if framework == "jax":
        import jax

        return jax.device_put(array)
    return array


class DeviceView(NamedTuple):
    """Where a CUDA array lies. Valid while `owner` lives; synchronise the device before reading it."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: np.dtype[Any]
    owner: Any
    device: int | None = None  # its number, if the framework says


def device_view(value: Any) -> DeviceView | None:
    """The memory of an array on one CUDA device, if strides describe it; None for anything else."""
    match framework_of(value):
        case "torch" if value.is_cuda and reads_in_parts(value):
            if value.is_conj() or value.is_neg() or sys.modules["torch"].version.hip:
                return None
            dtype = dtype_named(str(value.dtype))
            return DeviceView(
                value.data_ptr(), tuple(value.shape), value.stride(), dtype, value, value.get_device()
            )
        case "cupy":
            strides = tuple(step // value.itemsize for step in value.strides)
            return DeviceView(int(value.data.ptr), value.shape, strides, dtype_of(value), value)
        case "jax" if on_gpu(value) and len(value.devices()) == 1:
            return _jax_view(value)
        case "dlpack" if _has_cuda_interface(value):
            return _interface_view(value)
    return None


def _dense_strides(shape: tuple[int, ...], major_to_minor: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(major_to_minor):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def _jax_view(value: Any) -> DeviceView | None:
    """XLA may store the axes in any order, and packs the types that are narrower than a byte."""
    layout, dtype = getattr(getattr(value, "format", None), "layout", None), dtype_of(value)
    packed = is_extended(dtype) and dtype.itemsize == 1 and not dtype.name.startswith("float8")
    if layout is None or layout.tiling or packed or value.sharding.memory_kind not in (None, "device"):
        return None
    pointer = value.block_until_ready().unsafe_buffer_pointer()
    return DeviceView(pointer, value.shape, _dense_strides(value.shape, layout.major_to_minor), dtype, value)


def _interface_view(value: Any) -> DeviceView | None:
    """From `__cuda_array_interface__`."""
    interface = value.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    steps = interface.get("strides") or ()
    if dtype.kind == "V" or interface.get("mask") is not None or any(step % dtype.itemsize for step in steps):
        return None
    strides = tuple(step // dtype.itemsize for step in steps) or _dense_strides(shape, range(len(shape)))
    return DeviceView(int(interface["data"][0] or 0), shape, strides, dtype, value)


def _copied(view: DeviceView) -> Array:
    """The memory that the array spans, brought to the host and seen through the same strides."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    steps = [stride * view.dtype.itemsize for stride in view.strides]
    reaches = [(length - 1) * step for length, step in zip(view.shape, steps, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = np.empty(view.dtype.itemsize + sum(map(abs, reaches)), np.uint8)
    with driver.primary_context(driver.device_of(view.pointer)):
        driver.synchronize()
        driver.copy_to_host(span.ctypes.data, view.pointer - before, span.size)
    return np.ndarray(view.shape, view.dtype, span, before, steps)


@functools.lru_cache(maxsize=256)
def type_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, which NumPy works out anew each time."""
    return str(dtype.name)


@functools.lru_cache(maxsize=4096)
def describe(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    """How reports name an array: float32, 4096×64."""
    return f"{dtype.name}, {'×'.join(map(str, shape)) or 'scalar'}"
