"""An output of Python's own numbers passes as it would if each leaf were judged at once."""

import gc
import math
import pickle
from unittest import mock

import numpy as np
import pytest

from pytest_gpuequiv.compare.close import check
from pytest_gpuequiv.compare.defaults import use_limits
from tests.close.helpers import compare

LEAVES = 1.5, math.nextafter(1.5, 2), 1.5 + 1e-11, 0.0, -0.0, 5e-324, math.inf, 1, 1.0, True, 2**70, "a", None


def leaf_by_leaf(actual, expected):
    with mock.patch.object(check, "scalars_pass", return_value=None):
        return compare(actual, expected)


@pytest.mark.parametrize("beside", [None, 0.25, np.arange(3.0)], ids=str)
def test_every_pair_of_leaves_has_the_same_result(beside):
    for ours in LEAVES:
        for theirs in LEAVES:
            actual, expected = ({"x": [{"y": leaf}], "z": beside} for leaf in (ours, theirs))
            result = pickle.loads(pickle.dumps(compare(actual, expected)))
            assert repr(result) == repr(leaf_by_leaf(actual, expected))


def test_configured_limits_hold():
    with use_limits({"float64": {"rtol": 0}}):
        assert not compare({"loss": 0.1 + 0.2}, {"loss": 0.3}).passed


def test_the_parts_are_those_of_the_values_and_limits_as_they_were():
    actual, expected = {"loss": 0.1 + 0.2, "steps": 7}, {"loss": 0.3, "steps": 7}
    wanted, result = leaf_by_leaf(actual, expected), compare(actual, expected)
    actual["loss"] = 9.0
    with use_limits({"float64": {"rtol": 0}}):
        assert result == wanted


def test_a_pass_leaves_the_garbage_collector_no_object_for_each_leaf():
    expected = {f"loss {step}": step / 3 for step in range(5000)}
    gc.collect()
    before = len(gc.get_objects())
    result = compare(expected, expected)
    gc.collect()
    gc.collect()  # a tuple is let go only after the tuples in it
    assert len(gc.get_objects()) - before < 500
    assert len(result.parts) == 5000
