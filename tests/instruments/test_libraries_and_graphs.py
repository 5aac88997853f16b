"""Which image of a library runs on each target, and how graphs are counted. On the mock driver."""

import runpy

import pytest

from tests.conftest import FAKES
from tests.support import Project

LIBRARIES = {
    "libwhole.so": "sm80 sm90 ptx80",
    "libcubins.so": "sm80 sm90",
    "libhopper.so": "sm90",
    "libtorch_cuda.so": "sm90",
}
TESTS = """
import mock_gpu, pytest
from pytest_gpuequiv import current_target

def test_beside_pytorch():
    assert mock_gpu.launch_from("./libtorch_cuda.so", "theirs") == "sm90"
    chosen = mock_gpu.launch_from("./libwhole.so", "mine")
    assert chosen == ("sm90" if current_target().mode == "native" else "ptx80")

@pytest.mark.gpuequiv(modes="native")
class TestOnAnA100:
    def test_only_cubins(self): mock_gpu.launch_from("./libcubins.so")
    def test_no_image(self): mock_gpu.launch_from("./libhopper.so")
    def test_past_the_limit(self): mock_gpu.launch_from("./libwhole.so", "large", shared=200_000)

@pytest.fixture(scope="module")
def replay():
    stream = mock_gpu.new_stream()
    with mock_gpu.captured(stream) as replay:
        mock_gpu.launch(name="one", stream=stream)
        mock_gpu.launch(name="two", stream=stream)
    return replay

def test_first_replay(replay): replay()
def test_later_replays(replay): [replay() for _ in range(3)]
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory, mock_gpus):
    project = Project(tmp_path_factory.mktemp("libraries") / "project", mock_gpus("90:Mock H100"))
    for name, images in LIBRARIES.items():
        runpy.run_path(str(FAKES / "mock_gpu.py"))["build_library"](project.path / name, images)
    project.write("test_it.py", TESTS)
    return project.pytest("--gpuequiv-wrap", "--gpuequiv-as=a100")


def test_only_the_users_library_runs_from_ptx(result):
    assert result.outcome("test_beside_pytorch") == "passed", result
    summary = result.cells("test_beside_pytorch")["sm90/ptx"]["evidence"]["summary"]
    assert summary == "2 kernel launches, JIT-compiled: only mine"


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("test_only_cubins", "compiles", "libcubins.so holds no PTX for compute_80"),
        ("test_no_image", "error", "has no image for sm80"),
        (
            "test_past_the_limit",
            "error",
            "needs 200000 bytes of shared memory a block, and the limit is 166912",
        ),
    ],
)
def test_a_stand_in_holds_a_library_to_its_card(result, name, verdict, words):
    cell = result.cells(name)["sm90/as-a100"]
    assert cell["verdict"] == verdict and words in cell["reason"], result


def test_a_graph_counts_once_and_names_its_kernels(result):
    evidence = result.cells("test_later_replays")["sm90/native"]["evidence"]
    assert (evidence["launches"], evidence["kernels"]) == (3, ["one", "two"]), result
