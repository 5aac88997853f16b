"""Tells the probe of the blocks that CuPy's allocators hand out, which the driver never sees."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from ...patching import wraps
from ...probe.inside import library


def report_blocks() -> None:
    probe = library()
    if probe is None:
        return
    probe.gpuequiv_pooled.argtypes = ctypes.c_uint64, ctypes.c_size_t, ctypes.c_void_p
    cuda = sys.modules["cupy"].cuda

    def reporting(allocate: Any) -> Any:
        def allocate_and_report(size: int) -> Any:
            block = allocate(size)
            probe.gpuequiv_pooled(block.ptr, size, cuda.get_current_stream().ptr)
            return block

        vars(allocate_and_report)["unreported"] = allocate
        return allocate and allocate_and_report

    def set_allocator(original: Callable[..., Any], allocator: Any = None) -> None:
        original(reporting(getattr(allocator, "unreported", allocator)))

    def get_allocator(original: Callable[..., Any]) -> Any:
        allocator = original()
        return getattr(allocator, "unreported", allocator)

    for module in (cuda, cuda.memory):
        wraps(module, "set_allocator")(set_allocator)
        wraps(module, "get_allocator")(get_allocator)
    wraps(cuda.memory, "_set_thread_local_allocator")(set_allocator)  # for `using_allocator`
    cuda.set_allocator(cuda.get_allocator())
