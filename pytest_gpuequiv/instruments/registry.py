"""Finds the instruments, and asks each of those that are on."""

import functools
import pkgutil
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ..model.results import Run, TargetRuns
from ..model.targets import Changes, InstrumentSettings, Target, Variation
from ..probe.build import rewriter_settings
from ..probe.settings import PROCESS_SETTINGS, to_lines
from .base import Instrument, NextRun

_QUICK_START = "triton.runtime.cache>pytest_gpuequiv.frameworks.triton.own_key:install"


@functools.cache
def _import_built_in() -> None:
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        import_module(module.name)


def instruments() -> dict[str, Instrument]:
    """Every instrument that has been defined, by name."""
    _import_built_in()
    kinds: tuple[Any, ...] = tuple(Instrument.__subclasses__())  # a plugin may define one at any time
    return _one_of_each(kinds)


@functools.lru_cache(maxsize=1)
def _one_of_each(kinds: tuple[type[Instrument], ...]) -> dict[str, Instrument]:
    return {kind.name: kind() for kind in sorted(kinds, key=lambda kind: kind.name)}


def instrument_modes() -> list[str]:
    return [name for name, instrument in instruments().items() if instrument.is_mode]


def c_files() -> list[Path]:
    return [path for instrument in instruments().values() for path in instrument.c_files]


def any_asked_for(target: Target, variation: Variation) -> bool:
    """Whether a run is nothing without an instrument, and so needs the probe even with evidence off."""
    return any(not instrument.is_default for instrument in switched_on(target, variation))


def _applies(instrument: Instrument, target: Target) -> bool:
    return instrument.applies_to(target.device) or (target.card is not None and instrument.needs_no_gpu)


def switched_on(target: Target, variation: Variation) -> list[Instrument]:
    return [
        instrument
        for instrument in instruments().values()
        if _applies(instrument, target)
        and (instrument.is_default or instrument.is_asked_for(target, variation))
    ]


def instrumented_environment(
    target: Target, variation: Variation, inherited: Mapping[str, str], scratch: Path
) -> Changes:
    """The changes to a child's environment that turn on its instruments."""
    changes: dict[str, str | None] = {}
    settings: dict[str, InstrumentSettings] = {}
    if target.device.is_cuda:
        settings["probe"] = {"host_arch": target.arch.removeprefix("sm"), **rewriter_settings(scratch)}
    if target.device.is_cuda or target.card:
        settings["triton"] = {"patches": _QUICK_START}
    for instrument in switched_on(target, variation):
        patches = " ".join(f"{module}>{function}" for module, function in instrument.patches)
        settings[instrument.name] = {"on": 1, "patches": patches, **instrument.settings(target)}
        changes |= instrument.environment(target, inherited, scratch)
    return changes | {PROCESS_SETTINGS: to_lines(settings) or None}


def before_run(run: NextRun, variation: Variation, defaults: Collection[str]) -> Variation:
    """The variation, with what each instrument sets for this run. A default one acts only if named in `defaults`."""
    whole = dict(variation)
    for instrument in switched_on(run.target, variation):
        if instrument.is_default and instrument.name not in defaults:
            continue
        settings = instrument.before_run(run)
        if settings:
            whole[instrument.name] = {**settings, **variation.get(instrument.name, {})}
    return whole


def explain(run: Run, target: Target) -> tuple[Run, bool]:
    """The run as the instruments see it, and whether one of them has decided how it ended."""
    for instrument in instruments().values():
        explained = instrument.explain(run, target)
        if (explained.status, explained.reason) != (run.status, run.reason):
            return explained, True
        run = explained
    return run, False


def explain_difference(
    result: TargetRuns, failed: Collection[int], baselines: Sequence[TargetRuns]
) -> list[str]:
    """The likely causes that the instruments see."""
    if not failed:
        return []
    causes = [each.explain_difference(result, failed, baselines) for each in instruments().values()]
    return [cause for cause in causes if cause]


def explain_operands(operands: Sequence[Any]) -> str:
    """The first likely cause that an instrument sees; empty if none does."""
    causes = (instrument.explain_operands(operands) for instrument in instruments().values())
    return next(filter(None, causes), "")
