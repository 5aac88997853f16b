"""CuPy: poisons the blocks that its pool reuses, shows another card, and compiles the user's kernels for it."""

import ctypes
import gc
import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ...hardware.binaries.elf import registers
from ...model.cards import Card
from .process import CARD, HOST_ARCH, OWN_PTX, caller, explained, is_in, module_of, probe, tagged, wraps

__tracebackhide__ = True

_OWN_KERNEL = re.compile(r"__global__\s+void\s+cupyx?_")
_LINKED = {"-dc", "--device-c", "-rdc=true", "--relocatable-device-code=true"}
_origin: ContextVar[str] = ContextVar("origin", default="")  # the line whose kernel is being compiled


def install() -> None:
    cupy = sys.modules["cupy"]
    _poison_blocks(cupy)
    if CARD:
        _pose(cupy, CARD)
    if CARD or OWN_PTX:
        _compile_to_ptx(cupy.cuda.compiler)


def _poison_blocks(cupy: Any) -> None:
    library, allocate = probe(), cupy.cuda.get_allocator()
    if library is None:
        return
    library.gpuequiv_poison.argtypes = ctypes.c_uint64, ctypes.c_size_t, ctypes.c_void_p

    def allocate_and_fill(size: int) -> Any:
        block = allocate(size)
        library.gpuequiv_poison(block.ptr, size, cupy.cuda.get_current_stream().ptr)
        return block

    cupy.cuda.set_allocator(allocate_and_fill)


def _user_asks_for(name: str) -> bool:
    """CuPy's compiled code has no frames, so its own question seems to come from the user's line.

    Such a line does not name what is asked for.
    """
    frame = caller()
    return name in frame.f_code.co_names and not is_in(frame, "cupy", "cupyx")


def _pose(cupy: Any, card: Card) -> None:
    major, minor = card.capability
    # For each fact: its key in `Device.attributes`, and its key in `getDeviceProperties`.
    facts = {
        ("ComputeCapabilityMajor", "major"): major,
        ("ComputeCapabilityMinor", "minor"): minor,
        ("MultiProcessorCount", "multiProcessorCount"): card.sms,
        ("MaxThreadsPerMultiProcessor", "maxThreadsPerMultiProcessor"): card.threads_per_sm,
        ("MaxSharedMemoryPerBlockOptin", "sharedMemPerBlockOptin"): card.shared_memory,
        ("MaxSharedMemoryPerMultiprocessor", "sharedMemPerMultiprocessor"): card.shared_memory_per_sm,
    }
    attributes = {key: value for (key, _), value in facts.items()}
    properties = {key: value for (_, key), value in facts.items()} | {"name": card.title.encode()}
    runtime = cupy.cuda.runtime
    by_number = {getattr(runtime, f"cudaDevAttr{key}", None): value for key, value in attributes.items()}

    @wraps(runtime, "getDeviceProperties")
    def get_properties(original: Callable[..., Any], device: int) -> Any:
        return original(device) | (properties if _user_asks_for("getDeviceProperties") else {})

    @wraps(runtime, "deviceGetAttribute")
    def get_attribute(original: Callable[..., Any], attribute: int, device: int) -> Any:
        if attribute in by_number and _user_asks_for("deviceGetAttribute"):
            return by_number[attribute]
        return original(attribute, device)

    _pose_property(cupy.cuda.Device, "compute_capability", lambda real: str(card.number))
    _pose_property(cupy.cuda.Device, "attributes", lambda real: real | attributes)


