import pytest


@pytest.fixture(autouse=True)
def cuda_build():
    """Takes the place of the one in the folder above: these tests need none of its kernels."""
