"""Tells the probe which line of the user's Python is allocating device memory."""

import atexit
import ctypes
import functools
import os

from ..probe.inside import library
from ..tracing.callers import callers


@functools.cache
def _kept(text: str) -> int:
    """The address of a copy that lasts, since the probe holds on to it."""
    duplicate = ctypes.CDLL(None).strdup
    duplicate.restype = ctypes.c_void_p
    return int(duplicate(os.fsencode(text)))


@ctypes.CFUNCTYPE(ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _users_line() -> int | None:
    found = callers()
    if not (found and found.stack):
        return None
    file, line, _ = found.stack[0]
    return _kept(f"{os.path.basename(file)}:{line}")


def report_lines() -> None:
    probe = library()
    if probe:
        probe.gpuequiv_ask_python_for_lines(_users_line)
        atexit.register(probe.gpuequiv_ask_python_for_lines, None)
