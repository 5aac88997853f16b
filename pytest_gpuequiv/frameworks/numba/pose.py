"""Shows the user's code another card through Numba's `Device`. Numba still compiles for the real one."""

from importlib import import_module
from typing import Any

from ...hardware.driver import unwatched
from ...patching import caller, is_in
from ..card import asked, posed_card


def install() -> None:
    card = posed_card()
    posed = {
        "name": card.title,
        "compute_capability": card.capability,
        "COMPUTE_CAPABILITY_MAJOR": card.capability[0],
        "COMPUTE_CAPABILITY_MINOR": card.capability[1],
        "MULTIPROCESSOR_COUNT": card.sms,
        "MAX_THREADS_PER_MULTI_PROCESSOR": card.threads_per_sm,
        "MAX_THREADS_PER_MULTIPROCESSOR": card.threads_per_sm,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": card.shared_memory,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": card.shared_memory_per_sm,
    }

    def get_attribute(device: Any, name: str) -> Any:
        if name not in posed or not _user_is_asking():
            return object.__getattribute__(device, name)
        asked("numba.cuda")
        if name == "name" and isinstance(object.__getattribute__(device, name), bytes):  # in older releases
            return str(posed[name]).encode()
        if name == "compute_capability":
            real = object.__getattribute__(device, name)
            return real._make(posed[name]) if hasattr(real, "_make") else posed[name]
        return posed[name]

    device_class = import_module("numba.cuda.cudadrv.driver").Device
    device_class.__getattribute__ = get_attribute
    for name in ("__init__", "__getattr__"):  # these ask the driver, which would pose
        setattr(device_class, name, unwatched()(getattr(device_class, name)))


def _user_is_asking() -> bool:
    frame = caller()
    while frame.f_back and frame.f_code.co_name == "__getattr__":  # `cuda.gpus[0]` passes the question on
        frame = frame.f_back
    return not is_in(frame, "numba", "numba_cuda")
