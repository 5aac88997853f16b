"""Compiles in forked children. A compiler can abort, and that must not take the user's process with it.

A child leaves its work in Triton's cache on disk, where the parent then finds it.
"""

import faulthandler
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

Task = Callable[..., Any]  # it needs no arguments


class Ending(NamedTuple):
    crash: str  # the signal that killed the child, if one did
    output: str


def run_in_children(tasks: Sequence[Task], meanwhile: Task | None = None) -> list[Ending]:
    """One child for each task, and as many at once as there are cores. A task's exception is dropped."""
    most = len(os.sched_getaffinity(0))
    running: list[tuple[int, IO[bytes]]] = []
    endings = []
    for task in tasks:
        if len(running) == most:
            endings.append(_wait(*running.pop(0)))
        running.append(_start(task))
    if meanwhile:
        meanwhile()
    return endings + [_wait(*child) for child in running]


def _start(task: Task) -> tuple[int, IO[bytes]]:
    output = tempfile.TemporaryFile()  # noqa: SIM115 (`_wait` closes it)
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking beside threads: the child uses none of theirs
        pid = os.fork()
    if pid:
        return pid, output
    try:
        faulthandler.disable()
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        with suppress(Exception):
            task()
    finally:
        os._exit(0)


def _wait(pid: int, output: IO[bytes]) -> Ending:
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with output:
        output.seek(0)
        text = output.read().decode(errors="replace")
    if code < 0:
        return Ending(signal.Signals(-code).name, text)
    return Ending(f"exit code {code}" if code else "", text)
