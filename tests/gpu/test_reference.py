"""The worked examples on a real GPU, healthy and with each planted bug."""

import shutil

import pytest

from tests.support import ROOT, Project
from tests.test_reference_kernels import BUGS


@pytest.fixture(scope="module")
def project(tmp_path_factory, gpu):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    project = Project(tmp_path_factory.mktemp("reference"))
    shutil.copytree(ROOT / "reference_kernels", project.path / "reference_kernels")
    return project


def test_both_modes_run_and_pass(project, gpu, labels):
    result = project.pytest("reference_kernels", f"--gpuequiv-archs={gpu.arch}", "--gpuequiv-evidence=strict")
    assert result.code == 0, result
    assert gpu.name in result.out and gpu.driver in result.out
    for name in BUGS.values():
        cells = result.cells(name)
        assert [cells[label]["evidence"]["jit"] for label in labels] == [False, True]


@pytest.mark.parametrize(("bug", "name"), BUGS.items())
def test_a_planted_bug_fails_and_names_its_target(project, gpu, labels, bug, name):
    if gpu.arch != "sm90":
        pytest.skip("only on sm90 does one mode take the old code path")
    result = project.pytest("reference_kernels", "-k", name, "--gpuequiv-archs=sm90", env={"PLANT_BUG": bug})
    assert result.code == 1, result
    assert [label for label, verdict in result.verdicts(name).items() if verdict == "differs"] == [labels[1]]


def test_an_absent_arch_stops_pytest_before_any_test(project, gpu):
    absent = "sm75" if gpu.arch == "sm100" else "sm100"
    result = project.pytest("reference_kernels", f"--gpuequiv-archs={gpu.arch},{absent}")
    assert result.code == 4 and not result.report["tests"], result
    assert f"{absent} is required but missing" in result.out and gpu.name in result.out
    assert f"--gpuequiv-replay=rec/{absent}" in result.out


def test_doctor_launches_a_kernel_in_each_mode(project, gpu, labels):
    result = project.gpuequiv("doctor", "--archs", gpu.arch, "--json")
    assert result.code == 0, result
    assert [(item["target"], item["status"]) for item in result.report["launches"]] == [
        (x, "ok") for x in labels
    ]
    assert result.report["gpus"][0]["sm_count"] > 0
