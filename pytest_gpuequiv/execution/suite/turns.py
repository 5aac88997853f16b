"""In a target's pytest: makes a test wait for its turn before it uses something that every target shares.

Targets run a test at the same time. From its first write of a shared file, its first program or its first fixed
port, a test holds the turn until it ends, so the other targets do that part after it.
"""

import fcntl
import os
import sys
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
_STARTS_PROGRAM = {"subprocess.Popen", "os.system"}
EVENTS = {*_CHANGES_PATH, *_MAKES_LINK, *_TAKES_LOCK, *_STARTS_PROGRAM, "socket.bind"}

# What these do for themselves, such as starting a compiler, is safe in any number of processes.
_TOOLS = {*FRAMEWORKS, "pytest_gpuequiv", "_pytest", "coverage", "hypothesis", "cuda", "setuptools"}
_QUERIES = {"nvidia-smi", "ldconfig", "uname", "lscpu", "nproc", "which"}
_GO_BETWEENS = {*sys.stdlib_module_names, "filelock"}


class Turn:
    """A lock on `file`. It is written to as it is taken, and touched as it is given up, for `StrayWrites` to see."""

    def __init__(self, file: str) -> None:
        self._file = os.open(file, os.O_RDWR | os.O_CREAT)
        self.is_held = False

    def take(self) -> None:
        if self.is_held:
            return
        self.is_held = True  # first, since locking is an audit event too
        fcntl.flock(self._file, fcntl.LOCK_EX)
        os.pwrite(self._file, b".", 0)

    def give_up(self) -> None:
        if self.is_held:
            os.utime(self._file)
            fcntl.flock(self._file, fcntl.LOCK_UN)
            self.is_held = False


def needs_turn(event: str, args: tuple[Any, ...], shared: SharedPaths, frame: FrameType | None) -> bool:
    """Whether one of `EVENTS`, raised in that frame, may get in another target's way."""
    if event == "socket.bind":
        address = args[1]
        return address[1] != 0 if isinstance(address, tuple) else absolute(address) in shared
    if _is_tools(frame):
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


def _is_tools(frame: FrameType | None) -> bool:
    """Whether the nearest caller outside the standard library is a framework, or pytest."""
    while frame:
        package = module_of(frame).partition(".")[0]
        if package not in _GO_BETWEENS or package == "test":  # Python has a package of that name too
            return package in _TOOLS
        frame = frame.f_back
    return False
