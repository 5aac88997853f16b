"""Reads arrays of any framework in parts, and compares their elements without rounding them."""

import functools
import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..formats.arrays import Array, StoredArray, framework_of, is_extended, on_gpu, reads_in_parts, to_numpy
from ..formats.tree import require_shallow
from .labelled import column_values, is_column
from .result import warn_loose
from .sparse import is_sparse
from .validation import require_number

Index = tuple[Any, ...]

NUMBER_KINDS = "biufc"  # of `kind_of`: booleans, signed and unsigned integers, floats and complex numbers
EXACT_IN_FLOAT64 = 2**52  # up to here, a float64 holds any two integers and their difference
_BUILTIN_TYPES = {"f": np.float32, "i": np.int8, "c": np.complex64}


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
    if type(value) is np.ndarray or isinstance(value, StoredArray):
        return value
    if is_column(value):
        return column_values(value)
    framework = framework_of(value)
    if framework is None:
        if is_sparse(value):
            return value.toarray()
        require_shallow(value)
        return from_python(value)
    if on_gpu(value) and reads_in_parts(value):
        return value
    array = to_numpy(value)
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def from_python(value: Any) -> Array:
    """Scalars and lists as an array. NumPy alone would round [1, 2**63] to float64."""
    if not isinstance(value, list | tuple):
        return np.asarray(value)
    if not {*map(type, value)} <= {float, int} and any(map(framework_of, value)):
        value = [to_numpy(item) for item in value]
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"cannot read {value!r:.80} as an array: its rows differ in length") from None
    if array.dtype != np.float64 or not count_true(np.abs(array) > EXACT_IN_FLOAT64):
        return array
    items = np.array(value, dtype=object)
    if not all_integers(items):
        rounded = any(isinstance(item, numbers.Integral) and int(float(item)) != item for item in items.flat)
        return items if rounded else array
    if items.min() >= 0:
        return items.astype(np.uint64)
    return items


def read(array: Any, index: Index = (...,)) -> Array:
    """Part of a `sliceable` array on the host, in this machine's byte order."""
    part = to_numpy(array[index])
    if part.dtype.isnative:
        return part
    return part.astype(part.dtype.newbyteorder("="))


