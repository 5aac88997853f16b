"""Shortens a worker's exit, which its parent waits for.

As Python exits, it finds and frees every object. With PyTorch loaded that takes a second or more. It matters only
if an object still has something to write or to undo, so it is left out where none can have.
"""

import atexit
import gc
import inspect
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from ...frameworks.adapters import FRAMEWORKS

# The `__del__` methods of these packages give back only what the end of the process gives back too.
_TIDY_PACKAGES = {*FRAMEWORKS, "pytest_gpuequiv", *(sys.stdlib_module_names - {"test", "tempfile"})}


def install(scratch: Path) -> None:
    """Call this before any of the user's code, so that it acts after their `atexit` functions.

    No file in `scratch` outlives the session.
    """
    atexit.register(_leave_objects_alone, scratch)


def _leave_objects_alone(scratch: Path) -> None:
    if not _has_unfinished_file(scratch) and not _has_finaliser():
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


def _has_finaliser() -> bool:
    """Whether an object is alive whose `__del__` may have work of its own to do."""
    for kind in set(map(type, gc.get_objects())):
        method = inspect.getattr_static(kind, "__del__", None)
        if inspect.isfunction(method) and str(method.__module__).partition(".")[0] not in _TIDY_PACKAGES:
            return True
    return False
