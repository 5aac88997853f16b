"""Gives each call in a worker the global state of the test that made it, and none of an earlier call's."""

import functools
import pickle
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ...frameworks import adapters
from ...frameworks.base import Framework
from ...patching import after_import

States = dict[str, dict[str, Any]]  # each framework's settings, by its name


def states_here() -> States:
    """What the test's own process has set."""
    return {adapter.name: adapter.state() for adapter in adapters.loaded()}


def random_states() -> dict[str, bytes]:
    """Those of Python's global generator, and of each loaded framework's. The parent passes them on unopened."""
    states = {"": random.getstate()} | {adapter.name: adapter.random_state() for adapter in adapters.loaded()}
    return {name: pickle.dumps(state) for name, state in states.items()}


def set_random_states(states: dict[str, bytes]) -> None:
    random.setstate(pickle.loads(states[""]))
    for adapter in adapters.loaded():
        if adapter.name in states:
            adapter.set_random_state(pickle.loads(states[adapter.name]))


class GlobalState:
    """Seeds the frameworks and sets their switches: before each call, or on import if that comes later.

    A worker makes one before it runs any of the user's code.
    """

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._seed = 0
        self._wanted: States = {}
        self._defaults: States = {}  # as each framework was when imported
        self._set_up: States = {}  # as `worker_setup` left it
        for name, adapter in adapters.FRAMEWORKS.items():
            after_import(name, functools.partial(self._imported, adapter))

    def _imported(self, adapter: Framework) -> None:
        self._defaults[adapter.name] = adapter.state()
        self._apply(adapter)

    def keep_current(self) -> None:
        """Let what has been set so far hold in every call, unless the test sets it too."""
        self._set_up = states_here()

    def set(self, seed: int, wanted: States) -> None:
        self._seed, self._wanted = seed, wanted
        random.seed(seed)
        for adapter in adapters.loaded():
            self._apply(adapter)

    def _apply(self, adapter: Framework) -> None:
        defaults = self._defaults.get(adapter.name, {})
        state = defaults | self._wanted.get(adapter.name, {})
        for name, value in self._set_up.get(adapter.name, {}).items():
            if state.get(name) == defaults.get(name):
                state[name] = value
        adapter.set_state(state)
        adapter.seed(self._seed, on_gpu=self._on_gpu)

    @contextmanager
    def around_call(self) -> Iterator[None]:
        with ExitStack() as stack:
            for adapter in adapters.loaded():
                stack.enter_context(adapter.around_call(self._wanted.get(adapter.name, {})))
            yield
