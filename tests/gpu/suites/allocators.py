"""Memory that does not come straight from the driver's allocator."""

import cupy
import pytest
import torch

MADE_AT_IMPORT = torch.ones(1, device="cuda")
twins = pytest.mark.parametrize("written", [16, 32], ids=["planted", "healthy"])


@twins
def test_pytorchs_pool(written):
    torch.ones(32, device="cuda")  # leaves the right answer in the pool
    x = torch.empty(32, device="cuda")
    x[:written] = 1
    assert x.tolist() == [1] * 32


@twins
def test_own_cupy_pool(written):
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        cupy.ones(32, "int32")  # leaves the right answer in the pool
        x = cupy.empty(32, "int32")
        x[:written] = 1
        assert x.tolist() == [1] * 32


@twins
def test_mapped_memory(written):
    core = pytest.importorskip("cuda.core")
    gpu = core.Device(0)
    gpu.set_current()
    options = core.VirtualMemoryResourceOptions(handle_type=None)
    buffer = core.VirtualMemoryResource(gpu, options).allocate(2 << 20)
    memory = cupy.cuda.UnownedMemory(int(buffer.handle), 128, buffer, 0)
    x = cupy.ndarray(32, "int32", cupy.cuda.MemoryPointer(memory, 0))
    x[:written] = 0
    assert x.tolist() == [0] * 32
