"""Runs one job on many targets. Different GPUs work at the same time, and the job says how many of its runs may."""

import copy
import functools
import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ..hardware.archs import CPU
from ..instruments import registry
from ..instruments.attempts import Attempts
from ..instruments.base import NextRun
from ..instruments.no_gpu import host_variation
from ..model.evidence import Evidence
from ..model.results import Run
from ..model.states import RunStatus
from ..model.targets import InstrumentSettings, Target, Variation
from ..probe.build import Probe, prepare_probe
from .diagnosis import needs_default, settle
from .environment import environment, fill_changes, placeholders
from .host import Each, run_on_host
from .modes import mode_of
from .process.locks import Lock
from .process.queueing import Queue
from .process.scratch import Scratch
from .process.threads import KeptThreads, is_in_kept_thread
from .worker.pool import Pool

DEFAULT_TIMEOUT = 600.0
DEFAULT_INTERPRETER_SECONDS = 10.0
DEFAULT_POOL_SIZE = 4
EVIDENCE_LEVELS = ("off", "check", "strict")
_NOT_CUDA = "only CUDA can be watched"

T = TypeVar("T")
R = TypeVar("R")
Attempt = Callable[[Variation], Run]  # makes one run
Results = list[tuple[Target, list[Run]]]
RunTargets = Callable[[Sequence[Target], int], Results]  # runs those, and that many at once
Complete = Callable[[Target, Variation], Variation]  # adds what the instruments set for a target's next run


@dataclass(frozen=True)
class Policy:
    """How one call is run."""

    repeats: int = 1
    timeout: float = DEFAULT_TIMEOUT
    evidence: str = "check"
    modes_named: bool = False  # a mode that the user named must run; the usual ones may be unavailable
    instruments: tuple[str, ...] = ()  # those of the default ones, such as poison, that act
    interpreter_seconds: float = DEFAULT_INTERPRETER_SECONDS  # for each run of a stand-in with no GPU
    recording: bool = False  # its runs will be compared with another machine's
    agree: Callable[[Any, Any], bool] = lambda first, second: True  # see `Attempts`


