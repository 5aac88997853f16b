"""Locks that the threads and processes of one machine share.

A lock is a name in Linux's abstract socket namespace: it leaves no file, and dies with its holder.
"""

import errno
import hashlib
import os
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from .queueing import wait_for_those_ahead

_POLL = 0.2
_SAY_EVERY = 15.0  # seconds of waiting


class Lock:
    """Several named locks, held together. It can be given up and taken again, and leaving it gives it up.

    A thread that stands in a `Queue` gets it only after those ahead of it have left.
    """

    def __init__(
        self, names: Iterable[str], check_cancelled: Callable[[], None], progress: Callable[[str], None]
    ) -> None:
        self._names = sorted(set(names))  # one order for all, so that two holders cannot deadlock
        self._check_cancelled, self._progress = check_cancelled, progress
        self._held: ExitStack | None = None

    def acquire(self) -> None:
        if self._held:
            return
        wait_for_those_ahead()
        self._check_cancelled()
        with ExitStack() as stack:
            for name in self._names:
                self._wait_for(name, stack.enter_context(socket.socket(socket.AF_UNIX)))
            self._held = stack.pop_all()

    def release(self) -> None:
        if self._held:
            self._held.close()
            self._held = None

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _wait_for(self, name: str, lock: socket.socket) -> None:
        address = f"\0gpuequiv-{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}"
        start = said = time.monotonic()
        while not _take(lock, address):
            self._check_cancelled()
            _wait_for_release(address)
            if time.monotonic() - said > _SAY_EVERY:
                said = time.monotonic()
                self._progress(
                    f"waited {said - start:.0f} s for another run on this machine to finish with {name}"
                )


def _take(lock: socket.socket, address: str) -> bool:
    try:
        lock.bind(address)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    lock.listen(8)
    return True


def _wait_for_release(address: str) -> None:
    """The holder never accepts, so a connection ends just when it lets go."""
    with socket.socket(socket.AF_UNIX) as waiter, suppress(OSError):
        waiter.settimeout(_POLL)
        if waiter.connect_ex(address):
            time.sleep(0.01)
        else:
            waiter.recv(1)
