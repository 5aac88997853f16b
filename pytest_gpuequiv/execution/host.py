"""Runs one job on the host and its stand-ins, and decides which of their failures count.

The interpreter and PyTorch's code for the host are not a GPU, and have faults of their own. So a failure counts only
if the compiler or a limit of the card caused it, or if the same job passes in the interpreter as another card.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from ..instruments.no_gpu import NEW_PROCESS, garbage_in, lacks_gpu, needs_cuda
from ..instruments.poison import UNWRITTEN
from ..model.events import Cause
from ..model.kernels import CardKernel, Reach
from ..model.observations import Observations
from ..model.results import Run
from ..model.states import OUT_OF_MEMORY, RunStatus
from ..model.targets import InstrumentSettings, Target
from .suite.messages import UNCOLLECTED

# Makes a target's runs, with these changes to the settings of the instrument `no_gpu`.
RunTarget = Callable[[Target, InstrumentSettings], list[Run]]
# Makes the runs of several targets, perhaps at the same time.
Each = Callable[[Callable[[Target], list[Run]], list[Target]], list[list[Run]]]

_OUT_OF_TIME_OR_MEMORY = re.compile(f"Failed: Timeout|SIGKILL|{OUT_OF_MEMORY.pattern}", re.I)
_PLACE = re.compile(r"^(\S+\.py:\d+): ?(?:in |\w*$)", re.MULTILINE)  # in pytest's tracebacks


def run_on_host(
    targets: list[Target], run_target: RunTarget, each: Each, had_garbage: set[str]
) -> list[tuple[Target, list[Run]]]:
    """The stand-ins run first, since they show whether the plain targets can take part.

    The plain targets have no CUDA, so they are left out of the results of a job that needs it.

    `had_garbage` lasts for the session. It gets the label of each target whose worker has left out a launch.
    """
    cards = [target for target in targets if target.card]
    runs = dict(zip(cards, each(lambda target: run_target(target, {}), cards), strict=True))
    had_garbage.update(target.label for target, own in runs.items() if any(map(garbage_in, own)))
    passed = [
        run for own in runs.values() for run in own if run.status == RunStatus.OK and not garbage_in(run)
    ]
    sites = {site for own in runs.values() for run in own for site in _sites_passed(run)}

    def settled(target: Target) -> list[Run]:
        own = runs[target]
        if target.label in had_garbage and _is_blamed(own[-1], passed, sites):
            # It may have been handed an earlier test's garbage, by a cache or a global.
            own = run_target(target, {NEW_PROCESS: 1})
        if _is_doubtful(own[-1], passed, sites):
            own = _compile_only(target, own, run_target)
        return [*own[:-1], _without_garbage(own[-1])]

    runs = dict(zip(cards, each(settled, cards), strict=True))
    wants_cuda = any(needs_cuda(run) for own in runs.values() for run in own)
    is_collected = not all(UNCOLLECTED in own[-1].reason for own in runs.values())

    def run_plain(target: Target) -> list[Run]:
        own = run_target(target, {})
        cannot_import = UNCOLLECTED in own[-1].reason and is_collected
        return [] if lacks_gpu(own[-1]) or cannot_import else own

    plain = [] if wants_cuda else [target for target in targets if not target.card]
    runs.update(zip(plain, each(run_plain, plain), strict=True))
    return [(target, runs[target]) for target in targets if runs.get(target)]


def _kernels(run: Run) -> tuple[CardKernel, ...]:
    return run.evidence.card_kernels if run.evidence else ()


def _is_explained(run: Run) -> bool:
    """Whether the card's compiler or limits ended it."""
    return bool(run.evidence and run.evidence.events_of(Cause))


def _sites_passed(run: Run) -> set[str]:
    """The lines whose comparisons passed in the interpreter, even if a later launch was left out."""
    if run.failed or not (isinstance(run.output, Observations) and _kernels(run) and garbage_in(run)):
        return set()
    return {item.site for item in run.output.items if item.passed}


def _is_doubtful(run: Run, passed: list[Run], sites: set[str]) -> bool:
    """Whether it is a failure that the card might not have.

    `passed` are the runs that passed with nothing left out, and `sites` the lines that the others passed.
    """
    if run.status != RunStatus.ERROR or _is_explained(run):
        return False
    if garbage_in(run) or _outgrew_the_host(run):
        return True
    if not _kernels(run):
        return not passed
    if UNWRITTEN in run.reason:  # that is not the doing of the interpreter's arithmetic
        return False
    if sites.intersection(_PLACE.findall(run.log)):
        return False
    return not any(map(_kernels, passed))  # a card that falls back to PyTorch says nothing of the interpreter


def _is_blamed(run: Run, passed: list[Run], sites: set[str]) -> bool:
    """Whether it is a failure that counts only because another card passed."""
    return run.status == RunStatus.ERROR and not (_is_explained(run) or _is_doubtful(run, passed, sites))


def _outgrew_the_host(run: Run) -> bool:
    return run.timed_out or bool(_OUT_OF_TIME_OR_MEMORY.search(run.reason))


def _compile_only(target: Target, runs: list[Run], run_target: RunTarget) -> list[Run]:
    """If the interpreter may be why they failed, make the runs again without it, to compile the later kernels too."""
    failed = runs[-1]
    if _kernels(failed) and not garbage_in(failed) and not _outgrew_the_host(failed):
        why = f"was only compiled, since no card passed the test in the interpreter ({failed.reason})"
        runs = run_target(target, {"seconds": 0, "why_off": why})
    if runs[-1].status == RunStatus.ERROR and not _is_explained(runs[-1]):
        return [_stopped(runs[-1])]
    return runs


def _stopped(run: Run) -> Run:
    """The run as one that tried nothing past the place where it failed."""
    place = _PLACE.search(run.log)
    where = f" at {place[1]}" if place else ""
    doubt = garbage_in(run) or "with no GPU, that says nothing of the card"
    why = f"it stopped{where} with {run.reason.rstrip('.')} ({doubt})"
    evidence = run.evidence
    if evidence:
        rest = CardKernel("any later kernel", place[1] if place else "", Reach.UNTRIED, why)
        evidence = replace(evidence, card_kernels=(*evidence.card_kernels, rest))
    return replace(run, status=RunStatus.COMPILES, reason=f"{why}.", output=None, evidence=evidence)


def _without_garbage(run: Run) -> Run:
    """A function's output may be garbage. A wrapped test's holds only the comparisons from before there was any."""
    why = garbage_in(run)
    if run.status == RunStatus.OK and why and not isinstance(run.output, Observations):
        return replace(run, status=RunStatus.COMPILES, reason=f"{why}.", output=None)
    return run
