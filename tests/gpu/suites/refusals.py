"""Operators that PyTorch refuses on some cards. Each healthy twin first asks which card this is."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

twins = pytest.mark.parametrize("looks", [False, True], ids=["planted", "healthy"])


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, device="cuda").to(dtype)


def is_before(*capability):
    return torch.cuda.get_device_capability() < capability


@twins
def test_scaled_mm(looks):
    a = ones(128, 128, dtype=torch.float8_e4m3fn)
    if looks and is_before(8, 9):
        found = a.float() @ a.float()
    else:
        found = torch._scaled_mm(a, a.t(), ones(), ones(), out_dtype=torch.float32)
    assert (found == 128).all()


@twins
def test_wider_output(looks):
    a = ones(128, 128, dtype=torch.bfloat16)
    found = (a @ a).float() if looks and is_before(8, 0) else torch.mm(a, a, out_dtype=torch.float32)
    assert (found == 128).all()


@twins
def test_flash_attention(looks):
    q = ones(1, 2, 128, 64, dtype=torch.half).requires_grad_()
    others = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH] if looks else []
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, *others]):
        found = torch.nn.functional.scaled_dot_product_attention(q, q, q)
    found.sum().backward()
    assert (found == 1).all()


def test_blackwell_only():
    if is_before(10, 0):
        pytest.skip("needs sm100")
    a = ones(128, 128, dtype=torch.float8_e4m3fn)
    scales = torch.full((512,), 127, device="cuda", dtype=torch.uint8).view(torch.float8_e8m0fnu)
    assert (torch._scaled_mm(a, a.t(), scales, scales, out_dtype=torch.bfloat16) == 128).all()


def test_mxfp4():
    if is_before(10, 0) or not hasattr(torch.nn.functional, "scaled_mm"):
        pytest.skip("needs sm100")
    functional = torch.nn.functional
    a = torch.zeros(128, 64, device="cuda", dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    scales = torch.full((512,), 127, device="cuda", dtype=torch.uint8).view(torch.float8_e8m0fnu)
    scaled, swizzle = (scales, functional.ScalingType.BlockWise1x32), functional.SwizzleType.SWIZZLE_32_4_4
    assert not functional.scaled_mm(a, a.t(), *scaled, *scaled, swizzle, swizzle).any()
