"""Compiles a Triton kernel for another card, holds it to that card's limits, and makes it run on this GPU."""

import functools
import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver, CudaUtils
from triton.runtime.errors import OutOfResources

from ...hardware.binaries.elf import is_cubin, registers
from ...hardware.cards import REGISTERS_PER_BLOCK, THREADS_PER_BLOCK, WARP
from ...hardware.porting import lacking_instruction
from ...model.cards import Card
from ...model.kernels import CardKernel, Reach
from ...patching import caller, module_of, wraps
from ...probe.inside import HOST_ARCH, emit_once
from ..card import asked, compiler_lacks_card, fails_on_card, fails_only_here, loading
from ..compilers import compiling
from . import apart, assembling, oversized, sharing
from .compiling import or_postpone, wrap_compile
from .source import cause_of, kernel_name, kernel_record

__tracebackhide__ = True  # pytest then shows the user's frames and Triton's, without ours between

# Options that Triton derives from the arch. They must be derived again for this GPU.
_ARCH_OPTION = re.compile(r"arch|supported_fp8_dtypes|deprecated_fp8.*")
_failures: dict[str, Exception] = {}  # Triton caches no failure, and a tuner meets the same one many times
refusals: deque[Exception] = deque(maxlen=1)  # the last error that kept a kernel from compiling or loading


