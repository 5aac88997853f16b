"""PyTorch, Triton, CuPy and JAX in workers, with `ptx` reported truthfully."""

import importlib.util

import pytest

from tests.support import Project

TORCH = """
import ctypes, numpy as np, pytest, torch, triton, triton.language as tl
from pytest_gpuequiv import assert_aggregate_close, assert_exact
from pytest_gpuequiv.hardware import driver, selftest

X = torch.rand(64, 64, generator=torch.Generator().manual_seed(0))

@triton.jit
def double_kernel(source, target, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, 2 * tl.load(source + at))

def double(x):
    x = x.cuda()
    out = torch.empty_like(x)
    double_kernel[(1,)](x, out, BLOCK=x.numel())
    return out

def test_add(gpuequiv): gpuequiv.run(lambda x: x.cuda() + x.cuda(), X).assert_equivalent(expected=X + X)

@pytest.mark.parametrize("turn", [1, 2])
def test_matmul(gpuequiv, turn): gpuequiv.run(lambda x: x.cuda() @ x.cuda(), X).assert_equivalent(expected=X @ X)

@pytest.mark.parametrize("x", [X * 1j, X], ids=["complex", "real"])
def test_fft(gpuequiv, x):
    gpuequiv.run(lambda x: torch.fft.fft(x.cuda()), x).assert_equivalent(expected=torch.fft.fft(x))

def test_triton(gpuequiv): gpuequiv.run(double, X).assert_equivalent(expected=2 * X)
def test_convolution(gpuequiv):
    def body(x): return torch.conv2d(x.cuda().double(), x[..., :3, :3].cuda().double())
    image = X[None, None]
    gpuequiv.run(body, image).assert_equivalent(expected=torch.conv2d(image.double(), image[..., :3, :3].double()))

def test_on_the_cpu(gpuequiv): gpuequiv.run(lambda x: x + x, X).assert_equivalent(expected=X + X)

@pytest.mark.gpuequiv(modes="ptx", evidence="strict")
def test_own_ptx(gpuequiv):
    def body():
        out = torch.empty(2, 1, dtype=torch.int32, device="cuda")
        driver.Module(selftest.PTX).launch("selftest", [1], [1], ctypes.c_uint64(out.data_ptr()))
        return out.expand(2, 3)[:1]  # strided, so `.cpu()` would launch one of PyTorch's kernels
    gpuequiv.run(body).assert_equivalent(expected=[[42, 42, 42]])

def test_device_argument(gpuequiv):
    x = X.bfloat16().cuda()[::2, 1:].t()
    def body(y):
        assert y.is_cuda and y.stride() == (1, 128)
        return {"view": y, "sum": y + y}
    runs = gpuequiv.run(body, x)
    runs.assert_equivalent(assert_exact, expected={"view": x.cpu(), "sum": (x + x).cpu()})
    assert all(out["view"].dtype == torch.bfloat16 and not out["view"].is_cuda for out in runs.values())

def test_check_in_worker(gpuequiv): gpuequiv.run(lambda x: assert_aggregate_close(x.cuda() * 3, (x * 3).cuda()), X)

@pytest.mark.gpuequiv(modes="native")
def test_profiler(gpuequiv):
    def body(x):
        x = x.cuda()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            x + x
            torch.cuda.synchronize()
        return [event.name for event in profile.events()]
    (names,) = gpuequiv.run(body, X).values()
    assert any("elementwise_kernel" in name for name in names), names

@pytest.mark.gpuequiv(modes="native", repeats=2)
def test_random(gpuequiv): gpuequiv.run(lambda: torch.rand(8, device="cuda")).assert_repeatable()

@pytest.mark.gpuequiv(modes="native")
def test_memory_is_returned(gpuequiv):
    assert all(gpuequiv.run(lambda: float(torch.ones(1 << 30, device="cuda").sum())).values())
    (held,) = gpuequiv.run(lambda: torch.cuda.memory_reserved() + int(torch.zeros(1, device="cuda"))).values()
    assert held <= 64 << 20

@pytest.mark.gpuequiv(modes="native")
def test_fault(gpuequiv):
    def body():
        torch.zeros(4, device="cuda")[torch.tensor([99], device="cuda")]  # returns before the kernel asserts
    gpuequiv.run(body)

def test_after_fault(gpuequiv): gpuequiv.run(double, X).assert_equivalent(expected=2 * X)
"""

