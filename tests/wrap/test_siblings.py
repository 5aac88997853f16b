"""A stand-in does not repeat the runs of a smaller card of its arch, and misses nothing by that. On mock GPUs."""

import pytest

from pytest_gpuequiv.execution.suite.siblings import Siblings
from pytest_gpuequiv.hardware.cards import CARDS
from pytest_gpuequiv.hardware.platforms import CUDA
from pytest_gpuequiv.model.devices import Device
from pytest_gpuequiv.model.targets import Target

HEAD = """
import ctypes, os, random, mock_gpu, pytest
from pytest_gpuequiv import current_target
from pytest_gpuequiv.probe.inside import settings

CARD = settings("stand_in").get("name")  # unlike the ways that users have, this one is not noticed
STATE = []

@pytest.fixture(autouse=True)
def counted(request):
    with open(os.environ["RUNS_CACHE"], "a") as log: log.write(f"{CARD}:{request.node.name} ")

def launch(): mock_gpu.launch(mock_gpu.PTX if CARD else mock_gpu.CUBIN)

def sms():
    count = ctypes.c_int()
    mock_gpu.cuda().cuDeviceGetAttribute(ctypes.byref(count), 16, 0)
    return count.value

def memory():
    total = ctypes.c_size_t()
    mock_gpu.cuda().cuMemGetInfo_v2(ctypes.byref(ctypes.c_size_t()), ctypes.byref(total))
    return total.value
"""
SMALL, LARGE = "sm90/as-l4", "sm90/as-l40"


@pytest.fixture
def run(suite, mock_gpus, tmp_path):
    """Gives the result, and the tests that the larger card ran."""

    def run(tests, *flags, files=None):
        log = tmp_path / "cache" / "runs"
        log.parent.mkdir(exist_ok=True)
        log.write_text("")
        env = mock_gpus("90:Mock H100") | {"RUNS_CACHE": str(log), "OWN_CACHE_DIR": str(log.parent)}
        usual = "--gpuequiv-wrap", "--gpuequiv-modes=native", "--gpuequiv-as=l40,l4"
        result = suite(HEAD + tests, *usual, *flags, env=env, files=files)
        return result, [run[4:] for run in log.read_text().split() if run.startswith("l40:")]

    return run


def test_the_larger_card_takes_the_results_of_the_smaller(run):
    result, ran = run("""
def test_a(): launch()
def test_skips(): pytest.skip("no")
def test_on_the_cpu(): pass
@pytest.mark.xfail
def test_marked(): assert 0
@pytest.mark.gpuequiv(env={"WHERE": "${mode}"})
def test_in_another_process(): launch()
def test_b(): launch()
""")
    assert result.code == 0 and ran == ["test_in_another_process"], result
    for name in ("test_a", "test_skips", "test_on_the_cpu", "test_marked", "test_b"):
        cells = result.cells(name)
        assert list(cells) == ["sm90/native", LARGE, SMALL]
        assert cells[LARGE]["verdict"] == cells[SMALL]["verdict"]
        assert f"not run again, since it would repeat {SMALL}" in cells[LARGE]["reason"]
    assert result.verdicts("test_b")[LARGE] == "passed"
    assert "1 skipped, 1 xfailed" in result.out


QUESTIONS = ["sms() == 142", "40 << 30 < memory() < 50 << 30", "current_target().mode == 'as-l40'"]


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_question_parts_them_and_the_tests_that_were_left_out_run_first(run, question):
    result, ran = run(f"""
def test_a():
    STATE.append(random.random())
    launch()
def test_asks():
    launch()
    STATE.append({question})
def test_uses_the_answer(): assert not STATE[1], "only there"
""")
    assert ran == ["test_a", "test_asks", "test_uses_the_answer"], result
    assert result.outcome("test_asks") == "passed"
    cells = result.cells("test_uses_the_answer")
    assert [label for label, cell in cells.items() if cell["verdict"] == "error"] == [LARGE]
    assert "only there" in cells[LARGE]["reason"]


