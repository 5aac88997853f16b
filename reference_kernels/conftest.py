import os
import shlex
import sys

import pytest

from .library import BUILD, HERE, build

BUGS = ("lost_block", "tail_tile", "wrong_scale", "coarse_keys", "slow_links")
collect_ignore = ["latent_faults", "other_cards"]  # they have no NumPy twins, and run when they are named


def pytest_configure():
    bug = os.environ.get("PLANT_BUG")
    if bug and bug not in BUGS:
        raise pytest.UsageError(f"PLANT_BUG={bug!r} is unknown: choose one of {', '.join(BUGS)}")


@pytest.fixture(autouse=True)
def cuda_build(gpuequiv):
    """Compile before the test, if a GPU is going to run it."""
    if any(target.arch != "cpu" for target in gpuequiv.targets):
        build()


@pytest.fixture
def simulator(gpuequiv, tmp_path):
    """A path that `${arch}` turns into the CUDA program on a GPU, and into its twin on `cpu`."""
    for arch in {target.arch for target in gpuequiv.targets}:
        program = tmp_path / arch.replace("sm", "sm_") / "traffic"
        program.parent.mkdir()
        if arch == "cpu":
            twin = shlex.join([sys.executable, str(HERE / "traffic_twin.py")])
            program.write_text(f"#!/bin/sh\nexec {twin}\n")
            program.chmod(0o755)
        else:
            program.symlink_to(BUILD / "traffic")
    return tmp_path / "${arch}" / "traffic"
