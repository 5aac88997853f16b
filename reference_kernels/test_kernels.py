import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_gpuequiv import assert_aggregate_close, assert_topk_equal, assert_topk_valid

from .kernels import gemm, row_sums, softmax, topk


def uniform(shape, *, seed):
    """float32 in [-1, 1) that is the same on every machine, as a recording needs its inputs to be.

    With 20 bits each, the sums and products below are exact in float64.
    """
    integers = np.random.PCG64(seed).random_raw(shape) >> 44
    return integers.astype(np.float32) / 2**19 - 1


@pytest.mark.gpuequiv(repeats=3)
def test_row_sums(gpuequiv):
    x = uniform((64, 10_000), seed=1) + 1
    runs = gpuequiv.run(row_sums, x)
    runs.assert_equivalent(expected=x.sum(axis=1, dtype=np.float64))
    runs.assert_repeatable(assert_aggregate_close)  # atomics: close, but not bit for bit


def test_gemm(gpuequiv):
    a, b = uniform((100, 2004), seed=2), uniform((2004, 40), seed=3)  # each size ends in a partial tile
    runs = gpuequiv.run(gemm, a, b)
    runs.assert_equivalent(expected=a.astype(np.float64) @ b.astype(np.float64))


def test_softmax(gpuequiv):
    runs = gpuequiv.run(softmax, 8 * uniform((24, 1000), seed=4))
    runs.assert_equivalent()  # no reference needed: the targets are held against each other


def test_topk(gpuequiv):
    scores = uniform((12, 4000), seed=5).astype(bfloat16)  # so coarse that most rows tie at the k-th place
    runs = gpuequiv.run(topk, scores, k=64)
    runs.assert_each(assert_topk_valid, scores, k=64)
    runs.assert_equivalent(assert_topk_equal)
