"""Chooses the columns of the grid: the targets to run on, or with --build-only the archs to build for."""

import re
from dataclasses import replace

from ..config.file import Config
from ..config.settings import CallOptions
from ..execution.modes import mode_named
from ..hardware.archs import CPU, arch_order, cuda_arch, parse_archs, split_names
from ..hardware.devices import discover
from ..hardware.platforms import detect_platform, platform_named
from ..model.devices import Device, Platform
from ..model.targets import Target
from ..session.core import Session
from ..session.plan import MissingArchs
from .occupancy import Occupancy

Flavour = tuple[Platform | None, str]  # what a build is for; no platform means the host


def flavour(target: Target) -> Flavour:
    return target.device.platform, str(mode_named(target.mode).built_for(target) or target.arch)


def flavours_to_build(archs: str | None, platform: Platform | None, config: Config) -> list[Flavour]:
    """The archs named, or those of the GPUs here, or the platform's default. None needs a device."""
    if archs is None:
        devices = discover(config.devices, config.platforms).devices
        found = [(d.platform, d.arch) for d in devices if platform is None or d.platform == platform]
        platform = platform or detect_platform(config.platforms)
        if not (found or platform.default_arch):
            raise ValueError(f"no {platform.name} GPU is visible to take the arch from: name it with --archs")
        return sorted(set(found), key=lambda pair: arch_order(pair[1])) or [(platform, platform.default_arch)]
    if platform and platform.name != "cuda":
        names = [name.lower() for name in split_names(archs)]
        if not names or not all(re.fullmatch(r"\w[\w.+-]*", name) for name in names):
            raise ValueError(f"--archs={archs!r}: name {platform.name}'s archs with letters and digits")
        return [(platform, name) for name in dict.fromkeys(names)]
    try:
        return [(_owner(arch, platform, config), arch) for arch in parse_archs(archs, config.arch_names)]
    except ValueError as error:
        raise ValueError(f"--archs: {error}") from None


def _owner(arch: str, asked: Platform | None, config: Config) -> Platform | None:
    if arch == CPU:
        return None
    if cuda_arch(arch):
        return platform_named("cuda", config.platforms)
    if asked:
        raise ValueError(f"{arch} is not an arch of {asked.name}")
    declared = [device.platform for device in config.devices if device.arch == arch]
    owners = declared + [row for row in config.platforms if row.default_arch == arch]
    if not owners:
        raise ValueError(f"it is not known whose arch {arch} is: say so with --platform")
    return owners[0]


def targets_to_run(session: Session, platform: Platform | None, occupancy: Occupancy) -> list[Target]:
    """Unless devices were named, a busy card gives way to an idle one of the same model."""
    if absent := session.plan.missing:
        raise MissingArchs(
            f"{', '.join(absent)} is required but missing ({session.plan.machine.describe()}). "
            "Take it out of --archs, or pass --build-only, which needs no GPU"
        )
    targets = session.targets(CallOptions())
    if platform:
        others = [t for t in targets if not t.device.platform or t.device.platform.name != platform.name]
        if others and session.settings.archs:
            raise ValueError(f"--archs: {others[0].arch} is not an arch of {platform.name}")
        targets = [target for target in targets if target not in others]
    if not targets:
        what = f"{platform.name} device" if platform else "GPU"
        raise ValueError(
            f"there is no {what} to run on: {session.plan.machine.describe()}. Pass --build-only, "
            "or declare another vendor's devices under [[devices]] in gpuequiv.toml"
        )
    for target in targets:
        if mode_named(target.mode).refusal(target.arch, builds=True):
            raise ValueError(f"--modes: {target.mode} is PTX for a newer arch than {target.arch}")
    cards = {device: _card(session, device, occupancy) for device in {target.device for target in targets}}
    return [replace(target, devices=(cards[target.device],)) for target in targets]


def _card(session: Session, device: Device, occupancy: Occupancy) -> Device:
    cards = [device] if session.settings.devices else session.plan.machine.same_model(device)
    return next((card for card in cards if not occupancy.others(card)), device)
