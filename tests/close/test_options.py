import subprocess
import sys

import numpy as np
import pytest

from pytest_gpuequiv import LooseToleranceWarning, assert_aggregate_close
from pytest_gpuequiv.compare.defaults import use_limits, validate_limits
from tests.close.helpers import compare, differs, jittered, measure, normal

EXPECTED = normal((64, 96))
NOISY = jittered(EXPECTED, 1e-3)


def test_rel_l2_is_the_limit_and_the_others_follow():
    narrow, wide = (assert_aggregate_close(NOISY, EXPECTED, rel_l2=limit) for limit in (2e-3, 2e-2))
    assert measure(narrow, "rel L2").allowed == 2e-3
    for name in ("gain", "worst row", "worst column", "worst element"):
        assert measure(wide, name).allowed == pytest.approx(10 * measure(narrow, name).allowed)
    differs(NOISY, EXPECTED, rel_l2=5e-4)


def test_precision_in_any_spelling():
    torch = pytest.importorskip("torch")
    results = [
        compare(NOISY, EXPECTED, precision=each) for each in ("float16", "fp16", np.float16, torch.half)
    ]
    assert results[0].passed and all(result == results[0] for result in results)
    assert compare(NOISY, EXPECTED, precision="float64").measures == compare(NOISY, EXPECTED).measures


def test_scale_serves_a_residual():
    matrix = normal((64, 64)) + 16 * np.eye(64, dtype=np.float32)
    inverse, identity = np.linalg.inv(matrix), np.eye(64, dtype=np.float32)
    actual, expected = matrix @ inverse - identity, inverse @ matrix - identity
    differs(actual, expected)
    assert_aggregate_close(actual, expected, scale=1)
    differs(actual + 1e-3, expected, scale=1)


@pytest.mark.parametrize(("rtol", "atol"), [(1e-3, 0), (0, 1e-3), (2e-3, 1e-4), (1e-2, 1e-5), (0, 0)])
def test_rtol_and_atol_mean_what_they_do_in_pytorch(rtol, atol):
    actual, expected = NOISY.clip(0), EXPECTED.clip(0)
    misses = np.count_nonzero(~np.isclose(actual, expected, rtol, atol))
    result = compare(actual, expected, rtol=rtol, atol=atol)
    assert (measure(result, "mismatches").observed, result.passed) == (misses, misses == 0)


def test_a_tolerance_that_is_met_exactly():
    assert_aggregate_close(np.float32([13, 20]), np.float32([10, 20]), atol=3)
    assert_aggregate_close(np.int8([13, 20]), np.int8([10, 20]), atol=3)
    differs(np.int8([14, 20]), np.int8([10, 20]), atol=3)


def test_limits_for_floats_leave_integers_exact():
    differs(np.arange(1000, 1100) + 1, np.arange(1000, 1100), rel_l2=0.1, scale=1e6)


def test_outliers_as_a_share():
    actual = EXPECTED.copy()
    actual[:6, 0] += 1e-3
    assert measure(assert_aggregate_close(actual, EXPECTED, outliers=0.001), "outliers").observed == 6
    differs(actual, EXPECTED, outliers=0.0009)
    assert_aggregate_close(actual, EXPECTED, atol=1e-4, outliers=6)
    differs(actual, EXPECTED, atol=1e-5, outliers=6)
    actual[0, 0] = np.nan
    differs(actual, EXPECTED, outliers=100)


def test_an_integer_outlier_is_one_step():
    assert assert_aggregate_close(np.int8([1, 3]), np.int8([1, 2]), outliers=1).verdict == "close"
    differs(np.int8([1, 4]), np.int8([1, 2]), outliers=1)
    differs(np.int8([2, 3]), np.int8([1, 2]), outliers=1)


def test_a_mask_measures_like_a_slice():
    masked, sliced = (
        differs(NOISY, EXPECTED, mask=np.arange(96) < 24),
        differs(NOISY[:, :24], EXPECTED[:, :24]),
    )
    for ours, theirs in zip(masked.measures, sliced.measures, strict=True):
        assert ours.observed == pytest.approx(theirs.observed, rel=1e-3)


def test_masks_nest_like_the_outputs():
    actual, expected = {"a": [1.0, 5.0], "b": [2, 3, 4]}, {"a": [1.0, 2.0], "b": [2, 3, 4]}
    assert assert_aggregate_close(actual, expected, mask={"a": [True, False]}).verdict == "identical"
    assert "nothing was compared" in str(differs(actual, expected, mask=False))


def test_truth():
    truth = normal((64, 96), "float64")
    expected, near, far = (
        jittered(truth, error, seed).astype(np.float32) for seed, error in enumerate((1e-3, 1.4e-3, 3e-3), 1)
    )
    differs(near, expected)
    assert assert_aggregate_close(near, expected, truth=truth).verdict == "close"
    assert assert_aggregate_close(expected, expected, truth=truth).verdict == "identical"
    assert assert_aggregate_close(truth.astype(np.float32), expected, truth=truth).verdict == "close"
    differs(far, expected, truth=truth)
    near[5, 5] += 0.1
    differs(near, expected, truth=truth)


