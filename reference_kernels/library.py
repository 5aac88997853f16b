"""Build the CUDA sources, and call the library through ctypes."""

import ctypes
import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
BUILD = HERE / "build"


def build() -> None:
    """Bring build/ up to date. `ARCHS`, `PTX` and `NVCC` in the environment reach the Makefile."""
    for tool in (os.environ.get("NVCC", "nvcc"), "make"):
        if not shutil.which(tool):
            raise RuntimeError(
                f"running the reference kernels on a GPU needs {tool}, which is not on PATH: "
                "install it, or run the NumPy twins with --gpuequiv-archs=cpu"
            )
    BUILD.mkdir(exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # xdist workers take turns
        done = subprocess.run(["make", "-j5", "BUILD=build"], cwd=HERE, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"make failed in {HERE}:\n{done.stdout}{done.stderr}")


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(BUILD / "libkernels.so"))


def call(name: str, *args: np.ndarray | int) -> None:
    """Call an exported function with C-contiguous arrays and ints. A CUDA error is raised."""
    function = getattr(_library(), name)
    function.restype = ctypes.c_char_p
    values = [ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else ctypes.c_int(a) for a in args]
    if error := function(*values):
        raise RuntimeError(error.decode())
