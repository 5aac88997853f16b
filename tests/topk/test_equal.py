import re

import ml_dtypes
import numpy as np
import pytest

from pytest_gpuequiv import LooseToleranceWarning, assert_topk_equal
from tests.topk.helpers import answer, failure, observed

INF, NAN = np.inf, np.nan


def unequal(*args, **options):
    return str(failure(assert_topk_equal, *args, **options))


def test_ties_are_equal_but_not_identical():
    assert assert_topk_equal([0, 1], [0, 2], scores=[5, 3, 3, 1]).verdict == "close"
    assert assert_topk_equal(([5, 3], [0, 1]), ([5, 3], [0, 2])).verdict == "close"
    assert assert_topk_equal(([5, 3], [0, 1]), ([3, 5], [1, 0])).verdict == "close"
    assert assert_topk_equal(([0.0], [0]), ([-0.0], [0])).verdict == "close"
    assert assert_topk_equal(([5, 3], [0, 1]), ([5, 3], [0, 1])).verdict == "identical"


def test_a_failure_names_the_pick_and_what_it_displaced():
    text = unequal([[0, 1], [0, 3]], [[0, 2], [1, 0]], scores=[[5, 3, 3, 1]] * 2)
    assert "row 1: actual's index 3 (value 1)" in text and "displaced its index 1 (value 3)" in text


def test_repeats_of_a_value_count():
    assert "no match" in unequal([2.0, 2.0, 1.0], [2.0, 1.0, 1.0])


def test_the_same_broken_answer_twice_is_no_pass():
    zeros = np.zeros((2, 4)), np.zeros((2, 4), int)
    assert "looks unwritten" in unequal(zeros, zeros)
    assert "past the row's end" in unequal([9], [9], scores=[1, 2])
    assert "in expected, slot 0 holds the value 4" in unequal(([5], [0]), ([4], [0]), scores=[5, 4])


def test_right_values_with_wrong_indices():
    assert "index 1 (value 5), but expected gives it 3" in unequal(([5, 3], [1, 0]), ([5, 3], [0, 1]))
    assert "only actual has index 7" in unequal(([5, 3], [7, 1]), ([5, 3], [0, 1]))


def test_scores_computed_on_each_arch():
    theirs = np.float32([[9, 1.0000001, 1.0, 0.5]])
    ours = np.float32([[9.000001, 1.0, 1.0000002, 0.5]])
    assert "rtol=" in unequal(answer(ours, 2), answer(theirs, 2))
    assert_topk_equal(answer(ours, 2), answer(theirs, 2), rtol=1e-6)
    assert_topk_equal(answer(ours, 2), answer(theirs, 2), rtol=1e-6, scores=theirs)
    assert_topk_equal(answer(ours, 3)[1], answer(theirs, 3)[1], rtol=1e-6, scores=theirs, order="value")
    assert "within rtol=1e-06" in unequal(([[9, 0.5]], [[0, 3]]), answer(theirs, 2), rtol=1e-6)


def test_a_tolerance_that_zeros_would_meet_warns():
    with pytest.warns(LooseToleranceWarning, match="atol=0.1"):
        assert_topk_equal([0.02, 0.01], [0.03, 0.01], atol=0.1)


@pytest.mark.parametrize("options", [{}, {"ends": 2}, {"index_fill": -1}, {"ends": 2, "value_fill": -INF}])
def test_padding(options):
    ours, theirs = ([5, 3, -INF, -INF], [0, 1, -1, -1]), ([3, 5, -INF, -INF], [1, 0, -1, -1])
    assert_topk_equal(ours, theirs, **options)
    assert "row 0" in unequal(([5, -INF, -INF, -INF], [0, -1, -1, -1]), theirs, **options)


def test_padding_that_is_not_declared():
    padded = [5.0, 0, 0], [0, -1, -1]
    assert "index_fill=-1 would pass" in unequal(padded, padded)
    assert_topk_equal(([5.0, 7, 8], [0, 3, 3]), padded, ends=1)
    with pytest.raises(ValueError, match="also a valid index"):
        assert_topk_equal(padded, padded, offsets=-4, index_fill=-1)


def test_negative_indices_need_no_offsets():
    assert assert_topk_equal(([5, 3], [-8, -7]), ([5, 3], [-8, -6])).passed


