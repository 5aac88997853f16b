"""The environment of a process that runs on a target, and the placeholders that name the target."""

import re
from collections.abc import Mapping
from pathlib import Path

from ..frameworks.adapters import FRAMEWORKS
from ..hardware.archs import cuda_arch
from ..hardware.platforms import PLATFORMS
from ..instruments.registry import instrumented_environment
from ..model.targets import Changes, Target, Variation
from ..probe.inside import LIBRARY_PATH
from ..probe.stream import STREAM_PATH
from .modes import JIT_VARIABLES, mode_of

# A run inside a run must not inherit the outer one's probe.
_OUR_VARIABLES = (STREAM_PATH, LIBRARY_PATH)


def environment(
    target: Target, variation: Variation, inherited: Mapping[str, str], scratch: Path
) -> dict[str, str]:
    """The whole environment of a process that runs on `target`."""
    changes: dict[str, str | None] = dict.fromkeys((*JIT_VARIABLES, *_OUR_VARIABLES))
    visibility = {name for row in PLATFORMS for name in row.visibility}
    platform = target.device.platform
    if platform:
        visibility.update(platform.visibility)
        changes |= platform.pin([device.pin for device in target.devices])
    else:
        changes |= dict.fromkeys(visibility, "")
    for adapter in FRAMEWORKS.values():
        changes |= adapter.environment(inherited, on_gpu=platform is not None)
    for name in sorted(visibility & target.env.keys()):
        raise ValueError(
            f"{name} cannot be set for a run, since it pins each target to its own device: "
            "choose cards with the devices and gpus options"
        )
    changes |= mode_of(target).environment(target, scratch)
    changes |= instrumented_environment(target, variation, inherited, scratch)
    return changed(inherited, changes | dict(target.env))


def changed(env: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


def placeholders(target: Target) -> dict[str, str]:
    """The values of `${arch}`, `${sm}` and the rest. They name the arch that the mode builds for."""
    values = dict.fromkeys(("arch", "sm", "capability", "code"), target.arch)
    arch = mode_of(target).built_for(target) or cuda_arch(target.arch)
    if target.device.is_cuda and arch:
        sm = f"{arch.number}{arch.suffix}"
        real, virtual = f"sm_{sm}", f"compute_{sm}"
        code = {True: virtual, False: real, None: f"[{real},{virtual}]"}[target.jit]
        values = {"arch": real, "sm": sm, "capability": arch.capability + arch.suffix, "code": code}
    values |= {"gencode": "", "mode": target.mode, "gpus": str(len(target.devices))}
    if target.device.platform:
        values["gencode"] = fill(target.device.platform.flags, values)
    return values


def fill(text: str, values: Mapping[str, str]) -> str:
    """Replace the placeholders in `values`. Any other `${name}` is somebody else's, and stays."""
    return re.sub(r"\$\{(\w+)\}", lambda match: values.get(match[1], match[0]), text)


def fill_changes(changes: Changes, values: Mapping[str, str]) -> dict[str, str | None]:
    return {name: text and fill(text, values) for name, text in changes.items()}


def parse_changes(value: object, what: str) -> dict[str, str | None]:
    """Environment changes as users write them: None or false unsets, and numbers become text."""
    if not isinstance(value, Mapping):
        raise TypeError(f"{what}={value!r}: it must map variable names to values")
    changes: dict[str, str | None] = dict.fromkeys(value)
    for name, text in value.items():
        if not (isinstance(name, str) and re.fullmatch(r"[^=\0]+", name)):
            raise ValueError(f"{what} has {name!r}, which cannot name a variable")
        if text is True or not isinstance(text, str | int | float | Path | None):
            raise TypeError(f'{what} sets {name}={text!r}: write the value as text, such as "1"')
        if text is not None and text is not False:
            changes[name] = str(text)
    return changes
