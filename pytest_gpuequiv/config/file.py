"""The config file: gpuequiv.toml, or `[tool.gpuequiv]` in pyproject.toml."""

import json
import re
import sys
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from ..compare.defaults import validate_limits
from ..compare.output_options import validate_outputs
from ..execution.environment import parse_changes
from ..execution.modes import built_in_names, is_built_in
from ..execution.modes.stand_in import PREFIX
from ..hardware.archs import CPU, parse_archs, parse_version, split_names
from ..hardware.cards import CARD_KEYS, CARDS, described_card
from ..hardware.platforms import PLATFORMS, load_platforms, platform_named
from ..model.cards import Card
from ..model.devices import Device, Platform
from ..model.targets import Changes
from ..suggest import did_you_mean

Limits = dict[str, dict[str, Any]]  # by dtype

_TABLES = ("cards", "limits", "modes", "outputs", "platforms", "samples", "slurm")
_KEYS = sorted([*_TABLES, "devices", "max_workers", "noise", "plugins", "preflight", "watch", "worker_setup"])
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
        modes, known = [], [*built_in_names(), *self.modes]
        for name in split_names(value):
            if name not in self.modes:
                name = name.lower()
            if name not in self.modes and name.startswith(PREFIX):
                raise ValueError(f"{name} is a stand-in: ask for it with --gpuequiv-as, --as or stand_ins=")
            if name not in self.modes and not is_built_in(name):
                raise ValueError(
                    f"unknown mode {name!r}{did_you_mean(name, known)}: choose from {', '.join(known)}"
                )
            modes.append(name)
        if not modes:
            raise ValueError(f"the list of modes is empty: choose from {', '.join(known)}")
        return tuple(dict.fromkeys(modes))


def check_keys(table: Any, known: Collection[str], what: str) -> None:
    if not isinstance(table, Mapping):
        raise ValueError(f"{what} must be a table, not {table!r}")
    for key in table:
        if key not in known:
            raise ValueError(
                f"{what} has no setting {key!r}{did_you_mean(key, known)}: choose from {', '.join(known)}"
            )


def whole_number(value: Any, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{what}={value!r}: it must be a whole number, 1 or more")
    return int(value)


def load_config(start: Path) -> Config:
    """The nearest config at or above `start`; the defaults if there is none."""
    start = start.absolute()
    for folder in (start, *start.parents):
        found = []
        for path in filter(Path.is_file, (folder / "gpuequiv.toml", folder / "pyproject.toml")):
            try:
                table = _read_table(path)
                if table is not None:
                    found.append(_parse(table, path))
            except (ValueError, TypeError) as error:
                raise ValueError(f"{path}: {error}") from None
        if len(found) > 1:
            raise ValueError(
                f"{folder} has both gpuequiv.toml and [tool.gpuequiv] in pyproject.toml: keep one"
            )
        if found:
            return found[0]
    return Config()


def _read_table(path: Path) -> Any:
    """Our table in a TOML file; None if it has none."""
    text = path.read_text(json.detect_encoding(path.read_bytes()), errors="replace")
    own = path.name == "gpuequiv.toml"
    if not own and "gpuequiv" not in text:
        return None
    data = tomllib.loads(text)
    if own and "tool" not in data:
        return data
    for name in ("pytest-gpuequiv", "pytest_gpuequiv"):
        if name in data.get("tool", {}):
            raise ValueError(f"[tool.{name}] must be called [tool.gpuequiv]")
    return data.get("tool", {}).get("gpuequiv")


def _parse(table: Any, path: Path) -> Config:
    for key in _FLAG_KEYS:
        if isinstance(table, Mapping) and key in table:
            raise ValueError(
                f"{key!r} is a pytest flag: write it as gpuequiv_{key} among pytest's own options"
            )
    check_keys(table, _KEYS, "the config")
    for key in _TABLES:
        if not isinstance(table.get(key, {}), Mapping):
            hint = (
                "; to choose modes, set gpuequiv_modes among pytest's own options" if key == "modes" else ""
            )
            raise ValueError(f"{key} must be a table, not {table[key]!r}{hint}")
    if table.get("noise", "rounding") != "rounding":
        raise ValueError(f'noise={table["noise"]!r}: only "rounding" can be set for every test')
    _import_plugins(split_names(table.get("plugins", ())), path.parent)
    platforms = load_platforms(table.get("platforms", {}))
    devices = _devices(table.get("devices", []), platforms)
    return Config(
        path=path,
        modes={name: _mode(name, changes) for name, changes in table.get("modes", {}).items()},
        limits=_limits(table.get("limits", {}), [device.arch for device in devices]),
        outputs=validate_outputs(table.get("outputs", {})),
        platforms=platforms,
        devices=devices,
        preflight=parse_preflight(table.get("preflight", {})),
        worker_setup=function_name(table["worker_setup"], "worker_setup") if "worker_setup" in table else "",
        max_workers=whole_number(table.get("max_workers", Config.max_workers), "max_workers"),
        noise=table.get("noise", ""),
        slurm=table.get("slurm", {}),
        samples=table.get("samples", {}),
        watch=tuple(function_name(name, "watch") for name in split_names(table.get("watch", ()))),
        cards=CARDS | {name: _card(name, values) for name, values in table.get("cards", {}).items()},
    )


def _card(name: str, table: Any) -> Card:
    check_keys(table, CARD_KEYS, f"cards.{name}")
    return described_card(name, table)


def _import_plugins(names: list[str], folder: Path) -> None:
    """Users' modules that register checks and file readers. They may lie beside the config file."""
    if names and str(folder) not in sys.path:
        sys.path.append(str(folder))
    for name in names:
        try:
            import_module(name)
        except ImportError as error:
            raise ValueError(f"plugins: {name} cannot be imported: {error}") from None


def function_name(value: Any, what: str) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value)):
        raise ValueError(f'{what}={value!r}: name a function as "package.module:function"')
    return value


