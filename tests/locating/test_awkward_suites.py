"""Locating where a suite has options of its own, a secret in an id, random numbers, or writes that are not traced."""

import shlex
import sys

import pytest

from tests.support import Project

pytest.importorskip("torch")

SECRET = {"HF_TOKEN": "hf_Zx81Qw77LmNoPq42"}
CONFTEST = """
def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true")
    parser.addoption("--scale", type=int)
"""
TESTS = """
import os, pytest, torch

BAD = "NPY_DISABLE_CPU_FEATURES" in os.environ
def x(): return torch.linspace(1, 2, 256).reshape(8, 32)

@pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
def test_secret(token, pytestconfig):
    if not pytestconfig.getoption("slow"):
        pytest.skip("it needs --slow")
    torch.testing.assert_close(x() * (pytestconfig.getoption("scale") + BAD), x() + x())

def test_random():
    noise = torch.empty(8, 32).normal_(generator=torch.Generator().manual_seed(os.getpid()))
    torch.testing.assert_close(noise.softmax(0 if BAD else 1), noise.softmax(1))

def test_overwritten():
    y = x().exp()
    y.numpy()[2] += BAD
    torch.testing.assert_close(y.t().cos(), x().exp().t().cos())
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, cache_env):
    project = Project(tmp_path_factory.mktemp("awkward") / "project", cache_env)
    project.write("conftest.py", CONFTEST)
    project.write("test_it.py", TESTS)
    return project


@pytest.fixture(scope="module")
def result(project):
    flags = "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-locate=5", "--gpuequiv-repro=repro"
    return project.pytest("test_it.py", "--slow", *flags, "--scale", "2", env=SECRET)


def cell(result, name):
    (test,) = [test for test in result.report["tests"] if f"::{name}" in test["id"]]
    return test["calls"][0]["cells"][-1]


def test_a_scripts_folder_holds_no_secret_and_its_command_works(project, result):
    assert not [path for path in (project.path / "repro").rglob("*") if SECRET["HF_TOKEN"] in str(path)]
    _, script = shlex.split(cell(result, "test_secret")["located"]["repro_command"])
    assert "the fault is there" in project.python(script).out


def test_the_rerun_command_fails_again(project, result):
    words = shlex.split(cell(result, "test_secret")["rerun"])
    start = words.index("pytest")
    again = project.gpuequiv(*words[1:start], sys.executable, "-m", *words[start:], env=SECRET)
    assert "1 failed" in again.out and "Tensor-likes are not close" in again.out, again


@pytest.mark.parametrize(
    ("test", "words"),
    [("test_random", "draws other random numbers"), ("test_overwritten", "it was changed afterwards")],
)
def test_neither_an_innocent_operator_nor_rounding_is_blamed(result, test, words):
    located = cell(result, test)["located"]
    assert located["kernel"] == "" and words in located["summary"], result
