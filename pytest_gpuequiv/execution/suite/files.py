"""Keeps a test from passing on a file that another target wrote.

Suppose that a module's fixture writes out.npy, and two tests read it. Each target sets the fixture up for the first
test, so by the second the file holds only the last target's result. `OwnFiles`, in each target's pytest, notices
that a file which it wrote has other contents by the time it is read. `FileWriters`, in the user's pytest, says
which target did that.

Python's own opens are seen through an audit hook. What a program or a C library writes is found by looking
through the project after a test that started a process, or that set up a shared fixture.
"""

import fcntl
import hashlib
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..worker.modules import Stamp, stamp_of

_MOST_SEARCHED = 5000  # entries of the project, the shallowest first
_FILE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE, which stamps files
_BLOCK = 1 << 20


@dataclass
class FileUse:
    """What one run of a test did with files that other targets can see. Paths are absolute."""

    written: set[str] = field(default_factory=set)
    updated: set[str] = field(
        default_factory=set
    )  # it built on what it found there, as a cache or a log does
    foreign: set[str] = field(default_factory=set)  # it read these after its own version had been replaced


class FileWriters:
    """Which targets have written each file in this session."""

    def __init__(self) -> None:
        self._labels: dict[str, set[str]] = {}
        self._updated: set[str] = set()

    def add(self, label: str, use: FileUse) -> None:
        self._updated |= use.updated
        for path in use.written:
            self._labels.setdefault(path, set()).add(label)

    def clash(self, label: str, use: FileUse) -> str:
        """Say which other target's file a run read, if it read one."""
        for path in sorted(use.foreign - self._updated):
            others = sorted(self._labels.get(path, set()) - {label})
            if others:
                return (
                    f"it read {path}, which it had written and {' or '.join(others)} then overwrote. "
                    "Give each target its own file, as tmp_path_factory does."
                )
        return ""


class _Version(NamedTuple):
    """What this process left in a file."""

    size: int
    digest: bytes


