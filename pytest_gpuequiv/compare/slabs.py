"""Reads arrays of any framework a slab at a time, for the checks that allow no rounding of their inputs."""

import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..formats.arrays import Array, framework_of, is_extended, on_gpu, to_numpy

Index = tuple[Any, ...]


def slabs(shape: tuple[int, ...], size: int) -> Iterator[Index]:
    """Indices that cut an array into views of at most `size` elements, in C order."""
    if math.prod(shape) <= size:
        yield (...,)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    step = size // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def sliceable(value: Any) -> Any:
    """A dense GPU array as it is, so that it can be read in parts; anything else as a NumPy array."""
    framework = framework_of(value)
    if framework is None:
        return from_python(value)
    sparse = framework == "torch" and str(value.layout) != "torch.strided"
    if on_gpu(value) and framework != "dlpack" and not sparse:
        return value
    array = to_numpy(value)
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def from_python(value: Any) -> Array:
    """Scalars and lists as an array. NumPy alone would round [1, 2**63] to float64."""
    if isinstance(value, list | tuple) and any(map(framework_of, value)):
        value = [to_numpy(item) for item in value]
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"cannot read {value!r:.80} as an array: its rows differ in length") from None
    if array.dtype == np.float64 and isinstance(value, list | tuple) and (np.abs(array) >= 2.0**53).any():
        items = np.array(value, dtype=object)
        if all(isinstance(item, numbers.Integral) for item in items.flat):
            return items.astype(np.uint64) if items.min() >= 0 else items
    return array


def read(array: Any, index: Index = (...,)) -> Array:
    """Part of a `sliceable` array on the host, in this machine's byte order."""
    part = to_numpy(array[index])
    return part if part.dtype.isnative else part.astype(part.dtype.newbyteorder("="))


def kind_of(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, also for bfloat16, float8 and int4."""
    if not is_extended(dtype):
        return dtype.kind
    return "i" if "int" in dtype.name else "c" if "complex" in dtype.name else "f"


def builtin(array: Array) -> Array:
    """The same values in a type that NumPy computes with quickly."""
    if is_extended(array.dtype) or array.dtype == np.float16:
        with np.errstate(invalid="ignore"):
            return array.astype({"f": "float32", "i": "int8", "c": "complex64"}[kind_of(array.dtype)])
    return array


def common(first: Array, second: Array) -> tuple[Array, Array]:
    """Both arrays in one type that holds every value of either."""
    first, second = builtin(first), builtin(second)
    if first.dtype == second.dtype or not {first.dtype.kind, second.dtype.kind} <= set("biufcO"):
        return first, second
    dtype = np.result_type(first, second)
    if dtype.kind in "fc" and any(side.dtype.kind in "iu" and side.itemsize == 8 for side in (first, second)):
        dtype = np.result_type(dtype, np.longdouble)
    with np.errstate(invalid="ignore"):
        return first.astype(dtype), second.astype(dtype)


def equal(first: Array, second: Array) -> Array:
    """Elementwise equality of values, where NaN equals NaN."""
    first, second = common(first, second)
    if first.dtype.kind == "c":
        return np.asarray(equal(first.real, second.real) & equal(first.imag, second.imag))
    return np.asarray((first == second) | ((first != first) & (second != second)))


def float_info(dtype: np.dtype[Any]) -> Any:
    if not is_extended(dtype):
        return np.finfo(dtype.newbyteorder("="))
    import ml_dtypes  # slow to import, and loaded already by whoever made this dtype

    return ml_dtypes.finfo(dtype)


def show(value: Any) -> str:
    """An element, with enough digits to tell it from its neighbours."""
    if isinstance(value, np.generic) and is_extended(value.dtype):
        value = builtin(np.asarray(value))[()]
    if isinstance(value, np.longdouble) and value.is_integer():
        value = int(value)
    return repr(str(value)) if isinstance(value, str) else str(value)


def place(flat: int, shape: tuple[int, ...]) -> str:
    """A position in C order as an index: "[3, 17]"."""
    return str([int(part) for part in np.unravel_index(flat, shape)]) if shape else ""
