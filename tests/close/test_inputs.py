"""Every dtype, range, layout and container gives the measures of a plain float64 computation."""

import dataclasses
import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pytest_gpuequiv import Comparison, assert_aggregate_close
from pytest_gpuequiv.compare.close import host, operands
from pytest_gpuequiv.formats.arrays import from_numpy
from tests.close.backends import assert_same_result, edge_cases
from tests.close.helpers import compare, differs, jittered, measure, normal

FLOATS = ["longdouble", "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("dtype", [*FLOATS, "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(5000,), (70, 90), (3, 1, 40, 50, 1)])
def test_measures_match_their_definitions(dtype, shape):
    exact = normal(shape, "float64") + (1j * normal(shape, "float64", 2) if "complex" in dtype else 0)
    expected, actual = exact.astype(dtype), (exact * 1.3 + 0.1 * normal(shape, seed=1)).astype(dtype)
    result = differs(actual, expected)
    reference = expected.astype(exact.dtype)
    error = actual.astype(exact.dtype) - reference
    norm = np.linalg.norm(reference)
    assert measure(result, "rel L2").observed == pytest.approx(np.linalg.norm(error) / norm, rel=1e-5)
    assert measure(result, "gain").observed == pytest.approx(
        np.vdot(reference, error).real / norm**2, rel=1e-5
    )
    assert measure(result, "largest gap").observed == pytest.approx(abs(error).max(), rel=1e-6)
    assert assert_aggregate_close(expected.copy(), expected).verdict == "identical"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
@pytest.mark.parametrize("end", ["largest", "smallest"])
def test_the_ends_of_the_range(dtype, end):
    info = ml_dtypes.finfo(dtype)
    unit = np.random.default_rng(0).uniform(1, 1.8, (40, 50)) * np.sign(normal((40, 50)))
    size = float(info.max) / 2 if end == "largest" else float(info.tiny)
    expected = (unit * size).astype(dtype)
    assert assert_aggregate_close(jittered(expected), expected).verdict == "close"
    for factor in (0.9, -1):
        result = differs((unit * factor * size).astype(dtype), expected)
        assert measure(result, "rel L2").observed == pytest.approx(1 - factor, rel=0.01)
        assert 0.04 < measure(result, "worst element").observed < 2


def test_a_row_far_below_the_rest_is_still_seen():
    expected = normal((40, 50), "float64") * np.where(np.arange(40) % 4, 1e-300, 1e300)[:, None]
    actual = expected.copy()
    actual[6] *= 1.01
    assert "[6, " in measure(differs(actual, expected), "worst element").where


@pytest.mark.parametrize(("dtype", "garbage"), [("float32", 1e37), ("float64", 1e300)])
def test_garbage_does_not_overflow(dtype, garbage):
    expected = np.ones(100, dtype)
    actual = np.where(np.arange(100) == 7, garbage, expected)
    assert measure(differs(actual, expected), "rel L2").observed == pytest.approx(garbage / 10, rel=1e-6)


def test_identical_means_equal_values():
    expected = np.float32([1e6, 0, np.nan, np.inf])
    assert assert_aggregate_close(np.float32([1e6, -0.0, np.nan, np.inf]), expected).verdict == "identical"
    assert assert_aggregate_close(np.float32([1e6, 1e-45, np.nan, np.inf]), expected).verdict == "close"
    assert assert_aggregate_close(np.zeros((4, 4)), np.zeros((4, 4))).verdict == "identical"
    differs(np.float32([1e6, 0, np.nan, -np.inf]), expected)


@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.ma.array(x, mask=False),
    ],
)
def test_storage_does_not_matter(store, monkeypatch):
    monkeypatch.setattr(host, "_BLOCK_BYTES", 4096)
    expected = normal((9, 31, 50))
    actual = jittered(expected, 1e-3)
    assert_same_result(differs(store(actual), store(expected)), differs(actual, expected))


