"""With no GPU, runs the operators that a suite meant for one: large products, its own, and `torch.compile`."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ...model.kernels import CardKernel, Reach
from ...patching import wraps
from ...probe.garbage import garbage
from ...probe.inside import emit_once
from .host_tensors import call_posing, is_on_device, tensors_in

__tracebackhide__ = True

# In multiplications. One core does the first in about a second.
_LARGEST_PRODUCT = 2**35
_LARGEST_PRODUCT_OF_GARBAGE = 2**24
_HALVES = (torch.float16, torch.bfloat16)
_COMPILED = CardKernel("torch.compile", "", Reach.UNTRIED, "with no GPU, its code runs uncompiled")

_products = torch.library.Library("aten", "IMPL")
_kernels: dict[str, dict[str, Callable[..., Any]]] = {}  # by operator, and then by "CPU" or "CUDA"


def install() -> None:
    with warnings.catch_warnings(action="ignore"):  # of replacing PyTorch's kernels
        for name in ("mm", "bmm", "addmm", "baddbmm"):
            _products.impl(name, functools.partial(_product, getattr(torch, name)), "CPU")
    wraps(torch.library.Library, "impl")(_register_on_host)
    wraps(torch, "compile")(_leave_uncompiled)


def _product(function: Callable[..., Any], *operands: Any, **factors: Any) -> Any:
    """A product of matrices, in a forward or a backward pass. Halves are summed in float32, as a GPU sums them."""
    with torch._C.DisableTorchFunction():
        left, right = operands[-2:]
        shape = *left.shape[:-1], *right.shape[-1:]
        size = math.prod(shape) * math.prod(left.shape[-1:])
        limit = _LARGEST_PRODUCT_OF_GARBAGE if garbage.why else _LARGEST_PRODUCT
        if size > limit and is_on_device(left):
            sides = " by ".join("×".join(map(str, each.shape)) for each in (left, right))
            garbage.add(f"a product of {sides} is too large for the host")
            return left.new_zeros(shape)
        if left.dtype in _HALVES and all(each.dtype == left.dtype for each in operands):
            operands = tuple(each.float() for each in operands)
        # The form with `out` is another operator, which is still PyTorch's own.
        return function(*operands, **factors, out=operands[-1].new_empty(0)).to(left.dtype)


def _register_on_host(
    register: Callable[..., Any], library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
) -> None:
    """The host dispatches to an operator's kernel for the CPU, so that one must choose between the two."""
    key = dispatch_key or library.dispatch_key
    if library.ns in ("aten", "prims") or fn is torch.library.fallthrough_kernel:
        register(library, op_name, fn, dispatch_key, **options)
    elif key in ("CPU", "CUDA"):
        kernels = _kernels.setdefault(f"{library.ns}::{str(op_name).rpartition('::')[2]}", {})
        is_registered = bool(kernels.keys() - {key})
        kernels[key] = fn
        if not is_registered:
            register(library, op_name, functools.partial(_dispatch, kernels), "CPU", **options)
    elif key.startswith(("Composite", "Autograd")) or not key:
        register(library, op_name, functools.partial(call_posing, fn), dispatch_key, **options)
    else:
        register(library, op_name, fn, dispatch_key, **options)


def _dispatch(kernels: dict[str, Callable[..., Any]], /, *args: Any, **kwargs: Any) -> Any:
    key = "CUDA" if any(map(is_on_device, tensors_in(args))) else "CPU"
    kernel = kernels.get(key) or next(iter(kernels.values()))
    return call_posing(kernel, *args, **kwargs)


def _leave_uncompiled(original: Callable[..., Any], model: Any = None, **options: Any) -> Any:
    """Inductor would write C++ for the host. Uncompiled, the user's Triton kernels are still launched."""
    if model is None:
        return functools.partial(_leave_uncompiled, original)
    if isinstance(model, type):
        return model
    if isinstance(model, torch.nn.Module):
        model.register_forward_pre_hook(lambda module, inputs: emit_once(_COMPILED))
        return model

    @functools.wraps(model)
    def uncompiled(*args: Any, **kwargs: Any) -> Any:
        emit_once(_COMPILED)
        return model(*args, **kwargs)

    return uncompiled
