"""`rounding_reruns`: what moves, and the limits that come of it."""

import dataclasses

import numpy as np
import pytest
from scipy.linalg import inv

from pytest_gpuequiv import LooseToleranceWarning, assert_aggregate_close, rounding_reruns
from pytest_gpuequiv.compare.noise.prediction import RoundingReruns
from tests.close.helpers import compare, differs, jittered, measure, normal


def moved(array, **options):
    return rounding_reruns(lambda x: x, array, **options)[1]


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "complex64"])
def test_a_quarter_of_the_values_move_by_one_step(dtype):
    array = (normal(8000) + 5).astype(dtype)
    bits = f"i{array.real.itemsize}"
    steps = (moved(array).view(bits) - array.view(bits))[:: 1 + ("complex" in dtype)]
    assert set(steps.tolist()) == {-1, 0, 1} and np.count_nonzero(steps) == pytest.approx(2000, rel=0.1)
    assert np.array_equal(moved(array), moved(array))


def test_every_value_moves_in_just_one_rerun():
    arrays = normal(1000), normal((30, 7), seed=1)
    control, *reruns = rounding_reruns(lambda *inputs: inputs, *arrays)
    for place, array in enumerate(control):
        assert (sum(rerun[place] != array for rerun in reruns) == 1).all()


@pytest.mark.parametrize("place", range(12))
def test_a_result_that_hangs_on_one_input_gets_measured_limits(place):
    def wave(rates, dtype="float32"):
        return np.sin(rates[place] * np.linspace(1, 2, 500, dtype=dtype)).astype("float32")

    rates = 3000 + normal(12)
    pair = wave(rates, "float64"), wave(rates)
    assert not compare(*pair).passed
    assert compare(*pair, noise=rounding_reruns(wave, rates)).passed


@pytest.mark.parametrize("value", [0, -0.0, np.inf, -np.inf, np.nan, -1e4, -1e9, np.finfo("float32").max])
def test_zeros_infinities_and_fills_stay(value):
    array = normal(400)
    array[:200] = value
    assert moved(array)[:200].tobytes() == array[:200].tobytes() and (moved(array) != array)[200:].any()


@pytest.mark.parametrize("dtype", ["int32", "bool", "float32"])
def test_whole_numbers_stay(dtype):
    array = np.arange(400).astype(dtype)
    assert np.array_equal(rounding_reruns(lambda x: x * 1.0, array)[1], array)


def test_an_input_does_not_move_for_a_finer_output():
    def both(x):
        return {"fine": x.astype("float32"), "coarse": x}

    control, rerun = rounding_reruns(both, normal(400, "float8_e4m3fn"))[:2]
    assert np.array_equal(rerun["fine"], control["fine"]) and not np.array_equal(
        rerun["coarse"], control["coarse"]
    )
    reruns = rounding_reruns(lambda x: x.astype("float32"), normal(400, "float16"))
    assert "changed nothing" in differs(reruns[0] * 1.001, reruns[0], noise=reruns).notes[0]


def test_a_named_precision_sets_the_step():
    array = 1 + abs(normal(400)) / 8
    assert abs(moved(array, precision="tf32") - array).max() == 2**-10


def test_nested_arguments_closures_and_objects_move_and_the_originals_do_not():
    @dataclasses.dataclass
    class Batch:
        x: np.ndarray

    arrays = [normal(100, seed=seed) for seed in range(4)]
    last = arrays[3]

    def function(nested, *, batch):
        nested["a"][0] += 1
        return nested["a"][0], nested["a"][1][0], batch.x, last

    control, rerun = rounding_reruns(function, {"a": [arrays[0], (arrays[1],)]}, batch=Batch(arrays[2]))[:2]
    assert not any(map(np.array_equal, control, rerun))
    assert all(np.array_equal(array, normal(100, seed=seed)) for seed, array in enumerate(arrays))


def test_a_modules_parameters_move_and_it_is_left_as_it_was():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Embedding(9, 64), torch.nn.BatchNorm1d(64))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    control, rerun = rounding_reruns(model, torch.arange(9))[:2]
    assert not np.array_equal(control, rerun)
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_random_draws_are_not_taken_for_rounding():
    torch, generator = pytest.importorskip("torch"), np.random.default_rng(0)

    def noisy(x):
        return x + np.random.random(64) + generator.random(64) + torch.rand(64).numpy()

    control, *reruns = rounding_reruns(noisy, normal(64, "float64"))
    assert 0 < abs(reruns - control).max() < 1e-14


