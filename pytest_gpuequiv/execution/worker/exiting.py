"""Shortens a worker's exit, which its parent waits for.

As Python exits, it finds and frees every object. With PyTorch loaded that takes a second or more, and it matters only
where an object still has something to write or to undo. So their `__del__` methods are run here, and unless a file is
then still open for writing, the objects are left to the end of the process.
"""

import atexit
import ctypes
import gc
import inspect
import os
import stat
from contextlib import suppress
from pathlib import Path


def install(scratch: Path) -> None:
    """Call this before any of the user's code, so that it acts after their `atexit` functions.

    No file in `scratch` outlives the session.
    """
    atexit.register(_leave_objects_alone, scratch)


def _leave_objects_alone(scratch: Path) -> None:
    if _has_unfinished_file(scratch):
        return
    _run_finalisers()
    if not _has_unfinished_file(scratch):
        gc.freeze()


def _has_unfinished_file(scratch: Path) -> bool:
    """Whether a file is still open for writing, so that some object may hold the rest of its contents."""
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # the listing's own descriptor is closed by now
            file = link.stat()
            is_for_writing = link.lstat().st_mode & stat.S_IWUSR
            is_kept = stat.S_ISREG(file.st_mode) and file.st_nlink > 0
            if is_for_writing and is_kept and not Path(os.readlink(link)).is_relative_to(scratch):
                return True
    return False


def _run_finalisers() -> None:
    """As the garbage collector does: once for each object, and in no particular order."""
    objects = gc.get_objects()
    kinds = set(map(type, objects))
    wanted = {kind for kind in kinds if inspect.isfunction(inspect.getattr_static(kind, "__del__", None))}
    for item in objects:
        if type(item) in wanted:
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(item))
