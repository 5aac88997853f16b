"""In a sweep, makes each autotuner launch the config whose turn it is, and names the kernels that get past it."""

import json
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from triton.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import KernelInterface

from ...model.events import NoteKind
from ...patching import wraps
from ...probe.inside import note, settings
from .source import function_of, kernel_name

__tracebackhide__ = True

_DOES_NOT_FIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)  # what the tuner itself drops
_DEFAULT_OPTIONS = {"num_ctas": 1}  # not worth printing
_tuned: weakref.WeakSet[Any] = weakref.WeakSet()  # the Python functions of the kernels that have configs
_is_in_turn: ContextVar[bool] = ContextVar("is_in_turn", default=False)


def take_turns() -> None:
    wraps(Autotuner, "run")(_run_in_turn)
    Autotuner.__init_subclass__ = classmethod(_sweep_subclass)

    @wraps(Autotuner, "__init__")
    def make_tuner(original: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> None:
        original(tuner, *args, **kwargs)
        if len(tuner.configs) > 1:
            _tuned.add(function_of(tuner))

    @wraps(KernelInterface, "__getitem__")
    def with_grid(original: Callable[..., Any], kernel: Any, grid: Any) -> Any:
        _forget_launches(kernel)
        return original(kernel, grid)

    @wraps(CompiledKernel, "launch_metadata")  # every launch asks for this
    def launch_metadata(original: Callable[..., Any], kernel: Any, *args: Any) -> Any:
        if not _is_in_turn.get() and function_of(kernel.src) in _tuned:
            note(NoteKind.UNSWEPT, kernel_name(kernel.src), "")
        return original(kernel, *args)


def _sweep_subclass(subclass: type) -> None:
    if "run" in vars(subclass):
        wraps(subclass, "run")(_run_in_turn)


def _forget_launches(kernel: Any) -> None:
    """Empty the caches of the launchers around a tuner, such as FlagGems' `libentry`, so that they call it again.

    A cache is a dictionary that was empty at the launcher's first use.
    """
    launchers = []
    while hasattr(kernel, "fn") and not isinstance(kernel, Autotuner):
        launchers.append(kernel)
        kernel = kernel.fn
    if not isinstance(kernel, Autotuner):
        return
    for launcher in launchers:
        state = getattr(launcher, "__dict__", {})
        if "_gpuequiv_caches" not in state:
            state["_gpuequiv_caches"] = list(_empty_dictionaries(state))
        for cache in state["_gpuequiv_caches"]:
            cache.clear()


def _empty_dictionaries(state: dict[str, Any]) -> Iterator[dict[Any, Any]]:
    for value in state.values():
        items = value if isinstance(value, list | tuple) else [value]
        yield from (item for item in items if isinstance(item, dict) and not item)


def _run_in_turn(run: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Launch the first config that fits, from this turn's on. Nothing is timed, so nothing else writes."""
    if len(tuner.configs) < 2 or kwargs.get("warmup"):
        return run(tuner, *args, **kwargs)
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs, name = tuner.prune_configs(kwargs), kernel_name(tuner)
    sweep = settings("configs")
    first = int(sweep.get("turn", 0)) if sweep.get("only_kernel", name) == name else 0
    order = [*range(first, len(configs)), *range(min(first, len(configs)))]
    for index in order:
        config = configs[index]
        facts = json.dumps([index, len(configs), _config_text(config)])
        note(NoteKind.CONFIG, name, facts)  # first, since the launch may never return
        # With one config to choose from, a tuner of any class launches it without timing it.
        every_config, tuner.configs, tuner.best_config = tuner.configs, [config], config
        token = _is_in_turn.set(True)
        try:
            return run(tuner, *args, **kwargs)
        except _DOES_NOT_FIT:
            note(NoteKind.DROPPED, name, facts)
            if index == order[-1]:
                raise
        finally:
            _is_in_turn.reset(token)
            tuner.configs = every_config
            if tuner.best_config is not config:
                note(NoteKind.DROPPED, name, facts)
                note(NoteKind.UNSWEPT, name, "")
    return run(tuner, *args, **kwargs)  # all were pruned: let Triton say so


def _config_text(config: Any) -> str:
    options = config.all_kwargs().items()
    return ", ".join(f"{key}={value}" for key, value in options if _DEFAULT_OPTIONS.get(key) != value)
