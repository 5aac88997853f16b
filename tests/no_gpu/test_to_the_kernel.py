"""With no GPU, the way from a finding to its kernel: locating it, its script, and `gpuequiv exec`."""

import shlex
import shutil
import sys

import pytest

pytestmark = pytest.mark.slow

OPS = """
import torch, triton, triton.language as tl

@triton.jit
def scale_kernel(source, target, factor):
    at = tl.arange(0, 16)
    tl.store(target + at, tl.load(source + at) * factor)

def double(x):
    out = torch.empty_like(x)
    scale_kernel[(1,)](x, out, 3.0 if torch.cuda.get_device_capability() == (8, 9) else 2.0)
    return out
"""
TESTS = """
import ops, torch

def test_double():
    x = torch.arange(16.0, device="cuda")
    try:
        torch.testing.assert_close(ops.double(x), 2 * x)
    except AssertionError as error:
        raise RuntimeError(f"not equal: {error}")
"""
WITH_HELPER = """
import ops, torch

def assert_near(actual, expected):
    assert (actual - expected).abs().max() < 100

def test_double():
    x = torch.arange(16.0, device="cuda")
    assert_near(ops.double(x), 2 * x)
"""


@pytest.fixture(scope="module")
def located(host_project):
    host_project.write("ops.py", OPS)
    host_project.write("test_it.py", TESTS)
    flags = "--gpuequiv-archs=cpu", "--gpuequiv-as=a100,rtx4090", "--gpuequiv-locate=1"
    result = host_project.pytest("--gpuequiv-wrap", "--gpuequiv-repro=repro", *flags)
    return result.cells("test_double")["cpu/as-rtx4090"]["located"]


def test_a_comparison_that_a_helper_raises_as_another_exception_is_located(located):
    assert located["kernel"] == "scale_kernel"


def test_the_script_shows_the_fault_until_the_kernel_is_mended_in_any_checkout(located, host_project):
    _, *arguments, _, script = shlex.split(located["repro_command"])
    replayed = host_project.gpuequiv(*arguments, sys.executable, script)
    assert replayed.code == 1 and "the fault is there" in replayed.out, replayed

    host_project.write("ops.py", OPS.replace("* factor", "* 2"))
    home = host_project.path
    host_project.path = shutil.move(home, home.with_name("elsewhere"))
    try:
        replayed = host_project.gpuequiv(*arguments, sys.executable, script)
    finally:
        host_project.path = shutil.move(host_project.path, home)
        host_project.write("ops.py", OPS)
    assert replayed.code == 0 and "the fault is gone" in replayed.out, replayed


def test_a_helper_that_is_not_watched_is_named_and_the_recording_passes(located, host_project):
    host_project.write("test_helper.py", WITH_HELPER)
    flags = "--gpuequiv-wrap", "--gpuequiv-archs=cpu", "--gpuequiv-as=a100,rtx4090", "--gpuequiv-record=rec"
    result = host_project.pytest("test_helper.py", *flags)
    assert result.code == 0 and 'watch = ["test_helper:assert_near"]' in result.out, result
    compared = host_project.gpuequiv("compare", "rec")
    assert compared.code == 0 and "1 passed on 2 targets\n" in compared.out, compared


def test_exec_falls_back_to_the_host_and_runs_a_failing_command_once(located, host_project):
    code = "import ops, torch; print('last is', int(ops.double(torch.ones(16).cuda())[-1])); exit(5)"
    command = sys.executable, "-c", code
    result = host_project.gpuequiv("exec", "--as=rtx4090", "--", *command)
    assert (result.code, result.out.count("last is")) == (5, 1), result
    assert result.out.startswith("last is 3\ngpuequiv: running as cpu/as-rtx4090 on host CPU\n")


def test_exec_says_when_a_launch_was_left_out(located, host_project):
    code = "import ops, torch; ops.double(torch.empty(1 << 25, device='cuda'))"
    result = host_project.gpuequiv("exec", "--as=a100", "--", sys.executable, "-c", code)
    assert result.code == 0 and "garbage: scale_kernel is too large" in result.out, result
