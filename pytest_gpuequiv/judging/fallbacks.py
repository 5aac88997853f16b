"""Finds the targets on which a wrapped test fell back to the CPU, or to a framework's kernels.

A wrapped suite has tests that need no GPU, so a run with no launch is not an error by itself. It is one when the
same test launched kernels on a target that should have behaved alike.
"""

from collections.abc import Iterator, Sequence

from ..model.evidence import Evidence
from ..model.results import TargetRuns
from ..model.states import SUBTEST_SKIPPED
from ..model.targets import TargetId

_AS_BUILT = ("native", "default")  # the modes that run the code as its users would
_ADVICE = (
    "look for a silent fallback to the CPU. If the test does not apply to this card, call pytest.skip(); "
    'if the fallback is meant, mark the test gpuequiv(evidence="off").'
)


def fallbacks(ran: Sequence[TargetRuns]) -> dict[TargetId, str]:
    """The targets that fell back to the CPU, each with the reason for its cell."""
    found: dict[TargetId, str] = {}
    for result, ours, label, theirs in _with_witnesses(ran):
        if ours.launches == 0 or ours.activity == "untouched":
            found.setdefault(
                result.target, f"it launched no kernel here, though it did on {label}: {_ADVICE}"
            )
        elif _lacks_own_kernels(result, ours, theirs) and _is_the_rest(ours, theirs):
            found.setdefault(
                result.target,
                f"it launched none of your kernels here, as it did on {label}, and no other in their place: {_ADVICE}",
            )
    return found


def substitutions(ran: Sequence[TargetRuns]) -> dict[TargetId, str]:
    """A remark for each real card that ran none of the user's kernels, where another ran some.

    That is no error, since a library may hand an older card to cuBLAS or to PyTorch's operators.
    """
    found: dict[TargetId, str] = {}
    for result, ours, label, theirs in _with_witnesses(ran):
        if _lacks_own_kernels(result, ours, theirs):
            found.setdefault(
                result.target,
                f"it launched none of your kernels here, as it did on {label}, so it tested a fallback: "
                "to a framework's kernels, or to the CPU.",
            )
    return found


def _with_witnesses(ran: Sequence[TargetRuns]) -> Iterator[tuple[TargetRuns, Evidence, str, Evidence]]:
    """Each target and its evidence, with the label and evidence of each one that launched what it should have."""
    for result in ran:
        ours = result.runs[0].evidence
        if ours is None or _is_excused(result, ours):
            continue
        for witness in ran:
            theirs = witness.runs[0].evidence
            if theirs and theirs.launches and _should_match(witness, result):
                yield result, ours, witness.target.label, theirs


def _is_excused(result: TargetRuns, evidence: Evidence) -> bool:
    """Whether something says why this target may have launched less."""
    if result.target.is_golden or SUBTEST_SKIPPED in result.runs[0].reason:
        return True
    return bool(result.target.stand_in and evidence.notes)  # it may only have compiled that card's kernels


def _should_match(witness: TargetRuns, result: TargetRuns) -> bool:
    """Whether `result` should have launched what `witness` did."""
    if witness.target.is_golden or witness.target.stand_in:
        return False
    # The launches may be those of a shared fixture, which the other target had set up for an earlier test.
    if not set(witness.runs[0].shared_fixtures) <= set(result.runs[0].shared_fixtures):
        return False
    # A mode of the user's own may be meant to turn the GPU off, so it is held only against itself.
    if result.target.stand_in or result.target.mode in _AS_BUILT:
        return witness.target.mode in _AS_BUILT
    return witness.target.mode == result.target.mode


def _lacks_own_kernels(result: TargetRuns, ours: Evidence, theirs: Evidence) -> bool:
    """A stand-in's cell says for itself which of the user's kernels were tried."""
    if result.target.stand_in or ours.own_kernels != () or not theirs.own_kernels:
        return False
    return set(ours.kernels).isdisjoint(theirs.own_kernels)  # the probe may not have seen whose one is


def _is_the_rest(ours: Evidence, theirs: Evidence) -> bool:
    """Whether our launches are just theirs less the user's, such as those that make inputs and the reference.

    A fallback that stays on the GPU launches something more.
    """
    if ours.launches != (theirs.launches or 0) - theirs.own_launches:
        return False
    return set(ours.kernels) == set(theirs.kernels).difference(theirs.own_kernels or ())
