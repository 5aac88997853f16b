"""Makes PyTorch refuse the operators that it would refuse on a stand-in's card.

The refusals are PyTorch's own. An operator is first rehearsed with the card's properties in place of this GPU's,
on a stream that is being captured, so that nothing runs. If that raises nothing of the card, it then runs as usual.
"""

import ctypes
import functools
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...hardware import driver
from ...probe.inside import HOST_ARCH, library
from ..card import asked, fails_on_card, posed_card, refused_only_here

__tracebackhide__ = True

# The operators that check which GPU they are on, with their overloads.
_CHECKING = re.compile(
    r"aten::(_scaled_(grouped_)?mm|_grouped_mm|(b|add|baddb)?mm\.dtype|_(flash|efficient)_attention"
    r"|_scaled_dot_product_(flash|efficient)_attention(?!_for_cpu)|\w+_int4pack(_mm)?$|_mixed_dtypes_linear"
    r"|_sparse_semi_structured_)"
)
_OF_THE_GPU = re.compile(
    r"compute capabilit|\bsm_? ?\d{2,3}|\b[abh][123]00\b|ampere|hopper|blackwell"
    r"|\bgpus\b|your device|this device|this gpu",
    re.I,
)
_CUBLAS_REFUSES = "CUBLAS_STATUS_NOT_SUPPORTED"
_BLOCK_SCALED = re.compile("float8_e8m0|float4_e2m1")  # cuBLAS multiplies these from sm100 on
_FIRST_BLACKWELL, _RELAXED_CAPTURE, _MOST_KEPT = 100, 2, 4096
_overrides: list[Any] = []  # PyTorch drops a library's kernels with the library
_refusals: dict[str, str] = {}  # by the description of a call; empty where the card accepts it


def install() -> None:
    if library() and posed_card().number != HOST_ARCH:
        sys.modules["torch"].cuda._lazy_call(_check_operators)


def _check_operators() -> None:
    torch = sys.modules["torch"]
    if not hasattr(torch.library, "get_kernel"):  # before PyTorch 2.9
        return
    overrides = torch.library.Library("aten", "IMPL")
    _overrides.append(overrides)
    for name in filter(_CHECKING.match, torch._C._dispatch_get_all_op_names()):
        if torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA"):
            kernel = functools.partial(_call, name, torch.library.get_kernel(name, "CUDA").call_boxed)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of overriding a kernel
                overrides.impl(name, kernel, "CUDA", with_keyset=True)


def _call(name: str, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    torch, call = sys.modules["torch"], functools.partial(kernel, *args, **kwargs)
    if _is_rehearsing():
        return call()
    description = f"{name} {_described([*args[1:], *kwargs.values()])}"
    if description not in _refusals:
        if torch.cuda.is_current_stream_capturing():
            return call()
        if len(_refusals) > _MOST_KEPT:
            _refusals.clear()
        _refusals[description] = _rehearse(call)
    operator = name.removeprefix("aten::")
    refusal = _refusals[description]
    if refusal or "attention" not in name:  # attention has kernels for every card, so that says little
        asked(name, of_arch_alone=True)
    if refusal:
        raise fails_on_card(RuntimeError(refusal), f"PyTorch refuses {operator}: {refusal}")
    try:
        return call()
    except (RuntimeError, ValueError) as error:
        headline = str(error).partition("\n")[0]
        needs_blackwell = (
            _BLOCK_SCALED.search(description) and HOST_ARCH < _FIRST_BLACKWELL <= posed_card().number
        )
        if _OF_THE_GPU.search(headline) or (needs_blackwell and _CUBLAS_REFUSES in headline):
            why = f"PyTorch accepts this {operator} on that card, and not on this GPU"
            refused_only_here(error, f"{why}: {headline[:200]}")
        raise


def _described(value: Any) -> Any:
    """All that PyTorch's checks look at."""
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if isinstance(value, sys.modules["torch"].Tensor):
        return value.dtype, tuple(value.shape), value.stride(), value.device
    return value


def _is_rehearsing() -> bool:
    probe = library()
    return bool(probe and probe.gpuequiv_pose_to_pytorch(0))


def _rehearse(call: Callable[[], Any]) -> str:
    """PyTorch's words, if it refuses this call on the card. Any other error is of the rehearsal, or comes again."""
    try:
        with _as_on_card():
            call()
    except (RuntimeError, ValueError) as error:
        headline = str(error).partition("\n")[0]
        if _OF_THE_GPU.search(headline) and "CUDA error" not in headline:
            return headline
    return ""


@functools.cache
def _stream(device: int) -> Any:
    return sys.modules["torch"].cuda.Stream(device)


@contextmanager
def _as_on_card() -> Iterator[None]:
    cuda, probe = sys.modules["torch"].cuda, library()
    assert probe
    with driver.unwatched():
        stream = _stream(cuda.current_device())
        handle, graph = ctypes.c_void_p(stream.cuda_stream), ctypes.c_void_p()
        with cuda.stream(stream):
            driver.call("cuStreamBeginCapture_v2", handle, _RELAXED_CAPTURE)
            probe.gpuequiv_pose_to_pytorch(1)
            try:
                yield
            finally:
                probe.gpuequiv_pose_to_pytorch(-1)
                with suppress(driver.DriverError):  # the operator may have invalidated the capture
                    driver.call("cuStreamEndCapture", handle, ctypes.byref(graph))
                    driver.call("cuGraphDestroy", graph)
