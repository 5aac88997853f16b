"""Reads a few values of an array, and tells from them how finely it was rounded."""

import functools
import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..compare.close.operands import Source
from ..compare.cuda.runtime import DEVICE_ERRORS, read_stretches
from ..compare.precision import epsilon_of
from ..formats.arrays import Array

LEAST_BITS = 7  # bfloat16's. Values with fewer are exact, such as ones, or quantised.
_PRECISIONS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}  # with their bits of mantissa
_PLACES = 4  # in an array. A recording holds the values there, so this must not change.
_STRETCH = 32  # elements that are read from each place


class Excerpt(NamedTuple):
    few: list[float]  # one value from each place
    values: Array


def sample(source: Source) -> Excerpt:
    size = math.prod(source.shape)
    step = size // _PLACES + 1
    if size <= 4 * _PLACES * _STRETCH:
        values = source.read(0, size)
        few = values[step // 2 :: step]
    else:
        values = _stretches(source, range(step // 2, size, step))
        few = values[::_STRETCH]
    return Excerpt(few.real.astype(np.float64).tolist(), values)


def _stretches(source: Source, starts: range) -> Array:
    if source.view:
        with suppress(*DEVICE_ERRORS):
            return read_stretches(source.view, starts, _STRETCH)
    return np.concatenate([source.read(start, start + _STRETCH) for start in starts])


def mantissa_bits(values: Array) -> int:
    """How many bits of mantissa these values use: 7 for bfloat16 that was widened, and 0 for zeros and ones."""
    words = values.real.astype(np.float64).view(np.int64)
    used = int(np.bitwise_or.reduce(words)) | 1 << _PRECISIONS["float64"]
    return _PRECISIONS["float64"] + 1 - (used & -used).bit_length()


@functools.cache
def own_bits(dtype: str) -> int:
    return round(-math.log2(epsilon_of(dtype)))


def precision_of(bits: int, dtype: str) -> str:
    """The coarsest float type that holds values of this many bits. It is no finer than `dtype`."""
    if own_bits(dtype) <= LEAST_BITS or dtype == "float16":
        return dtype
    return next((name for name, held in _PRECISIONS.items() if bits <= held), "float64")
