"""Triton kernels, each of which has a latent fault when it is asked to."""

import triton
import triton.language as tl


@triton.jit
def double(source, out, count, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    if FAULT == "no mask":
        value = tl.load(source + index)
    elif FAULT == "before the start":
        before = tl.load(source + index - 1, inside, volatile=True)
        value = tl.maximum(tl.load(source + index, inside), tl.minimum(before, -1.0))
    else:
        value = tl.load(source + index, inside)
    if FAULT == "one too many":
        inside = index <= count
    tl.store(out + index, 2 * value, inside)


@triton.jit
def reverse_through_scratch(source, scratch, out, FAULTY: tl.constexpr, BLOCK: tl.constexpr):
    """Each warp reads what another has written, after some work that usually takes long enough."""
    index = tl.arange(0, BLOCK)
    value = tl.load(source + index)
    tl.store(scratch + index, value)
    for _ in range(200):
        value = tl.sin(value)
    if not FAULTY:
        tl.debug_barrier()
    tl.store(out + index, tl.load(scratch + BLOCK - 1 - index + (value > 2), volatile=True))


@triton.jit
def total(source, out, FAULTY: tl.constexpr, BLOCK: tl.constexpr):
    """The faulty kernel's first block clears the sum that the others add to."""
    if FAULTY and tl.program_id(0) == 0:
        tl.store(out, 0.0)
    value = tl.load(source + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    for _ in range(200):
        value = tl.sqrt(value * value)
    tl.atomic_add(out, tl.sum(value))
