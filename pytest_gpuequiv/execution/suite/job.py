"""One test of an unchanged suite as a job."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from ...instruments.no_gpu import needs_new_process
from ...model.results import Run
from ...model.states import Outcome, RunStatus
from ...model.targets import Target, Variation
from ..diagnosis import settle
from ..executor import Attempt, Executor, Job, Policy, Results, RunTargets
from ..modes import mode_of
from ..worker.messages import Request, Start
from ..worker.parent import Worker, WorkerResult
from ..worker.wire import Packed
from .file_use import FileWriters
from .messages import UNCOLLECTED, Collection, Invocation, TestDetails, TestTask
from .suite import WrappedSuite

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
        _RUNNER,
        target,
        invocation.cwd,
        invocation.path,
        invocation,
        invocation.setup,
        holds_fixtures=True,
        is_early=invocation.is_early,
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
    needs_lock = False  # without us, the suite shares the GPU with other programs too

    def __init__(
        self,
        suite: WrappedSuite,
        test_id: str,
        next_id: str | None,
        agree: Callable[[Any, Any], bool],
        *,
        isolate: bool,
    ) -> None:
        self.details: dict[str, TestDetails] = {}  # of the last run on each target, by its label
        self.outcomes: dict[str, Outcome] = {}  # likewise, as the target's pytest saw it
        self.logged: dict[str, str] = {}  # likewise, what its runs have for pytest's log file
        self._suite, self._invocation = suite, suite.invocation
        self._test_id, self._next_id = test_id, next_id
        self._agree, self._isolate = agree, isolate
        self._random_states = (None if isolate else suite.latest_states) or suite.collected_states
        self._running: set[str] = set()  # the labels of the targets that are running it now
        self._disowned: dict[str, frozenset[str]] = {}
        self._turn: AbstractContextManager[object] = nullcontext()

    def again(self) -> Job:
        """It starts from the same random states. Its workers may start side by side, but they run in turn."""
        suite = replace(self._suite, writers=FileWriters(), latest_states=self._random_states)
        job = TestJob(suite, self._test_id, self._next_id, self._agree, isolate=False)
        job._turn = threading.Lock()
        return job

    def schedule(self, run_targets: RunTargets, targets: Sequence[Target]) -> Results:
        records: list[dict[str, Any]] = [self.details, self.outcomes, self.logged]
        copies: list[list[dict[str, Any]]] = []  # of the records, after each run of the test

        def run_test(
            at_once: int, disowned: frozenset[str] = frozenset()
        ) -> tuple[Results, dict[str, TestDetails]]:
            self._disowned = dict.fromkeys(self.details, disowned)
            self.logged.clear()
            results = run_targets(targets, at_once)
            if any(details.uses_fixture for details in self.details.values()):
                raise UsesFixture
            copies.append([dict(record) for record in records])
            return results, self.details

        results, renewed = self._suite.company.run(self._test_id, run_test)
        for record, first in zip(records, copies[0], strict=True):
            record.update({label: entry for label, entry in first.items() if label not in renewed})
            _put_in_order(record, [target.label for target, _ in results])
        if self.details and not self._isolate:
            self._suite.latest_states = next(iter(self.details.values())).random_states
        return results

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
                disowned = self._disowned.pop(target.label, frozenset())
                task = TestTask(self._test_id, self._next_id, self._random_states, disowned)
                request = Request(self._test_id, target, variation, self._invocation.path, task)
                with self._turn:
                    self._running.add(target.label)
                    ended = worker.run(request, Packed(), policy.timeout, executor.lock(), self._running)
                    self._running.discard(target.label)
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
        if reply.printed:  # it got past pytest's capturing
            details.sections.append(("Output", reply.printed))
        self.details[target.label] = details
        if details.logged:
            entry = f"[{target.label}] {self._test_id}\n{details.logged}"
            self.logged[target.label] = self.logged.get(target.label, "") + entry
        fixtures, statements = tuple(details.shared_fixtures), tuple(details.statements)
        run = replace(run, log=reply.traceback, shared_fixtures=fixtures, statements=statements)
        if reply.outcome in (Outcome.PASSED, Outcome.FAILED):
            run = replace(run, output=details.observations)
        self._suite.writers.add(target.label, details.files)
        self.shares_files |= bool(details.shared_fixtures and details.files.written)
        clash = self._suite.writers.clash(target.label, details.files)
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


def _put_in_order(by_label: dict[str, Any], labels: list[str]) -> None:
    """The entries came in the order in which the targets ended."""
    for label in labels:
        if label in by_label:
            by_label[label] = by_label.pop(label)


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
