"""One test of an unchanged suite as a job, and the processes that run such tests."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import Target, Variation
from ..evidence.diagnosis import settle
from ..executor import Attempt, Executor, Job, Policy
from ..modes import mode_of
from .messages import Collection, Invocation, Reply, Request
from .process import SuiteProcess


class UsesFixture(Exception):
    """The test asked for the `gpuequiv` fixture by name, so it chooses for itself what runs on the targets."""


class Suite:
    """A session's pytest processes: one for each target and environment, kept for as long as it is sound."""

    def __init__(self, executor: Executor, invocation: Invocation) -> None:
        self._executor, self._invocation = executor, invocation
        self._processes: dict[object, SuiteProcess] = {}
        self._lock = threading.Lock()
        self.problems: list[str] = []  # of processes that failed as they ended, after their last test

    def process(self, target: Target, variation: Variation, policy: Policy) -> SuiteProcess:
        env = self._executor.environment(target, variation, self._invocation.env)
        probe = self._executor.probe(target, policy)
        key = target.label, frozenset(env.items()), probe
        with self._lock:
            if key not in self._processes:
                self._processes[key] = SuiteProcess(self._executor, self._invocation, target, env, probe)
            return self._processes[key]

    def discard(self, process: SuiteProcess) -> None:
        with self._lock:
            self._processes = {key: item for key, item in self._processes.items() if item is not process}
        self.problems += filter(None, [process.stop()])

    def close(self) -> None:
        processes, self._processes = list(self._processes.values()), {}
        for process in processes:
            process.ask_to_exit()
        self.problems += filter(None, [process.stop() for process in processes])


class TestJob(Job):
    """Its output is the test's `Observations`. `agree` says whether two such outputs do."""

    __test__ = False
    # A process runs its targets in turn, so the GPU is shared just as it is when the suite runs without us.
    needs_lock = False

    def __init__(
        self,
        suite: Suite,
        test_id: str,
        next_id: str | None,
        agree: Callable[[Any, Any], bool],
        *,
        isolate: bool,
    ) -> None:
        self.replies: dict[str, Reply] = {}  # the last from each target, by its label
        self._suite, self._test_id, self._next_id = suite, test_id, next_id
        self._agree, self._isolate = agree, isolate
        self._random_states: dict[str, Any] | None = None

    def agreement(self, policy: Policy) -> Callable[[Any, Any], bool]:
        return self._agree

    def prepare(self, executor: Executor, target: Target, policy: Policy) -> AbstractContextManager[Attempt]:
        def attempt(variation: Variation) -> Run:
            with executor.gpu_lock(target) if target.device.exclusive else nullcontext():
                return self._attempt(target, variation, policy)

        return nullcontext(attempt)

    def _attempt(self, target: Target, variation: Variation, policy: Policy) -> Run:
        process = self._suite.process(target, variation, policy)
        uncollected = _uncollected(self._test_id, process.collection(policy.timeout))
        if uncollected:
            return replace(uncollected, evidence=process.evidence(None) if uncollected.failed else None)
        start = time.monotonic()
        request = Request(self._test_id, self._next_id, variation, self._random_states)
        reply, timed_out = process.run(request, policy.timeout)
        seconds, evidence = time.monotonic() - start, process.evidence(reply.has_context)
        if process.healthy and process.printed():
            reply.sections.append(("Output", process.printed()))
        shuts_others_out = target.device.exclusive and reply.has_context is not False
        if not process.healthy or self._isolate or shuts_others_out:
            self._suite.discard(process)
        if reply.outcome == "uses fixture":
            raise UsesFixture
        self._random_states = self._random_states or reply.random_states
        self.replies[target.label] = reply
        run = Run(
            RunStatus.OK, evidence=evidence, seconds=seconds, libraries=reply.libraries, timed_out=timed_out
        )
        if reply.outcome == "failed":
            return replace(run, status=RunStatus.ERROR, reason=reply.reason, log=reply.traceback)
        if reply.outcome == "passed":
            return replace(run, output=reply.observations, reason=reply.remark)
        if reply.outcome == "skipped" and evidence and evidence.load_errors:
            return replace(run, status=RunStatus.ERROR, reason=f"it skipped: {reply.reason}")
        return replace(
            run, status=RunStatus.UNAVAILABLE, reason=f"{reply.outcome}: {reply.reason}", skipped=True
        )

    def settle(self, run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
        """A suite has tests that need no GPU, and tests with no kernel of the user's for a mode to act on."""
        run = settle(run, target, optional=optional, strict=False, needs_gpu=False)
        if run.status != RunStatus.OK or run.evidence is None or run.evidence.activity == "untouched":
            return run
        lacking = mode_of(target).lacks(target, run.evidence)
        if lacking:
            return replace(run, status=RunStatus.UNAVAILABLE, reason=lacking, output=None, skipped=True)
        return super().settle(run, target, policy, optional=optional)


def _uncollected(test_id: str, collection: Collection) -> Run | None:
    """The run of a test that a target did not collect; None if it did."""
    if test_id in collection.tests:
        return None
    for parent, traceback in collection.errors.items():
        if holds(parent, test_id):
            reason = f"{parent or 'the suite'} could not be collected: {_last_error(traceback)}"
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
