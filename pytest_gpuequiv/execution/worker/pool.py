"""The parent's side of workers: a capped pool of warm processes, one for each device and environment."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ...model.evidence import Evidence, LoadError
from ...model.results import Run
from ...model.states import RunStatus
from ..evidence.probe import Probe, Watch
from ..process.family import describe_exit
from ..process.locks import Lock
from ..process.scratch import Scratch, tail
from .main import DUMP_STACK, Reply, Request, Step
from .modules import WorkerModules
from .pickling import unpack
from .wire import Channel, Packed

_POLL = 0.2
_LOAD_TIMEOUT = 300.0  # for starting and for imports, which are not the function's own time
_SOCKET_BUFFER = 1 << 22
# The package may be importable here only through a change to sys.path.
_LAUNCH = (
    f"import sys; sys.path.append({str(Path(__file__).parents[3])!r}); "
    "from pytest_gpuequiv.execution.worker.main import main; main()"
)


class _TimedOut(Exception):
    pass


class WouldFork(Exception):
    """The function was stopped as it forked, since its child could not have used CUDA in this worker."""


class Worker:
    """One process that runs functions for one target. The pool makes it, and lends it for one call at a time.

    Once `healthy` is false, after a crash, a fault or a timeout, it must be stopped.
    """

    def __init__(self, scratch: Scratch, env: dict[str, str], probe: Probe | None) -> None:
        self.healthy = True
        self.modules = WorkerModules()
        self._scratch = scratch
        self._folder = scratch.folder("worker")
        self._log = self._folder / "output.log"
        self._watch = Watch(probe, self._folder, env) if probe else None
        self._started = False
        self._setup_errors: tuple[LoadError, ...] = ()  # swallowed by `worker_setup`: they taint every call
        self._deadline = self._limit = 0.0
        self._failures: dict[str, tuple[LoadError, ...]] = {}  # exceptions known to come from load errors
        ours, theirs = socket.socketpair()
        with theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
            ours.settimeout(_POLL)
            self._channel = Channel(ours, self._keep_waiting)
            argv = [sys.executable, "-P", "-u", "-c", _LAUNCH, str(theirs.fileno())]
            env = self._watch.environment if self._watch else env
            self._process = scratch.spawn(argv, self._log, env, pass_fds=[theirs.fileno()])

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, request: Request, body: Packed, timeout: float, lock: Lock) -> Run:
        self.healthy = False  # stays so if anything interrupts the exchange
        try:
            reply, result = self._exchange(request, body, timeout, lock)
        except _TimedOut:
            self._process.send_signal(DUMP_STACK)
            time.sleep(0.1)
            reason = f"timed out after {self._limit:g} s. Raise timeout= if it needs longer."
            return Run(
                RunStatus.ERROR, None, reason, tail(self._log), self._evidence(request), timed_out=True
            )
        except EOFError:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            reason = "the worker closed its connection."
            if self._process.returncode is not None:
                reason = f"the worker {describe_exit(self._process.returncode)}."
            return Run(RunStatus.ERROR, None, reason, tail(self._log), self._evidence(request))
        finally:
            lock.release()
        self.modules.add(reply.imported, request.path)
        evidence = self._with_remembered_errors(self._evidence(request, reply.has_context), reply)
        self.healthy = self._started and not reply.broken and self._is_reusable(evidence, reply)
        if evidence and self._setup_errors:
            evidence = replace(evidence, load_errors=(*self._setup_errors, *evidence.load_errors))
        run = Run(
            RunStatus.ERROR,
            reason=reply.error,
            log=tail(self._log) + reply.traceback,
            evidence=evidence,
            seconds=reply.seconds,
            skipped=reply.skipped,
            drew_gpu_random=reply.drew_gpu_random,
            libraries=reply.libraries,
        )
        os.truncate(self._log, 0)
        if reply.skipped:
            return replace(run, status=RunStatus.UNAVAILABLE)
        if reply.error:
            return run
        strayed = self._watch and request.may_fork and self._watch.strayed(request.target)
        if strayed:
            return replace(run, reason=f"it {strayed}")
        try:
            return replace(run, status=RunStatus.OK, output=unpack(result))
        except Exception as error:
            return replace(run, reason=f"the result could not be loaded here: {error!r}")

    def _exchange(self, request: Request, body: Packed, timeout: float, lock: Lock) -> tuple[Reply, Packed]:
        if self._started or request.setup:  # otherwise it has seconds of imports ahead, which need no GPU
            lock.acquire()
        self._allow(max(timeout, _LOAD_TIMEOUT))
        if not self._started:
            self._channel.send(request)
            reply, nothing = self._channel.receive()
            if reply.error:
                return reply, nothing
            self._started = True
            evidence = self._evidence(request)
            if request.setup and evidence:
                self._setup_errors = evidence.load_errors
        if self._watch:
            self._watch.reset(request.variation.poison)
        self._channel.send(request, body)
        while True:
            message, result = self._channel.receive()
            if isinstance(message, Reply):
                return message, result
            if message is Step.COMPILING:
                lock.release()
                continue
            if message is Step.FORKING:
                so_far = self._evidence(request)
                if not (so_far and so_far.launches):  # after a launch of its own, a new process is no better
                    raise WouldFork
                self._channel.send(None)
                continue
            start = time.monotonic()
            lock.acquire()
            self._deadline += time.monotonic() - start  # waiting is not the function's own time
            if message is Step.LOADED:
                self._allow(timeout)
            self._channel.send(None)

    def _allow(self, seconds: float) -> None:
        self._limit, self._deadline = seconds, time.monotonic() + seconds

    def _keep_waiting(self) -> None:
        self._scratch.check_cancelled()
        if not self.alive:  # a child of the worker may still hold the socket
            raise EOFError
        if time.monotonic() > self._deadline:
            raise _TimedOut

    def _evidence(self, request: Request, has_context: bool | None = None) -> Evidence | None:
        if self._watch is None:
            return None
        return self._watch.read(request.target.jit, has_context, started_cuda=not request.may_fork)

    def _with_remembered_errors(self, evidence: Evidence | None, reply: Reply) -> Evidence | None:
        """A library that failed to load once may fail again without asking the driver."""
        if evidence is None or not reply.error:
            return evidence
        if evidence.load_errors:
            self._failures[reply.error] = evidence.load_errors
        return replace(evidence, load_errors=self._failures.get(reply.error, ()))

    def _is_reusable(self, evidence: Evidence | None, reply: Reply) -> bool:
        if self._watch is None or evidence is None:
            return True
        # A library that swallowed a load error may remember it, and next time skip its kernel without a trace.
        raised = re.search(r"cuda|cublas|cudnn|cufft|curand|cusolver|cusparse", reply.error, re.I)
        culprits = {error.binary for error in evidence.load_errors}
        return not self._watch.displaced and len(culprits) <= (1 if raised else 0)

    def ask_to_exit(self) -> None:
        self._channel.close()

    def stop(self) -> None:
        """Let a healthy worker run its exit handlers, then end whatever is left of it."""
        self.ask_to_exit()
        if self.healthy:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(3)
        self._scratch.end(self._process, self._log)
        if self._watch:
            self._watch.close()
        shutil.rmtree(self._folder, ignore_errors=True)


class Pool:
    """Idle workers, at most `size` for each device and for each stand-in; the longest unused goes first."""

    def __init__(self, scratch: Scratch, size: int) -> None:
        self._scratch = scratch
        self._size = size
        self._idle: dict[object, dict[object, Worker]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def lease(
        self, request: Request, env: dict[str, str], probe: Probe | None, isolate: bool
    ) -> Iterator[Worker]:
        """A worker with this environment: a warm one if it is sound, and else a new one."""
        target, key, worker = request.target, (frozenset(env.items()), probe), None
        with self._lock:
            idle = self._idle.setdefault((target.arch, target.device.id, target.card), {})
            if not isolate:
                worker = idle.pop(key, None)
            surplus = [idle.pop(old) for old in list(idle)[: max(0, len(idle) + 1 - self._size)]]
        if worker and (not worker.alive or worker.modules.are_stale(request.path)):
            surplus, worker = [*surplus, worker], None
        for old in surplus:
            old.stop()
        worker = worker or Worker(self._scratch, env, probe)
        try:
            yield worker
        finally:
            with self._lock:
                kept = worker.healthy and not isolate and idle.setdefault(key, worker) is worker
            if not kept:
                worker.stop()

    def close(self) -> None:
        workers = [worker for idle in self._idle.values() for worker in idle.values()]
        self._idle.clear()
        for worker in workers:
            worker.ask_to_exit()
        for worker in workers:
            worker.stop()
