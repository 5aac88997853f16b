"""Makes one compile in a child, and keeps that child for the next.

A kept child sees the program as it was at the fork, and a kernel may read a value that has changed since. So its
kernel counts only if its first IR is the one that this process makes. If anything goes wrong, a new child tries again.
"""

import functools
import io
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from typing import Any

import triton
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource
from triton.runtime.cache import get_cache_manager

from ...patching import wraps
from ...probe.inside import HOST_ARCH
from . import children
from .children import KeptChild, Pipes, Task
from .compiling import cached_only, compiling_here, real_compile, require_cached
from .source import from_first_error

__tracebackhide__ = True

_LATER_STAGES = ("triton._C.", CUDABackend.__module__)  # the modules that hold them

is_for_host: ContextVar[bool] = ContextVar("is_for_host", default=False)  # the kernel then sees this GPU
_on_first_ir: ContextVar[Callable[[str], None] | None] = ContextVar("on_first_ir", default=None)
_kernels: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by their ids
_kept: list[tuple[KeptChild, list[Any]]] = []  # each with the settings that it was forked under


class CompilerCrashed(RuntimeError):
    pass


class _OutOfDate(Exception):
    """The kept child cannot make this compile."""


class _FirstIR(BaseException):
    """Ends a compile with the text of its first IR."""


def install() -> None:
    @wraps(triton.JITFunction, "__init__")
    def make_kernel(original: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> None:
        original(kernel, *args, **kwargs)
        _kernels[id(kernel)] = kernel

    @wraps(ASTSource, "make_ir")
    def make_ir(original: Callable[..., Any], *args: Any) -> Any:
        module, listener = original(*args), _on_first_ir.get()
        if listener:
            context = args[-1]
            # Older releases stop their threads only as a compile ends. If they stay, a later fork can hang.
            if hasattr(context, "disable_multithreading"):
                context.disable_multithreading()
            listener(str(module))
        return module


def first_ir(compile_it: Task) -> str:
    def stop(text: str) -> None:
        raise _FirstIR(text)

    token = _on_first_ir.set(stop)
    try:
        with compiling_here():
            return str(compile_it().asm.get("source"))  # if another process has just cached it
    except _FirstIR as first:
        return str(first)
    finally:
        _on_first_ir.reset(token)


def compile_safely(src: Any, target: Any, options: Any = None, **extra: Any) -> Any:
    """As `triton.compile`. Unless the kernel is cached, a child tries it first."""
    compile_it = functools.partial(real_compile, src, target, options, **extra)
    if children.is_child:
        return compile_it()
    kernel = cached_only(compile_it)
    if kernel:
        return kernel
    require_cached()
    with suppress(Exception):  # it is out of date or has ended, or an argument cannot be pickled
        kernel = _by_kept_child(compile_it)
    if kernel:
        return kernel
    with _keeping(KeptChild(compile_it)) as child, closing(child.first):
        _build_launcher(src)
        ending = child.first.wait()
    if ending.crash:
        raise CompilerCrashed(f"the compiler crashed ({ending.crash}):\n{from_first_error(ending.output)}")
    try:
        with redirect_stdout(io.StringIO()):  # when ptxas fails, Triton prints all the PTX
            return compile_it()  # from the cache, or to raise what the child raised
    except RuntimeError as error:
        error.add_note(from_first_error(ending.output))  # MLIR prints its reasons, and raises without them
        raise


def _by_kept_child(compile_it: functools.partial[Any]) -> Any:
    """The kernel, or None. Gluon makes its first IR in another way."""
    src = compile_it.args[0]
    if not _kept or type(src) is not ASTSource:
        return None
    task = _pickled(
        functools.partial(_compile_in_kept_child, is_for_host.get(), compile_it.args, compile_it.keywords)
    )
    child, settings = _kept.pop()
    with _keeping(child):
        if settings != _settings():
            raise _OutOfDate
        child.send(task)
        theirs = child.receive()  # the child goes first, since this step can abort too
        if theirs != first_ir(compile_it):
            raise _OutOfDate
        child.send(b"publish")
        _build_launcher(src)
        child.wait()
    return cached_only(compile_it)


def _compile_in_kept_child(for_host: bool, args: Any, kwargs: Any, parent: Pipes) -> None:
    """It sends its first IR and goes on, but publishes the kernel only once the parent has agreed."""

    def cache_for(key: str) -> Any:
        cache = get_cache_manager(key)

        @wraps(cache, "put_group")
        def publish(original: Callable[..., Any], *args: Any) -> Any:
            parent.reading.recv_bytes()
            return original(*args)

        return cache

    triton.compiler.compiler.get_cache_manager = cache_for
    is_for_host.set(for_host)
    _on_first_ir.set(parent.writing.send)
    real_compile(*args, **kwargs)


class _KernelsById(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (_kernel, (id(value),)) if isinstance(value, triton.JITFunction) else NotImplemented


def _kernel(number: int) -> Any:
    return _kernels[number]


def _pickled(task: Task) -> bytes:
    data = io.BytesIO()
    _KernelsById(data).dump(task)
    return data.getvalue()


@contextmanager
def _keeping(child: KeptChild) -> Iterator[KeptChild]:
    """The child takes the place of the one that is kept, unless the block raises and may have left it busy."""
    settings = _settings()
    try:
        yield child
    except BaseException:
        child.close()
        raise
    with suppress(IndexError):
        _kept.pop()[0].close()
    _kept.append((child, settings))


def _settings() -> list[Any]:
    """What the stages after the first IR may depend on. Triton's key shows only some of it."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    knobs = getattr(triton, "knobs", None)
    groups = [each for each in vars(knobs).values() if isinstance(each, knobs.base_knobs)] if knobs else []
    # A test may patch one of the passes, or a function that the backend calls.
    modules = [module for name, module in sys.modules.copy().items() if name.startswith(_LATER_STAGES)]
    return [variables, os.stat(".").st_ino, *(dict(vars(each)) for each in [CUDABackend, *groups, *modules])]


def _build_launcher(src: Any) -> None:
    """While the child compiles, build the launcher in C that some releases need for each signature.

    They cache it before they read the kernel's metadata, unless it has tensor descriptors.
    """
    if HOST_ARCH and "tensordesc" not in str(getattr(src, "signature", "")):
        with suppress(Exception):
            triton.runtime.driver.active.launcher_cls(src, None)
