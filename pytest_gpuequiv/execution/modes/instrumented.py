"""The modes whose runs an instrument makes: a stand-in's, and those such as `configs`."""

from dataclasses import replace

from ...hardware.archs import Arch
from ...instruments.attempts import Attempts
from ...instruments.registry import instruments
from ...instruments.stand_in.instrument import confirm_stalls
from ...model.devices import Device
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import Target
from .base import Mode

STAND_IN_PREFIX = "as-"


class InstrumentMode(Mode):
    """The mode of the instrument that has its name."""

    def applies_to(self, device: Device) -> bool:
        return instruments()[self.name].applies_to(device)

    def runs(self, attempts: Attempts) -> list[Run]:
        instrument = instruments()[self.name]
        runs = instrument.runs(attempts)
        if runs[-1].status != RunStatus.OK:
            return runs
        reason = instrument.lacks(runs)
        if reason:
            return [replace(runs[0], status=RunStatus.UNAVAILABLE, reason=reason, output=None, skipped=True)]
        return runs


class StandInMode(Mode):
    """The mode of any target that has a card. It makes a plain run, and then the runs of each extra mode."""

    def built_for(self, target: Target) -> Arch:
        assert target.card
        return Arch(target.card.number)

    def runs(self, attempts: Attempts) -> list[Run]:
        extras = [instruments()[name] for name in attempts.target.extra_modes]
        extras.sort(key=lambda instrument: not instrument.starts_plain)
        runs = [] if extras and extras[0].starts_plain else super().runs(attempts)
        remarks = []  # the cell shows only the last run's
        for instrument in extras:
            if runs and runs[-1].status != RunStatus.OK:
                break
            if runs and _is_like_the_real_gpu(runs[0]):
                remarks.append(
                    f"{instrument.name} was not run again, since it would repeat the real GPU's runs."
                )
                continue
            own = instrument.runs(attempts)
            runs += [run for run in own if all(run is not earlier for earlier in runs)]
            if own[-1].status == RunStatus.OK:
                lacking = instrument.lacks(own)
                remarks.append(f"{instrument.name} did nothing: {lacking}" if lacking else own[-1].reason)
        if runs[-1].status == RunStatus.OK:
            runs[-1] = runs[-1].with_remarks(*remarks)
        return confirm_stalls(attempts, runs)


def _is_like_the_real_gpu(run: Run) -> bool:
    """Whether a stand-in's run launched only the frameworks' kernels, and asked nothing about its card."""
    evidence = run.evidence
    return evidence is not None and evidence.own_kernels == () and not evidence.involves_card
