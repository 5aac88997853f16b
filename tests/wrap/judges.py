"""Gives the same pairs to the fixture's judge and to the judge of wrapped tests."""

import collections
import itertools

from pytest_gpuequiv import assert_aggregate_close
from pytest_gpuequiv.model.observations import Observation, Observations
from pytest_gpuequiv.watch.limits import compare
from pytest_gpuequiv.watch.measuring import measure
from tests.close.corpus import corpus


def observed(first, second):
    """A test's one comparison, whose own tolerance passes anything. Integers are not watched."""
    gap = measure(first, second, 1.0)
    return Observations((Observation("test.py:1", "", True, 1.0, 0.0, gap),) if gap else ())


def fixture_passes(actual, expected, _):
    try:
        assert_aggregate_close(actual, expected)
    except AssertionError:
        return False
    return True


def wrap_passes(ours, baseline):
    comparison = compare(observed(*ours), observed(*baseline), "baseline")
    return comparison is None or comparison.passed


# Each takes the target's output, the baseline's, and a third valid result.
JUDGES = {
    "fixture": fixture_passes,
    "exact": lambda actual, expected, _: wrap_passes((actual, expected), (expected, expected)),
    "third": lambda actual, expected, third: wrap_passes((actual, third), (expected, third)),
    "third, first": lambda actual, expected, third: wrap_passes((third, actual), (third, expected)),
}


def _with_thirds(cases):
    """The third result is the first valid one that is neither of the pair; failing that, the baseline's."""
    valid = [actual for _, is_valid, actual, _ in cases if is_valid]
    for name, is_valid, actual, expected in cases:
        third = next((each for each in valid if each is not actual and each is not expected), expected)
        yield name, is_valid, actual, expected, third


def real_cases():
    for _, cases in itertools.groupby(corpus(), lambda case: case.name.split("|")[:2]):
        yield from _with_thirds(list(cases))


def generated_cases(shapes, seeds):
    import torch

    from tests.close.operators import FAMILIES, pairs

    dtypes = torch.float64, torch.float32, torch.bfloat16, torch.float16
    for family, dtype, shape, seed in itertools.product(FAMILIES, dtypes, shapes, seeds):
        cases = [
            (f"{family}|{dtype}|{variant}|{shape}|{seed}", not variant.startswith("bug"), actual, expected)
            for variant, actual, expected in pairs(family, dtype, *shape, seed)
        ]
        yield from _with_thirds(cases)


def mistakes(cases):
    """The number of cases by validity, and the names of those that each judge got wrong, by judge and validity."""
    totals, wrong = collections.Counter(), collections.defaultdict(list)
    for name, is_valid, *arrays in cases:
        totals[is_valid] += 1
        for judge, passes in JUDGES.items():
            if passes(*arrays) != is_valid:
                wrong[judge, is_valid].append(name)
    return totals, wrong
