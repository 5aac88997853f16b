"""Whether somebody else is computing on a GPU."""

import re
import subprocess
import time
from collections.abc import Sequence

from ..execution.environment import fill
from ..hardware.devices import compute_processes
from ..model.devices import Device

_LINGER, _POLL = 3.0, 0.1  # a process stays listed for a moment after it ends


def processes_on(device: Device) -> list[int] | None:
    """None if it cannot be known."""
    if device.platform is None:
        return []
    if not device.platform.processes:
        return compute_processes(device)
    argv = [fill(text, {"id": device.id}) for text in device.platform.processes]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return [int(number) for number in re.findall(rb"\d+", done.stdout)]


class Occupancy:
    """Asked before every run, since another job may start at any time."""

    def __init__(self, share: bool) -> None:
        self._share = share
        self._last_used: dict[Device, float] = {}
        self.unknown: set[Device] = set()

    def others(self, device: Device) -> list[int]:
        if self._share:
            return []
        patience = self._last_used.get(device, -_LINGER) + _LINGER
        while (found := processes_on(device)) and time.monotonic() < patience:
            time.sleep(_POLL)
        if found is None:
            self.unknown.add(device)
        return found or []

    def used(self, devices: Sequence[Device]) -> None:
        self._last_used |= dict.fromkeys(devices, time.monotonic())

    def objection(self, devices: Sequence[Device]) -> str:
        for device in devices:
            if found := self.others(device):
                pids = ", ".join(map(str, found))
                return (
                    f"{device.name} (device {device.index}) is busy with process {pids}, so it was left "
                    "alone: wait, choose another with --devices, or pass --allow-busy."
                )
        return ""
