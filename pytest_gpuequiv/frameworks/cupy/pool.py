"""Tells the probe of the blocks that CuPy's pool hands out, which the driver never sees."""

import ctypes
import sys
from typing import Any

from ...probe.inside import library


def report_blocks() -> None:
    probe = library()
    if probe is None:
        return
    probe.gpuequiv_pooled.argtypes = ctypes.c_uint64, ctypes.c_size_t, ctypes.c_void_p
    cuda = sys.modules["cupy"].cuda
    allocate = cuda.get_allocator()

    def allocate_and_report(size: int) -> Any:
        block = allocate(size)
        probe.gpuequiv_pooled(block.ptr, size, cuda.get_current_stream().ptr)
        return block

    cuda.set_allocator(allocate_and_report)
