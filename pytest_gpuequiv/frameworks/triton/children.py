"""Compiles in forked children. A compiler can abort, and that must not take the user's process with it.

A child leaves its work in Triton's cache on disk, where the parent then finds it. A fork of a process that holds
PyTorch can cost more than the compile itself, so a child can stay for further tasks.
"""

import contextvars
import faulthandler
import gc
import os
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


class Pipes(NamedTuple):
    """One process's ends. They are not a socket, which a test suite may forbid."""

    reading: Connection
    writing: Connection


parent: Pipes | None = None  # only a child has one


class Ending(NamedTuple):
    crash: str  # the signal that killed the child, if one did
    output: str  # of its first task


class Child:
    """A fork of this process, which starts on `task` at once. That task's exception is dropped.

    One that `stays` then takes further tasks, until one of them raises.
    """

    def __init__(self, task: Task, *, stays: bool = False) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (`wait` closes it)
        down, up = Pipes(*Pipe(duplex=False)), Pipes(*Pipe(duplex=False))
        self._pipes = Pipes(up.reading, down.writing)
        self._parent = os.getpid()
        sys.stdout.flush()
        sys.stderr.flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of forking beside threads: the child uses none of theirs
            self._pid = os.fork()
        if not self._pid:
            try:
                own = Pipes(down.reading, up.writing)
                _start(task, own, self._output.fileno())
                if stays:
                    _serve(own)
            finally:
                os._exit(0)
        down.reading.close()
        up.writing.close()

    def send(self, message: bytes) -> None:
        """Send the next task, pickled, or what the running one waits for.

        Raises:
            OSError: the child has ended, or is another process's.
        """
        if self._parent != os.getpid() or self._pipes.reading.poll():  # a write could end us with SIGPIPE
            raise ChildProcessError
        self._pipes.writing.send_bytes(message)

    def receive(self) -> Any:
        """What the running task sends, or None if it has ended."""
        return self._pipes.reading.recv()

    def wait(self) -> Ending:
        crash = ""
        try:
            self.receive()
        except EOFError:
            code = self._reap()
            if code:
                crash = signal.Signals(-code).name if code < 0 else f"exit code {code}"
        if self._output.closed:
            return Ending(crash, "")
        with self._output:
            self._output.seek(0)
            return Ending(crash, self._output.read().decode(errors="replace"))

    def close(self) -> None:
        if self._pid and self._parent == os.getpid():
            with suppress(ChildProcessError):  # the program has waited for it, so its id may be another's now
                if os.waitpid(self._pid, os.WNOHANG)[0] == 0:
                    os.kill(self._pid, signal.SIGKILL)
                    self._reap()
        self._pid = 0
        for file in (*self._pipes, self._output):
            file.close()

    def _reap(self) -> int:
        pid, self._pid = self._pid, 0
        try:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:
            return 0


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


def _start(task: Task, pipes: Pipes, output: int) -> None:
    global parent
    parent = pipes
    faulthandler.disable()
    gc.freeze()  # the parent's garbage is not this process's to finalise
    os.dup2(output, 1)
    os.dup2(output, 2)
    with suppress(Exception):
        task()


def _serve(pipes: Pipes) -> None:
    _let_go_of_files(but={pipe.fileno() for pipe in pipes})
    pipes.writing.send(None)
    while pipes.reading.poll(_IDLE_SECONDS):
        contextvars.Context().run(pipes.reading.recv())
        pipes.writing.send(None)


def _let_go_of_files(but: set[int]) -> None:
    """A pipe, a port or a lock that the parent closes must then be closed. Their numbers stay taken."""
    null = os.open(os.devnull, os.O_RDWR)
    for number in set(map(int, os.listdir("/proc/self/fd"))) - {*but, null}:
        os.dup2(null, number, inheritable=number <= 2)
