"""A column of printed numbers gets the verdict of the array that it was."""

import numpy as np
import pytest

from pytest_gpuequiv.compare.close.column import compare_column
from pytest_gpuequiv.compare.precision import are_fills
from tests.close.helpers import compare, jittered, normal


@pytest.mark.parametrize(("factor", "passes"), [(1 + 1e-5, True), (1 + 5e-5, False)])
def test_parsed_float32_is_judged_as_float32(factor, passes):
    expected = normal(2000)
    actual = expected * np.float32(factor)
    assert compare(actual, expected).passed == passes
    assert compare_column(actual.astype(float), expected.astype(float), dtype="float32").passed == passes


def test_what_printing_lost_is_no_error():
    expected = normal(20_000, "float64")
    pair = jittered(expected, 2e-5).round(3), expected.round(3)
    assert not compare_column(*pair, dtype="float32").passed
    assert compare_column(*pair, lost=1e-3, dtype="float32").verdict == "close"


@pytest.mark.parametrize("wrong", [lambda x: x.round(3) + 1e-3, lambda x: np.trunc(x * 1000) / 1000])
def test_printing_has_no_bias(wrong):
    values = normal(200, "float64")
    assert not compare_column(wrong(values), values.round(3), lost=1e-3, dtype="float32").passed


def test_one_value_that_repeats_may_round_the_other_way_throughout():
    assert compare_column(np.tile([0.124, 2], 500), np.tile([0.123, 2], 500), lost=1e-3).passed


def test_a_failure_shows_the_values_as_they_were_printed():
    result = compare_column(np.array([1.5, 2.253]), np.array([1.5, 2.25]), lost=1e-3)
    assert "actual 2.253, expected 2.25" in str(result)


@pytest.mark.parametrize(
    ("values", "fills"),
    [
        ([1.5, -999, 2.5, -999], [-999, -999]),
        ([1.5, 1e20, np.nan, -9999, -999], [1e20, -9999, -999]),
        ([1.5, 5000.3, 2.5], []),
        ([999, 998, 500], []),
    ],
)
def test_the_fills_of_a_column(values, fills):
    values = np.array(values)
    assert values[are_fills(values)].tolist() == fills


def test_a_bias_in_fine_digits_is_not_charged_to_equal_values_with_coarse_ones():
    expected = np.append(np.linspace(1, 2, 300).round(7), 1.0)
    lost = np.append(np.full(300, 1e-7), 0.1)
    higher = expected + np.where(lost < 0.1, lost, 0)
    assert compare_column(higher, expected, lost=lost, dtype="float32").passed
    assert not compare_column(
        expected + 1e4 * (higher - expected), expected, lost=1e-3, dtype="float32"
    ).passed
