"""Assembles a card's PTX for this GPU too, so that it can run here. ptxas does both at the same time."""

import functools
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.cache import get_cache_manager
from triton.runtime.errors import PTXASError

from ...cache import cache_key
from ...hardware import porting
from ...hardware.cards import WARP
from ...model.cards import Card
from ...patching import wraps
from ...probe.inside import HOST_ARCH
from .compiling import require_cached

__tracebackhide__ = True

_LONGEST_LOG = 4000


def install(card: Card) -> None:
    @wraps(CUDABackend, "make_cubin")
    def make_cubin(original: Callable[..., Any], backend: Any, ptx: str, metadata: Any, *args: Any) -> Any:
        options, arch = args
        if arch != card.number or HOST_ARCH in (0, arch):
            return original(backend, ptx, metadata, *args)
        with redirect_stdout(io.StringIO()), ThreadPoolExecutor() as threads:
            threads.submit(_assemble, metadata["hash"], ptx, arch, options)
            return original(backend, ptx, metadata, *args)


def cubin_for_host(kernel: Any, options: Any) -> bytes:
    """The card's PTX, assembled for this GPU. If it holds instructions that this GPU lacks, ptxas's errors."""
    target = kernel.metadata.target
    if target.arch == HOST_ARCH:
        return bytes(kernel.kernel)
    cached = get_cache_manager(kernel.hash).get_file(_file_name(kernel.asm["ptx"]))
    if cached:
        return Path(cached).read_bytes()
    require_cached()
    parsed = triton.compiler.make_backend(target).parse_options(dict(options))
    with redirect_stdout(io.StringIO()):  # on failure, Triton prints all the PTX
        return _assemble(kernel.hash, kernel.asm["ptx"], target.arch, parsed)


def _assemble(key: str, ptx: str, arch: int, options: Any) -> bytes:
    # The newer arch's ptxas knows both this GPU and the version of the PTX.
    backend = triton.compiler.make_backend(GPUTarget("cuda", max(arch, HOST_ARCH), WARP))
    try:
        cubin = bytes(backend.make_cubin(porting.ported(ptx, HOST_ARCH), {}, options, HOST_ARCH))
    except PTXASError as error:
        cubin = str(error)[:_LONGEST_LOG].encode()
        if getattr(error.__context__, "returncode", 0) < 0:  # it was killed, which says nothing of the PTX
            return cubin
    get_cache_manager(key).put(cubin, _file_name(ptx))
    return cubin


def _file_name(ptx: str) -> str:
    return f"for-sm{HOST_ARCH}-{cache_key(ptx, _porting_version())}.cubin"


@functools.cache
def _porting_version() -> str:
    return cache_key(Path(porting.__file__).read_bytes())
