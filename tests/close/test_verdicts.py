"""The default verdict, on real GPU outputs and on generated operators."""

import numpy as np
import pytest

from pytest_gpuequiv import assert_aggregate_close
from tests.close.corpus import corpus
from tests.close.helpers import compare, differs, jittered, measure, normal


def test_corpus_has_no_false_alarm_and_no_missed_bug():
    assert [sum(case.valid == valid for case in corpus()) for valid in (True, False)] == [73, 99]
    assert [case.name for case in corpus() if compare(case.actual, case.expected).passed != case.valid] == []


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 17), (7, 65), (300, 3), (64, 64)], ids=str)
def test_everyday_operators(dtype, shape):
    torch = pytest.importorskip("torch")
    from tests.close.operators import FAMILIES, pairs

    verdicts = [
        (name, variant, compare(actual, expected).passed)
        for name in FAMILIES
        for variant, actual, expected in pairs(name, getattr(torch, dtype), *shape, seed=1)
    ]
    assert len(verdicts) > 50
    assert [each for each in verdicts if each[2] == each[1].startswith("bug")] == []


def test_serial_running_sum_of_millions():
    terms = np.random.default_rng(0).random(4_000_000, dtype=np.float32)
    expected = terms.cumsum(dtype=np.float64).astype(np.float32)
    result = assert_aggregate_close(terms.cumsum() * np.float32(1.00005), expected)
    assert "running sum" in result.notes[0]
    differs(terms.cumsum() * np.float32(1.001), expected)


def test_a_smooth_curve_is_not_taken_for_a_running_sum():
    expected = np.sin(np.linspace(1, 9, 4_000_000, dtype=np.float32))
    differs(expected * np.float32(1.00005), expected)


def test_peaked_softmax_over_a_large_vocabulary():
    logits = (8 * normal((8, 131072))).astype("bfloat16").astype(np.float32)
    shifted = logits - logits.max(1, keepdims=True)
    actual, expected = (np.exp(each) for each in (shifted.astype("bfloat16").astype(np.float32), shifted))
    assert_aggregate_close(
        *((each / each.sum(1, keepdims=True)).astype("bfloat16") for each in (actual, expected))
    )


def test_a_tiny_row_may_hold_noise_but_not_go_unwritten():
    expected = normal((512, 64))
    expected[0] *= 1e-7
    expected[-1] *= 1e-3
    expected = expected.astype("bfloat16")
    actual = jittered(expected)
    actual[0] = 0
    assert_aggregate_close(actual, expected)
    actual[-1] = 0
    assert measure(differs(actual, expected), "worst row").where == "row 511"


@pytest.mark.parametrize("seed", range(5))
def test_a_nearly_dead_channel_may_lose_its_survivor(seed):
    sums, bias = normal((32, 112, 56), seed=seed), normal((32, 1, 1), seed=seed + 10)
    fused, unfused = ((each + bias).clip(0).astype("bfloat16") for each in (sums, sums.astype("bfloat16")))
    assert_aggregate_close(unfused, fused)
    unfused[bias.argmax(), -1] = 0
    differs(unfused, fused)


@pytest.mark.parametrize("seed", range(5))
def test_the_loss_gradient_of_confident_rows(seed):
    powers = np.exp(8 * normal((512, 200), seed=seed))
    probabilities = powers / powers.sum(1, keepdims=True)
    labels = np.eye(200, dtype="float32")[
        np.where(np.arange(512) % 8, np.arange(512) % 200, powers.argmax(1))
    ]
    fused, unfused = (
        (each - labels).astype("bfloat16") for each in (probabilities, probabilities.astype("bfloat16"))
    )
    assert_aggregate_close(unfused, fused)


@pytest.mark.parametrize("classes", [10, 100])
def test_a_reference_whose_confident_rows_lost_their_label(classes):
    logits, labels = normal((512, classes)), np.eye(classes, dtype="float32")[np.arange(512) % classes]
    logits[:10] += 12 * labels[:10]
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    fused, unfused = (
        (each - labels).astype("bfloat16") for each in (probabilities, probabilities.astype("bfloat16"))
    )
    assert not unfused[:10].diagonal().all()
    assert_aggregate_close(fused, unfused)


@pytest.mark.parametrize("seed", range(5))
def test_outlier_channels_do_not_hide_an_unwritten_row(seed):
    activations = normal((512, 256), seed=seed)
    activations[:, :3] = 30
    scales = np.exp(1.5 * normal((512, 1), seed=seed + 10))
    expected = (activations * scales).astype("bfloat16")
    actual = expected.copy()
    actual[scales.argmin()] = 0
    assert measure(differs(actual, expected), "worst row").where == f"row {scales.argmin()}"


def test_an_outlier_channel_does_not_make_rows_look_of_one_scale():
    activations = normal((400, 256))
    activations[:, 0] = 30
    expected = activations * np.logspace(-1.5, 0, 400)[:, None]
    actual = expected.copy()
    actual[5] *= 1.35
    differs(actual.astype("bfloat16"), expected.astype("bfloat16"))


def test_an_offered_option_holds_for_the_elements_of_a_tiny_row():
    expected = normal((512, 256))
    expected[-1] *= 1e-3
    actual = expected.copy()
    actual[-1, abs(expected[-1]).argmax()] *= -1
    hints = " ".join(differs(actual, expected).hints)
    for precision in ("tf32", "bfloat16"):
        assert (f'precision="{precision}"' in hints) <= compare(actual, expected, precision=precision).passed
    differs(actual, expected, precision="bfloat16")


def test_a_loud_stretch_of_a_vector_has_its_own_scale():
    operands = np.where(np.arange(1 << 17) < 1024, 1000.0, 1.0)
    exact = operands * normal(operands.shape, "float64")
    noisy = exact + operands * 2.0**-8 * normal(operands.shape, "float64", seed=1)
    assert_aggregate_close(noisy.astype("bfloat16"), exact.astype("bfloat16"))


@pytest.mark.parametrize(
    ("dtype", "fill", "factors"),
    [
        ("float32", -1e9, [1 / 0.7, 1]),
        ("float32", -1e9, 2.0 ** -np.arange(8)),
        ("float32", 2.0**30, [1]),
        ("bfloat16", -1e4, [0.125]),
        ("bfloat16", -1000, [1]),
    ],
)
def test_a_rescaled_fill_hides_nothing(dtype, fill, factors):
    def scores(values):
        return (np.where(np.tri(64, dtype=bool), values, fill) * np.reshape(factors, (-1, 1, 1))).astype(
            dtype
        )

    values = normal((64, 64))
    assert_aggregate_close(scores(values * (1 + 1e-7)), scores(values))
    differs(scores(values * 1.05), scores(values))


@pytest.mark.parametrize("padding", [((0, 900), (0, 0)), ((0, 0), (0, 2000))])
def test_padding_hides_no_unwritten_row(padding):
    expected = normal((100, 256))
    expected[50:] *= 0.015
    expected = np.pad(expected, padding).astype("bfloat16")
    actual = jittered(expected)
    assert_aggregate_close(actual, expected)
    actual[99] = 0
    assert measure(differs(actual, expected), "worst row").where == "row 99"


def test_noise_around_an_offset_is_not_taken_for_a_running_sum():
    expected = 300 + normal(1 << 20)
    differs(expected * np.float32(1.0001), expected)


def test_truth_does_not_excuse_a_baseline_of_nan():
    truth = normal(64, "float64")
    with pytest.raises(ValueError, match="expected has NaN"):
        assert_aggregate_close(truth.astype("float32"), np.full(64, np.nan, "float32"), truth=truth)