def test_an_ill_conditioned_inverse():
    matrix = normal((100, 100))
    matrix[0] = matrix[1] + matrix[0] / 1000
    actual, expected, reruns = inv(matrix.T).T, inv(matrix), rounding_reruns(inv, matrix)
    assert 'noise="rounding"' in differs(actual, expected).hints[0]
    assert (
        "The smallest fault seen would be a gain of"
        in assert_aggregate_close(actual, expected, noise=reruns).notes[0]
    )
    differs(actual * 1.05, expected, noise=reruns)


def test_a_fault_is_not_offered_reruns():
    expected = normal((64, 64))
    for actual in (expected * 1.05, expected * (np.arange(64) > 8)):
        assert "noise=" not in str(differs(actual.astype("float32"), expected))


@pytest.mark.parametrize("sensitive", [1, 30])
def test_sensitive_rows_excuse_no_other(sensitive):
    def function(x):
        return np.sin(x * np.where(np.arange(100) < sensitive, 3e4, 1).astype("float32")[:, None])

    x = normal((100, 64))
    actual, expected, reruns = function(jittered(x, 3e-8)), function(x), rounding_reruns(function, x)
    assert "in the most sensitive" in assert_aggregate_close(actual, expected, noise=reruns).notes[0]
    actual[70] *= 1.001
    assert measure(differs(actual, expected, noise=reruns), "worst row").where == "row 70"


def routed(dtype, rows):
    x, weights = normal((rows, 64), dtype), normal((64, 64), dtype, seed=1).astype("float32")
    x[:12, 1] = x[:12, 0]

    def function(x):
        wide = x.astype("float32")
        return np.where(wide[:, :1] >= wide[:, 1:2], wide @ weights, -wide @ weights.T).astype(dtype)

    return function, x


