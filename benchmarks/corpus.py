"""False alarms and missed bugs on fixtures/corpus/pairs.npz, for this package and its peers, with no tuning.

python benchmarks/corpus.py    # a peer that is not installed (torch, polygraphy) is left out
python benchmarks/corpus.py --wrap [FIRST_SEED SEEDS]    # the fixture beside wrapped tests; it needs torch
"""

import sys
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from measure import target
from tabulate import tabulate

from pytest_gpuequiv import assert_aggregate_close
from pytest_gpuequiv.formats.arrays import from_numpy, is_extended

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.close.corpus import corpus
from tests.wrap.judges import JUDGES, generated_cases, mistakes, real_cases

SHAPES = (1, 1), (1, 33), (3, 2), (5, 129), (17, 16), (96, 40), (500, 5), (130, 257)


def widened(check):
    """For a peer that cannot take bfloat16 or float8."""
    return lambda *pair: check(
        *(each.astype(np.float32) if is_extended(each.dtype) else each for each in pair)
    )


def torch_close(actual, expected):
    import torch

    torch.testing.assert_close(from_numpy(actual, "torch"), from_numpy(expected, "torch"))


def polygraphy_simple(actual, expected):
    from polygraphy.comparator import IterationResult, SimpleCompareFunc
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    if actual.dtype.kind == "c":  # it cannot take complex numbers
        actual, expected = actual.view(actual.real.dtype), expected.view(expected.real.dtype)
    results = (IterationResult({"output": each}) for each in (actual, expected))
    assert SimpleCompareFunc(infinities_compare_equal=True)(*results)["output"]


def cosine(actual, expected):
    finite = np.isfinite(expected)
    ours, theirs = (each[finite].astype(np.complex128) for each in (actual, expected))
    assert np.vdot(ours, theirs).real / (np.linalg.norm(ours) * np.linalg.norm(theirs)) >= 0.999


def checks():
    yield "`assert_aggregate_close`", assert_aggregate_close
    if find_spec("torch"):
        yield f"`torch.testing.assert_close` {version('torch').split('+')[0]}", torch_close
    if find_spec("polygraphy"):
        name = f"Polygraphy {version('polygraphy')} `SimpleCompareFunc`, equal infinities allowed"
        yield name, widened(polygraphy_simple)
    yield f"`numpy.testing.assert_allclose` {np.__version__}", widened(np.testing.assert_allclose)
    yield (
        "the same with `rtol=1e-2, atol=1e-2`",
        widened(partial(np.testing.assert_allclose, rtol=1e-2, atol=1e-2)),
    )
    yield "cosine ≥ 0.999", widened(cosine)


def score(check):
    """False alarms and missed bugs."""
    wrong = {True: 0, False: 0}
    for case in corpus():
        try:
            with np.errstate(all="ignore"):
                check(case.actual, case.expected)
        except AssertionError:
            wrong[case.valid] += case.valid
        else:
            wrong[case.valid] += not case.valid
    return wrong[True], wrong[False]


def both_judges(first_seed=70000, count=3):
    """On the real pairs, and on the generated operators. Small shapes are counted apart."""
    seeds = range(first_seed, first_seed + count)
    groups = {
        "real": real_cases(),
        "generated, small": generated_cases(SHAPES[:3], seeds),
        "generated, larger": generated_cases(SHAPES[3:], seeds),
    }
    for name, cases in groups.items():
        totals, wrong = mistakes(cases)
        rows = [(judge, len(wrong[judge, True]), len(wrong[judge, False])) for judge in JUDGES]
        headers = name, f"False alarms of {totals[True]:,}", f"Bugs missed of {totals[False]:,}"
        print(tabulate(rows, headers, "github"), end="\n\n")


def beside_peers():
    valid = sum(case.valid for case in corpus())
    rows = [(name, *score(check)) for name, check in checks()]
    print(
        tabulate(
            rows, ["Check", f"False alarms of {valid}", f"Bugs missed of {len(corpus()) - valid}"], "github"
        )
    )
    target("no false alarm and no missed bug", "{} and {}".format(*rows[0][1:]), rows[0][1:] == (0, 0))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--wrap"]:
        both_judges(*map(int, sys.argv[2:]))
    else:
        beside_peers()
