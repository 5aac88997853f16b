"""Ends a compile as soon as its shared memory is known to be past the limit.

Such kernels are the largest, and LLVM and ptxas can take minutes over one that will never run. It still gets a
compiled kernel with its metadata, and no code, since a program may read that to choose another config.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from triton._C.libtriton import llvm
from triton.backends.nvidia.compiler import CUDABackend

from ...patching import wraps

__tracebackhide__ = True

_KERNEL = re.compile(r'^define (?:ptx_kernel )?void @"?([\w$]+)', re.MULTILINE)


@dataclass
class _SharedMemory:
    limit: int
    need: int = 0


_compile: ContextVar[_SharedMemory | None] = ContextVar("shared_memory", default=None)


@contextmanager
def stopping_past(limit: int) -> Iterator[None]:
    token = _compile.set(_SharedMemory(limit))
    try:
        yield
    finally:
        _compile.reset(token)


def _is_oversized() -> bool:
    memory = _compile.get()
    return memory is not None and memory.need > memory.limit


def install() -> None:
    @wraps(llvm, "to_module")
    def to_module(original: Callable[..., Any], module: Any, *args: Any) -> Any:
        memory = _compile.get()
        if memory:
            memory.need = module.get_int_attr("ttg.shared") or 0
        return original(module, *args)

    @wraps(llvm, "optimize_module")
    def optimize(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if not _is_oversized():
            original(*args, **kwargs)

    @wraps(CUDABackend, "make_ptx")
    def make_ptx(original: Callable[..., Any], backend: Any, source: str, metadata: Any, *args: Any) -> Any:
        if not _is_oversized():
            return original(backend, source, metadata, *args)
        kernel = _KERNEL.search(source)
        metadata["name"] = kernel[1] if kernel else "oversized"
        return ""

    @wraps(CUDABackend, "make_cubin")
    def make_cubin(original: Callable[..., Any], *args: Any) -> Any:
        return b"" if _is_oversized() else original(*args)
