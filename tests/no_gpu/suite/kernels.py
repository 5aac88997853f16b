import torch
import triton
import triton.language as tl
from triton.language import exp
from triton.language.extra.libdevice import rsqrt

NAME = torch.cuda.get_device_name(0)  # as it is imported, in the user's own pytest too


@triton.jit
def add_kernel(source, target, amount, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at) + amount)


def add(x, amount=1.0, block=16):
    assert x.is_cuda
    out = torch.empty_like(x, device=x.device)
    add_kernel[(x.numel() // block,)](x, out, amount, block)
    return out


def too_large():
    """More blocks than the interpreter's budget has time for."""
    return torch.ones(16 * 100_000, device="cuda")


@triton.jit
def later_kernel(target):
    tl.store(target, 1.0)


@triton.jit
def softmax_of(x):
    return exp(x) / exp(x).sum(0)


@triton.jit
def mixed_kernel(source, target, steps, negates):
    at = tl.arange(0, 16)
    total = tl.zeros((16,), tl.float32)
    for _ in range(steps):
        total += softmax_of(tl.load(source + at)) * rsqrt(total * 0 + 4)
    tl.store(target + at, tl.where(negates, -total, total))


@triton.jit
def product_kernel(a, b, c):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    left = tl.load(a + at)
    tl.store(c + at, tl.dot(left + left, tl.load(b + at)).to(tl.bfloat16))


@triton.jit
def between_kernel(target):
    at = tl.arange(0, 16)
    for step in range(2):
        tl.store(target + at, max(at, 5) + step.to(tl.float32), at > 3 and not at > 7)


@triton.jit
def assembly_kernel(target):
    tl.store(target, tl.inline_asm_elementwise("mov.u32 $0, 1;", "=r", [], tl.int32, True, 1))


@triton.jit
def spin_kernel(flag):
    while tl.atomic_add(flag, 0) == 0:
        pass


@triton.jit
def stray_kernel(target, offset):
    tl.store(target + offset, 1.0)


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (64, 4)], key=[])
@triton.jit
def tuned_kernel(target):
    tl.atomic_add(target, 1.0)


@triton.jit
def declared_kernel(floats, integers, scale: tl.float64, count: tl.int64):
    tl.store(floats, scale)
    tl.store(integers, count * count)


@triton.jit
def asserting_kernel(target, size):
    tl.device_assert(size > 4, "too small")
    tl.store(target, 1.0)


@triton.jit
def descriptor_kernel(target):
    tl.make_tensor_descriptor(target, [16, 16], [16, 1], [16, 16]).store(
        [0, 0], tl.zeros((16, 16), tl.float32)
    )
