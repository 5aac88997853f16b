"""What code sees on a stand-in, and that healthy code raises no false alarm there."""

import importlib.util
import shutil
import subprocess

import pytest

from tests.support import ROOT, Project

CARDS = "--gpuequiv-as=t4,a100,rtx4090,b200"

TORCH = """
import pytest, torch

def draw(*shape, dtype=torch.float32): return torch.randn(shape, device="cuda", dtype=dtype)

def linear_algebra():
    a = draw(256, 256)
    return a @ a, a.half() @ a.half(), a.bfloat16() @ a.bfloat16(), torch.linalg.inv(a + 99 * a.new_ones(256).diag())

def convolution():
    x, w = draw(8, 32, 32, 32, dtype=torch.half).requires_grad_(), draw(32, 32, 3, 3, dtype=torch.half)
    out = torch.nn.functional.batch_norm(torch.conv2d(x, w), None, None, training=True)
    return out.detach(), torch.autograd.grad(out, x, torch.randn_like(out))

def attention():
    q = draw(2, 4, 256, 64, dtype=torch.bfloat16).requires_grad_()
    out = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    return out.detach(), torch.autograd.grad(out, q, torch.randn_like(out))

def others():
    x = draw(1 << 22)
    return x, x.sum(), x.sort().values, x.topk(9).values, torch.fft.fft(x), torch.dropout(x, 0.5, True)

def graph():
    x, out = draw(4096), torch.cuda.CUDAGraph()
    with torch.cuda.graph(out):
        y = (x * 2).exp() + 1
    out.replay()
    return y.clone()

def streams():
    x, stream = draw(1 << 20), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        parts = [(x * step).sum() for step in range(50)]
    stream.synchronize()
    return torch.stack(parts), (x.sum() * torch.arange(50, device="cuda") - torch.stack(parts)).abs().max() < 1

@pytest.mark.parametrize("body", [linear_algebra, convolution, attention, others, graph, streams])
def test_healthy(gpuequiv, body): gpuequiv.run(body).assert_equivalent()
"""

COMPILED = """
import pytest, torch

def block(x, w): return torch.softmax(x @ w, -1).sum(0) + x.var(0)

def compiled(mode):
    function = torch.compile(block, mode=mode)
    x, w = torch.randn(2, 256, 256, device="cuda")
    return [function(x, w).clone() for _ in range(3)]

@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_healthy(gpuequiv, mode): gpuequiv.run(compiled, mode).assert_equivalent()
"""

CUPY = """
import cupy, numpy as np, pytest

X = np.random.default_rng(0).standard_normal((128, 128), dtype="float32")
RAW = cupy.RawKernel('extern "C" __global__ void fill(int *x) { x[threadIdx.x] = threadIdx.x; }', "fill")

def library():
    x = cupy.asarray(X)
    return x @ x, x.sum(0), cupy.fft.fft(x), cupy.sort(x), cupy.random.rand(999)

def own():
    out = cupy.empty(32, "int32")
    RAW((1,), (32,), (out,))
    return out, cupy.ElementwiseKernel("T x", "T y", "y = 2 * x", "twice")(cupy.asarray(X))

@pytest.mark.parametrize("body", [library, own])
def test_healthy(gpuequiv, body): gpuequiv.run(body).assert_equivalent()
"""

JAX = """
import jax, jax.numpy as jnp, numpy as np, pytest

X = np.random.default_rng(0).standard_normal((128, 128), dtype="float32")

def dense(x): return jax.jit(lambda x: jax.nn.softmax(x @ x).sum(0))(x)
def top(x): return jax.lax.top_k(jnp.asarray(x), 5)

@pytest.mark.parametrize("body", [dense, top])
def test_healthy(gpuequiv, body): gpuequiv.run(body, X).assert_equivalent()
"""


@pytest.fixture
def project(tmp_path, gpu):
    if gpu.arch != "sm90":
        pytest.skip("written for sm90")
    return Project(tmp_path / "project")


def run(project, source, needs, *flags):
    if importlib.util.find_spec(needs) is None:
        pytest.skip(f"needs {needs}")
    project.write("test_it.py", source)
    return project.pytest("--gpuequiv-devices=0", *flags)


@pytest.mark.parametrize(
    ("source", "needs"),
    [(TORCH, "torch"), (COMPILED, "torch"), (CUPY, "cupy"), (JAX, "jax")],
    ids=["torch", "torch.compile", "cupy", "jax"],
)
def test_healthy_code_raises_no_false_alarm(project, source, needs):
    result = run(project, source, needs, CARDS, "--gpuequiv-modes=native")
    assert {test["outcome"] for test in result.report["tests"]} == {"passed"}, result
    verdicts = {cell["verdict"] for test in result.report["tests"] for cell in test["calls"][0]["cells"]}
    assert verdicts <= {"identical", "close", "compiles", "untried", "unavailable"}, result
    assert all(test["calls"][0]["cells"][-1]["verdict"] != "unavailable" for test in result.report["tests"])


