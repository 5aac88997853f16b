"""A stand-in's cell says how much of its card was tried. On mock GPUs."""

import runpy

import pytest

from tests.conftest import FAKES
from tests.support import Project

TESTS = """
import mock_gpu, pytest
from pytest_gpuequiv import current_target
from pytest_gpuequiv.frameworks.card import loading, refused_only_here
from pytest_gpuequiv.model.kernels import CardKernel, Reach
from pytest_gpuequiv.probe.inside import library

def test_ran(): mock_gpu.launch_from("./libwhole.so", "whole", shared=1000)
def test_compiled(): mock_gpu.launch_from("./libcubins.so", "cubins")
def test_only_a_frameworks(): mock_gpu.launch_from("./libtorch_cuda.so", "theirs")

def test_one_of_two():
    mock_gpu.launch_from("./libwhole.so", "whole", shared=2000)
    mock_gpu.launch(mock_gpu.CUBIN, "triton_fused_moe")

def test_tagged():
    with loading("gemm (ops.py:7)", CardKernel("gemm", "src/ops.py:7", Reach.COMPILED, "why", 4096, 8192)):
        mock_gpu.launch(mock_gpu.CUBIN, "gemm")

def test_claimed():
    library().gpuequiv_claim(b"pallas")
    mock_gpu.launch_from("./libwhole.so", "whole")
    mock_gpu.launch_from("./libtorch_cuda.so", "pallas__1")

def test_past_a_limit_and_then_unavailable():
    mock_gpu.launch_from("./libwhole.so", "whole", shared=200_000)
    if current_target().card:
        raise refused_only_here(RuntimeError(), "this GPU lacks it")

def test_from_ampere_on():
    card = current_target().card
    if card and card.number < 80:
        pytest.skip("needs sm80")
    mock_gpu.launch(mock_gpu.PTX if card else mock_gpu.CUBIN, "whole")
"""
FLAGS = "--gpuequiv-wrap", "--gpuequiv-modes=native"


@pytest.fixture(scope="module")
def project(tmp_path_factory, mock_gpus):
    project = Project(tmp_path_factory.mktemp("cells") / "project", mock_gpus("90:Mock H100"))
    libraries = {"libwhole.so": "sm80 sm90 ptx80", "libcubins.so": "sm80 sm90", "libtorch_cuda.so": "sm90"}
    for name, images in libraries.items():
        runpy.run_path(str(FAKES / "mock_gpu.py"))["build_library"](project.path / name, images)
    project.write("test_it.py", TESTS)
    return project


@pytest.fixture(scope="module")
def result(project):
    return project.pytest(
        *FLAGS, "--gpuequiv-as=a100", "--gpuequiv-record=rec", "-k", "not ampere and not past"
    )


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("test_ran", "passed", ""),
        ("test_compiled", "compiles", "cubins: libcubins.so holds no PTX"),
        ("test_only_a_frameworks", "untried", "nothing of that card was tried"),
        ("test_one_of_two", "untried", "not tried for triton_fused_moe"),
        ("test_tagged", "compiles", "gemm: why"),
        ("test_claimed", "untried", "pallas__1: XLA builds it"),
    ],
)
def test_a_cell_follows_from_its_kernels(result, name, verdict, words):
    cell = result.cells(name)["sm90/as-a100"]
    assert (result.outcome(name), cell["verdict"]) == ("passed", verdict), result
    assert words in cell["reason"]


def test_what_this_gpu_lacks_does_not_hide_a_limit(project):
    result = project.pytest(*FLAGS, "--gpuequiv-as=a100", "-k", "past")
    assert result.code == 1 and "needs 200000 bytes of shared memory" in result.out, result


def test_a_record_has_the_needs_beside_the_limits_live_and_recorded(project, result):
    record = {"name": "gemm", "place": "src/ops.py:7", "reach": "compiled", "why": "why"}
    record |= {"shared": 4096, "registers": 8192, "shared_limit": 166912, "registers_limit": 65536}
    for found in (result, project.gpuequiv("compare", "rec", "--json")):
        assert found.cells("test_tagged")["sm90/as-a100"]["evidence"]["card_kernels"] == [record], found


def test_the_summary_counts_each_cards_kernels(result):
    words = "of 5 kernels of yours, 1 ran as on that card, 2 only compiled, 2 not tried"
    assert result.code == 0 and words in " ".join(result.out.split()), result


@pytest.mark.parametrize(
    ("cards", "test", "problem"),
    [("a100", "frameworks", "as a100"), ("t4,a100", "ampere", "as t4"), ("common", "ampere", "")],
)
def test_a_named_stand_in_must_try_something(project, cards, test, problem):
    result = project.pytest(*FLAGS, f"--gpuequiv-as={cards}", "-k", test)
    assert result.code == bool(problem), result
    assert not problem or f"nothing was tried {problem}:" in result.out


def test_so_must_a_commands(project):
    command = "--require", "done", "--", "python3", FAKES / "mock_gpu.py"
    result = project.gpuequiv("run", "--as", "common", "--modes", "native", *command)
    assert result.code == 1 and "nothing was tried as t4, a100, rtx4090, b200, rtx5090" in result.out, result
