"""Ends a compile as soon as its shared memory is known to be past the limit.

Such kernels are the largest, and the later stages can take minutes over one that will never run. It still gets a
compiled kernel with its metadata, and no code, since a program may read that to choose another config.
"""

import tempfile
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from triton._C.libtriton import ir, nvidia
from triton.backends.nvidia.compiler import CUDABackend

from ...model.cards import Card
from ...patching import wraps

__tracebackhide__ = True

# The metadata that Triton reads from a module's attributes, once it has lowered it.
_SIZES = {
    "shared": "ttg.shared",
    "num_warps": "ttg.total-num-warps",
    "tmem_size": "ttg.tensor_memory_size",
    "global_scratch_size": "ttg.global_scratch_memory_size",
    "global_scratch_align": "ttg.global_scratch_memory_alignment",
    "profile_scratch_size": "ttg.profile_scratch_memory_size",
    "profile_scratch_align": "ttg.profile_scratch_memory_alignment",
}
_only_allocates: ContextVar[bool] = ContextVar("only_allocates", default=False)


class _FirstPasses(BaseException):
    """Ends `make_llir` with the passes that it would run before the lowering itself. They allocate memory."""


def install(card: Card) -> None:
    @wraps(CUDABackend, "make_llir")
    def make_llir(original: Callable[..., Any], backend: Any, module: Any, metadata: Any, *args: Any) -> Any:
        if backend.target.arch == card.number:
            sizes = _sizes(module, lambda copy: original(backend, copy, {}, *args))
            if sizes.get("shared", 0) > card.shared_memory:
                metadata.update(
                    dict.fromkeys(_SIZES, 0) | metadata | sizes, name=module.get_entry_func_name()
                )
                return ""
        return original(backend, module, metadata, *args)

    @wraps(nvidia.passes.ttgpuir, "add_to_llvmir")
    def add_lowering(original: Callable[..., Any], passes: Any, *args: Any) -> None:
        if _only_allocates.get():
            raise _FirstPasses(passes)
        original(passes, *args)

    @wraps(CUDABackend, "make_ptx")
    def make_ptx(original: Callable[..., Any], backend: Any, llir: str, *args: Any) -> Any:
        return original(backend, llir, *args) if llir else ""

    @wraps(CUDABackend, "make_cubin")
    def make_cubin(original: Callable[..., Any], backend: Any, ptx: str, *args: Any) -> Any:
        return original(backend, ptx, *args) if ptx else b""


def _sizes(module: Any, make_llir: Callable[[Any], Any]) -> dict[str, int]:
    """Triton allocates and lowers in one step, so the first half of that step is tried on a copy."""
    token = _only_allocates.set(True)
    try:
        copy = _copy_of(module)
        try:
            make_llir(copy)
        except _FirstPasses as first:
            _run(first.args[0], copy)
    except RuntimeError:  # the compile itself will say whether anything is wrong
        return {}
    finally:
        _only_allocates.reset(token)
    return {key: size for key, name in _SIZES.items() if (size := copy.get_int_attr(name))}


def _copy_of(module: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".ttgir") as file:
        file.write(str(module))
        file.flush()
        copy = ir.parse_mlir_module(file.name, module.context)
    copy.context = module.context
    return copy


def _run(passes: Any, module: Any) -> None:
    try:
        passes.run(module, "make_llir")
    except TypeError:  # older releases take no name
        passes.run(module)
