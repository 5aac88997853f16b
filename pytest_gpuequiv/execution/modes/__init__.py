"""The modes: each module here defines some, and they are found by their names."""

import functools
import pkgutil
import re
from collections.abc import Collection, Sequence
from importlib import import_module

from ...instruments.registry import instrument_modes
from ...model.devices import Device
from ...model.targets import Target
from .base import JIT_VARIABLES, Mode
from .instrumented import InstrumentMode, StandInMode

__all__ = [
    "JIT_VARIABLES",
    "Mode",
    "built_in_names",
    "expanded",
    "is_built_in",
    "mode_named",
    "mode_of",
    "modes_for",
    "required",
]

ALL = "all"  # the usual modes and every instrument's, each where it can run


@functools.cache
def _built_in() -> list[type[Mode]]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return sorted((kind for kind in Mode.__subclasses__() if kind.pattern), key=lambda kind: kind.rank)


@functools.cache
def _built_in_named(name: str) -> type[Mode] | None:
    return next((kind for kind in _built_in() if re.fullmatch(kind.pattern, name)), None)


def mode_named(name: str) -> Mode:
    """The built-in mode of that name; otherwise one from the config file."""
    if kind := _built_in_named(name):
        return kind(name)
    if name in instrument_modes():
        return InstrumentMode(name)
    return Mode(name)


def mode_of(target: Target) -> Mode:
    if target.card:
        return StandInMode(target.mode)
    return mode_named(target.mode)


def is_built_in(name: str) -> bool:
    return name == ALL or type(mode_named(name)) is not Mode


def built_in_names() -> list[str]:
    return [*(kind.example for kind in _built_in()), *instrument_modes(), ALL]


def expanded(named: Sequence[str], usual: Sequence[str] = ()) -> list[str]:
    """The names, with the modes that `all` stands for in its place."""
    every = [*usual, *instrument_modes()]
    return list(dict.fromkeys(mode for name in named for mode in (every if name == ALL else [name])))


def required(named: Sequence[str]) -> list[str]:
    """The named modes that must run. `all` requires none."""
    return [name for name in named if name != ALL]


def modes_for(device: Device, named: Sequence[str], own: Collection[str] = ()) -> list[str]:
    """The named modes that mean something on this device; its usual ones if none is named.

    `own` are the config file's, which mean something everywhere.
    """
    usual = [name for name in built_in_names() if mode_named(name).is_usual_on(device)]
    if not named:
        return usual
    named = expanded(named, usual)
    return [name for name in named if name in own or mode_named(name).applies_to(device)] or usual[:1]
