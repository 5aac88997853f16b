"""Number formats, containers and answers that are equally right; and advice that must not mislead."""

import math

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from pytest_gpuequiv import LooseToleranceWarning, assert_aggregate_close, assert_exact, assert_set_equal
from pytest_gpuequiv.formats.array_files import read_arrays
from pytest_gpuequiv.formats.arrays import from_numpy
from tests.close.helpers import compare, differs, jittered, measure, normal
from tests.topk.helpers import failure

NARROW = ["float4_e2m1fn", "float6_e2m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_types_show_unwritten_rows_and_a_gain(dtype):
    exact = 2 * normal((384, 256), "float64")
    expected = exact.astype(dtype)
    actual = jittered(exact, 1e-3).astype(dtype)
    assert assert_aggregate_close(actual, expected).verdict == "close"
    differs((exact * (1.15 if "float4" in dtype else 1.06)).astype(dtype), expected)
    actual[-3:] = 0
    assert "rows 381–383 are all zero" in differs(actual, expected).findings[0]


def test_block_scales_are_compared_as_exponents():
    codes = np.random.default_rng(0).integers(120, 130, (64, 8), "uint8")
    other = codes.copy()
    other[3, 3] += 1
    pair = [each.view(ml_dtypes.float8_e8m0fnu) for each in (other, codes)]
    assert "Would pass with outliers=1" in str(differs(*pair))
    other[3, 3] = 0
    differs(*pair, outliers=1)


def test_a_small_column_is_judged_by_its_own_size():
    expected = normal((256, 64)) * np.where(np.arange(64) < 16, 0.1, 1)
    actual = expected * np.where(np.arange(64) == 8, 1.05, 1)
    assert (
        measure(differs(actual.astype("bfloat16"), expected.astype("bfloat16")), "worst column").where
        == "column 8"
    )


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_packed_float4(framework):
    pytest.importorskip(framework)
    values = (2 * normal((8, 12))).astype("float4_e2m1fn")
    for check in (assert_aggregate_close, assert_exact):
        assert check(from_numpy(values, framework), values).verdict == "identical"
        failure(check, from_numpy(values[:, ::-1], framework), values)


def test_the_first_float4_of_a_byte_is_its_low_half(tmp_path):
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    packed = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    files.save_file(
        {"packed": packed, "fnuz": torch.ones(2).to(torch.float8_e4m3fnuz)}, tmp_path / "a.safetensors"
    )
    wanted = {"packed": [[0.5, 1, 6, -6]], "fnuz": [1, 1]}
    assert_exact(packed, wanted["packed"])
    assert_exact(read_arrays(tmp_path / "a.safetensors"), wanted)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["plain", "parameter", "wrapper", "quantised", "masked", "nested", "jagged"])
def test_tensor_subclasses(kind):
    torch = pytest.importorskip("torch")

    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            made.held = inner
            return made

        @classmethod
        def __torch_dispatch__(cls, function, types, args, kwargs=None):
            return function(*(getattr(each, "held", each) for each in args), **kwargs or {})

    wrap = {
        "plain": lambda x: x.as_subclass(type("Tagged", (torch.Tensor,), {})),
        "parameter": torch.nn.Parameter,
        "wrapper": Wrapper,
        "quantised": lambda x: torch.quantize_per_tensor(x, 0.05, 0, torch.qint8),
        "masked": lambda x: torch.masked.masked_tensor(x, torch.arange(48).reshape(6, 8) % 5 > 0),
        "nested": lambda x: torch.nested.nested_tensor([x[:2], x[2:]]),
        "jagged": lambda x: torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged),
    }[kind]
    values = torch.from_numpy(normal((6, 8)))
    for check in (assert_aggregate_close, assert_exact):
        assert check(wrap(values.clone()), wrap(values)).verdict == "identical"
        failure(check, wrap(values * 1.5), wrap(values))


@pytest.mark.parametrize("side", [90, 300_000])
@pytest.mark.parametrize("library", ["scipy", "torch"])
def test_sparse(library, side):
    places, values = np.random.default_rng(0).integers(side, size=(2, 500)), normal(500)

    def make(values, order=slice(None)):
        if library == "scipy":
            return scipy.sparse.coo_array((values[order], places[:, order]), (side, side))
        torch = pytest.importorskip("torch")
        return torch.sparse_coo_tensor(
            places[:, order].copy(), values[order].copy(), (side, side), check_invariants=True
        )

    assert_aggregate_close(make(jittered(values), np.s_[::-1]), make(values))
    wrong = values + np.float32(np.arange(500) == 7)
    assert str(places[:, 7].tolist()) in str(differs(make(wrong), make(values)))
    failure(assert_exact, make(wrong), make(values))


