"""Statistics of arrays, and limits from their reruns."""

import math

import ml_dtypes
import numpy as np
import pytest
import scipy.stats

from pytest_gpuequiv import LooseToleranceWarning
from pytest_gpuequiv.compare.noise.statistics import compare_statistics
from tests.tables.helpers import TRIPS, VALID_RUNS

EVERY = ["count", "sum", "mean", "std", "min", "median", "p95", "p99.9", "max", "ks"]


def test_each_statistic_matches_numpy_and_scipy():
    rng = np.random.default_rng(0)
    a, b = rng.lognormal(size=(30, 7)), rng.lognormal(size=333)
    references = {
        "count": np.size,
        "sum": np.sum,
        "mean": np.mean,
        "std": np.std,
        "min": np.min,
        "max": np.max,
    }
    references |= {"median": np.median, "p95": lambda x: np.percentile(x, 95)}
    wanted = {name: abs(find(a) / find(b) - 1) for name, find in references.items()}
    wanted["ks"] = scipy.stats.ks_2samp(a.ravel(), b).statistic
    result = compare_statistics(a, b, dict.fromkeys(wanted, 0.0))
    assert {measure.name: measure.observed for measure in result.measures} == pytest.approx(wanted)


def test_the_limit_is_the_textbook_prediction_interval():
    rng = np.random.default_rng(0)
    actual, *runs = rng.normal(100, 1, (7, 5000))
    means = np.mean(runs, axis=1)
    reach = scipy.stats.t.isf(0.001 / 2 / 2, 5) * means.std(ddof=1) * math.sqrt(1 + 1 / 6)
    result = compare_statistics(actual, runs[0], ["mean", "std"], runs[1:])
    assert result.measures[0].allowed == pytest.approx(reach / means.mean())


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_any_real_dtype(dtype):
    values = np.tile([240, 224], (500, 100)).astype(dtype)
    assert compare_statistics(values, values, {"sum": 0}).verdict == "identical"
    assert compare_statistics(values[:, ::-1], values, {"sum": 0}).verdict == "close"
    assert "23,200,000" in str(compare_statistics(values[1:], values, {"sum": 0}))


def test_long_integers_are_not_rounded():
    for name in ("sum", "max", "median"):
        assert not compare_statistics(np.full(9, 2**62 + 1), np.full(9, 2**62), {name: 0}).passed


def test_values_that_statistics_leave_out_cannot_hide():
    good = np.ones(1000)
    bad = np.r_[good[1:], np.nan]
    assert "NaN or infinite values: 1 against 0" in str(
        compare_statistics(bad, good, {"mean": 0.1, "count": 0.1})
    )
    assert compare_statistics(bad[::-1], bad, {"mean": 0.1}).passed
    assert "nothing was compared" in str(compare_statistics(bad[-1:], bad[-1:], {"mean": 0.1}))
    assert not compare_statistics(good[:0], good, {"mean": 0.1}).passed
    assert not compare_statistics(good * 1e308, good * 1.1e308, {"sum": 0.5}).passed
    assert not compare_statistics(good * 1e-9, good * 0, {"mean": 0.1}).passed


@pytest.mark.parametrize("start", range(len(VALID_RUNS)))
@pytest.mark.filterwarnings("error")
def test_real_trips_pass_and_the_real_change_fails(start):
    expected, *others = (TRIPS[name] for name in np.roll(VALID_RUNS, start))
    noise, fresh = others[:5], others[5:]
    assert [compare_statistics(run, expected, EVERY, noise).verdict for run in fresh] == ["close"] * 3
    result = compare_statistics(TRIPS["bug_links_3pct_slower"], expected, ["mean", "p95"], noise)
    assert result.verdict == "differs"
    assert "its standard deviation between reruns" in result.findings[0]
    assert "mean varies between reruns by" in str(result) and "would be caught 95%" in str(result)


def two_values(low):
    return np.repeat([10, 11], [low, 10_000 - low])


def test_a_median_that_no_rerun_moved_may_step_only_if_it_is_near_the_step():
    near = [two_values(count) for count in (5010, 5040, 5025, 5060, 5015, 5030)]
    assert compare_statistics(two_values(4990), near[0], ["median"], near[1:]).passed
    far = [two_values(count) for count in (7010, 7040, 7025, 7060, 7015, 7030)]
    assert not compare_statistics(two_values(4990), far[0], ["median"], far[1:]).passed


def test_reruns_that_agree_allow_rounding_and_a_stated_limit():
    values = np.linspace(1, 2, 100, dtype="f4")
    assert compare_statistics(np.nextafter(values, 9), values, ["mean", "max"], [values] * 2).passed
    result = compare_statistics(values * 1.001, values, ["mean"], [values] * 2)
    assert not result.passed and "is the same in every rerun" in result.findings[0]
    assert compare_statistics(values * 1.001, values, {"mean": 0.01}, [values] * 2).passed


def test_false_alarms_are_rare_and_a_shift_is_caught():
    real = np.array([TRIPS[name] for name in VALID_RUNS], float)
    usual, rng = real.mean(axis=0), np.random.default_rng(0)
    alarms = caught = 0
    for _ in range(300):
        actual, expected, *noise = usual + rng.standard_normal((7, len(real))) @ (real - usual) / math.sqrt(8)
        alarms += not compare_statistics(actual, expected, ["mean", "p95"], noise).passed
        caught += not compare_statistics(actual * 1.015, expected, ["mean"], noise).passed
    assert alarms < 3 and caught == 300


def test_limits_that_zeros_would_meet_get_a_warning():
    with pytest.warns(LooseToleranceWarning, match="mean"):
        compare_statistics(np.zeros(3), np.ones(3), {"mean": 1})


@pytest.mark.parametrize(
    "aggregates", [["mean"], {"p101": 1}, {"mean": -1}, {"mean": "1"}, {}, 0.1, {"shares": 1}]
)
def test_wrong_aggregates(aggregates):
    with pytest.raises((ValueError, TypeError), match="aggregates"):
        compare_statistics(np.ones(3), np.ones(3), aggregates)


def test_complex_numbers_are_refused():
    with pytest.raises(TypeError, match="complex"):
        compare_statistics(np.ones(3, "c8"), np.ones(3, "c8"), {"mean": 0.1})
