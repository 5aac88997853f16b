"""Shows the user's code another card through CuPy. CuPy itself still sees the real one."""

import ctypes
import dis
import gc
import sys
from collections.abc import Callable
from typing import Any

from ...patching import caller, is_in, wraps
from ..card import asked, posed_card


def _is_users_call() -> bool:
    if is_in(caller(), "cupy", "cupyx"):
        return False
    asked("cupy.cuda")
    return True


def _is_users_look_up(name: str) -> bool:
    """CuPy's compiled code has no frames, so its own look-up of an attribute seems to come from the user's line.

    That line is then in a call, and in none to `getattr` with this name.
    """
    frame = caller()
    in_call = "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]
    is_named = name in (frame.f_code.co_consts if in_call else frame.f_code.co_names)
    return is_named and _is_users_call()


def install() -> None:
    cupy = sys.modules["cupy"]
    card = posed_card()
    major, minor = card.capability
    # For each fact: its key in `Device.attributes`, and its key in `getDeviceProperties`.
    facts = {
        ("ComputeCapabilityMajor", "major"): major,
        ("ComputeCapabilityMinor", "minor"): minor,
        ("MultiProcessorCount", "multiProcessorCount"): card.sms,
        ("MaxThreadsPerMultiProcessor", "maxThreadsPerMultiProcessor"): card.threads_per_sm,
        ("MaxBlocksPerMultiprocessor", "maxBlocksPerMultiProcessor"): card.blocks_per_sm,
        ("MaxSharedMemoryPerBlockOptin", "sharedMemPerBlockOptin"): card.shared_memory,
        ("MaxSharedMemoryPerMultiprocessor", "sharedMemPerMultiprocessor"): card.shared_memory_per_sm,
    }
    attributes = {key: value for (key, _), value in facts.items()}
    properties = {key: value for (_, key), value in facts.items()} | {"name": card.title.encode()}
    if card.memory:
        properties["totalGlobalMem"] = card.memory
    runtime = cupy.cuda.runtime
    by_number = {getattr(runtime, f"cudaDevAttr{key}", None): value for key, value in attributes.items()}

    @wraps(runtime, "getDeviceProperties")
    def get_properties(original: Callable[..., Any], device: int) -> Any:
        return original(device) | (properties if _is_users_call() else {})

    @wraps(runtime, "deviceGetAttribute")
    def get_attribute(original: Callable[..., Any], attribute: int, device: int) -> Any:
        if attribute in by_number and _is_users_call():
            return by_number[attribute]
        return original(attribute, device)

    @wraps(cupy.cuda.device, "get_compute_capability")
    def get_capability(original: Callable[..., Any]) -> Any:
        return str(card.number) if _is_users_call() else original()

    _pose_property(cupy.cuda.Device, "compute_capability", lambda real: str(card.number))
    _pose_property(cupy.cuda.Device, "attributes", lambda real: real | attributes)


def _pose_property(kind: type, name: str, posed: Callable[[Any], Any]) -> None:
    original = vars(kind)[name]

    def get(instance: Any) -> Any:
        real = original.__get__(instance)
        return posed(real) if _is_users_look_up(name) else real

    # A compiled class refuses setattr, so its dictionary is changed directly.
    (members,) = gc.get_referents(vars(kind))
    members[name] = property(get)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
