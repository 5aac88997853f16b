"""Takes the place of `triton.compile`: decides where a kernel is compiled, and how the driver gets it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import triton
from triton.backends import Backend, backends
from triton.backends.nvidia.compiler import CUDABackend
from triton.backends.nvidia.driver import CudaDriver

from ...patching import caller, is_in, wraps
from ..compilers import compiling
from .children import Task, run_in_children

__tracebackhide__ = True

real_compile = triton.compiler.compile


class NotCached(BaseException):
    """Stops a compile that the cache cannot answer. No `except Exception` on the way may catch it."""


# While this is a list, a compile that is not cached is added to it, and does not happen.
_postponed: ContextVar[list[Task] | None] = ContextVar("postponed", default=None)


@functools.cache
def allow_postponing() -> None:
    """From now on, a compile that is not cached can be put off for a child to make."""
    # Triton 3.3 loads its own copies of these classes from their files, which no patch would reach.
    backends["nvidia"] = Backend(CUDABackend, CudaDriver)

    @wraps(CUDABackend, "add_stages")
    def add_stages(original: Callable[..., Any], *args: Any) -> None:
        require_cached()  # Triton calls this once it has missed its cache
        original(*args)

    _replace_compile(_compile)


def wrap_compile(replacement: Callable[..., Any], *, inductors_too: bool = False) -> None:
    """Send the user's compiles to `replacement`, which gets the usual function as its first argument."""
    allow_postponing()
    usual = triton.compiler.compile

    def compile_kernel(src: Any, target: Any = None, options: Any = None, **kwargs: Any) -> Any:
        if is_in(caller(), "torch") and not inductors_too:
            return usual(src, target, options, **kwargs)
        return replacement(usual, src, target, options, **kwargs)

    _replace_compile(compile_kernel)


def _replace_compile(function: Callable[..., Any]) -> None:
    triton.compile = triton.compiler.compile = triton.compiler.compiler.compile = function


def require_cached() -> None:
    if _postponed.get() is not None:
        raise NotCached


@contextmanager
def _postponing() -> Iterator[list[Task]]:
    tasks: list[Task] = []
    token = _postponed.set(tasks)
    try:
        yield tasks
    finally:
        _postponed.reset(token)


@contextmanager
def compiling_here() -> Iterator[None]:
    """In this block, no compile is put off."""
    token = _postponed.set(None)
    try:
        yield
    finally:
        _postponed.reset(token)


def cached_only(task: Task) -> Any:
    """What a compile gives if that is cached, and otherwise None."""
    with suppress(NotCached), _postponing():
        return task()
    return None


def or_postpone(task: Task) -> Any:
    """What a compile gives. If it is being put off, a child will get this task."""
    try:
        return task()
    except NotCached:
        tasks = _postponed.get()
        assert tasks is not None
        tasks.append(task)
        raise


def _compile(*args: Any, **kwargs: Any) -> Any:
    return or_postpone(functools.partial(real_compile, *args, **kwargs))


def as_ptx(usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A kernel whose PTX goes to the driver in place of its cubin."""
    kernel = usual(*args, **kwargs)
    if "ptx" in kernel.asm:
        kernel.kernel = kernel.asm["ptx"].encode() + b"\0"
    return kernel


def compile_together(warm_ups: Sequence[Task]) -> None:
    """Fill the cache, in parallel, with what each of these would compile."""
    with compiling():
        with _postponing() as tasks:
            for warm_up in warm_ups:
                with suppress(NotCached, Exception):  # the launch itself will raise it again
                    warm_up()
        if len(tasks) > 1:
            run_in_children(tasks)
