"""On a real GPU, a fault in one kernel of several is located to that kernel, in each framework."""

import shutil
import subprocess

import numpy as np
import pytest

from pytest_gpuequiv.tracing.buffers import ON_HOST, on_device
from pytest_gpuequiv.tracing.records import Argument
from pytest_gpuequiv.tracing.sketches import Sketch, SketchQueue, sketch_on_host
from tests.support import ROOT, Project

OPS = """
import torch, triton, triton.language as tl

def is_a100():
    return torch.cuda.get_device_capability()[0] == 8

@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})], key=["n"])
@triton.jit
def scale(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, i < n), i < n)

@triton.jit
def row_sum(x, part, width, STEP: tl.constexpr):
    row, piece = tl.program_id(0), tl.program_id(1)
    i = piece * STEP + tl.arange(0, STEP)
    tl.store(part + row * tl.num_programs(1) + piece, tl.sum(tl.load(x + row * width + i, i < width, 0)))

@triton.jit
def centre(x, mean, out, width, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    tl.store(out + row * width + i, tl.load(x + row * width + i, i < width) - tl.load(mean + row), i < width)

@triton.autotune([triton.Config({"BLOCK": 512}), triton.Config({"BLOCK": 256})], key=["width"])
@triton.jit
def tuned(x, out, width, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * width + i, i < width, 0)))

@torch.library.custom_op("test::layer", mutates_args=())
def layer_op(x: torch.Tensor, block: int) -> torch.Tensor:
    return layer(x, block=block)

@triton.jit
def wild(x, offset):
    tl.store(x + offset, 1.0)

@triton.jit
def wait(x, nanoseconds):
    start = tl.extra.cuda.globaltimer()
    while tl.extra.cuda.globaltimer() - start < nanoseconds:
        tl.atomic_add(x, 1.0)

def layer(x, *, step=128, pieces=4, block=512):
    rows, width = x.shape
    y, out, part = torch.empty_like(x), torch.empty_like(x), x.new_empty(rows, pieces)
    scale[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    row_sum[(rows, pieces)](y, part, width, step)
    centre[(rows,)](y, part.sum(1) / width, out, width, block)
    return out
"""
TESTS = """
import ctypes, os, pytest, torch
import ops

def data():
    return torch.randn(64, 500, device="cuda", generator=torch.Generator("cuda").manual_seed(0))

def check(out, x):
    torch.testing.assert_close(out, 2 * (x - x.mean(1, keepdim=True)), atol=1e-4, rtol=1e-4)

def test_triton():
    x = data()
    check(ops.layer(x, block=256 if ops.is_a100() else 512), x)

def test_stretch():
    x = data()
    check(ops.layer(x, step=64, pieces=7) if ops.is_a100() else ops.layer(x), x)

def test_custom_op():
    x, graph = data(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x + 1
    with torch.cuda.stream(torch.cuda.Stream()):
        check(ops.layer_op(x, 256 if ops.is_a100() else 512), x)

@pytest.mark.gpuequiv(modes="configs", stand_ins=[])
def test_config():
    x, out = ops.layer(data()).exp(), torch.empty(64, device="cuda")
    ops.tuned[(64,)](x, out, 500)
    torch.testing.assert_close(out, x.sum(1))

def test_fault():
    x = data()
    ops.wild[(1,)](ops.layer(x), 1 << 40 if ops.is_a100() else 0)
    assert x.sum().isfinite()

ops.wait[(1,)](data(), 2**32 // 1000)  # starts CUDA and Triton, outside the short timeout below

@pytest.mark.gpuequiv(timeout=12)
def test_hang():
    ops.wait[(1,)](data(), 20 * 10**9 if ops.is_a100() else 2**32 // 1000)
    torch.cuda.synchronize()

def test_cuda():
    x = data()
    first, second, out = (torch.empty_like(x) for _ in range(3))
    pointers = [ctypes.c_void_p(each.data_ptr()) for each in (x, first, second, out)]
    ctypes.CDLL(os.path.abspath("layer.so")).layer(*pointers, x.numel())
    torch.testing.assert_close(out, (2 * x + 1) ** 2)

def through_cupy():
    import cupy
    code = '''extern "C" __global__ void halve(const float* x, float* out) {
        out[blockIdx.x] = x[blockIdx.x] * (__CUDA_ARCH__ < 900 ? 0.51f : 0.5f);
    }'''
    x = cupy.sin(cupy.arange(1000, dtype="float32"))
    out = cupy.empty_like(x)
    cupy.RawKernel(code, "halve")((1000,), (1,), (x, out))
    return cupy.exp(out) + 1

def test_cupy(gpuequiv):
    gpuequiv.run(through_cupy).assert_equivalent()

def test_inductor():
    x, weight = data(), torch.eye(500, device="cuda")
    power = 3 if ops.is_a100() else 2
    model = lambda x, power: ((x.sin() @ weight) ** power @ weight).softmax(1)
    torch.testing.assert_close(torch.compile(model)(x, power), model(x, 2))
"""
CASES = {
    "test_triton": ("differs", "centre"),
    "test_stretch": ("differs", "row_sum"),
    "test_custom_op": ("differs", "centre"),
    "test_config": ("differs", "tuned"),
    "test_fault": ("fault", "wild"),
    "test_hang": ("hang", "wait"),
    "test_cuda": ("differs", "shift"),
    "test_cupy": ("differs", "halve"),
    "test_inductor": ("differs", "pow"),
}


