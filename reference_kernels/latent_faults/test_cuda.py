"""A CUDA program whose cases pass on an H100. Each one named `faulty` fails in the mode `bounds` or `races`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_gpuequiv.hardware.devices import discover

FAULTY = ["past_the_end", "into_the_slack", "slack_and_reset", "reverse", "padded_sum"]
RIGHT = [*FAULTY, "chained_scan", "spin_lock", "whole_grid", "producer_and_consumer", "neighbours"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    devices = discover().devices
    if not (devices and shutil.which("nvcc")):
        pytest.skip("it needs a GPU and nvcc")
    path, sm = tmp_path_factory.mktemp("build") / "faults", int(devices[0].arch.removeprefix("sm"))
    flags = [f"-arch=sm_{sm}", f"-DCLUSTERS={int(sm >= 90)}", "-lineinfo"]
    subprocess.check_call(["nvcc", *flags, Path(__file__).with_name("faults.cu"), "-o", path])
    return path


@pytest.mark.parametrize("case", [*RIGHT, *(f"{name} faulty" for name in FAULTY)])
def test_program(gpuequiv, program, case):
    gpuequiv.run_command([program, *case.split()], metrics={"result": r"result (.*)"}).assert_equivalent()
