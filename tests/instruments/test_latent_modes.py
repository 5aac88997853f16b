"""The modes `bounds` and `races` on the mock driver, which runs no kernel: where blocks lie, and what is said."""

import pytest

from pytest_gpuequiv.instruments.attempts import LOOKS_LIKE_A_RACE
from tests.support import Project

TESTS = """
import ctypes, os, mock_gpu, pytest

PTX = ".version 7.0\\n.target sm_80\\n.address_size 64\\n.entry k() { bar.sync 0; }"
only = lambda modes: pytest.mark.gpuequiv(modes=modes)

def is_mapped(address):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if " rw" in line]
    return any(int(start, 16) <= address < int(end, 16) for start, end in spans)

def kernel_reads(array, index):
    mock_gpu.launch(mock_gpu.CUBIN, "innocent")
    if not is_mapped(array.ctypes.data + 4 * index):
        ctypes.c_int.in_dll(mock_gpu.cuda(), "mock_fault").value = 700
    mock_gpu.launch(mock_gpu.CUBIN, "reader")
    mock_gpu.launch(mock_gpu.CUBIN, "victim")

@only("bounds")
@pytest.mark.parametrize("index", [-1, 0, 999, 1000])
def test_read(index): kernel_reads(mock_gpu.empty(1000), index)

CONSTANT = mock_gpu.empty(1000)

@only("bounds")
def test_constant(): kernel_reads(CONSTANT, len(mock_gpu.empty(1000)))

def is_first(name):
    return not os.path.exists(name) and not os.mkdir(name)

@only("bounds")
def test_strays_once(): kernel_reads(mock_gpu.empty(1000), 1000 if is_first("strayed") else 0)

@only("bounds")
def test_fails_once():
    kernel_reads(mock_gpu.empty(1000), 0)
    assert not is_first("failed")

@only("bounds")
def test_passes_twice_by_luck():
    kernel_reads(mock_gpu.empty(1000), 0)
    number = next(number for number in range(9) if is_first(f"run {number}"))
    assert number in (1, 3)

@pytest.mark.gpuequiv(modes="bounds,races", stand_ins="a100")
def test_stand_in(): mock_gpu.launch(mock_gpu.PTX)

@only("races")
def test_graph_of_an_earlier_run(graphs=[]):
    if not graphs:
        stream = mock_gpu.new_stream()
        with mock_gpu.captured(stream) as replay:
            mock_gpu.launch(PTX, "replayed", stream=stream)
        graphs.append(replay)
    graphs[0]()
    assert not mock_gpu.delays_of("replayed")[2]

@only("bounds")
def test_freed_block_is_not_reused_at_once():
    first = mock_gpu.empty(10)
    mock_gpu.free(first)
    assert mock_gpu.empty(10).ctypes.data != first.ctypes.data
    mock_gpu.launch()

@only("bounds")
def test_needs_alignment():
    assert mock_gpu.empty(1001).ctypes.data % 256 == 0
    mock_gpu.launch()

@only("bounds")
def test_many():
    arrays = [mock_gpu.empty(3) for _ in range(1000)]
    for number, array in enumerate(arrays): array[:] = number
    assert all((array == number).all() for number, array in enumerate(arrays))
    for array in arrays: mock_gpu.free(array)
    mock_gpu.launch()

@only("bounds")
def test_reuse():
    calls = ctypes.c_int.in_dll(mock_gpu.cuda(), "mock_mappings")
    for _ in range(2): mock_gpu.free(mock_gpu.empty(6 << 20))
    before = calls.value
    for megabytes in range(8, 24): mock_gpu.free(mock_gpu.empty(megabytes << 18))
    mock_gpu.launch()
    assert calls.value == before

@pytest.mark.gpuequiv(modes="bounds", env={"MOCK_FREE": "100"})
def test_on_a_full_card(): kernel_reads(mock_gpu.empty(1000), 1000)

def racy(way):
    def work():
        for name in ("first", "guilty", "last"):
            mock_gpu.launch(PTX, name)
        return float(mock_gpu.delays_of("guilty")[way] > 0)
    return work

@only("default,races")
@pytest.mark.parametrize("way", [1, 2])
def test_race(gpuequiv, way): gpuequiv.run(racy(way)).assert_equivalent()

@only("races")
def test_race_alone(gpuequiv): gpuequiv.run(racy(1)).assert_equivalent()

@only("races")
def test_wrapped_race(): assert not racy(2)()

@only("races")
@pytest.mark.parametrize("error", [MemoryError, ValueError])
def test_bad_luck(error):
    if racy(1)() and is_first(error.__name__): raise error

@only("native,races")
def test_cubin(): mock_gpu.launch(mock_gpu.CUBIN, "finished")

@only("races")
def test_partly_cubin(): mock_gpu.launch(mock_gpu.CUBIN, "finished"), mock_gpu.launch(PTX)

@only("all")
def test_all(gpuequiv):
    gpuequiv.run(lambda: mock_gpu.empty(1).size + mock_gpu.launch(mock_gpu.CUBIN)).assert_equivalent()

@pytest.mark.gpuequiv(modes="native", repeats=2)
def test_flaky():
    mock_gpu.launch()
    os.mkdir("made once")
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory, mock_gpus):
    env = mock_gpus("90:Mock H100") | {"MOCK_MEMORY": "1024"}
    project = Project(tmp_path_factory.mktemp("latent") / "project", env)
    project.write("test_it.py", TESTS)
    return project.pytest("--gpuequiv-wrap")


@pytest.mark.parametrize(
    "name", ["read[0]", "read[999]", "freed_block_is_not_reused_at_once", "needs_alignment", "many", "reuse"]
)
def test_right_code_passes(result, name):
    assert result.outcome(f"test_{name}") == "passed", result


@pytest.mark.parametrize(("index", "edge"), [(-1, "starts"), (1000, "ends")])
def test_a_fault_names_its_kernel_and_side(result, index, edge):
    reason = result.cells(f"test_read[{index}]")["sm90/bounds"]["reason"]
    assert reason.startswith(f"reader makes an illegal memory access when each allocation {edge}"), result


@pytest.mark.parametrize("name", ["constant", "on_a_full_card"])
def test_a_block_is_guarded(result, name):
    reason = result.cells(f"test_{name}")["sm90/bounds"]["reason"]
    assert reason.startswith("reader makes an illegal memory access"), result


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("strays_once", "a rerun could not name"),
        ("fails_once", LOOKS_LIKE_A_RACE),
        ("passes_twice_by_luck", LOOKS_LIKE_A_RACE),
    ],
)
def test_a_failure_that_does_not_repeat_stands(result, name, words):
    assert result.outcome(f"test_{name}") == "failed", result
    assert words in result.cells(f"test_{name}")["sm90/bounds"]["reason"]


def test_code_that_needs_alignment_is_told_what_that_hides(result):
    assert "aligned to 512 bytes" in result.cells("test_needs_alignment")["sm90/bounds"]["reason"], result


def test_a_stand_in_says_which_modes_did_nothing(result):
    reason = result.cells("test_stand_in")["sm90/as-a100"]["reason"]
    assert "bounds did nothing: it allocated no device memory." in reason, result
    assert "races did nothing: the blocks and warps of kernel were not delayed" in reason


def test_no_run_is_made_twice(suite, mock_gpus, tmp_path):
    tests = f"""
        import mock_gpu, pytest_gpuequiv

        def count(name):
            with open(f"{tmp_path}/{{name}}-{{pytest_gpuequiv.current_target().mode}}", "a") as log:
                log.write("x")

        def test_copies():
            count("copies")
            mock_gpu.empty(1000), mock_gpu.copy_back()

        def test_kernel():
            count("kernel")
            mock_gpu.empty(1000), mock_gpu.launch(mock_gpu.PTX)
    """
    flags = "--gpuequiv-wrap", "--gpuequiv-modes=all", "--gpuequiv-as=a100"
    result = suite(tests, *flags, env=mock_gpus("90:Mock H100"))
    runs = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert (runs["copies-as-a100"], runs["copies-races"], runs["copies-bounds"]) == (1, 1, 2), result
    assert "bounds was not run again" in result.cells("test_copies")["sm90/as-a100"]["reason"]
    assert runs["kernel-as-a100"] == 5  # one plain run, two seeds and two sides


def test_small_blocks_past_their_share_get_canaries(result):
    reason = result.cells("test_many")["sm90/bounds"]["reason"]
    assert "allocations were guarded" in reason and "0 were not checked" in reason, result


@pytest.mark.parametrize(
    ("name", "between"),
    [("race[1]", "blocks"), ("race[2]", "warps"), ("race_alone", "blocks"), ("wrapped_race", "warps")],
)
def test_a_race_names_its_kernel_kind_and_seed(result, name, between):
    assert result.outcome(f"test_{name}") == "failed", result
    reason = result.cells(f"test_{name}")["sm90/races"]["reason"]
    assert f"guilty has a race between {between}" in reason and "seed 1" in reason, result
    assert "first" not in reason


def test_no_kernel_is_blamed_for_a_failure_that_delays_do_not_repeat(result):
    memory, other = (
        result.cells(f"test_bad_luck[{name}Error]")["sm90/races"] for name in ("Memory", "Value")
    )
    assert memory["reason"] == "in run 2, MemoryError", result
    assert "it went wrong once under delays" in other["reason"] and "guilty" not in other["reason"]


def test_a_graph_is_delayed_at_each_replay(result):
    reason = result.cells("test_graph_of_an_earlier_run")["sm90/races"]["reason"]
    assert "replayed has a race between warps" in reason, result


def test_a_kernel_without_ptx_is_named_and_alone_is_no_pass(result):
    alone, beside = (result.cells(name)["sm90/races"] for name in ("test_cubin", "test_partly_cubin"))
    assert alone["verdict"] == "unavailable", result
    assert beside["verdict"] == "passed"
    assert all("warps of finished were not delayed" in cell["reason"] for cell in (alone, beside))


def test_all_runs_each_mode_that_can(result):
    assert result.outcome("test_all") == "passed", result
    modes = [label.partition("/")[2] for label in result.cells("test_all")]
    assert modes == ["native", "ptx", "bounds", "configs", "races"]


def test_a_failing_repeat_offers_the_mode(result):
    assert result.cells("test_flaky")["sm90/native"]["reason"].endswith(LOOKS_LIKE_A_RACE), result