@pytest.fixture(scope="module")
def result(request, gpu, tmp_path_factory):
    """One pytest run of the cases that were selected."""
    if int(gpu.arch.removeprefix("sm")) < 90:
        pytest.skip("the faults are planted for an A100's stand-in, on a newer GPU")
    pytest.importorskip("triton")
    selected = {item.name for item in request.session.items}
    names = [name for name in CASES if f"test_the_guilty_kernel_is_named[{name}]" in selected]
    project = Project(tmp_path_factory.mktemp("locate") / "project")
    project.write("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write("ops.py", OPS)
    project.write("test_it.py", TESTS)
    if "test_cuda" in names and shutil.which("nvcc"):
        codes = "-gencode=arch=compute_80,code=[sm_80,compute_80]", f"-arch={gpu.arch.replace('sm', 'sm_')}"
        source, library = ROOT / "tests/gpu/programs/layer.cu", project.path / "layer.so"
        subprocess.check_call(["nvcc", "-shared", "-Xcompiler=-fPIC", *codes, source, "-o", library])
    flags = "--gpuequiv-modes=native", "--gpuequiv-as=a100", "--gpuequiv-locate=9", "--gpuequiv-repro=repro"
    return project.pytest(*(f"test_it.py::{name}" for name in names), "--gpuequiv-wrap", *flags)


@pytest.mark.parametrize("name", CASES)
def test_the_guilty_kernel_is_named(name, result):
    if name == "test_cupy":
        pytest.importorskip("cupy")
    if name == "test_cuda" and not shutil.which("nvcc"):
        pytest.skip("it needs nvcc")
    located, (symptom, kernel) = [*result.cells(name).values()][-1]["located"], CASES[name]
    print(located)
    assert located["symptom"] == symptom and kernel in located["kernel"], result
    assert bool(located["repro"]) == (name not in ("test_hang", "test_cuda", "test_cupy", "test_inductor")), (
        result
    )


FLOATS = "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"


@pytest.mark.parametrize("dtype", [*FLOATS, "complex64", "int64", "int8", "uint8", "bool"])
def test_the_gpu_and_the_host_give_one_sketch(dtype):
    torch = pytest.importorskip("torch")
    from pytest_gpuequiv.frameworks.torch.tensors import buffer_of

    whole = (50 * torch.randn(700, 300)).to(getattr(torch, dtype))
    whole.view(torch.uint8)[5].view(torch.int16)[:40] = 0x7FFD
    whole.view(torch.uint8)[6, :40] = 0xFF
    on_gpu = whole.cuda()
    ours, theirs = buffer_of(on_gpu[:, 1:].T), buffer_of(whole[:, 1:].T)
    assert theirs.device == ON_HOST
    with on_device(ours.device):
        queue, argument = SketchQueue(ours.device), Argument(ours, b"")
        queue.add(argument, 0x7FFD)
        queue.collect()
    actual = Sketch.of(argument.sketch)
    expected = Sketch.of(sketch_on_host(theirs, 0x7FFD))
    assert actual[:4] == expected[:4]
    np.testing.assert_allclose([actual.energy, *actual.sums], [expected.energy, *expected.sums], rtol=1e-9)
