"""One test of an unchanged suite as a job."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from ...instruments.no_gpu import needs_new_process
from ...model.results import Run
from ...model.states import Outcome, RunStatus
from ...model.targets import Target, Variation
from ..diagnosis import settle
from ..executor import Attempt, Executor, Job, Policy
from ..modes import mode_of
from ..worker.messages import Request, Start
from ..worker.parent import Worker, WorkerResult
from ..worker.wire import Packed
from .files import FileWriters
from .messages import UNCOLLECTED, Collection, Invocation, TestDetails, TestTask

_RUNNER = "pytest_gpuequiv.pytest_hooks.target:serve_tests"


class UsesFixture(Exception):
    """The test asked for the `gpuequiv` fixture by name, so it chooses for itself what runs on the targets."""


def lease_pytest(
    executor: Executor,
    invocation: Invocation,
    target: Target,
    variation: Variation,
    policy: Policy,
    *,
    isolate: bool = False,
) -> AbstractContextManager[Worker]:
    """Borrow the worker that is the target's own pytest. A new one begins to collect the suite at once."""
    start = Start(
        _RUNNER, target, invocation.cwd, invocation.path, invocation, invocation.setup, holds_fixtures=True
    )
    env = executor.environment(target, variation, invocation.env)
    return executor.pool.lease(start, env, executor.probe(target, policy, variation), isolate=isolate)


def collection_of(ready: WorkerResult) -> Collection:
    """What a worker collected. If pytest did not get that far, the error is the whole session's, whose id is ""."""
    if ready.reply.failed:
        return Collection(errors={"": f"{ready.reply.printed}\n{ready.reply.reason}"})
    collection: Collection = ready.reply.details
    return collection


class TestJob(Job):
    """One test, whose output is its `Observations`. `agree` says whether two such outputs do."""

    __test__ = False
    # A device runs its targets in turn, so the GPU is shared just as it is when the suite runs without us.
    needs_lock = False

    def __init__(
        self,
        invocation: Invocation,
        writers: FileWriters,
        test_id: str,
        next_id: str | None,
        agree: Callable[[Any, Any], bool],
        *,
        isolate: bool,
    ) -> None:
        self.details: dict[str, TestDetails] = {}  # of the last run on each target, by its label
        self.outcomes: dict[str, Outcome] = {}  # likewise, as the target's pytest saw it
        self.logged: list[str] = []  # what each run has for pytest's log file
        self._invocation, self._test_id, self._next_id = invocation, test_id, next_id
        self._writers, self._agree, self._isolate = writers, agree, isolate
        self._random_states: dict[str, Any] | None = None
        self._turn: AbstractContextManager[object] = nullcontext()

    def again(self) -> Job:
        """It starts from the same random states. Its workers may start side by side, but they run in turn."""
        job = TestJob(
            self._invocation, FileWriters(), self._test_id, self._next_id, self._agree, isolate=False
        )
        job._random_states, job._turn = self._random_states, threading.Lock()
        return job

    def agreement(self, policy: Policy) -> Callable[[Any, Any], bool]:
        return self._agree

    def prepare(self, executor: Executor, target: Target, policy: Policy) -> AbstractContextManager[Attempt]:
        def attempt(variation: Variation) -> Run:
            lock = executor.gpu_lock(target) if target.device.exclusive else nullcontext()
            isolate = self._isolate or needs_new_process(variation)
            lease = lease_pytest(executor, self._invocation, target, variation, policy, isolate=isolate)
            with lock, lease as worker:
                ready = worker.ready(policy.timeout)
                uncollected = _uncollected(self._test_id, collection_of(ready))
                if uncollected:
                    return replace(uncollected, evidence=ready.evidence if uncollected.failed else None)
                task = TestTask(self._test_id, self._next_id, self._random_states)
                request = Request(self._test_id, target, variation, self._invocation.path, task)
                with self._turn:
                    ended = worker.run(request, Packed(), policy.timeout, executor.lock())
                if target.device.exclusive and ended.reply.has_context is not False:
                    worker.retired = True  # its context shuts every other process out
            return self._run_of(ended, target)

        return nullcontext(attempt)

    def _run_of(self, ended: WorkerResult, target: Target) -> Run:
        reply, run = ended.reply, ended.as_run()
        self.outcomes[target.label] = reply.outcome
        if reply.details is None:  # the worker crashed or hung, and its output says where
            self.details[target.label] = TestDetails()
            return run
        details: TestDetails = reply.details
        if details.uses_fixture:
            raise UsesFixture
        if reply.printed:  # it got past pytest's capturing
            details.sections.append(("Output", reply.printed))
        self.details[target.label] = details
        if details.logged:
            self.logged.append(f"[{target.label}] {self._test_id}\n{details.logged}")
        self._random_states = self._random_states or details.random_states
        run = replace(run, log=reply.traceback, shared_fixtures=tuple(details.shared_fixtures))
        if reply.outcome in (Outcome.PASSED, Outcome.FAILED):
            run = replace(run, output=details.observations)
        self._writers.add(target.label, details.files)
        self.shares_files |= bool(details.shared_fixtures and details.files.written)
        clash = self._writers.clash(target.label, details.files)
        if clash:
            return replace(run, status=RunStatus.ERROR, reason=clash, skipped=False)
        if reply.outcome == Outcome.PASSED:
            return replace(run, reason=details.remark)
        if reply.outcome == Outcome.SKIPPED and run.evidence and run.evidence.load_errors:
            return replace(run, status=RunStatus.ERROR, reason=f"it skipped: {reply.reason}", skipped=False)
        return run

    def settle(self, run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
        settled = settle_test(run, target, policy, optional=optional)
        # The failure may be a known one, which must not hide a difference that came before it.
        return replace(settled, output=run.output) if settled.failed else settled


def settle_test(run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
    """A suite has tests that need no GPU, and tests with no kernel of the user's for a mode to act on."""
    run = settle(run, target, optional=optional, strict=False, needs_gpu=False)
    if run.status != RunStatus.OK or run.evidence is None or run.evidence.activity == "untouched":
        return run
    lacking = mode_of(target).lacks(target, run.evidence)
    if lacking:
        return replace(run, status=RunStatus.UNAVAILABLE, reason=lacking, output=None, skipped=True)
    return Job().settle(run, target, policy, optional=optional)


def _uncollected(test_id: str, collection: Collection) -> Run | None:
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
