"""A Python function as a job."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...instruments.no_gpu import needs_new_process
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import Target, Variation
from ..executor import Attempt, Executor, Job, Policy
from ..worker.messages import Request, Start
from ..worker.parent import WorkerResult, WouldFork
from . import patches
from .pickling import pack, unpack
from .runner import FunctionTask, serve_functions
from .state import states_here

_RUNNER = f"{serve_functions.__module__}:{serve_functions.__name__}"
_MOST_BYTES_WAITING = 64 << 20  # of arguments


class FunctionJob(Job):
    """A function and its arguments, pickled once, with the state of the test that they are to run under."""

    needs_lock = False  # `Worker.run` takes it, and gives it up while the function compiles

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        *,
        seed: int = 0,
        isolate: bool = False,
        setup: str = "",
        root: Path | None = None,
        patched: Sequence[patches.Patch] = (),
    ) -> None:
        call = function, args, kwargs or {}
        copied: list[Any] = []
        try:
            self._body = pack(call, is_argument=True, copied=copied if patched else None)
        except Exception as error:
            raise TypeError(
                f"the function or its arguments cannot be sent to a worker: {error}. "
                "Make such an object inside the function, or at the top level of its module."
            ) from error
        self._patches = pack(patches.prepare(patched, set(map(id, copied))), is_argument=True).data
        self._states = states_here()
        self._seed, self._isolate, self._setup = seed, isolate, setup
        # A worker that waits in the queue holds memory, which the running one may need.
        self.queues = not isolate and self._body.size <= _MOST_BYTES_WAITING
        self._forks = False  # known once a run has tried to
        self._path = list(sys.path)
        if root:
            self._path.append(str(root))

    def again(self) -> Job:
        return self

    def prepare(self, executor: Executor, target: Target, policy: Policy) -> AbstractContextManager[Attempt]:
        cwd = os.getcwd()
        task = FunctionTask(self._seed, cwd, self._states, self._patches)

        def call(variation: Variation, *, may_fork: bool) -> Run:
            starts_cuda = target.device.is_cuda and not may_fork
            start = Start(_RUNNER, target, cwd, self._path, setup=self._setup, starts_cuda=starts_cuda)
            env = executor.environment(target, variation)
            probe = executor.probe(target, policy, variation)
            request = Request("a function", target, variation, self._path, task)
            lock = executor.gpu_lock(target)
            if not any(device.exclusive for device in target.devices):
                isolate = self._isolate or may_fork or needs_new_process(variation)
                with executor.pool.lease(start, env, probe, isolate=isolate) as worker:
                    return _with_output(worker.run(request, self._body, policy.timeout, lock))
            # A context shuts every other process out, so the worker starts and ends within one turn.
            with lock, executor.pool.lease(start, env, probe, isolate=True) as worker:
                return _with_output(worker.run(request, self._body, policy.timeout, executor.lock()))

        def attempt(variation: Variation) -> Run:
            if self._forks:
                return call(variation, may_fork=True)
            try:
                return call(variation, may_fork=False)
            except WouldFork:
                self._forks = True
                return call(variation, may_fork=True)

        return nullcontext(attempt)


def _with_output(ended: WorkerResult) -> Run:
    run = ended.as_run()
    if run.status != RunStatus.OK:
        return run
    try:
        return replace(run, output=unpack(ended.result))
    except Exception as error:
        return replace(run, status=RunStatus.ERROR, reason=f"the result could not be loaded here: {error!r}")
