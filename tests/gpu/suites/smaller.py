"""Code that counts on this GPU's SMs or memory."""

import cupy
import pytest
import torch
import triton
import triton.language as tl

twins = pytest.mark.parametrize("is_planted", [True, False], ids=["planted", "healthy"])
COOPERATIVE = cupy.RawKernel('extern "C" __global__ void meet() {}', "meet", enable_cooperative_groups=True)


@triton.jit
def wait_for_all(arrived):
    tl.atomic_add(arrived, 1)
    now = tl.extra.cuda.globaltimer()
    end = now + 15_000_000_000
    while tl.atomic_add(arrived, 0) < tl.num_programs(0) and now < end:
        now = tl.extra.cuda.globaltimer()


def sms():
    return torch.cuda.get_device_properties(0).multi_processor_count


@twins
def test_all_blocks_resident(is_planted):
    arrived, blocks = torch.zeros(1, device="cuda", dtype=torch.int32), 132 if is_planted else sms()
    wait_for_all[(blocks,)](arrived, num_warps=32)
    assert arrived.item() == blocks


def test_two_blocks_on_each_sm():
    arrived = torch.zeros(1, device="cuda", dtype=torch.int32)
    wait_for_all[(2 * sms(),)](arrived, num_warps=32)
    assert arrived.item() == 2 * sms()


def test_blocks_that_take_turns():
    x = cupy.zeros(132 * 1024, "int32")
    source = 'extern "C" __global__ void count(int *x) { x[blockIdx.x * 1024 + threadIdx.x]++; }'
    cupy.RawKernel(source, "count")((132,), (1024,), (x,))
    assert x.sum() == x.size


@twins
def test_blocks_for_each_sm(is_planted):
    COOPERATIVE(((32 if is_planted else 16) * sms(),), (32,), ())


@twins
def test_memory(is_planted):
    size = 2 << 30 if is_planted else min(torch.cuda.mem_get_info()[0] // 2, 2 << 30)
    for _ in range(3):
        assert torch.ones(size, device="cuda", dtype=torch.uint8)[-1].item() == 1
