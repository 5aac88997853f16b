"""Quick tests of answers that promise nothing but their k. Each is enough for a pass, and never fails one."""

import math
from typing import Any

import numpy as np

from ...formats.arrays import Array, to_numpy
from ..cuda.runtime import DEVICE_ERRORS
from ..elements import builtin, count_true
from ..result import Comparison, Measure, lazy_pass
from ..threads import map_on_threads, thread_count
from .device_scores import READ_ON_DEVICE, are_all_right, pair_picks
from .inputs import Answer
from .scores import Ranking, count_no_better

_MOST = 1 << 18  # picks, or scores of one row. On more, the full check's fixed cost no longer counts
_THREAD_SCORES = 1 << 21  # fewer do not repay starting a thread
_MOST_COLUMNS = 1 << 30  # a larger index may be a sentinel
_NO_FAULTS = [Measure("failing rows", 0, 0), Measure("wrong picks", 0, 0)]


def equal_pass(check: str, actual: Answer, expected: Answer, shape: tuple[int, ...]) -> Comparison | None:
    """A pass if each row has the same distinct indices on both sides, and each index the same finite value."""
    parts = *actual, *expected
    if {getattr(part, "shape", None) for part in parts} != {shape} or not math.prod(shape):
        return None
    try:
        same, identical = pair_picks(actual, expected, _MOST_COLUMNS)
    except DEVICE_ERRORS:
        if math.prod(shape) > _MOST:
            return None
        on_host = list(map(to_numpy, parts))
        same, identical = _have_same_picks(*on_host), not count_true(on_host[1] != on_host[3])
    return lazy_pass(check, identical, actual.subject, _NO_FAULTS.copy) if same else None


def valid_pass(check: str, answer: Answer, scores: Any, ranking: Ranking) -> Comparison | None:
    """A pass if the indices are distinct columns, any values are their scores, and no other is NaN or better."""
    if isinstance(scores, np.ndarray):
        is_right, notes = _picks_the_largest(answer, scores), []
    else:
        is_right, notes = are_all_right(scores, answer, ranking), [READ_ON_DEVICE]
    return lazy_pass(check, False, answer.subject, _NO_FAULTS.copy, tuple(notes)) if is_right else None


def _have_same_picks(ours: Array, our_indices: Array, theirs: Array, their_indices: Array) -> bool:
    if ours.dtype != theirs.dtype or ours.itemsize > 4 or count_true(np.isfinite(theirs)) < theirs.size:
        return False
    picks = np.array([our_indices, their_indices], np.int64)
    if count_true(picks.view(np.uint64) >= _MOST_COLUMNS):
        return False
    picks <<= 32  # a value's bits go below its index, so that one sort moves both
    picks |= np.array([ours, theirs], ours.dtype).view(f"u{ours.itemsize}")
    picks.sort()
    return picks[0].tobytes() == picks[1].tobytes() and _are_distinct(picks[0] >> 32)


def _picks_the_largest(answer: Answer, scores: Array) -> bool:
    width = scores.shape[-1]
    if not (0 < width <= _MOST and 0 < math.prod(answer.shape) <= _MOST):
        return False
    if scores.size > _MOST and not scores.flags.c_contiguous:  # taking from it would copy it
        return False
    indices = to_numpy(answer.indices).astype(np.int64)
    if count_true(indices.view(np.uint64) >= width) or not _are_distinct(np.sort(indices)):
        return False
    places = indices + np.arange(0, scores.size, width).reshape(*scores.shape[:-1], 1)
    picked = scores.take(places)
    if answer.values is not None:
        values = to_numpy(answer.values)
        if values.dtype != scores.dtype or values.tobytes() != picked.tobytes():
            return False
    picked = builtin(picked)
    worst = picked.min(axis=-1, keepdims=True)
    if scores.size <= _MOST:
        return count_true(picked > worst) + count_no_better(scores, worst) == scores.size
    rows, by_row, step = scores.reshape(-1, width), worst.reshape(-1, 1), _MOST // width

    def count(top: int) -> int:
        return count_no_better(rows[top : top + step], by_row[top : top + step])

    counts = map_on_threads(count, range(0, len(rows), step), thread_count(scores.size // _THREAD_SCORES))
    return count_true(picked > worst) + sum(counts) == scores.size


def _are_distinct(ordered: Array) -> bool:
    return not count_true(ordered[..., 1:] == ordered[..., :-1])
