"""Compiles the package's own kernels with NVRTC. A finished cubin loads in every JIT mode."""

import ctypes
import functools
import os
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

from ..cache import cache_folder, cache_key, publishing
from . import driver
from .libraries import find_libraries, major_of, why_absent

_OLDEST_IN_CUDA_13 = 75


class CompileError(RuntimeError):
    """NVRTC is absent, or rejected the source or the arch."""


@functools.cache
def _load(path: Path) -> ctypes.CDLL:
    # NVRTC opens its builtins by bare name, which fails in a wheel unless they are loaded already.
    for builtins in sorted(path.parent.glob(f"libnvrtc-builtins.so.{major_of(path)}.*"))[:1]:
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def _archs(nvrtc: ctypes.CDLL) -> list[int]:
    count = c_int()
    nvrtc.nvrtcGetNumSupportedArchs(byref(count))
    archs = (c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(archs)
    return list(archs)


def library_for(arch: int, cuda: int | None) -> Path:
    """The best NVRTC for a driver of this major version, among those that know the arch."""
    problems = []
    for path in find_libraries("nvrtc", cuda):
        try:
            if arch in _archs(_load(path)):
                return path
            problems.append(f"{path} does not compile for sm{arch}")
        except (OSError, AttributeError) as error:
            problems.append(f"NVRTC does not load: {error}")
    if not problems:
        raise CompileError(why_absent("nvrtc", cuda))
    if arch < _OLDEST_IN_CUDA_13:
        raise CompileError(f"{problems[0]}: install pytest-gpuequiv[cuda12]")
    raise CompileError(problems[0])


def compile_cubin(source: str, arch: int, options: tuple[str, ...] = ()) -> bytes:
    """Machine code for sm_<arch>. The source can include no header. Needs no GPU."""
    nvrtc, program = _load(library_for(arch, driver.major_version())), c_void_p()

    def read(what: str) -> bytes:
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    flags = [flag.encode() for flag in (f"--gpu-architecture=sm_{arch}", "--std=c++17", *options)]
    nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"gpuequiv.cu", 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(flags), (c_char_p * len(flags))(*flags)):
            raise CompileError(read("ProgramLog").rstrip(b"\0").decode(errors="replace"))
        return read("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


@functools.cache
def _cubin_or_reason(source: str, arch: int, options: tuple[str, ...]) -> bytes | str:
    """A failure is remembered too, or each comparison would compile again."""
    try:
        return _kept_cubin(source, arch, options)
    except CompileError as error:
        return str(error)


def _kept_cubin(source: str, arch: int, options: tuple[str, ...]) -> bytes:
    """Compiling takes about a second, which each target of a wrapped suite would spend for each dtype."""
    library = library_for(arch, driver.major_version())
    key = cache_key(source, arch, options, str(library), library.stat().st_mtime_ns)
    path = cache_folder(fallback=Path(os.devnull)) / "kernels" / f"{key}.cubin"
    with suppress(OSError):
        return path.read_bytes()
    cubin = compile_cubin(source, arch, options)
    with suppress(OSError), publishing(path) as draft:
        draft.write_bytes(cubin)
    return cubin


@functools.cache
def load_module(source: str, device: int, options: tuple[str, ...] = ()) -> driver.Module:
    """Compile and load once for each device. Call it inside `driver.primary_context(device)`.

    Name each kernel `gpuequiv_*`: launches of those are not taken as evidence that the user's code ran.
    """
    cubin = _cubin_or_reason(source, driver.capability(device), options)
    if isinstance(cubin, str):
        raise CompileError(cubin)
    try:
        with driver.unwatched():
            return driver.Module(cubin)
    except driver.DriverError as error:
        raise driver.DriverError(f"gpuequiv's own kernel did not load: {error}", error.code) from None
