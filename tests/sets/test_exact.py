import json
import tracemalloc
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuequiv import EquivalenceError, Measure, assert_exact
from tests.topk.helpers import failure, observed, outcome

PRIME = 0xFFFFFFFF00000001
NAN = np.nan


def unequal(*args, **options):
    return str(failure(assert_exact, *args, **options))


@pytest.mark.parametrize(
    ("actual", "expected", "gap"),
    [
        (np.uint8([10, 10]), np.uint8([9, 14]), 4),
        (np.int64([2**60]), np.int64([2**60 + 1]), 1),
        (np.int8([-128]), np.int8([127]), 255),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), 2**64 - 1),
        (np.int64([-1]), np.uint64([2**64 - 1]), 2**64),
        ([1, 2**63], [1, 2**63 + 1], 1),
        (2**80, 2**80 + 3, 3),
        (np.int64([2**60 + 1]), np.float64([2**60]), 1),
        ([True], [False], 1),
    ],
)
def test_gaps_neither_wrap_nor_round(actual, expected, gap):
    comparison = failure(assert_exact, actual, expected).comparison
    assert observed(comparison, "largest gap") == gap
    json.dumps(comparison.to_dict())


def test_field_elements():
    reduced, lazy = np.uint64([1, 5, PRIME - 1]), np.uint64([1, 5 + PRIME, PRIME - 1])
    text = unequal(lazy, reduced)
    assert (
        "actual 0xffffffff00000006, expected 0x5" in text and "modulus=0xffffffff00000001 would pass" in text
    )
    assert assert_exact(lazy, reduced, modulus=PRIME).verdict == "close"
    assert assert_exact(reduced, reduced, modulus=np.uint64(PRIME)).verdict == "identical"
    assert "the largest gap is 0x10, at [1]" in unequal(lazy, np.uint64([1, 21, 0]), modulus=PRIME)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.data(), st.sampled_from([2, 7, 256, 2**31 - 1, PRIME, 2**64, 2**127 - 1]))
def test_modulus_agrees_with_python(data, modulus):
    types = [data.draw(st.sampled_from(["i1", "u1", "i4", "i8", "u8"])) for _ in range(2)]
    ours, theirs = (data.draw(st.integers(np.iinfo(kind).min, np.iinfo(kind).max)) for kind in types)
    found = outcome(assert_exact, np.array([ours], types[0]), np.array([theirs], types[1]), modulus=modulus)
    gap = min((ours - theirs) % modulus, (theirs - ours) % modulus)
    assert found.passed if gap == 0 else observed(found, "largest gap") == gap


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
)
def test_a_float_difference_says_how_large_it_is(dtype):
    epsilon = float(ml_dtypes.finfo(dtype).eps)
    expected = np.ones((3, 4), dtype)
    actual = expected.copy()
    actual[2, 1] = 1 - epsilon
    error = failure(assert_exact, actual, expected)
    assert "1 of 12 elements differ; the first is at [2, 1]" in str(error)
    assert observed(error.comparison, "largest gap") == epsilon
    assert observed(error.comparison, "largest gap in epsilons") == 1


