"""Shows the user's code another card through `torch.cuda`. So do PyTorch's own helpers, and Inductor.

Its C++ still sees the real one.
"""

import sys
from collections.abc import Callable
from typing import Any

from ...model.cards import Card
from ...model.events import ModelShown
from ...model.kernels import CardKernel, Reach
from ...patching import caller, is_in, module_of, wraps
from ...probe.inside import HOST_ARCH, emit_once
from ..card import asked, posed_card

# These parts of PyTorch load or build code for what they find, or copy how its kernels draw random numbers.
_TOLD_THE_TRUTH = (
    "torch._inductor.codegen.cuda.cuda_env",
    "torch._inductor.codegen.halide",
    "torch._prims.rng_prims",
    "torch.backends.cudnn",
    "torch.cuda._utils",
    "torch.utils.cpp_extension",
)
_OF_THE_MODEL = ("name", "multi_processor_count", "total_memory", "__dict__")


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
        if card.memory:
            self.total_memory = card.memory

    def __getattribute__(self, name: str) -> Any:
        if name in _OF_THE_MODEL:
            emit_once(ModelShown())
        return object.__getattribute__(self, name)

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
        if _is_posed_to():
            return _Properties(original(device), card)
        return original(device)


def _is_posed_to() -> bool:
    frame = caller()
    while frame.f_back and module_of(frame) == "torch.cuda":
        if frame.f_code.co_name.startswith("_check_"):  # whether this build of PyTorch suits the GPU
            return False
        frame = frame.f_back
    if not is_in(frame, "torch"):
        asked("torch.cuda", of_arch_alone=True)  # until a fact of the model is read
    return not module_of(frame).startswith(_TOLD_THE_TRUTH)


def follow_jiterator() -> None:
    """PyTorch builds the user's source for this GPU, and loads it among its own kernels."""

    @wraps(sys.modules["torch.cuda.jiterator"]._JittedFunction, "__call__")
    def call(original: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
        if posed_card().number != HOST_ARCH:
            why = "PyTorch builds it for this GPU alone"
            emit_once(CardKernel(function.kernel_name, "torch.cuda.jiterator", Reach.UNTRIED, why))
        return original(function, *args, **kwargs)


def let_dynamo_hold_properties() -> None:
    """As it traces the user's code, it makes their calls for them, and can keep only values of known types."""
    sys.modules["torch._dynamo.utils"].common_constant_types.add(_Properties)