VIEWS = {
    "torch": """
        import torch
        gpu = torch.cuda.get_device_properties(0)
        facts = gpu.major * 10 + gpu.minor, gpu.multi_processor_count, gpu.shared_memory_per_block_optin
        assert torch.cuda.get_device_name() == gpu.name and torch.cuda.get_device_capability()[0] == gpu.major
    """,
    "triton": """
        import triton
        driver = triton.runtime.driver.active
        gpu = driver.utils.get_device_properties(0)
        facts = driver.get_current_target().arch, gpu["multiprocessor_count"], gpu["max_shared_mem"]
    """,
    "cupy": """
        import cupy
        gpu = cupy.cuda.Device()
        shared = cupy.cuda.runtime.getDeviceProperties(0)["sharedMemPerBlockOptin"]
        facts = int(gpu.compute_capability), gpu.attributes["MultiProcessorCount"], shared
    """,
    "numba": """
        import numpy
        numpy.row_stack = numpy.vstack  # numba-cuda still names it
        from numba import cuda
        gpu = cuda.get_current_device()
        major, minor = gpu.compute_capability
        facts = major * 10 + minor, gpu.MULTIPROCESSOR_COUNT, gpu.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN

        @cuda.jit
        def fill(x): x[0] = 7
        x = cuda.device_array(1)
        fill[1, 1](x)
        assert x.copy_to_host()[0] == 7
    """,
}
SEES = """
import importlib, pytest

@pytest.mark.gpuequiv(evidence="off", modes="native", stand_ins="a100,b200")
def test_sees(gpuequiv):
    runs = gpuequiv.run(lambda: importlib.import_module("view").facts)
    assert runs["sm90/native"][0] == 90
    assert (runs["sm90/as-a100"], runs["sm90/as-b200"]) == ((80, 108, 166912), (100, 148, 232448))
"""


@pytest.mark.parametrize("framework", VIEWS)
def test_the_users_code_sees_the_card_from_its_import_on(project, framework):
    project.write("view.py", VIEWS[framework])
    result = run(project, SEES, framework)
    assert result.outcome("test_sees") == "passed", result


CUPY_BUGS = """
import cupy, numpy as np, pytest

def launch(body, threads=32, shared=0):
    kernel = cupy.RawKernel('extern "C" __global__ void fill(int *x) {\\n%s\\n}' % body, "fill")
    if shared:
        kernel.max_dynamic_shared_size_bytes = shared
    cupy.arange(32, dtype="int32").get()  # leaves the right answer in the pool
    out = cupy.empty(32, "int32")
    kernel((1,), (threads,), (out,), shared_mem=shared)
    return out

FILL = "x[threadIdx.x] = threadIdx.x;"
CASES = {
    "instruction": ('asm volatile("griddepcontrol.wait;");' + FILL,),
    "branch": (FILL + "\\n#if __CUDA_ARCH__ < 900\\nx[threadIdx.x] += 1;\\n#endif",),
    "shared": (FILL, 32, 140 * 1024),
    "tail": (FILL, 16),
}

@pytest.mark.parametrize("case", CASES)
def test_bug(gpuequiv, case):
    gpuequiv.run(launch, *CASES[case]).assert_equivalent(expected=np.arange(32, dtype="int32"))
"""


def test_cupy_kernels_are_compiled_for_the_card_and_held_to_it(project):
    result = run(project, CUPY_BUGS, "cupy", "--gpuequiv-as=rtx4090", "--gpuequiv-modes=native")
    cells = {case: result.cells(f"test_bug[{case}]") for case in ("instruction", "branch", "shared", "tail")}
    verdicts = {case: [cell["verdict"] for cell in row.values()] for case, row in cells.items()}
    assert verdicts == {
        "instruction": ["identical", "error"],
        "branch": ["identical", "differs"],
        "shared": ["identical", "error"],
        "tail": ["differs", "differs"],
    }, result
    assert "does not compile for sm89" in cells["instruction"]["sm90/as-rtx4090"]["reason"]
    assert "101376" in cells["shared"]["sm90/as-rtx4090"]["reason"]
    assert "unwritten in 16 of 32" in cells["tail"]["sm90/native"]["reason"]


