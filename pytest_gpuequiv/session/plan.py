"""Which devices a session uses, and which targets each call gets."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..config.file import Config
from ..config.settings import CallOptions, Settings, in_scope
from ..execution.modes import expanded, modes_for
from ..execution.modes.instrumented import STAND_IN_PREFIX
from ..hardware.archs import CPU, arch_order, split_names
from ..hardware.cards import typical_card
from ..hardware.devices import HOST, Machine, discover, one_per_model
from ..instruments.registry import instrument_modes, instruments
from ..model.devices import Device
from ..model.results import TargetRuns
from ..model.targets import Target, TargetId


class MissingArchs(ValueError):
    """A required arch has neither a device nor a recording."""

    exit_code = 1  # on the command line this is an unmet requirement, not bad usage


@dataclass(frozen=True)
class TargetPlan:
    """The devices that a session will use. It is made once, before the first test."""

    machine: Machine
    devices: dict[Device, str]  # those selected, each with its label's suffix
    missing: tuple[str, ...]  # required archs that nothing supplies

    def targets(
        self, options: CallOptions, settings: Settings, config: Config
    ) -> tuple[list[Target], list[TargetRuns]]:
        """The live targets of a call, and a `missing` result for each arch that has too few cards or none."""
        targets, absent = [], []
        named = options.modes or settings.modes
        for device, suffix in self.devices.items():
            if not in_scope(device.arch, options.scope):
                continue
            cards = self._cards(device, options.gpus)
            if len(cards) < options.gpus and device.platform:
                reason = f"too few GPUs: it needs {options.gpus} of {device.name}, and sees {len(cards)}."
                if device.gpu_instance:
                    reason += " A process gets one MIG instance; from driver 570, one of each GPU instance."
                absent.append(TargetRuns.missing(TargetId(device.arch, "", device.name, suffix), reason))
                continue
            for mode in modes_for(device, named, config.modes):
                env = {**config.modes.get(mode, {}), **options.env}
                targets.append(Target(cards, mode, suffix, env))
        targets += self._stand_ins(options, settings, named)
        reason = f"no such GPU here, and no recording of one; {self.machine.describe()}."
        for arch in self.missing:
            if in_scope(arch, options.scope):
                absent.append(TargetRuns.missing(TargetId(arch), reason))
        return targets, absent

    def _stand_ins(self, options: CallOptions, settings: Settings, named: Sequence[str]) -> list[Target]:
        """They run on the newest GPU, which can run the most of other archs' code. With none, on the host."""
        hosts = [d for d in self.devices if d.is_cuda] or [d for d in self.devices if d.arch == CPU]
        hosts = [d for d in hosts if len(self._cards(d, options.gpus)) == options.gpus]
        if not hosts:
            return []
        host = max(hosts, key=lambda device: arch_order(device.arch))
        devices, suffix = self._cards(host, options.gpus), self.devices[host]
        extra_modes = tuple(mode for mode in expanded(named) if mode in instrument_modes())
        if host.arch == CPU:
            extra_modes = tuple(mode for mode in extra_modes if instruments()[mode].needs_no_gpu)
        return [
            Target(devices, STAND_IN_PREFIX + card.name, suffix, options.env, card, extra_modes)
            for card in (settings.stand_ins if options.stand_ins is None else options.stand_ins)
            if in_scope(card.arch, options.scope)
        ]

    def _cards(self, device: Device, count: int) -> tuple[Device, ...]:
        return tuple(self.machine.usable_with(device)[:count])


def make_plan(
    settings: Settings, config: Config, replayed: Collection[str] = (), prefix: str = "--"
) -> TargetPlan:
    """Raises `MissingArchs`, with the ways out, unless `allow_missing`. `prefix` starts the flags named."""
    machine = Machine((), "only cpu was asked for")
    if settings.archs != (CPU,):
        machine = discover(config.devices, config.platforms)
    chosen = [d for d in _choose(machine, settings.devices) if not settings.archs or d.arch in settings.archs]
    if CPU in settings.archs:
        chosen.insert(0, HOST)
    supplied = {*replayed, *(device.arch for device in chosen)}
    absent = tuple(arch for arch in settings.archs if arch not in supplied)
    if absent and not settings.allow_missing:
        raise MissingArchs(_ways_out(absent, machine, sorted(set(replayed)), config, prefix))
    if settings.stand_ins and not any(device.is_cuda or device.arch == CPU for device in chosen):
        raise ValueError(
            f"{prefix}as: a stand-in needs an NVIDIA GPU to run on, and none is selected: {machine.describe()}. "
            f"With {prefix}archs=cpu, the host compiles Triton kernels for each card"
        )
    return TargetPlan(machine, {device: _suffix(device, chosen) for device in chosen}, absent)


def _choose(machine: Machine, which: str) -> list[Device]:
    if not which:
        return one_per_model(machine.devices)
    if which == "all":
        return sorted(machine.devices, key=lambda device: (arch_order(device.arch), device.index))
    chosen = set()
    for name in split_names(which):
        found = [
            d for d in machine.devices if name == str(d.index) or (len(name) > 4 and d.id.startswith(name))
        ]
        if len(found) != 1:
            listing = (
                "; ".join(f"{d.index} is {d.name}, {d.id}" for d in machine.devices) or machine.describe()
            )
            raise ValueError(
                f"devices: {name!r} is not 'all', nor one visible GPU's index or UUID: {listing}"
            )
        chosen.update(found)
    return sorted(chosen, key=lambda device: (arch_order(device.arch), device.index))


def model_name(device_name: str) -> str:
    """ "NVIDIA H100 80GB HBM3" is "h100"."""
    words = re.findall(r"[a-z0-9]+", device_name.lower())
    return next((word for word in words if any(map(str.isdigit, word))), "-".join(words))


def _suffix(device: Device, chosen: Sequence[Device]) -> str:
    models = [model_name(other.name) for other in chosen if other.arch == device.arch]
    if len(models) == 1:
        return ""
    if len(set(models)) == len(models):
        return f"@{model_name(device.name)}"
    return f"@gpu{device.index}"


def _ways_out(
    absent: Sequence[str], machine: Machine, replayed: Sequence[str], config: Config, prefix: str
) -> str:
    first = absent[0]
    cards = [card.name for arch in absent if (card := typical_card(arch, config.cards))]
    stand_in = ""
    if cards and any(device.is_cuda for device in machine.devices):
        stand_in = f", and pass {prefix}as={','.join(cards)} for the part of its bugs that this GPU can find"
    recorded = f"; recorded: {', '.join(replayed)}" if replayed else ""
    return (
        f"{', '.join(absent)} {'is' if len(absent) == 1 else 'are'} required but missing "
        f"({machine.describe()}{recorded}). Either:\n"
        f"  - on a machine that has it, run with {prefix}archs={first} {prefix}record=rec/{first}, "
        f"then add {prefix}replay=rec/{first} here\n"
        f"  - pass {prefix}allow-missing, to go on and report it as missing\n"
        f"  - or take it out of {prefix}archs{stand_in}"
    )
