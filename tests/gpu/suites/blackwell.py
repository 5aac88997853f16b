"""Kernels whose code for Blackwell has instructions that older GPUs lack."""

import cupy
import pytest
import torch
import triton
import triton.language as tl

from pytest_gpuequiv import current_target


def is_blackwell():
    return torch.cuda.get_device_capability() >= (10, 0)


@triton.jit
def softmax(source, target, ERROR: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(source + at) * 3 + 1
    powers = tl.exp(x - tl.max(x))
    tl.store(target + at, powers / tl.sum(powers) + tl.min(x) + ERROR)


@pytest.mark.parametrize("is_planted", [True, False], ids=["planted", "healthy"])
def test_plain_arithmetic(is_planted):
    x = torch.randn(8, 1024, device="cuda") - torch.arange(8, device="cuda")[:, None] * 2
    found = torch.empty_like(x)
    softmax[(8,)](x, found, int(is_planted and is_blackwell()))
    torch.testing.assert_close(found, (x * 3 + 1).softmax(1) + (x * 3 + 1).amin(1, keepdim=True))


@triton.jit
def apply(source, target, TEXT: tl.constexpr):
    at = tl.arange(0, 32)
    tl.store(
        target + at, tl.inline_asm_elementwise(TEXT, "=r,r", [tl.load(source + at)], tl.float32, False, 1)
    )


def applied(text, values):
    x = torch.tensor(values * (32 // len(values)), device="cuda")
    found = torch.empty_like(x)
    if not is_blackwell():
        pytest.skip("needs sm100")
    apply[(1,)](x, found, text, num_warps=1)
    return found[0].item()


def test_rewritten_instructions():
    if current_target().card and current_target().card.number >= 120:
        pytest.skip("redux on floats is sm100's alone")
    nan, values = float("nan"), [-7.0, 2.0, float("nan"), -1.0]
    expected = {"max": 2.0, "min": -7.0, "max.abs": 7.0, "min.abs": 1.0, "max.NaN": nan, "min.abs.NaN": nan}
    found = {options: applied(f"redux.sync.{options}.f32 $0, $1, -1;", values) for options in expected}
    assert str(found) == str(expected)
    assert str(applied("redux.sync.max.f32 $0, $1, -1;", [nan])) == "nan"
    packed = "{ .reg .b64 a; .reg .b32 b; mov.b64 a, {$1, $1}; fma.rn.f32x2 a, a, a, a; mov.b64 {b, $0}, a; }"
    assert applied(packed, values) == 42


def test_its_own_instruction():
    text = "{ .reg .b16 a; cvt.rp.satfinite.ue8m0x2.f32 a, $1, $1; mov.b32 $0, {a, a}; }"
    assert applied(text, [1.0]) > 0


@pytest.mark.parametrize("is_planted", [True, False], ids=["planted", "healthy"])
def test_cupy(is_planted):
    body = f"x[0] = __CUDA_ARCH__ >= 1000 && {int(is_planted)};"
    x = cupy.ones(1, "int32")
    cupy.RawKernel(f'extern "C" __global__ void clear(int *x) {{ {body} }}', "clear")((1,), (1,), (x,))
    assert x.item() == 0


@pytest.mark.parametrize("columns", [1024, 64], ids=["planted", "healthy"])
def test_gluon(columns):
    gluon = pytest.importorskip("gluon_kernel", exc_type=ImportError)
    if torch.cuda.get_device_capability()[0] != 10:
        pytest.skip("needs tensor memory")
    x = torch.ones(128, columns, device="cuda")
    gluon.through_tensor_memory[(1,)](x, columns)
    assert (x == 2).all()
