"""A sketch estimates the distance between arrays, and the kernel computes the same one as the host."""

import numpy as np
import pytest

from pytest_gpuequiv.formats.arrays import dtype_named
from pytest_gpuequiv.tracing import sketches
from pytest_gpuequiv.tracing.buffers import ON_HOST, Buffer
from pytest_gpuequiv.tracing.records import Argument
from pytest_gpuequiv.tracing.sketches import Sketch, distance, sketch_on_host
from tests.fakes.emulated import emulated_device

PATTERN = 0x7FFD


def buffer_of(array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Buffer(array.ctypes.data, array.shape, strides, array.dtype.name, array.itemsize, ON_HOST)


def sketch(array, pattern=PATTERN):
    return sketch_on_host(buffer_of(array), pattern)


@pytest.mark.parametrize("seed", range(10))
def test_the_estimate_is_within_a_factor_of_three(seed):
    rng = np.random.default_rng(seed)
    expected = rng.standard_normal((300, 512))
    for actual in (
        expected + 1e-3 * rng.standard_normal(expected.shape),
        -expected,
        expected[::-1],
        expected + 1,
    ):
        error = np.linalg.norm(actual - expected) / max(map(np.linalg.norm, (actual, expected)))
        assert error / 3 < distance(sketch(actual), sketch(expected)) < 3 * error


def test_only_equal_arrays_are_no_distance_apart():
    expected = np.full(200_000, 2**60)
    actual = expected.copy()
    assert distance(sketch(actual), sketch(expected)) == 0
    actual[150_000] += 1
    assert distance(sketch(actual), sketch(expected)) > 0


def test_unwritten_elements_are_alike_whatever_their_pattern():
    ours, theirs = (np.full(20, pattern, np.uint16).view(np.float32) for pattern in (PATTERN, 0x60A5))
    ours[:5] = theirs[:5] = 1
    assert distance(sketch(ours), sketch(theirs, 0x60A5)) == 0
    ours[5] = 0
    assert distance(sketch(ours), sketch(theirs, 0x60A5)) > 0


def test_the_kernel_gives_the_hosts_sketch(monkeypatch):
    monkeypatch.setattr(sketches, "_MOST_QUEUED", 4)
    floats = "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"
    arrays = []
    for name in (*floats, "int64", "int8", "uint16", "bool"):
        whole = (
            np.random.default_rng(0)
            .integers(-400, 400, (230, 300))
            .astype(np.float32)
            .astype(dtype_named(name))
        )
        whole[5].view(np.uint16)[:40] = PATTERN
        whole[6].view(np.uint8)[:40] = 0xFF
        arrays.append(whole[::-1, 1:].T)
    with emulated_device():
        queue, arguments = sketches.SketchQueue(0), [Argument(buffer_of(array), b"") for array in arrays]
        for argument in arguments:
            queue.add(argument, PATTERN)
        queue.collect()
    for array, argument in zip(arrays, arguments, strict=True):
        actual = Sketch.of(argument.sketch)
        expected = Sketch.of(sketch(array))
        assert actual[:4] == expected[:4], array.dtype
        np.testing.assert_allclose(
            [actual.energy, *actual.sums], [expected.energy, *expected.sums], rtol=1e-9
        )
