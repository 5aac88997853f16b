"""Finds the CUDA toolkit's libraries on disk, without loading them.

A library of a newer major version than the driver's is of no use: its CUPTI does not start, and its NVRTC makes
code that does not load. Any minor version will do.
"""

import functools
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_EXTRAS = (12, 13)  # the CUDA versions that pyproject.toml has an extra for


def _python_folders() -> Iterator[Path]:
    """Where the frameworks of this Python load their libraries from: wheels, or a conda environment."""
    for entry in sys.path:
        yield from sorted(Path(entry, "nvidia").glob("*/lib"))
        yield Path(entry, "torch/lib")
    yield Path(sys.prefix, "lib")


def _system_folders() -> Iterator[Path]:
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    toolkits = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    nvcc = shutil.which("nvcc")
    if nvcc:
        toolkits.append(str(Path(nvcc).resolve().parent.parent))
    beside = sorted(map(str, Path("/usr/local").glob("cuda-*")), reverse=True)
    for toolkit in filter(None, (*toolkits, "/usr/local/cuda", *beside)):
        yield from (Path(toolkit, name) for name in ("lib64", "lib", "extras/CUPTI/lib64"))
    yield from Path("/usr/lib").glob("*-linux-gnu")


def _copies(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    pattern = f"lib{name}.so.[0-9][0-9]"
    for folder in folders:
        yield from sorted([*folder.glob(pattern), *folder.glob(f"{pattern}.[0-9]")], reverse=True)


def major_of(library: Path) -> int:
    """12 for libcupti.so.12."""
    return int(library.name.partition(".so.")[2][:2])


@functools.cache
def find_libraries(name: str, driver: int | None = None) -> tuple[Path, ...]:
    """Each copy of a library, such as "nvrtc" or "cupti", that suits a driver for this major version of CUDA.

    The best comes first: the frameworks' own version, and then the newest. A process gets one library of each
    name, so within a version the copy that a framework would load goes before the toolkit's.
    """
    frameworks = {major_of(runtime) for runtime in _copies("cudart", _python_folders())}
    found = _copies(name, [*_python_folders(), *_system_folders()])
    suitable = [path for path in found if driver is None or major_of(path) <= driver]
    return tuple(sorted(suitable, key=lambda path: (major_of(path) not in frameworks, -major_of(path))))


def find_library(name: str, driver: int | None = None) -> Path | None:
    """The best of `find_libraries`."""
    return next(iter(find_libraries(name, driver)), None)


def why_absent(name: str, driver: int | None) -> str:
    """What to tell a user for whom `find_library` found nothing."""
    problem = f"{name.upper()} was not found"
    too_new = find_library(name)
    if too_new:
        problem = f"{too_new} is for CUDA {major_of(too_new)}, and the driver only for CUDA {driver}"
    if driver is None or driver > max(_EXTRAS):
        return f"{problem}: install pytest-gpuequiv[cuda{max(_EXTRAS)}]"
    if driver in _EXTRAS:
        return f"{problem}: install pytest-gpuequiv[cuda{driver}]"
    return f"{problem}: install the toolkit of CUDA {driver}"
