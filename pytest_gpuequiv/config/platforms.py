"""The config file's `platforms` and `devices`: other vendors' tools, and their GPUs."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..hardware.archs import CPU
from ..hardware.platforms import PLATFORMS, platform_named
from ..model.devices import Device, Platform
from ..model.targets import Changes
from .forms import TEXT, Form, Parser, parse_table

_NAMES = Form(tuple[str, ...], "a list of strings", from_text=lambda text: [text])
_COMMAND = replace(_NAMES, from_text=shlex.split)


def _parse_build_env(value: Any) -> Changes:
    from ..execution.environment import parse_changes  # a slow import

    return parse_changes(value, "it")


_PLATFORM: dict[str, Parser] = {
    **dict.fromkeys(
        ("aliases", "markers", "visibility", "unset", "selectors", "compilers", "build_path"), _NAMES
    ),
    **dict.fromkeys(("default_arch", "flags", "cmake_arch"), TEXT),
    **dict.fromkeys(("cmake", "make", "processes"), _COMMAND),
    "build_env": _parse_build_env,
}
_DEVICE = dict.fromkeys(("platform", "arch", "id", "name"), str)


def load_platforms(overrides: Mapping[str, Any]) -> tuple[Platform, ...]:
    """The built-in table with the user's changes. New rows are looked for first, in the order written."""
    rows = list(PLATFORMS)
    for name, settings in overrides.items():
        changes = parse_table(settings, _PLATFORM, f"platforms.{name}")
        known = next((row for row in rows if row.is_called(name)), None)
        if known:
            changes["build_env"] = {**known.build_env, **changes.get("build_env", {})}
            rows[rows.index(known)] = replace(known, **changes)
        else:
            rows.insert(len(rows) - len(PLATFORMS), Platform(name.lower(), **changes))
    for row in rows:
        for alias in row.aliases:
            others = [other.name for other in rows if other is not row and other.is_called(alias)]
            if others:
                raise ValueError(f"the platforms {row.name} and {others[0]} are both called {alias!r}")
    return tuple(rows)


def declared_devices(tables: list[Any], platforms: tuple[Platform, ...]) -> tuple[Device, ...]:
    devices: list[Device] = []
    for index, table in enumerate(tables):
        item = parse_table(table, _DEVICE, f"devices[{index}]")
        platform = platform_named(item.get("platform", ""), platforms)
        arch = item.get("arch", platform.default_arch).lower()
        if platform.name == "cuda":
            raise ValueError("CUDA devices are found through NVML, and cannot be declared")
        if arch == CPU or re.match(r"sm_?\d", arch) or not re.fullmatch(r"[\w.+-]+", arch):
            raise ValueError(
                f"a {platform.name} device needs an arch name of its own, such as gfx942, not {arch!r}"
            )
        number = sum(device.platform == platform for device in devices)
        name = item.get("name", f"{platform.name} {arch}")
        devices.append(Device(arch, name, item.get("id", str(number)), index, platform=platform))
    return tuple(devices)
