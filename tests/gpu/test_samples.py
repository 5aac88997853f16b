"""A small tree of real CUDA samples, built and run on the GPU in both modes."""

import subprocess

import pytest

from pytest_gpuequiv.hardware.devices import compute_processes
from tests.samples.trees import cuda_tree, needs_cmake, needs_nvcc, rows, verdicts
from tests.support import Project

pytestmark = [needs_cmake, needs_nvcc]

KERNEL = "__global__ void k() {}\n"
BY_MAKE = {
    "query": "int main() { int count = 0; cudaGetDeviceCount(&count); return count != 1; }",
    "falls_back": KERNEL + "int main(int argc, char **) { if (argc > 1) k<<<1, 1>>>(); }",
    "wrong": "#include <stdio.h>\n" + KERNEL + 'int main() { k<<<1, 1>>>(); puts("Result = FAIL"); }',
}
HOLD_GPU = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0)
print(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0), flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def tree(tmp_path_factory, gpu):
    folder = tmp_path_factory.mktemp("samples")
    project = Project(folder / "project", {"XDG_CACHE_HOME": str(folder), "CUDA_VISIBLE_DEVICES": gpu.id})
    cuda_tree(project)
    for name, source in BY_MAKE.items():
        project.write(f"tree/Samples/{name}/main.cu", source)
        project.write(
            f"tree/Samples/{name}/Makefile", f"{name}: main.cu\n\t$(NVCC) $(GENCODE_FLAGS) -o $@ $<\n"
        )
    project.write(
        "tree/Samples/no_ptx/main.cu", KERNEL + "int main() { k<<<1, 1>>>(); cudaDeviceSynchronize(); }"
    )
    project.write(
        "tree/Samples/no_ptx/Makefile",
        "no_ptx: main.cu\n\t$(NVCC) -gencode=arch=compute_$(SMS),code=sm_$(SMS) -o $@ $<\n",
    )
    return project


def test_both_modes(tree, labels):
    native, ptx = labels
    result = tree.gpuequiv("samples", "tree", "--json", "--allow-busy")  # other tests' workers may be there
    both = {
        "stubborn": "passed",
        "plain": "passed",
        "query": "passed",
        "falls_back": "failed",
        "wrong": "failed",
    }
    assert verdicts(result, native) == both | {"no_ptx": "passed"}, result
    assert verdicts(result, ptx) == both | {"no_ptx": "unavailable"}, result
    assert [rows(result)["stubborn"][label]["evidence"]["jit"] for label in labels] == [False, True]


def test_a_swallowed_load_error_fails_a_named_mode(tree, labels):
    result = tree.gpuequiv("samples", "tree", "--json", "--allow-busy", "--modes=ptx", "--only", "no_ptx")
    cell = rows(result)["no_ptx"][labels[1]]
    assert cell["verdict"] == "failed" and "carried on without it" in cell["reason"]


def test_a_busy_gpu_is_left_alone(tree, gpu, labels):
    with tree.start("-c", HOLD_GPU, stdin=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == "0\n"
        if not compute_processes(gpu):
            pytest.skip("NVML lists no processes here")
        result = tree.gpuequiv("samples", "tree", "--json", "--only", "plain")
    assert (result.code, verdicts(result, labels[0])) == (1, {"plain": "missing"})
