"""Modes and evidence, on the mock driver. tests/gpu holds the same cases for real hardware."""

import pytest

H100 = "90:Mock H100"

TESTS = """
import ctypes, os, sys
import mock_gpu, pytest
from mock_gpu import launch

def judge(gpuequiv, function, **options):
    gpuequiv.using(**options).run(function).assert_each(lambda output: None)

def command(gpuequiv, *arguments, **options):
    gpuequiv.using(**options).run_command([sys.executable, mock_gpu.__file__, *arguments], require="done")

def test_healthy(gpuequiv): judge(gpuequiv, lambda: [launch(name="a"), launch(name="a"), launch(name="b")])
def test_no_ptx(gpuequiv): judge(gpuequiv, lambda: launch("FAT sm90"))
def test_no_ptx_named(gpuequiv): judge(gpuequiv, lambda: launch("FAT sm90"), modes="native,ptx")
def test_swallowed(gpuequiv): judge(gpuequiv, lambda: [launch(), launch("FAT sm90", check=False)])
def test_ptx_only(gpuequiv): judge(gpuequiv, lambda: launch("FAT ptx80"), modes="ptx,native")
def test_wrong_arch(gpuequiv): judge(gpuequiv, lambda: launch("FAT sm86", check=False))
def test_cubin(gpuequiv): judge(gpuequiv, lambda: launch(mock_gpu.CUBIN))
def test_only_default_suits(gpuequiv): judge(gpuequiv, lambda: [launch("FAT sm90"), launch("FAT ptx80")])
def test_cpu_fallback(gpuequiv): judge(gpuequiv, lambda: 1)
def test_opens_gpu_then_falls_back(gpuequiv): judge(gpuequiv, lambda: bool(mock_gpu.cuda()))
def test_evidence_off(gpuequiv): judge(gpuequiv, lambda: 1, evidence="off")
def test_our_kernel_does_not_count(gpuequiv): judge(gpuequiv, lambda: launch(name="gpuequiv_compare"))
def test_copies_only(gpuequiv): judge(gpuequiv, mock_gpu.copy_back)
def test_copies_only_strict(gpuequiv): judge(gpuequiv, mock_gpu.copy_back, evidence="strict")
def test_fault(gpuequiv): judge(gpuequiv, mock_gpu.fault)
def test_after_fault(gpuequiv): judge(gpuequiv, launch)
def test_older_ptx_needs_a_build(gpuequiv): judge(gpuequiv, launch, modes="native,ptx80,ptx100")

def test_unavailable_keeps_its_worker(gpuequiv):
    def pid(): return launch() and os.getpid()
    before = dict(gpuequiv.run(pid))
    judge(gpuequiv, lambda: launch("FAT sm90"))
    assert dict(gpuequiv.run(pid)) == before

def test_profiler(gpuequiv):
    def profile():
        callback = ctypes.CFUNCTYPE(None)(lambda: None)
        handle, cupti = ctypes.c_void_p(), ctypes.CDLL(os.environ["GPUEQUIV_CUPTI"])
        assert ctypes.CDLL(None).cuptiSubscribe(ctypes.byref(handle), callback, None) == 0
        launch()
        cupti.cuptiUnsubscribe(handle)
    judge(gpuequiv, profile)
    judge(gpuequiv, launch)

def test_command(gpuequiv): command(gpuequiv)
def test_command_ignores_its_error(gpuequiv): command(gpuequiv, "FAT sm86", "--unchecked")
def test_command_never_starts_cuda(gpuequiv): gpuequiv.run_command(["echo", "done"], require="done")
"""


@pytest.fixture(scope="module")
def result(suite, mock_gpus):
    # What is inherited must not leak into a mode.
    return suite(TESTS, env={**mock_gpus(H100), "CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_JIT": "1"})


@pytest.mark.parametrize(
    ("name", "outcome", "verdicts", "reason"),
    [
        ("healthy", "passed", "close close", ""),
        ("no_ptx", "passed", "close unavailable", "209"),
        ("no_ptx_named", "failed", "close error", "-gencode=arch=compute_90,code=compute_90"),
        ("swallowed", "passed", "close unavailable", "carried on without it"),
        ("ptx_only", "failed", "close error", "223"),
        ("wrong_arch", "failed", "unavailable unavailable error", 'TORCH_CUDA_ARCH_LIST="9.0"'),
        ("cubin", "passed", "close unavailable", "nothing was JIT-compiled"),
        ("only_default_suits", "passed", "unavailable unavailable close", ""),
        ("cpu_fallback", "failed", "error error", "never used its GPU"),
        ("opens_gpu_then_falls_back", "failed", "error error", "never used its GPU"),
        ("evidence_off", "passed", "close close", ""),
        ("our_kernel_does_not_count", "failed", "error error", "never used its GPU"),
        ("copies_only", "passed", "close unavailable", "launched no kernel"),
        ("copies_only_strict", "failed", "error unavailable", ""),
        ("fault", "failed", "error error", "the GPU faulted"),
        ("after_fault", "passed", "close close", ""),
        ("older_ptx_needs_a_build", "failed", "close error unavailable", "newer than this GPU"),
        ("unavailable_keeps_its_worker", "passed", "unchecked unchecked", "read by the test"),
        ("command", "passed", "close close", ""),
        ("command_ignores_its_error", "failed", "unavailable unavailable error", "carried on without it"),
        ("command_never_starts_cuda", "failed", "error error", "never used its GPU"),
    ],
)
def test_verdicts(result, name, outcome, verdicts, reason):
    cells = list(result.cells(f"test_{name}").values())
    assert [cell["verdict"] for cell in cells] == verdicts.split(), cells
    assert reason in cells[-1]["reason"]
    assert result.outcome(f"test_{name}") == outcome


def test_launches_are_counted_and_named_for_each_call(result):
    native, jit = (cell["evidence"] for cell in result.cells("test_healthy").values())
    assert (native["launches"], native["kernels"], native["jit"]) == (3, ["a", "b"], False)
    assert (jit["launches"], jit["jit"]) == (3, True)


def test_the_probe_steps_aside_for_a_profiler_and_is_back_for_the_next_call(result):
    assert result.outcome("test_profiler") == "passed", result
    during, after = (result.cells("test_profiler", call)["sm90/native"]["evidence"] for call in (0, 1))
    assert (during["activity"], during["launches"], after["launches"]) == ("context", None, 1)


def test_without_the_probe_the_drivers_log_and_the_context_still_tell(suite, mock_gpus):
    env = {**mock_gpus(H100), "CUDA_INJECTION64_PATH": "/another/tool.so"}
    result = suite(TESTS, "-k", "cpu_fallback or healthy or swallowed or never_starts", env=env)
    assert result.verdicts("test_swallowed")["sm90/ptx"] == "unavailable"
    assert result.cells("test_healthy")["sm90/ptx"]["evidence"]["activity"] == "context"
    assert result.cells("test_command_never_starts_cuda")["sm90/ptx"]["evidence"]["activity"] == "unknown"
    cold = suite(TESTS, "-k", "test_cpu_fallback or test_cubin", env=env)
    assert cold.verdicts("test_cubin")["sm90/ptx"] == "unavailable"
    assert suite(TESTS, "-k", "test_cpu_fallback", env=env).code == 1
    strict = suite(TESTS, "-k", "healthy", "--gpuequiv-evidence=strict", env=env)
    assert strict.code == 1 and "another tool holds CUDA_INJECTION64_PATH" in strict.out
