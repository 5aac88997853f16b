"""Runs one launch in Triton's interpreter, with its known faults mended or refused.

Only a forked child may call `run`: none of these patches is undone.
"""

import dataclasses
import functools
import inspect
import math
import signal
import sys
import time
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from ...patching import is_in, wraps
from . import interpreter_syntax

_SECONDS_BEFORE_A_FORECAST = 0.2
_LONGEST_SUMMARY = 120
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_SCALAR_TYPES = {
    **{f"i{bits}": getattr(tl, f"int{bits}") for bits in (1, 8, 16, 32, 64)},
    **{f"u{bits}": getattr(tl, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": getattr(tl, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": tl.bfloat16,
}
# The interpreter has none of libdevice. These are the functions that kernels most often take from it.
_LIBDEVICE: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p")},
    **{name: getattr(np, name) for name in ("sqrt", "sin", "cos", "tanh", "rint")},
    **{f"fast_{name}f": getattr(np, name) for name in ("exp", "log", "log2")},
    "rsqrt": lambda values: 1 / np.sqrt(values),
}


class OverBudget(BaseException):
    """The launch needs at least `seconds`. No `except Exception` on the way may catch it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class FailedDeviceAssert(BaseException):
    """A `tl.device_assert` did not hold. Any `Exception` is taken for a fault of the interpreter's."""


def run(compiled: Any, grid: tuple[int, int, int], arguments: Sequence[Any], seconds: float) -> float:
    """Run a compiled kernel's source on its arguments in place, and give the processor's time that it took."""
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    if "torch" in sys.modules:
        sys.modules["torch"]._C.DisableTorchFunction().__enter__()
    _leave_tensors_in_place()
    _mend_language()
    interpreter_syntax.install()
    _mend_scalars()
    _mend_bfloat16()
    _interpret_device_functions()
    if "tt.assert" in compiled.asm["ttir"]:
        _check_assertions()
    kernel = compiled.src.fn
    arguments = [_as_declared(*each) for each in zip(arguments, kernel.params, strict=True)]
    start = time.process_time()
    _keep_to_budget(math.prod(grid), seconds)
    try:
        interpreter.GridExecutor(_rewritten(kernel.fn), kernel.arg_names, grid)(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - start


def summary_of(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".partition("\n")[0][:_LONGEST_SUMMARY]


def _keep_to_budget(blocks: int, seconds: float) -> None:
    """Stop when the time is up, or as soon as the blocks so far show that it will be."""
    start, done = time.process_time(), 0

    def stop(*args: Any) -> None:
        raise OverBudget(seconds)

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)

    @wraps(interpreter.interpreter_builder, "set_grid_idx")
    def begin_block(original: Callable[..., Any], *index: int) -> None:
        nonlocal done
        taken = time.process_time() - start
        if done > 1 and taken > _SECONDS_BEFORE_A_FORECAST and taken / done * blocks > seconds:
            raise OverBudget(taken / done * blocks)
        done += 1
        original(*index)


def _leave_tensors_in_place() -> None:
    """It would copy them with PyTorch, whose threads do not survive a fork."""
    interpreter.GridExecutor._init_args_hst = lambda executor, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda executor, *args: None


def _mend_language() -> None:
    """Patch all of the language at once. The interpreter would patch only the parts that the kernel's module names."""
    for name in _LIBDEVICE:
        for module in (libdevice, tl.extra.cuda.libdevice):
            setattr(module, name, functools.partial(_elementwise, _LIBDEVICE[name]))

    @wraps(interpreter, "_patch_lang")
    def patch_language(original: Callable[..., Any], function: Any) -> Any:
        scope = original(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
        tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())  # NumPy 2.4 refuses its own
        tl.tensor.__bool__ = _truth
        _rebind_imported(function)
        return scope


def _elementwise(function: Callable[[Any], Any], tensor: Any) -> Any:
    return tl.tensor(interpreter.interpreter_builder.unary_op(tensor.handle, function), tensor.type)


def _truth(tensor: Any) -> bool:
    """The interpreter takes any block as true, which only Triton's own `if mask:` means."""
    data = tensor.handle.data
    if data.size == 1:
        return bool(data.item())
    if is_in(sys._getframe(1), "triton"):
        return True
    raise NotImplementedError("a block of values is used as one truth value")


def _rebind_imported(function: Any) -> None:
    """Point the names that a module took from Triton's language, such as `exp = tl.exp`, at the patched ones."""
    names = function.__globals__
    for name in function.__code__.co_names:
        value = names.get(name)
        if inspect.isfunction(value) and value.__module__.startswith("triton.language"):
            names[name] = getattr(sys.modules[value.__module__], value.__name__, value)


def _mend_scalars() -> None:
    """A compiled kernel gets a float as a float32, and a bool as one bit."""

    @wraps(interpreter, "_implicit_cvt")
    def convert(original: Callable[..., Any], value: Any) -> Any:
        if not isinstance(value, bool | float):
            return original(value)
        return _scalar(value, tl.int1 if isinstance(value, bool) else tl.float32)


def _as_declared(value: Any, parameter: Any) -> Any:
    """The interpreter ignores an annotation such as `scale: tl.float64`, which the compiler follows."""
    kind = _SCALAR_TYPES.get(parameter.annotation_type)
    return _scalar(value, kind) if kind and isinstance(value, int | float) else value


def _scalar(value: float, kind: Any) -> Any:
    data = np.array([value]).astype(interpreter._get_np_dtype(kind))
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def _check_assertions() -> None:
    """The interpreter skips them all. Those for overflow, which a debug build adds, stay off."""
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, debug=True, sanitize_overflow=False)

    def check(condition: Any, message: str, *place: Any) -> None:
        if not condition.data.all():
            raise FailedDeviceAssert(message)

    builder.create_assert = check


def _mend_bfloat16() -> None:
    """The interpreter keeps bfloat16 as integers, does arithmetic on those, and truncates when it converts."""
    builder = interpreter.interpreter_builder
    builder.get_bf16 = lambda value: interpreter.TensorHandle(np.array([value], _BFLOAT16), tl.bfloat16)

    @wraps(interpreter, "_get_np_dtype")
    def numpy_type(original: Callable[..., Any], kind: Any) -> Any:
        return _BFLOAT16 if kind.scalar == tl.bfloat16 else original(kind)

    @wraps(interpreter, "_convert_float")
    def convert(original: Callable[..., Any], data: Any, source: Any, target: Any, rounding: Any) -> Any:
        if rounding == interpreter._ir.ROUNDING_MODE.RTZ:
            raise NotImplementedError("a conversion rounds towards zero")
        return data.astype(interpreter._get_np_dtype(target))

    # Its C++ knows only NumPy's own types.
    @wraps(interpreter._interpreter, "load")
    def load(original: Callable[..., Any], pointers: Any, mask: Any, other: Any, kind: Any) -> Any:
        if kind != _BFLOAT16:
            return original(pointers, mask, other, kind)
        return original(pointers, mask, other.view(np.uint16), np.dtype(np.uint16)).view(_BFLOAT16)

    @wraps(interpreter._interpreter, "store")
    def store(original: Callable[..., Any], pointers: Any, values: Any, mask: Any) -> Any:
        return original(pointers, values.view(np.uint16) if values.dtype == _BFLOAT16 else values, mask)

    @wraps(builder, "create_dot")
    def dot(original: Callable[..., Any], left: Any, right: Any, total: Any, *options: Any) -> Any:
        return original(_widened(left), _widened(right), total, *options)

    @wraps(interpreter.ReduceOps, "sum")
    def add_up(original: Callable[..., Any], reduction: Any, tensor: Any) -> Any:
        # NumPy would add halves one by one, and lose far more than a GPU's tree of sums does.
        return original(reduction, tl.tensor(_widened(tensor.handle), tensor.type))


def _widened(handle: Any) -> Any:
    if handle.data.dtype not in (_BFLOAT16, np.float16):
        return handle
    return interpreter.TensorHandle(handle.data.astype(np.float32), tl.float32)


def _interpret_device_functions() -> None:
    """Under TRITON_INTERPRET they would have been made for the interpreter. Here they were made for the compiler."""

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        return _device_function(function.fn)(*args, **kwargs)

    def bind(function: Any, tensor: Any, owner: Any = None) -> Any:
        return types.MethodType(function, tensor) if isinstance(tensor, tl.tensor) else function

    triton.JITFunction.__call__ = call
    triton.JITFunction.__get__ = bind  # for `x.sum()`


@functools.cache
def _device_function(function: Callable[..., Any]) -> Any:
    _rebind_imported(function)
    return _rewritten(function)


def _rewritten(function: Callable[..., Any]) -> Any:
    return interpreter.InterpretedFunction(function).rewrite()
