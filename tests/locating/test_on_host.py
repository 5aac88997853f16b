"""Locating through real pytest runs, on the host's two targets. The faults are planted for `cpu/baseline`."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import Project

pytest.importorskip("torch")
pytest.importorskip("triton")

OPS = """
import os, torch, triton, triton.language as tl

IS_ODD = os.environ.get("ATEN_CPU_CAPABILITY") == "default"

@triton.jit
def scale(x, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i))

@triton.jit
def centre(x, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + i)
    tl.store(out + i, row - tl.sum(row) / BLOCK)

def layer(x):
    y, out = torch.empty_like(x), torch.empty_like(x)
    scale[(x.shape[0],)](x, y, 32)
    centre[(x.shape[0],)](y, out, 32, 16 if IS_ODD else 32)
    return out.tanh()

class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    @staticmethod
    def backward(ctx, grad):
        return grad * (3 if IS_ODD else 2)
"""
TESTS = """
import os, pytest, torch
import ops

@pytest.mark.parametrize("rows", [8, 9])
def test_triton(rows):
    x = torch.randn(rows, 32)
    torch.testing.assert_close(ops.layer(x), (2 * (x - x.mean(1, keepdim=True))).tanh())

def gradient(x):
    x.requires_grad_()
    ops.Twice.apply(x.sin()).cos().sum().backward()
    return x.grad

def test_backward(gpuequiv):
    gpuequiv.run(gradient, torch.randn(100)).assert_equivalent()

def test_nan():
    x = torch.randn(100)
    torch.where(x > 0, x.sqrt(), x)
    assert not (x.log() + 1).exp().isnan().any()

def test_exception():
    assert torch.ones(3).sum() == (1 / 0 if ops.IS_ODD else 3)

def test_caught(gpuequiv):
    with pytest.raises(AssertionError):
        gpuequiv.run(gradient, torch.randn(100)).assert_equivalent()

def test_state_left_by_another():
    ops.calls = getattr(ops, "calls", 0) + 1

def test_hidden():
    assert torch.ones(3).sum() == 3 + (ops.IS_ODD and hasattr(ops, "calls"))
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory, cache_env):
    project = Project(tmp_path_factory.mktemp("locate") / "project", {**cache_env, "TRITON_INTERPRET": "1"})
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write("ops.py", OPS)
    project.write("test_it.py", TESTS)
    flags = "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-repro=repro"
    return project, project.pytest(*flags, env={"PYTEST_ADDOPTS": None})


pytestmark = pytest.mark.slow


def located(result, test, target="cpu/baseline"):
    return result.cells(test)[target]["located"]


def test_a_triton_kernel_is_named_with_its_line_and_what_differs(host):
    _, result = host
    found = located(result, "test_triton[8]")
    assert found["summary"].startswith(
        "launch 3 of 8, centre (ops.py:11), is the first whose inputs agree with cpu/native "
        "and whose output `out` does not (rel L2 "
    ), result
    assert (found["kernel"], found["file"], found["line"], found["output"]) == ("centre", "ops.py", 11, "out")
    assert found["differences"] == [
        "It is launched at ops.py:19.",
        "Its `BLOCK` is 16, and on cpu/native 32.",
    ]
    assert found["comparison"]["error_map"]["rows"] == 8
    assert f"cpu/baseline: {found['summary']}" in result.out


def test_only_the_first_of_a_functions_failures_is_rerun(host):
    assert located(host[1], "test_triton[9]") is None


def test_a_backward_pass_is_traced_for_the_fixture(host):
    found = located(host[1], "test_backward")
    assert (found["kernel"], found["file"], found["line"]) == ("aten.mul", "ops.py", 26), host[1]
    assert found["differences"] == ["Its `other` is 3, and on cpu/native 2."]


def test_the_nan_that_was_read_names_its_maker(host):
    found = located(host[1], "test_nan", "cpu/native")
    assert (found["symptom"], found["kernel"], found["line"]) == ("nan", "aten.log", 20), host[1]


def test_exceptions_and_caught_failures_are_not_rerun(host):
    assert located(host[1], "test_exception") is None
    assert located(host[1], "test_caught") is None and host[1].outcome("test_caught") == "passed"


def test_it_says_when_the_failure_does_not_recur(host):
    assert located(host[1], "test_hidden")["symptom"] == "hidden"
    assert host[1].outcome("test_hidden") == "failed"


@pytest.mark.parametrize(
    ("test", "target"),
    [("test_triton[8]", "baseline"), ("test_backward", "baseline"), ("test_nan", "native")],
)
def test_each_script_fails_without_us(host, test, target):
    project, result = host
    found = located(result, test, f"cpu/{target}")
    assert found["repro_command"] == f"python {found['repro']}" and found["repro_command"] in result.out
    assert "gpuequiv" not in (project.path / found["repro"]).read_text()
    replayed = project.python(found["repro"], env={"TRITON_INTERPRET": None})
    assert (replayed.code, replayed.out.splitlines()[-1]) == (1, "the fault is there")


def test_a_script_passes_once_the_kernel_is_mended(host, tmp_path):
    project, result = host
    script = located(result, "test_triton[8]")["repro"]
    try:
        project.write("ops.py", OPS.replace("tl.sum(row) / BLOCK", "tl.sum(row) / WIDTH + 0"))
        assert project.python(script).code == 0
        shutil.move(project.path / "ops.py", tmp_path)
        assert project.python(script).code == 2
    finally:
        project.write("ops.py", OPS)


@pytest.mark.parametrize("test", ["test_triton[8]", "test_backward"])
def test_the_printed_command_reruns_the_failure_alone(host, test):
    project, result = host
    command = result.cells(test)["cpu/baseline"]["rerun"]
    assert f"Rerun it alone: {command}" in result.out
    program, *arguments = shlex.split(command)
    arguments = [
        str(Path(sys.executable).with_name(word)) if word == "pytest" else word for word in arguments
    ]
    again = project.gpuequiv(*arguments) if program == "gpuequiv" else project.pytest(*arguments)
    assert again.code == 1 and " 1 failed" in again.out, again


SHARED_FILE = """
import os, pytest, torch

@pytest.fixture(scope="session")
def data():
    with open("data.txt", "w") as file:
        file.write("here")
    yield
    if os.path.exists("data.txt"):
        os.unlink("data.txt")

def test_fails(data):
    assert (torch.ones(3) * (2 if os.environ.get("ATEN_CPU_CAPABILITY") == "default" else 1)).sum() == 3

def test_needs_the_file(data):
    assert os.path.exists("data.txt")

def test_last():
    pass
"""


def test_a_rerun_leaves_a_shared_fixtures_files_to_the_tests_after_it(suite):
    """Under xdist too, where the location travels on the report."""
    flags = "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-locate=1", "-n1"
    result = suite(SHARED_FILE, *flags)
    assert located(result, "test_fails")["kernel"] == "aten.mul" and "launch 2 of 4, aten.mul" in result.out
    assert result.outcome("test_needs_the_file") == "passed", result
