"""The config file: gpuequiv.toml, or `[tool.gpuequiv]` in pyproject.toml."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ..compare.defaults import validate_limits, validate_outputs
from ..hardware.archs import parse_archs, parse_version, split_names
from ..hardware.cards import CARD_KEYS, CARDS, described_card
from ..hardware.platforms import PLATFORMS
from ..model.cards import Card
from ..model.devices import Device, Platform
from ..model.targets import Changes
from ..suggest import did_you_mean
from .finding import nearest_table
from .forms import COUNT, TABLE, Form, Parser, matching, parse_table
from .platforms import declared_devices, load_platforms

Limits = dict[str, dict[str, Any]]  # by dtype

FUNCTION = Form(matching(r"[\w.]+:[\w.]+"), 'a function, named as "package.module:function"')
_MODULE = Form(
    matching(r"[\w.]+(:[\w.]+)?"), 'a module such as "package", or an attribute such as "package:_C"'
)


def _each(form: Form) -> Parser:
    """A parser for one name, a list of them, or text with commas between them."""

    def parse(value: Any) -> tuple[str, ...]:
        items = value if isinstance(value, list) else [value]
        if not all(str(item).strip() for item in items):
            raise ValueError("it has an empty name (an unset variable?)")
        return tuple(map(form, split_names(items)))

    return parse


_CONFIG: dict[str, Parser] = {
    "cards": TABLE,
    "devices": Form(list[Any], "a list of tables, each with a platform and an arch"),
    "limits": TABLE,
    "max_workers": COUNT,
    "modes": Form(TABLE.kind, "a table; to choose modes, set gpuequiv_modes among pytest's own options"),
    "noise": Form(Literal["rounding"], '"rounding", the only kind that can be set for every test'),
    "outputs": TABLE,
    "platforms": TABLE,
    "plugins": split_names,
    "preflight": TABLE,
    "samples": TABLE,
    "slurm": TABLE,
    "watch": lambda value: tuple(map(FUNCTION, split_names(value))),
    "worker_setup": FUNCTION,
}
_PREFLIGHT: dict[str, Parser] = {
    "gpus": COUNT,
    **dict.fromkeys(("min_driver", "min_toolkit"), lambda value: parse_version(str(value))),
    "import": _each(_MODULE),
    "call": _each(FUNCTION),
}
_CARD: dict[str, Parser] = dict.fromkeys(CARD_KEYS, lambda value: value)  # `described_card` checks the values
_FLAG_KEYS = (
    "archs",
    "as",
    "audit",
    "wrap",
    "poison",
    "baseline",
    "allow_missing",
    "timeout",
    "evidence",
    "record",
    "replay",
    "golden",
)


@dataclass(frozen=True)
class Preflight:
    """What must hold before any test runs."""

    gpus: int = 0
    min_driver: tuple[int, int] | None = None
    min_toolkit: tuple[int, int] | None = None
    imports: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()


@dataclass(frozen=True)
class Config:
    """What the config file says, checked. With no file, the defaults. docs/options.md describes the keys."""

    path: Path | None = None
    modes: dict[str, Changes] = field(default_factory=dict)
    limits: dict[str, Limits] = field(default_factory=dict)  # by arch; "" is for all
    platforms: tuple[Platform, ...] = PLATFORMS
    devices: tuple[Device, ...] = ()
    preflight: Preflight = Preflight()
    worker_setup: str = ""
    max_workers: int = 4
    slurm: dict[str, Any] = field(default_factory=dict)
    samples: dict[str, Any] = field(default_factory=dict)
    cards: dict[str, Card] = field(default_factory=CARDS.copy)
    watch: tuple[str, ...] = ()  # a suite's own comparison helpers
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # options by glob
    noise: str = ""

    @property
    def arch_names(self) -> list[str]:
        """Other vendors' arch names that may be typed."""
        return [
            *(device.arch for device in self.devices),
            *filter(None, (p.default_arch for p in self.platforms)),
        ]

    def limits_for(self, *archs: str) -> Limits:
        """The limits by dtype. A later arch's table for a dtype replaces an earlier one's."""
        return {dtype: table for arch in ("", *archs) for dtype, table in self.limits.get(arch, {}).items()}

    def parse_modes(self, value: Any) -> tuple[str, ...]:
        from ..execution.modes import built_in_names, is_built_in  # a slow import
        from ..execution.modes.instrumented import STAND_IN_PREFIX

        modes, known = [], [*built_in_names(), *self.modes]
        for name in split_names(value):
            if name not in self.modes:
                name = name.lower()
            if name not in self.modes and name.startswith(STAND_IN_PREFIX):
                raise ValueError(f"{name} is a stand-in: ask for it with --gpuequiv-as, --as or stand_ins=")
            if name not in self.modes and not is_built_in(name):
                raise ValueError(
                    f"unknown mode {name!r}{did_you_mean(name, known)}: choose from {', '.join(known)}"
                )
            modes.append(name)
        if not modes:
            raise ValueError(f"the list of modes is empty: choose from {', '.join(known)}")
        return tuple(dict.fromkeys(modes))


