"""Triton's driver with no GPU. A launch is compiled and held to the card's limits as on one, and then interpreted."""

import functools
import importlib
import operator
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import triton
import triton.testing
from triton.backends.nvidia.driver import CudaDriver, CudaUtils
from triton.compiler import CompiledKernel
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner

from ...hardware.cards import REGISTERS_PER_BLOCK, THREADS_PER_BLOCK, WARP
from ...model.events import NoteKind
from ...model.kernels import CardKernel, Reach
from ...patching import wraps
from ...probe.inside import emit_once, note
from ..card import fails_on_card, posed_card
from .host_launches import interpret
from .source import kernel_name, kernel_record

__tracebackhide__ = True

_LARGEST_GRID = (2**31 - 1, 65535, 65535)  # on every arch
_is_tuning: ContextVar[bool] = ContextVar("is_tuning", default=False)


def install() -> None:
    """Call this before the stand-in's own patches, which then wrap these as they would a real driver."""
    CudaUtils.__init__ = _make_utils
    CudaDriver.is_active = staticmethod(lambda: True)
    CompiledKernel._init_handles = _load
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _call_once
    wraps(Autotuner, "_bench")(_try_config)


def _make_utils(utils: Any) -> None:
    importlib.import_module("torch")  # Triton's driver asks it for the device, if it is loaded
    card = posed_card()
    properties = {
        "max_shared_mem": card.shared_memory,
        "max_num_regs": REGISTERS_PER_BLOCK,
        "multiprocessor_count": card.sms,
        "warpSize": WARP,
    }
    utils.get_device_properties = lambda device: dict(properties)
    utils.unload_module = lambda module: None


def _load(kernel: Any) -> None:
    if kernel.module is not None:
        return
    threads = kernel.metadata.num_warps * WARP
    kernel.module = kernel.function = 0
    kernel.n_regs = _record_of(kernel).registers // threads
    kernel.n_spills = 0
    kernel.n_max_threads = THREADS_PER_BLOCK
    # Triton 3.5 made `run` a property.
    setattr(kernel, "_run" if hasattr(CompiledKernel, "run") else "run", functools.partial(_launch, kernel))


def _record_of(kernel: Any) -> CardKernel:
    record: CardKernel | None = getattr(kernel, "gpuequiv_record", None)
    return record or kernel_record(kernel.src, Reach.UNTRIED, "it was compiled for another arch")


def _launch(kernel: Any, x: int, y: int, z: int, *rest: Any) -> None:
    """After the grid come the stream, the function, two kinds of metadata, two hooks, and the arguments."""
    record = _record_of(kernel)
    note(NoteKind.NEEDS_CUDA, "", "")
    try:
        grid = operator.index(x), operator.index(y), operator.index(z)
    except TypeError as error:
        raise _refusal(kernel, error, f"is launched with the grid {x, y, z}, which is not integers") from None
    if getattr(kernel.metadata, "global_scratch_size", 0) and not _has_allocator():
        why = "needs global scratch memory, and `triton.set_allocator` was not called"
        raise _refusal(kernel, RuntimeError("Kernel requires a runtime memory allocation"), why)
    if min(grid) <= 0:
        return
    if any(size > most for size, most in zip(grid, _LARGEST_GRID, strict=True)):
        why = f"is launched with the grid {grid}, and the limit is {_LARGEST_GRID}"
        raise _refusal(kernel, RuntimeError("Triton Error [CUDA]: invalid argument"), why)
    why = ""
    try:
        # A tuner's trial adds only its figures. The launch that follows says how far the kernel got.
        if not _is_tuning.get():
            why = interpret(kernel, record.name, grid, rest[6:])
    finally:
        if record.reach != Reach.UNTRIED:
            record = replace(record, reach=Reach.COMPILED if why else Reach.RAN, why=why)
        emit_once(record)


def _refusal(kernel: Any, error: Exception, why: str) -> Exception:
    record = replace(_record_of(kernel), reach=Reach.FAILS, why=f"it {why}")
    return fails_on_card(error, f"{kernel_name(kernel.src)} {why}", record)


def _has_allocator() -> bool:
    """From sm90 on, a tensor descriptor that a kernel makes needs one."""
    held = _allocation._allocator  # an older Triton keeps it in no ContextVar
    return not isinstance(held.get() if isinstance(held, ContextVar) else held, _allocation.NullAllocator)


def _call_once(function: Callable[[], Any], *args: Any, quantiles: Any = None, **options: Any) -> Any:
    """Takes the place of a benchmark. Every time is a millisecond, so a tuner picks the first config that fits."""
    function()
    if quantiles and len(quantiles) > 1:
        return [1.0] * len(quantiles)
    return 1.0


def _try_config(bench: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
    tuner.do_bench = _call_once
    token = _is_tuning.set(True)
    try:
        return bench(tuner, *args, **kwargs)
    finally:
        _is_tuning.reset(token)
