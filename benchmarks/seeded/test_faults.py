"""One test for each fault that is drawn. locate.py runs these, and reads the report."""

import os
import random
from collections.abc import Callable
from typing import Any

import pytest
import workloads

from pytest_gpuequiv import EquivalenceError

WORKLOAD, WANTED, FIRST_SEED = os.environ["WORKLOAD"], int(os.environ["FAULTS"]), int(os.environ["SEED"])
LIMIT = 1e-2  # of the relative L2 error, after many roundings to float16
kernels: list[str] = []
caught: list[int] = []


def test_without_a_fault(gpuequiv: Any) -> None:
    kernels.extend(list(gpuequiv.run(workloads.kernels_of, WORKLOAD).values())[-1])
    gpuequiv.run(workloads.with_fault, WORKLOAD, "", 0).assert_equivalent(rel_l2=LIMIT)


def fault_test(seed: int) -> Callable[..., None]:
    def test(gpuequiv: Any) -> None:
        if len(caught) == WANTED:
            pytest.skip("enough faults have been caught")
        kernel = random.Random(f"kernel {seed}").choice(kernels)
        try:
            call = gpuequiv.using(name=kernel)
            call.run(workloads.with_fault, WORKLOAD, kernel, seed).assert_equivalent(rel_l2=LIMIT)
        except EquivalenceError as error:
            if "does not compile" in str(error) or "CompilationError" in str(error):
                pytest.xfail("the fault does not compile")
            caught.append(seed)
            raise

    return test


# Only the first failure of each test function is located, so these are not parameters of one.
globals().update({f"test_{seed}": fault_test(seed) for seed in range(FIRST_SEED, FIRST_SEED + 10 * WANTED)})


def test_no_fault_was_left_behind(gpuequiv: Any) -> None:
    test_without_a_fault(gpuequiv)
