"""False alarms and missed bugs on generated operators, at seeds and shapes that the tests do not use.

python benchmarks/operators.py [FIRST_SEED [SEEDS]]    # needs torch
"""

import collections
import itertools
import sys
from pathlib import Path

import torch
from tabulate import tabulate

from pytest_gpuequiv import assert_aggregate_close

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.close.operators import FAMILIES, pairs

CHECKS = {"assert_aggregate_close": assert_aggregate_close, "torch": torch.testing.assert_close}
DTYPES = torch.float64, torch.float32, torch.bfloat16, torch.float16
SHAPES = (1, 1), (1, 33), (3, 2), (5, 129), (17, 16), (96, 40), (500, 5), (130, 257)


def passes(check, actual, expected):
    try:
        check(actual, expected)
    except AssertionError:
        return False
    return True


def main(first_seed=1000, count=5):
    total, wrong, ours = collections.Counter(), collections.Counter(), collections.Counter()
    seeds = range(first_seed, first_seed + count)
    for family, dtype, shape, seed in itertools.product(FAMILIES, DTYPES, SHAPES, seeds):
        for variant, actual, expected in pairs(family, dtype, *shape, seed):
            bug = variant.startswith("bug")
            total[bug] += 1
            for name, check in CHECKS.items():
                mistaken = passes(check, actual, expected) == bug
                wrong[name, bug] += mistaken
                if mistaken and check is assert_aggregate_close:
                    ours["missed" if bug else "false alarm", family, str(dtype)] += 1
    headers = "Check", f"False alarms of {total[False]:,}", f"Bugs missed of {total[True]:,}"
    print(tabulate([(name, wrong[name, False], wrong[name, True]) for name in CHECKS], headers, "github"))
    for case, count in sorted(ours.items()):
        print(count, *case)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