def load_config(start: Path) -> Config:
    """The nearest config at or above `start`; the defaults if there is none."""
    found = nearest_table(start)
    if found is None:
        return Config()
    table, path = found
    try:
        return _parse(table, path)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _parse(table: Any, path: Path) -> Config:
    for key in _FLAG_KEYS:
        if isinstance(table, Mapping) and key in table:
            raise ValueError(
                f"{key!r} is a pytest flag: write it as gpuequiv_{key} among pytest's own options"
            )
    values = parse_table(table, _CONFIG)
    _import_plugins(values.pop("plugins", []), path.parent)
    platforms = load_platforms(values.get("platforms", {}))
    devices = declared_devices(values.get("devices", []), platforms)
    values |= {
        "platforms": platforms,
        "devices": devices,
        "modes": {name: _mode(name, changes) for name, changes in values.get("modes", {}).items()},
        "limits": _limits(values.get("limits", {}), [device.arch for device in devices]),
        "outputs": validate_outputs(values.get("outputs", {})),
        "preflight": parse_preflight(values.get("preflight", {})),
        "cards": CARDS | {name: _card(name, card) for name, card in values.get("cards", {}).items()},
    }
    return Config(path, **values)


def _card(name: str, table: Any) -> Card:
    return described_card(name, parse_table(table, _CARD, f"cards.{name}"))


def _import_plugins(names: list[str], folder: Path) -> None:
    """Users' modules that register checks and file readers. They may lie beside the config file."""
    if names and str(folder) not in sys.path:
        sys.path.append(str(folder))
    for name in names:
        try:
            import_module(name)
        except ImportError as error:
            raise ValueError(f"plugins: {name} cannot be imported: {error}") from None


def _mode(name: str, changes: Any) -> Changes:
    from ..execution.environment import parse_changes  # a slow import
    from ..execution.modes import is_built_in

    if is_built_in(name.lower()) or not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f"a mode cannot be called {name!r}: use letters, digits and _, and no built-in name")
    if isinstance(changes, str) and all("=" in item for item in changes.split()):
        changes = dict(item.split("=", 1) for item in changes.split())
    return parse_changes(changes, f"modes.{name}")


def _limits(table: Mapping[str, Any], others: list[str]) -> dict[str, Limits]:
    """A table of tables is an arch's; any other is a dtype's."""
    by_arch = {
        name: value
        for name, value in table.items()
        if isinstance(value, Mapping) and any(isinstance(item, Mapping) for item in value.values())
    }
    limits = {
        arch: validate_limits(value) for name, value in by_arch.items() for arch in parse_archs(name, others)
    }
    general = {name: value for name, value in table.items() if name not in by_arch}
    if general:
        limits[""] = validate_limits(general)
    return limits


def parse_preflight(table: Any) -> Preflight:
    values = parse_table(table, _PREFLIGHT, "preflight")
    return Preflight(imports=values.pop("import", ()), calls=values.pop("call", ()), **values)
