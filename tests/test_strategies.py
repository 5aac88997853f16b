import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from pytest_gpuequiv.strategies import cancelling_sums, edge_shapes, edge_sizes, special_values, tied_scores

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
SEARCH = settings(SEEDED, max_examples=1000, phases=[Phase.generate])
DTYPES = st.sampled_from(["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])


@pytest.mark.parametrize("size", [1, 31, 32, 33, 127, 1025, 4097])
def test_sizes_reach_each_side_of_an_edge(size):
    assert find(edge_sizes(), lambda drawn: drawn == size, settings=SEARCH) == size


@SEEDED
@given(edge_shapes(3, min_size=5, max_size=300, max_elements=9000, tiles=[48]))
def test_shapes_keep_their_bounds(shape):
    assert len(shape) == 3 and math.prod(shape) <= 9000
    assert all(size in (5, 300) or size % 48 in (47, 0, 1) for size in shape)


@SEEDED
@given(st.data(), st.sampled_from([tied_scores, cancelling_sums, special_values]), DTYPES)
def test_arrays_have_the_shape_and_type_asked_for(data, strategy, dtype):
    shape = data.draw(edge_shapes(min_size=0, max_elements=500))
    array = data.draw(strategy(shape, dtype))
    assert (array.shape, array.dtype.name) == (shape, dtype)
    assert data.draw(strategy(edge_sizes(), ml_dtypes.bfloat16)).ndim == 1


@SEEDED
@given(st.data(), DTYPES)
def test_tied_scores_are_few_and_finite(data, dtype):
    scores = data.draw(tied_scores(dtype=dtype, max_distinct=5)).astype(float)
    assert np.isfinite(scores).all() and len(np.unique(scores)) <= 5


@SEEDED
@given(st.data(), DTYPES)
def test_sums_cancel_and_cannot_overflow(data, dtype):
    terms = data.draw(cancelling_sums((3, 100), dtype))
    for row in terms.astype(float):
        assert abs(math.fsum(row)) < 0.05 * np.abs(row).sum() < 0.05 * float(ml_dtypes.finfo(terms.dtype).max)


def test_the_order_of_a_cancelling_sum_matters():
    def gap(row):
        return abs(np.cumsum(row)[-1] - np.cumsum(row[::-1])[-1]) / abs(math.fsum(row))

    assert gap(find(cancelling_sums(1000), lambda row: gap(row) > 0.1, settings=SEARCH)) > 0.1


@pytest.mark.parametrize("bits", [0x8000, 0x0001, 0x7F7F, 0xFF80, 0x7FC0])
def test_special_values_appear(bits):
    array = find(special_values(8, "bfloat16"), lambda array: bits in array.view("u2"), settings=SEARCH)
    assert bits in array.view("u2")


@SEEDED
@given(st.data(), DTYPES)
def test_special_values_can_leave_out_nan_and_infinity(data, dtype):
    assert not np.isnan(data.draw(special_values(40, dtype, allow_nan=False)).astype(float)).any()
    finite = data.draw(special_values(40, dtype, allow_nan=False, allow_infinity=False))
    assert np.isfinite(finite.astype(float)).all()


@pytest.mark.parametrize(
    ("strategy", "options", "text"),
    [
        (edge_sizes, {"min_size": 9, "max_size": 8}, "max_size=8"),
        (edge_sizes, {"tiles": 32}, "tiles=32"),
        (edge_shapes, {"min_size": 64, "max_elements": 100}, "max_elements=100"),
        (tied_scores, {"dtype": "int32"}, "dtype='int32'"),
        (special_values, {"shape": (2, -1)}, r"shape=\(2, -1\)"),
    ],
)
def test_bad_arguments(strategy, options, text):
    with pytest.raises((TypeError, ValueError), match=text):
        strategy(**options)


def test_without_hypothesis_the_error_names_the_extra():
    code = "import sys; sys.modules['hypothesis'] = None; import pytest_gpuequiv.strategies"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "install pytest-gpuequiv[hypothesis]" in result.stderr
