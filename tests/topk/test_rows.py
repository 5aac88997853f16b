"""Rows with no picks to judge, other axes, JAX's order, and indices that cannot be."""

import numpy as np
import pytest

from pytest_gpuequiv import assert_topk_equal, assert_topk_valid
from tests.topk.helpers import answer, failure

MARK, FILL = 0x3F3F3F3F, 2**31 - 1
SCORES = np.random.default_rng(0).standard_normal((3, 9, 20)).astype("float32")


@pytest.mark.parametrize("width", [0, 20])
def test_empty_rows_are_judged_by_their_fills(width):
    scores, result = SCORES[0, :, :width], (np.full((9, 4), -np.inf, "float32"), np.full((9, 4), FILL))
    rows = {"ends": 0, "index_fill": FILL, "value_fill": -np.inf}
    assert "only padding and marks" in str(assert_topk_valid(result, scores, **rows))
    assert assert_topk_equal(result, result, **rows).passed
    assert assert_topk_equal(result, result, scores=scores, **rows).passed
    assert "nothing was compared" in str(failure(assert_topk_valid, result, scores, ends=0))
    result[1][5, 2] = 0
    assert "row 5" in str(failure(assert_topk_valid, result, scores, **rows))


def test_rows_with_nan_are_judged_by_their_marks():
    scores, indices = SCORES[0].copy(), np.zeros((9, 4), "int32")
    scores[:, 1], indices[:, 0] = np.nan, MARK
    marked = {"nan": "skip", "nan_fill": MARK}
    assert f"here {MARK}, pass nan_fill=" in str(failure(assert_topk_valid, indices, scores, nan="skip"))
    assert assert_topk_valid(indices, scores, **marked).passed
    assert assert_topk_valid(np.full((9, 4), -1), scores, nan="skip", index_fill=-1).passed
    both = np.zeros((9, 4)), indices.copy()
    assert assert_topk_equal(both, both, **marked).passed
    indices[3, 0] = 7
    assert "row 3: it holds NaN, but its first index is 7" in str(
        failure(assert_topk_valid, indices, scores, **marked)
    )
    failure(assert_topk_equal, (both[0], indices), both, **marked)
    failure(assert_topk_equal, indices, both[1], scores=scores, **marked)
    failure(assert_topk_valid, both[1], SCORES[0], **marked)
    with pytest.raises(ValueError, match='pass nan="skip" too'):
        assert_topk_valid(indices, scores, nan_fill=MARK)


def test_a_short_row_with_nan_may_come_back_whole():
    options = {"ends": 3, "index_fill": -1, "nan": "skip", "nan_fill": MARK, "order": "value"}
    assert assert_topk_valid([0, 1, 2, -1], [1, np.nan, 2, 5], **options).passed
    failure(assert_topk_valid, [0, 1, 1, -1], [1, np.nan, 2, 5], **options)


@pytest.mark.parametrize("axis", [0, 1, -2, -1])
def test_axis(axis):
    result = tuple(np.moveaxis(part, -1, axis) for part in answer(np.moveaxis(SCORES, axis, -1), 2))
    assert assert_topk_valid(result, SCORES, axis=axis, k=2, order="value").passed
    assert assert_topk_equal(result, result[1], scores=SCORES, axis=axis).passed
    assert_topk_valid(result, SCORES, axis=axis, starts=np.zeros_like(SCORES.sum(axis, keepdims=True), int))
    assert "displaced" in str(failure(assert_topk_valid, result[1], -SCORES, axis=axis))
    with pytest.raises(ValueError, match="axis=3 is not an axis"):
        assert_topk_valid(result, SCORES, axis=3)


@pytest.mark.parametrize("width", [4, 20_000])
def test_jax_ranks_nan_by_its_sign(width):
    scores = np.full(width, -np.inf, "float32")
    scores[:3] = -np.nan, np.nan, 1
    assert assert_topk_valid([1, 2, 3], scores, nan="signed", order="value").passed
    assert assert_topk_valid([0, 3], scores, nan="signed", largest=False).passed
    failure(assert_topk_valid, [1, 0], scores, nan="signed")
    jax = pytest.importorskip("jax")
    assert assert_topk_valid(jax.lax.top_k(scores, 3), scores, nan="signed", order="value").passed


@pytest.mark.parametrize("index", [-7, -1, FILL])
def test_a_tie_does_not_excuse_an_impossible_index(index):
    wrong, right = ([5.0, 3.0], np.int32([0, index])), ([5.0, 3.0], np.int32([0, 1]))
    assert f"in actual, index {index}" in str(failure(assert_topk_equal, wrong, right))
    assert f"in expected, index {index}" in str(failure(assert_topk_equal, right, wrong))


def test_indices_that_are_evidently_shifted_may_be_negative():
    assert assert_topk_equal(([5.0, 3.0], [-9, -7]), ([5.0, 3.0], [-9, 1])).passed


def test_other_values_at_the_same_indices_are_no_wrong_picks():
    values, indices = answer(SCORES[0] - 5, 5)
    noise = np.float32(0.02 * (-1) ** indices)
    text = str(failure(assert_topk_equal, (values + noise, indices), (values, indices)))
    assert "would pass" in text and "displaced" not in text and "recall" not in text
