"""A target is a device and a mode. This module says what each means for a process's environment."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..hardware.archs import CPU, Arch, cuda_arch
from ..hardware.devices import Device
from ..hardware.platforms import PLATFORMS

Changes = Mapping[str, str | None]  # to an environment; None unsets

FORCE_JIT, DISABLE_JIT = "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"
JIT_VARIABLES = (FORCE_JIT, DISABLE_JIT, "CUDA_FORCE_JIT", "CUDA_DISABLE_JIT")
BUILTIN_MODES = ("native", "ptx", "default", "baseline")


@dataclass(frozen=True)
class Target:
    """Where a function or command runs. `devices` has several cards only with `gpus=N`."""

    devices: tuple[Device, ...]
    mode: str
    suffix: str = ""  # "@h200", where two devices share an arch
    env: Changes = field(default_factory=dict, hash=False)  # a user's mode, and the call's own `env`

    @property
    def device(self) -> Device:
        return self.devices[0]

    @property
    def arch(self) -> str:
        return self.device.arch

    @property
    def label(self) -> str:
        return f"{self.arch}/{self.mode}{self.suffix}"

    @property
    def jit(self) -> bool | None:
        """Whether the driver must (True) or must not (False) compile PTX."""
        if not self.device.is_cuda:
            return None
        if self.mode == "ptx" or virtual_arch(self.mode) or self.env.get(FORCE_JIT) == "1":
            return True
        return False if self.mode == "native" or self.env.get(DISABLE_JIT) == "1" else None

    def __repr__(self) -> str:
        return f"<Target {self.label} on {self.device.name}>"


_current: Target | None = None


def current_target() -> Target:
    """The target that this process runs. Call it inside the function given to `gpuequiv.run`."""
    if _current is None:
        raise RuntimeError("current_target() only works inside a function that gpuequiv.run() is running")
    return _current


def set_current_target(target: Target) -> None:
    global _current
    _current = target


def virtual_arch(mode: str) -> Arch | None:
    """80 for the mode `ptx80`."""
    return cuda_arch(mode[3:]) if re.fullmatch(r"ptx\d+", mode) else None


def too_new(mode: str, arch: str) -> bool:
    """Whether the mode builds PTX that is newer than the GPU, as `ptx100` is for sm90."""
    built, own = virtual_arch(mode), cuda_arch(arch)
    return bool(built and own and built.number > own.number)


def modes_for(device: Device, named: Sequence[str]) -> list[str]:
    """The named modes that mean something on this device; its usual ones if there are none."""
    if device.is_cuda:
        usual, suited = ["native", "ptx"], [mode for mode in named if mode != "baseline"]
    else:
        usual = ["native", "baseline"] if device.arch == CPU else ["default"]
        own = [mode for mode in named if mode not in BUILTIN_MODES and not virtual_arch(mode)]
        suited = [mode for mode in named if mode in usual or mode in own]
    return suited or (usual[:1] if named else usual)


def environment(target: Target, inherited: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """The whole environment of a process that runs on `target`."""
    changes: dict[str, str | None] = dict.fromkeys(JIT_VARIABLES)
    if platform := target.device.platform:
        changes |= platform.pin([device.id for device in target.devices])
        # JAX would otherwise take most of the card, and keep it while idle.
        thrifty = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}
        changes |= {name: inherited.get(name, value) for name, value in thrifty.items()}
    else:
        changes |= {name: "" for row in PLATFORMS for name in row.visibility} | {"JAX_PLATFORMS": "cpu"}
        if target.mode == "baseline":
            changes |= _without_simd()
    if pins := {name for row in (*PLATFORMS, platform) if row for name in row.visibility} & {*target.env}:
        raise ValueError(
            f"{min(pins)} cannot be set for a run, since it pins each target to its own device: "
            "choose cards with the devices and gpus options"
        )
    if target.jit is not None:
        # Code in a warm JIT cache loads even with JIT disabled, so the two modes never share one.
        changes[FORCE_JIT if target.jit else DISABLE_JIT] = "1"
        changes["CUDA_CACHE_PATH"] = str(scratch / ("jit-cache" if target.jit else "native-cache"))
    return changed(inherited, changes | dict(target.env))


def changed(env: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


@functools.cache
def _without_simd() -> Changes:
    import numpy as np

    found = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    return {
        "NPY_DISABLE_CPU_FEATURES": " ".join(found),
        "NPY_ENABLE_CPU_FEATURES": None,
        "ATEN_CPU_CAPABILITY": "default",
    }


def placeholders(target: Target) -> dict[str, str]:
    """The values of `${arch}` and its kin. In `ptx80` they name the older arch, which is what gets built."""
    values = dict.fromkeys(("arch", "sm", "capability", "code"), target.arch)
    if target.device.is_cuda and (arch := virtual_arch(target.mode) or cuda_arch(target.arch)):
        sm = f"{arch.number}{arch.suffix}"
        real, virtual = f"sm_{sm}", f"compute_{sm}"
        code = {True: virtual, False: real, None: f"[{real},{virtual}]"}[target.jit]
        values = {"arch": real, "sm": sm, "capability": arch.capability + arch.suffix, "code": code}
    platform = target.device.platform
    gencode = fill(platform.flags, values) if platform else ""
    return values | {"gencode": gencode, "mode": target.mode, "gpus": str(len(target.devices))}


def fill(text: str, values: Mapping[str, str]) -> str:
    """Replace the placeholders in `values`. Any other `${name}` is somebody else's, and stays."""
    return re.sub(r"\$\{(\w+)\}", lambda match: values.get(match[1], match[0]), text)


def fill_changes(changes: Changes, values: Mapping[str, str]) -> dict[str, str | None]:
    return {name: None if text is None else fill(text, values) for name, text in changes.items()}


def parse_changes(value: object, what: str) -> dict[str, str | None]:
    """Environment changes as users write them: None or false unsets, and numbers become text."""
    if not isinstance(value, Mapping):
        raise TypeError(f"{what}={value!r}: it must map variable names to values")
    for name, text in value.items():
        if not (isinstance(name, str) and re.fullmatch(r"[^=\0]+", name)):
            raise ValueError(f"{what} has {name!r}, which cannot name a variable")
        if text is True or not isinstance(text, str | int | float | Path | None):
            raise TypeError(f'{what} sets {name}={text!r}: write the value as text, such as "1"')
    return {name: None if text is None or text is False else str(text) for name, text in value.items()}
