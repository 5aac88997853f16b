"""A quick pass is the very result that the full check gives."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from pytest_gpuequiv import assert_topk_equal, assert_topk_valid
from pytest_gpuequiv.compare.topk import quick
from tests.topk.helpers import answer, outcome

DTYPES = ["float32", "float16", "float64", "int8", "uint32", ">f4", ml_dtypes.bfloat16]


def draw(rng):
    """Scores with many ties, a right answer, and that answer shuffled and perhaps spoilt."""
    shape = (*rng.integers(1, 4, rng.integers(0, 3)), rng.integers(1, 9))
    scores = rng.integers(0, rng.choice([3, 100]), shape).astype(DTYPES[rng.integers(len(DTYPES))])
    is_float = scores.dtype.kind not in "iu"
    if is_float and rng.random() < 0.3:
        scores.flat[rng.integers(scores.size)] = rng.choice([np.nan, np.inf, -np.inf, -0.0])
    values, indices = answer(scores, rng.integers(1, shape[-1] + 1))
    indices = indices.astype(rng.choice(["int32", "int64", "uint8"]))
    order = rng.permutation(indices.shape[-1])
    ours = [values[..., order], indices[..., order]]
    wrong_index = np.array(rng.choice([0, 1, shape[-1], -1, 2**31 - 1, 2**32])).astype(indices.dtype)
    fault = rng.integers(6)
    if fault < 2:
        ours[1].flat[0] = wrong_index
    if fault == 1:  # on both sides
        indices.flat[order[0]] = wrong_index
    if fault == 2:
        ours[0].flat[0] += 1
    return scores, tuple(ours), (values, indices)


def check_quick_passes(seed, upload, draws):
    rng = np.random.default_rng(seed)
    calls = []
    for scores, *answers in (draw(rng) for _ in range(draws)):
        if upload is np.asarray or scores.dtype.isnative:
            scores, (ours, theirs) = upload(scores), (tuple(map(upload, each)) for each in answers)
            calls += [(assert_topk_equal, ours, theirs), (assert_topk_valid, ours, scores)]
            calls.append((assert_topk_valid, ours[1], scores))
    with mock.patch.object(quick, "lazy_pass", wraps=quick.lazy_pass) as passed:
        results = [outcome(*call) for call in calls]
    assert len(calls) / 4 < passed.call_count < 3 * len(calls) / 4
    with mock.patch.object(quick, "lazy_pass", return_value=None):
        assert [outcome(*call) for call in calls] == results


@pytest.mark.parametrize("seed", range(4))
def test_quick_passes_change_no_result(seed):
    check_quick_passes(seed, np.asarray, 200)


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shift", [0, -9])
@pytest.mark.parametrize("spoiler", [None, np.nan, -np.nan, np.inf, 5])
def test_many_short_rows_pass_quickly_only_if_all_are_right(dtype, shift, spoiler):
    scores = (np.random.default_rng(0).standard_normal((2, 70, 2000)) + shift).astype(dtype)
    indices = answer(scores, 3)[1]
    if spoiler:
        scores[-1, -1, scores[-1, -1].argmin()] = spoiler
    with mock.patch.object(quick, "lazy_pass", wraps=quick.lazy_pass) as passed:
        assert outcome(assert_topk_valid, indices, scores).passed == passed.called == (spoiler is None)