CUPY = """
import cupy, numpy as np, pytest

KERNEL = cupy.RawKernel('extern "C" __global__ void fill(int *x) { x[threadIdx.x] = threadIdx.x; }', "fill")

def total(): return cupy.arange(9.).sum()

def fill():
    x = cupy.empty(32, "int32")
    KERNEL((1,), (32,), (x,))
    return x

@pytest.mark.parametrize("turn", [1, 2])
def test_sum(gpuequiv, turn): gpuequiv.run(total).assert_equivalent(expected=36.0)

@pytest.mark.gpuequiv(modes="native,ptx")
def test_sum_with_ptx_required(gpuequiv): gpuequiv.run(total).assert_equivalent(expected=36.0)

def test_raw_kernel(gpuequiv): gpuequiv.run(fill).assert_equivalent(expected=np.arange(32, dtype="int32"))

@pytest.mark.gpuequiv(env={"CUPY_COMPILE_WITH_PTX": 1, "CUPY_CACHE_IN_MEMORY": 1})
def test_through_ptx(gpuequiv): gpuequiv.run(fill).assert_equivalent(expected=np.arange(32, dtype="int32"))

def test_cupy_argument(gpuequiv):
    x = cupy.asarray(np.arange(12.).reshape(3, 4))[:, ::2]
    def body(y):
        assert isinstance(y, cupy.ndarray) and y.strides == (32, 16)
        return y * 2
    gpuequiv.run(body, x).assert_equivalent(expected=x.get() * 2)
"""

JAX = """
import jax, jax.numpy as jnp, numpy as np, pytest

X = np.linspace(0, 1, 4096, dtype="float32")

@jax.jit
def triple(x): return x * 3

def test_multiply(gpuequiv): gpuequiv.run(triple, X).assert_equivalent(expected=X * 3)

@pytest.mark.parametrize("turn", [1, 2])
def test_multiply_then_sum(gpuequiv, turn):
    gpuequiv.run(lambda x: (jnp.asarray(x) * 3).sum(), X).assert_equivalent(expected=(X * 3).sum())

@pytest.mark.gpuequiv(modes="native,ptx")
def test_top_k(gpuequiv): gpuequiv.run(lambda x: jax.lax.top_k(jnp.asarray(x), 5), X).assert_equivalent()

def test_jax_argument(gpuequiv):
    def body(x):
        assert x.device.platform == "gpu" and x.dtype == jnp.bfloat16
        return x + x
    x = X.astype(jnp.bfloat16)
    gpuequiv.run(body, jax.device_put(x)).assert_equivalent(expected=x + x)
"""


def run_suite(tmp_path_factory, source, *modules):
    for module in modules:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"needs {module}")
    project = Project(tmp_path_factory.mktemp(modules[0]))
    project.write("test_it.py", source)
    return project.pytest("--gpuequiv-devices=0")


@pytest.fixture(scope="module")
def torch_run(tmp_path_factory):
    return run_suite(tmp_path_factory, TORCH, "torch", "triton")


@pytest.fixture(scope="module")
def cupy_run(tmp_path_factory):
    return run_suite(tmp_path_factory, CUPY, "cupy")


@pytest.fixture(scope="module")
def jax_run(tmp_path_factory):
    return run_suite(tmp_path_factory, JAX, "jax")


def assert_native_only(result, name, labels, reason=""):
    assert result.outcome(name) == "passed", result
    native, jit = (result.cells(name)[label] for label in labels)
    assert native["evidence"]["activity"] == "launched"
    assert jit["verdict"] == "unavailable" and reason in jit["reason"], jit
    assert "-gencode" not in jit["reason"]


