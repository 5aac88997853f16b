"""A brute-force Top-K in plain Python, and short forms for the tests."""

import math
from collections import Counter

import numpy as np
import pytest

from pytest_gpuequiv import EquivalenceError


def failure(check, *args, **options):
    with pytest.raises(EquivalenceError) as caught:
        check(*args, **options)
    return caught.value


def outcome(check, *args, **options):
    try:
        return check(*args, **options)
    except EquivalenceError as error:
        return error.comparison


def observed(comparison, name):
    """A failure leaves out a count of 0."""
    return next((measure.observed for measure in comparison.measures if measure.name == name), 0)


def merit(score, largest=True, nan="error"):
    score = int(score) if isinstance(score, np.integer | int) else float(score)
    rank = (1 if nan == "largest" else -1, 0) if math.isnan(score) else (0, score)
    return rank if largest else (-rank[0], -rank[1])


def wrong_picks(row, window, picked, **ranking):
    """How many of the picked columns are not among the best of the window, ties aside."""
    best = sorted((merit(row[column], **ranking) for column in window), reverse=True)[: len(picked)]
    return (Counter(best) - Counter(merit(row[column], **ranking) for column in picked)).total()


def top_indices(scores, k, largest=True):
    """A right answer for scores without NaN, best first."""
    wide = scores.astype(np.float64)
    return np.argsort(-wide if largest else wide, axis=-1, kind="stable")[..., :k]


def answer(scores, k, largest=True):
    indices = top_indices(scores, k, largest)
    return np.take_along_axis(scores, indices, axis=-1), indices