@pytest.mark.parametrize("case", list(edge_cases()), ids=lambda case: case[0])
def test_blocks_and_threads_do_not_matter(case, monkeypatch):
    _, actual, expected, options = case
    whole = compare(actual, expected, **options)
    monkeypatch.setattr(host, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(host, "_PER_THREAD", 2048)
    assert_same_result(compare(actual, expected, **options), whole)


@pytest.mark.parametrize("shape", [(3001, 5), (5, 3001)])
def test_more_lines_than_are_kept(shape, monkeypatch):
    monkeypatch.setattr(operands, "MAX_LINES", 512)
    expected = normal(shape)
    actual = jittered(expected)
    assert assert_aggregate_close(actual, expected).verdict == "close"
    actual[-1] = 0
    assert differs(actual, expected).findings[0].startswith(f"row {shape[0] - 1} is all zero")


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int32"])
def test_frameworks(framework, dtype):
    pytest.importorskip(framework)
    expected, actual = (3 * normal((20, 30))).astype(dtype), (4 * normal((20, 30))).astype(dtype)
    assert differs(from_numpy(actual, framework), from_numpy(expected, framework)) == differs(
        actual, expected
    )


def test_python_numbers_take_the_arrays_precision():
    third = np.float16([1 / 3, 2 / 3])
    assert assert_aggregate_close(third, [1 / 3, 2 / 3]).subject == "float16, 2"
    assert assert_aggregate_close([1 / 3, 2 / 3], third).subject == "float16, 2"
    assert assert_aggregate_close(0.1, np.float32(0.1)).verdict == "close"
    assert assert_aggregate_close(np.float32([1, 2.0000002]), [1, 2]).verdict == "close"
    assert assert_aggregate_close(0.1 + 0.2, 0.3).verdict == "close"
    differs(0.1, 0.1000001)


def test_integers_stay_exact_against_a_float_reference():
    assert assert_aggregate_close(np.int32([1, 10**6]), np.float32([1, 10**6])).verdict == "identical"
    differs(np.int32([1, 10**6 + 1]), np.float32([1, 10**6]))


def test_a_coarser_reference_is_noted():
    result = assert_aggregate_close(normal(99), normal(99, "bfloat16"))
    assert result.notes == ("Judged at the precision of expected, which is bfloat16.",)


def test_masked_arrays_compare_what_they_show():
    actual, expected = np.ma.array([1.0, 2.0], mask=[0, 1]), np.ma.array([1.0, 9.0], mask=[0, 1])
    assert assert_aggregate_close(actual, expected).verdict == "identical"


def test_every_failing_leaf_is_reported():
    @dataclasses.dataclass
    class Layer:
        w: np.ndarray
        ids: np.ndarray

    def output(error):
        return {
            "loss": 0.5,
            "layers": [Layer(normal(8) + error, np.arange(3)), Layer(normal(8), np.arange(3) + error)],
        }

    result = differs(output(1), output(0), rel_l2=1e-3)
    assert [leaf.path for leaf in result.leaves() if not leaf.passed] == ["layers[0].w", "layers[1].ids"]
    assert Comparison.from_dict(json.loads(json.dumps(result.to_dict(), allow_nan=False))) == result


def test_text_is_refused():
    with pytest.raises(TypeError, match="actual has dtype <U1"):
        assert_aggregate_close(np.array(["a"]), np.array(["a"]))


@st.composite
def any_pair(draw):
    dtype = draw(st.sampled_from(["float16", "float32", "float64", "complex64", "int64", "uint8"]))
    shape = draw(arrays.array_shapes(min_dims=0, max_side=9))
    return draw(arrays.arrays(dtype, shape)), draw(arrays.arrays(dtype, shape))


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::pytest_gpuequiv.LooseToleranceWarning")
@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(any_pair(), st.sampled_from([{}, {}, {"rtol": 0.1}, {"rel_l2": 0}, {"outliers": 2}, {"scale": 1}]))
def test_any_values_give_a_verdict(pair, options):
    actual, expected = pair
    result = compare(actual, expected, **options)
    if result.verdict == "identical":
        assert np.array_equal(actual, expected, equal_nan=True)
    assert result.passed or result.findings
    assert (compare(expected, expected, **options).verdict == "identical") == np.isfinite(expected).any()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("special", [None, np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("largest", [1, np.inf])
def test_every_16_bit_value_is_widened_as_a_cast_would(dtype, special, largest):
    with np.errstate(all="ignore"):
        values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
        values = values[np.abs(values.astype(np.float32)) < largest]
        if special is not None:
            values[-1] = special
        widened = host.widened(values, np.dtype(np.float32))
    np.testing.assert_array_equal(widened, values.astype(np.float32), strict=True)
