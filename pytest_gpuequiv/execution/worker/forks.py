"""Notices when the user's function forks. The child cannot use CUDA if its parent has started it."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...patching import is_in

# Their children compile, or start another program.
_HARMLESS = ("pytest_gpuequiv", "subprocess", "pty")
_listeners: dict[
    int, Callable[[], None]
] = {}  # by the system's id of the thread, which a child does not share
happened = False  # in any thread of this process


@contextmanager
def announced_to(listener: Callable[[], None]) -> Iterator[None]:
    """In this block, `listener` is called before this thread's first fork."""
    _listeners[threading.get_native_id()] = listener
    try:
        yield
    finally:
        _listeners.pop(threading.get_native_id(), None)


def install() -> None:
    os.register_at_fork(before=_before_fork)


def _before_fork() -> None:
    global happened
    if is_in(sys._getframe(1), *_HARMLESS):
        return
    happened = True
    listener = _listeners.pop(threading.get_native_id(), None)
    if listener:
        listener()
