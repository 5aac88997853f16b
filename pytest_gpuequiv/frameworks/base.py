"""What an adapter for a framework provides."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, ClassVar, NamedTuple

# Cached GPU memory that an idle worker may keep. Giving back less would cost more time than it frees space.
IDLE_BYTES = 64 << 20

Recipe = tuple[Any, ...]  # how pickle rebuilds a value: a function and its arguments


class FrameworkSetting(NamedTuple):
    """One piece of a framework's global state that changes what code computes."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]


class Framework:
    """All that running code needs to know of one framework. Each has one instance, for the life of a process.

    An adapter never imports its framework: its methods are called only once the user's code has.
    """

    name: ClassVar[str]  # of its top-level module
    packages: ClassVar[
        tuple[str, ...]
    ] = ()  # whose callable objects hold compiled code, and cannot be pickled
    # Its comparison functions, which a wrapped suite's watcher replaces, by the module that holds them.
    comparisons: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    def environment(self, inherited: Mapping[str, str], *, on_gpu: bool) -> Mapping[str, str]:
        """The variables that it needs in a child process. This one method is called whether it is imported or not."""
        return {}

    def versions(self) -> dict[str, str]:
        return {self.name: str(getattr(self.module, "__version__", ""))}

    def reduce(self, value: Any, *, is_argument: bool) -> Recipe | None:
        """How to rebuild one of its objects in another process; None for any other value."""
        return None

    def stays_in_process(self, value: Any) -> bool:
        """Whether a value must be found again by name in a worker, since a copy would not work."""
        return callable(value) and type(value).__module__.partition(".")[0] in self.packages

    def settings(self) -> dict[str, FrameworkSetting]:
        """The state that follows a call from the test into the worker, in the order to set it."""
        return {}

    def state(self) -> dict[str, Any]:
        found = {}
        for name, setting in self.settings().items():
            with suppress(AttributeError, RuntimeError, TypeError):  # this version lacks it, or will not say
                found[name] = setting.get()
        return found

    def set_state(self, state: Mapping[str, Any]) -> None:
        current = self.state()
        for name, setting in self.settings().items():
            if name in state and current.get(name) != state[name]:
                setting.set(state[name])
                current = self.state()  # one setting may move another

    def around_call(self, state: Mapping[str, Any]) -> AbstractContextManager[Any]:
        """Holds the part of `state` that can only be set for a block."""
        return nullcontext()

    def seed(self, seed: int, *, on_gpu: bool) -> None:
        """Seed its global generators, without opening the GPU."""

    def random_state(self) -> Any:
        """That of its global generators, without opening the GPU."""

    def set_random_state(self, state: Any) -> None:
        pass

    def drew_gpu_random(self) -> bool:
        """Whether a GPU's global generator was drawn from since it was seeded."""
        return False

    def synchronize(self) -> None:
        """Wait for its work on a GPU that is not NVIDIA's."""

    def release_memory(self, idle_bytes: int) -> None:
        """Give cached GPU memory back if it is more than that, so that the next target can use the card."""

    def after_watching(self) -> None:
        """Called once the `comparisons` of its top-level module have been replaced."""

    def can_read(self, array: Any) -> bool:
        """Whether one of its arrays can be read now. Reading from a GPU would spoil a graph that is being captured."""
        return True