def test_noise_widens_to_what_reruns_show():
    expected, actual, *reruns = ({"x": jittered(EXPECTED, 1e-3, seed)} for seed in range(1, 7))
    differs(actual, expected)
    assert "4 reruns" in assert_aggregate_close(actual, expected, noise=reruns).parts[0].notes[0]
    differs({"x": jittered(EXPECTED, 1e-2, 9)}, expected, noise=reruns)
    differs(actual, expected, noise=[expected, expected])


@pytest.mark.parametrize(("shape", "reruns"), [((), 4), ((6,), 2), ((20, 30), 1), ((20, 30), 5)])
def test_noise_keeps_its_false_alarm_rate(shape, reruns):
    rng, exact, alarms = np.random.default_rng(0), 3 + normal(shape, "float64"), 0
    for _ in range(200):
        actual, expected, *noise = (exact + 1e-4 * rng.standard_normal(shape) for _ in range(reruns + 2))
        alarms += not compare(actual, expected, noise=noise).passed
    assert alarms <= 5


def test_noise_in_counts():
    rng = np.random.default_rng(0)
    actual, expected, *noise = (1000 + rng.binomial(2, 0.1, 500) for _ in range(6))
    assert_aggregate_close(actual, expected, noise=noise)
    differs(actual + 20, expected, noise=noise)


def test_aggregates_pair_no_elements():
    expected = {"time": 10 + normal(5000)}
    actual = {"time": expected["time"][::-1]}
    differs(actual, expected)
    assert_aggregate_close(actual, expected, aggregates={"mean": 1e-3, "ks": 0.02})
    padded = {"time": np.where(np.arange(5000) < 4000, expected["time"], 0)}
    differs(padded, expected, aggregates={"mean": 1e-3})
    assert_aggregate_close(padded, expected, aggregates={"mean": 1e-3}, mask=np.arange(5000) < 4000)


def test_the_warning_points_at_the_caller_and_only_when_zeros_pass(recwarn):
    assert_aggregate_close(NOISY, EXPECTED, atol=0.1)
    assert_aggregate_close(np.zeros(3), np.zeros(3), atol=1)
    assert not recwarn
    assert_aggregate_close(NOISY, EXPECTED, atol=10)
    assert_aggregate_close(np.int8([1]), np.int8([2]), atol=5)
    assert [(each.category, each.filename) for each in recwarn] == [(LooseToleranceWarning, __file__)] * 2


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"rel_l2": -1}, ValueError, "rel_l2=-1"),
        ({"atol": float("nan")}, ValueError, "atol=nan"),
        ({"scale": "big"}, TypeError, "scale='big'"),
        ({"outliers": True}, TypeError, "outliers=True"),
        ({"outliers": 1.5}, ValueError, "outliers=1.5"),
        ({"precision": "int8"}, ValueError, "precision='int8'"),
        ({"rel_l2": 1e-3, "rtol": 1e-3}, ValueError, "no effect beside rtol"),
        ({"mask": np.ones(64, bool)}, ValueError, "does not broadcast"),
        ({"mask": np.ones(96)}, TypeError, "give booleans"),
        ({"truth": EXPECTED.T}, ValueError, "truth has shape"),
        ({"truth": EXPECTED, "atol": 1}, ValueError, "truth="),
        ({"truth": EXPECTED, "noise": [EXPECTED]}, ValueError, "leave one out"),
        ({"noise": "repeats"}, TypeError, 'noise="repeats"'),
        ({"noise": [EXPECTED * np.nan]}, ValueError, r"noise\[0\] has NaN"),
        ({"aggregates": {"mean": 1}, "rtol": 1}, ValueError, "beside aggregates"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        assert_aggregate_close(NOISY, EXPECTED, **options)


def test_defaults_apply_to_their_dtype_and_yield_to_arguments():
    with use_limits({"float32": {"rel_l2": 1e-2}}):
        assert_aggregate_close(NOISY, EXPECTED)
        differs(NOISY.astype(float), EXPECTED.astype(float))
        differs(NOISY, EXPECTED, rel_l2=1e-4)
        differs(NOISY, EXPECTED, rtol=1e-4)
    with use_limits({"fp32": {"rtol": 1e-2}}):
        assert_aggregate_close(NOISY, EXPECTED)
        differs(NOISY, EXPECTED, scale=1)
    with use_limits({"float32": {"rel_l2": 1e-2}}):
        differs(NOISY * 1.003, EXPECTED, precision="tf32")
    differs(NOISY, EXPECTED)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"float31": {}}, "'float31': that is not a numeric dtype"),
        ({"float32": 1e-3}, "not a table"),
        ({"float32": {"rel": 1}}, "'rel' is not an option"),
        ({"float32": {"rtol": "1e-3"}}, "limits for float32: rtol='1e-3'"),
        ({"bf16": {}, "bfloat16": {}}, "given twice"),
    ],
)
def test_bad_defaults(table, words):
    with pytest.raises(ValueError, match=words):
        validate_limits(table)


def test_defaults_load_without_numpy():
    code = (
        "import sys; from pytest_gpuequiv.compare.defaults import validate_limits;"
        "validate_limits({}); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