@functools.cache
def kind_of(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, also for bfloat16, float8 and int4."""
    if not is_extended(dtype):
        return dtype.kind
    name = dtype.type.__name__  # `dtype.name` is slow
    if "int" in name:
        return "i"
    if "complex" in name:
        return "c"
    return "f"


def float_info(dtype: np.dtype[Any]) -> Any:
    """`numpy.finfo`, also for bfloat16 and float8."""
    if not is_extended(dtype):
        return np.finfo(dtype.newbyteorder("="))
    import ml_dtypes  # slow to import, and loaded already by whoever made this dtype

    return ml_dtypes.finfo(dtype)


def builtin(array: Array) -> Array:
    """The same values in a type that NumPy computes with quickly."""
    if (array.itemsize < 4 and array.dtype == np.float16) or is_extended(array.dtype):
        with np.errstate(invalid="ignore"):
            return array.astype(_BUILTIN_TYPES[kind_of(array.dtype)])
    return array


def common(first: Array, second: Array) -> tuple[Array, Array]:
    """Both arrays in one type that holds every value of either."""
    first, second = builtin(first), builtin(second)
    if first.dtype == second.dtype or not {first.dtype.kind, second.dtype.kind} <= {*NUMBER_KINDS, "O"}:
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


def count_true(flags: Array) -> int:
    return int(np.count_nonzero(flags))


def has_content(values: Array) -> bool:
    """Whether any value is not NaN."""
    if values.dtype.kind in "biu":
        return values.size > 0
    values = builtin(values)
    return count_true(values == values) > 0


def finite_peak(values: Array) -> float:
    """The largest magnitude that is finite; 0 if there is none."""
    sizes = np.abs(values * 1.0)  # as floats, since the lowest integer has no opposite
    return float(sizes.max(where=np.isfinite(sizes), initial=0.0))


def all_integers(values: Array) -> bool:
    if values.dtype == object:
        return all(isinstance(item, numbers.Integral) for item in values.flat)
    return kind_of(values.dtype) in "biu"


def has_long_integers(values: Array) -> bool:
    """Whether these are integers that float64 arithmetic might round."""
    if values.dtype.kind not in "iu":
        return False
    return max(-int(values.min(initial=0)), int(values.max(initial=0))) >= EXACT_IN_FLOAT64


def python_integers(values: Array) -> Array:
    """A vector of integers as Python's, which never overflow."""
    return np.array(list(map(int, values.tolist())), object)


def integer_gaps(first: Array, second: Array) -> Array:
    """The exact distances between two vectors of integers, of any width and sign."""
    dtype = np.result_type(first, second)
    if dtype.kind in "fO":  # no integer type holds both
        return np.asarray(np.abs(python_integers(first) - python_integers(second)))
    # A subtraction that wraps around still gives the right bits.
    unsigned = f"u{dtype.itemsize}"
    return np.asarray(np.maximum(first, second).view(unsigned) - np.minimum(first, second).view(unsigned))


def zeros_would_pass(peak: float, rtol: float, atol: float) -> bool:
    """Whether zeros are within this tolerance of values whose largest magnitude is `peak`."""
    return 0 < peak <= atol + rtol * peak


class Tolerance:
    """The `rtol` and `atol` of the set and Top-K checks: `|actual - expected| <= atol + rtol * |expected|`.

    NaN and infinities match only themselves. With both at 0 it asks for equality, and is false.
    """

    def __init__(self, rtol: float = 0.0, atol: float = 0.0) -> None:
        self.rtol, self.atol = require_number("rtol", rtol), require_number("atol", atol)
        if self.rtol >= 1:
            raise ValueError(f"rtol={rtol!r} would let zero match every value: give less than 1")

    def __bool__(self) -> bool:
        return bool(self.rtol or self.atol)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in vars(self).items() if value)

    @property
    def within(self) -> str:
        """What follows "no match" in a sentence."""
        if not self:
            return ""
        return f" within {self}"

    def comparable(self, actual: Array, expected: Array) -> tuple[Array, Array]:
        """Both arrays in one type, in which `bounds` loses nothing."""
        actual, expected = common(actual, expected)
        if not self:
            return actual, expected
        wide = np.result_type(actual, np.float64)
        if has_long_integers(actual) or has_long_integers(expected):
            wide = np.dtype(np.longdouble)
        with np.errstate(invalid="ignore"):
            return actual.astype(wide, copy=False), expected.astype(wide, copy=False)

    def bounds(self, expected: Array) -> tuple[Array, Array]:
        """The least and greatest value that may stand for each of `expected`. Both rise with it."""
        if not self:
            return expected, expected
        top = np.finfo(expected.dtype).max
        with np.errstate(over="ignore", invalid="ignore"):
            near, far = expected * (1 - self.rtol), expected * (1 + self.rtol)
            low = np.maximum(np.minimum(near, far) - self.atol, -top)
            high = np.minimum(np.maximum(near, far) + self.atol, top)
        finite = np.isfinite(expected)
        return np.where(finite, low, expected), np.where(finite, high, expected)

    def close(self, actual: Array, expected: Array) -> Array:
        if not self:
            return equal(actual, expected)
        actual, expected = self.comparable(actual, expected)
        low, high = self.bounds(expected)
        return np.asarray(((low <= actual) & (actual <= high)) | (np.isnan(actual) & np.isnan(expected)))

    def warn_if_loose(self, peak: float) -> None:
        if zeros_would_pass(peak, self.rtol, self.atol):
            warn_loose(f"with {self}, an output of zeros would have passed: lower atol")
