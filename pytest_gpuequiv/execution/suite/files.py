"""Keeps a test from passing on a file that another target wrote.

Suppose that a module's fixture writes out.npy, and two tests read it. Each target sets the fixture up for the first
test, so by the second the file holds only the last target's result. `OwnFiles`, in each target's pytest, notices
that a file which it wrote has other contents by the time it is read. `FileWriters`, in the user's pytest, says
which target did that.

Python's own opens are seen through an audit hook, and `torch.save` through a patch. What a program or a C library
writes is found by looking through the project after a test that started a process, or that set up a shared fixture.
"""

import atexit
import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NamedTuple

from ...patching import after_import, wraps
from ..worker.modules import Stamp, stamp_of
from . import turns
from .file_use import FileUse
from .paths import SharedPaths, absolute

_FILE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE, which stamps files
_BLOCK = 1 << 20
_MAKES_PRIVATE = {"tempfile.mkdtemp", "tempfile.mkstemp"}
_EVENTS = {"open", "import", "os.rename", *_MAKES_PRIVATE, *turns.EVENTS}


class _Version(NamedTuple):
    """What this process left in a file."""

    size: int
    digest: bytes


class OwnFiles:
    """Follows the files that one target's tests write and read, between `begin` and `end`.

    It also takes the turn for a test that needs one: see turns.py.
    """

    def __init__(self, shared: SharedPaths, turn: turns.Turn) -> None:
        self._shared = shared
        self._turn = turn
        self._versions: dict[str, _Version] = {}
        self._stamps: dict[str, Stamp] = {}  # of those files, as last seen
        self._replaced: set[str] = set()  # those that no longer hold this process's version
        self._use: FileUse | None = None  # of the running test
        self._missing: set[str] = set()  # it tried to read these
        self._named: set[str] = set()  # on the command line of a process that it started
        self._must_search = self._sets_up_shared = False
        self._began = 0
        self._made_up: set[str] = set()
        self._is_early = False
        self._read_early: dict[str, Stamp | None] = {}
        self._threads = threading.RLock()  # all of a test's threads wait for the turn
        self._events = set(_EVENTS)
        # As Python exits it empties this module, and a finaliser of the user's must still be able to open a file.
        atexit.register(self._events.clear)
        sys.addaudithook(self._on_event)
        after_import("torch.serialization", self._patch_torch_save)
        after_import("multiprocessing.process", self._patch_multiprocessing)
        os.register_at_fork(after_in_child=self._on_fork)

    def begin(self, disowned: Iterable[str]) -> None:
        """`disowned` are files that an abandoned run of this test wrote."""
        for path in disowned:
            self._forget(path)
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
        self._missing, self._named = set(), set()
        self._must_search = self._sets_up_shared = False
        self._shared.add_caches()
        self._began = time.clock_gettime_ns(_FILE_CLOCK)
        self._use = FileUse()

    @contextmanager
    def head_start(self) -> Iterator[None]:
        """In this block, the process ends at once if it needs a turn.

        A conftest file may build the project. The user's own pytest must finish that before a target looks at it.
        """
        self.begin(())
        self._is_early = True
        try:
            yield
        finally:
            self._use, self._is_early = None, False

    def is_head_start_stale(self) -> bool:
        """Whether a file that was read during the head start has changed, as one that is being downloaded does."""
        return any(stamp_of(path) != stamp for path, stamp in self._read_early.items())

    def note_shared_fixture(self) -> None:
        """The running test sets up a fixture that later tests will use."""
        if self._use:
            self._must_search = self._sets_up_shared = True
            self._turn.take()

    def note_fixtures_ready(self) -> None:
        """Let the other targets go on, unless those fixtures have left files for the test to read."""
        use = self._use
        if not (use and self._sets_up_shared):
            return
        with self._threads:
            if use.took_turn or any(self._changed_in_project()):
                use.took_turn = use.fixture_took_turn = True
            else:
                self._turn.give_up()

    def end(self) -> FileUse:
        with self._threads:
            use, self._use = self._use or FileUse(), None
        use.private, self._made_up = self._made_up, set()
        use.foreign |= set(filter(self._is_replaced, self._named))
        if self._must_search:
            use.written |= set(self._changed_in_project())
        for path in list(use.written):
            stamp = stamp_of(path)
            self._forget(path)
            if stamp and os.path.isfile(path):
                self._stamps[path] = stamp
                use.digests[path] = _digest(path, stamp.size)
                self._versions[path] = _Version(stamp.size, use.digests[path])
            else:
                use.written.discard(path)
        self._turn.give_up()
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
        if event not in self._events:
            return
        if event in _MAKES_PRIVATE:
            self._shared.private.add(absolute(args[0]))
            self._made_up.add(absolute(args[0]))
            return
        use = self._use
        if use is None:
            return
        frame = sys._getframe().f_back
        if event == "open":
            self._on_open(use, absolute(args[0]), args[2], frame)
        elif event == "import":  # it names a file only for an extension module
            self._on_read(use, absolute(args[1]))
        elif event == "os.rename":
            self._on_write(use, absolute(args[1]), frame)
        elif turns.needs_turn(event, args, self._shared, frame):
            self._take_turn(use, frame)
            if event == "subprocess.Popen":
                self._on_program(args[1], folder=args[2] or "")
            elif event == "os.system":
                self._on_program([args[0]], folder="")
            elif event == "os.fork":
                self._must_search = True

    def _patch_torch_save(self) -> None:
        """It opens its file in C."""

        @wraps(sys.modules["torch.serialization"], "_open_zipfile_writer")
        def _(original: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
            if self._use:
                self._on_write(self._use, absolute(file), sys._getframe().f_back)
            return original(file, *args, **kwargs)

    def _patch_multiprocessing(self) -> None:
        """Only its `fork` method raises an audit event."""

        @wraps(sys.modules["multiprocessing.process"].BaseProcess, "start")
        def _(original: Callable[..., Any], process: Any) -> Any:
            frame = sys._getframe().f_back
            if self._use and not turns.is_from_tool(frame):
                self._take_turn(self._use, frame)
                self._must_search = True
            return original(process)

    def _on_fork(self) -> None:
        """A child must not take the turn, since it would never give it up."""
        self._use = None

    def _take_turn(self, use: FileUse, frame: FrameType | None) -> None:
        if self._is_early:
            os._exit(0)
        with self._threads:
            if use is not self._use:  # this thread has outlived its test
                return
            if not use.took_turn:
                use.looked_first = turns.may_have_looked(frame)
            use.took_turn = True
            self._turn.take_and_announce()

    def _on_open(self, use: FileUse, path: str, flags: int, frame: FrameType | None) -> None:
        if flags & os.O_APPEND:
            use.updated.add(path)
            return
        # PyTorch would load the extension that this lock's holder builds for its own card.
        if flags & os.O_EXCL and os.path.basename(path) == "lock" and not self._shared.is_private(path):
            self._take_turn(use, frame)
        access = flags & os.O_ACCMODE
        if access != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
            self._on_read(use, path)
        if access != os.O_RDONLY:
            self._on_write(use, path, frame)

    def _on_read(self, use: FileUse, path: str) -> None:
        if path in use.written or self._shared.is_private(path):
            return
        if self._is_early:
            self._read_early.setdefault(path, stamp_of(path))
        if self._is_replaced(path):
            use.foreign.add(path)
        if os.path.exists(path):
            use.read.add(path)
        elif not use.took_turn:
            self._missing.add(path)

    def _on_write(self, use: FileUse, path: str, frame: FrameType | None) -> None:
        if self._shared.is_private(path) or os.path.isdir(path):  # `tempfile` opens its folder
            return
        if path not in self._shared:  # it is in a cache, which any target may fill for the others
            if not turns.is_from_tool(frame):
                self._take_turn(use, frame)
            return
        self._take_turn(use, frame)
        use.looked_first |= path in self._missing
        if path in use.read and path not in self._versions:
            use.updated.add(path)
        use.written.add(path)

    def _on_program(self, argv: list[Any], folder: Any) -> None:
        self._must_search = True
        for argument in map(os.fsdecode, argv):
            for word in {argument, *argument.replace("=", " ").split()}:  # it may be a shell's command
                self._named.add(absolute(os.path.join(os.fsdecode(folder), word)))

    def _changed_in_project(self) -> Iterator[str]:
        """The files that were written during the running test, by whatever means."""
        for entry in self._shared.entries():
            with suppress(OSError):
                if entry.is_dir() or entry.stat().st_mtime_ns < self._began or entry.path not in self._shared:
                    continue
                if stamp_of(entry.path) != self._stamps.get(entry.path):
                    yield entry.path


def _digest(path: str, size: int) -> bytes:
    """The digest of a file's first `size` bytes."""
    digest = hashlib.sha256()
    with suppress(OSError), open(path, "rb") as file:
        while size and (block := file.read(min(size, _BLOCK))):
            digest.update(block)
            size -= len(block)
    return digest.digest()
