"""Names the user's Triton kernels in JAX to the probe, since XLA builds and launches them among its own."""

import os
import sys
from collections.abc import Callable
from typing import Any

from ...patching import wraps
from ...probe.inside import library

__tracebackhide__ = True


def follow_pallas() -> None:
    @wraps(sys.modules["jax._src.interpreters.mlir"], "custom_call")
    def custom_call(original: Callable[..., Any], call_target_name: str, **options: Any) -> Any:
        config = options.get("backend_config")
        if "triton" in call_target_name and isinstance(config, dict) and "name" in config:
            _claim(config["name"].value)
        return original(call_target_name, **options)


def follow_jax_triton() -> None:
    module = sys.modules["jaxlib.gpu_triton"]
    if hasattr(module, "TritonKernel"):  # only with JAX's plugin for CUDA

        @wraps(module, "TritonKernel")
        def make_kernel(original: Callable[..., Any], name: str, *args: Any) -> Any:
            _claim(name)
            return original(name, *args)


def _claim(name: str) -> None:
    probe = library()
    if probe:
        probe.gpuequiv_claim(os.fsencode(name))
