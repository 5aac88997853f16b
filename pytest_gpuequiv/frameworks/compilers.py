"""Knows when the user's code is compiling a kernel, so that the GPU can be lent to another run meanwhile."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ..patching import after_import, wraps

Pause = Callable[[], AbstractContextManager[None]]

# Functions that compile, and leave the GPU alone. XLA and torch.compile time kernels as they compile.
_COMPILERS = {
    "triton.compiler": "compile",
    "triton.runtime.build": "_build",  # a launcher, with the C compiler
    "torch.utils.cpp_extension": "_run_ninja_build",
    "cupy.cuda.compiler": "_compile_using_nvrtc_no_warning",
}
_pauses: dict[int, Pause] = {}  # by the system's id of the thread, which a forked child does not share


def install() -> None:
    for module, name in _COMPILERS.items():
        after_import(module, functools.partial(_watch, module, name))


def _watch(module: str, name: str) -> None:
    if hasattr(sys.modules[module], name):
        wraps(sys.modules[module], name)(_compile)


def _compile(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    with compiling():
        return original(*args, **kwargs)


@contextmanager
def each_inside(pause: Pause) -> Iterator[None]:
    """In this block, each compile that this thread makes happens inside `pause()`."""
    _pauses[threading.get_native_id()] = pause
    try:
        yield
    finally:
        _pauses.pop(threading.get_native_id(), None)


@contextmanager
def compiling() -> Iterator[None]:
    """Marks a block as a compile. Of nested ones, the outermost counts."""
    thread = threading.get_native_id()
    pause = _pauses.pop(thread, None)
    if pause is None:
        yield
        return
    try:
        with pause():
            yield
    finally:
        _pauses[thread] = pause
