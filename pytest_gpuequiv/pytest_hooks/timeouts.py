"""Keeps pytest-timeout's limit off the time that a target spends waiting for its turn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest


class TimeoutHooks:
    """Lives in a target's pytest. It does nothing unless pytest-timeout is installed."""

    def __init__(self) -> None:
        self._running: tuple[pytest.Item, Any] | None = None  # the timer's test, and its settings

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        self._running = item, settings

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self._running = None

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """The timer cannot be paused, so it starts again after this block. Only the main thread may set it."""
        if self._running is None or threading.current_thread() is not threading.main_thread():
            yield
            return
        item, settings = self._running
        item.config.hook.pytest_timeout_cancel_timer(item=item)
        yield
        item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
