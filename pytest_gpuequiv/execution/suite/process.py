"""The parent's side of the pytest process of one target."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.evidence import Evidence, LoadError
from ...model.targets import Target
from ..evidence.probe import Probe, Watch
from ..executor import Executor
from ..process.family import describe_exit
from ..process.scratch import Cancelled, tail
from ..worker.main import DUMP_STACK
from ..worker.wire import Channel
from .messages import Collection, Invocation, Reply, Request, Start

_POLL = 0.2
_CLEAN_EXITS = (0, 5)  # the second is pytest's for no tests
_PROGRESS_EVERY = 30.0
_LEAST_TIME_TO_COLLECT = 1800.0  # seconds: a conftest file may build the project
_TIME_TO_END = 60.0  # for the teardown of session fixtures
_TIME_AFTER_INTERRUPT = 10.0
# The package may be importable here only through a change to sys.path.
_LAUNCH = (
    f"import sys; sys.path.append({str(Path(__file__).parents[3])!r}); "
    "from pytest_gpuequiv.pytest_hooks.target import main; main()"
)


class _Lost(Exception):
    """The process ended, or ran out of time."""


class SuiteProcess:
    """Collects the suite as soon as it is made, and then runs one test at a time.

    Once `healthy` is false, after a crash, a fault or a timeout, it must be stopped.
    """

    def __init__(
        self,
        executor: Executor,
        invocation: Invocation,
        target: Target,
        env: dict[str, str],
        probe: Probe | None,
    ) -> None:
        self.healthy = True
        self._scratch, self._progress, self._target = executor.scratch, executor.progress, target
        folder = self._scratch.folder("suite")
        self._log = folder / "output.log"
        self._watch = Watch(probe, folder, env) if probe else None
        self._collection: Collection | None = None
        self._early_errors: tuple[LoadError, ...] = ()
        self._on_wait: Callable[[], None] = lambda: None
        ours, theirs = socket.socketpair()
        with theirs:
            ours.settimeout(_POLL)
            self._channel = Channel(ours, lambda: self._on_wait())
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            argv = [sys.executable, *flags, "-P", "-u", "-c", _LAUNCH, str(theirs.fileno())]
            env = self._watch.environment if self._watch else env
            self._process = self._scratch.spawn(argv, self._log, env, Path(invocation.cwd), [theirs.fileno()])
        with suppress(EOFError):  # `collection` will say how it ended
            self._channel.send(Start(invocation, target, str(self._log)))

    def collection(self, timeout: float) -> Collection:
        """Waits for it. If pytest did not get that far, the error is that of the whole session: its id is ""."""
        if self._collection is None:
            try:
                self._collection = self._receive("collecting", max(timeout, _LEAST_TIME_TO_COLLECT))
            except _Lost as lost:
                self._collection = Collection(errors={"": f"{tail(self._log)}\npytest {lost}"})
            evidence = self.evidence(None)
            self._early_errors = evidence.load_errors if evidence else ()
        return self._collection

    def run(self, request: Request, timeout: float) -> tuple[Reply, bool]:
        """The reply, and whether the test ran out of time."""
        self.healthy = False  # stays so if anything interrupts the exchange
        os.truncate(self._log, 0)
        if self._watch:
            self._watch.reset(request.variation.poison)
        with suppress(EOFError):
            self._channel.send(request)
        try:
            reply: Reply = self._receive(f"running {request.test_id}", timeout)
        except _Lost as lost:
            return Reply("failed", f"the test {lost}", tail(self._log)), self._process.poll() is None
        except (KeyboardInterrupt, Cancelled):
            self._process.send_signal(signal.SIGINT)  # so that it tears its fixtures down
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_TIME_AFTER_INTERRUPT)
            raise
        strayed = self._watch and self._watch.strayed(self._target)
        if strayed:
            reply.outcome, reply.reason = "failed", f"it {strayed}"
        self.healthy = not (reply.broken or self._is_spoilt(reply))
        return reply, False

    def _is_spoilt(self, reply: Reply) -> bool:
        if self._watch is None:
            return False
        # A library that swallowed a load error may remember it, and next time skip its kernel without a trace.
        swallowed = reply.outcome != "failed" and self._watch.read(None, reply.has_context).load_errors
        return self._watch.displaced or bool(swallowed)

    def printed(self) -> str:
        """What got past pytest's capturing during the last test."""
        return tail(self._log)

    def evidence(self, has_context: bool | None) -> Evidence | None:
        """That of the last test. Code that failed to load at import counts against every test."""
        if self._watch is None:
            return None
        evidence = self._watch.read(self._target.jit, has_context)
        return replace(
            evidence, load_errors=tuple(dict.fromkeys((*self._early_errors, *evidence.load_errors)))
        )

    def _receive(self, doing: str, timeout: float) -> Any:
        start = said = time.monotonic()

        def keep_waiting() -> None:
            nonlocal said
            self._scratch.check_cancelled()
            now = time.monotonic()
            if self._process.poll() is not None:  # a child of its own may still hold the socket
                raise EOFError
            if now - start > timeout:
                self._process.send_signal(DUMP_STACK)
                time.sleep(_POLL)
                raise _Lost(f"timed out after {timeout:g} s. Raise --gpuequiv-timeout if it needs longer.")
            if now - said > _PROGRESS_EVERY:
                said = now
                self._progress(f"{self._target.label}: {doing}, for {now - start:.0f} s")

        self._on_wait = keep_waiting
        try:
            return self._channel.receive()[0]
        except EOFError:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            raise _Lost(f"{describe_exit(self._process.returncode or 0)}.") from None

    def ask_to_exit(self) -> None:
        self._channel.close()

    def stop(self) -> str:
        """Let a healthy one tear its fixtures down, then end whatever is left. Returns what went wrong, if anything."""
        self.ask_to_exit()
        problem = ""
        if self.healthy and self._collection and "" not in self._collection.errors:
            with suppress(subprocess.TimeoutExpired):
                code = self._process.wait(_TIME_TO_END)
                if code not in _CLEAN_EXITS:
                    ending = f"{describe_exit(code)} as its session ended"
                    problem = f"the pytest of {self._target.label} {ending}.\n{tail(self._log)}"
        self._scratch.end(self._process, self._log)
        if self._watch:
            self._watch.close()
        return problem
