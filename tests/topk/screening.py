"""An answer that lies on the device gets the host's verdict, for each kind of fault. A right one stays there."""

from dataclasses import replace

import numpy as np
import pytest

from pytest_gpuequiv import assert_topk_equal, assert_topk_valid
from pytest_gpuequiv.compare.topk import inputs, quick
from pytest_gpuequiv.compare.topk.inputs import Answer
from tests.topk.helpers import answer, outcome

# The scores' type, the indices' type, k, `largest` and `order`.
CASES = [
    ("float32", "int64", 33, True, "value"),
    ("float32", "int32", 5000, False, "index"),
    ("bfloat16", "int32", 300, True, None),
    ("int8", "int64", 1, False, "value"),
]


def right_answer(scores, k, largest, order, starts, ends, offsets, index_type):
    values, indices = np.full((len(scores), k), -100, scores.dtype), np.full((len(scores), k), -1, index_type)
    for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
        keys = scores[row, start:end].astype(float)
        columns = start + np.argsort(-keys if largest else keys)[:k]
        if order == "index":
            columns.sort()
        values[row, : len(columns)], indices[row, : len(columns)] = (
            scores[row, columns],
            columns + offsets[row],
        )
    return values, indices


def faults(values, indices, scores, largest):
    """Each changes row 0, which is whole, or row 2, which is short. Some are harmless for some k."""

    def changed(*changes):
        parts = values.copy(), indices.copy()
        for part, place, value in changes:
            parts[part][place] = value
        return parts

    worst = int(scores[0].argmin() if largest else scores[0].argmax())
    yield changed((0, (0, -1), scores[0, worst]), (1, (0, -1), worst))
    yield changed((0, (0, -1), values[0, 0]), (1, (0, -1), indices[0, 0]))
    yield changed((0, 0, values[0, ::-1]), (1, 0, indices[0, ::-1]))
    yield changed((1, (0, 0), scores.shape[1]))
    yield changed((1, (0, 0), -(2**31)))
    yield changed((0, (0, 0), 1))
    yield changed((0, (3, -1), 0))
    yield changed((1, (3, -1), 0))
    yield changed((1, (2, 0), -1))


def check(upload, dtype, index_type, k, largest, order):
    scores = np.round(np.random.default_rng(0).standard_normal((4, 6000)) * 20).astype(dtype)
    rows = {"starts": [0, 100, 7, 9], "ends": [6000, 5900, 10, 9], "offsets": [0, -4000, 5, 0]}
    options = {**rows, "largest": largest, "order": order, "index_fill": -1, "value_fill": -100}
    right, on_device = right_answer(scores, k, largest, order, *rows.values(), index_type), upload(scores)

    def judged(result):
        found = outcome(assert_topk_valid, tuple(map(upload, result)), on_device, **options)
        assert replace(found, notes=found.notes[1:]) == outcome(assert_topk_valid, result, scores, **options)
        return found.passed

    assert sum(not judged(result) for result in faults(*right, scores, largest)) >= 7
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Answer, "of_rows", lambda *_: pytest.fail("the picks came to the host"))
        assert assert_topk_valid(tuple(map(upload, right)), on_device, **options).passed
        assert assert_topk_valid(upload(right[1]), on_device, **options).passed


def check_plain_answers(upload, k):
    """With no option, a right answer never comes to the host, and a wrong one gets the host's verdict."""
    scores = np.random.default_rng(0).permutation(3 * 9000).astype("float32").reshape(3, 9000)
    right = answer(scores, k)
    turned = tuple(part[:, ::-1].copy() for part in right)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Answer, "of_rows", lambda *_: pytest.fail("the picks came to the host"))
        patch.setattr(quick, "to_numpy", lambda *_: pytest.fail("the picks came to the host"))
        ours, theirs = (tuple(map(upload, each)) for each in (turned, right))
        assert assert_topk_valid(ours, upload(scores)).verdict == "close"
        assert assert_topk_equal(ours, theirs).verdict == "close"
        assert assert_topk_equal(theirs, theirs).verdict == "identical"
    for column in (scores[2].argmin(), turned[1][2, 0]):
        turned[0][2, -1], turned[1][2, -1] = scores[2, column], column
        ours = tuple(map(upload, turned))
        assert not outcome(assert_topk_valid, ours, upload(scores)).passed
        assert not outcome(assert_topk_equal, ours, theirs).passed
        assert not outcome(assert_topk_equal, theirs, ours).passed


# The batch's shape, the rows that are wrong, and how many rows' picks must then come to the host.
WRONG_ROWS = [
    ((), [()], 1),
    ((20,), [(19,)], 1),
    ((20,), [(0,), (2,), (9,)], 4),
    ((3, 2), [(1, 1)], 2),
    ((2, 7, 2), [(1, 5, 0), (1, 6, 1)], 4),
]


def check_few_rows_come_back(upload, batch, wrong_rows, most):
    """In runs of 8 rows."""
    scores = np.random.default_rng(0).standard_normal((*batch, 80)).astype("float32")
    indices = answer(scores[..., ::2], 5)[1]
    for row in wrong_rows:
        indices[row][-1] = scores[row][::2].argmin()
    on_host, fetched, of_rows = outcome(assert_topk_valid, indices, scores[..., ::2]), [], Answer.of_rows

    def counted(*arguments):
        part = of_rows(*arguments)
        fetched.append(len(part.indices))
        return part

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inputs, "_PICKS_AT_ONCE", 8 * 5)
        patch.setattr(Answer, "of_rows", counted)
        found = outcome(assert_topk_valid, upload(indices), upload(scores)[..., ::2])
    assert replace(found, notes=found.notes[1:]) == on_host
    assert (found.measures[0].observed, sum(fetched)) == (len(wrong_rows), most)
