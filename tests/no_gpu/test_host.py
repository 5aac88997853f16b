"""What the host makes of an ordinary suite for a GPU: that of suite/."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

FLAGS = "--gpuequiv-archs=cpu", "--gpuequiv-as=a100,rtx4090", "--gpuequiv-modes=native", "--gpuequiv-locate=0"
PASSES = {"identical", "close", "passed"}
ON_ONE_CARD = {
    "test_host_tensor_on_one_card": "cannot be accessed from Triton",
    "test_device_assert_on_one_card": "device-side assert triggered: too small",
    "test_float_grid_on_one_card": "the grid (1.0, 1, 1)",
    "test_message_that_mentions_a_gpu": "wrong on the GPU device",
    "test_wrong_before_a_launch_is_left_out": "not close",
    "test_helper_that_launches": "does not compile for sm89",
    "test_watched_helper_that_launches": "does not compile for sm89",
}
WITH_DESCRIPTORS = """
import kernels, torch, triton

def test_without():
    kernels.descriptor_kernel[(1,)](torch.ones(256, device="cuda"))

def test_with():
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    kernels.descriptor_kernel[(1,)](torch.ones(256, device="cuda"))
"""
FOR_THE_HOST = """
import pytest, torch

def test_host_only():
    assert torch.ones(2).sum() == 2

def test_host_only_failure():
    assert torch.ones(2).sum() == 3

def double_on_gpu(size):
    import kernels
    return kernels.add(torch.ones(size, device="cuda"))

def test_fixture(gpuequiv):
    gpuequiv.run(double_on_gpu, 16).assert_equivalent()

def test_fixture_with_garbage(gpuequiv):
    gpuequiv.run(double_on_gpu, 16 * 100_000).assert_equivalent()
"""
WITH_IMPORTS = """
import pytest, torch
assert torch.cuda.is_available()

def test_only_imported_with_cuda():
    pass

def test_jax():
    pytest.importorskip("jax")
