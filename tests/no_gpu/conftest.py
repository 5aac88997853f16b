from importlib.util import find_spec

import pytest

from tests.support import Project

collect_ignore = ["suite"]  # the tests here run it, wrapped


@pytest.fixture(scope="module")
def host_project(tmp_path_factory, cache_env):
    """A project on a machine with no GPU. Triton's own cache is the user's, as it would be in CI."""
    if not (find_spec("torch") and find_spec("triton")):
        pytest.skip("needs PyTorch and Triton")
    return Project(tmp_path_factory.mktemp("no-gpu") / "project", cache_env)
