"""With no GPU, answers for NVML's library as the card would. Projects carry their own copies of its bindings."""

import ctypes
import sys
import traceback
from collections.abc import Callable
from typing import Any

from ..model.cards import Card
from ..patching import module_of, wraps
from .card import asked, posed_card

MEMORY = 16 << 30  # in bytes, for a card whose own is not known
_SUCCESS, _NOT_SUPPORTED, _DRIVER_NOT_LOADED = 0, 3, 9
_UUID = "GPU-00000000-0000-0000-0000-000000000000"
_VOLTA = 5  # NVML's number for it. Turing, Ampere, Ada, Hopper and Blackwell follow.


class _NvmlLibrary(ctypes.CDLL):
    def __getitem__(self, name: str) -> Any:
        return lambda *args: _call(name.removeprefix("nvml").partition("_v")[0], args)


def install() -> None:
    @wraps(ctypes.CDLL, "__init__")
    def load(original: Callable[..., Any], library: Any, name: Any, *args: Any, **kwargs: Any) -> None:
        if "libnvidia-ml.so" in str(name):
            library.__class__, name = _NvmlLibrary, None
        original(library, name, *args, **kwargs)


def _answers(card: Card) -> dict[str, tuple[Any, ...]]:
    """What each function writes through its last arguments."""
    memory = card.memory or MEMORY
    return {
        "Init": (),
        "InitWithFlags": (),
        "Shutdown": (),
        "DeviceGetCount": (1,),
        "DeviceGetHandleByIndex": (),
        "DeviceGetHandleByUUID": (),
        "DeviceGetIndex": (0,),
        "DeviceGetName": (card.title,),
        "DeviceGetUUID": (_UUID,),
        "DeviceGetCudaComputeCapability": card.capability,
        "DeviceGetArchitecture": (_VOLTA + sum(card.number >= first for first in (75, 80, 89, 90, 100)),),
        "DeviceGetMemoryInfo": ({"total": memory, "free": memory},),
    }


def _call(name: str, args: tuple[Any, ...]) -> int:
    frames = traceback.walk_stack(sys._getframe())
    if any(module_of(frame).startswith("pytest_gpuequiv.hardware") for frame, _ in frames):
        return _DRIVER_NOT_LOADED  # our own search for GPUs must not find this one
    answer = _answers(posed_card()).get(name)
    if answer is None:
        return _NOT_SUPPORTED
    asked("NVML")
    # The bindings pass a buffer for text, and `byref` of anything else.
    outputs = [each for each in args if isinstance(each, ctypes.Array) or hasattr(each, "_obj")]
    for output, value in zip(outputs, answer, strict=False):
        if isinstance(value, str):
            output.value = value.encode()
        elif isinstance(value, dict):
            for field, number in value.items():
                setattr(output._obj, field, number)
        else:
            output._obj.value = value
    return _SUCCESS