def _mode(name: str, changes: Any) -> Changes:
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


def _devices(items: Any, platforms: tuple[Platform, ...]) -> tuple[Device, ...]:
    if not isinstance(items, list):
        raise ValueError("devices must be a list of tables, each with a platform and an arch")
    devices: list[Device] = []
    for index, item in enumerate(items):
        check_keys(item, ("platform", "arch", "id", "name"), "a device")
        platform = platform_named(str(item.get("platform", "")), platforms)
        arch = str(item.get("arch", platform.default_arch)).lower()
        if platform.name == "cuda":
            raise ValueError("CUDA devices are found through NVML, and cannot be declared")
        if arch == CPU or re.match(r"sm_?\d", arch) or not re.fullmatch(r"[\w.+-]+", arch):
            raise ValueError(
                f"a {platform.name} device needs an arch name of its own, such as gfx942, not {arch!r}"
            )
        number = sum(device.platform == platform for device in devices)
        name = str(item.get("name", f"{platform.name} {arch}"))
        devices.append(Device(arch, name, str(item.get("id", number)), index, platform=platform))
    return tuple(devices)


def parse_preflight(table: Any) -> Preflight:
    check_keys(table, ("gpus", "min_driver", "min_toolkit", "import", "call"), "preflight")
    versions = {key: parse_version(str(table[key])) for key in ("min_driver", "min_toolkit") if key in table}
    for key in ("import", "call"):
        names = table.get(key, [])
        if not all(str(name).strip() for name in (names if isinstance(names, list) else [names])):
            raise ValueError(f"{key} has an empty name (an unset variable?)")
    imports = split_names(table.get("import", ()))
    for name in imports:
        if not re.fullmatch(r"[\w.]+(:[\w.]+)?", name):
            raise ValueError(f'import={name!r}: name a module as "package", or an attribute as "package:_C"')
    calls = [function_name(name, "call") for name in split_names(table.get("call", ()))]
    gpus = whole_number(table["gpus"], "gpus") if "gpus" in table else 0
    return Preflight(gpus, imports=tuple(imports), calls=tuple(calls), **versions)
