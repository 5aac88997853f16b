from unittest import mock

import ml_dtypes  # which also teaches NumPy names such as "bfloat16"
import numpy as np
import pytest

from pytest_gpuequiv import EquivalenceError, assert_aggregate_close
from pytest_gpuequiv.compare.close import check


def in_full():
    """Inside it, no pair passes quickly."""
    return mock.patch.object(check, "quick_pass", return_value=None)


def compare(actual, expected, **options):
    """The comparison, whether it passed or not."""
    try:
        return assert_aggregate_close(actual, expected, **options)
    except EquivalenceError as error:
        return error.comparison


def differs(actual, expected, **options):
    with pytest.raises(EquivalenceError) as caught:
        assert_aggregate_close(actual, expected, **options)
    return caught.value.comparison


def measure(comparison, name):
    (found,) = (each for each in comparison.measures if each.name == name)
    return found


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def jittered(array, relative=None, seed=1):
    """`array` with relative noise: by default, about one rounding."""
    relative = relative or float(ml_dtypes.finfo(array.dtype).eps) / 2
    wide = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
    return (wide * (1 + relative * normal(array.shape, "float64", seed))).astype(array.dtype)


def rounded_to_tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
