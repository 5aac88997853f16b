"""A stand-in reaches all of the user's code. Each suite in suites/ has planted bugs, and their healthy twins."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import Project

FAILS, PASSES = "error", "passed"
SUITES = Path(__file__).with_name("suites")


@pytest.fixture
def wrapped(tmp_path, gpu):
    if gpu.arch != "sm90":
        pytest.skip("the bugs hide on sm90")
    project = Project(tmp_path / "project")
    project.write("gpuequiv.toml", '[cards.small]\narch = "sm86"\nsms = 40\nmemory_gib = 1')

    def run(suite, cards, *flags, needs="triton"):
        for package in needs.split():
            pytest.importorskip(package)
        shutil.copy(SUITES / f"{suite}.py", project.path / "test_it.py")
        shutil.copy(SUITES / "gluon_kernel.py", project.path)
        stand_ins = [f"--gpuequiv-as={cards}"] if cards else []
        return project.pytest(
            "--gpuequiv-wrap", "--gpuequiv-devices=0", "--gpuequiv-modes=native", *stand_ins, *flags
        )

    return run


def check(result, name, verdicts, words=""):
    """`verdicts` are the stand-ins', in order. `words` must be in the reason of each that does not pass."""
    cells = [cell for label, cell in result.cells(name).items() if "/as-" in label]
    found = [PASSES if cell["verdict"] in ("identical", "close") else cell["verdict"] for cell in cells]
    assert found == verdicts, (name, result)
    assert all(words in cell["reason"] for cell, got in zip(cells, found, strict=True) if got != PASSES), (
        name,
        result,
    )
    assert result.verdicts(name)["sm90/native"] not in (FAILS, "differs"), (name, result)


@pytest.mark.parametrize(
    ("name", "card", "words"),
    [
        ("test_own_kernel", "rtx4090", "wide_matmul (test_it.py:12) needs 147456 bytes of shared memory"),
        ("test_float8", "a100", "type fp8e4nv not supported"),
        ("test_flex_attention", "rtx4090", "the limit is 101376"),
    ],
    ids=["own kernel", "float8", "flex attention"],
)
def test_compiled_graphs_are_built_for_the_card(wrapped, name, card, words):
    result = wrapped("compiled", card, "-k", name)
    check(result, f"{name}[planted]", [FAILS], words)
    check(result, f"{name}[healthy]", [PASSES])
    (kernel, *_) = result.cells(f"{name}[healthy]")[f"sm90/as-{card}"]["evidence"]["card_kernels"]
    assert kernel["reach"] == "ran" and kernel["registers"]
    assert kernel["place"] == ("test_it.py:12" if name == "test_own_kernel" else "torch.compile")


def test_every_question_gets_the_cards_answer(wrapped):
    result = wrapped("questions", "a100,b200", needs="triton cupy pynvml")
    names = [test["id"].rpartition("::")[2] for test in result.report["tests"]]
    assert len(names) == 24, result
    for name in names:
        expected = FAILS if "planted" in name else PASSES
        check(result, name, [expected, expected], "the other card's path is wrong")


def test_other_tuners_are_swept(wrapped):
    result = wrapped("tuners", "a100", "--gpuequiv-modes=native,configs")
    for kind in ("subclass", "launcher"):
        check(result, f"test_tuner[{kind}-planted]", [FAILS], "double (test_it.py:11) at BLOCK=64")
        check(result, f"test_tuner[{kind}-healthy]", [PASSES])
        assert result.verdicts(f"test_tuner[{kind}-planted]")["sm90/configs"] == FAILS, result


def test_pallas_kernels_never_look_tried(wrapped):
    result = wrapped("pallas", "rtx4090", needs="jax")
    check(result, "test_kernel[first]", ["untried"], "twice")
    check(result, "test_kernel[compiled already]", ["untried"], "twice")
    check(result, "test_kernel[plain]", [PASSES])


