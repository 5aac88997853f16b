"""Knows what the running test has patched, through pytest's `monkeypatch` or `unittest.mock`."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import pytest

from ..execution.function.patches import Patch

_ABSENT = object()


class PatchWatcher:
    """Notes each patcher as it is used, from the start of the session until `stop`.

    Neither library lists its live patches, so this reads what each keeps in order to undo them.
    """

    def __init__(self) -> None:
        self._patchers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._own = pytest.MonkeyPatch()
        for method in ("setattr", "delattr", "setitem", "delitem"):
            self._watch(pytest.MonkeyPatch, method)
        self._watch(mock._patch, "__enter__")
        self._watch(mock._patch_dict, "_patch_dict")

    def _watch(self, kind: type, name: str) -> None:
        method: Callable[..., Any] = getattr(kind, name)

        @functools.wraps(method)
        def watched(patcher: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if patcher is not self._own:
                self._patchers[patcher] = None
            return method(patcher, *args, **kwargs)

        self._own.setattr(kind, name, watched)

    def stop(self) -> None:
        self._own.undo()

    def active(self) -> list[Patch]:
        """Those in force. The environment's are left out, since a worker inherits them."""
        patches = [patch for patcher in list(self._patchers) for patch in _patches_of(patcher)]
        return [patch for patch in patches if patch.owner is not os.environ]


def _patches_of(patcher: Any) -> Iterator[Patch]:
    if isinstance(patcher, pytest.MonkeyPatch):
        yield from (Patch(owner, name, is_item=False) for owner, name, _ in patcher._setattr)
        yield from (Patch(owner, key, is_item=True) for owner, key, _ in patcher._setitem)
    elif hasattr(patcher, "temp_original"):
        yield Patch(patcher.target, patcher.attribute, is_item=False)
    elif getattr(patcher, "_original", None) is not None:
        now, before = patcher.in_dict, patcher._original
        for key in [*before, *patcher.values] if patcher.clear else patcher.values:
            if now.get(key, _ABSENT) is not before.get(key, _ABSENT):
                yield Patch(now, key, is_item=True)
