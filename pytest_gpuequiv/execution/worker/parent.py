"""The parent's side of one worker: starts it, asks it for runs, and holds each against the probe's evidence."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ...model.events import LoadError
from ...model.evidence import Evidence
from ...model.results import Run
from ...model.states import Outcome, RunStatus
from ...model.targets import Target
from ...probe.build import Probe
from ...probe.monitor import Monitor, wrong_device
from ..process.family import describe_exit
from ..process.locks import Lock
from ..process.scratch import Cancelled, Scratch, tail
from .messages import DUMP_STACK, Reply, Request, Start, Step
from .modules import WorkerModules
from .wire import Channel, Packed

_POLL = 0.2
_PROGRESS_EVERY = 30.0
_LEAST_TIME_TO_LOAD = 1800.0  # seconds, for starting and for imports: a conftest file may build the project
_TIME_TO_EXIT = 3.0
_TIME_TO_TEAR_DOWN = 60.0
_TIME_AFTER_INTERRUPT = 10.0
_SOCKET_BUFFER = 1 << 22
_NAMES_CUDA = re.compile(r"cuda|cublas|cudnn|cufft|curand|cusolver|cusparse", re.I)
# The package may be importable here only through a change to sys.path.
_LAUNCH = (
    f"import sys; sys.path.append({str(Path(__file__).parents[3])!r}); "
    "from pytest_gpuequiv.execution.worker.child import main; sys.exit(main())"
)


class _TimedOut(Exception):
    pass


class WouldFork(Exception):
    """The run was stopped as it forked, since its child could not have used CUDA in this worker."""


@dataclass(frozen=True)
class WorkerResult:
    """All that the parent has of one run in a worker."""

    reply: Reply
    evidence: Evidence | None
    result: Packed

    def as_run(self) -> Run:
        """The run, with no output yet: its job knows how to read that."""
        reply = self.reply
        run = Run(
            RunStatus.OK,
            log=reply.printed + reply.traceback,
            evidence=self.evidence,
            seconds=reply.seconds,
            timed_out=reply.timed_out,
            drew_gpu_random=reply.drew_gpu_random,
            libraries=reply.libraries,
        )
        if reply.outcome == Outcome.PASSED:
            return run
        if reply.failed:
            return replace(run, status=RunStatus.ERROR, reason=reply.reason)
        reason = f"{reply.outcome}: {reply.reason}"
        return replace(run, status=RunStatus.UNAVAILABLE, reason=reason, skipped=True)


class Worker:
    """One process on one target. It begins to start as soon as it is made, and makes one run at a time.

    Once `healthy` is false, after a crash, a fault or a timeout, it must be stopped.
    """

    def __init__(
        self,
        start: Start,
        env: dict[str, str],
        probe: Probe | None,
        scratch: Scratch,
        progress: Callable[[str], None],
    ) -> None:
        self.label = start.target.label
        self.healthy = True
        self.retired = False  # it is sound, but is not to be lent again
        self._start, self._scratch, self._progress = start, scratch, progress
        self._modules = WorkerModules()
        self._folder = scratch.folder("worker")
        self._log = self._folder / "output.log"
        self._monitor = Monitor(probe, self._folder, env) if probe else None
        self._ready: WorkerResult | None = None
        self._company: Sized = ()
        # It swallowed these as it started, so they count against every run.
        self._early_errors: tuple[LoadError, ...] = ()
        self._failures: dict[str, tuple[LoadError, ...]] = {}  # exceptions known to come from load errors
        self._allow("starting", _LEAST_TIME_TO_LOAD)
        ours, theirs = socket.socketpair()
        with theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
            self._channel = Channel(ours, self._keep_waiting, _POLL)
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            python = [sys.executable, *flags, "-P", "-u"]
            argv = [*python, "-c", _LAUNCH, str(scratch.root), str(theirs.fileno())]
            env = self._monitor.environment if self._monitor else env
            self._process = scratch.spawn(argv, self._log, env, Path(start.cwd), [theirs.fileno()])
        self.send_settings(start)

    def send_settings(self, settings: object) -> None:
        """A worker gets its `Start`; and if that was early, the runner's final settings too."""
        with suppress(EOFError):  # `ready` will say how it ended
            self._channel.send(settings)

    def ready(self, timeout: float) -> WorkerResult:
        """Wait until the worker has started, or has failed to."""
        if self._ready:
            return self._ready
        self.healthy = False  # stays so if anything interrupts the wait
        self._allow("starting", max(timeout, _LEAST_TIME_TO_LOAD))
        try:
            reply, _ = self._channel.receive()
        except (EOFError, _TimedOut) as error:
            reply = self._lost(error)
        reply.printed = tail(self._log)
        evidence = self._evidence(self._start.target, None)
        self._early_errors = evidence.load_errors if evidence else ()
        self._ready = WorkerResult(reply, evidence, Packed())
        # A suite that could not be collected would fail again for each test, so the worker is kept to say so.
        self.healthy = reply.outcome == Outcome.PASSED or self._start.holds_fixtures
        if self._start.holds_fixtures:
            os.truncate(self._log, 0)  # pytest's header is no test's output
        return self._ready

    def run(
        self, request: Request, body: Packed, timeout: float, lock: Lock, company: Sized = ()
    ) -> WorkerResult:
        """Make one run, and hold `lock` while the worker needs the GPU.

        `company` holds the runs that share the machine at each moment, this one too. Each is charged only its
        share of that time, so none times out that would not have alone.
        """
        self._company = company
        try:
            # Any other worker has seconds of imports ahead, which need no GPU.
            if self._ready or self._start.setup:
                lock.acquire()
            ready = self.ready(timeout)
            if ready.reply.outcome != Outcome.PASSED:
                return ready
            self.healthy = False  # stays so if anything interrupts the exchange
            reply, result = self._exchange(request, body, timeout, lock)
        except (EOFError, _TimedOut) as error:
            reply, result = self._lost(error), Packed()
        except (KeyboardInterrupt, Cancelled):
            self._interrupt()
            raise
        finally:
            lock.release()
        if os.path.getsize(self._log):
            reply.printed = tail(self._log)
            os.truncate(self._log, 0)
        self._modules.add(reply.imported, request.path)
        evidence = self._evidence(request.target, reply.has_context)
        problem = wrong_device(evidence, request.target)
        if problem and not reply.failed:
            reply.outcome, reply.reason = Outcome.FAILED, f"it {problem}"
        evidence = self._with_remembered_errors(evidence, reply)
        self.healthy = not reply.broken and self._is_reusable(evidence, reply)
        if evidence and self._early_errors:
            errors = dict.fromkeys((*self._early_errors, *evidence.load_errors))
            evidence = replace(evidence, load_errors=tuple(errors))
        return WorkerResult(reply, evidence, result)

    def _exchange(self, request: Request, body: Packed, timeout: float, lock: Lock) -> tuple[Reply, Packed]:
        loading = f"loading {request.name}", max(timeout, _LEAST_TIME_TO_LOAD)
        running = f"running {request.name}", timeout
        self._allow(*(running if self._start.holds_fixtures else loading))
        if self._monitor:
            self._monitor.start_run(request.variation)
        self._channel.send(request, body)
        while True:
            message, result = self._channel.receive()
            if isinstance(message, Reply):
                return message, result
            if message is Step.PREPARING:
                self._allow(*loading)
                continue
            if message is Step.COMPILING:
                lock.release()
                continue
            if message is Step.FORKING:
                so_far = self._evidence(request.target, None)
                if not (so_far and so_far.launches):  # after a launch of its own, a new process is no better
                    raise WouldFork
            waiting_since = time.monotonic()
            lock.acquire()
            self._limit += time.monotonic() - waiting_since  # waiting is not the run's own time
            if message is Step.LOADED:
                self._allow(*running)
            self._channel.send(None)

    def _allow(self, doing: str, seconds: float) -> None:
        self._doing, self._allowed, self._limit = doing, seconds, seconds
        self._since = self._last_poll = self._last_progress = time.monotonic()

    def _keep_waiting(self) -> None:
        self._scratch.check_cancelled()
        if self._process.poll() is not None:  # a child of the worker may still hold the socket
            raise EOFError
        now = time.monotonic()
        self._limit += (now - self._last_poll) * (1 - 1 / max(len(self._company), 1))
        self._last_poll = now
        if now - self._since > self._limit:
            raise _TimedOut
        if now - self._last_progress > _PROGRESS_EVERY:
            self._last_progress = now
            self._progress(f"{self.label}: {self._doing}, for {now - self._since:.0f} s")

    def _lost(self, error: Exception) -> Reply:
        """Takes the place of the reply of a worker that has ended, or has run out of time."""
        if isinstance(error, _TimedOut):
            self._process.send_signal(DUMP_STACK)
            time.sleep(_POLL)
            reason = f"timed out after {self._allowed:g} s. Raise timeout= or --gpuequiv-timeout if it needs longer."
            return Reply(Outcome.FAILED, reason, broken=True, timed_out=True)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode
        ending = "closed its connection" if code is None else describe_exit(code)
        return Reply(Outcome.FAILED, f"the worker {ending}.", broken=True)

    def _interrupt(self) -> None:
        if self._start.holds_fixtures:
            self._process.send_signal(signal.SIGINT)  # so that it tears them down
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_TIME_AFTER_INTERRUPT)

    def _evidence(self, target: Target, has_context: bool | None) -> Evidence | None:
        if self._monitor is None:
            return None
        return self._monitor.read(target.jit, has_context, started_cuda=self._start.starts_cuda)

    def _with_remembered_errors(self, evidence: Evidence | None, reply: Reply) -> Evidence | None:
        """A library that failed to load once may fail again without asking the driver."""
        if evidence is None or not reply.failed:
            return evidence
        if evidence.load_errors:
            self._failures[reply.reason] = evidence.load_errors
        return replace(evidence, load_errors=self._failures.get(reply.reason, ()))

    def _is_reusable(self, evidence: Evidence | None, reply: Reply) -> bool:
        if self._monitor is None or evidence is None:
            return True
        if self._monitor.displaced:
            return False
        # A library that swallowed a load error may remember it, and next time skip its kernel without a trace.
        # Of those that met one, only the one that raised it is known not to have.
        culprits = {error.binary for error in evidence.load_errors}
        raised = reply.failed and _NAMES_CUDA.search(reply.reason)
        return len(culprits) <= (1 if raised else 0)

    def is_stale(self, path: list[str]) -> bool:
        """Whether it has died while idle, failed in its head start, or holds a module that `path` would not give."""
        if self._ready is None or self._ready.reply.failed:
            return self._start.is_early and (self._ready is not None or self._process.poll() is not None)
        return self._process.poll() is not None or self._modules.are_stale(path)

    def ask_to_exit(self) -> None:
        self._channel.close()

    def stop(self) -> str:
        """Let a healthy worker exit, and then end whatever is left of it.

        Returns what went wrong as a pytest session ended, if anything did.
        """
        self.ask_to_exit()
        code = None
        if self.healthy and self._ready and not self._ready.reply.failed:
            with suppress(subprocess.TimeoutExpired):
                code = self._process.wait(_TIME_TO_TEAR_DOWN if self._start.holds_fixtures else _TIME_TO_EXIT)
        problem = ""
        if code and self._start.holds_fixtures:
            ending = f"{describe_exit(code)} as its session ended"
            problem = f"the pytest of {self.label} {ending}.\n{tail(self._log)}"
        self._scratch.end(self._process, self._log)
        shutil.rmtree(self._folder, ignore_errors=True)
        return problem
