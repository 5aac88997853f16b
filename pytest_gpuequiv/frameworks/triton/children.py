"""Compiles in forked children. A compiler can abort, and that must not take the user's process with it.

A child leaves its work in Triton's cache on disk, where the parent then finds it. A fork of a process that holds
PyTorch can cost more than the compile itself, so a child can stay for further tasks.
"""

import contextvars
import faulthandler
import functools
import gc
import os
import select
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

Task = Callable[..., Any]  # it needs no arguments

_IDLE_SECONDS = 10  # a child then ends, since it keeps memory that its parent may have freed
_SECONDS_TO_ANSWER = 10


class Pipes(NamedTuple):
    """One process's ends. They are not a socket, which a test suite may forbid."""

    reading: Connection
    writing: Connection


is_child = False


class Ending(NamedTuple):
    crash: str  # the signal that killed the child, if one did
    output: str


class Child:
    """A fork of this process, which starts on `task` at once. That task's exception is dropped."""

    def __init__(self, task: Task) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = _fork()
        if not self._pid:
            try:
                _start(task, self._output.fileno())
            finally:
                os._exit(0)

    def wait(self) -> Ending:
        code, crash = self._reap(), ""
        if code:
            crash = signal.Signals(-code).name if code < 0 else f"exit code {code}"
        self._output.seek(0)
        return Ending(crash, self._output.read().decode(errors="replace"))

    def close(self) -> None:
        if self._pid:
            with suppress(ChildProcessError):  # the program has waited for it, so its id may be another's now
                if os.waitpid(self._pid, os.WNOHANG)[0] == 0:
                    os.kill(self._pid, signal.SIGKILL)
                    self._reap()
        self._output.close()

    def _reap(self) -> int:
        code = 0
        with suppress(ChildProcessError):
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._pid = 0
        return code


class KeptChild:
    """Runs `task` in the child `first`, and then takes further tasks until one of them raises.

    For those, `first` forks again and ends. The program may wait for any child of its own, and must not get this one.
    """

    def __init__(self, task: Task) -> None:
        down, up = Pipes(*Pipe(duplex=False)), Pipes(*Pipe(duplex=False))
        self._pipes = Pipes(up.reading, down.writing)
        self._parent, self._pid = os.getpid(), 0
        with down.reading, up.writing:
            self.first = Child(functools.partial(_run_and_stay, task, Pipes(down.reading, up.writing)))

    def send(self, message: bytes) -> None:
        """Send the next task, pickled, or what the running one waits for. A task gets the child's `Pipes`.

        Raises:
            OSError, EOFError: the child has ended, or is another process's.
        """
        if not self._is_ours_and_alive():  # a write could end us with SIGPIPE
            raise ChildProcessError
        self._pid = self._pid or self.receive()
        self._pipes.writing.send_bytes(message)

    def receive(self) -> Any:
        """What the running task sends, or None if it has ended.

        Raises:
            TimeoutError: the child may be waiting for a lock that another thread held at the fork.
        """
        if not self._pipes.reading.poll(_SECONDS_TO_ANSWER):
            raise TimeoutError
        return self._pipes.reading.recv()

    def wait(self) -> None:
        """Wait for the running task to end, however long it takes."""
        self._pipes.reading.recv()

    def close(self) -> None:
        """One that was never sent a task ends by itself, as its pipes close."""
        if self._pid and self._is_ours_and_alive():
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        for pipe in self._pipes:
            pipe.close()

    def _is_ours_and_alive(self) -> bool:
        hang_ups = select.poll()
        hang_ups.register(self._pipes.reading, select.POLLHUP)
        return self._parent == os.getpid() and not hang_ups.poll(0)


def run_in_children(tasks: Sequence[Task]) -> list[Ending]:
    """One child for each task, and as many at once as there are cores."""
    most = len(os.sched_getaffinity(0))
    running: list[Child] = []
    endings = []
    with ExitStack() as stack:
        for task in tasks:
            if len(running) == most:
                endings.append(running[0].wait())
                running.pop(0).close()
            running.append(stack.enter_context(closing(Child(task))))
        return endings + [child.wait() for child in running]


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking beside threads: the child uses none of theirs
        pid = os.fork()
    if not pid:
        gc.freeze()  # the parent's garbage is not this process's to finalise
    return pid


def _start(task: Task, output: int) -> None:
    global is_child
    is_child = True
    faulthandler.disable()
    os.dup2(output, 1)
    os.dup2(output, 2)
    with suppress(Exception):
        task()


def _run_and_stay(task: Task, pipes: Pipes) -> None:
    with suppress(Exception):
        task()
    _let_go_of_files(but={pipe.fileno() for pipe in pipes})
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):  # a signal to the whole group must not run the handler twice
            signal.signal(number, signal.SIG_DFL)
    if _fork():
        return
    pipes.writing.send(os.getpid())
    while pipes.reading.poll(_IDLE_SECONDS):
        contextvars.Context().run(pipes.reading.recv(), pipes)
        pipes.writing.send(None)


def _let_go_of_files(but: set[int]) -> None:
    """A pipe, a port or a lock that the parent closes must then be closed. Their numbers stay taken."""
    null = os.open(os.devnull, os.O_RDWR)
    for number in set(map(int, os.listdir("/proc/self/fd"))) - {*but, null}:
        os.dup2(null, number, inheritable=number <= 2)
