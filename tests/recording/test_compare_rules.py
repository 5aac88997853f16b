"""What `gpuequiv compare` and replay must not let through."""

import shutil

import pytest

from tests.support import Project

TESTS = """
import os, numpy as np, pytest
from pytest_gpuequiv import *

pytestmark = pytest.mark.gpuequiv(evidence="off")
HERE = os.environ["MOCK_GPUS"].partition(":")[0]

def by_arch(step=1.0): return np.full(4, 1 + step * int(current_target().arch[2:]), "float32")

def test_fine(gpuequiv): gpuequiv.run(np.ones, 4).assert_equivalent()
def test_limits(gpuequiv): gpuequiv.run(by_arch, 1e-7).assert_equivalent()

@pytest.mark.xfail(HERE == "80", reason="known")
@pytest.mark.parametrize("step", [0, 1])
def test_xfail(gpuequiv, step):
    gpuequiv.run(by_arch, step).assert_equivalent()
    assert HERE != "80"

def test_own_code(gpuequiv):
    runs = gpuequiv.using(repeats=2).run(by_arch)
    runs.assert_repeatable()
    assert len({output[0] for output in runs.values()}) == 1

def test_only_required(gpuequiv):
    gpuequiv.run_command(["sh", "-c", "echo done ${sm} | tee out"], outputs="out", require="done")

def test_expected_by_name(gpuequiv):
    runs = gpuequiv.run_command(["sh", "-c", "echo k > t.csv; echo 1 >> t.csv"], outputs="t.csv")
    runs.assert_equivalent(expected="want.csv")
"""


@pytest.fixture(scope="module")
def compared(tmp_path_factory, mock_gpus):
    project = Project(tmp_path_factory.mktemp("rules") / "project")
    project.write("test_it.py", TESTS)
    project.write("want.csv", "k\n1\n")
    project.write("gpuequiv.toml", "limits.float32.rel_l2 = 1e-7")
    elsewhere = Project(project.path.parent / "elsewhere")
    for sm in (80, 90, 100):
        assert (
            result := project.pytest(f"--gpuequiv-record={elsewhere.path}/{sm}", env=mock_gpus(f"{sm}:Mock"))
        ).code == 0, result
    shutil.rmtree(project.path)
    return elsewhere.gpuequiv("compare", ".", "--json")


@pytest.mark.parametrize(
    ("name", "outcome", "last_cell"),
    [
        ("fine", "passed", "identical"),
        ("limits", "failed", "differs"),
        ("xfail[0]", "passed", "identical"),
        ("xfail[1]", "failed", "differs"),
        ("own_code", "failed", "unchecked"),
        ("only_required", "failed", "differs"),
        ("expected_by_name", "passed", "identical"),
    ],
)
def test_verdicts_away_from_the_project(compared, name, outcome, last_cell):
    assert compared.outcome(f"test_{name}") == outcome, compared.test(f"test_{name}")
    assert compared.verdicts(f"test_{name}")["sm100/ptx"] == last_cell


def test_a_partial_run_is_not_redone_by_other_tests(project):
    project.write("test_a.py", "def test_a(gpuequiv): gpuequiv.run(abs, 1).assert_equivalent(expected=2)")
    project.write("test_b.py", "def test_b(gpuequiv): gpuequiv.run(abs, 1).assert_equivalent()")
    for arguments in (["-x"], ["test_b.py"]):
        project.pytest("--gpuequiv-archs=cpu", "--gpuequiv-record=rec", *arguments)
    result = project.gpuequiv("compare", "rec", "--json")
    assert result.outcome("test_a") == "failed" and "partial" in result.report["problems"][0]


def test_a_required_arch_must_have_run_something(project, mock_gpus):
    project.write("test_it.py", TESTS)
    flags = "--gpuequiv-record=rec", "--gpuequiv-shard=1/1", "-k"
    project.pytest(*flags, "fine", env=mock_gpus("90:Mock"))
    project.pytest(*flags, "nothing", env=mock_gpus("100:Mock"))
    result = project.gpuequiv("compare", "rec", "--archs", "sm100", "--archs", "sm90", "--allow-unchecked")
    assert result.code == 1 and "sm100 is required, and no recorded test ran on it" in result.out


def test_runs_outlive_a_wrong_option_and_are_held_to_todays_patterns(project):
    command = "--output", "t.csv", "--", "sh", "-c", "echo k > t.csv; echo 1 >> t.csv; echo fallback"
    assert project.gpuequiv("run", "--archs=cpu", "--record=rec", "--key=typo", *command).code == 2
    assert project.gpuequiv("run", "--replay=rec", "--key=k", *command).code == 0
    result = project.gpuequiv("run", "--replay=rec", "--forbid=fallback", *command)
    assert result.code == 1 and "forbid='fallback'" in result.out
