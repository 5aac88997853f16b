"""The mode `races` fails each planted race and says of what kind it is. Code that relies on legal orders passes."""

import shutil

import pytest

HOPPER = """
import torch, triton, triton.language as tl

triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))

@triton.jit
def matmul(a, b, c, depth, SPECIALISED: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [512, depth], [depth, 1], [128, 64])
    b = tl.make_tensor_descriptor(b, [512, depth], [depth, 1], [128, 64])
    c = tl.make_tensor_descriptor(c, [512, 512], [512, 1], [128, 128])
    row, col = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for step in tl.range(tl.cdiv(depth, 64), warp_specialize=SPECIALISED):
        total = tl.dot(a.load([row, step * 64]), b.load([col, step * 64]).T, total)
    c.store([row, col], total.to(tl.float16))

def multiply(specialised, **options):
    a, b, c = torch.randint(-1, 2, (3, 512, 512), device="cuda").half()
    kernel = matmul[4, 4](a, b, c, 512, specialised, **options)
    assert torch.equal(c, a @ b.T)
    return kernel.asm["ptx"]

def test_warp_specialisation(): assert "setmaxnreg" in multiply(True)
def test_clusters(): assert "reqnctapercluster 2" in multiply(False, num_ctas=2)
def test_compiled(): assert torch.compile(lambda x: x * 2 + 1)(torch.ones(9, device="cuda")).eq(3).all()
"""


def assert_finds(result, expected, gpu):
    failed = {
        test["id"].rpartition("::")[2] for test in result.report["tests"] if test["outcome"] != "passed"
    }
    assert failed == set(expected), result
    for name, words in expected.items():
        assert words in result.cells(name)[f"{gpu.arch}/races"]["reason"], result


def test_triton_and_streams(latent_faults, gpu):
    pytest.importorskip("triton")
    chosen = "-k", "warps or blocks or streams"
    result = latent_faults.pytest(
        "latent_faults/test_pytorch.py", *chosen, "--gpuequiv-wrap", "--gpuequiv-modes=races"
    )
    expected = {
        "test_warps[faulty]": "reverse_through_scratch has a race between warps",
        "test_blocks[faulty]": "total has a race between blocks",
        "test_streams[faulty]": "has a race between streams",
        "test_streams_with_a_copy[faulty]": "a copy has a race between streams",
        "test_streams_that_share_a_buffer[faulty]": "has a race between streams",
    }
    assert_finds(result, expected, gpu)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs nvcc")
def test_command(latent_faults, gpu):
    result = latent_faults.pytest(
        "latent_faults/test_cuda.py", "-k", "not end and not slack", "--gpuequiv-modes=races"
    )
    expected = {
        "test_program[reverse faulty]": "reverse has a race between warps",
        "test_program[padded_sum faulty]": "padded_sum reads shared memory that it has not written",
    }
    assert_finds(result, expected, gpu)


def test_hoppers_schedules_and_compiled_code_are_delayed_and_pass(project, gpu):
    pytest.importorskip("triton", "3.6")
    if gpu.arch != "sm90":
        pytest.skip("it needs an sm90")
    project.write("test_it.py", HOPPER)
    result = project.pytest("--gpuequiv-wrap", "--gpuequiv-modes=races")
    assert result.code == 0, result
    for name in ("test_warp_specialisation", "test_clusters", "test_compiled"):
        cell = result.cells(name)["sm90/races"]
        assert cell["verdict"] == "passed" and "not delayed" not in cell["reason"], result
