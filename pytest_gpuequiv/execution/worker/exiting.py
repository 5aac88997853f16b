"""Shortens a worker's exit, which its parent waits for.

As Python exits, it finds and frees every object. With PyTorch loaded that takes a second or more. It matters only
if an object still has something to write or to undo, so it is left out where none can have. Where one may, Python
exits as usual: one finaliser may need another's object, and only Python knows the order in which they would run.
"""

import atexit
import gc
import inspect
import io
import os
import stat
from contextlib import suppress
from pathlib import Path
from types import GeneratorType

from ...frameworks.adapters import FRAMEWORKS
from ...patching import module_of

# The finalisers of these packages give back only what the end of the process gives back too.
_TIDY_PACKAGES = {
    *FRAMEWORKS,
    *("pytest_gpuequiv", "_pytest", "cuda", "llvmlite", "regex"),
    *("_io", "asyncio", "importlib", "multiprocessing", "socket", "subprocess"),
}
_WRITE_BUFFERS = (io.BufferedWriter, io.BufferedRandom, io.BufferedRWPair)


def install(scratch: Path) -> None:
    """Call this before any of the user's code, so that it acts after their `atexit` functions.

    No file in `scratch` outlives the session.
    """
    atexit.register(_leave_objects_alone, scratch)


def _leave_objects_alone(scratch: Path) -> None:
    if not _has_unfinished_file(scratch) and not _has_unfinished_object():
        gc.freeze()


def _has_unfinished_file(scratch: Path) -> bool:
    """Whether a file is still open for writing, so that a library in C may hold the rest of its contents."""
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # the listing's own descriptor is closed by now
            file = link.stat()
            is_for_writing = link.lstat().st_mode & stat.S_IWUSR
            is_kept = stat.S_ISREG(file.st_mode) and file.st_nlink > 0
            if is_for_writing and is_kept and not Path(os.readlink(link)).is_relative_to(scratch):
                return True
    return False


def _has_unfinished_object() -> bool:
    objects = gc.get_objects()
    finalised = {kind for kind in set(map(type, objects)) if inspect.getattr_static(kind, "__del__", None)}
    return any(_has_work_left(item) for item in objects if type(item) in finalised)


def _has_work_left(item: object) -> bool:
    """Whether the finaliser of this object may matter."""
    if isinstance(item, GeneratorType):  # it may be inside a `with` or a `try`
        frame = item.gi_frame if item.gi_suspended else None
        return frame is not None and not _is_tidy(module_of(frame))
    if type(item) in _WRITE_BUFFERS:  # of a pipe or a socket too
        with suppress(ValueError):  # it has been detached
            return isinstance(item, io.IOBase) and not item.closed
    if type(item).__name__ == "ResourceTracker":  # multiprocessing and joblib make one on import
        return getattr(item, "_pid", True) is not None
    return not _is_tidy(type(item).__module__)


def _is_tidy(module: str) -> bool:
    return module.partition(".")[0] in _TIDY_PACKAGES
