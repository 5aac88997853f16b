"""The mode `bounds` fails each planted stray access and says where it is. Right code passes."""

import re
import shutil

import pytest

WRAP = "--gpuequiv-wrap", "--gpuequiv-modes=bounds"
PYTORCH = """
import platform, pytest, torch

def test_operators_at_odd_sizes():
    for size in (1, 17, 1001):
        a, b = torch.randn(size, size + 2, device="cuda"), torch.randn(size + 2, 7, device="cuda")
        (a.half() @ b.half()).sort(), a.cumsum(1), a.topk(1), a[a > 0].unique()
        torch.testing.assert_close((a @ b).cpu(), a.cpu() @ b.cpu(), atol=1e-3, rtol=0)

def test_statistics():
    before = torch.cuda.memory_allocated()
    x = torch.ones(1000, device="cuda")
    assert torch.cuda.memory_allocated() == before + 4096
    del x
    assert torch.cuda.memory_allocated() == before

@pytest.mark.skipif(platform.machine() != "x86_64", reason="it calls C++ as x86 does")
def test_an_extensions_raw_block():
    from ctypes import CDLL, CFUNCTYPE, POINTER, c_size_t, c_void_p
    torch.ones(1, device="cuda")
    allocator = c_void_p.in_dll(CDLL("libc10_cuda.so"), "_ZN3c104cuda20CUDACachingAllocator9allocatorE")
    table, block = POINTER(c_void_p).from_address(allocator.value), (c_void_p * 4)()
    before = torch.cuda.memory_allocated()
    CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)(table[2])(block, allocator, 100)  # raw_allocate
    CFUNCTYPE(None, c_void_p)(CFUNCTYPE(c_void_p, c_void_p)(table[4])(allocator))(block[0])  # raw_deallocate
    assert torch.cuda.memory_allocated() == before

def test_graph():
    x, graph = torch.ones(33, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = 2 * x + 1
    x.fill_(2), graph.replay()
    assert (y == 5).all()

def test_record_stream():
    side, outputs = torch.cuda.Stream(), []
    for number in range(300):
        x = torch.full((1001,), number, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(100_000)
            outputs.append(x + 1)
        x.record_stream(side)
    torch.cuda.synchronize()
    assert torch.stack(outputs).eq(torch.arange(1, 301, device="cuda")[:, None]).all()

def test_many_small_tensors():
    tensors = [torch.empty(5, device="cuda") for _ in range(100_000)]
    assert tensors[-1].fill_(1).sum() == 5
"""


def reasons(result):
    """Of each test that did not pass."""
    failed = [
        test["id"].rpartition("::")[2] for test in result.report["tests"] if test["outcome"] != "passed"
    ]
    return {name: " ".join(cell["reason"] for cell in result.cells(name).values()) for name in failed}


def test_pytorch_keeps_working(latent_faults, gpu):
    pytest.importorskip("torch")
    latent_faults.write("test_it.py", PYTORCH)
    result = latent_faults.pytest("test_it.py", *WRAP)
    assert result.code == 0, result
    assert "had only canaries" in result.cells("test_many_small_tensors")[f"{gpu.arch}/bounds"]["reason"]


def test_triton(latent_faults):
    pytest.importorskip("triton")
    result = latent_faults.pytest("latent_faults/test_pytorch.py", "-k", "bounds or free", *WRAP)
    expected = {
        "bounds[no mask-faulty]": r"reads past the end of its argument source \(float32, 1001\): at byte 4,0",
        "bounds[before the start-faulty]": r"reads before the start of its argument source .*: at byte -4 ",
        "bounds[one too many-faulty]": r"writes past the end of its argument out .*: at byte 4,004 ",
        "use_after_free[faulty]": r"reads the freed memory of its argument 1",
    }
    found = reasons(result)
    assert set(found) == {f"test_{name}" for name in expected}, result
    for name, words in expected.items():
        pattern = rf"double \(triton_ops.py:\d+\) {words}.* allocated in test_pytorch.py:\d+"
        assert re.search(pattern, found[f"test_{name}"]), result


@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs nvcc")
def test_command(latent_faults):
    result = latent_faults.pytest(
        "latent_faults/test_cuda.py", "-k", "end or slack", "--gpuequiv-modes=bounds"
    )
    found = reasons(result)
    faulty = "past_the_end", "into_the_slack", "slack_and_reset"
    assert set(found) == {f"test_program[{name} faulty]" for name in faulty}, result
    assert re.search(r"past_the_end \(faults.cu:\d+\) reads past the end of its argument 1", result.out), (
        result
    )
    assert re.search(r"into_the_slack \(faults.cu:\d+\) writes past .* at byte 3,996 ", result.out), result
