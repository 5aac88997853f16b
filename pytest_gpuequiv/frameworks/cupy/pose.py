"""Shows the user's code another card through CuPy. CuPy itself still sees the real one."""

import ctypes
import gc
import sys
from collections.abc import Callable
from typing import Any

from ...patching import caller, is_in, wraps
from ..card import asked, posed_card


def _user_asks_for(name: str) -> bool:
    """CuPy's compiled code has no frames, so its own question seems to come from the user's line.

    Such a line does not name what is asked for.
    """
    frame = caller()
    if name not in frame.f_code.co_names or is_in(frame, "cupy", "cupyx"):
        return False
    asked("cupy.cuda")
    return True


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
        return original(device) | (properties if _user_asks_for("getDeviceProperties") else {})

    @wraps(runtime, "deviceGetAttribute")
    def get_attribute(original: Callable[..., Any], attribute: int, device: int) -> Any:
        if attribute in by_number and _user_asks_for("deviceGetAttribute"):
            return by_number[attribute]
        return original(attribute, device)

    _pose_property(cupy.cuda.Device, "compute_capability", lambda real: str(card.number))
    _pose_property(cupy.cuda.Device, "attributes", lambda real: real | attributes)


def _pose_property(kind: type, name: str, posed: Callable[[Any], Any]) -> None:
    original = vars(kind)[name]

    def get(instance: Any) -> Any:
        real = original.__get__(instance)
        return posed(real) if _user_asks_for(name) else real

    # A compiled class refuses setattr, so its dictionary is changed directly.
    (members,) = gc.get_referents(vars(kind))
    members[name] = property(get)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
