"""These tests need a real NVIDIA GPU, and skip without one."""

import shutil

import pytest

from pytest_gpuequiv.hardware.devices import discover
from tests.support import ROOT, Project


@pytest.fixture(scope="session", autouse=True)
def gpu():
    machine = discover()
    if not machine.devices:
        pytest.skip(machine.describe())
    return machine.devices[0]


@pytest.fixture(scope="session")
def labels(gpu):
    """The first GPU's native and ptx labels."""
    return f"{gpu.arch}/native", f"{gpu.arch}/ptx"


@pytest.fixture
def project(tmp_path):
    """An empty project that sees the real GPU."""
    return Project(tmp_path / "project")


@pytest.fixture
def latent_faults(project):
    """A project that holds the examples for the modes `bounds` and `races`."""
    shutil.copytree(ROOT / "reference_kernels/latent_faults", project.path / "latent_faults")
    return project