def floored(dtype, shape):
    x = 2 * normal(shape, dtype)
    x.reshape(-1)[: x.size // 20 : 7] = 3
    return np.floor, x


def reciprocals(dtype, count):
    terms = normal((count, 16), dtype) + 1
    terms[0] -= terms[0].mean() - 1e-4
    return lambda terms: 1 / terms.sum(1), terms


SENSITIVE = [
    (routed, "float32", 2000),
    (routed, "float16", 2000),
    (routed, "bfloat16", 2000),
    (floored, "float32", (2000, 16)),
    (floored, "float64", (100_000,)),
    (reciprocals, "float32", 32),
    (reciprocals, "float32", 5000),
]


@pytest.mark.parametrize("factor", [0, 1.1])
@pytest.mark.parametrize(("make", "dtype", "size"), SENSITIVE)
def test_a_few_elements_that_jump_excuse_no_other(make, dtype, size, factor):
    function, x = make(dtype, size)
    expected, reruns = function(x), rounding_reruns(function, x)
    for valid in (jittered(expected), reruns[1]):
        assert_aggregate_close(valid, expected, noise=reruns)
    actual = expected.copy()
    actual[len(actual) // 2 :] *= np.array(factor, dtype)
    differs(actual, expected, noise=reruns)
    if expected.ndim == 2:
        actual[:-1] = expected[:-1]
        assert f"row {len(actual) - 1}" in str(differs(actual, expected, noise=reruns))


def test_the_elements_that_are_set_aside_are_named_and_the_users_mask_still_holds():
    function, x = routed("float32", 2000)
    expected, reruns = function(x), rounding_reruns(function, x)
    actual, mask = expected.copy(), np.arange(2000)[:, None] != 1999
    actual[-1] *= 2
    assert "far from ties" in str(differs(actual, expected, noise=reruns))
    notes = " ".join(assert_aggregate_close(actual, expected, noise=reruns, mask=mask).notes)
    jumped = (abs(np.array(reruns) - expected).max((0, 2)) > 1).nonzero()[0]
    assert f"moves {64 * jumped.size} elements" in notes and f"the first is at [{jumped[0]}, 0]" in notes
    assert "The mask left out 64 of" in notes


def test_small_jumps_may_happen_at_ties_that_no_rerun_crossed():
    x = 3e4 + 1e3 * normal((500, 64))
    assert_aggregate_close(np.floor(jittered(x)), np.floor(x), noise=rounding_reruns(np.floor, x))


def test_limits_that_zeros_would_meet_cannot_tell():
    def chaos(x):
        for _ in range(80):
            x = 1 - 2 * x * x
        return x

    x = np.tanh(normal((30, 30)))
    for actual in (np.zeros_like(x), chaos(jittered(x))):
        assert (
            differs(actual, chaos(x), noise=rounding_reruns(chaos, x)).findings[0].startswith("cannot tell")
        )


@pytest.mark.filterwarnings("error")
def test_intermediates_that_underflow():
    def gradient(upstream, weights, keys, scale=1.0):
        scores = (upstream.astype("float32") * weights * scale).astype("float16")
        return (scores.astype("float32") @ keys.astype("float32") / scale).astype("float16")

    inputs = 2e-4 * normal((256, 256)), 2e-3 * abs(normal((256, 256), seed=1)), 4 * normal((256, 64), seed=2)
    inputs = [each.astype("float16") for each in inputs]
    actual, expected, reruns = gradient(*inputs, 0.6), gradient(*inputs), rounding_reruns(gradient, *inputs)
    assert "underflow" in str(assert_aggregate_close(actual, expected, noise=reruns))
    differs(actual * 1.05, expected, noise=reruns)


def test_unasked_limits_on_subnormal_values_never_pass_a_gain_of_five_percent():
    """The output's own gain may lie against the fault's, and the limits are shares of the smallest normal value."""
    expected = (1.5e-5 * normal((64, 64))).astype("float16")

    def scaled(factor, seed):
        return (expected * (factor + 0.03 * normal(expected.shape, "float64", seed))).astype("float16")

    verdicts = set()
    for spread in np.geomspace(1e-4, 1e-2, 40):
        moved = [scaled(1 + sign * spread, seed) for seed, sign in enumerate((1, -1, 1, -1), 1)]
        reruns = RoundingReruns([expected, *moved], unasked=True)
        valid = compare(scaled(1 - 3 * spread, 5), expected, noise=reruns)
        verdicts.add(valid.passed or valid.findings[0][:11])
        assert not compare(scaled(1.05 - 3 * spread, 5), expected, noise=reruns).passed
    assert {True, "cannot tell"} <= verdicts


@pytest.mark.parametrize("slots", [False, True])
def test_the_arrays_of_a_callable_object_move(slots):
    @dataclasses.dataclass(slots=slots, frozen=True)
    class Layer:
        weights: np.ndarray

        def __call__(self):
            return self.weights

    layer = Layer(normal(100))
    control, rerun = rounding_reruns(layer)[:2]
    assert np.array_equal(control, layer.weights) and not np.array_equal(control, rerun)


def test_limits_that_would_pass_a_plain_gain_are_not_used_in_silence():
    def sine(x, phase=0.0):
        return np.sin(x.astype("float32") + phase).astype(x.dtype)

    angles = (100 * normal((256, 64))).astype("bfloat16")
    with pytest.warns(LooseToleranceWarning, match="would pass a gain of 5%"):
        assert_aggregate_close(sine(angles, 0.1), sine(angles), noise=rounding_reruns(sine, angles))


def test_integers_stay_exact():
    x = np.round(normal(4000), 1)
    reruns = rounding_reruns(lambda x: (x, np.argsort(x)), x)
    assert 'output "[1]"' in str(differs((x, np.argsort(-x)), reruns[0], noise=reruns))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "size"),
    [
        ("transformer", "float16", {"layers": 3, "width": 64, "length": 32}),
        ("resnet", "float32", {"width": 8}),
        ("attention", "float16", {"deviation": 8, "length": 128}),
        ("attention", "bfloat16", {"deviation": 4, "length": 128}),
        ("linear_algebra", "float32", {}),
    ],
)
def test_networks(name, dtype, size):
    torch = pytest.importorskip("torch")
    from tests.close import networks

    torch.manual_seed(1)
    work = getattr(networks, name)(getattr(torch, dtype), "cpu", **size)
    expected, reruns = work.baseline(*work.args), rounding_reruns(work.baseline, *work.args)
    assert_aggregate_close(work.valid, expected, noise=reruns)
    for fault in ("tile", "gain"):
        wrong = {key: networks.faulty(output)[fault] for key, output in work.valid.items()}
        assert not any(part.passed for part in differs(wrong, expected, noise=reruns).parts)
    assert not (work.wrong_scale and compare(work.wrong_scale, expected, noise=reruns).passed)


def test_an_error_that_only_moved_inputs_cause_says_so():
    values = np.linspace(0.1, 0.9, 64, dtype=np.float32)
    unmoved = values.tobytes()

    def fragile(given):
        assert given.tobytes() == unmoved
        return given

    with pytest.raises(AssertionError, match="moved by a last bit"):
        rounding_reruns(fragile, values)
    with pytest.raises(AssertionError) as caught:
        rounding_reruns(fragile, values + 1)
    assert not hasattr(caught.value, "__notes__")