def assert_own_code_compiled(result, name, labels, kernel):
    assert result.outcome(name) == "passed", result
    jit = result.cells(name)[labels[1]]
    assert jit["verdict"] == "identical" and jit["evidence"]["jit"], jit
    assert [note["subject"] for note in jit["evidence"]["notes"] if note["kind"] == "jit"] == [kernel]


@pytest.mark.parametrize(
    "name",
    [
        "test_add",
        "test_convolution",
        "test_matmul[1]",
        "test_matmul[2]",
        "test_device_argument",
        "test_check_in_worker",
    ],
)
def test_pytorch_has_no_ptx_for_this_gpu(torch_run, labels, name):
    assert_native_only(torch_run, name, labels, "209")


@pytest.mark.parametrize("name", ["test_triton", "test_after_fault"])
def test_triton_kernels_are_jit_compiled(torch_run, labels, name):
    assert_own_code_compiled(torch_run, name, labels, "double_kernel")


def test_cufft_may_try_jit_and_do_without(torch_run, labels):
    assert_native_only(torch_run, "test_fft[complex]", labels)


def test_where_cufft_cannot_do_without_jit_the_mode_default_runs(torch_run):
    assert torch_run.outcome("test_fft[real]") == "passed", torch_run
    assert not any("-gencode" in cell["reason"] for cell in torch_run.cells("test_fft[real]").values())


@pytest.mark.parametrize("name", ["test_profiler", "test_random", "test_memory_is_returned", "test_own_ptx"])
def test_pytorch_works_as_usual_in_a_worker(torch_run, name):
    assert torch_run.outcome(name) == "passed", torch_run


def test_a_function_that_stays_on_the_cpu_is_an_error(torch_run):
    assert set(torch_run.verdicts("test_on_the_cpu").values()) == {"error"}
    assert all("never used its GPU" in cell["reason"] for cell in torch_run.cells("test_on_the_cpu").values())


def test_a_late_fault_belongs_to_its_call(torch_run, labels):
    assert "the GPU faulted" in torch_run.cells("test_fault")[labels[0]]["reason"], torch_run


@pytest.mark.parametrize("turn", [1, 2])
def test_cupys_silent_zero_never_counts(cupy_run, labels, turn):
    assert_native_only(cupy_run, f"test_sum[{turn}]", labels, "209")


def test_cupys_silent_zero_is_an_error_where_ptx_is_required(cupy_run, labels):
    cell = cupy_run.cells("test_sum_with_ptx_required")[labels[1]]
    assert cell["verdict"] == "error" and "209" in cell["reason"], cupy_run


def test_cupy_hands_the_driver_cubins_of_its_own_kernels(cupy_run, labels):
    assert_native_only(cupy_run, "test_cupy_argument", labels, "nothing was JIT-compiled")


def test_the_users_cupy_kernels_are_jit_compiled(cupy_run, labels):
    assert_own_code_compiled(cupy_run, "test_raw_kernel", labels, "fill")


def test_cupy_can_go_through_ptx(cupy_run):
    verdicts = cupy_run.verdicts("test_through_ptx")
    by_mode = {label.partition("/")[2]: verdict for label, verdict in verdicts.items()}
    assert by_mode == {"native": "unavailable", "ptx": "identical", "default": "identical"}, cupy_run


@pytest.mark.parametrize(
    "name", ["test_multiply", "test_multiply_then_sum[1]", "test_multiply_then_sum[2]", "test_jax_argument"]
)
def test_jax_raises_no_false_alarm(jax_run, labels, name):
    assert_native_only(jax_run, name, labels)


def test_a_graph_of_cubins_is_no_sign_of_jit(jax_run, labels):
    cell = jax_run.cells("test_top_k")[labels[1]]
    assert cell["verdict"] == "error" and "nothing was JIT-compiled" in cell["reason"], jax_run