def install(card: Card) -> None:
    def compile_kernel(usual: Callable[..., Any], src: Any, target: Any, options: Any, **extra: Any) -> Any:
        if target is not None and target.arch != card.number:
            return usual(src, target, options, **extra)
        with compiling():
            return compile_as(card, src, options or {}, extra)

    wrap_compile(compile_kernel, inductors_too=True)
    apart.install()
    assembling.install(card)
    oversized.install(card)
    sharing.install()

    @wraps(CudaDriver, "get_current_target")
    def get_target(original: Callable[..., Any], driver: Any) -> Any:
        return _target(HOST_ARCH if apart.is_for_host.get() else card.number)

    @wraps(CudaUtils, "__init__")
    def make_utils(original: Callable[..., Any], utils: Any) -> None:
        original(utils)
        utils.get_device_properties = functools.partial(_properties, card, utils.get_device_properties)

    @wraps(triton.JITFunction, "run")
    def run(original: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(kernel, *args, **kwargs)
        except ValueError as error:  # newer releases refuse this before they compile
            if kwargs.get("num_ctas", 1) > 1 and not card.has_clusters:
                why = "is launched in clusters, which need sm90"
                fails_on_card(
                    error, f"{kernel_name(kernel)} {why}", kernel_record(kernel, Reach.FAILS, f"it {why}")
                )
            raise


def _target(arch: int) -> Any:
    return GPUTarget("cuda", arch, WARP)


def _properties(card: Card, real: Callable[[int], dict[str, Any]], device: int) -> dict[str, Any]:
    # Triton's own check at load is of what this GPU can take. The card's limit has been checked by then.
    if module_of(caller()) == "triton.compiler.compiler":
        return real(device)
    asked("triton.runtime.driver")
    return real(device) | {"max_shared_mem": card.shared_memory, "multiprocessor_count": card.sms}


def compile_as(card: Card, src: Any, options: Mapping[str, Any], extra: Mapping[str, Any]) -> Any:
    """A kernel that Triton can launch. If it is past the card's limits, launching it raises `OutOfResources`."""
    key = f"{src.hash() if hasattr(src, 'hash') else src} {options}"
    if key in _failures:
        refusals.append(_failures[key])
        raise _failures[key].with_traceback(None)
    try:
        return or_postpone(functools.partial(_build, card, src, options, extra))
    except Exception as error:
        if _can_compile_for(card.number):
            why = f"does not compile for {card.arch}: {cause_of(error)}"
            fails_on_card(
                error, f"{kernel_name(src, error)} {why}", kernel_record(src, Reach.FAILS, f"it {why}")
            )
        else:
            compiler_lacks_card(error, f"Triton {triton.__version__} cannot compile for {card.arch}")
        _failures[key] = error
        refusals.append(error)
        raise


def _empty_kernel() -> None:
    pass


@functools.cache
def _can_compile_for(arch: int) -> bool:
    source = triton.compiler.ASTSource(triton.jit(_empty_kernel), {})
    try:
        apart.compile_safely(source, _target(arch))
    except Exception:
        return False
    return True


def _build(card: Card, src: Any, options: Mapping[str, Any], extra: Mapping[str, Any]) -> Any:
    kernel = sharing.compile_or_borrow(src, _target(card.number), options, **extra)
    name, used = kernel_name(src), 0
    if kernel.kernel:
        used = registers(kernel.kernel).get(kernel.name, 0) * kernel.metadata.num_warps * WARP
    record = replace(kernel_record(src, Reach.RAN), shared=kernel.metadata.shared, registers=used)
    excess = _past_limit(kernel.metadata, used, card)
    if excess:
        need, limit, resource, unit = excess
        why = f"needs {need} {unit}, and the limit is {limit}"
        record = replace(record, reach=Reach.FAILS, why=f"it {why}")
        error = fails_on_card(OutOfResources(need, limit, resource), f"{name} {why}", record)
        return _refusing(kernel, record, error)
    if not HOST_ARCH:
        return _loading(kernel, name, replace(record, reach=Reach.COMPILED, why="there is no GPU to run it"))
    cubin = assembling.cubin_for_host(kernel, options)
    if is_cubin(cubin):
        kernel.kernel = kernel.asm["cubin"] = cubin
        return _loading(kernel, name, record)
    why = f"its code for {card.arch} has {lacking_instruction(cubin.decode())}"
    return _host_version(kernel, replace(record, reach=Reach.COMPILED, why=why), src, options, extra)


def _past_limit(metadata: Any, registers_used: int, card: Card) -> tuple[int, int, str, str] | None:
    """The need, the limit, Triton's word for the resource, and ours."""
    columns = getattr(metadata, "tmem_size", 0) or 0
    needs = [
        (metadata.shared, card.shared_memory, "shared memory", "bytes of shared memory a block"),
        (columns, card.tensor_memory, "tensor memory", "columns of tensor memory"),
        (metadata.num_warps * WARP, THREADS_PER_BLOCK, "threads", "threads a block"),
        (registers_used, REGISTERS_PER_BLOCK, "registers", "registers a block"),
    ]
    if not card.has_clusters:
        needs.append((metadata.num_ctas, 1, "clusters", "blocks in a cluster"))
    return next((item for item in needs if item[0] > item[1]), None)


def _host_version(
    kernel: Any, record: CardKernel, src: Any, options: Mapping[str, Any], extra: Mapping[str, Any]
) -> Any:
    """The same launch as this GPU compiles it, so that the program can go on."""
    name = kernel_name(src)
    own_options = {key: value for key, value in options.items() if not _ARCH_OPTION.fullmatch(key)}
    token = apart.is_for_host.set(True)
    try:
        host_kernel = sharing.compile_or_borrow(src, _target(HOST_ARCH), own_options, **extra)
    except apart.CompilerCrashed:
        return _not_here(kernel, name, record, f"{record.why}, and Triton crashes on it for this GPU")
    except Exception as error:
        why = f"{record.why}, and it does not compile for this GPU ({cause_of(error)})"
        return _not_here(kernel, name, record, why)
    finally:
        apart.is_for_host.reset(token)
    return _loading(host_kernel, name, record)


class _NotHere(OutOfResources):  # type: ignore[misc]
    """The card could run this kernel, and this GPU cannot. A tuner goes on to its other configs."""

    def __str__(self) -> str:
        return str(self.name)


def _not_here(kernel: Any, name: str, record: CardKernel, why: str) -> Any:
    error = fails_only_here(_NotHere(0, 0, f"{name}: {why}"), f"{name}: {why}")
    return _refusing(kernel, replace(record, reach=Reach.COMPILED, why=why), error)


def _refusing(kernel: Any, record: CardKernel, error: Exception) -> Any:
    def refuse() -> None:
        if isinstance(error, _NotHere):
            emit_once(record)
        refusals.append(error)
        raise error.with_traceback(None)

    kernel.gpuequiv_record, kernel.gpuequiv_refusal = record, error
    kernel._init_handles = refuse
    kernel._run = None
    return kernel


def _loading(kernel: Any, name: str, record: CardKernel) -> Any:
    load = kernel._init_handles

    def load_tagged() -> None:
        if kernel.module is not None:
            return
        try:
            with loading(name, record):
                load()
        except OutOfResources as error:
            why = f"it fits that card, but needs more {error.name} than this GPU has"
            _not_here(kernel, name, record, why)._init_handles()

    kernel.gpuequiv_record, kernel.gpuequiv_refusal = record, None
    kernel._init_handles = load_tagged
    return kernel