def test_frames_keep_their_labels():
    frame = pd.DataFrame({"ns": 17 * 10**17 + np.arange(50), "y": normal(50)})
    assert_aggregate_close(frame[["y", "ns"]].assign(y=jittered(normal(50))), frame)
    assert 'output "y"' in str(differs(frame.assign(y=0.0), frame))
    assert 'output "ns"' in str(differs(frame.assign(ns=frame.ns + 1), frame))
    for check in (assert_aggregate_close, assert_exact):
        failure(check, pd.Series([3, 2], ["dog", "cat"]), pd.Series([3, 2], ["cat", "dog"]))


@pytest.mark.parametrize("check", [assert_exact, assert_aggregate_close])
@pytest.mark.parametrize("column", [pa.array, lambda items: pd.Series(items, dtype="Int64")])
def test_long_integers_beside_a_null(check, column):
    failure(check, column([2**53 + 1, None]), column([2**53, None]))
    assert check(column([2**53 + 1, None]), column([2**53 + 1, None])).passed
    with pytest.raises(TypeError, match="members must be numbers"):
        assert_set_equal(column([2**53 + 1, None]), column([2**53, None]))


def test_an_empty_output_may_stand_beside_full_ones():
    found = {"boxes": np.zeros((0, 4)), "scores": normal(9)}
    assert_aggregate_close(found, found)
    differs(found, found | {"boxes": np.ones((1, 4))})
    differs({"boxes": found["boxes"]}, {"boxes": found["boxes"]})


def test_an_angle_that_wrapped_is_named():
    expected = np.linspace(-3, np.pi, 200, dtype="float32")
    actual = np.where(expected > 3.14, -expected, expected)
    assert differs(actual, expected).hints == ("Would pass with period=2 * math.pi, if these are angles.",)
    assert assert_aggregate_close(actual, expected, period=2 * math.pi).verdict == "close"
    differs(-expected, expected, period=2 * math.pi)
    differs(expected + np.float32(2e9 * math.pi), expected, period=2 * math.pi)


@pytest.mark.parametrize("factor", [-1, 1j])
def test_negated_vectors_are_named(factor):
    expected = np.linalg.svd(normal((60, 10), "float64"), full_matrices=False)[0] * factor**0
    actual = expected * np.where(np.isin(np.arange(10), [1, 4]), factor, 1)
    result = differs(actual, expected)
    assert "column 1, column 4" in result.findings[0] and "any_sign=-2" in result.hints[0]
    assert assert_aggregate_close(actual, expected, any_sign=-2).verdict == "close"
    actual[:30, 2] *= -1
    differs(actual, expected, any_sign=-2)


def test_flipped_signs_are_not_called_another_order():
    expected = normal((2048, 96), "bfloat16")
    assert "times -1" in str(differs(-expected, expected)) and "order" not in str(
        differs(-expected, expected)
    )


def test_garbage_gets_no_advice():
    result = differs(normal((96, 320), "float16", 1), normal((96, 320), "float16"))
    assert "no relation" in result.findings[0] and not result.hints


def test_constant_outputs_are_remarked_on():
    assert "all zero" in str(assert_aggregate_close(np.zeros((8, 8)), np.zeros((8, 8))))
    expected = (1.5 + 0.008 * normal((200, 80))).astype("bfloat16")
    with pytest.warns(LooseToleranceWarning, match="constant"):
        assert_aggregate_close(np.full_like(expected, 1.5), expected)


def test_thirteen_bit_sums_are_named():
    """A model of the tensor core: 32 products are truncated to 13 bits under the largest, and added."""
    left, right = (normal((5000, 32), "float8_e4m3fn", seed).astype(float) for seed in (0, 1))
    step = np.ldexp(1.0, np.frexp(abs(left * right).max(1, keepdims=True))[1] - 14)
    actual, expected = (np.trunc(left * right / step) * step).sum(1).astype("float32"), (left * right).sum(1)
    assert any('"fp8_accumulation"' in hint and "13 bits" in hint for hint in differs(actual, expected).hints)
    assert compare(actual, expected, precision="fp8_accumulation").passed
    assert not compare(actual * 1.002, expected, precision="fp8_accumulation").passed


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_an_integer_is_not_the_float_that_it_rounds_to(dtype):
    integers, floats = np.array([2**54, 2**53 + 1], dtype), np.array([2.0**54, 2.0**53])
    assert "[1]: actual 9007199254740993" in differs(integers, floats).findings[0]
    differs(floats, integers, atol=0)
    assert assert_aggregate_close(floats, integers).verdict == "close"
    assert assert_aggregate_close(integers, floats, rtol=1e-9).verdict == "close"
    assert assert_aggregate_close(integers, floats, mask=np.array([True, False])).verdict == "identical"
    assert assert_aggregate_close(floats.astype(dtype), floats).verdict == "identical"
