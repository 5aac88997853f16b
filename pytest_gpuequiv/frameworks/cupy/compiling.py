"""Compiles the user's CuPy kernels to PTX: a stand-in's card's, or this GPU's for the driver to JIT-compile."""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from ...hardware import driver
from ...hardware.binaries.elf import registers_line
from ...hardware.porting import ported
from ...model.cards import Card
from ...model.kernels import CardKernel, Reach
from ...patching import caller, is_in, module_of, wraps
from ...probe.inside import HOST_ARCH, tagged
from ..card import compiler_lacks_card, fails_on_card, fails_only_here, loading, posed_card, source_place

__tracebackhide__ = True

# CuPy's compiled code has no frames. Its kernels have its headers and its prefix; a user's may have either.
_OWN_KERNEL = re.compile(r"cupy/carray\.cuh.*__global__\s+void\s+cupyx?_", re.DOTALL)
_LINKED = {"-dc", "--device-c", "-rdc=true", "--relocatable-device-code=true"}
_origin: ContextVar[str] = ContextVar("origin", default="")  # the line whose kernel is being compiled


def compile_for_card() -> None:
    _compile_to_ptx(sys.modules["cupy"].cuda.compiler, posed_card())


def compile_for_jit() -> None:
    _compile_to_ptx(sys.modules["cupy"].cuda.compiler, None)


def _users_line(source: str) -> str:
    """The line that asked for this source to be compiled; empty if the kernel is CuPy's own."""
    frame = caller()
    while frame.f_back and module_of(frame).startswith("cupyx.jit"):
        frame = frame.f_back
    if is_in(frame, "cupy", "cupyx") or _OWN_KERNEL.search(source):
        return ""
    return source_place(frame.f_code.co_filename, frame.f_lineno)


def _compile_to_ptx(compiler: Any, card: Card | None) -> None:
    @wraps(compiler, "_compile_module_with_cache")
    def compile_module(
        original: Callable[..., Any], source: str, options: Any = (), *args: Any, **kwargs: Any
    ) -> Any:
        origin = _users_line(source)
        if not origin:
            with tagged("", owner="framework"):
                return original(source, options, *args, **kwargs)
        # Before 14.1, CuPy passes most of these by position.
        named = inspect.signature(original).bind(source, options, *args, **kwargs).arguments
        uses_nvrtc = named.get("backend", "nvrtc") == "nvrtc" and not named.get("to_ltoir")
        if not uses_nvrtc or _LINKED.intersection(options):
            why = "CuPy builds it with nvcc or a linker, and so only for this GPU"
            with _loading(origin, source, card, Reach.UNTRIED, why):
                return original(source, options, *args, **kwargs)
        reach, why = Reach.RAN, ""
        if card and card.number > HOST_ARCH:
            reach = Reach.COMPILED
            why = f"PTX for {card.arch} cannot run on this GPU"
        # The option keeps what is compiled here apart, in CuPy's cache, from the usual cubin.
        key = card.arch if card else "ptx"
        token = _origin.set(origin)
        try:
            with _loading(origin, source, card, reach, why):
                return original(source, (*options, f"-DGPUEQUIV_AS_{key}"), *args, **kwargs)
        finally:
            _origin.reset(token)

    @wraps(compiler._NVRTCProgram, "compile")
    def compile_program(original: Callable[..., Any], program: Any, options: Any = (), *args: Any) -> Any:
        if not (_origin.get() and program.src):
            return original(program, options, *args)
        return _ptx_for(original, program, options, args, card)

    @wraps(compiler._NVRTCProgram, "__init__")
    def make_program(original: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> None:
        original(program, *args, **kwargs)
        program.copy = lambda method: compiler._NVRTCProgram(*args, **{**kwargs, "method": method})


def _loading(
    origin: str, source: str, card: Card | None, reach: Reach, why: str
) -> AbstractContextManager[None]:
    if not card or card.number == HOST_ARCH:
        reach, why = Reach.RAN, ""
    # Source that never asks for its arch means the same when it is compiled for this GPU.
    may_differ = reach != Reach.RAN and "__CUDA_ARCH" in source
    kernel = CardKernel("", origin, reach, why)
    return loading(origin, kernel, limited="yes", substituted="yes" if may_differ else "")


def _ptx_for(
    compile_: Callable[..., Any], program: Any, options: Any, args: Any, card: Card | None
) -> tuple[bytes, Any]:
    """PTX of the card's source path where this GPU can run it, once the card's cubin is known to compile."""
    options = tuple(option for option in options if not option.startswith("-arch="))
    if card is None:
        ptx, names = compile_(program.copy("ptx"), (*options, f"-arch=compute_{HOST_ARCH}"), *args)
        return _terminated(ptx), names
    try:
        cubin, _ = compile_(program.copy("cubin"), (*options, f"-arch=sm_{card.number}"))
    except Exception as error:
        problem = next((line for line in str(error).splitlines() if "error" in line), str(error))
        if "--gpu-architecture" in problem:
            raise compiler_lacks_card(error, f"this NVRTC cannot compile for {card.arch}") from None
        text = f"a kernel ({_origin.get()}) does not compile for {card.arch}: {problem}"
        raise fails_on_card(
            error, text, CardKernel("a kernel", _origin.get(), Reach.FAILS, problem)
        ) from None
    # CuPy cuts the last byte off whatever NVRTC gives, as if it were text.
    first_line = registers_line(cubin + b"\0").encode()
    if card.number > HOST_ARCH:
        ptx, names = compile_(program.copy("ptx"), (*options, f"-arch=compute_{card.number}"), *args)
        ptx = _terminated(ported(ptx.decode(), HOST_ARCH).encode())
        if _loads_here(ptx):
            return first_line + b"// ported\n" + ptx, names  # the probe then takes it for the card's own code
        try:
            compile_(program.copy("cubin"), (*options, f"-arch=sm_{HOST_ARCH}"))
        except Exception as error:
            text = f"a kernel ({_origin.get()}) compiles for {card.arch}, but not for this GPU"
            kernel = CardKernel("a kernel", _origin.get(), Reach.COMPILED, "it does not compile for this GPU")
            raise fails_only_here(error, text, kernel) from None
    ptx, names = compile_(
        program.copy("ptx"), (*options, f"-arch=compute_{min(card.number, HOST_ARCH)}"), *args
    )
    return first_line + _terminated(ptx), names


def _loads_here(ptx: bytes) -> bool:
    with driver.unwatched(), driver.primary_context(sys.modules["cupy"].cuda.Device().id):
        try:
            driver.Module(ptx)
        except driver.DriverError:
            return False
    return True


def _terminated(ptx: bytes) -> bytes:
    return ptx.rstrip(b"\0") + b"\0"
