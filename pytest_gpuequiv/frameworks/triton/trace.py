"""Tells the tracer of each launch of a Triton kernel. All that an autotuner tries first is part of that launch."""

import linecache
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from ...patching import after_import, wraps
from ...tracing.records import Replay, SourceLine
from ...tracing.tracer import active
from ..torch.tensors import NoSource, buffers_of, facts_of, is_on_default_stream, source_of
from .source import function_of

__tracebackhide__ = True

_VARIABLES = ("TRITON_F32_DEFAULT", "TRITON_INTERPRET", "TRITON_DEFAULT_FP_FUSION")  # they change the result


class _LastCall(threading.local):
    """The arguments that last reached a kernel itself, with its config and its heuristics among them."""

    arguments: dict[str, Any] | None = None


_last = _LastCall()


def install() -> None:
    for kind in (triton.JITFunction, Autotuner, Heuristics):
        wraps(kind, "run")(_run)
    after_import("triton.runtime.interpreter", _trace_interpreter)


def _trace_interpreter() -> None:
    wraps(sys.modules["triton.runtime.interpreter"].InterpretedFunction, "run")(_run)


def _run(original: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("warmup"):
        return original(kernel, *args, **kwargs)
    arguments = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    function, tracer = function_of(kernel), active()
    site = tracer and tracer.site(function.__name__, _definition(function))
    launch = None
    if tracer and site:
        launch = tracer.begin(
            site, lambda: buffers_of(arguments.items()), on_default_stream=is_on_default_stream()
        )
    if launch or _last.arguments is not None:
        _last.arguments = arguments
    try:
        return original(kernel, *args, **kwargs)
    finally:
        if tracer and launch:
            final, _last.arguments = _last.arguments or arguments, None
            tracer.end(
                launch,
                lambda: buffers_of(arguments.items()),
                lambda: facts_of(_launched_with(final).items()),
                lambda: _replay(function, _launched_with(final)),
            )


def _definition(function: Any) -> SourceLine:
    """The line of its `def`. Python gives that of its first decorator."""
    if "gpuequiv_place" not in vars(function):
        code = function.__code__
        lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
        below = next((index for index, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
        function.gpuequiv_place = SourceLine(code.co_filename, code.co_firstlineno + below, code.co_name)
    place: SourceLine = function.gpuequiv_place
    return place


def _launched_with(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with the grid first and as numbers."""
    rest = {name: value for name, value in arguments.items() if name not in ("grid", "warmup")}
    grid = arguments["grid"]
    return {"grid": tuple(map(int, grid(rest) if callable(grid) else grid)), **rest}


def _replay(function: Any, arguments: dict[str, Any]) -> Replay | None:
    """It imports the user's own kernel, so that it stops failing once that is mended."""
    module = sys.modules.get(function.__module__)
    if function_of(getattr(module, function.__name__, None)) is not function:
        return None
    grid = arguments.pop("grid")
    try:
        lines = [f"    {name}={source_of(name, value, _source)},\n" for name, value in arguments.items()]
    except NoSource:
        return None
    file = Path(function.__code__.co_filename).absolute()
    root = file.parents[function.__module__.count(".") + (file.name == "__init__.py")]
    code = f"triton_kernel({function.__module__!r}, {function.__name__!r})[{grid}](\n{''.join(lines)})"
    environment = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    return Replay(code, ["import triton.language as tl"], [str(root)], environment)


def _source(name: str, value: Any) -> str:
    if isinstance(value, triton.language.constexpr):
        return source_of(name, value.value, _source)
    if isinstance(value, triton.language.dtype):
        return f"tl.dtype({value.name!r})"
    raise NoSource(name)
