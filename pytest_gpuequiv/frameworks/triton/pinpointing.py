"""Gives the rerun that pinpoints a stray access each Triton kernel's source lines, and its arguments' names."""

from collections.abc import Callable
from typing import Any

import triton
from triton.compiler import CompiledKernel

from ...model.events import TensorArgument
from ...patching import wraps
from ...probe.inside import HOST_ARCH, emit

__tracebackhide__ = True


def install() -> None:
    @wraps(CompiledKernel, "_init_handles")
    def load(original: Callable[..., Any], kernel: Any) -> None:
        # The copy of the PTX that a cubin holds has no source lines.
        if kernel.module is None and "ptx" in kernel.asm and kernel.metadata.target.arch <= HOST_ARCH:
            kernel.kernel = kernel.asm["ptx"].encode() + b"\0"
        original(kernel)

    @wraps(triton.JITFunction, "run")
    def run(original: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        for name, value in (dict(zip(kernel.arg_names, args, strict=False)) | kwargs).items():
            if hasattr(value, "data_ptr") and hasattr(value, "shape"):
                dtype = str(value.dtype).removeprefix("torch.")
                shape = "×".join(map(str, value.shape)) or "a scalar"
                emit(TensorArgument(kernel.fn.__name__, name, value.data_ptr(), f"{dtype}, {shape}"))
        return original(kernel, *args, **kwargs)
