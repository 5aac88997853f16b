"""The mode `configs`, and the sweep that it and stand-ins make: every Triton autotune config in turn."""

from dataclasses import replace

from ...model.devices import Device
from ...model.evidence import Config
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import Variation
from ..attempts import Attempts
from .base import Mode


class Configs(Mode):
    """Run k launches the kth config of every autotuned kernel, so there are as many runs as the most configs."""

    pattern = example = "configs"
    rank = 6

    def applies_to(self, device: Device) -> bool:
        return device.is_cuda

    def runs(self, attempts: Attempts) -> list[Run]:
        if not attempts.target.sweeps:  # the config file has a mode of this name
            return super().runs(attempts)
        runs = sweep(attempts)
        if runs[-1].status == RunStatus.OK and not runs[-1].configs:
            reason = "it launched no autotuned Triton kernel."
            return [replace(runs[0], status=RunStatus.UNAVAILABLE, reason=reason, output=None, skipped=True)]
        return runs


def sweep(attempts: Attempts) -> list[Run]:
    """The repeats of each turn. Once, if a turn goes wrong, its kernels are also tried one at a time."""
    runs = attempts.repeated(Variation())
    first, turn, has_narrowed = runs[0], _next_turn(runs[-1], 0), False
    while runs[-1].status == RunStatus.OK and turn is not None:
        latest = attempts.repeated(Variation(config=turn))
        kernels = list(dict.fromkeys(config.kernel for config in _changed(latest[-1], first)))
        if len(kernels) > 1 and not has_narrowed and not _agrees(attempts, latest[-1], first):
            has_narrowed = True
            runs += _one_at_a_time(attempts, turn, kernels)
            if runs[-1].status != RunStatus.OK:
                break
        runs += latest
        turn = _next_turn(latest[-1], turn)
    if runs[-1].status == RunStatus.ERROR and runs[-1].configs:
        suspects = " and ".join(map(str, _changed(runs[-1], first) or runs[-1].configs))
        runs[-1] = replace(runs[-1], reason=f"with {suspects}: {runs[-1].reason}")
    return runs


def _next_turn(run: Run, turn: int) -> int | None:
    """Configs that did not fit were passed over, so it may be more than one on."""
    later = [config.index + 1 for config in run.configs if turn <= config.index < config.count - 1]
    return min(later, default=None)


def _changed(run: Run, first: Run) -> list[Config]:
    return [config for config in run.configs if config not in first.configs]


def _agrees(attempts: Attempts, run: Run, first: Run) -> bool:
    return run.status == RunStatus.OK and attempts.agree(run.output, first.output)


def _one_at_a_time(attempts: Attempts, turn: int, kernels: list[str]) -> list[Run]:
    runs: list[Run] = []
    for kernel in kernels:
        runs += attempts.repeated(Variation(config=turn, only_kernel=kernel))
        if runs[-1].status != RunStatus.OK:
            break
    return runs
