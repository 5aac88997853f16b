"""Fresh device memory holds garbage, on the mock driver."""

import subprocess

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_gpuequiv.instruments.poison import pattern_for
from tests.conftest import FAKES
from tests.support import Project

TESTS = """
import ctypes, mock_gpu, numpy as np, pytest

def pytorch_empty(count):
    mock_gpu.cuda()
    library = ctypes.CDLL("./libc10_cuda.so")
    library.empty.restype = ctypes.POINTER(ctypes.c_float)
    return np.ctypeslib.as_array(library.empty(ctypes.c_size_t(4 * count)), (count,))

MADE_AT_IMPORT = pytorch_empty(1)
SOURCES = {
    "driver": mock_gpu.empty,
    "stream": lambda count: mock_gpu.empty(count, mock_gpu.new_stream()),
    "pytorch": pytorch_empty,
}

def zero(source, written):
    out = SOURCES[source](100)
    mock_gpu.launch()
    out[:written] = 0
    return out.copy()

@pytest.mark.parametrize("written", [100, 64])
@pytest.mark.parametrize("source", SOURCES)
class TestZeros:
    def test_wrapped(self, source, written): np.testing.assert_allclose(zero(source, written), np.zeros(100))
    def test_fixture(self, gpuequiv, source, written): gpuequiv.run(zero, source, written).assert_equivalent()

@pytest.mark.gpuequiv(poison=False)
def test_turned_off(): assert not zero("driver", 64).any()

def test_a_graph_does_not_fill_again():
    stream = mock_gpu.new_stream()
    with mock_gpu.captured(stream) as replay:
        out = mock_gpu.empty(4, stream)
        mock_gpu.launch(stream=stream)
    out[:] = 7
    replay()
    assert (out == 7).all()
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory, mock_gpus):
    project = Project(tmp_path_factory.mktemp("poison") / "project", mock_gpus("90:Mock H100"))
    driver = f"{project.env['LD_LIBRARY_PATH']}/libcuda.so.1"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libc10_cuda.so", "-o", project.path / "libc10_cuda.so"]
    subprocess.check_call(["cc", FAKES / "pytorch_allocator.c", driver, *flags])
    project.write("test_it.py", TESTS)
    return project.pytest("--gpuequiv-wrap")


@pytest.mark.parametrize("way", ["wrapped", "fixture"])
@pytest.mark.parametrize("source", ["driver", "stream", "pytorch"])
def test_an_unwritten_tail_is_named(result, way, source):
    assert result.outcome(f"test_{way}[{source}-100]") == "passed", result
    assert result.outcome(f"test_{way}[{source}-64]") == "failed", result
    reason = result.cells(f"test_{way}[{source}-64]")["sm90/ptx"]["reason"]
    assert "unwritten in 36 of 100 elements, from [64] on" in reason


@pytest.mark.parametrize("name", ["test_turned_off", "test_a_graph_does_not_fill_again"])
def test_where_nothing_may_be_filled(result, name):
    assert result.outcome(name) == "passed", result


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_it_is_nan_once_and_then_large_and_unlike(dtype):
    patterns = [pattern_for("sm90", number, leads=True) for number in range(20)]
    first, *rest = (float(np.full(4, pattern, np.uint16).view(dtype)[0]) for pattern in patterns)
    assert np.isnan(first) and all(500 < value < np.inf for value in rest)
    assert (np.diff(np.log(sorted(rest))) > np.log(1.1)).all()
