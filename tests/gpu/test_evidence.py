"""Builds that agree on a wrong answer, or on a right one from the CPU, fail with their true cause."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT, Project

SOURCE = ROOT / "tests/gpu/programs/squares.cu"

TESTS = """
import pytest

def run(gpuequiv, *argv, **options):
    runs = gpuequiv.using(**options).run_command(argv, outputs=["squares.csv"], require="source path")
    runs.assert_each(lambda result: result.files["squares.csv"].stat().st_size > 0)
    runs.assert_equivalent()

def test_healthy(gpuequiv): run(gpuequiv, "./healthy", modes="native,ptx", evidence="strict")
def test_wrong_arch(gpuequiv): run(gpuequiv, "./wrong_arch")
def test_cpu_fallback(gpuequiv): run(gpuequiv, "./healthy", "--cpu")
def test_repinned(gpuequiv):
    with pytest.MonkeyPatch.context() as patch:  # as if the target were another card
        patch.setattr(type(gpuequiv.targets[0].device), "uuid", "another")
        run(gpuequiv, "./healthy")
def test_never_starts_cuda(gpuequiv): gpuequiv.run_command(["echo", "done"], require="done")
def test_ptx_only(gpuequiv): run(gpuequiv, "./ptx_only", modes="ptx,native")
def test_ptx_only_by_default(gpuequiv): run(gpuequiv, "./ptx_only")
def test_new_ptx(gpuequiv): run(gpuequiv, "./new_ptx", modes="native,ptx")
def test_relocatable(gpuequiv): run(gpuequiv, "./relocatable", modes="native,ptx")

@pytest.mark.gpuequiv(modes="native,ptx80")
def test_older_source_path(gpuequiv):
    build = ["nvcc", "${gencode}", "squares.cu", "-o", "${build}/squares"]
    runs = gpuequiv.run_command(["${build}/squares"], build=build, outputs=["squares.csv"])
    runs.assert_equivalent()
    native, older = runs
    assert f"source path {native[2:].partition('/')[0]}0" in runs[native].log
    assert "source path 800" in runs[older].log
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, gpu):
    if not shutil.which("nvcc") or gpu.arch != "sm90":
        pytest.skip("needs nvcc and an sm90 GPU")
    project = Project(tmp_path_factory.mktemp("evidence"))
    shutil.copy(SOURCE, project.path)
    builds = {
        "healthy": ["-arch=sm_90"],
        "relocatable": ["-arch=sm_90", "-rdc=true"],
        "wrong_arch": ["-gencode=arch=compute_86,code=sm_86"],
        "ptx_only": ["-gencode=arch=compute_80,code=compute_80"],
        "new_ptx": [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 89, 90, 100)]
        + ["-gencode=arch=compute_100,code=compute_100"],
    }
    with ThreadPoolExecutor() as threads:
        commands = [["nvcc", *flags, SOURCE, "-o", project.path / name] for name, flags in builds.items()]
        list(threads.map(subprocess.check_call, commands))
    project.write("test_it.py", TESTS)
    return project


@pytest.fixture(scope="module")
def result(project):
    return project.pytest()


@pytest.mark.parametrize("name", ["test_healthy", "test_relocatable", "test_older_source_path"])
def test_healthy_twins_pass(result, name):
    assert result.outcome(name) == "passed", result
    native, jit = (cell["evidence"] for cell in result.cells(name).values())
    assert (native["launches"], native["jit"], jit["launches"], jit["jit"]) == (1, False, 1, True)
    assert "squares" in native["kernels"][0]


def test_an_ignored_launch_error_is_an_error(result):
    cells = result.cells("test_wrong_arch")
    assert [cell["verdict"] for cell in cells.values()] == ["unavailable", "unavailable", "error"], result
    reason = cells["sm90/default"]["reason"]
    assert "209" in reason and "carried on" in reason and "sm_86" in reason and "code=sm_90" in reason


@pytest.mark.parametrize("name", ["test_cpu_fallback", "test_never_starts_cuda"])
def test_a_right_answer_from_the_cpu_is_an_error(result, name):
    assert result.outcome(name) == "failed", result
    assert all("never used its GPU" in cell["reason"] for cell in result.cells(name).values())


def test_the_probe_knows_which_card_ran_a_kernel(result, gpu):
    assert f"launched kernels on {gpu.id}" in result.cells("test_repinned")["sm90/native"]["reason"], result


def test_a_jit_run_does_not_warm_the_cache_of_native(result):
    assert result.verdicts("test_ptx_only") == {"sm90/ptx": "close", "sm90/native": "error"}, result
    assert "223" in result.cells("test_ptx_only")["sm90/native"]["reason"]
    assert result.verdicts("test_ptx_only_by_default")["sm90/native"] == "unavailable"
    assert result.outcome("test_ptx_only_by_default") == "passed"


def test_ptx_newer_than_the_gpu_fails_as_inspect_predicts(project, result):
    assert result.verdicts("test_new_ptx") == {"sm90/native": "close", "sm90/ptx": "error"}, result
    assert "compute_100" in result.cells("test_new_ptx")["sm90/ptx"]["reason"]
    assert project.gpuequiv("inspect", "new_ptx", "--jit", "sm90").code == 1
    assert project.gpuequiv("inspect", "healthy", "--jit", "sm90").code == 0


def test_the_drivers_log_shows_load_errors_where_launches_cannot_be_counted(project):
    result = project.pytest(
        "-k", "wrong_arch or test_cpu_fallback", env={"CUDA_INJECTION64_PATH": "libm.so.6"}
    )
    assert result.outcome("test_wrong_arch") == "failed", result
    assert result.cells("test_cpu_fallback")["sm90/native"]["evidence"]["activity"] in ("context", "unknown")
