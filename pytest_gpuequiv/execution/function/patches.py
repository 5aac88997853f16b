"""Carries a test's monkeypatches into the worker, for one call."""

import pickle
import sys
import types
from collections.abc import Callable, Container, Iterable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from ..worker.wire import Packed
from .pickling import pack, unpack

_SEARCH_DEPTH = 3  # steps from a module to a patched object, as in `library.config.kernels.attention`
_WAY_OUT = "Apply the patch inside the function that you give to run(), or undo it before the call."

Step = tuple[bool, Any]  # whether it is an item rather than an attribute, and its key or name


@dataclass(frozen=True)
class Patch:
    """An attribute or an item that the test has replaced or deleted."""

    owner: Any
    key: Any
    is_item: bool


@dataclass(frozen=True)
class SentPatch:
    """A patch as it travels. With no `value` it deletes, unless `problem` says why the value stayed behind."""

    name: str
    module: types.ModuleType
    steps: tuple[Step, ...]
    value: Packed | None = None
    problem: str = ""


def prepare(patches: Iterable[Patch], copied: Container[int]) -> list[SentPatch]:
    """`copied` holds the ids of the objects that travel with the call, and so bring their own patches."""
    sent = []
    for patch in patches:
        place = _place_of(patch.owner)
        if place is None and id(patch.owner) in copied:
            continue
        if place is None:
            raise TypeError(
                f"the monkeypatch of {patch.key!r} on a {type(patch.owner).__name__} cannot reach the worker, "
                f"since that object is neither an argument nor found in a module. {_WAY_OUT}"
            )
        module, steps = place
        steps += ((patch.is_item and patch.owner is not vars(module), patch.key),)
        name = ".".join([module.__name__, *(str(key) for _, key in steps)])
        try:
            value = pack(_current_value(patch.owner, patch.is_item, patch.key), is_argument=True)
            sent.append(SentPatch(name, module, steps, Packed(value.data, [*map(bytearray, value.buffers)])))
        except _Deleted:
            sent.append(SentPatch(name, module, steps))
        except Exception as error:
            sent.append(SentPatch(name, module, steps, problem=f"{error}"))
    return sent


class _Deleted(Exception):
    pass


def _current_value(owner: Any, is_item: bool, key: Any) -> Any:
    try:
        if is_item:
            return owner[key]
        if isinstance(owner, type):
            return vars(owner)[key]  # a static method stays one
        return getattr(owner, key)
    except (KeyError, AttributeError):
        raise _Deleted from None


def _place_of(owner: Any) -> tuple[types.ModuleType, tuple[Step, ...]] | None:
    """The module, and the shortest way from it, by which another process can find the same object."""
    modules = [module for module in list(sys.modules.values()) if isinstance(module, types.ModuleType)]
    for module in modules:
        if owner is module or owner is vars(module):
            return module, ()
    # Look first where it was most likely defined: a test module that imports it holds it too.
    home = getattr(owner if isinstance(owner, type) else type(owner), "__module__", None)
    modules.sort(key=lambda module: vars(module).get("__name__") != home)
    level: list[tuple[types.ModuleType, tuple[Step, ...], Any]] = [(module, (), module) for module in modules]
    seen = set(map(id, modules))
    for _ in range(_SEARCH_DEPTH):
        below = []
        for module, steps, holder in level:
            for step, value in _members(holder):
                if value is owner:
                    return module, (*steps, step)
                if id(value) not in seen and not isinstance(value, types.FunctionType | str | int):
                    seen.add(id(value))
                    below.append((module, (*steps, step), value))
        level = below
    return None


def _members(holder: Any) -> list[tuple[Step, Any]]:
    if type(holder) is dict:
        return [((True, key), value) for key, value in holder.items() if type(key) in (str, int)]
    with suppress(AttributeError, TypeError):  # without getattr(), on which a lazy object would load
        names = object.__getattribute__(holder, "__dict__").items()
        return [((False, name), value) for name, value in names if not str(name).startswith("__")]
    return []


class _StayedBehind:
    """Takes the place of a value that cannot be sent, such as a lock. That matters only if it is used."""

    def __init__(self, refuse: Callable[[], NoReturn]) -> None:
        self._refuse = refuse

    def _used(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse()

    __call__ = __getattr__ = __getitem__ = __bool__ = __eq__ = __iter__ = __str__ = _used


@contextmanager
def applied(patches: Iterable[SentPatch]) -> Iterator[None]:
    """The worker's side: apply the patches for a block."""
    refusals: list[Exception] = []

    def stand_in_for(patch: SentPatch) -> _StayedBehind:
        def refuse() -> NoReturn:
            message = f"the monkeypatch of {patch.name} cannot reach the worker ({patch.problem}). {_WAY_OUT}"
            refusals.append(pickle.PicklingError(message))
            raise refusals[0]

        return _StayedBehind(refuse)

    with ExitStack() as undo:
        for patch in patches:
            owner: Any = patch.module
            for is_item, key in patch.steps[:-1]:
                owner = _current_value(owner, is_item, key)
            step = patch.steps[-1]
            try:
                undo.callback(_set, owner, step, _current_value(owner, *step))
            except _Deleted:
                undo.callback(_delete, owner, step)
            if patch.problem:
                _set(owner, step, stand_in_for(patch))
            elif patch.value:
                _set(owner, step, unpack(patch.value))
            else:
                _delete(owner, step)
        yield
    if refusals:  # the function caught it, and went on without the patch
        raise refusals[0]


def _set(owner: Any, step: Step, value: Any) -> None:
    is_item, key = step
    if is_item:
        owner[key] = value
    else:
        setattr(owner, key, value)


def _delete(owner: MutableMapping[Any, Any] | Any, step: Step) -> None:
    is_item, key = step
    with suppress(KeyError, AttributeError):
        if is_item:
            del owner[key]
        else:
            delattr(owner, key)
