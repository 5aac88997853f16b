"""A quick pass gives the verdict, the warnings and the measures that the full check gives."""

import copy
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import msgspec
import numpy as np
import pytest

from pytest_gpuequiv import Comparison, assert_aggregate_close
from pytest_gpuequiv.compare.close import check, host, operands, outline, quick
from pytest_gpuequiv.compare.close.policy import Limits
from pytest_gpuequiv.compare.defaults import MANY_PARTS, use_limits
from pytest_gpuequiv.compare.precision import epsilons_of
from tests.close.helpers import compare, differs, in_full, jittered, measure, normal
from tests.fakes.emulated import MockDeviceArray, emulated_device

SMALL_SHAPES = (), (3,), (40,), (9, 2), (2, 70), (1500,), (700, 3), (4, 30, 33)
LARGE_SHAPES = (70_001,), (300, 260), (30_000, 3)


def awkward_values(rng, shape):
    values = rng.normal(size=shape)
    rows = rng.random((*shape[:-1], 1)[: len(shape)])
    yield values
    yield values * 10 ** rng.uniform(-6, 3, shape)
    yield values * np.where(rows < rng.choice([0.04, 0.09, 0.2]), 10 ** rng.uniform(-4, -0.5), 1)
    yield values * np.where(rng.random(shape[-1:]) < 0.06, 10 ** rng.uniform(-4, 2), 1)
    yield np.exp(3 * values)
    yield values.clip(rng.choice([0, 1.5]), None)
    yield np.cumsum(values).reshape(shape)
    yield (np.logspace(0, -rng.uniform(2, 30), values.size) * rng.choice([1, values.ravel()[0]])).reshape(
        shape
    )
    yield 1.5 + values * rng.choice([0, 1e-7, 1e-3])
    yield np.where(rng.random(shape) < rng.choice([0.01, 0.3]), rng.choice([-1e4, -999, 3e4]), values)
    yield np.where(rng.random(shape) < 0.1, rng.choice([np.inf, np.nan]), values)
    yield values * 10 ** rng.uniform(-40, 36)
    yield values * np.where(rows < 0.3, 10 ** rng.uniform(-5, -4), 0.01)  # subnormal in float16


def errors(rng, expected, limit):
    """From far under the limit of a line to past it, and of every kind that some rule looks for."""
    sizes = np.abs(np.nan_to_num(expected, posinf=0))
    signs, size = rng.choice([-1, 1], expected.shape), limit * 10 ** rng.uniform(-1.7, 0.3)
    usual = rng.choice([np.median(sizes), np.sqrt(np.mean(sizes**2)), np.quantile(sizes, 0.05)])
    yield 0
    yield size * expected * rng.choice([1, 1 / 8])
    yield size * expected * signs * (rng.random(expected.shape) < rng.choice([0.05, 1]))
    yield size * usual * signs
    yield size * usual / 8
    yield size * usual * signs * (sizes <= np.quantile(sizes, rng.choice([0, 0.01, 0.1])))
    yield -expected * (sizes < size * usual)
    yield np.median(expected) - expected


