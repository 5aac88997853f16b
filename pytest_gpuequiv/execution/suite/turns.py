"""In a target's pytest: makes a test wait for its turn before it uses something that every target shares.

Targets run a test at the same time. From its first write of a shared file, its first process or its first fixed
port, a test holds the turn until it ends, so the other targets do that part after it.
"""

import fcntl
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from types import FrameType
from typing import Any

from ...frameworks.adapters import FRAMEWORKS
from ...patching import module_of
from .paths import SharedPaths, absolute

# Python's audit events. Each of these has a path as its first argument.
_CHANGES_PATH = {"os.mkdir", "os.remove", "os.rmdir", "os.truncate", "shutil.rmtree", "sqlite3.connect"}
_MAKES_LINK = {"os.link", "os.symlink"}
# A test that holds a lock of its own must not then wait for the turn, since the turn's holder may want that lock.
_TAKES_LOCK = {"fcntl.flock", "fcntl.lockf"}
_STARTS_PROCESS = {"subprocess.Popen", "os.system", "os.fork"}
EVENTS = {*_CHANGES_PATH, *_MAKES_LINK, *_TAKES_LOCK, *_STARTS_PROCESS, "socket.bind"}

# What these do for themselves, such as starting a compiler, is safe in any number of processes.
_TOOLS = {*FRAMEWORKS, "pytest_gpuequiv", "_pytest", "coverage", "hypothesis", "cuda", "setuptools"}
_QUERIES = {"nvidia-smi", "ldconfig", "uname", "lscpu", "nproc", "which"}
# These packages and modules act for their caller. `test` is more often the user's package than Python's.
_GO_BETWEENS = {
    *(sys.stdlib_module_names - {"test"}),
    *("filelock", "numpy", "pytest_gpuequiv.patching"),
    *("torch.distributed", "torch.hub", "torch.multiprocessing", "torch.serialization", "torch.testing"),
}
# Python raises no audit event for these, so they are known only by the names that a function uses.
LOOKS_FOR_FILES = {"exists", "isfile", "is_file", "isdir", "is_dir", "listdir", "iterdir", "glob"}


class Turn:
    """A lock on `file`. `StrayWrites` sees it written to when the turn is announced, and touched when it ends.

    Any wait for it is made inside `waiting`.
    """

    def __init__(self, file: str, waiting: Callable[[], AbstractContextManager[None]]) -> None:
        self._file = os.open(file, os.O_RDWR | os.O_CREAT)
        self._waiting = waiting
        self._is_announced = False

    def take(self) -> None:
        with suppress(BlockingIOError):
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        with self._waiting():
            fcntl.flock(self._file, fcntl.LOCK_EX)

    def take_and_announce(self) -> None:
        """Announce only a turn that lasts to the end of the test. No other target can then be past this point."""
        if not self._is_announced:
            self.take()
            os.pwrite(self._file, b".", 0)
            self._is_announced = True

    def give_up(self) -> None:
        if self._is_announced:
            os.utime(self._file)
            self._is_announced = False
        fcntl.flock(self._file, fcntl.LOCK_UN)


def needs_turn(event: str, args: tuple[Any, ...], shared: SharedPaths, frame: FrameType | None) -> bool:
    """Whether one of `EVENTS`, raised in that frame, may get in another target's way."""
    if event == "socket.bind":
        address = args[1]
        return address[1] != 0 if isinstance(address, tuple) else absolute(address) in shared
    if is_from_tool(frame):
        return False
    if event == "subprocess.Popen":
        return not _only_asks([os.fsdecode(word) for word in args[1]])
    if event in _MAKES_LINK:
        return absolute(args[1]) in shared
    if event in _CHANGES_PATH:
        is_in_open_folder = isinstance(args[-1], int) and args[-1] >= 0 and event != "os.truncate"
        return not is_in_open_folder and args[0] != ":memory:" and absolute(args[0]) in shared
    return True


def _only_asks(argv: list[str]) -> bool:
    """Whether a program changes nothing, and only says something about the machine or the checkout."""
    program = os.path.basename(argv[0])
    if program == "git":
        return not {"describe", "rev-parse"}.isdisjoint(argv)
    return program in _QUERIES or argv[1:] in (["--version"], ["-V"])


def is_from_tool(frame: FrameType | None) -> bool:
    """Whether a framework or pytest asked for what happens in this frame."""
    asking = next(_callers(frame), None)
    return asking is not None and _package_of(asking) in _TOOLS


def may_have_looked(frame: FrameType | None) -> bool:
    """Whether the user's code that led here asks whether files exist, as `if not path.exists(): make(path)` does."""
    own = (each for each in _callers(frame) if _package_of(each) not in _TOOLS)
    return any(not LOOKS_FOR_FILES.isdisjoint(each.f_code.co_names) for each in own)


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    """This frame and those that called it, without the go-betweens."""
    while frame:
        names = module_of(frame).split(".")
        if _GO_BETWEENS.isdisjoint([names[0], ".".join(names[:2])]):
            yield frame
        frame = frame.f_back


def _package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]
