"""torch.compile: the user's Triton kernel in a graph, Inductor's own kernels, and flex attention."""

import pytest
import torch
import torch._inductor.compile_fx  # slow, and every target collects at the same time
import triton
import triton.language as tl
from torch.nn.attention.flex_attention import flex_attention


@triton.jit
def wide_matmul(a, b, c, DEPTH: tl.constexpr):
    rows, columns, depth = tl.arange(0, 128)[:, None], tl.arange(0, 256)[None, :], tl.arange(0, 64)
    total = tl.zeros((128, 256), tl.float32)
    for start in range(0, DEPTH, 64):
        at = start + depth
        total += tl.dot(tl.load(a + rows * DEPTH + at[None, :]), tl.load(b + at[:, None] * 256 + columns))
    tl.store(c + rows * 256 + columns, total)


def draw(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.half)


@pytest.mark.parametrize("stages", [4, 2], ids=["planted", "healthy"])
def test_own_kernel(stages):
    @torch.compile(fullgraph=True, dynamic=False)
    def matmul(a, b):
        c = torch.empty(128, 256, device="cuda")
        wide_matmul[(1,)](a, b, c, 512, num_stages=stages, num_warps=8)
        return c

    a, b = draw(128, 512), draw(512, 256)
    torch.testing.assert_close(matmul(a, b), a.float() @ b.float(), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("looks", [False, True], ids=["planted", "healthy"])
def test_float8(looks):
    @torch.compile(fullgraph=True)
    def narrow(x):
        gpu = torch.cuda.get_device_properties(0)
        lacks_float8 = looks and (gpu.major, gpu.minor) < (8, 9)
        return (x * 2).to(torch.half if lacks_float8 else torch.float8_e4m3fn)

    x = torch.linspace(-4, 4, 1024, device="cuda")
    assert (narrow(x).float() - 2 * x).abs().max().item() < 0.51


@pytest.mark.parametrize(
    "options", [{"BLOCK_M": 128, "BLOCK_N": 128, "num_stages": 3}, {}], ids=["planted", "healthy"]
)
def test_flex_attention(options):
    q, k, v = (draw(1, 2, 256, 128) for _ in range(3))
    found = torch.compile(flex_attention)(q, k, v, kernel_options=options)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    torch.testing.assert_close(found.float(), expected, rtol=1e-2, atol=1e-2)