def judged(actual, expected, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return compare(actual, expected, **options), len(caught)


def quick_passes(shape, dtype, seed, store=np.asarray, **options):
    """How many of these pairs pass quickly. Each of those must pass the full check alike."""
    rng, passes = np.random.default_rng(seed), []
    limit = epsilons_of(dtype).line * float(ml_dtypes.finfo(dtype).eps)

    def spy(*arguments):
        passes.append(quick.quick_pass(*arguments))
        return passes[-1] or Comparison("", "differs")

    for values in awkward_values(rng, shape):
        with np.errstate(all="ignore"):
            expected = np.asarray(values).astype(dtype)
            wide = expected.astype(np.float64)
            actuals = [np.asarray(wide + error).astype(dtype) for error in errors(rng, wide, limit)]
        for actual in actuals:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(check, "quick_pass", spy)
                result = compare(store(actual), store(expected), **options)
            if result.passed:
                with in_full():
                    full, warned = judged(actual, expected, **options)
                assert (result.verdict, result.subject, warned) == (full.verdict, full.subject, 0)
    return sum(map(bool, passes))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", SMALL_SHAPES + LARGE_SHAPES, ids=str)
def test_a_quick_pass_is_a_pass_of_the_full_check(shape, dtype):
    assert sum(quick_passes(shape, dtype, seed) for seed in range(1 if shape in LARGE_SHAPES else 3)) > 5


@pytest.mark.parametrize("options", [{"rel_l2": 1e-6}, {"rel_l2": 0.02}, {"precision": "tf32"}], ids=str)
@pytest.mark.parametrize("shape", SMALL_SHAPES, ids=str)
def test_with_other_limits(shape, options):
    assert quick_passes(shape, "float32", 0, **options) > 5


@pytest.mark.parametrize("shape", [(150, 140), (2, 130, 135), (9000, 3), (5, 4000)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("most_lines", [operands.MAX_LINES, 100])
def test_a_transposed_array_has_the_outline_of_its_copy(shape, dtype, most_lines, monkeypatch):
    monkeypatch.setattr(host, "_BLOCK_BYTES", 1 << 12)
    monkeypatch.setattr(host, "_PER_THREAD", 1 << 12)
    monkeypatch.setattr(operands, "MAX_LINES", most_lines)
    layout, expected = operands.Layout.of.__wrapped__(operands.Layout, shape), normal(shape, dtype)

    def outline_of(store):
        pair = operands.Pair(*(operands.Source(store(side), "") for side in (jittered(expected), expected)))
        return outline.host_outline(pair, layout, False, 0.0, Limits(1, 1, 1, 1, 1))

    transposed, plain = outline_of(lambda values: values.mT.copy().mT), outline_of(np.asarray)
    assert transposed[4:10] == pytest.approx(plain[4:10], rel=1e-4)
    assert transposed.line_start == plain.line_start
    assert (transposed.energy, transposed.error) == pytest.approx((plain.energy, plain.error), rel=1e-4)


@pytest.mark.parametrize("line", [0, 70, 149])
@pytest.mark.parametrize("per_thread", [1 << 12, 1 << 20])
def test_one_loose_value_in_any_block_has_every_line_summed(line, per_thread, monkeypatch):
    expected = normal((150, 140))
    actual = jittered(expected)
    actual[line, 5] *= 1.01
    pair = operands.Pair(operands.Source(actual, ""), operands.Source(expected, ""))
    arguments = pair, operands.Layout.of(expected.shape), False, 0.0, Limits(1, 1, 0.002, 0.002, 1)
    whole = outline.host_outline(*arguments)
    monkeypatch.setattr(host, "_BLOCK_BYTES", 1 << 12)
    monkeypatch.setattr(host, "_PER_THREAD", per_thread)
    assert whole.worst_line < 0.01 and whole.smallest > 0.5
    assert outline.host_outline(*arguments)[4:10] == pytest.approx(whole[4:10], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(40,), (700, 3), (30, 33)], ids=str)
def test_on_an_emulated_gpu(shape, dtype):
    with emulated_device():
        assert quick_passes(shape, dtype, 0, MockDeviceArray) > 5


def faults_of_one_measure():
    signs = np.sign(normal((30, 2)))
    expected = (signs * np.linspace(1.4, 2, 60).reshape(2, 30).T).astype("float16")
    yield "gain", (expected * np.float32(1 + 1.1 / 1024)).astype("float16"), expected
    expected = normal((64, 256), "float16")
    actual = expected.copy()
    actual.flat[np.abs(expected).argmin()] += 12 / 1024
    yield "worst element", actual, expected
    expected = normal((256, 256))
    actual = expected * np.where(np.arange(256) == 7, 1 + 700 * 2.0**-23, 1).astype(np.float32)
    yield "worst column", actual, expected
    yield "worst row", actual.T, expected.T
    truncated = (expected.view(np.uint32) & 0xFFFF0000).view(np.float32)
    yield "a cast that truncates", truncated.astype("bfloat16"), expected.astype("bfloat16")


@pytest.mark.parametrize("case", list(faults_of_one_measure()), ids=lambda case: case[0])
def test_each_rule_alone_stops_a_quick_pass(case):
    name, actual, expected = case
    result = differs(actual, expected)
    missed = [each.name for each in result.measures if not each.passed]
    assert missed == [name] or (not missed and name in result.findings[0])


def test_configured_limits_hold():
    expected = np.linspace(1, 2, 40, dtype=np.float32)
    actual = expected * np.float32(1 + 1e-5)
    assert compare(actual, expected).passed
    with use_limits({"float32": {"rel_l2": 1e-6}}):
        assert not compare(actual, expected).passed


@pytest.mark.parametrize(
    "stored",
    [
        lambda result: result,
        copy.deepcopy,
        lambda result: pickle.loads(pickle.dumps(result)),
        lambda result: Comparison.from_dict(result.to_dict()),
        lambda result: Comparison.from_dict(msgspec.to_builtins(result)),
    ],
)
def test_the_measures_are_those_of_the_arrays_as_they_were(stored):
    expected = {"x": normal((30, 20))}
    actual = {"x": jittered(expected["x"])}
    with in_full():
        full = assert_aggregate_close(actual, expected)
    result = assert_aggregate_close(actual, expected)
    actual["x"][:] = expected["x"][:] = 7
    assert stored(result) == full


def test_two_threads_may_read_the_measures_at_once(monkeypatch):
    both_reading, measured = threading.Barrier(2, timeout=10), quick._measured

    def measured_together(*arguments):
        both_reading.wait()
        return measured(*arguments)

    monkeypatch.setattr(quick, "_measured", measured_together)
    expected = normal((30, 20))
    actual = jittered(expected)
    with in_full():
        full = assert_aggregate_close(actual, expected)
    result = assert_aggregate_close(actual, expected)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: result.measures, range(2))) == [full.measures] * 2


