"""Reads binary VTK files with the VTK library, in a process of its own: a damaged file can crash it."""

import atexit
import mmap
import os
import pickle
import re
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from .errors import require_extra
from .limits import expansion_limit

_LEGACY = re.compile(rb"# vtk DataFile Version[^\n]*\n[^\n]*\n\s*BINARY", re.IGNORECASE)
# The parallel and multi-block kinds are lists of other files, and so are compared as text.
_XML = re.compile(
    rb"""<VTKFile[^>]*\stype\s*=\s*["'](ImageData|PolyData|(?:Rectilinear|Structured|Unstructured)Grid)["']"""
)
_ENCODED = re.compile(rb"""format\s*=\s*["'](binary|appended)""")
_lock = threading.Lock()


def is_binary_vtk(path: Path, start: bytes) -> bool:
    """`start` is its first bytes. One that is all text is compared as text, which knows its printed digits."""
    if not _XML.search(start[:1024]):
        return bool(_LEGACY.match(start))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(_ENCODED.search(content))


def read_vtk(path: Path) -> dict[str, Any]:
    """Its geometry, and its arrays as "point_data/NAME", "cell_data/NAME" and "field_data/NAME"."""
    require_extra("vtkmodules", path, "a binary VTK file", "vtk")
    with path.open("rb") as file:
        xml = _XML.search(file.read(1024))
    request = os.fsencode(path.resolve()), xml and xml[1].decode(), expansion_limit(path.stat().st_size)
    with _lock:
        helper = _helper()
        try:
            helper.stdin.write(pickle.dumps(request))
            helper.stdin.flush()
            answer = pickle.load(helper.stdout)
        except BaseException as error:  # after an interrupt too, its next answer would be this one
            _stop(helper)
            _helper.cache_clear()
            if not isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise
            answer = f"the file is damaged, or expands to more than {request[2] >> 20:,} MiB, the limit"
    if isinstance(answer, str):
        raise ValueError(f"VTK cannot read it: {answer}")
    return dict(answer)


@cache
def _helper() -> Any:
    """It serves every file, since importing VTK takes longer than reading most."""
    import subprocess  # a slow import

    argv = [sys.executable, "-P", str(Path(__file__).with_name("vtk_helper.py"))]
    helper = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    atexit.register(_stop, helper)
    return helper


def _stop(helper: Any) -> None:
    helper.kill()
    with suppress(ValueError):  # it was stopped before
        helper.communicate()


os.register_at_fork(after_in_child=_helper.cache_clear)
