"""Triton's autotuner: compiles its configs in parallel, and in a sweep launches the one whose turn it is."""

import functools
import json
from collections.abc import Callable
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from ...model.events import NoteKind
from ...patching import wraps
from ...probe.inside import note, settings
from .compiling import allow_postponing, compile_together
from .source import kernel_name

__tracebackhide__ = True

_DOES_NOT_FIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)  # what the tuner itself drops
_DEFAULT_OPTIONS = {"num_ctas": 1}  # not worth printing


@functools.cache
def compile_in_parallel() -> None:
    allow_postponing()
    wraps(Autotuner, "prune_configs")(_prune_and_compile)


def take_turns() -> None:
    wraps(Autotuner, "run")(_run_in_turn)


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


def _run_in_turn(run: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Launch the first config that fits, from this turn's on. Nothing is timed, so nothing else writes."""
    if len(tuner.configs) < 2 or kwargs.get("warmup"):
        return run(tuner, *args, **kwargs)
    arguments = tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs, name = tuner.prune_configs(kwargs), kernel_name(tuner)
    sweep = settings("configs")
    first = int(sweep.get("turn", 0)) if sweep.get("only_kernel", name) == name else 0
    order = [*range(first, len(configs)), *range(min(first, len(configs)))]
    for index in order:
        config = tuner.best_config = configs[index]
        facts = json.dumps([index, len(configs), _config_text(config)])
        note(NoteKind.CONFIG, name, facts)  # first, since the launch may never return
        try:
            if config.pre_hook:
                config.pre_hook({**arguments, **kwargs, **config.all_kwargs()})
            return tuner.fn.run(*args, **kwargs, **config.all_kwargs())
        except _DOES_NOT_FIT:
            note(NoteKind.DROPPED, name, facts)
            if index == order[-1]:
                raise
        finally:
            tuner.nargs = None
    return run(tuner, *args, **kwargs)  # all were pruned: let Triton say so


def _config_text(config: Any) -> str:
    options = config.all_kwargs().items()
    return ", ".join(f"{key}={value}" for key, value in options if _DEFAULT_OPTIONS.get(key) != value)
