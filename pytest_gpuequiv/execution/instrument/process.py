"""What this process has been asked to do, and how it tells its parent what happened."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ...hardware.cards import card_from_text

CARD = card_from_text(os.environ["GPUEQUIV_CARD"]) if "GPUEQUIV_CARD" in os.environ else None
HOST_ARCH = int(os.environ.get("GPUEQUIV_HOST_ARCH", 0))  # of the real GPU
OWN_PTX = "GPUEQUIV_OWN_PTX" in os.environ  # the driver is to compile the user's kernels, and no others
SWEEPS = "GPUEQUIV_SWEEP" in os.environ  # autotuners run the config that `turn` names


@dataclass
class Turn:
    """Which autotune config this run takes. A worker sets it for each call."""

    config: int = int(os.environ.get("GPUEQUIV_CONFIG", 0))
    only_kernel: str = os.environ.get("GPUEQUIV_ONLY_KERNEL", "")  # the others then take their first


turn = Turn()
_written: set[str] = set()


def start_call(config: int, only_kernel: str) -> None:
    turn.config, turn.only_kernel = config, only_kernel
    _written.clear()


def note(kind: str, subject: str, text: str) -> None:
    """Add to this call's evidence. evidence/model.py says what the kinds mean."""
    line = "\t".join(" ".join(field.split()) for field in ("note", kind, subject, text))
    if line not in _written and "GPUEQUIV_NOTES" in os.environ:
        _written.add(line)
        with open(os.environ["GPUEQUIV_NOTES"], "a", encoding="utf-8", errors="backslashreplace") as notes:
            notes.write(line + "\n")


def explained(error: Exception, kind: str, text: str) -> Exception:
    """The error, with a note that counts only if it ends the run. The user's code or a tuner may catch it."""
    error.add_note(f"gpuequiv, {kind}: {' '.join(text.split())}")
    return error


@functools.cache
def probe() -> ctypes.CDLL | None:
    """The probe's library, if this process has one."""
    if "GPUEQUIV_TALLY" in os.environ:
        with suppress(OSError):
            return ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"], ctypes.RTLD_GLOBAL)
    return None


@contextmanager
def tagged(origin: str, kind: str = "", why: str = "", *, is_limited: bool = False) -> Iterator[None]:
    """Tell the probe about the device code that this block loads, so that it can speak of each launch."""
    library = probe()
    if library:
        library.gpuequiv_tag(os.fsencode(origin), kind.encode(), why.encode(), is_limited)
    try:
        yield
    finally:
        if library:
            library.gpuequiv_tag(b"", b"", b"", False)


def caller() -> FrameType:
    """The nearest frame outside this package."""
    frame = sys._getframe()
    while frame.f_back and module_of(frame).startswith(__package__ or ""):
        frame = frame.f_back
    return frame


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_in(frame: FrameType, *packages: str) -> bool:
    return module_of(frame).partition(".")[0] in packages


def wraps(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """A decorator: the function takes the place of `owner.name`, and gets the original as its first argument."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return replacement(original, *args, **kwargs)

        setattr(owner, name, wrapper)

    return install
