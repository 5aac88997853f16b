"""Quick tests of small answers that promise nothing but their k. Each is enough for a pass, and never fails one."""

import math

import numpy as np

from ...formats.arrays import Array, to_numpy
from ..elements import builtin, count_true
from ..result import Comparison, Measure, lazy_pass
from .inputs import Answer

_MOST = 1 << 18  # picks or scores. On more, the full check's fixed cost no longer counts
_MOST_COLUMNS = 1 << 30  # a larger index may be a sentinel
_NO_FAULTS = [Measure("failing rows", 0, 0), Measure("wrong picks", 0, 0)]


def passed(check: str, answer: Answer, *, identical: bool = False) -> Comparison:
    return lazy_pass(check, identical, answer.subject, _NO_FAULTS.copy)


def have_same_picks(actual: Answer, expected: Answer, shape: tuple[int, ...]) -> bool:
    """Whether each row has the same distinct indices on both sides, and each index the same finite value."""
    parts = *actual, *expected
    if {getattr(part, "shape", None) for part in parts} != {shape} or not 0 < math.prod(shape) <= _MOST:
        return False
    ours, our_indices, theirs, their_indices = map(to_numpy, parts)
    if ours.dtype != theirs.dtype or ours.itemsize > 4 or count_true(np.isfinite(theirs)) < theirs.size:
        return False
    picks = np.array([our_indices, their_indices], np.int64)
    if count_true(picks.view(np.uint64) >= _MOST_COLUMNS):
        return False
    picks <<= 32  # a value's bits go below its index, so that one sort moves both
    picks |= np.array([ours, theirs], ours.dtype).view(f"u{ours.itemsize}")
    picks.sort()
    return picks[0].tobytes() == picks[1].tobytes() and _are_distinct(picks[0] >> 32)


def picks_the_largest(answer: Answer, scores: Array) -> bool:
    """Whether the indices are distinct columns, any values are their scores, and no other score is NaN or better."""
    if not (isinstance(scores, np.ndarray) and 0 < scores.size <= _MOST and answer.shape[-1]):
        return False
    width, indices = scores.shape[-1], to_numpy(answer.indices).astype(np.int64)
    if count_true(indices.view(np.uint64) >= width) or not _are_distinct(np.sort(indices)):
        return False
    places = indices + np.arange(0, scores.size, width).reshape(*scores.shape[:-1], 1)
    if answer.values is not None:
        values = to_numpy(answer.values)
        if values.dtype != scores.dtype or values.tobytes() != scores.take(places).tobytes():
            return False
    scores = builtin(scores)
    picked = scores.take(places)
    worst = picked.min(axis=-1, keepdims=True)
    return count_true(scores <= worst) + count_true(picked > worst) == scores.size


def _are_distinct(ordered: Array) -> bool:
    return not count_true(ordered[..., 1:] == ordered[..., :-1])