"""


@pytest.fixture(scope="module")
def result(host_project):
    shutil.copytree(Path(__file__).with_name("suite"), host_project.path, dirs_exist_ok=True)
    host_project.write("gpuequiv.toml", 'watch = ["test_suite:add_and_compare"]')
    host_project.write("test_other.py", FOR_THE_HOST)
    host_project.write("test_z_imports.py", WITH_IMPORTS)
    flags = "--gpuequiv-interpret=1", "--gpuequiv-record=rec", "--tb=line"  # no verdict depends on the last
    return host_project.pytest("--gpuequiv-wrap", *FLAGS, *flags)


def stand_ins(result, name):
    cells = result.cells(name)
    return cells["cpu/as-a100"], cells["cpu/as-rtx4090"]


def reaches(cell):
    return {kernel["name"]: kernel["reach"] for kernel in cell["evidence"]["card_kernels"]}


def test_only_true_failures_fail(result):
    failed = {
        test["id"].rpartition("::")[2] for test in result.report["tests"] if test["outcome"] == "failed"
    }
    assert failed == {*ON_ONE_CARD, "test_wrong_on_one_card", "test_grid_too_high", "test_host_only_failure"}
    assert result.report["problems"] == []


@pytest.mark.parametrize(
    "name",
    [
        "test_believes_tensors",
        "test_believes_the_rest",
        "test_believes_nvml",
        "test_operators_and_backward",
        "test_the_interpreters_mends",
        "test_declared_scalars",
        "test_pinned_memory",
        "test_tuner",
        "test_comparisons_are_on_again",
        "test_fixture",
    ],
)
def test_it_runs_whole_as_each_card_and_not_on_the_plain_host(result, name):
    assert {cell["verdict"] for cell in stand_ins(result, name)} <= PASSES, result.cells(name)
    assert "cpu/native" not in result.verdicts(name)


def test_a_test_that_needs_no_cuda_is_the_plain_hosts(result):
    assert list(result.verdicts("test_host_only").values()) == ["passed", "untried", "untried"]
    assert result.verdicts("test_host_only_failure")["cpu/native"] == "error"


def test_a_failure_counts_where_another_card_passes(result):
    assert [cell["verdict"] for cell in stand_ins(result, "test_wrong_on_one_card")] == ["passed", "error"]


@pytest.mark.parametrize("name", ON_ONE_CARD)
def test_what_a_gpu_would_fail_is_an_error_on_that_card_alone(result, name):
    right, wrong = stand_ins(result, name)
    assert right["verdict"] in {*PASSES, "compiles"}, right
    assert wrong["verdict"] == "error" and ON_ONE_CARD[name] in wrong["reason"], wrong


def test_a_descriptor_needs_an_allocator_on_an_h100(result, host_project):
    host_project.write("descriptors.py", WITH_DESCRIPTORS)
    flags = "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-as=h100", "--gpuequiv-modes=native"
    ran = host_project.pytest("descriptors.py", *flags)
    assert "`triton.set_allocator` was not called" in ran.cells("test_without")["cpu/as-h100"]["reason"], ran
    assert ran.verdicts("test_with")["cpu/as-h100"] in PASSES


def test_a_failure_on_every_card_does_not_and_later_kernels_are_still_compiled(result):
    for cell in stand_ins(result, "test_wrong_on_every_card"):
        assert cell["verdict"] == "compiles" and "no card passed the test" in cell["reason"]
        assert reaches(cell) == {"add_kernel": "compiled", "later_kernel": "compiled"}


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("test_garbage_is_not_compared", "later_kernel: add_kernel is too large for the interpreter"),
        ("test_fixture_with_garbage", "add_kernel is too large for the interpreter"),
        ("test_large_product", "a product of 4096×4096 by 4096×4096 is too large"),
        ("test_assembly", "inline_asm not supported"),
        ("test_never_ends", "too large for the interpreter"),
        ("test_crashes", "crashed the interpreter (SIGSEGV)"),
    ],
)
def test_what_was_left_out_only_compiles(result, name, why):
    for cell in stand_ins(result, name):
        assert cell["verdict"] == "compiles" and why in cell["reason"], cell


def test_a_test_that_garbage_stopped_is_untried_and_says_where(result):
    ran, stopped = stand_ins(result, "test_garbage_stops_it")
    assert (ran["verdict"], stopped["verdict"]) == ("passed", "untried")
    assert "it stopped at test_suite.py:" in stopped["reason"]


@pytest.mark.parametrize("turn", [1, 2])
def test_garbage_lasts_as_long_as_its_fixture(result, turn):
    ran, compiled = stand_ins(result, f"test_garbage_in_a_shared_fixture[{turn}]")
    assert ran["verdict"] in PASSES and compiled["verdict"] == "compiles"


def test_a_grid_is_held_to_the_cards_limit(result):
    assert "the grid (1, 70000, 1), and the limit is" in stand_ins(result, "test_grid_too_high")[0]["reason"]


def test_torch_compile_is_untried(result):
    cell, _ = stand_ins(result, "test_compiled")
    assert cell["verdict"] == "untried" and reaches(cell) == {"torch.compile": "untried", "add_kernel": "ran"}


def test_code_that_needs_a_gpu_is_unavailable(result):
    _, cell = stand_ins(result, "test_needs_a_gpu_on_one_card")
    assert cell["verdict"] == "unavailable" and "gpuequiv inspect" in cell["reason"], cell


def test_garbage_that_a_cache_kept_fails_no_later_test(result):
    a100, rtx4090 = stand_ins(result, "test_uses_what_a_cache_kept")
    assert a100["verdict"] in PASSES and rtx4090["verdict"] == "compiles", result


def test_a_cuda_tensor_type_is_unavailable_and_fails_nothing(result):
    assert set(result.verdicts("test_cuda_tensor_type").values()) == {"unavailable"}


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
def test_jax_is_unavailable(result):
    for cell in stand_ins(result, "test_jax"):
        assert cell["verdict"] == "unavailable" and "JAX needs a real GPU" in cell["reason"], cell


def test_the_plain_host_takes_no_part_in_a_file_that_it_cannot_import(result):
    assert "cpu/native" not in result.verdicts("test_only_imported_with_cuda")


def test_a_suite_that_all_needs_cuda_passes(result, host_project):
    flags = "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-as=a100", "--gpuequiv-modes=native"
    host_project.write("conftest.py", "import os\nopen(f'imported-{os.getpid()}', 'x').close()")
    alone = host_project.pytest("test_suite.py::test_tuner", *flags, "--gpuequiv-jobs=1")
    (host_project.path / "conftest.py").unlink()
    assert alone.code == 0 and "gpuequiv: 1 passed on 1 target\n" in alone.out, alone
    assert "cpu/native" not in alone.out, alone
    assert len(list(host_project.path.glob("imported-*"))) == 2  # the plain host never started


def test_it_meets_no_required_arch_live_or_recorded(result, host_project):
    host_project.write("empty/test_empty.py", "def test_it(): pass")
    live = host_project.pytest("empty", "--gpuequiv-archs=cpu,sm80", "--gpuequiv-as=a100")
    assert live.code == 4 and "sm80 is required but missing" in live.out, live
    recorded = host_project.gpuequiv("compare", "rec", "--archs", "sm80")
    assert recorded.code == 1 and "hold only cpu" in recorded.out, recorded
