"""Faults that are within the limits, and valid results that look much like them."""

import numpy as np
import pytest
from scipy import linalg, special

from tests.close.helpers import compare, differs, jittered, normal

DECAY = 10.0 ** -np.linspace(0, 14, 200)


@pytest.mark.parametrize("rows", [64, 4096, 1 << 15])
@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 1e-2), ("float16", 1e-3), ("float32", 2e-5)])
def test_a_small_column_of_exact_zeros(dtype, size, rows):
    expected = (normal((rows, 64)) * np.where(np.arange(64) == 40, size, 1)).astype(dtype)
    actual = jittered(expected, 1e-7 if dtype == "float32" else 2e-4)
    assert compare(actual, expected).passed
    actual[:, 40] = 0
    assert "all zero in column 40" in differs(actual, expected).findings[0]
    assert compare(actual, expected, scale=1).passed


def test_a_column_of_noise_may_be_exactly_zero():
    expected = normal((4096, 64)) * np.where(np.arange(64) == 40, 3e-7, 1).astype("float32")
    assert compare(expected * (np.arange(64) != 40), expected).passed


def test_a_tiny_row_that_one_value_dominates_is_not_left_unwritten():
    expected = normal((512, 64))
    expected[9] = np.where(np.arange(64) == 3, -6e-3, 1e-4)
    actual = expected * (np.arange(512) != 9)[:, None]
    assert "row 9" in differs(actual.astype("bfloat16"), expected.astype("bfloat16")).findings[0]


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(200,), (1, 200), (300, 200), (6000, 200)])
@pytest.mark.parametrize("tail", [0, DECAY[-21], DECAY[-20:] / 8], ids=["unwritten", "stalled", "scaled"])
def test_the_wrong_tail_of_a_decay(dtype, shape, tail):
    expected = np.broadcast_to(DECAY, shape).astype(dtype)
    actual = jittered(expected, 1e-7 if dtype != "float64" else None)
    assert compare(actual, expected).passed
    actual[..., -20:] = tail
    assert not differs(actual, expected).hints


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_finely_sampled_decay_that_stalls(dtype):
    expected = np.logspace(0, -14, 30_000).astype(dtype)
    differs(np.maximum(expected, expected[-3000]), expected)


def test_one_wrong_value_among_many_decades():
    expected = np.random.default_rng(0).permutation(DECAY).astype("float32")
    actual = jittered(expected) * np.where(expected == np.sort(expected)[20], np.float32(2), 1)
    assert "small values are wrong" in differs(actual, expected).findings[0]


@pytest.mark.parametrize("count", [12, 200])
@pytest.mark.parametrize("factor", [0, 1.24])
def test_the_last_values_of_a_noisy_history(count, factor):
    expected = (np.logspace(0, -9, count) * np.exp(normal(count) / 2)).astype("float32")
    actual = jittered(expected)
    actual[-2:] *= factor
    differs(actual, expected)


@pytest.mark.parametrize("marker", [1e30, -9999.0])
def test_a_marker_beside_zeros_hides_nothing(marker):
    differs([marker] * 60 + [1e-9], [marker] * 60 + [0.0])
    assert compare([marker] * 60, [marker] * 60).passed


def test_the_unwritten_tail_of_a_damped_wave():
    expected = (np.exp(-np.linspace(0, 12, 900)) * np.cos(np.arange(900))).astype("bfloat16")
    differs(expected * (np.arange(900) < 500), expected)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("reference", ["float32", "float64"])
@pytest.mark.parametrize(
    "spectrum", [DECAY[::2], DECAY[:100], np.arange(100) < 20], ids=["steep", "slow", "low rank"]
)
def test_small_singular_values_have_the_noise_of_the_largest(spectrum, reference, seed):
    left, _, right = linalg.svd(normal((100, 100), "float64", seed))
    matrix = (left * spectrum @ right).astype("float32")
    assert compare(linalg.svdvals(matrix.T), linalg.svdvals(matrix.astype(reference))).passed


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("count", [50, 1000, 100_000])
def test_a_tail_that_cancellation_left_may_be_noise(dtype, count):
    x = np.linspace(0, 25, count, dtype="float32")
    cancelled = 1 - special.expit(x).astype(dtype).astype("float32")
    other = 1 - (0.5 + np.tanh(x / 2) / 2).astype(dtype).astype("float32")
    assert compare(cancelled.astype(dtype), other.astype(dtype)).passed


@pytest.mark.parametrize("count", [16, 64, 300, 4000])
def test_so_may_the_slope_of_a_sigmoid(count):
    x = np.linspace(-30, 30, count, dtype="float32")
    pair = special.expit(x) * (1 - special.expit(x)), special.expit(x) * special.expit(-x)
    assert compare(*pair).passed and compare(*pair[::-1]).passed


def test_and_so_may_what_lies_between_the_peaks_of_a_spectrum():
    amplitudes = np.logspace(-3, 0, 96)[:, None]
    noise = (1e-7 * amplitudes * abs(normal((96, 40), seed=seed)) for seed in (1, 2))
    assert compare(
        *(np.where(np.arange(40) == 3, amplitudes, each).astype("float32") for each in noise)
    ).passed


def cast(values, dtype, direction):
    """`direction` rounds a number of steps to a whole one."""
    step = np.ldexp(2.0 ** {"float16": -11, "bfloat16": -8}[dtype], np.frexp(values)[1])
    return (direction(values / step) * step).astype(dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(4096,), (1024, 1024)])
@pytest.mark.parametrize(("direction", "words"), [(np.trunc, "truncates"), (np.floor, "lean one way")])
def test_a_cast_that_does_not_round_to_nearest(dtype, shape, direction, words):
    values = normal(shape)
    for expected in (values, values.astype(dtype)):
        assert words in differs(cast(values, dtype, direction), expected).findings[0]


