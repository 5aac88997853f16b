"""What a target's pytest collected, and what that means for a test that it did not."""

from ...model.results import Run
from ...model.states import RunStatus
from ..worker.parent import WorkerResult
from .messages import UNCOLLECTED, Collection


def collection_of(ready: WorkerResult) -> Collection:
    """What a worker collected. If pytest did not get that far, the error is the whole session's, whose id is ""."""
    if ready.reply.failed:
        return Collection(errors={"": f"{ready.reply.printed}\n{ready.reply.reason}"})
    collection: Collection = ready.reply.details
    return collection


def run_if_uncollected(test_id: str, collection: Collection) -> Run | None:
    """The run of a test that a target did not collect; None if it did."""
    if test_id in collection.tests:
        return None
    for parent, traceback in collection.errors.items():
        if holds(parent, test_id):
            reason = f"{parent or 'the suite'} {UNCOLLECTED}: {_last_error(traceback)}"
            return Run(RunStatus.ERROR, reason=reason, log=traceback)
    for parent, reason in collection.skipped.items():
        if holds(parent, test_id):
            return Run(RunStatus.UNAVAILABLE, reason=f"skipped: {reason}", skipped=True)
    return Run(
        RunStatus.UNAVAILABLE,
        reason="not collected there. A test whose id changes from run to run is never found.",
        skipped=True,
    )


def holds(parent: str, test_id: str) -> bool:
    return parent in ("", ".", test_id) or test_id.startswith((f"{parent}::", f"{parent}/"))


def _last_error(traceback: str) -> str:
    lines = traceback.strip().splitlines() or [""]
    marked = [line[1:].strip() for line in lines if line.startswith("E  ")]
    return (marked or lines)[-1]