def _pose_property(kind: type, name: str, posed: Callable[[Any], Any]) -> None:
    original = vars(kind)[name]

    def get(instance: Any) -> Any:
        real = original.__get__(instance)
        return posed(real) if _user_asks_for(name) else real

    # A compiled class refuses setattr, so its dictionary is changed directly.
    (members,) = gc.get_referents(vars(kind))
    members[name] = property(get)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _users_line(source: str) -> str:
    """The line that asked for this source to be compiled; empty if the kernel is CuPy's own."""
    frame = caller()
    while frame.f_back and module_of(frame).startswith("cupyx.jit"):
        frame = frame.f_back
    if is_in(frame, "cupy", "cupyx") or _OWN_KERNEL.search(source):
        return ""
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def _compile_to_ptx(compiler: Any) -> None:
    @wraps(compiler, "_compile_module_with_cache")
    def compile_module(original: Callable[..., Any], source: str, options: Any = (), **kwargs: Any) -> Any:
        origin = _users_line(source)
        if not origin:
            return original(source, options, **kwargs)
        uses_nvrtc = kwargs.get("backend", "nvrtc") == "nvrtc" and not kwargs.get("to_ltoir")
        if not uses_nvrtc or _LINKED.intersection(options):
            why = "CuPy builds it with nvcc or a linker, and so only for this GPU"
            with tagged(origin, _kind_of_other_code(source), why, is_limited=True):
                return original(source, options, **kwargs)
        kind = why = ""
        if CARD and CARD.number > HOST_ARCH:
            kind, why = _kind_of_other_code(source), f"PTX for {CARD.arch} cannot run on this GPU"
        # The option keeps what is compiled here apart, in CuPy's cache, from the usual cubin.
        key = CARD.arch if CARD else "ptx"
        token = _origin.set(origin)
        try:
            with tagged(origin, kind, why, is_limited=True):
                return original(source, (*options, f"-DGPUEQUIV_AS_{key}"), **kwargs)
        finally:
            _origin.reset(token)

    @wraps(compiler._NVRTCProgram, "compile")
    def compile_program(original: Callable[..., Any], program: Any, options: Any = (), *args: Any) -> Any:
        if not (_origin.get() and program.src):
            return original(program, options, *args)
        return _ptx_for(original, program, options, args)

    @wraps(compiler._NVRTCProgram, "__init__")
    def make_program(original: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> None:
        original(program, *args, **kwargs)
        program.copy = lambda method: compiler._NVRTCProgram(*args, **{**kwargs, "method": method})


def _kind_of_other_code(source: str) -> str:
    """Source that never asks for its arch means the same when it is compiled for this GPU."""
    if not CARD or CARD.number == HOST_ARCH:
        return ""
    return "substituted" if "__CUDA_ARCH" in source else "unexercised"


def _ptx_for(compile_: Callable[..., Any], program: Any, options: Any, args: Any) -> tuple[bytes, Any]:
    """PTX of the card's source path where this GPU can run it, once the card's cubin is known to compile."""
    options = tuple(option for option in options if not option.startswith("-arch="))
    if CARD is None:
        ptx, names = compile_(program.copy("ptx"), (*options, f"-arch=compute_{HOST_ARCH}"), *args)
        return _terminated(ptx), names
    try:
        cubin, _ = compile_(program.copy("cubin"), (*options, f"-arch=sm_{CARD.number}"))
    except Exception as error:
        problem = next((line for line in str(error).splitlines() if "error" in line), str(error))
        if "--gpu-architecture" in problem:
            raise explained(error, "unsupported", f"this NVRTC cannot compile for {CARD.arch}") from None
        text = f"a kernel ({_origin.get()}) does not compile for {CARD.arch}: {problem}"
        raise explained(error, "limit", text) from None
    if CARD.number > HOST_ARCH:
        try:
            compile_(program.copy("cubin"), (*options, f"-arch=sm_{HOST_ARCH}"))
        except Exception as error:
            text = f"a kernel ({_origin.get()}) compiles for {CARD.arch}, but not for this GPU"
            raise explained(error, "substituted", text) from None
    ptx, names = compile_(
        program.copy("ptx"), (*options, f"-arch=compute_{min(CARD.number, HOST_ARCH)}"), *args
    )
    # The probe reads this line, since only a launch says how many threads there are.
    used = "".join(f" {kernel}={count}" for kernel, count in registers(cubin).items())
    return f"// registers:{used}\n".encode() + _terminated(ptx), names


def _terminated(ptx: bytes) -> bytes:
    return ptx.rstrip(b"\0") + b"\0"
