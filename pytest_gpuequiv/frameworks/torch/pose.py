"""Shows the user's code another card through `torch.cuda`. PyTorch itself still sees the real one."""

import sys
from collections.abc import Callable
from typing import Any

from ...model.cards import Card
from ...patching import caller, is_in, module_of, wraps
from ..card import asked, posed_card

_PLAIN_GETTERS = ("get_device_capability", "get_device_name", "is_bf16_supported", "is_tf32_supported")


class _Properties:
    """What `get_device_properties` gives on a stand-in."""

    def __init__(self, real: Any, card: Card) -> None:
        self._real = real
        self.name = card.title
        self.major, self.minor = card.capability
        self.multi_processor_count = card.sms
        self.max_threads_per_multi_processor = card.threads_per_sm
        self.shared_memory_per_block_optin = card.shared_memory
        self.shared_memory_per_multiprocessor = card.shared_memory_per_sm

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def __repr__(self) -> str:
        return (
            f"_CudaDeviceProperties(name={self.name!r}, major={self.major}, minor={self.minor}, "
            f"multi_processor_count={self.multi_processor_count})"
        )


def install() -> None:
    # PyTorch defines the function that all its getters use only when it starts CUDA.
    sys.modules["torch"].cuda._lazy_call(lambda: _pose(posed_card()))


def _pose(card: Card) -> None:
    @wraps(sys.modules["torch"].cuda, "_get_device_properties")
    def properties(original: Callable[..., Any], device: int) -> Any:
        if _user_is_asking():
            asked("torch.cuda")
            return _Properties(original(device), card)
        return original(device)


def _user_is_asking() -> bool:
    frame, wants_plain_value = caller(), False
    while frame.f_back and module_of(frame) == "torch.cuda":
        if frame.f_code.co_name in _PLAIN_GETTERS:
            wants_plain_value = True
        elif frame.f_code.co_name != "get_device_properties":
            return False
        frame = frame.f_back
    # While torch.compile traces the user's code, it makes their calls for them. It can hold no object of ours.
    if module_of(frame).startswith("torch._dynamo.variables"):
        return wants_plain_value
    return not is_in(frame, "torch")
