"""Shows the user's code another card through JAX's devices. XLA still compiles for the real one."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ...model.events import NoteKind
from ...model.kernels import CardKernel, Reach
from ...patching import caller, is_in, module_of
from ...probe.inside import HOST_ARCH, emit_once, note
from ..card import asked, posed_card

# The parts of JAX that ask on the user's behalf: its skip guards, its own Pallas kernels, and Pallas's refusals.
_POSED_TO = ("jax._src.test_util", "jax.experimental.pallas.ops", "jax._src.pallas.triton")
_MOSAIC = ("jax.experimental.mosaic", "jax._src.pallas.mosaic_gpu")
_UNTRIED = CardKernel("a Mosaic GPU kernel", "", Reach.UNTRIED, "XLA builds it for this GPU alone")


def install() -> None:
    card, device_class = posed_card(), sys.modules["jax"].Device
    posed = {
        "device_kind": card.title,
        "compute_capability": "{}.{}".format(*card.capability),
        "core_count": card.sms,
        "shared_memory_per_block_optin": card.shared_memory,
    }
    for name, value in posed.items():
        member = vars(device_class).get(name)
        real = member.__get__ if member else functools.partial(_dynamic_attribute, name)
        setattr(device_class, name, property(functools.partial(_answer, real, value)))


def _dynamic_attribute(name: str, device: Any) -> Any:
    return device.__getattr__(name)


def _answer(real: Callable[[Any], Any], posed: Any, device: Any) -> Any:
    value, frame = real(device), caller()
    if device.platform != "gpu":
        return value
    if module_of(frame).startswith(_MOSAIC) and posed_card().number != HOST_ARCH:
        emit_once(_UNTRIED)
        note(NoteKind.SUBSTITUTED, _UNTRIED.name, _UNTRIED.why)
    if is_in(frame, "jax", "jaxlib", "jax_plugins", "jax_triton") and not module_of(frame).startswith(
        _POSED_TO
    ):
        return value
    asked("jax.Device")
    return posed
