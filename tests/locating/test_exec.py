"""`gpuequiv exec` runs a command as one target, and leaves it the terminal."""

import subprocess
import sys

import pytest

from tests.support import Project

SHOW = (
    "import os; print(os.environ.get('ATEN_CPU_CAPABILITY'), os.environ.get('CUDA_FORCE_PTX_JIT')); exit(7)"
)


@pytest.fixture
def on_gpu(tmp_path, mock_gpus):
    return Project(tmp_path / "project", mock_gpus("90:Mock H100"))


def test_it_gives_the_modes_environment_and_the_commands_exit_code(project):
    result = project.gpuequiv("exec", "--arch=cpu", "--mode=baseline", "--", sys.executable, "-c", SHOW)
    assert (result.code, result.out) == (7, "default None\ngpuequiv: running as cpu/baseline on host CPU\n")


def test_a_stand_in_says_what_the_card_would_have_refused(on_gpu):
    code = "import mock_gpu; mock_gpu.launch(mock_gpu.PTX, 'big', shared=140_000)"
    result = on_gpu.gpuequiv("exec", "--as=rtx4090", "--", sys.executable, "-c", code)
    assert result.code == 0 and "running as sm90/as-rtx4090" in result.out, result
    assert "big" in result.out and "101" in result.out, result


def test_pdb_works_though_the_project_wraps_its_tests(project):
    project.write("pytest.ini", "[pytest]\ngpuequiv_wrap = true\ngpuequiv_archs = cpu\n")
    project.write("test_it.py", "def test_it():\n    answer = 41\n    assert answer == 42")
    command = "exec", "--arch=cpu", "--", sys.executable, "-m", "pytest", "--pdb"
    process = project.start("-m", "pytest_gpuequiv", *command, stdin=subprocess.PIPE)
    out, _ = process.communicate("p answer * 1000\nc\n", timeout=120)
    assert process.returncode == 1 and "41000" in out


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--", "true"], 2, "--arch=cpu runs on the host"),
        (["--arch=cpu", "--mode=native,baseline", "--", "true"], 2, "give cpu/native, cpu/baseline"),
        (["--arch=cpu", "--mode=ptx", "--", "true"], 2, "--mode=ptx does not apply to cpu/native"),
        (["--arch=cpu", "--", "no-such-program"], 127, "no-such-program could not start"),
        (["--arch=cpu", "--", "sh", "-c", "kill -TERM $$"], 143, ""),
    ],
)
def test_bad_usage_and_bad_endings(project, arguments, code, words):
    result = project.gpuequiv("exec", *arguments)
    assert result.code == code and words in result.out, result


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--gpuequiv-locate=-1"], "a whole number, 0 or more"),
        (["--gpuequiv-locate=0", "--gpuequiv-repro=out"], "--gpuequiv-locate is 0"),
    ],
)
def test_bad_options_of_locating(project, flags, words):
    result = project.pytest(*flags)
    assert result.code == 4 and words in result.out, result
