"""A JIT of the user's own: it asks the driver which card this is, builds for it, and loads the result."""

import ctypes
import subprocess

import cupy
import pytest

SOURCE = """
#if __CUDA_ARCH__ < 900
#define IS_OLD 1
#else
#define IS_OLD 0
#endif
extern "C" __global__ void fill(int *x) {
    extern __shared__ int held[];
    held[threadIdx.x] = threadIdx.x;
    __syncthreads();
    x[threadIdx.x] = held[threadIdx.x] + (IS_OLD ? ERROR : 0);
}
"""
twins = pytest.mark.parametrize("is_planted", [True, False], ids=["planted", "healthy"])


def this_arch():
    driver, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    return f"{major.value}{minor.value}"


def check(kernel, shared=128):
    x = cupy.zeros(32, "int32")
    kernel.max_dynamic_shared_size_bytes = shared
    kernel((1,), (32,), (x,), shared_mem=shared)
    assert x.tolist() == list(range(32))


def by_nvcc(folder, kind, arch, error=0):
    (folder / "fill.cu").write_text(SOURCE)
    command = ["nvcc", f"-{kind}", f"-arch=sm_{arch}", f"-DERROR={error}", "fill.cu", "-o", f"fill.{kind}"]
    subprocess.run(command, cwd=folder, check=True)
    return cupy.RawModule(path=str(folder / f"fill.{kind}")).get_function("fill")


@twins
def test_branch(tmp_path, is_planted):
    check(by_nvcc(tmp_path, "cubin", this_arch(), error=int(is_planted)))


@twins
def test_library(tmp_path, is_planted):
    """As TileLang builds one: with the card's cubin alone."""
    (tmp_path / "fill.cu").write_text(SOURCE + 'extern "C" void run(int *x) { fill<<<1, 32, 128>>>(x); }')
    flags = [f"-gencode=arch=compute_{this_arch()},code=sm_{this_arch()}", f"-DERROR={int(is_planted)}"]
    subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", *flags, "fill.cu"], cwd=tmp_path, check=True)
    x = cupy.zeros(32, "int32")
    ctypes.CDLL(str(tmp_path / "a.out")).run(ctypes.c_void_p(x.data.ptr))
    assert x.tolist() == list(range(32))


def test_fatbin(tmp_path):
    check(by_nvcc(tmp_path, "fatbin", this_arch()))


def test_built_for_this_gpu(tmp_path):
    check(by_nvcc(tmp_path, "cubin", "90"))


def test_own_ptx(tmp_path):
    check(by_nvcc(tmp_path, "ptx", "75"))


def test_jiterator():
    torch = pytest.importorskip("torch")
    twice = torch.cuda.jiterator._create_jit_fn("template <typename T> T twice(T x) { return 2 * x; }")
    assert torch.cuda.get_device_name() and twice(torch.ones(1, device="cuda")).item() == 2


@twins
def test_shared_memory(is_planted):
    core = pytest.importorskip("cuda.core")
    gpu = core.Device(0)
    gpu.set_current()
    options = core.ProgramOptions(arch=f"sm_{gpu.arch}", define_macro=("ERROR", "0"))
    cubin = core.Program(SOURCE, "c++", options).compile("cubin")
    module = cupy.cuda.function.Module()
    module.load(bytes(cubin.code))
    kernel, x, shared = (
        module.get_function("fill"),
        cupy.zeros(32, "int32"),
        1024 * (140 if is_planted else 60),
    )
    cupy.cuda.driver.funcSetAttribute(kernel.ptr, 8, shared)
    kernel((1,), (32,), (x,), shared_mem=shared)
    assert x.tolist() == list(range(32))
