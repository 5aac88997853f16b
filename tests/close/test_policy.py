"""Each rule of policy.py has a case whose verdict is wrong without it. And the verdict has no cliffs."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuequiv.compare import precision
from pytest_gpuequiv.compare.close import floats, measure, operands, policy
from tests.close.helpers import compare, in_full, normal

pytestmark = pytest.mark.filterwarnings("ignore::pytest_gpuequiv.LooseToleranceWarning")
RULES = []


def rule(passes, **without):
    """The case gives `actual`, `expected` and perhaps options. `without` are constants that switch the rule off."""
    return lambda case: RULES.append(pytest.param(case, passes, without, id=case.__name__))


def noisy(exact, dtype, epsilons, operands=1.0):
    """With errors of so many epsilons of the operands."""
    noise = normal(exact.shape, "float64", 1) * epsilons * float(ml_dtypes.finfo(dtype).eps) * operands
    return (exact + noise).astype(dtype), exact.astype(dtype)


def changed(exact, dtype, place, factor):
    actual = exact.copy()
    actual[place] *= factor
    return actual.astype(dtype), exact.astype(dtype)


def scaled(shape, place, factor):
    values = normal(shape, "float64")
    values[place] *= factor
    return values


def masked_scores(fill, dtype="float32"):
    return tuple(np.where(np.tri(64), normal((64, 64)) * gain, fill).astype(dtype) for gain in (1.02, 1))


def terms(count=1 << 20):
    return np.random.default_rng(0).random(count)


@rule(True, FLOAT64=precision.FLOAT32)
def float64_sums_are_longer():
    return noisy(normal((64, 64), "float64"), "float64", 500)


@rule(True, FLOAT32=precision.HALF)
def float32_accumulates_in_its_own_precision():
    return noisy(normal((64, 64), "float64"), "float32", 100)


@rule(True, HALF=precision.HALF._replace(lone=precision.HALF.l2))
def one_value_does_not_average_out():
    return np.float16(1 + 3 / 1024), np.float16(1)


@rule(True, HALF=precision.HALF._replace(line=precision.HALF.l2))
def a_few_rows_are_little_more_than_their_worst():
    return noisy(normal((2, 4096), "float64"), "float16", 1.9)


@rule(False, HALF=precision.HALF._replace(gain=precision.HALF.l2))
def rounding_averages_out_of_a_gain():
    return changed(normal((256, 256), "float64"), "bfloat16", ..., 1.006)


@rule(False, BYTE_GAIN=1)
def float8_shows_a_gain():
    return changed(normal((256, 256), "float64"), "float8_e5m2", ..., 1.05)


@rule(True, ROUNDED_SCALE=0)
def but_its_scale_factor_may_have_been_rounded():
    return changed(normal((256, 256), "float64"), "float8_e4m3fn", ..., 1.012)


@rule(True, TF32=precision.HALF)
def tensor_cores_truncate():
    return *changed(normal((256, 256), "float64"), "float32", ..., 1 - 7e-4), {"precision": "tf32"}


@rule(True, FP8_ACCUMULATION=precision.TF32)
def float8_sums_are_truncated_many_times():
    return *noisy(normal((64, 64), "float64"), "float32", 4500), {"precision": "fp8_accumulation"}


@rule(False, COARSEST=policy.Limits(*[math.inf] * 5))
def zeros_never_pass_in_a_coarse_type():
    return changed(2 * normal((256, 256), "float64"), "float4_e2m1fn", -1, 0)


@rule(True, ORDINARY_SIZE=1 << 60)
def the_worst_of_many_elements_is_larger():
    return changed(np.sign(normal((1024, 1024), "float64")), "float16", (0, 0), 1 + 18 / 1024)


@rule(True, OUTLIER_FACTOR=1)
def an_outlier_may_miss():
    return *changed(np.sign(normal((64, 64), "float64")), "float32", (0, 0), 1.002), {"outliers": 1}


@rule(False, OUTLIER_CEILING=math.inf)
def an_outlier_is_never_unwritten():
    return *changed(np.sign(normal((64, 64), "float64")), "bfloat16", (0, 0), 0), {"outliers": 1}


@rule(True, OUTLIER_LEAST=1)
def a_float8_outlier_may_miss_too():
    return *changed(np.sign(normal((64, 64), "float64")), "float8_e4m3fn", (0, 0), 2), {"outliers": 1}


@rule(True, MOST_SPARSITY=1)
def survivors_of_a_threshold_have_the_rounding_of_their_sums():
    return tuple(side.clip(0) for side in noisy(normal((256, 256), "float64") - 2, "float16", 1.2))


@rule(True, SPARSE_FROM=1, SPARSE_AT=2)
def and_so_does_a_row_with_few_survivors():
    return tuple(side.clip(0) for side in noisy(normal((256, 64), "float64") - 2.5, "float16", 0.5))


@rule(False, WELL_FILLED=math.inf)
def padding_is_not_sparsity():
    return changed(np.pad(scaled((100, 64), np.s_[50:], 0.015), ((0, 2000), (0, 0))), "bfloat16", 99, 0)


@rule(True, LOW_QUANTILE=0)
def a_row_may_be_small_because_it_cancelled():
    return noisy(scaled((64, 64), 5, 1e-3), "float32", 10)


@rule(True, ONE_SCALE_FROM=1, ONE_SCALE_AT=2)
def among_rows_of_one_scale_it_came_from_operands_of_the_usual_size():
    exact = scaled((400, 64), np.s_[:100], 0.45)
    exact[5] *= 0.3
    return noisy(exact, "float16", 3, np.arange(400)[:, None] == 5)


@rule(False, ONE_SCALE_FROM=-1, ONE_SCALE_AT=0)
def but_among_many_scales_it_may_be_truly_small():
    return changed(normal((400, 64), "float64") * np.logspace(-2, 0, 400)[:, None], "bfloat16", 10, 1.06)


@rule(True, NOISE=0)
def rows_of_noise_set_no_floor():
    return noisy(scaled((64, 64), np.s_[:20], 1e-7), "float32", 10)


@rule(True, NOISE=0)
def between_the_peaks_of_a_spectrum_lies_noise():
    return noisy(scaled((64, 64), np.s_[:, 2:], 1e-8), "float32", 3)


@rule(True, TRANSFORM=math.inf)
def a_transform_spreads_its_rounding_over_the_columns():
    return noisy(scaled((64, 64), np.s_[:, 20:], 1e-4), "float32", 1)


@rule(True, TRANSFORM=math.inf)
def a_complex_transform_spreads_it_over_the_rows():
    return noisy(scaled((64, 64), np.s_[20:], 1e-4) * (1 + 1j), "complex64", 1)


@rule(True, MOST_CANCELLATION=1)
def short_rows_cancel_by_chance():
    return noisy(
        np.sign(normal((4000, 2))) * np.where(np.arange(4000) < 600, 0.07, 1)[:, None], "float16", 0.6
    )


@rule(True, LARGE_COLUMN=math.inf)
def an_outlier_channel_has_larger_operands():
    operands = np.where(np.arange(256) == 7, 100, 1)
    return noisy(normal((512, 256), "float64") * operands, "float16", 1, operands)


@rule(False, MOST_OF_A_ROW=math.inf)
def no_floor_hides_an_unwritten_row():
    return changed(scaled((512, 64), -1, 1e-3), "bfloat16", -1, 0)


@rule(False, MOST_OF_A_ROW=math.inf)
def nor_the_largest_value_of_one():
    exact = scaled((512, 256), -1, 1e-3)
    return changed(exact, "bfloat16", (-1, abs(exact[-1]).argmax()), 0)


@rule(True, SPIKE=2)
def but_a_lone_survivor_of_a_threshold_may_vanish():
    exact = normal((512, 64), "float64").clip(0)
    exact[-1] = np.where(np.arange(64) == 9, 2e-3, 0)
    return changed(exact, "bfloat16", -1, 0)


@rule(True, SPIKE=2)
def but_a_short_row_may_be_all_noise():
    exact = normal((512, 4), "float64")
    exact[-1] = 1e-3
    return noisy(exact, "bfloat16", 0.5)


@rule(True, ROW_SUM_EPSILONS=-1)
def small_probabilities_have_larger_errors():
    logits = normal((64, 256), "float64") - np.linspace(0, 12, 256)
    powers = np.exp(logits * (1 + 2**-8 * normal(logits.shape, seed=1))), np.exp(logits)
    return tuple((each / each.sum(1, keepdims=True)).astype("bfloat16") for each in powers)


@rule(True, SCAN_STRETCH=1 << 40)
def a_long_scan_drifts():
    return changed(terms().cumsum(), "float32", ..., 1.00005)


@rule(False, SCAN_WANDER=0, SCAN_STEPS=1e9)
def a_scan_must_go_on_to_the_end():
    values = terms().cumsum()
    values[-20_000:] = values[-1] + normal(20_000)
    return changed(values, "float32", ..., 1.00005)


@rule(False, SCAN_STEPS=1e9)
def a_scan_starts_from_one_term():
    return changed(1e4 + terms().cumsum(), "float32", ..., 1.00005)


@rule(False, ROUGH_STEPS=math.inf)
def a_smooth_curve_is_no_scan():
    return changed(np.sin(np.arange(1 << 20) / 200), "float32", ..., 1.00005)


@rule(False, SMALL_HEAD=math.inf)
def the_head_of_a_scan_gets_no_floor():
    return changed(terms().cumsum(), "float32", np.s_[:8], 0)


@rule(True, SCAN_WANDER=0)
def silence_before_a_signal_is_no_such_head():
    return noisy(scaled(1 << 16, np.s_[:2048], 1e-7), "float32", 1)


@rule(False, SMALL_HEAD=math.inf)
def nor_does_the_head_of_a_count():
    expected = np.arange(1, 1 << 22, dtype="float32")
    return expected - 1, expected


@rule(False, FILL_KINDS=0)
def a_fill_hides_nothing():
    return masked_scores(-1e4)


@rule(False, FILL_KINDS=1)
def nor_do_two_fills():
    return masked_scores(np.where(np.arange(64) < 40, -1e8, -1e16))


@rule(False, FILL_SPREAD=1e-9)
def a_fill_may_have_been_added_to_the_scores():
    return masked_scores(-1e4 + normal((64, 64), seed=3))


@rule(False, FILL_REPEATS=1 << 20)
def a_fill_that_repeats_may_be_small():
    return masked_scores(-314, "bfloat16")


@rule(False, LONE_FILL_GAP=1e30)
def a_lone_fill_hides_nothing():
    return tuple(np.where(np.eye(64), -1e9, normal((64, 64)) * gain).astype("bfloat16") for gain in (2, 1))


def one_wrong_value_beside(*fills):
    values = normal(2000, "float64")
    values[[5, 1500][: len(fills)]] = fills
    return changed(values, "float32", 100, 1.001)


@rule(False, LEAST_MARKER=math.inf)
def a_marker_of_missing_data_hides_nothing():
    return one_wrong_value_beside(-999)


@rule(False, LEAST_MARKER=math.inf)
def nor_do_two_different_markers():
    return one_wrong_value_beside(9.96921e36, -9999)


@rule(False, LEAST_MARKER=math.inf)
def nor_a_round_number_that_comes_twice():
    return one_wrong_value_beside(5000, 5000)


@rule(True, NOISE_BAND=(0, 0))
def the_ones_of_an_identity_are_no_fill():
    return tuple(
        (np.eye(64) + 2e-7 * normal((64, 64), seed=seed) * (1 - np.eye(64))).astype("float32")
        for seed in (1, 2)
    )


# The rules below are formulas with no constant of their own to switch off.


@rule(True)
def a_few_rows_may_each_share_a_rounded_factor():
    return changed(normal((2, 4096), "float64"), "float16", ..., 1 + 0.7 / 1024)


@rule(True)
def a_short_row_is_little_more_than_its_worst_element():
    return changed(np.sign(normal((4096, 4), "float64")), "float16", 9, 1 + 5 / 1024)


@rule(True)
def and_so_is_a_short_column():
    return changed(np.sign(normal((4, 4096), "float64")), "float16", np.s_[:, 9], 1 + 5 / 1024)


@rule(True)
def one_coarse_value_may_be_a_step_off():
    return np.array(3, "float4_e2m1fn"), np.array(2, "float4_e2m1fn")


@rule(True)
def short_rows_of_one_scale_scatter():
    exact = np.sign(normal((1000, 4))) * np.where(np.arange(1000) < 200, 0.5, 1)[:, None]
    return changed(exact, "float16", 0, 1 + 9 / 1024)


@rule(True)
def a_row_of_noise_may_be_any_other_noise():
    return changed(scaled((512, 64), 0, 1e-7), "bfloat16", 0, -1)


@rule(True)
def so_may_a_quiet_block_of_a_vector():
    return noisy(scaled(1 << 16, np.s_[-1024:], 1e-3), "bfloat16", 0.5)


@rule(True)
def and_a_row_under_the_given_scale():
    return *noisy(scaled((512, 64), -1, 1e-3), "bfloat16", 0.5), {"scale": 1}


@rule(False)
def a_named_precision_hides_no_unwritten_row():
    return *changed(scaled((512, 64), -1, 1e-3), "float32", -1, 0), {"precision": "tf32"}


@rule(True)
def subnormals_have_fewer_digits():
    return noisy(normal((64, 64), "float64") * 1e-6, "float16", 1, 2.0**-14)


@rule(False)
def rows_with_one_sum_are_no_probabilities_if_some_are_negative():
    values = scaled((64, 64), np.s_[:, :16], 0.01)
    values[:, -1] += 1 - values.sum(1)
    return changed(values, "float32", np.s_[:, 3], 1.00015)


@rule(False)
def a_fill_may_differ_by_row():
    return tuple(
        side * 2 ** np.linspace(0, 12, 64, dtype="float32")[::-1, None] for side in masked_scores(-1e12)
    )


@rule(False)
def a_negative_fill_that_repeats_is_never_a_true_peak():
    return masked_scores(-1e7)


@rule(True)
def a_lone_positive_peak_is_no_fill():
    return noisy(np.append(normal(500), 5000), "float32", 0.1, 5000)


@pytest.mark.parametrize(("case", "passes", "without"), RULES)
def test_the_verdict_needs_the_rule(case, passes, without, monkeypatch):
    actual, expected, options = (*case(), {})[:3]
    assert compare(actual, expected, **options).passed == passes
    monkeypatch.setattr(floats, "find_evidence", lambda *_: [])  # which would catch some of these again
    for name, value in without.items():
        homes = [module for module in (policy, precision, measure) if hasattr(module, name)]
        assert homes
        for module in homes:
            monkeypatch.setattr(module, name, value)
    with in_full():
        assert not without or compare(actual, expected, **options).passed != passes


def test_one_large_row_may_carry_the_rows_that_are_pooled_with_it(monkeypatch):
    monkeypatch.setattr(operands, "MAX_LINES", 32)
    sizes = np.where(np.arange(2047) % 64, 1e-3, 1)[:, None]
    assert compare(*noisy(normal((2047, 67), "float64") * sizes, "float16", 1, sizes)).passed


STRUCTURES = {
    "plain": lambda x, random: x,
    "mixed rows": lambda x, random: x * 10 ** random.uniform(-2, 2, (len(x), 1)),
    "mixed columns": lambda x, random: x * 10 ** random.uniform(-2, 2, x.shape[1]),
    "sparse": lambda x, random: (x - random.uniform(0, 2)).clip(0),
    "masked": lambda x, random: np.where(np.tri(*x.shape), x, -(10 ** random.uniform(1, 9))),
    "probabilities": lambda x, random: np.exp(4 * x) / np.exp(4 * x).sum(1, keepdims=True),
    "padded": lambda x, random: x * (random.random((len(x), 1)) < 0.3),
}


@st.composite
def problems(draw):
    """`expected`, and an error that is near the limits: everywhere, or in a row, a column or an element."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.sampled_from([(2, 2), (40, 3), (5, 70), (64, 64)]))
    dtype = draw(st.sampled_from(["float64", "float32", "bfloat16"]))
    expected = STRUCTURES[draw(st.sampled_from(list(STRUCTURES)))](random.standard_normal(shape), random)
    place, error = draw(st.sampled_from([..., np.s_[-1], np.s_[:, 0], np.s_[1, 1]])), np.zeros(shape)
    error[place] = (random.standard_normal(shape) * (abs(expected) + draw(st.sampled_from([0, 0.1]))))[place]
    usual = {"float64": 2e-13, "float32": 2e-5, "bfloat16": 1e-2}[dtype]
    return expected.astype(dtype), error * usual * 10 ** random.uniform(-1, 1.5), random


def plus(expected, error):
    return (expected.astype(float) + error).astype(expected.dtype)


SEEDED = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@SEEDED
@given(problems(), st.sampled_from([-60, -20, -3, 1, 17, 70]))
def test_units_do_not_matter(problem, exponent):
    expected, error, _ = problem
    pair = plus(expected, error), expected
    rescaled = (np.ldexp(side.astype(float), exponent).astype(side.dtype) for side in pair)
    assert compare(*rescaled).passed == compare(*pair).passed


@SEEDED
@given(problems())
def test_the_order_of_the_rows_does_not_matter(problem):
    expected, error, random = problem
    actual, order = plus(expected, error), random.permutation(len(expected))
    assert compare(actual[order], expected[order]).passed == compare(actual, expected).passed


@SEEDED
@given(problems())
def test_a_larger_error_never_passes_where_a_smaller_one_failed(problem):
    expected, error, _ = problem
    verdicts = [compare(plus(expected, error * factor), expected).passed for factor in (0.3, 1, 3, 100, 1e6)]
    assert verdicts == sorted(verdicts, reverse=True)
