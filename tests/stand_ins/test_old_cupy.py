"""Before 14.1, CuPy passes its compiler's arguments by position. A mock has that signature."""

from types import SimpleNamespace

import pytest

from pytest_gpuequiv.frameworks.cupy.compiling import _compile_to_ptx


def compile_module(
    source, options=(), arch=None, cache_dir=None, extra_source=None, backend="nvrtc", *, jitify=False
):
    return options, backend, jitify


class Program:
    def __init__(self): ...
    def compile(self): ...


@pytest.mark.parametrize(
    ("kernel", "backend", "options"),
    [
        ("#include <cupy/carray.cuh>\n__global__ void cupy_add", "nvrtc", ()),
        ("__global__ void cupy_mine", "nvrtc", ("-DGPUEQUIV_AS_ptx",)),
        ("__global__ void mine", "nvcc", ()),
    ],
)
def test_every_argument_arrives(kernel, backend, options):
    compiler = SimpleNamespace(_compile_module_with_cache=compile_module, _NVRTCProgram=Program)
    _compile_to_ptx(compiler, None)
    source = f"{kernel}() {{}}"
    found = compiler._compile_module_with_cache(source, (), None, None, None, backend, jitify=True)
    assert found == (options, backend, True)