COMMANDS = """
import pytest

def run(gpuequiv, program, **options):
    runs = gpuequiv.run_command([program], outputs=["squares.csv"], **options)
    runs.assert_equivalent()
    return runs

def test_matching_ptx(gpuequiv): assert "source path 800" in run(gpuequiv, "./both")["sm90/as-a100"].log
def test_no_image(gpuequiv): run(gpuequiv, "./hopper")
def test_cubin_alone(gpuequiv): run(gpuequiv, "./cubins")
def test_build(gpuequiv):
    runs = run(gpuequiv, "${build}/squares", build=["nvcc", "${gencode}", "squares.cu", "-o", "${build}/squares"])
    assert "source path 800" in runs["sm90/as-a100"].log
"""


def test_a_program_runs_the_code_that_the_card_would_load(project):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    shutil.copy(ROOT / "tests/gpu/programs/squares.cu", project.path)
    builds = {
        "both": ["-gencode=arch=compute_80,code=[sm_80,compute_80]", "-gencode=arch=compute_90,code=sm_90"],
        "hopper": ["-arch=sm_90"],
        "cubins": [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 90)],
    }
    nvcc = [["nvcc", *flags, "squares.cu", "-o", name] for name, flags in builds.items()]
    for argv in nvcc:
        subprocess.check_call(argv, cwd=project.path)
    result = run(project, COMMANDS, "numpy", "--gpuequiv-as=a100", "--gpuequiv-modes=native")
    names = "test_matching_ptx", "test_no_image", "test_cubin_alone", "test_build"
    assert [result.outcome(name) for name in names] == ["passed", "failed", "passed", "passed"], result
    assert "has no image for sm80" in result.cells("test_no_image")["sm90/as-a100"]["reason"]
    assert result.verdicts("test_cubin_alone")["sm90/as-a100"] == "compiles"
    flags = "run", "--as", "a100", "--modes", "native", "--output", "squares.csv", "--"
    assert [project.gpuequiv(*flags, program).code for program in ("./both", "./hopper")] == [0, 1]


SWEEP = """
import pytest, torch, triton, triton.language as tl

CONFIGS = [triton.Config({"BLOCK": size}) for size in (32, 64, 128)]

@triton.autotune(CONFIGS, key=[])
@triton.jit
def first(source, target, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(target + at, tl.load(source + at))

@triton.autotune(CONFIGS, key=[])
@triton.jit
def second(source, target, BUG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(source + at)
    if BLOCK == 64 and BUG == "value":
        value += 1
    if BLOCK == 64 and BUG == "fault":
        target += 1 << 40
    tl.store(target + at, value)

def both(bug):
    x, grid = torch.arange(1024.0).cuda(), lambda meta: (1024 // meta["BLOCK"],)
    middle, out = torch.zeros_like(x), torch.empty_like(x)
    first[grid](x, middle)
    second[grid](middle, out, bug)
    return out

@pytest.mark.parametrize("bug", ["none", "value", "fault"])
def test_sweep(gpuequiv, bug): gpuequiv.run(both, bug).assert_equivalent(expected=torch.arange(1024.0))
"""


def test_a_sweep_names_the_kernel_and_the_config(project):
    result = run(project, SWEEP, "triton", "--gpuequiv-modes=configs")
    healthy, wrong, fault = (
        result.cells(f"test_sweep[{bug}]")["sm90/configs"] for bug in ("none", "value", "fault")
    )
    assert [cell["verdict"] for cell in (healthy, wrong, fault)] == ["identical", "differs", "error"], result
    assert "6 autotune configs in 3 runs" in healthy["evidence"]["summary"]
    for cell in (wrong, fault):
        assert all(word in cell["reason"] for word in ("second", "BLOCK=64")), cell["reason"]
        assert "first" not in cell["reason"]


SIBLINGS = """
import torch, triton, triton.language as tl

IS_ADA = torch.cuda.get_device_capability() == (8, 9)

@triton.jit
def double(x, out):
    at = tl.arange(0, 64)
    tl.store(out + at, 2 * tl.load(x + at))

def check():
    x = torch.randn(64, 64, device="cuda")
    out = torch.empty(64, device="cuda")
    double[(1,)](x @ x, out)
    torch.testing.assert_close(out, 2 * (x @ x)[0])

def test_asks_nothing(): check()

def test_asks_for_the_sms():
    check()
    assert torch.cuda.get_device_properties(0).multi_processor_count != 142
"""


def test_a_larger_card_of_one_arch_runs_only_once_it_could_differ(project):
    pytest.importorskip("triton")
    project.write("test_it.py", SIBLINGS)
    result = project.pytest("--gpuequiv-wrap", "--gpuequiv-modes=native", "--gpuequiv-as=l4,l40")
    _, small, large = result.cells("test_asks_nothing").values()
    assert large["verdict"] == small["verdict"] and "it was not run again" in large["reason"], result
    _, small, large = result.verdicts("test_asks_for_the_sms").values()
    assert small != "error" and large == "error", result
