"""Finds the CUDA toolkit's libraries on disk, without loading them."""

import functools
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path


def toolkit_roots() -> list[Path]:
    """The CUDA toolkits installed here, the one the environment names first."""
    roots = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    if nvcc := shutil.which("nvcc"):
        roots.append(str(Path(nvcc).resolve().parent.parent))
    return [Path(root) for root in (*roots, "/usr/local/cuda") if root and os.path.isdir(root)]


def _folders() -> Iterator[Path]:
    # Wheels come first: PyTorch and JAX will load those, and a process gets one library of each name.
    for entry in sys.path:
        yield from sorted(Path(entry, "nvidia").glob("*/lib"))
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    for root in toolkit_roots():
        yield from (root / "lib64", root / "lib", root / "extras/CUPTI/lib64")
    yield from Path("/usr/lib").glob("*-linux-gnu")


@functools.cache
def find_library(name: str) -> Path | None:
    """The path of `lib<name>.so.<major>`, such as "nvrtc" or "cupti"."""
    for folder in _folders():
        if found := [
            *folder.glob(f"lib{name}.so.[0-9][0-9]"),
            *folder.glob(f"lib{name}.so.[0-9][0-9].[0-9]"),
        ]:
            return max(found)
    return None
