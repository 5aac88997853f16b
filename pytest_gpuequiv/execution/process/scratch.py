"""A session's temporary files and child processes. Neither outlives it, however it ends."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...redaction import learn_secrets
from . import family as processes

LOG_TAIL = 8000  # bytes of a log that a report keeps


class Cancelled(Exception):
    """The session was interrupted while this thread was running a target."""


class Scratch:
    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="gpuequiv-")).resolve()
        self.cancelled = threading.Event()
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", processes.__file__, str(self.root)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )

    def folder(self, purpose: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=self.root))

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def spawn(
        self,
        argv: Sequence[str],
        log: Path,
        env: Mapping[str, str],
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
        pipe: int | None = None,
    ) -> subprocess.Popen[bytes]:
        """Start a process in a session of its own, with both its streams appended to `log`, or sent to `pipe`."""
        learn_secrets(env)
        with open(log, "ab") as output:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output if pipe is None else pipe,
                stderr=subprocess.STDOUT,
                env={**env, processes.OWNER: f"{self.owner(log)}/"},
                cwd=cwd,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self._tell_guard(f"+{process.pid}\n")
        return process

    def owner(self, log: Path) -> str:
        """What marks the processes that write to `log`."""
        return f"{self.root}{log}"

    def end(self, process: subprocess.Popen[bytes], log: Path) -> None:
        """Kill a process from `spawn`, and all that it started."""
        processes.end_family([process.pid], self.owner(log))
        with suppress(subprocess.TimeoutExpired):  # stuck in the driver
            process.wait(30)
        self._tell_guard(f"-{process.pid}\n")

    def _tell_guard(self, line: str) -> None:
        assert self._guard.stdin
        with suppress(BrokenPipeError):
            self._guard.stdin.write(line.encode())

    def close(self) -> None:
        # Not by closing the pipe alone: a process that the tests forked may still hold it open.
        processes.end_family([], str(self.root))
        shutil.rmtree(self.root, ignore_errors=True)
        self._guard.kill()
        self._guard.communicate()


def keep(folder: Path) -> Path:
    """Move a scratch folder to where it outlives the session. A link keeps the old paths working."""
    if not folder.is_symlink():
        folder.symlink_to(folder.replace(tempfile.mkdtemp(prefix="gpuequiv-kept-", dir=folder.parent.parent)))
    return folder.resolve()


def tail(log: Path) -> str:
    """The end of a log, however long it is."""
    with open(log, "rb") as file:
        skipped = file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL))
        text = file.read(LOG_TAIL).decode(errors="replace")
    return f"[{skipped:,} earlier bytes left out]\n{text}" if skipped else text