@pytest.mark.parametrize("dtype", ["float32", "complex128", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_zeros_and_nans_differ_only_in_bits(dtype):
    actual, expected = np.array([1, 0.0, NAN]).astype(dtype), np.array([1, -0.0, -NAN]).astype(dtype)
    assert assert_exact(actual, expected).verdict == "close"
    assert assert_exact(expected.copy(), expected, bits=True).verdict == "identical"
    text = unequal(actual, expected, bits=True)
    assert "2 of 3 elements differ" in text and "bits=False would pass" in text


def test_nan_on_one_side():
    assert "NaN or infinite" in unequal([1.0, NAN], [1.0, 2.0])
    assert "differ" in unequal([complex(NAN, 1), 1], [complex(NAN, 2), 1])


def test_types():
    assert "actual is float32, expected is float64" in str(assert_exact(np.float32([1.5]), np.float64([1.5])))
    assert "the types differ" in unequal(np.float32([1.5]), np.float64([1.5]), bits=True)
    assert "the types differ" in unequal(np.array(["1"]), np.array([1]))
    assert assert_exact(np.array([1, 2], ">i4"), np.array([1, 2], "<i4"), bits=True).verdict == "identical"
    assert "actual 'b', expected 'c'" in unequal(np.array(["a", "b"]), np.array(["a", "c"]))


@pytest.mark.parametrize(("actual", "expected"), [([], 1.0), (np.ones((5, 1)), np.ones((5, 2))), ([1], 1)])
def test_shapes_never_broadcast(actual, expected):
    assert "the shapes differ" in unequal(actual, expected)


def test_masks():
    masked = np.ma.array([1, 2, 3], mask=[0, 1, 0])
    assert "the masks differ, first at [1]" in unequal(masked, masked.data)
    assert "1 of 3 elements are masked" in str(assert_exact(masked, np.ma.array([1, 9, 3], mask=masked.mask)))
    assert "the first is at [2]" in unequal(masked, np.ma.array([1, 2, 4], mask=masked.mask))


@pytest.mark.parametrize("bits", [False, True])
@pytest.mark.parametrize("value", [[], np.ones((0, 3)), [NAN, NAN], NAN, None, {}, (), np.ma.masked_all(2)])
def test_nothing_is_no_pass(value, bits):
    assert "nothing was compared" in unequal(value, value, bits=bits)


def test_nested_outputs_name_every_failing_leaf():
    @dataclass
    class Proof:
        root: str
        layers: list

    ours = Proof("ab", [np.uint64([1]), {"w": np.uint64([2 + PRIME]), "b": np.uint64([3])}])
    theirs = Proof("cd", (np.uint64([1]), {"w": np.uint64([2]), "b": np.uint64([4])}))
    comparison = failure(assert_exact, ours, theirs, modulus=PRIME).comparison
    assert [leaf.path for leaf in comparison.leaves() if not leaf.passed] == ["root", "layers[1].b"]
    assert_exact({"a": [8], "x": [0.5]}, {"a": [1], "x": [0.5]}, modulus={"a": 7})
    assert_exact((1, 2), [1, 2])


def test_files(tmp_path):
    for name, content in {"a": b"proof", "b": b"proof", "c": b"prooF", "d": b""}.items():
        (tmp_path / name).write_bytes(content)
    assert assert_exact(tmp_path / "a", tmp_path / "b").verdict == "identical"
    assert "the first is at [4]" in unequal(tmp_path / "a", tmp_path / "c")
    assert "nothing was compared" in unequal(tmp_path / "d", tmp_path / "d")


@pytest.mark.parametrize(
    ("module", "make"), [("pyarrow", "table"), ("pandas", "DataFrame"), ("polars", "DataFrame")]
)
def test_tables_keep_their_integers(module, make):
    make = getattr(pytest.importorskip(module), make)
    columns = {"id": [2**60, 1], "maybe": [3, None], "x": [0.5, NAN], "name": ["a", None]}
    assert assert_exact(make(columns), make(columns)).verdict == "identical"
    assert 'output "id"' in unequal(make({**columns, "id": [2**60 + 1, 1]}), make(columns))
    assert 'output "trips.id"' in unequal(
        {"trips": make({**columns, "id": [0, 1]})}, {"trips": make(columns)}
    )


def test_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(12, dtype=torch.bfloat16, requires_grad=True).reshape(3, 4).T
    array = np.arange(12).astype(ml_dtypes.bfloat16).reshape(3, 4).T
    assert assert_exact([tensor, tensor], (array, array.copy()), bits=True).verdict == "identical"
    assert "12 of 12" in unequal(tensor + 1, array)


def test_memory_mapped_arrays_in_bounded_memory(tmp_path):
    for name, last in (("a.npy", 0), ("b.npy", 1)):
        np.lib.format.open_memmap(tmp_path / name, "w+", "float32", (2, 4096, 4096))[-1, -1, -1] = last
    actual, expected = (np.load(tmp_path / name, mmap_mode="r") for name in ("a.npy", "b.npy"))
    tracemalloc.start()
    try:
        assert "the first is at [1, 4095, 4095]" in unequal(actual, expected)
        assert "8,388,608 of 8,388,608" in unequal(actual[0, ::2], np.broadcast_to(1.0, (2048, 4096)))
        assert tracemalloc.get_traced_memory()[1] < 48 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"modulus": 1}, ValueError, "modulus=1"),
        ({"modulus": 2.0**64}, TypeError, "must be an integer"),
        ({"modulus": 7}, TypeError, "needs integers"),
        ({"modulus": 7, "bits": True}, ValueError, "pass one of them"),
        ({"bits": 32}, TypeError, "bits=32"),
    ],
)
def test_bad_arguments(options, error, text):
    with pytest.raises(error, match=text):
        assert_exact([1.0], [1.0], **options)


def test_integers_of_thousands_of_digits_are_reported():
    huge = 7**6000  # past both float64 and the length that str() converts
    assert assert_exact([huge], [huge]).verdict == "identical"
    with pytest.raises(EquivalenceError, match=r"3\.9e\+5070"):
        assert_exact([huge], [1])
    assert str(Measure("gap", -huge, 2**64)) == "gap: -3.9e+5070 (allowed 18,446,744,073,709,551,616)"


def test_a_hint_is_offered_only_if_it_passes_and_would_reject_zeros():
    values = np.linspace(1, 2, 50)
    assert "assert_aggregate_close would pass" in unequal(np.nextafter(values, 9), values)
    assert "would pass" not in unequal(1.01 * values, values)
    assert "would pass" not in unequal([NAN], [-NAN], bits=True)
    assert "would pass" not in unequal(np.uint64([0, 0]), np.uint64([PRIME, PRIME]))
    assert "would pass" not in unequal(np.uint64([1, 5 + PRIME]), np.uint64([2, 5]))
