"""A leaf among many may pass without its measures, and gets the verdict and the warnings that it would get alone."""

import warnings

import numpy as np
import pytest

from pytest_gpuequiv import assert_aggregate_close
from pytest_gpuequiv.compare.apply import verdict_of
from pytest_gpuequiv.compare.defaults import MANY_PARTS, use_limits

OTHERS = {f"other{index}": 1.0 for index in range(MANY_PARTS)}


def judged(actual, expected, others, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        sides = ({"leaf": side, **others} for side in (actual, expected))
        leaf = verdict_of(assert_aggregate_close, *sides, **options).parts[0]
    return leaf, len(caught)


def awkward_values(rng, shape, dtype):
    normal = rng.normal(size=shape)
    yield normal
    yield normal * 10 ** rng.uniform(-12, 12, shape)
    yield np.where(rng.random(shape) < 0.8, 0, normal)
    yield np.full(shape, 1.5)
    yield 1.5 + normal * np.finfo(dtype).eps
    for odd in (-1e9, np.inf, np.nan):
        yield np.where(rng.random(shape) < 0.3, odd, normal)
    for extreme in (np.finfo(dtype).tiny / 1000, np.finfo(dtype).max / 100):
        yield normal * float(extreme)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (3,), (40,), (9, 2), (2, 70), (1500,)])
def test_a_leaf_among_many_gets_its_own_verdict(shape, dtype):
    rng = np.random.default_rng(0)
    limit, brief = (200 if dtype is np.float32 else 1000) * float(np.finfo(dtype).eps), 0
    for values in awkward_values(rng, shape, dtype):
        expected = np.asarray(values, dtype)
        for share in (0, 0.98 * rng.choice([-1, 1], shape), 0.98, 1.3, 8):
            actual = np.asarray(expected.astype(float) * (1 + share * limit), dtype)
            alone, warned_alone = judged(actual, expected, {})
            among, warned_among = judged(actual, expected, OTHERS)
            assert (among.verdict, warned_among) == (alone.verdict, warned_alone)
            brief += len(among.measures) < len(alone.measures)
    assert brief


def test_a_constant_among_many_still_warns():
    expected = 1 + np.arange(40, dtype=np.float32) * 1e-7
    assert judged(np.ones(40, np.float32), expected, OTHERS)[1] == 1


def test_tighter_limits_hold_among_many():
    expected = np.linspace(1, 2, 40, dtype=np.float32)
    actual = expected * np.float32(1 + 1e-5)
    assert judged(actual, expected, OTHERS)[0].passed
    assert not judged(actual, expected, OTHERS, rel_l2=1e-6)[0].passed
    with use_limits({"float32": {"rel_l2": 1e-6}}):
        assert not judged(actual, expected, OTHERS)[0].passed