def test_nan():
    ours, theirs = np.array([[NAN, 1], [2, 1]]), np.array([[NAN, 7], [1, 2]])
    assert "its values hold NaN" in unequal(ours, ours)
    assert "1 of 2 rows hold NaN" in str(assert_topk_equal(ours, theirs, nan="skip"))
    assert "no match" in unequal(ours, np.array([[3.0, 1], [2, 1]]), nan="skip")
    assert_topk_equal(ours, ours[:, ::-1], nan="largest")
    assert_topk_equal([[77], [1]], [[0], [1]], scores=theirs, nan="skip")


@pytest.mark.parametrize("values", [np.empty((0, 3)), np.empty((3, 0)), np.full(3, NAN), np.full(3, -INF)])
def test_nothing_is_no_pass(values):
    assert "nothing was compared" in unequal(values, values, nan="largest")


def test_recall():
    theirs = np.arange(100.0)
    ours = np.r_[theirs[5:], -np.arange(1, 6)]
    assert observed(assert_topk_equal(ours, theirs, min_recall=0.95), "wrong picks") == 5
    assert observed(assert_topk_equal(ours, theirs, min_recall=0.95, rtol=1e-3), "wrong picks") == 5
    assert "min_recall=0.95 would pass" in unequal(ours, theirs, min_recall=0.96)


def test_order_and_shape():
    assert "in actual, out of value order" in unequal([3.0, 5.0], [5.0, 3.0], order="value")
    assert "actual's values have shape (1,), not (2,)" in unequal([5.0], [5.0, 3.0])
    assert "not (3,)" in unequal([5.0, 3.0], [5.0, 3.0], k=3)


def test_mixed_types_and_forms():
    scores = np.random.default_rng(0).standard_normal((2, 3, 999)).astype(ml_dtypes.bfloat16)
    values, indices = answer(scores, 64)
    assert_topk_equal([values.astype("float32"), indices.astype("int32")], (values, indices))
    assert assert_topk_equal((None, indices), (values, None), scores=scores).verdict == "close"
    assert_topk_equal(([5, 3], [0, 1]), ([5.0, 3.0], [0, 2]))
    assert "no match" in unequal(([2**60 + 1], [1]), ([2**60], [0]))


@pytest.mark.parametrize(
    ("options", "text"),
    [({"actual": [0, 1]}, "pass scores="), ({"rtol": -1}, "rtol=-1"), ({"order": "index"}, "has no indices")],
)
def test_bad_arguments(options, text):
    with pytest.raises(ValueError, match=text):
        assert_topk_equal(**{"actual": [5.0, 3.0], "expected": [5.0, 3.0], **options})


def test_recall_does_not_excuse_a_forgotten_offset():
    values, indices = np.arange(10.0, 0, -1), np.arange(10)
    assert assert_topk_equal((values, np.where(indices == 3, 99, indices)), (values, indices), min_recall=0.9)
    with pytest.raises(AssertionError, match="lacks 8 of expected's best indices"):
        assert_topk_equal((values, indices + 2000), (values, indices), min_recall=0.9)


@pytest.mark.parametrize("seed", range(30))
def test_a_tolerance_that_is_offered_passes_and_hides_no_fault(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(rng.choice([0, 5]), 1, (4, 50)).astype("float32")
    size = rng.choice([1e-5, 1e-3, 0.1])
    ours, theirs = answer(scores + np.float32(size * rng.normal(size=scores.shape)), 8), answer(scores, 8)
    offered = re.findall(r"([ar]tol)=(\S+) would pass", unequal(ours, theirs))
    assert offered or size > 1e-5
    for name, limit in offered:
        assert_topk_equal(ours, theirs, **{name: float(limit)})
        for factor in (0, 1.05):
            unequal((factor * theirs[0], theirs[1]), theirs, **{name: float(limit)})
    assert "would pass" not in unequal((1.01 * theirs[0], theirs[1]), theirs)


def test_an_option_that_would_not_pass_is_not_offered():
    assert "index_fill" not in unequal(([5.0, 0, 0], [0, -1, -1]), ([4.0, 0, 0], [0, -1, -1]))
    assert "min_recall" not in unequal([1.0, 3.0, 4.0, 5.0], [5.0, 4.0, 3.0, 2.0], order="value")