def test_a_question_at_import_parts_them(run):
    result, ran = run("""
IS_LARGE = CARD and sms() == 142
def test_a():
    launch()
    assert not IS_LARGE
""")
    assert ran == ["test_a"] and result.verdicts("test_a")[LARGE] == "error", result


@pytest.mark.parametrize(
    "test",
    [
        "def test_b(): assert CARD != 'l4'",
        "def test_b(): open('shared', 'w').close()",
        "def test_b(): mock_gpu.cuda().cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(30 << 30))",
        "@pytest.mark.gpuequiv(stand_ins=['l40'])\ndef test_b(): launch()",
    ],
    ids=["a failure", "a shared file", "a lack of memory", "a mark"],
)
def test_what_else_parts_them(run, test):
    result, ran = run(f"def test_a(): launch()\n{test}\ndef test_c(): launch()")
    assert ran == ["test_a", "test_b", "test_c"] and result.verdicts("test_b")[LARGE] != "error", result


def test_a_test_that_fails_as_it_is_caught_up_is_not_hidden(run):
    result, _ = run("def test_a(): assert CARD != 'l40', 'late'\ndef test_asks(): sms()")
    reason = result.cells("test_asks")[LARGE]["reason"]
    assert (
        result.code == 1
        and "test_a, which was left out here until now, failed" in reason
        and "late" in reason
    )


@pytest.mark.parametrize("mark", ["timeout=2", "modes=['native', 'races']"])
def test_a_test_is_caught_up_under_its_own_marks(run, mark):
    result, ran = run(f"""
import time
def test_a():
    time.sleep(2.5 if CARD else 0)
    STATE.append(1)
@pytest.mark.gpuequiv({mark})
def test_asks(): launch(); sms()
def test_c(): launch(); assert STATE
""")
    assert ran[0] == "test_a" and result.outcome("test_c") == "passed", result
    assert result.verdicts("test_asks")[LARGE] == "passed", result


def test_a_file_that_has_changed_since_does_not_fail_a_test_that_is_caught_up(run):
    tests = """
def test_a(): launch(); assert open("settings").read() == "old"
def test_b(): open("settings", "w").write("new")
"""
    result, ran = run(tests, files={"settings": "old"})
    assert result.code == 0 and ran == ["test_a", "test_b"], result


def test_a_question_in_a_compile_parts_them_when_the_kernel_is_cached_too(run, tmp_path):
    pytest.importorskip("triton", "3.5")
    tests = f"""
os.environ["TRITON_CACHE_DIR"] = "{tmp_path}/triton-cache"
import triton, triton.language as tl

@triton.constexpr_function
def count(): return __import__(__name__).sms()

@triton.jit
def blind(target): tl.store(target, 1)

@triton.jit
def asks(target): tl.static_assert(count() != 142)

def build(kernel):
    launch()
    source = triton.compiler.ASTSource(kernel, dict(target="*i32"))
    if CARD: triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 89, 32))

def test_blind(): build(blind)
def test_asks(): build(asks)
"""
    for _ in ("cold", "warm"):
        result, _ = run(tests)
        assert "not run again" in result.cells("test_blind")[LARGE]["reason"], result
        assert list(result.verdicts("test_asks").values()) == ["passed", "error", "passed"], result


def test_only_a_card_with_no_more_sms_and_no_more_memory_leads():
    gpu = Device("sm90", "H100", platform=CUDA)
    targets = [Target((gpu,), f"as-{name}", card=card) for name, card in CARDS.items()]
    assert Siblings(targets).leaders_among(targets) == {
        "sm90/as-rtx3090": "sm90/as-a10",
        "sm90/as-rtx4090": SMALL,
        LARGE: SMALL,
    }


@pytest.mark.parametrize("modes", ["native", "all"])
def test_a_run_that_is_left_out_does_not_excuse_a_fallback_to_the_cpu(run, modes):
    result, _ = run("def test_a(): CARD or launch()", f"--gpuequiv-modes={modes}")
    cells = result.cells("test_a")
    assert all("silent fallback" in cells[label]["reason"] for label in (SMALL, LARGE)), result
