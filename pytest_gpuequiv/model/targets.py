"""A target is a device and a mode. `TargetId` says which one; `Target` says how to run on it."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from .cards import Card
from .devices import Device

Changes = Mapping[str, str | None]  # to an environment; None unsets
InstrumentSettings = Mapping[str, int | str]
# How one run differs from the target's others: the instruments that it turns on, each with its settings.
# An example is {"configs": {"turn": 2}}.
Variation = Mapping[str, InstrumentSettings]

FORCE_JIT, DISABLE_JIT = "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"
OLDER_PTX = r"ptx([3-9]\d|[12]\d\d)"  # the names of modes such as ptx80


@dataclass(frozen=True)
class TargetId:
    """The identity of a target, live or recorded. Its label is printed from it, and never parsed back.

    With no `mode` it stands for a whole device: one in a recording, or an arch that gave no run.
    """

    arch: str
    mode: str = ""
    device: str = ""  # the model: "NVIDIA H200"
    suffix: str = ""  # "@h200", where two devices share an arch
    source: str = "live"  # or "recorded", or "golden"
    stand_in: str = ""  # the arch of the card that it stands in for, if it does

    @property
    def label(self) -> str:
        if not self.mode:
            return self.device_label
        return f"{self.arch}/{self.mode}{self.suffix}"

    @property
    def device_label(self) -> str:
        return self.arch + self.suffix

    @property
    def shown_arch(self) -> str:
        """The arch that the code under test sees."""
        return self.stand_in or self.arch

    @property
    def counts_for_arch(self) -> bool:
        """Whether its run is one of `arch`. A GPU's stand-in is not; the host's is, since `cpu` asks for them."""
        return not self.stand_in or self.arch == "cpu"

    @property
    def is_golden(self) -> bool:
        return self.source == "golden"

    def is_named(self, name: str) -> bool:
        """Whether `name` is its label, with or without the mode and the suffix."""
        return name in (self.label, f"{self.arch}/{self.mode}", self.arch, self.device_label)


@dataclass(frozen=True)
class Target:
    """Where a function or a command runs. A session plans them, and `current_target()` gives the running one.

    Attributes:
        devices: its cards. There are several only with `gpus=N`.
        mode: the mode's name, such as "native" or "ptx".
        suffix: "@h200", where two devices share an arch; otherwise empty.
        env: the variables that a mode of your own, and the call's `env=`, set or unset.
        card: on a stand-in, the card that it poses as, with `name`, `arch` and `sms`; otherwise None.
        extra_modes: on a stand-in, the modes that add their runs to its own, such as "configs".
    """

    devices: tuple[Device, ...]
    mode: str
    suffix: str = ""
    env: Changes = field(default_factory=dict, hash=False)
    card: Card | None = None
    extra_modes: tuple[str, ...] = ()

    @property
    def sweeps(self) -> bool:
        """Whether each Triton autotune config gets a run."""
        return "configs" in (self.mode, *self.extra_modes)

    @property
    def device(self) -> Device:
        """Its first card, with `name`, `memory` and `id`."""
        return self.devices[0]

    @property
    def arch(self) -> str:
        """The arch of the card that really runs it, such as "sm90"."""
        return self.device.arch

    @property
    def shown_arch(self) -> str:
        """The arch that the code under test sees: on a stand-in, that of the card that it poses as."""
        return self.id.shown_arch

    @functools.cached_property
    def label(self) -> str:
        """What reports and `Runs` call it, such as "sm90/native"."""
        return self.id.label

    @property
    def jit(self) -> bool | None:
        """Whether the driver must (True) or must not (False) compile PTX; None if it chooses."""
        if self.card or not self.device.is_cuda:
            return None
        if re.fullmatch(f"ptx|{OLDER_PTX}", self.mode) or self.env.get(FORCE_JIT) == "1":
            return True
        if self.mode == "native" or self.env.get(DISABLE_JIT) == "1":
            return False
        return None

    @property
    def id(self) -> TargetId:
        """Its identity, as results and recordings hold it."""
        stand_in = self.card.arch if self.card else ""
        return TargetId(self.arch, self.mode, self.device.name, self.suffix, stand_in=stand_in)

    def __repr__(self) -> str:
        return f"<Target {self.label} on {self.device.name}>"
