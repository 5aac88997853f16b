"""Triton's autotuner: compiles its configs in parallel, and keeps a stand-in's timings out of its cache."""

import functools
from collections.abc import Callable
from typing import Any

from triton.runtime.autotuner import Autotuner

from ...patching import wraps
from .compiling import allow_postponing, compile_together

__tracebackhide__ = True


@functools.cache
def compile_in_parallel() -> None:
    allow_postponing()
    wraps(Autotuner, "prune_configs")(_prune_and_compile)


def store_no_timings() -> None:
    if hasattr(Autotuner, "check_disk_cache"):
        Autotuner.check_disk_cache = _tune_without_storing


def _tune_without_storing(tuner: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> bool:
    """These timings are not the card's, and a real one may share the cache."""
    benchmark()
    return False


def _prune_and_compile(prune: Callable[..., Any], tuner: Any, kwargs: dict[str, Any]) -> list[Any]:
    configs = list(prune(tuner, kwargs))
    # A sweep prunes for every launch. A config's hook may change what is compiled, and must not run unasked.
    call = _description(tuner.nargs | kwargs)
    compiled = vars(tuner).setdefault("_gpuequiv_compiled", set())
    if call not in compiled and "grid" in kwargs:
        compiled.add(call)
        warm_up = functools.partial(tuner.fn.run, *tuner.nargs.values(), **kwargs | {"warmup": True})
        compile_together(
            [functools.partial(warm_up, **item.all_kwargs()) for item in configs if not item.pre_hook]
        )
    return configs


def _description(arguments: dict[str, Any]) -> str:
    """All that usually decides how a launch is specialised."""
    plain = [value for value in arguments.values() if isinstance(value, int | str)]
    return str([*plain, *(getattr(value, "dtype", "") for value in arguments.values())])