@pytest.mark.parametrize("gain", np.linspace(-0.45, 0.45, 10))
@pytest.mark.parametrize("shape", [(1000,), (4096,), (256, 256)])
def test_a_rounded_scale_factor_leans_too_and_is_valid(gain, shape):
    values = normal(shape)
    assert compare((values * (1 + gain / 128)).astype("bfloat16"), values.astype("bfloat16")).passed


@pytest.mark.parametrize("shape", [(64, 64), (1024, 1024)])
def test_an_offset_that_is_within_the_limits(shape):
    values = normal(shape)
    assert (
        "lean one way"
        in differs((values + 0.7 / 128).astype("bfloat16"), values.astype("bfloat16")).findings[0]
    )


def test_a_constant_may_be_rounded_before_it_is_subtracted():
    pixels = np.random.default_rng(0).random(4000).astype("float16")
    fused = (pixels.astype("float32") - 0.485) / 0.229
    assert compare((pixels - np.float16(0.485)) / np.float16(0.229), fused.astype("float16")).passed


@pytest.mark.parametrize(
    "levels",
    [
        lambda x: (448 * x).astype("float8_e4m3fn").astype("float32"),
        lambda x: np.rint(127 * x),
        lambda x: np.rint(7 * x),
    ],
    ids=["float8", "int8", "int4"],
)
def test_dequantised_values_one_step_apart_are_outliers(levels):
    x = normal((512, 256))
    scale = abs(x).max(1, keepdims=True)
    actual, expected = (levels(x / scale * np.float32(gain)) * scale for gain in (1 - 1e-4, 1))
    flips = np.count_nonzero(actual != expected)
    assert "Would pass with outliers=" in str(differs(actual, expected))
    assert compare(actual, expected, outliers=flips).passed
    actual[0, abs(expected[0]).argmax()] *= 0.37
    differs(actual, expected, outliers=flips + 1)


def test_a_column_of_nan_beside_a_step_count_compares_nothing():
    history = np.c_[np.arange(50.0), np.full(50, np.nan)]
    assert "nothing was compared: column 1" in differs(history, history).findings[0]
    assert compare(history / 7, history / 7).passed


def after_a_spike():
    """The energies of a minimisation that starts with atoms on top of each other."""
    return np.r_[3.71234e7, 8.1234e3, -np.random.default_rng(0).uniform(4, 6, 40)].astype("float32")


def damped_wave():
    return (np.exp(-np.arange(400) / 20) * np.cos(np.arange(400) * 0.7)).astype("float32")


@pytest.mark.parametrize("factor", [1.05, 2, -1])
@pytest.mark.parametrize(("make", "start"), [(after_a_spike, 2), (damped_wave, 250)])
def test_small_values_that_are_all_off_by_one_factor(make, start, factor):
    expected = make()
    actual = jittered(expected, 1e-7)
    assert compare(actual, expected).passed
    actual[start:] *= factor
    assert "small values are wrong" in differs(actual, expected).findings[0]


def test_a_series_that_drifts_after_a_spike():
    expected = np.r_[5e4, -4 - np.log1p(np.arange(40.0)) / 4].astype("float32")
    actual = expected * np.r_[1, np.linspace(1, 1.05, 40)].astype("float32")
    assert "small values are wrong" in differs(actual, expected).findings[0]
    noisy = expected + np.r_[0, 0.1 * normal(40)].astype("float32")
    assert compare(noisy, expected).passed  # as between the peaks of a spectrum


@pytest.mark.parametrize(
    ("expected", "place", "factor"),
    [
        (after_a_spike(), 30, 1.1),
        (np.logspace(0, -9, 60, dtype="float32"), 50, -1),
        (np.logspace(0, -9, 60, dtype="float32"), 59, 100),
        (np.float32([3.5e12, 2.34567, 0.91234, 7.7e11]), 1, 2),
    ],
)
def test_one_small_value_that_is_wrong_alone(expected, place, factor):
    actual = jittered(expected, 1e-7)
    actual[place] *= factor
    assert f"[{place}]" in differs(actual, expected).findings[0]


@pytest.mark.parametrize("seed", range(10))
def test_one_small_value_may_be_a_node_or_one_step_of_an_intermediate(seed):
    def moved(values):
        chosen = np.random.default_rng(seed).random(values.size) < 0.05
        return np.where(chosen, np.nextafter(values, np.float32(0)), values)

    times = np.arange(200, dtype="float32")
    angles, envelope = times * np.float32(np.pi / 5), np.exp(-times / 10)
    assert compare(envelope * np.sin(moved(angles)), envelope * np.sin(angles)).passed
    chances = special.expit(10 * normal(40, seed=seed))
    assert compare(moved(chances) * (1 - moved(chances)), chances * (1 - chances)).passed


@pytest.mark.parametrize("seed", range(10))
def test_what_a_running_sum_leaves_is_smooth_and_valid(seed):
    weights = np.exp(-np.arange(1000, dtype="float32") / 30)
    weights /= weights.sum()
    moved = np.where(np.random.default_rng(seed).random(1000) < 0.3, np.nextafter(weights, 1), weights)
    assert compare(1 - np.cumsum(moved), 1 - np.cumsum(weights)).passed


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_an_infinite_column_is_no_result_beside_a_step_count(infinity):
    log = np.column_stack([np.arange(20.0), np.full(20, infinity)])
    assert "column 1 is all infinite" in differs(log, log).findings[0]
    for others in (normal(20), np.zeros(20), np.arange(20) % 7):  # scores, a mask, distances
        values = np.column_stack([others, log[:, 1]])
        assert compare(values, values).verdict == "identical"
