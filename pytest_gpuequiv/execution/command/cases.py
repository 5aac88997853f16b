"""The jobs that list the cases of CTest or of a GoogleTest program, and that run one of them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.observations import Observations
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import Target, Variation
from ..executor import Attempt, Executor, Job, Policy
from ..suite.job import settle_test
from .harnesses import Harness
from .job import CommandJob


class _HarnessJob(Job):
    """The user's command, with more flags, and a file in which the harness reports."""

    def __init__(self, command: CommandJob, harness: Harness, flags: Sequence[str]) -> None:
        self._command, self._harness = command.with_flags(flags), harness
        self.builds = command.builds

    @property
    def family(self) -> str:
        return self._command.family

    def start(self, executor: Executor, targets: Sequence[Target]) -> None:
        self._command.start(executor, targets)

    @contextmanager
    def prepare(self, executor: Executor, target: Target, policy: Policy) -> Iterator[Run | Attempt]:
        folder = executor.scratch.folder("case")
        results = folder / "results.xml"
        with self._command.prepare(executor, target, policy, case_results=str(results)) as attempt:
            if isinstance(attempt, Run):
                yield attempt
            else:
                yield functools.partial(self._run, attempt, target, results)
        folder.rmdir()

    def _run(self, attempt: Attempt, target: Target, results: Path, variation: Variation) -> Run:
        run = self._read(attempt(variation), results)
        results.unlink(missing_ok=True)
        return run

    def agreement(self, policy: Policy) -> Callable[[Any, Any], bool]:
        return lambda first, second: True

    def _read(self, run: Run, results: Path) -> Run:
        raise NotImplementedError


class ListingJob(_HarnessJob):
    """Its output is the names of the cases."""

    def __init__(self, command: CommandJob, harness: Harness) -> None:
        super().__init__(command, harness, harness.list_flags)
        self._command.require, self._command.forbid = [], []

    def _read(self, run: Run, results: Path) -> Run:
        if run.status != RunStatus.OK:
            return run
        try:
            return replace(run, output=self._harness.cases(results, run.output.log))
        except ValueError as error:
            return replace(run, status=RunStatus.ERROR, reason=f"{error}.", output=None)

    def settle(self, run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
        return run


class CaseJob(_HarnessJob):
    """One case, in a process of its own. Like a wrapped test, it is judged by its own assertions."""

    def __init__(self, command: CommandJob, harness: Harness, case: str, absent_on: set[str]) -> None:
        """`absent_on` holds the labels of the targets whose build has no such case."""
        super().__init__(command, harness, harness.case_flags(case))
        self._case, self._absent_on, self._family = case, absent_on, command.family

    @property
    def family(self) -> str:
        return self._family

    def _run(self, attempt: Attempt, target: Target, results: Path, variation: Variation) -> Run:
        if target.label in self._absent_on:
            return Run(RunStatus.UNAVAILABLE, reason="it is not listed there.", skipped=True)
        return super()._run(attempt, target, results, variation)

    def _read(self, run: Run, results: Path) -> Run:
        result = self._harness.result(results, self._case)
        exited_well = run.output is not None and run.output.returncode == 0
        run = replace(run, output=None)
        if result and result.failure:
            return replace(
                run, status=RunStatus.ERROR, reason=f"the case failed: {result.failure.rstrip('.')}."
            )
        if not exited_well:
            return run
        if result is None:
            reason = "it exited with code 0, and reported no result for this case."
            return replace(run, status=RunStatus.ERROR, reason=reason)
        if result.skip and run.evidence and run.evidence.load_errors:
            return replace(run, status=RunStatus.ERROR, reason=f"it skipped: {result.skip}")
        if result.skip:
            return replace(run, status=RunStatus.UNAVAILABLE, reason=f"skipped: {result.skip}", skipped=True)
        return run if run.failed else replace(run, output=Observations())

    def settle(self, run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
        return settle_test(run, target, policy, optional=optional)
