"""Changes other libraries' functions, as soon as the user's program has imported them.

It needs only the standard library.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

Action = Callable[[], None]
_PATCHING_PACKAGES = (__name__, f"{__package__}.frameworks.", f"{__package__}.probe.")


class _ImportFinder:
    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self._looking: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.actions or name in self._looking:
            return None
        self._looking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._looking.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                for action in self.actions.pop(name, ()):
                    action()

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


_finder = _ImportFinder()


def after_import(name: str, action: Action) -> None:
    """Call `action` once the module is imported, before its importer goes on; now, if it is already."""
    if sys.modules.get(name):
        action()
        return
    _finder.actions.setdefault(name, []).append(action)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def caller(start: FrameType | None = None) -> FrameType:
    """The nearest frame outside our patches, from `start` or from here."""
    frame = start or sys._getframe()
    while frame.f_back and module_of(frame).startswith(_PATCHING_PACKAGES):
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
