"""Has the user's CuPy kernels reach the driver as PTX, which the probe can rewrite."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ...patching import wraps
from ...probe.inside import settings
from .compiling import compile_for_jit


@functools.cache
def keep_ptx() -> None:
    if not settings("stand_in"):  # a stand-in's are PTX already
        compile_for_jit()


def keep_ptx_and_lines() -> None:
    keep_ptx()

    @wraps(sys.modules["cupy"].cuda.compiler, "_compile_module_with_cache")
    def compile_module(
        original: Callable[..., Any], source: str, options: Any = (), *args: Any, **kwargs: Any
    ) -> Any:
        return original(source, (*options, "-lineinfo"), *args, **kwargs)