def test_a_run_without_us_finds_nothing_of_a_stand_ins(project, gpu):
    pytest.importorskip("triton.knobs")
    shutil.copy(Path(__file__).with_name("programs") / "caches.py", project.path)
    project.write("gpuequiv.toml", f'[cards.small]\narch = "{gpu.arch}"\nsms = 7')
    project.env |= {f"{name}_CACHE_DIR": str(project.temp / name) for name in ("TRITON", "TORCHINDUCTOR")}
    project.env["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    posed = project.gpuequiv("exec", "--as", "small", "--", sys.executable, "caches.py")
    assert '"sms": 7,' in posed.out, posed
    plain = project.python("caches.py")
    assert '"hits": 0' in plain.out and '"sms": 7,' not in plain.out, plain


def test_pytorch_refuses_what_it_would_there(wrapped):
    result = wrapped("refusals", "t4,a100,b200")
    for name, fails, words in [
        ("test_scaled_mm", [True, True, False], "PyTorch refuses _scaled_mm"),
        ("test_wider_output", [True, False, False], "compute capability 8.0"),
        ("test_flash_attention", [True, False, False], "No available kernel"),
    ]:
        _, *cells = result.cells(f"{name}[planted]").values()
        assert [cell["verdict"] == FAILS for cell in cells] == fails and words in cells[0]["reason"], result
        assert result.outcome(f"{name}[healthy]") == "passed", result
    for name in ("test_blackwell_only", "test_mxfp4"):
        cell = result.cells(name)["sm90/as-b200"]
        assert cell["verdict"] == "unavailable" and "not on this GPU" in cell["reason"], result


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_jit_of_the_users_own(wrapped):
    result = wrapped("own_jit", "rtx4090,b200", needs="cupy cuda.core")
    check(result, "test_branch[planted]", [FAILS, PASSES])
    check(result, "test_branch[healthy]", [PASSES, PASSES])
    check(result, "test_library[planted]", [FAILS, PASSES])
    check(result, "test_library[healthy]", [PASSES, PASSES])
    check(result, "test_fatbin", [PASSES, PASSES])
    check(result, "test_built_for_this_gpu", ["untried", "untried"], "fill")
    check(result, "test_jiterator", ["untried", "untried"], "twice")
    check(result, "test_shared_memory[planted]", [FAILS, "compiles"], "fill")
    check(result, "test_shared_memory[healthy]", ["compiles", "compiles"], "holds no PTX")
    check(result, "test_own_ptx", [PASSES, PASSES])
    assert result.outcome("test_own_ptx") == "passed" and "sm90/default" in result.verdicts("test_own_ptx"), (
        result
    )


def test_a_smaller_card_has_fewer_sms_and_less_memory(wrapped):
    result = wrapped("smaller", "small", "-k", "not two_blocks", needs="triton cupy")
    for name, words in [
        ("test_all_blocks_resident", "needs all its 132 blocks resident at once, and 40 fit"),
        ("test_blocks_for_each_sm", "the limit is 640"),
        ("test_memory", "of 2048 MiB does not fit"),
    ]:
        check(result, f"{name}[planted]", [FAILS], words)
        assert result.outcome(f"{name}[healthy]") == "passed", result
    check(result, "test_blocks_that_take_turns", [PASSES])


def test_a_grid_for_a_larger_card_does_not_hang(wrapped):
    result = wrapped("smaller", "b200", "-k", "two_blocks or take_turns", needs="triton cupy")
    check(result, "test_two_blocks_on_each_sm", ["compiles"], "296 blocks fit that card at once")
    check(result, "test_blocks_that_take_turns", [PASSES])


def test_blackwells_code_runs_where_it_can(wrapped):
    result = wrapped("blackwell", "b200,rtx5090", needs="triton cupy")
    check(result, "test_cupy[planted]", [FAILS, FAILS])
    check(result, "test_cupy[healthy]", [PASSES, PASSES])
    check(result, "test_plain_arithmetic[planted]", [FAILS, FAILS], "not close")
    check(result, "test_plain_arithmetic[healthy]", [PASSES, PASSES])
    check(result, "test_rewritten_instructions", [PASSES, "unavailable"])
    check(result, "test_its_own_instruction", ["compiles", "compiles"], "ue8m0x2")
    planted, healthy = (
        result.cells(f"test_gluon[{twin}]")["sm90/as-b200"] for twin in ("planted", "healthy")
    )
    assert planted["verdict"] == FAILS and "1024 columns of tensor memory" in planted["reason"], result
    assert healthy["verdict"] == "compiles" and "which this GPU lacks" in healthy["reason"], result


def test_no_allocator_escapes_poison(wrapped):
    result = wrapped("allocators", "", needs="torch cupy cuda.core")
    for name in ("test_pytorchs_pool", "test_own_cupy_pool", "test_mapped_memory"):
        assert [result.outcome(f"{name}[{twin}]") for twin in ("planted", "healthy")] == [
            "failed",
            "passed",
        ], result
