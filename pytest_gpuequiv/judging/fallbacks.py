"""Finds the targets on which a wrapped test fell back to the CPU.

A wrapped suite has tests that need no GPU, so a run with no launch is not an error by itself. It is one when the
same test launched kernels on a target that should have behaved alike.
"""

from collections.abc import Sequence

from ..model.results import TargetRuns
from ..model.targets import TargetId

_AS_BUILT = ("native", "default")  # the modes that run the code as its users would


def fallbacks(ran: Sequence[TargetRuns]) -> dict[TargetId, str]:
    """The targets that fell back, each with the reason for its cell."""
    found = {}
    for result in ran:
        if not _is_idle(result):
            continue
        witness = next((other for other in ran if _shows_gpu_work(other, result)), None)
        if witness:
            found[result.target] = (
                f"it launched no kernel here, though it did on {witness.target.label}: look for a silent fallback "
                "to the CPU. If the test does not apply to this card, call pytest.skip(); if the fallback is "
                'meant, mark the test gpuequiv(evidence="off").'
            )
    return found


def _is_idle(result: TargetRuns) -> bool:
    """Whether the test is known to have launched nothing on this target, and nothing says why."""
    run = result.runs[0]
    if result.target.is_golden or run.evidence is None:
        return False
    if run.reason:  # such as a skipped subtest
        return False
    if result.target.stand_in and run.evidence.notes:  # it may only have compiled that card's kernels
        return False
    return run.evidence.launches == 0 or run.evidence.activity == "untouched"


def _shows_gpu_work(witness: TargetRuns, idle: TargetRuns) -> bool:
    """Whether `witness` launched kernels that `idle` should have launched too."""
    run = witness.runs[0]
    if witness.target.is_golden or witness.target.stand_in:
        return False
    if run.evidence is None or not run.evidence.launches:
        return False
    # The launches may be those of a shared fixture, which the idle target had set up for an earlier test.
    if not set(run.shared_fixtures) <= set(idle.runs[0].shared_fixtures):
        return False
    # A mode of the user's own may be meant to turn the GPU off, so it is held only against itself.
    if idle.target.stand_in or idle.target.mode in _AS_BUILT:
        return witness.target.mode in _AS_BUILT
    return witness.target.mode == idle.target.mode
