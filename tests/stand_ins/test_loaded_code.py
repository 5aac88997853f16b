"""Code that a program loads itself, and its questions to the driver. On mock GPUs, with real cubins."""

import runpy
import shutil
import subprocess

import pytest

from pytest_gpuequiv.probe.vendors import is_vendors
from tests.conftest import FAKES
from tests.support import Project

SOURCE = 'extern "C" __global__ void fill(int *x) { __shared__ int held[64]; x[held[*x]] = held[x[1]]++; }'
ASK_NVML = """
#include <dlfcn.h>
#include <stdio.h>
int main(void) {
    int major, minor, (*ask)(void *, int *, int *);
    ask = dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "nvmlDeviceGetCudaComputeCapability");
    ask(NULL, &major, &minor);
    printf("%d%d", major, minor);
}
"""
TESTS = """
import ctypes, pathlib, subprocess, sys, mock_gpu, pytest
from pytest_gpuequiv import current_target

def ask(attribute):
    value = ctypes.c_int()
    mock_gpu.cuda().cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    return value.value

def built(kind):
    return pathlib.Path(f"{ask(75)}{ask(76)}.{kind}").read_bytes()

def test_cubin_with_its_ptx(): mock_gpu.launch(built("lined"), "fill")
def test_bare_cubin(): mock_gpu.launch(built("bare"), "fill")
def test_bare_cubin_past_the_limit(): mock_gpu.launch(built("bare"), "fill", shared=140_000)
def test_cubin_for_this_gpu(): mock_gpu.launch(pathlib.Path("90.bare").read_bytes(), "fill")
def library(kind): return f"./lib{ask(75)}{ask(76)}{kind}.so"
def test_library_with_its_ptx(): mock_gpu.launch_from(library("lined"), "fill")
def test_bare_library_past_the_limit(): mock_gpu.launch_from(library("bare"), "fill", shared=140_000)
def test_ptx(): mock_gpu.launch(mock_gpu.PTX)
def test_ptx_past_the_limit(): mock_gpu.launch(mock_gpu.PTX, shared=140_000)

@pytest.mark.parametrize("each", [24, 25])
def test_cooperative(each):
    cuda, module, function = mock_gpu.cuda(), ctypes.c_void_p(), ctypes.c_void_p()
    cuda.cuModuleLoadData(ctypes.byref(module), built("lined"))
    cuda.cuModuleGetFunction(ctypes.byref(function), module, b"fill")
    cuda.cuLaunchCooperativeKernel(function, each * ask(16), 1, 1, 32, 1, 1, 0, None, None)

def test_nvml():
    mock_gpu.launch(built("lined"), "fill")
    nvml, numbers, memory = ctypes.CDLL("./nvml/libnvidia-ml.so.1"), (ctypes.c_int * 2)(), (ctypes.c_uint64 * 3)()
    nvml.nvmlDeviceGetCudaComputeCapability(None, numbers, ctypes.byref(numbers, 4))
    nvml.nvmlDeviceGetMemoryInfo(None, memory)
    assert (*numbers, memory[0] >> 30) == ((8, 9, 1) if current_target().card else (9, 0, 80))

def test_other_programs():
    mock_gpu.launch(built("lined"), "fill")
    python = [sys.executable, "-c", "import sys; print(int('pytest_gpuequiv.probe.inside' in sys.modules))"]
    found = [int(subprocess.check_output(command)) for command in ("./ask_nvml", python)]
    assert found == ([89, 1] if current_target().card else [90, 0])

@pytest.mark.parametrize("at_once", [1, 2])
def test_memory(at_once):
    mock_gpu.launch(built("lined"), "fill")
    for _ in range(3):
        blocks = [ctypes.c_void_p() for _ in range(at_once)]
        for block in blocks:
            if mock_gpu.cuda().cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(600 << 20)) == 2:
                raise RuntimeError("CUDA out of memory")
        for block in blocks:
            mock_gpu.cuda().cuMemFree_v2(block)
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory, mock_gpus):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    project = Project(tmp_path_factory.mktemp("loaded") / "project", mock_gpus("90:Mock H100"))
    project.env["LD_LIBRARY_PATH"] += f":{project.path / 'nvml'}"
    project.write("nvml/fill.cu", SOURCE)
    commands = [["cc", "-shared", "-fPIC", FAKES / "nvml.c", "-o", "nvml/libnvidia-ml.so.1"]]
    commands.append(["cc", project.write("ask_nvml.c", ASK_NVML), "-o", "ask_nvml", "-ldl"])
    for arch in (89, 90):
        nvcc = ["nvcc", "-cubin", f"-arch=sm_{arch}", "nvml/fill.cu", "-o"]
        commands += [[*nvcc, f"{arch}.bare"], [*nvcc, f"{arch}.lined", "-lineinfo"]]
    for command in commands:
        subprocess.check_call(command, cwd=project.path)
    mock_gpu = runpy.run_path(str(FAKES / "mock_gpu.py"))
    mock_gpu["build_library"](project.path / "lib90lined.so", "sm90")
    mock_gpu["build_library"](project.path / "lib90bare.so", "sm90")
    for kind, flags in {"bare": [], "lined": ["-lineinfo"]}.items():
        nvcc = ["nvcc", "-fatbin", "-gencode=arch=compute_89,code=sm_89", *flags, "nvml/fill.cu", "-o", kind]
        subprocess.check_call(nvcc, cwd=project.path)
        mock_gpu["build_around"](project.path / f"lib89{kind}.so", (project.path / kind).read_bytes())
    project.write("gpuequiv.toml", "[cards.rtx4090]\nmemory_gib = 1")
    project.write("test_it.py", TESTS)
    flags = "--gpuequiv-as=rtx4090", "--gpuequiv-modes=native", "--gpuequiv-poison=off"
    return project.pytest("--gpuequiv-wrap", *flags)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("test_cubin_with_its_ptx", "passed", ""),
        ("test_bare_cubin", "compiles", "fill: its code for sm_89 holds no PTX"),
        ("test_bare_cubin_past_the_limit", "error", "needs 140000 bytes of shared memory"),
        ("test_cubin_for_this_gpu", "untried", "compiled or chosen for this GPU"),
        ("test_library_with_its_ptx", "passed", ""),
        ("test_bare_library_past_the_limit", "error", "needs 140000 bytes of shared memory"),
        ("test_ptx", "passed", ""),
        ("test_ptx_past_the_limit", "error", "needs 140000 bytes of shared memory"),
        ("test_cooperative[24]", "passed", ""),
        ("test_cooperative[25]", "error", "needs 3200 cooperative blocks at once, and the limit is 3072"),
        ("test_nvml", "passed", ""),
        ("test_other_programs", "passed", ""),
        ("test_memory[1]", "passed", ""),
        ("test_memory[2]", "error", "600 MiB does not fit: 600 MiB are in use, and the card has 1024 MiB"),
    ],
)
def test_it_is_held_to_the_card(result, name, verdict, words):
    cell = result.cells(name)["sm90/as-rtx4090"]
    assert cell["verdict"] == verdict and words in cell["reason"], result
    assert result.outcome(name) == ("failed" if verdict == "error" else "passed")


def test_a_cubins_registers_are_the_cards(result):
    (kernel,) = result.cells("test_bare_cubin")["sm90/as-rtx4090"]["evidence"]["card_kernels"]
    assert kernel["registers"] in (8 * 32, 16 * 32)


def test_a_program_that_loads_ptx_runs_in_the_mode_default(result):
    verdicts = result.verdicts("test_ptx")
    assert (verdicts["sm90/native"], verdicts["sm90/default"]) == ("unavailable", "passed"), result


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("tensorrt_libs/libnvinfer.so.10", True),
        ("cuquantum/lib/libcustatevec.so.1", True),
        ("nvidia/libnvcomp/lib64/libnvcomp.so.5", True),
        ("libcudf/lib64/libcudf.so", True),
        ("pylibcudf/copying.cpython-312-x86_64-linux-gnu.so", True),
        ("tensorflow/libtensorflow_framework.so.2", True),
        ("onnxruntime/capi/libonnxruntime_providers_cuda.so", True),
        ("mine/libcumlaude.so", False),
        ("mine/libraft_consensus.so", False),
    ],
)
def test_whose_a_library_is(file, expected):
    assert is_vendors(f"/site-packages/{file}") == expected
