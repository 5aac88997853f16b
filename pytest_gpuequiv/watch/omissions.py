"""What a wrapped test left uncompared on a target: it fails the target, or is said in its cell."""

import json
from collections.abc import Iterator, Sequence

from ..compare.result import Comparison
from ..model.observations import Observation
from ..model.results import Run, TargetRuns
from .limits import CHECK, MANY, may_be_saved
from .pairing import match


def compared_nothing(result: TargetRuns, baseline: TargetRuns) -> Iterator[tuple[int, Comparison]]:
    """Fail each run that made none of the baseline's comparisons, as when a kernel returns no results.

    A test may take another branch on another card, and compare something else there. On a stand-in it may also take
    a branch with no comparison, since that cannot run all of its card's code. Those get `remarks` instead.
    """
    theirs = [item for item in _own(baseline.runs[0]) if item.passed]
    if not theirs or result.target.stand_in:
        return
    for repeat, run in enumerate(result.runs):
        ours, label = run.output.items, baseline.target.label
        missed, made_none = theirs[0], f"it made none of the comparisons that {label} made."
        if not ours:
            finding = f"{made_none} If this card has nothing to check, call pytest.skip."
        elif baseline.target.is_golden and not match(ours, theirs).groups:
            finding = f"{made_none} If the test has changed, record it again."
        elif emptied := _emptied(ours, theirs):
            missed = emptied
            finding = (
                f"it compared only empty arrays here, and {label} compared {missed.gap.finite:,} elements."
            )
        else:
            continue
        findings = (f"{finding}\n{missed.code}",)
        yield repeat, Comparison(CHECK, "differs", path=missed.site, findings=findings)


def _emptied(ours: Sequence[Observation], theirs: Sequence[Observation]) -> Observation | None:
    """A comparison of the baseline's, on a line where ours were all empty, as `out[isfinite(out)]` can be."""
    filled = {item.site for item in ours if 0 not in item.gap.shape}
    empty = [item for item in ours if item.site not in filled]
    if not empty:
        return None
    many = [item for item in theirs if item.gap.finite >= MANY]
    return next((others[0] for _, others in match(empty, many).groups), None)


def remarks(result: TargetRuns, baseline: TargetRuns) -> list[str]:
    """Say what was not held against the baseline. The summary gives each distinct remark once."""
    run = result.runs[0]
    if result is baseline:
        return _unwatched(run)
    label = baseline.target.label
    groups, only_ours, only_theirs = match(_own(run), _own(baseline.runs[0]))
    found = []
    if only_ours:
        found.append(
            f"it made a comparison that {label} did not, which only the test's own tolerance judged."
        )
    skipped = only_theirs + [others[0] for items, others in groups if len(items) < len(others)]
    if skipped:
        found.append(f"it made fewer comparisons than {label} at {skipped[0].site}.")
    for items, others in groups:
        if any(map(may_be_saved, others)) and any(item.gap.max_error for item in items):
            found.append(
                f"{label} equals a reference that may have been saved on it, so small errors are left to "
                "the test's own tolerance."
            )
            break
    return found


def _own(run: Run) -> list[Observation]:
    return [item for item in run.output.items if not item.shared]


def _unwatched(run: Run) -> list[str]:
    helpers = run.output.unwatched
    # With no GPU, nothing counts launches, and a stand-in lists the kernels that it was given.
    if helpers is None or not (run.evidence and (run.evidence.launches or run.evidence.card_kernels)):
        return []
    remark = (
        "it launched kernels and made no watched comparison of floats, so only its own asserts judged it."
    )
    if helpers:
        return [f"{remark} To watch its helper, add to the config file: watch = {json.dumps(helpers)}"]
    return [remark]
