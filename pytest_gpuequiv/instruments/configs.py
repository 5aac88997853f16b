"""The mode `configs`, which launches every Triton autotune config in turn."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..model.events import NoteKind
from ..model.evidence import AutotuneConfig
from ..model.results import Run, TargetRuns
from ..model.states import RunStatus
from .attempts import Attempts
from .base import Instrument

_CONFIGS_SHOWN = 4


class Configs(Instrument):
    """Run k launches the kth config of every autotuned kernel, so there are as many runs as the most configs.

    A run's settings are its `turn`, and perhaps `only_kernel`: the other kernels then take their first config.
    """

    name = "configs"
    is_mode = True
    starts_plain = True
    needs_no_gpu = True
    patches = (("triton", "pytest_gpuequiv.frameworks.triton.entry:sweep_configs"),)

    def runs(self, attempts: Attempts) -> list[Run]:
        runs = _sweep(attempts)
        if not any(run.configs for run in runs):
            attempts.plain = list(runs)
        if runs[-1].status == RunStatus.OK:
            runs[-1] = replace(runs[-1], reason=_unswept(runs) or runs[-1].reason)
        return runs

    def lacks(self, runs: Sequence[Run]) -> str:
        if runs[-1].configs:
            return ""
        return _unswept(runs) or "it launched no autotuned Triton kernel."

    def explain_difference(
        self, result: TargetRuns, failed: Collection[int], baselines: Sequence[TargetRuns]
    ) -> str:
        return _blamed_configs(result, failed)


def _sweep(attempts: Attempts) -> list[Run]:
    """The repeats of each turn. Once, if a turn goes wrong, its kernels are also tried one at a time."""
    runs = attempts.repeated({"configs": {"turn": 0}})
    first = runs[0]
    turn = _next_turn(runs[-1], 0)
    has_narrowed = False
    while runs[-1].status == RunStatus.OK and turn is not None:
        latest = attempts.repeated({"configs": {"turn": turn}})
        kernels = list(dict.fromkeys(config.kernel for config in _changed(latest[-1], first)))
        if len(kernels) > 1 and not has_narrowed and not attempts.are_alike(latest[-1], first):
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


def _unswept(runs: Sequence[Run]) -> str:
    notes = [note for run in runs if run.evidence for note in run.evidence.notes_of(NoteKind.UNSWEPT)]
    if not notes:
        return ""
    names = ", ".join(dict.fromkeys(note.subject for note in notes))
    return f"the configs of {names} could not be swept: a cache or a launcher of your own chooses among them."


def _next_turn(run: Run, turn: int) -> int | None:
    """Configs that did not fit were passed over, so it may be more than one on."""
    later = [config.index + 1 for config in run.configs if turn <= config.index < config.count - 1]
    return min(later, default=None)


def _changed(run: Run, first: Run) -> list[AutotuneConfig]:
    return [config for config in run.configs if config not in first.configs]


def _one_at_a_time(attempts: Attempts, turn: int, kernels: list[str]) -> list[Run]:
    runs: list[Run] = []
    for kernel in kernels:
        runs += attempts.repeated({"configs": {"turn": turn, "only_kernel": kernel}})
        if runs[-1].status != RunStatus.OK:
            break
    return runs


def _blamed_configs(result: TargetRuns, failed: Collection[int]) -> str:
    """The autotune configs that only the runs in `failed` launched; empty if the failure is not theirs."""
    in_good_runs = {
        config for index, run in enumerate(result.runs) if index not in failed for config in run.configs
    }
    if not in_good_runs:
        return ""
    suspects = []
    for index in sorted(failed):
        new = [str(config) for config in result.runs[index].configs if config not in in_good_runs]
        if new:
            suspects.append(" or ".join(new))
    suspects = list(dict.fromkeys(suspects))
    if not suspects:
        return ""
    more = f"; and {len(suspects) - _CONFIGS_SHOWN} more" if len(suspects) > _CONFIGS_SHOWN else ""
    return f"It differs only with these autotune configs: {'; '.join(suspects[:_CONFIGS_SHOWN])}{more}."
