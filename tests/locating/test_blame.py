"""Which launch is blamed. Each program launches NumPy functions as its kernels, under the real tracer."""

import random
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from pytest_gpuequiv.execution.executor import Executor, Job, Policy
from pytest_gpuequiv.hardware.devices import HOST
from pytest_gpuequiv.judging.outcome import CallLog
from pytest_gpuequiv.locating.aligning import matching
from pytest_gpuequiv.locating.locator import Locator
from pytest_gpuequiv.locating.reruns import Repeatable
from pytest_gpuequiv.model.results import CallResults, Run, TargetRuns
from pytest_gpuequiv.model.states import RunStatus
from pytest_gpuequiv.model.targets import Target
from pytest_gpuequiv.tracing import tracer as tracing
from pytest_gpuequiv.tracing.buffers import ON_HOST, Buffer

GOOD, BAD = Target((HOST,), "native"), Target((HOST,), "baseline")
X = np.random.default_rng(0).standard_normal((64, 48), np.float32)


def buffer_of(array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Buffer(array.ctypes.data, array.shape, strides, array.dtype.name, array.itemsize, ON_HOST)


class Machine:
    """What a program runs on. `is_bad` says that it is the failing target."""

    def __init__(self, settings, is_bad):
        self.is_bad, self.is_second_rerun = is_bad, settings["folder"].endswith("saved")
        self.tracer = tracing.Tracer(Path(settings["folder"]), settings["pattern"])

    def empty(self, *shape):
        return np.full((*shape[:-1], 2 * shape[-1]), self.tracer.pattern, np.uint16).view(np.float32)

    def launch(self, kernel, function, **arrays):
        def buffers():
            return {name: buffer_of(array) for name, array in arrays.items()}

        launch = self.tracer.is_on and self.tracer.begin(self.tracer.site(kernel), buffers)
        function(*arrays.values())
        if launch:
            self.tracer.end(launch, buffers, dict)

    def map(self, kernel, function, x):
        out = self.empty(*function(x).shape)
        self.launch(kernel, lambda x, out: np.copyto(out, function(x)), x=x, out=out)
        return out

    def read(self, array):
        if self.tracer.is_on:
            self.tracer.read("read", buffer_of(array))


class Program(Job):
    needs_lock = False

    def __init__(self, function):
        self._function = function

    def again(self):
        return self

    def prepare(self, executor, target, policy):
        def attempt(variation):
            machine = Machine(variation["trace"], target == BAD)
            machine.read(self._function(machine, X.copy()))
            machine.tracer.finish()
            return ending(target)

        return nullcontext(attempt)


def ending(target):
    if target == BAD:
        return Run(RunStatus.ERROR, reason="AssertionError", libraries={"torch": ""})
    return Run(RunStatus.OK)


@pytest.fixture(scope="module")
def locate():
    executor = Executor(1, print)

    def run(function):
        log = CallLog(CallResults("it", tuple(TargetRuns(item.id, (ending(item),)) for item in (GOOD, BAD))))
        call = Repeatable(Program(function), [GOOD, BAD], Policy(instruments=("poison",)))
        Locator(1, None, Path(__file__).parent).locate("it", log, call, executor)
        assert not list(executor.scratch.root.glob("locate-*"))
        return log.located[BAD.id]

    yield run
    executor.close()


def rounded(on, function):
    """On the failing target, the function's results are off by a last bit."""
    return lambda x: np.nextafter(function(x), np.float32(9)) if on.is_bad else function(x)


def chaos(on, x, steps):
    for _ in range(steps):
        x = on.map("fold", rounded(on, lambda x: np.sin(5 * x)), x)
    return x


def test_rounding_that_grows_is_not_blamed(locate):
    located = locate(lambda on, x: chaos(on, x, 30))
    assert (located.symptom, located.kernel) == ("rounding", "")
    assert "The first to differ at all is launch 1 of 30, fold" in located.summary


def test_a_fault_is_found_after_rounding_has_grown_past_its_limit(locate):
    def program(on, x):
        x = on.map("guilty", lambda x: x * (1.1 if on.is_bad else 1), chaos(on, x, 6))
        return chaos(on, x, 3)

    located = locate(program)
    assert (located.kernel, located.number, located.launches) == ("guilty", 7, 10)
    assert located.comparison.measures[0].observed == pytest.approx(0.1, rel=1e-3)


def test_one_wrong_launch_among_thousands_is_found(locate):
    def program(on, x):
        x = x[:2]
        for step in range(3000):
            shift = 0.01 * (on.is_bad and step == 2345)
            x = on.map("step", rounded(on, lambda x, shift=shift: shift - x), x)
        return x

    assert locate(program).number == 2346


def test_one_wrong_element_is_found_though_the_l2_error_is_within_rounding(locate):
    def guilty(on, x):
        out = np.tile(x, (16, 16))
        out[700, 5] += 0.005 * on.is_bad
        return out

    located = locate(lambda on, x: on.map("last", np.negative, on.map("guilty", lambda x: guilty(on, x), x)))
    assert located.kernel == "guilty" and "row 700 and column 5" in located.comparison.findings[0]


@pytest.mark.parametrize("has_fault", [True, False])
def test_scratch_and_padding_are_not_blamed(locate, has_fault):
    def program(on, x):
        parts = on.map("split", lambda x: np.stack([x / 4, 3 * x / 4] if on.is_bad else [x / 2, x / 2]), x)
        x = on.map("join", lambda parts: parts.sum(0), parts)
        padded, unread = on.empty(64, 64), on.empty(4)

        def pad(x, out, unread):
            out[:, :48], unread[:] = x, on.is_bad

        on.launch("pad", pad, x=x, out=padded, unread=unread)
        x = on.map("halve", lambda x: x / 2, padded)[:, :48]
        return on.map("last", lambda x: x + np.float32(has_fault and on.is_bad), x)

    assert locate(program).kernel == ("last" if has_fault else "")


def test_scratch_is_not_blamed_for_the_rounding_that_its_reader_was_handed(locate):
    def program(on, x):
        parts = on.map("split", lambda x: np.stack([x / 4, 3 * x / 4] if on.is_bad else [x / 2, x / 2]), x)
        drifted, out = chaos(on, x, 8), on.empty(64, 48)
        on.launch("join", lambda parts, x, out: np.add(parts.sum(0), x, out), parts=parts, x=drifted, out=out)
        return out

    assert locate(program).symptom == "rounding"


def test_a_kernel_that_writes_nothing_is_blamed(locate):
    def program(on, x):
        out = on.empty(64, 48)
        on.launch("lazy", lambda x, out: on.is_bad or np.copyto(out, x), x=x, out=out)
        return on.map("next", np.negative, out)

    located = locate(program)
    assert (located.kernel, located.output) == ("lazy", "out")


def test_a_kernel_that_adds_to_unwritten_memory_is_blamed(locate):
    def program(on, x):
        out = on.empty(64, 48)
        on.launch(
            "add", lambda x, out: np.add(out, x, out), x=on.map("first", lambda x: 1e20 * x, x), out=out
        )
        return out

    assert locate(program).kernel == "add"


def test_a_tail_that_neither_side_writes_is_named(locate):
    def program(on, x):
        out = on.empty(64, 48)
        on.launch("short", lambda x, out: np.copyto(out[:60], x[:60]), x=x, out=out)
        return on.map("copy", np.copy, out)

    located = locate(program)
    assert located.kernel == "short" and "leaves 192 of 3,072 elements of its output `out`" in located.summary


def test_where_the_sides_part_it_names_the_stretch_and_the_branch(locate):
    def program(on, x):
        x = on.map("first", np.negative, x)
        if on.is_bad:
            x = on.map("slow_b", lambda x: x + 2, on.map("slow_a", np.square, x))
        else:
            x = on.map("fused", lambda x: x * x + 1, x)
        return on.map("last", np.negative, x)

    located = locate(program)
    assert [name.split()[0] for name in located.stretch] == ["slow_a", "slow_b"]
    assert (located.kernel, located.output) == ("slow_a", "out")
    line = program.__code__.co_firstlineno
    assert located.differences[0].startswith("In its place, cpu/native launches fused")
    assert located.differences[1] == (
        f"They part in program: this goes through test_blame.py:{line + 3}, and cpu/native through line {line + 5}."
    )


def test_a_harmless_branch_is_passed_over(locate):
    def program(on, x):
        if on.is_bad:
            x = on.map("slow_b", lambda x: x + 1, on.map("slow_a", np.square, x))
        else:
            x = on.map("fused", lambda x: x * x + 1, x)
        return on.map("guilty", lambda x: x + np.float32(on.is_bad), x)

    assert locate(program).kernel == "guilty"


def test_an_array_of_another_shape_joins_its_writer_to_its_reader(locate):
    def program(on, x):
        pieces = 5 if on.is_bad else 4
        parts = on.map("row_sum", lambda x: x[:, : 48 // pieces * pieces].reshape(64, pieces, -1).sum(2), x)
        return on.map("finish", lambda parts: parts.sum(1), parts)

    located = locate(program)
    assert (located.kernel, len(located.stretch)) == ("row_sum", 2)
    assert "row_sum's `out` is float32 64×5, and on cpu/native float32 64×4." in located.differences


def test_a_launch_that_only_the_baseline_makes_is_named(locate):
    def program(on, x):
        x = on.map("first", np.negative, x)
        if not on.is_bad:
            on.launch("clamp", lambda x: np.maximum(x, 0, out=x), x=x)
        return on.map("last", np.negative, x)

    located = locate(program)
    assert located.kernel == "clamp" and located.summary.startswith("it does not launch clamp")


def test_a_difference_from_untraced_code_blames_no_launch(locate):
    located = locate(lambda on, x: on.map("innocent", np.negative, x + np.float32(on.is_bad)))
    assert (located.symptom, located.kernel) == ("unknown", "")
    assert "No traced launch made it" in located.summary


def test_a_launch_that_is_wrong_only_once_is_called_a_race(locate):
    located = locate(
        lambda on, x: on.map("racy", lambda x: x + np.float32(on.is_bad > on.is_second_rerun), x)
    )
    assert located.kernel == "racy" and "may have a race" in located.differences[-1]


def test_an_error_of_tf32s_size_gives_way_to_a_gross_one(locate):
    def program(on, x):
        x = on.map("tensor_cores", lambda x: x.astype(np.float16).astype(np.float32) if on.is_bad else x, x)
        return on.map("guilty", lambda x: x * np.float32(1 + on.is_bad / 10), x)

    assert locate(program).kernel == "guilty"


def test_a_trace_has_a_limit_and_says_so(locate, monkeypatch):
    monkeypatch.setattr(tracing, "MOST_LAUNCHES", 5)
    located = locate(lambda on, x: on.map("guilty", lambda x: x + np.float32(on.is_bad), chaos(on, x, 9)))
    assert located.summary == "no launch was found, since only its first 5 launches were traced."


def test_alignment_keeps_the_order_and_finds_what_is_common():
    rng = random.Random(0)
    assert matching("AAABAAAB", "AABAAB") == [(0, 0), (1, 1), (3, 2), (4, 3), (5, 4), (7, 5)]
    for _ in range(100):
        common = [f"{index}" for index in range(rng.randrange(30))]
        ours, theirs = list(common), list(common)
        for keys, extra in ((ours, "ours"), (theirs, "theirs")):
            for _ in range(rng.randrange(10)):
                keys.insert(rng.randrange(len(keys) + 1), extra)
        assert [(ours[a], theirs[b]) for a, b in matching(ours, theirs)] == list(
            zip(common, common, strict=True)
        )
