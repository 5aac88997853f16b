"""Lets several targets get ready at the same time, and then run one after another in their usual order."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_ahead: ContextVar[Sequence[threading.Event]] = ContextVar("ahead", default=())


class Queue:
    """Has a numbered place for each of `length` threads. They must be started in that order."""

    def __init__(self, length: int) -> None:
        self._left = [threading.Event() for _ in range(length)]

    @contextmanager
    def standing_at(self, place: int) -> Iterator[None]:
        """In this block, `wait_for_those_ahead` waits until every earlier place has been left."""
        token = _ahead.set(self._left[:place])
        try:
            yield
        finally:
            _ahead.reset(token)
            self._left[place].set()


def wait_for_those_ahead() -> None:
    """It returns at once in a thread that stands in no queue."""
    for left in _ahead.get():
        left.wait()
