"""When a target's error, beside the baseline's, is a difference."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_gpuequiv.compare.precision import format_named, format_of
from pytest_gpuequiv.formats.arrays import dtype_named
from pytest_gpuequiv.model.observations import Observation, Observations
from pytest_gpuequiv.watch import limits
from pytest_gpuequiv.watch.measuring import measure

DTYPES = [bfloat16, np.float16, np.float32, np.float64]


def observed(first, second, passed=True):
    return Observation("test.py:1", "", passed, 0.0, 1e-2, measure(first, second, 0.0))


def compare(ours, baseline, label):
    return limits.compare(Observations(tuple(ours)), Observations(tuple(baseline)), label)


def passes(ours, baseline):
    comparison = compare([observed(*ours)], [observed(*baseline)], "baseline")
    return comparison is None or comparison.passed


def softmax(rng):
    x = np.exp(rng.standard_normal((16, 256)))
    return x / x.sum(1, keepdims=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("upcast", [False, True])
@pytest.mark.parametrize("same_inputs", [False, True])
def test_four_percent_differs_whichever_way_round(dtype, upcast, same_inputs):
    def pair(seed, gain):
        reference = softmax(np.random.default_rng(seed))
        out = (gain * reference).astype(dtype)
        return out.astype(np.float64) if upcast else out, reference

    baseline, seed = pair(0, 1), 0 if same_inputs else 1
    assert passes(pair(seed, 1), baseline)
    assert not passes(pair(seed, 1.04), baseline)
    assert not passes(pair(seed, 1.04)[::-1], baseline)


def sums(rng, dtype, outputs, order):
    """Rows that nearly cancel, summed in float32 in two orders."""
    x = rng.standard_normal((outputs, 4096)).astype(dtype).astype(np.float32)
    return order(x).astype(dtype), x.sum(1).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize("outputs", [1, 2, 4, 32])
@pytest.mark.parametrize("same_inputs", [False, True])
def test_another_order_of_summing_is_no_difference(dtype, outputs, same_inputs):
    for seed in range(100):
        # The baseline sums as the reference does, so its error is 0.
        baseline = sums(np.random.default_rng(seed), dtype, outputs, lambda x: x.sum(1))
        rng = np.random.default_rng(seed if same_inputs else seed + 1000)
        assert passes(sums(rng, dtype, outputs, lambda x: x.cumsum(1)[:, -1]), baseline), seed


def test_problems_of_unlike_conditioning_are_no_difference():
    def solved(seed):
        a, b = np.split(np.random.default_rng(seed).standard_normal((48, 49), dtype=np.float32), [48], axis=1)
        return np.linalg.inv(a) @ b, np.linalg.solve(a.astype(float), b.astype(float))

    assert [seed for seed in range(200) if not passes(solved(seed), solved(seed + 1000))] == []


def test_a_single_float32_scalar_can_differ():
    assert not passes((np.float32(1.04 * 2.3), 2.3), (np.float32(2.3), 2.3))


def test_one_wrong_element_among_many_differs():
    reference = np.random.default_rng(0).standard_normal(1 << 20)
    out = reference.astype(np.float16)
    wrong = out.copy()
    wrong[77] += 0.1
    comparison = compare([observed(wrong, reference)], [observed(out, reference)], "baseline")
    assert [item.name for leaf in comparison.leaves() for item in leaf.measures if not item.passed] == [
        "worst element"
    ]


@pytest.mark.parametrize("scale", [2.0**-900, 1.0, 2.0**900])
def test_the_verdict_survives_a_rescale_and_infinities(scale):
    reference = softmax(np.random.default_rng(0)) * scale
    reference[0, :3] = np.inf, -np.inf, np.nan
    baseline = reference * (1 + 1e-15), reference
    assert passes((reference * (1 + 3e-15), reference), baseline)
    assert not passes((reference * (1 + 1e-6), reference), baseline)


def test_against_zeros_the_baselines_own_residual_sets_the_limit():
    noise, zeros = np.random.default_rng(0).standard_normal(999), np.zeros(999)
    assert passes((1e-7 * noise, zeros), (1e-8 * noise, zeros))
    assert not passes((1e-3 * noise, zeros), (1e-8 * noise, zeros))
    assert compare([observed(1e-7 * noise, zeros)], [observed(zeros, zeros)], "baseline") is None


def test_a_comparison_that_is_meant_to_fail_is_left_alone():
    x = np.random.default_rng(0).standard_normal(999)
    assert compare([observed(9 * x, x, False)], [observed(1.01 * x, x, False)], "baseline") is None


def test_occurrences_pair_by_order_unless_their_number_differs():
    x = np.random.default_rng(0).standard_normal(999)
    exact, rough = observed(x, x), observed(1.01 * x, x)
    assert [leaf.path for leaf in compare([rough, rough], [rough, exact], "b").leaves()] == ["test.py:1 #2"]
    assert compare([rough], [exact, rough], "b").passed


X = np.random.default_rng(0).standard_normal(4096, dtype=np.float32)
HALF_NAN = np.where(np.arange(4096) % 2, X, np.nan)
FLAT = np.full(4096, 1 / 512, np.float32)


def masked(values, fill):
    return np.where(np.arange(4096) % 3, values, np.float32(fill))


@pytest.mark.parametrize(
    ("ours", "baseline"),
    [
        pytest.param((HALF_NAN, X), (X, X), id="NaN on one side"),
        pytest.param((HALF_NAN, HALF_NAN), (X, X), id="NaN on both"),
        pytest.param((np.where(X > 1, np.nan, X),) * 2, (X, X), id="some NaN on both"),
        pytest.param(
            (0 * X, X.round() / 1024), (X.round() / 1024,) * 2, id="zeros for small quantised values"
        ),
        pytest.param((0 * X, 0 * X), (X, X), id="zeros on both"),
        pytest.param((0 * FLAT, FLAT), (FLAT, FLAT), id="an exact baseline"),
        pytest.param((1.02 * X.round(), X.round()), (X.round(), X.round()), id="whole numbers"),
        pytest.param((X.astype(bfloat16).astype("f4"), X), (X, X), id="coarser values"),
        pytest.param(((1.04 * X).astype("f2"), X), (X, X), id="another dtype"),
        pytest.param((1.04 * X[:999], X[:999]), (X, X), id="another shape"),
        *(
            pytest.param(
                (masked(1.04 * X, fill), masked(X, fill)), (masked(X, fill),) * 2, id=f"a fill of {fill}"
            )
            for fill in (-1e4, 1e9, np.finfo("f4").min)
        ),
    ],
)
def test_these_differ(ours, baseline):
    assert passes(baseline, baseline) and not passes(ours, baseline)


def test_a_dtype_that_the_test_chose_by_card_has_its_own_rounding():
    assert passes((X.astype(bfloat16), X), (X, X))


def test_a_comparison_is_found_on_another_line():
    moved = replace(observed(1.04 * X, X), site="test.py:2")
    assert not compare([moved], [observed(X, X)], "golden").passed


def test_what_cancelling_leaves_is_not_judged():
    rows = np.random.default_rng(0).standard_normal((64, 64), dtype=np.float32)
    rows -= rows.mean(1, keepdims=True)
    reference = rows.sum(1)
    assert (
        compare([observed(rows.cumsum(1)[:, -1], reference)], [observed(reference, reference)], "b") is None
    )


def test_rounding_may_move_quantised_values_by_a_level():
    levels = (3 * X).round()
    assert passes(((3 * X.astype(bfloat16).astype("f4")).round(), levels), (levels, levels))


GRID = np.random.default_rng(0).standard_normal((1024, 256))
GRID[7] /= 50


def failing_measures(ours, baseline):
    comparison = compare([observed(*ours)], [observed(*baseline)], "baseline")
    return {
        item.name: item.where for leaf in comparison.leaves() for item in leaf.measures if not item.passed
    }


@pytest.mark.parametrize("order", [1, -1], ids=["reference second", "reference first"])
@pytest.mark.parametrize("upcast", [False, True])
@pytest.mark.parametrize(
    ("dtype", "place", "factor", "name", "where"),
    [
        (np.float16, np.s_[-1], 1.005, "worst row", "row 1023"),
        (np.float16, np.s_[:, 3], 1.005, "worst column", "column 3"),
        (bfloat16, np.s_[:], 1.01, "gain", ""),
        (bfloat16, np.s_[7], 0, "worst row", "row 7"),
        (bfloat16, np.s_[7], 30, "worst row", "row 7"),
    ],
)
def test_a_fault_that_rel_l2_hides_is_named(dtype, place, factor, name, where, upcast, order):
    def pair(values):
        out = values.astype(dtype)
        return (out.astype("f4") if upcast else out, GRID)[::order]

    wrong = GRID.copy()
    wrong[place] *= factor
    assert failing_measures(pair(wrong), pair(GRID))[name] == where


def test_a_row_that_is_as_wrong_on_the_baseline_is_no_difference():
    def pair(factor):
        out = GRID.copy()
        out[8] *= factor
        return out.astype(bfloat16), GRID

    assert passes(pair(1.2), pair(0.9)) and not passes(pair(1.2), pair(1))


def test_a_baseline_from_an_old_recording_is_held_to_what_it_has():
    def old(first, second):
        item = observed(first, second)
        return replace(item, gap=replace(item.gap, structure=None))

    wrong = GRID.astype("f2")
    wrong[5, 5] += 0.1
    baseline = [old(GRID.astype("f2"), GRID)]
    (leaf,) = compare([observed(wrong, GRID)], baseline, "golden").leaves()
    assert [(item.name, item.passed) for item in leaf.measures] == [("rel L2", True), ("largest gap", False)]


def with_nan(values, count):
    return np.where(np.arange(values.size) < count, np.nan, values)


@pytest.mark.parametrize(
    ("ours", "baseline"),
    [
        pytest.param((with_nan(X, 1),) * 2, (X, X), id="one of many, on both sides"),
        pytest.param((with_nan(X[:3], 1),) * 2, (X[:3],) * 2, id="one of three"),
        pytest.param((np.nan, np.nan), (2.3, 2.3), id="a loss"),
        pytest.param((with_nan(0 * X, 1),) * 2, (0 * X,) * 2, id="among zeros"),
        pytest.param((with_nan(X, 3),) * 2, (with_nan(X, 2),) * 2, id="one more than the baseline"),
    ],
)
def test_nan_that_the_baseline_lacks_differs(ours, baseline):
    assert passes(baseline, baseline) and not passes(ours, baseline)


@pytest.mark.parametrize("order", [1, -1])
def test_one_absent_fill_differs(order):
    filled = masked(X, -1e9)
    wrong = filled.copy()
    wrong[3] = 0.5
    assert not passes((wrong, filled)[::order], (filled, filled))


def test_an_exact_baseline_does_not_show_that_the_work_was_in_float64():
    reference, next_up = X.astype(float) / 3, np.nextafter(X, np.float32(9)).astype(float) / 3
    assert passes((next_up, reference), (reference, reference))
    assert not passes((1.001 * reference, reference), (reference, reference))
    assert not passes((reference.astype("f4").astype(float), reference), (reference, reference))


def test_a_reference_that_may_be_the_baselines_saved_output_sets_no_tight_limit():
    def judged(ours, baseline):
        return compare([observed(ours, X)], [replace(observed(baseline, X), loads=True)], "b").passed

    assert judged(1.003 * X, X) and not judged(0 * X, X)
    assert not judged(1.003 * X, np.nextafter(X, np.float32(9)))


def test_a_sample_of_zeros_does_not_pass_for_a_coarse_type():
    sparse = np.zeros((64, 1024), "f4")
    sparse[3, 500:600] = X[:100]
    assert not passes((1.001 * sparse, sparse), (sparse, sparse))


@pytest.mark.parametrize(
    ("site", "code"),
    [
        ("test.py:1", "assert_close(out, ref['a'], rtol=0.1)"),
        ("test.py:9", 'assert_close( out, ref["a"], rtol=0.1, )'),
        ("test.py:1", "assert_close(out, ref['a'], rtol=0.2)"),
    ],
)
def test_a_comparison_is_found_after_an_edit(site, code):
    recorded = replace(observed(X, X), code="assert_close(out,ref['a'],rtol=0.1)")
    assert not compare([replace(observed(1.04 * X, X), site=site, code=code)], [recorded], "golden").passed


def test_another_branchs_comparison_is_no_partner():
    branch = replace(observed(1.04 * X, X), site="test.py:3", code="assert_close(fp8, ref)")
    assert compare([branch], [replace(observed(X, X), code="assert_close(out, ref)")], "b") is None


def test_the_audit_finds_the_least_atol():
    reference = softmax(np.random.default_rng(0))
    out = (reference + 1e-6 * np.random.default_rng(1).standard_normal(reference.shape)).astype("f2")
    gap = measure(out, reference, None, audits=True)
    least = (abs(out - reference) - gap.tight_rtol * reference).max()
    assert gap.needed_atol == pytest.approx(max(least, gap.tight_rtol * max(gap.rms) / 2), rel=0.1)
    assert gap.needed_atol < gap.max_error / 2


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn"])
def test_a_format_is_the_same_by_its_name_as_by_its_dtype(name):
    assert format_named(name) == format_of(dtype_named(name))
