"""Kinds of fault taken from public bug reports."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from pytest_gpuequiv import LooseToleranceWarning, assert_aggregate_close
from tests.close.helpers import differs, jittered, measure, normal, rounded_to_tf32


def truncated_to_tf32(array):
    return (array.view(np.uint32) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("shorten", [rounded_to_tf32, truncated_to_tf32])
def test_tf32_matmul(shorten):
    left, right = normal((128, 512)), normal((512, 96), seed=1)
    actual, expected = shorten(left) @ shorten(right), left @ right
    assert "TF32's rounding" in str(differs(actual, expected))
    assert assert_aggregate_close(actual, expected, precision="tf32").verdict == "close"


def test_long_softmax_against_zeros():
    expected = np.exp(normal(400_000))
    expected /= expected.sum()
    zeros = np.zeros_like(expected)
    assert "all zero" in differs(zeros, expected).findings[0]
    for options in ({"rtol": 1e-3, "atol": 1e-3}, {"rel_l2": 4}, {"scale": 1, "precision": "tf32"}):
        with pytest.warns(LooseToleranceWarning, match="zeros"):
            assert_aggregate_close(zeros, expected, **options)


def test_noise_on_a_constant():
    expected = np.full(10_000, 0.75, np.float32)
    differs(expected + 0.003 * normal(10_000), expected)
    differs(expected, expected + 0.003 * normal(10_000))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("shape", "place", "words"),
    [((4096, 64), np.s_[-1], "row 4095 is"), ((56, 104), np.s_[:, -8:], "columns 96–103 are")],
)
def test_unwritten_lines(dtype, shape, place, words):
    expected = normal(shape, dtype)
    actual = jittered(expected)
    actual[place] = 0
    assert (
        differs(actual, expected).findings[0] == f"{words} all zero and the rest agree: it looks unwritten."
    )


def test_gain():
    expected = normal((64, 64), "bfloat16")
    result = differs((expected.astype(np.float32) * 1.05).astype("bfloat16"), expected)
    assert "times 1.05: a gain error" in result.findings[0]
    assert measure(result, "gain").observed == pytest.approx(0.05, rel=0.01)


@pytest.mark.parametrize(("dtype", "little"), [("float32", 1e-3), ("float16", 0.04), ("bfloat16", 0.3)])
def test_one_element_of_millions(dtype, little):
    expected = normal((2048, 1024), dtype)
    expected[77, 5] = 1
    actual = expected.copy()
    actual[77, 5] += little
    assert "Would pass with outliers=1" in str(differs(actual, expected))
    assert assert_aggregate_close(actual, expected, outliers=1).verdict == "close"
    actual[77, 5] = 2
    assert measure(differs(actual, expected, outliers=1), "worst element").where == "[77, 5]"


def test_padding_rows():
    expected = normal((16, 128))
    actual = jittered(expected)
    actual[2:] = normal((14, 128), seed=2)
    actual[9, 9] = np.nan
    differs(actual, expected)
    result = assert_aggregate_close(actual, expected, mask=np.arange(16)[:, None] < 2)
    assert result.notes == ("The mask left out 1,792 of 2,048 elements (87.5%).",)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pair", [(0, 6e-8), (6e-8, 0)])
def test_lone_cancelled_value(pair):
    actual, expected = map(np.float32, pair)
    assert any("scale=." in hint for hint in differs(actual, expected).hints)
    assert assert_aggregate_close(actual, expected, scale=1).verdict == "close"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("fill", [-1e4, -1e9, 1e9, "min", "max", -np.inf])
def test_fill_hides_nothing(dtype, fill):
    fill = float(getattr(ml_dtypes.finfo(dtype), fill)) if isinstance(fill, str) else fill
    future = np.triu(np.ones((64, 64), bool), 1)
    future[:, -1] = True
    scores = normal((64, 64), "float64")
    expected, close, wrong = (
        np.where(future, fill, each).astype(dtype)
        for each in (scores, jittered(scores.astype(dtype)), scores * 1.1)
    )
    assert assert_aggregate_close(close, expected).verdict == "close"
    assert measure(differs(wrong, expected), "rel L2").observed == pytest.approx(0.1, rel=0.02)
    close[3, 40] = 0
    assert "[3, 40]" in str(differs(close, expected))


@pytest.mark.parametrize(
    ("actual", "expected", "gap"),
    [
        (np.uint8([10, 10]), np.uint8([9, 14]), 4),
        (np.int64([2**60]), np.int64([2**60 + 1]), 1),
        (np.int8([-128]), np.int8([127]), 255),
        (np.uint64([2**64 - 1]), np.int64([-1]), 2**64),
        ([1, 2**63 + 1], np.uint64([1, 2**63]), 1),
        (np.array([True, False]), np.array([True, True]), 1),
    ],
)
def test_integers_are_exact(actual, expected, gap):
    assert measure(differs(actual, expected), "largest gap").observed == gap


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (np.zeros(0), 0.0, "shapes differ"),
        (np.ones((5, 1)), np.ones((5, 2)), "shapes differ"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), np.array([1.0, 2.0]), "only actual has masked"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), np.ma.array([1.0, 2.0], mask=[1, 0]), "masks differ at 2"),
        (np.full(4, np.nan), np.full(4, np.nan), "nothing was compared"),
        (np.full(4, np.inf), np.full(4, np.inf), "nothing was compared"),
        (np.zeros((0, 3)), np.zeros((0, 3)), "nothing was compared"),
        (np.ma.masked_all(3, int), np.ma.masked_all(3, int), "nothing was compared"),
        ({}, {}, "nothing was compared"),
    ],
)
def test_structure(actual, expected, words):
    assert words in differs(actual, expected).findings[0]


def test_float16_does_not_overflow():
    expected = np.full(100_000, 300, np.float16)
    result = assert_aggregate_close(np.where(np.arange(100_000) % 4, expected, np.float16(300.25)), expected)
    assert measure(result, "rel L2").observed == pytest.approx(0.25 / 300 / 2, rel=1e-3)
    assert measure(differs(expected * 2, expected), "rel L2").observed == pytest.approx(1)


def test_memory_mapped_arrays_are_not_copied(tmp_path):
    actual, expected = (np.memmap(tmp_path / name, np.float32, "w+", shape=(1 << 26,)) for name in "ab")
    actual[-9:] = expected[-9:] = 1
    actual[-1] = 2
    tracemalloc.start()
    try:
        result = differs(actual, expected)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert measure(result, "worst element").where == f"[{(1 << 26) - 1}]"
    assert peak < 64 << 20
