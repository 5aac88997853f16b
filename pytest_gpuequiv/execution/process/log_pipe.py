"""Copies a program's output to its log, and knows if any was lost.

A program that held the file itself could lose some unseen: few check that printf worked on a full disk, and
`echo text > /dev/stderr` opens the file anew, and empties it.
"""

import os
import select
import threading
from pathlib import Path

from ...redaction import redact_file

_BLOCK = 1 << 20
_POLL_MS = 50


class LogPipe:
    """Give `end` to one process as its output. Close this once that process and its children are gone."""

    def __init__(self, log: Path) -> None:
        self.error: OSError | None = None  # the first write that failed
        self._path = log
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._source, self.end = os.pipe()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._copy, name="gpuequiv-log", daemon=True)
        self._thread.start()

    def _copy(self) -> None:
        ready = select.poll()
        ready.register(self._source, select.POLLIN)
        is_last = False
        # It does not wait for the end of the pipe, which a process that escaped could hold open for ever.
        while not is_last:
            is_last = self._closing.is_set()  # one read takes all that a pipe can hold
            if ready.poll(0 if is_last else _POLL_MS):
                self._write(os.read(self._source, _BLOCK))

    def _write(self, data: bytes) -> None:
        try:
            while data and not self.error:
                data = data[os.write(self._log, data) :]
        except OSError as error:
            self.error = error

    def close(self) -> None:
        self._closing.set()
        os.close(self.end)
        self._thread.join()
        os.close(self._source)
        try:
            os.close(self._log)
            # Before anything reads the log, so that a live one and a recorded one are alike.
            redact_file(self._path)
        except OSError as error:  # a network file system may report a full disk only now
            self.error = self.error or error