@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_a_large_pass_reports_bounds_and_says_so(shape):
    expected = normal(shape)
    actual = expected + np.float32(3e-7) * normal(shape, seed=1)
    result = compare(actual, expected)
    with in_full():
        full = compare(actual, expected)
    assert "upper bound" in result.notes[0]
    for ours, theirs in zip(result.measures, full.measures, strict=True):
        assert ours.name == theirs.name and ours.passed
        assert ours.observed >= theirs.observed * 0.999 - 1e-12 and (ours.allowed or 0) <= (
            theirs.allowed or 0
        )
    assert measure(result, "rel L2").observed == pytest.approx(measure(full, "rel L2").observed, rel=1e-3)


def test_a_step_of_a_subnormal_value_does_not_stop_a_quick_pass():
    expected = normal((40_000, 3), "float16")
    actual = jittered(expected, 1e-4)
    actual[7, 1], expected[7, 1] = 6e-8, 0
    assert "upper bound" in compare(actual, expected).notes[0]


def test_a_leaf_among_many_reports_only_its_rel_l2():
    expected = [normal(20, seed=seed) for seed in range(MANY_PARTS + 1)]
    result = assert_aggregate_close(list(map(jittered, expected)), expected)
    assert [each.name for each in result.parts[0].measures] == ["rel L2"]


@pytest.mark.skipif(np.finfo(np.longdouble).eps == np.finfo(float).eps, reason="long double is double here")
def test_long_doubles_that_round_to_one_double_are_not_identical():
    expected = normal(40, "float64").astype(np.longdouble)
    assert compare(np.nextafter(expected, 9), expected).verdict == "close"
