"""Sees the shared files that are written while no target holds the turn.

h5py, safetensors and the like open their files in C, where no audit hook can make them wait. Linux's inotify
reports them afterwards, so that the test can be run again with one target at a time.
"""

import ctypes
import os
import re
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .paths import SharedPaths, is_cache

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_TO, _CREATE = 0x2, 0x4, 0x8, 0x80, 0x100
_OVERFLOW, _IS_FOLDER = 0x4000, 1 << 30
_EVENT = struct.Struct("iIII")  # a watch, what happened, a cookie, and the length of the name that follows
# The unique names that Python, CUDA's compilers, gcc and pytest make up. tmp_weights is not one.
_MADE_UP = re.compile(
    r"tmp(?!_[a-z]{7})\w{8}(\.|$)|tmp\w{8}\.(ptx|log)|tmpxft_|cc\w{6}(\.|$)|(pymp|pytest-of|gpuequiv|tempfile)-"
)
_NAMELESS = re.compile(r"#\d+")  # Linux shows a `tempfile.TemporaryFile` by its inode
_TRIAL = re.compile(r"[a-z0-9_]{8}")  # each Python process writes one, to try the temporary folder
_LIBC = ctypes.CDLL(None, use_errno=True)


class StrayWrites:
    """Watches the project's folders, the working directory and the top of the temporary folder.

    Raises OSError if Linux has no inotify instance or watch left.
    """

    def __init__(self, shared: SharedPaths, turn_file: str) -> None:
        self._shared = shared
        self._file = _checked(_LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._folders: dict[int, str] = {}
        try:
            Path(turn_file).touch()
            self._turn = _checked(self._add_watch(turn_file, _MODIFY | _ATTRIB))
            inner = [entry.path for entry in shared.entries() if entry.is_dir(follow_symlinks=False)]
            for folder in (shared.root, os.getcwd(), tempfile.gettempdir(), *inner):
                self._watch(folder)
        except OSError:
            self.close()
            raise

    def since_last_asked(self, *, in_turn_too: bool = False) -> set[str]:
        """The files that were changed out of turn, and then closed. One that stays open is a log."""
        changed, closed, is_turn_held = set(), set(), False
        for watch, happened, name in self._events():
            if watch == self._turn:
                is_turn_held = bool(happened & _MODIFY) and not in_turn_too
            elif happened & _OVERFLOW:  # any file may have been
                changed.add(self._shared.root)
                closed.add(self._shared.root)
            elif watch in self._folders and not _is_made_up(self._folders[watch], name):
                path = os.path.join(self._folders[watch], name)
                if happened & _IS_FOLDER and not is_cache(name):
                    with suppress(OSError):
                        self._watch(path)
                if happened in (_MODIFY, _MOVED_TO) and not is_turn_held:
                    changed.add(path)
                if happened in (_CLOSE_WRITE, _MOVED_TO):
                    closed.add(path)
        return {path for path in changed & closed if path in self._shared}

    def _watch(self, folder: str) -> None:
        if self._shared.is_private(folder):
            return
        with suppress(FileNotFoundError, PermissionError):
            watch = _checked(self._add_watch(folder, _MODIFY | _CLOSE_WRITE | _MOVED_TO | _CREATE))
            self._folders[watch] = folder

    def _add_watch(self, path: str, events: int) -> int:
        return int(_LIBC.inotify_add_watch(self._file, os.fsencode(path), events))

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            while data := os.read(self._file, 1 << 16):
                start = 0
                while start < len(data):
                    watch, happened, _, length = _EVENT.unpack_from(data, start)
                    start += _EVENT.size + length
                    yield watch, happened, os.fsdecode(data[start - length : start].rstrip(b"\0"))

    def close(self) -> None:
        os.close(self._file)


def _is_made_up(folder: str, name: str) -> bool:
    """Whether it is a hidden file, a nameless one, or a tool's own temporary one."""
    if name.startswith(".") or _NAMELESS.fullmatch(name):
        return True
    return folder == tempfile.gettempdir() and bool(_MADE_UP.match(name) or _TRIAL.fullmatch(name))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