class OwnFiles:
    """Follows the files that one target's tests write and read, between `begin` and `end`.

    Targets on different GPUs run at the same time, and would overwrite each other's files even within one test.
    So from its first write of such a file to its end, a test holds a lock on `turn_file`.
    """

    def __init__(self, root: Path, basetemp: str, turn_file: str) -> None:
        self._root = str(root)
        self._turn = os.open(turn_file, os.O_RDWR | os.O_CREAT)
        self._ignored = ("/dev/", "/proc/", "/sys/", os.path.join(tempfile.gettempdir(), "pytest-of-"))
        self._private = {basetemp}  # files and folders with names that no other target knows
        self._versions: dict[str, _Version] = {}
        self._stamps: dict[str, Stamp] = {}  # of those files, as last seen
        self._replaced: set[str] = set()  # those that no longer hold this process's version
        self._use: FileUse | None = None  # of the running test
        self._read: set[str] = set()
        self._named: set[str] = set()  # on the command line of a process that it started
        self._must_search = self._sets_up_shared = False
        self._began = 0
        sys.addaudithook(self._on_event)

    def begin(self) -> None:
        for path, version in list(self._versions.items()):
            stamp = stamp_of(path)
            if stamp is None:
                self._forget(path)
            elif stamp != self._stamps[path]:
                self._stamps[path] = stamp
                # A file that has only grown is a log, and still holds what this process wrote.
                if _digest(path, version.size) == version.digest:
                    self._replaced.discard(path)
                else:
                    self._replaced.add(path)
        self._read, self._named = set(), set()
        self._must_search = self._sets_up_shared = False
        self._began = time.clock_gettime_ns(_FILE_CLOCK)
        self._use = FileUse()

    def note_shared_fixture(self) -> None:
        """The running test sets up a fixture that later tests will use."""
        self._must_search = self._sets_up_shared = True

    def end(self) -> FileUse:
        use, self._use = self._use or FileUse(), None
        use.foreign |= set(filter(self._is_replaced, self._named))
        if self._must_search:
            use.written |= set(self._changed_in_project())
        for path in list(use.written):
            stamp = stamp_of(path)
            self._forget(path)
            if stamp and os.path.isfile(path):
                self._stamps[path] = stamp
                self._versions[path] = _Version(stamp.size, _digest(path, stamp.size))
            else:
                use.written.discard(path)
        fcntl.flock(self._turn, fcntl.LOCK_UN)
        return use

    def _forget(self, path: str) -> None:
        self._versions.pop(path, None)
        self._stamps.pop(path, None)
        self._replaced.discard(path)

    def _is_replaced(self, path: str) -> bool:
        """Whether a file holds another's version, which nothing in the running test has written over."""
        return path in self._replaced and stamp_of(path) == self._stamps[path]

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        """Python calls this for every audited operation, so it must be quick."""
        if event not in _EVENTS:
            return
        if event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
            self._private.add(_absolute(args[0]))
        elif self._use is None:
            return
        elif event == "open":
            self._on_open(self._use, _absolute(args[0]), flags=args[2])
        elif event == "os.rename":
            self._on_write(self._use, _absolute(args[1]))
        elif event == "subprocess.Popen":
            self._on_process(args[1], folder=args[2] or "")
        else:
            self._on_process([args[0]], folder="")

    def _on_open(self, use: FileUse, path: str, flags: int) -> None:
        if flags & os.O_APPEND:
            use.updated.add(path)
            return
        access = flags & os.O_ACCMODE
        if access != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL) and path not in use.written:
            if self._is_replaced(path):
                use.foreign.add(path)
            if os.path.exists(path):
                self._read.add(path)
        if access != os.O_RDONLY:
            self._on_write(use, path)

    def _on_write(self, use: FileUse, path: str) -> None:
        if not self._is_shared(path):
            return
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        if path in self._read and path not in self._versions:
            use.updated.add(path)
        use.written.add(path)

    def _on_process(self, argv: list[Any], folder: Any) -> None:
        self._must_search = True
        if self._sets_up_shared:
            fcntl.flock(self._turn, fcntl.LOCK_EX)
        for argument in map(os.fsdecode, argv):
            for word in {argument, *argument.replace("=", " ").split()}:  # it may be a shell's command
                self._named.add(_absolute(os.path.join(os.fsdecode(folder), word)))

    def _is_shared(self, path: str) -> bool:
        """Whether another target may write this file too, and it is not part of a compiler's cache."""
        if not path or path.startswith(self._ignored):
            return False
        if not self._private.isdisjoint([path, *map(str, Path(path).parents)]):
            return False
        folders = Path(path).parent.parts
        if path.startswith(self._root + os.sep):
            return "__pycache__" not in folders and ".hypothesis" not in folders
        return not any(map(_is_cache, folders))

    def _changed_in_project(self) -> Iterator[str]:
        """The files that were written during the running test, by whatever means."""
        for entry in _entries(self._root):
            with suppress(OSError):
                if entry.stat().st_mtime_ns < self._began or not self._is_shared(entry.path):
                    continue
                if stamp_of(entry.path) != self._stamps.get(entry.path):
                    yield entry.path


_EVENTS = {"open", "os.rename", "subprocess.Popen", "os.system", "tempfile.mkdtemp", "tempfile.mkstemp"}


def _absolute(path: Any) -> str:
    """Empty for a file descriptor, and if the working directory is gone."""
    try:
        return os.path.abspath(os.fsdecode(path))
    except (TypeError, OSError):
        return ""


def _is_cache(folder: str) -> bool:
    return folder.startswith((".", "torchinductor")) or "cache" in folder


def _entries(root: str) -> Iterator[os.DirEntry[str]]:
    """The project's files, without its caches and virtual environments."""
    folders, count = deque([root]), 0
    while folders and count < _MOST_SEARCHED:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                count += 1
                if count > _MOST_SEARCHED:
                    return
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif not (_is_cache(entry.name) or os.path.exists(os.path.join(entry, "pyvenv.cfg"))):
                    folders.append(entry.path)


def _digest(path: str, size: int) -> bytes:
    """The digest of a file's first `size` bytes."""
    digest = hashlib.sha256()
    with suppress(OSError), open(path, "rb") as file:
        while size and (block := file.read(min(size, _BLOCK))):
            digest.update(block)
            size -= len(block)
    return digest.digest()
