"""Sends Inductor's kernels through the patches of Triton, which compile them for a stand-in's card.

Inductor generates and tunes them for that card already, since pose.py shows it the card.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ...patching import after_import, wraps
from ...probe.inside import explained_like

__tracebackhide__ = True


def compile_in_process() -> None:
    """Its workers have none of our patches, and its static launcher loads the card's cubin from the cache."""
    heuristics = sys.modules["torch._inductor.runtime.triton_heuristics"]
    if hasattr(heuristics, "StaticTritonCompileResult"):
        heuristics.StaticTritonCompileResult.can_statically_launch = staticmethod(
            lambda *args, **kwargs: None
        )
    after_import("torch._inductor.async_compile", _start_no_workers)
    for step in ("_precompile_worker", "_make_launchers"):
        if hasattr(heuristics.CachingAutotuner, step):
            wraps(heuristics.CachingAutotuner, step)(_compile_configs)


def _start_no_workers() -> None:
    vars(sys.modules["torch._inductor.async_compile"])["get_compile_threads"] = lambda: 1


def _compile_configs(step: Callable[..., Any], tuner: Any) -> None:
    from ..triton.compiling import compile_together
    from ..triton.stand_in import refusals

    if len(tuner.configs or ()) > 1:
        compile_together([functools.partial(tuner._precompile_config, config) for config in tuner.configs])
    refusals.clear()
    try:
        step(tuner)
    except RuntimeError as error:
        # When no config is left, Inductor raises an error of its own, with no link to the last config's.
        if refusals:
            explained_like(error, refusals[-1])
        raise
