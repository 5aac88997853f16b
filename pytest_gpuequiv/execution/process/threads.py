"""Keeps threads between calls. Starting and joining them costs as much as the rest of a short wrapped test."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_NAME = "gpuequiv"


class KeptThreads:
    """Lends pools of threads, each to one borrower at a time."""

    def __init__(self) -> None:
        # By process and size: a forked child has none of its parent's threads.
        self._idle: dict[tuple[int, int], list[ThreadPoolExecutor]] = defaultdict(list)

    @contextmanager
    def borrowed(self, size: int) -> Iterator[ThreadPoolExecutor]:
        """After an exception, it drops the work that has not begun, and waits for the rest."""
        idle = self._idle[os.getpid(), size]
        try:
            threads = idle.pop()
        except IndexError:
            threads = ThreadPoolExecutor(size, thread_name_prefix=_NAME)
        try:
            yield threads
        except BaseException:
            threads.shutdown(cancel_futures=True)
            raise
        idle.append(threads)

    def close(self) -> None:
        while self._idle:
            for threads in self._idle.popitem()[1]:
                threads.shutdown(wait=False)


def is_in_kept_thread() -> bool:
    return threading.current_thread().name.startswith(_NAME)