class Job:
    """Something to run on each target: a function, a command or a sample."""

    builds = False  # whether it compiles for each target, as `ptx80` needs
    needs_lock = True  # whether the executor holds the GPU's lock for the whole of each run
    queues = False  # whether targets that are new to the session get ready side by side: see `Queue`
    is_judged = True  # if not, a failure with no GPU is not run again to see whether it counts
    shares_files = False  # whether its runs wrote files that the session's later runs may need

    @property
    def family(self) -> str:
        """Jobs of one family are likely to load the same libraries."""
        return ""

    def start(self, executor: "Executor", targets: Sequence[Target]) -> None:
        """Work for all of the targets that can be done before any of them runs."""

    def schedule(self, run_targets: RunTargets, targets: Sequence[Target], policy: Policy) -> Results:
        """Have every target run. Usually each device runs one at a time."""
        return run_targets(targets, len(_by_device(targets)))

    def prepare(
        self, executor: "Executor", target: Target, policy: Policy
    ) -> AbstractContextManager[Run | Attempt]:
        """Gives the callable that makes one run, or the failed run that says why there can be none."""
        raise NotImplementedError

    def again(self) -> "Job | None":
        """The same work, to be traced once it has failed; None if it cannot be."""
        return None

    def agreement(self, policy: Policy) -> Callable[[Any, Any], bool]:
        """What says whether two of its outputs are the same but for rounding."""
        return policy.agree

    def settle(self, run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
        """The run with its true status, given what it did on the GPU. An `optional` mode may be unavailable."""
        level = policy.evidence
        return settle(run, target, optional=optional, strict=level == "strict", needs_gpu=level != "off")


class Executor:
    """Owns a session's processes and temporary files. It is made for the first call, and must be closed."""

    def __init__(self, pool_size: int, progress: Callable[[str], None]) -> None:
        self.scratch = Scratch()
        self.pool = Pool(self.scratch, pool_size, progress)
        self.progress = progress
        self._probe: Probe | None = None
        self._probe_lock = threading.Lock()
        self._threads = KeptThreads()
        self._had_garbage: set[str] = set()  # see `run_on_host`
        self._have_queued: set[str] = set()  # the labels of targets whose workers have done their imports
        self._memories: dict[tuple[str, ...], dict[str, str]] = {}
        self._environments: dict[object, dict[str, str]] = {}

    def probe(self, target: Target, policy: Policy, variation: Variation) -> Probe | None:
        """What gathers evidence on this target, if anything does.

        Off CUDA there is no C library. A run has the event stream there only if it has an instrument.
        """
        if not target.device.is_cuda:
            return Probe(gap=_NOT_CUDA) if registry.any_asked_for(target, variation) else None
        if policy.evidence == "off" and not registry.any_asked_for(target, variation):
            return None
        with self._probe_lock:
            self._probe = self._probe or prepare_probe(
                self.scratch.root, target.device.cuda_major, registry.c_files()
            )
        return self._probe

    def environment(
        self, target: Target, variation: Variation, base: Mapping[str, str] = os.environ
    ) -> dict[str, str]:
        inherited = dict(base)
        inherited.pop("PYTEST_CURRENT_TEST", None)  # or no worker would suit a second test
        # Every run asks, and its variation matters only by the instruments that it turns on.
        key = target, tuple(registry.switched_on(target, variation)), tuple(inherited.items())
        if key not in self._environments:
            if target.env:
                target = replace(target, env=fill_changes(target.env, placeholders(target)))
            self._environments[key] = environment(target, variation, inherited, self.scratch.root)
        return dict(self._environments[key])

    def lock(self, *names: str) -> Lock:
        """These locks, which every process on the machine shares. A `with` holds them."""
        return Lock(names, self.scratch.check_cancelled, self.progress)

    def gpu_lock(self, target: Target) -> Lock:
        """Makes runs on the target's GPUs take turns, so that each has all of the memory."""
        return self.lock(*(f"gpu {device.id}" for device in target.devices if device.platform))

    def run(self, job: Job, targets: Sequence[Target], policy: Policy) -> Results:
        """Every target's runs. A device on which no usual mode has code to load gets a `default` target too."""
        job.start(self, [t for t in targets if not mode_of(t).refusal(t.arch, builds=job.builds)])
        completers = {
            device: _completing(own, policy, leads=own[0] is targets[0] and not policy.recording)
            for device, own in _by_device(targets).items()
        }

        def run_targets(chosen: Sequence[Target], at_once: int) -> Results:
            devices = _by_device(chosen)

            def run_device(device: object) -> Results:
                share = max(at_once // len(devices), 1)
                return self._run_device(job, devices[device], policy, completers[device], share)

            results = self.in_parallel(run_device, list(devices), at_once)
            return [pair for group in results for pair in group]

        return job.schedule(run_targets, targets, policy)

    def run_once(self, job: Job, target: Target, policy: Policy, variation: Variation) -> Run:
        """One run with just these settings. Its evidence is not held against it."""
        if target.card and target.arch == CPU:
            variation = {**self._host_variation(policy), **variation}
        with job.prepare(self, target, policy) as attempt:
            if isinstance(attempt, Run):
                return attempt
            with self.gpu_lock(target) if job.needs_lock else nullcontext():
                return attempt(variation)

    def with_own_workers(self) -> "Executor":
        """One that shares all but its pool with this one. Close only that pool."""
        other = copy.copy(self)
        other.pool = Pool(self.scratch, DEFAULT_POOL_SIZE, self.progress)
        return other

    def in_parallel(self, action: Callable[[T], R], items: Sequence[T], limit: int | None = None) -> list[R]:
        """Map over threads. An interrupt, or an exception in one, stops the processes of all."""
        if len(items) <= 1 or limit == 1:
            return [action(item) for item in items]
        is_outermost = not is_in_kept_thread()
        try:
            with self._threads.borrowed(limit or len(items)) as threads:
                try:
                    return list(threads.map(action, items))
                except BaseException:
                    if is_outermost:
                        self.scratch.cancelled.set()
                    raise
        finally:
            if is_outermost:
                self.scratch.cancelled.clear()

    def _in_queue(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map over threads, where each action gets a lock only once those before it have ended."""
        queue = Queue(len(items))

        def act(place: int) -> R:
            with queue.standing_at(place):
                return action(items[place])

        cores = len(os.sched_getaffinity(0))
        return self.in_parallel(act, range(len(items)), min(cores, max(self.pool.size, 1)))

    def _run_device(
        self, job: Job, targets: list[Target], policy: Policy, complete: Complete, at_once: int
    ) -> Results:
        each: Callable[..., list[Any]] = functools.partial(self.in_parallel, limit=at_once)
        labels = {target.label for target in targets}
        if job.queues and not labels <= self._have_queued:
            self._have_queued |= labels
            each = self._in_queue
        if targets[0].arch == CPU and any(target.card for target in targets):
            return self._run_without_gpu(job, targets, policy, complete, each)
        results = each(lambda target: (target, self._run_target(job, target, policy, complete)), targets)
        real = [(target, runs) for target, runs in results if not target.card]
        if _wants_default(real, policy):
            fallback = replace(targets[0], mode="default")
            results.insert(len(real), (fallback, self._run_target(job, fallback, policy, complete)))
        return results

    def _host_variation(self, policy: Policy) -> Variation:
        return host_variation(self.scratch.root, policy.interpreter_seconds, policy.instruments)

    def _run_without_gpu(
        self, job: Job, targets: list[Target], policy: Policy, complete: Complete, each: Each
    ) -> Results:
        usual = self._host_variation(policy)

        def run_target(target: Target, changes: InstrumentSettings) -> list[Run]:
            added = {**usual, "no_gpu": {**usual["no_gpu"], **changes}} if target.card else {}
            return self._run_target(job, target, policy, lambda on, own: complete(on, {**added, **own}))

        if not job.is_judged:
            return [(target, run_target(target, {})) for target in targets]
        return run_on_host(targets, run_target, each, self._had_garbage)

    def _run_target(self, job: Job, target: Target, policy: Policy, complete: Complete) -> list[Run]:
        mode = mode_of(target)
        refusal = mode.refusal(target.arch, builds=job.builds)
        if refusal:
            return [refusal]
        optional = not policy.modes_named and mode.is_usual_on(target.device)
        memory: dict[str, str] = {}
        # Without a probe, a mode can neither learn nor check what it has learnt.
        if self.probe(target, policy, {}):
            memory = self._memories.setdefault((target.device.id, target.mode, job.family), {})
        with job.prepare(self, target, policy) as attempt:
            if isinstance(attempt, Run):
                return [attempt]

            def make_run(variation: Variation) -> Run:
                with self.gpu_lock(target) if job.needs_lock else nullcontext():
                    variation = complete(target, variation)
                    run = replace(attempt(variation), variation=variation)
                if run.evidence is None and target.device.platform and policy.evidence != "off":
                    return replace(run, evidence=Evidence(gap=_NOT_CUDA))
                return run

            def settled(run: Run, is_first: bool) -> Run:
                # Code that loaded for one repeat and not the next is not merely unavailable.
                return job.settle(run, target, policy, optional=optional and is_first)

            return mode.runs(
                Attempts(target, policy.repeats, make_run, settled, job.agreement(policy), memory)
            )

    def close(self) -> None:
        self._threads.close()
        try:
            self.pool.close()
        finally:
            self.scratch.close()


def _by_device(targets: Sequence[Target]) -> dict[object, list[Target]]:
    devices: dict[object, list[Target]] = {}
    for target in targets:
        devices.setdefault((target.arch, target.device.id), []).append(target)
    return devices


def _completing(targets: list[Target], policy: Policy, *, leads: bool) -> Complete:
    """Numbers the runs of one device's targets, in a way that does not depend on which of them is quickest."""
    step = len(targets) + 1
    numbers = {target.mode: itertools.count(place, step) for place, target in enumerate(targets)}
    numbers.setdefault("default", itertools.count(len(targets), step))

    def complete(target: Target, variation: Variation) -> Variation:
        next_run = NextRun(target, next(numbers[target.mode]), leads)
        return registry.before_run(next_run, variation, policy.instruments)

    return complete


def _wants_default(real: Results, policy: Policy) -> bool:
    """Whether a GPU's code needs the driver to choose between cubins and PTX, by the runs of its other modes."""
    if not real or any(target.mode == "default" or not target.device.is_cuda for target, _ in real):
        return False
    last_runs = [runs[-1] for _, runs in real]
    no_image = all(run.status == RunStatus.UNAVAILABLE and not run.skipped for run in last_runs)
    return any(map(needs_default, last_runs)) or (no_image and not policy.modes_named)
