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
from .collected import collection_of, run_if_uncollected
from .file_use import FileWriters
from .messages import Invocation, TestDetails, TestTask
from .siblings import Siblings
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
        self._suite, self._invocation = suite, suite.invocation
        self._agree, self._isolate = agree, isolate
        random_states = (None if isolate else suite.latest_states) or suite.collected_states
        self._task = TestTask(test_id, next_id, random_states)
        self._running: set[str] = set()  # the labels of the targets that are running it now
        self._disowned: dict[str, frozenset[str]] = {}
        self._turn: AbstractContextManager[object] = nullcontext()

    def again(self) -> Job:
        """It starts from the same random states. Its workers may start side by side, but they run in turn."""
        task = self._task
        suite = replace(
            self._suite, siblings=Siblings(), writers=FileWriters(), latest_states=task.random_states
        )
        job = TestJob(suite, task.test_id, task.next_id, self._agree, isolate=False)
        job._turn = threading.Lock()
        return job

    def schedule(self, run_targets: RunTargets, targets: Sequence[Target], policy: Policy) -> Results:
        tries: list[dict[str, TestDetails]] = []

        def run_test(
            at_once: int, disowned: frozenset[str] = frozenset()
        ) -> tuple[Results, dict[str, TestDetails]]:
            self._disowned = dict.fromkeys(self.details, disowned)
            self.details = {}
            tries.append(self.details)
            results = self._run_or_follow(run_targets, targets, policy, at_once)
            if any(details.uses_fixture for details in self.details.values()):
                raise UsesFixture
            return results, self.details

        results, renewed = self._suite.company.run(self._task.test_id, run_test)
        standing = tries[-1] | {label: first for label, first in tries[0].items() if label not in renewed}
        self.details = {
            target.label: standing[target.label] for target, _ in results if target.label in standing
        }
        if self.details and not self._isolate:
            self._suite.latest_states = next(iter(self.details.values())).random_states
        return results

    def _run_or_follow(
        self, run_targets: RunTargets, targets: Sequence[Target], policy: Policy, at_once: int
    ) -> Results:
        """A stand-in that follows a sibling runs after the others, and only if it has to."""
        siblings = self._suite.siblings
        is_usual = all(self._uses_kept_worker(target) for target in targets if target.card)
        leaders = siblings.leaders_among(targets) if is_usual else {}
        results = run_targets([target for target in targets if target.label not in leaders], at_once)
        if not leaders:
            return results
        runs = {target.label: own for target, own in results}
        for follower in [target for target in targets if target.label in leaders]:
            leader = leaders[follower.label]
            details = self.details.get(leader, TestDetails())
            followed = siblings.follow(follower, self._task, policy, runs[leader], details)
            if followed:
                runs[follower.label] = followed
                self.details[follower.label] = replace(details, logged="")
        parted = [target for target in targets if target.label not in runs]
        runs |= {target.label: own for target, own in run_targets(parted, at_once)}
        real = [(target, own) for target, own in results if not target.card]
        return real + [(target, runs[target.label]) for target in targets if target.card]

    def _uses_kept_worker(self, target: Target) -> bool:
        """Whether it runs in the process that most tests share. Its mark may ask for another."""
        return not (self._isolate or target.env or len(target.devices) > 1)

    def agreement(self, policy: Policy) -> Callable[[Any, Any], bool]:
        return self._agree

    def prepare(
        self, executor: Executor, target: Target, policy: Policy
    ) -> AbstractContextManager[Run | Attempt]:
        def attempt(variation: Variation) -> Run:
            task = replace(self._task, disowned=self._disowned.pop(target.label, frozenset()))
            ended = self._run_task(executor, target, policy, task, variation)
            return ended if isinstance(ended, Run) else self._run_of(ended, target)

        return nullcontext(self._catch_up(executor, target) or attempt)

    def _catch_up(self, executor: Executor, target: Target) -> Run | None:
        """Run the tests that the target has left out. They are reported already, so this one tells of a failure."""
        if not self._uses_kept_worker(target):
            return None
        failures = []
        for late in self._suite.siblings.to_catch_up(target.label):
            ended = self._run_task(executor, late.target, late.policy, late.task, late.variation)
            if isinstance(ended, Run) or not ended.reply.failed:
                continue
            if not late.may_have_failed_by_delay(ended.reply.details or TestDetails()):
                reason = (
                    f"{late.task.test_id}, which was left out here until now, failed: {ended.reply.reason}"
                )
                failures.append(replace(ended.as_run(), reason=reason))
        return failures[0] if failures else None

    def _run_task(
        self, executor: Executor, target: Target, policy: Policy, task: TestTask, variation: Variation
    ) -> WorkerResult | Run:
        """Gives a `Run` only if the target did not collect the test."""
        lock = executor.gpu_lock(target) if target.device.exclusive else nullcontext()
        isolate = self._isolate or needs_new_process(variation)
        lease = lease_pytest(executor, self._invocation, target, variation, policy, isolate=isolate)
        with lock, lease as worker:
            ready = worker.ready(policy.timeout)
            uncollected = run_if_uncollected(task.test_id, collection_of(ready))
            if uncollected:
                return replace(uncollected, evidence=ready.evidence if uncollected.failed else None)
            request = Request(task.test_id, target, variation, self._invocation.path, task)
            with self._turn:
                self._running.add(target.label)
                ended = worker.run(request, Packed(), policy.timeout, executor.lock(), self._running)
                self._running.discard(target.label)
            if target.device.exclusive and ended.reply.has_context is not False:
                worker.retired = True  # its context shuts every other process out
        return ended

    def _run_of(self, ended: WorkerResult, target: Target) -> Run:
        reply, run = ended.reply, ended.as_run()
        details: TestDetails = reply.details or TestDetails()
        details.outcome = reply.outcome
        earlier = self.details.get(target.label)
        if details.logged:
            details.logged = f"[{target.label}] {self._task.test_id}\n{details.logged}"
        details.logged = (earlier.logged if earlier else "") + details.logged
        self.details[target.label] = details
        if reply.details is None:  # the worker crashed or hung, and its output says where
            return run
        if reply.printed:  # it got past pytest's capturing
            details.sections.append(("Output", reply.printed))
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


def settle_test(run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
    """A suite has tests that need no GPU, and tests with no kernel of the user's for a mode to act on."""
    lacking = ""
    if run.evidence and run.evidence.activity != "untouched":
        lacking = mode_of(target).lacks(target, run.evidence)
        if not lacking:
            return Job().settle(run, target, policy, optional=optional)
    run = settle(run, target, optional=optional, strict=False, needs_gpu=False)
    if lacking and run.status == RunStatus.OK:
        return replace(run, status=RunStatus.UNAVAILABLE, reason=lacking, output=None, skipped=True)
    return run
