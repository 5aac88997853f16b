"""Compiles the probe, with the instruments' C files, on first use."""

import functools
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ..cache import cache_folder, cache_key, publishing
from ..hardware.libraries import find_library, why_absent

INJECTION = "CUDA_INJECTION64_PATH"
_NATIVE = Path(__file__).with_name("native")
# C++ exceptions, such as PyTorch's "out of memory", pass through the probe's frames.
_FLAGS = ("-O2", "-shared", "-fPIC", "-pthread", "-fexceptions", "-fvisibility=hidden", f"-I{_NATIVE}")


@dataclass(frozen=True)
class Probe:
    """The compiled probe and the CUPTI it will use; or, in `gap`, why there is none."""

    library: Path | None = None
    cupti: Path | None = None
    gap: str = ""


def prepare_probe(fallback_folder: Path, cuda: int, instruments: Sequence[Path]) -> Probe:
    """Compile the probe, once for each version of its source. `cuda` is the driver's major version."""
    if os.environ.get(INJECTION):
        return Probe(gap=f"another tool holds {INJECTION}")
    cupti = find_library("cupti", cuda)
    if cupti is None:
        return Probe(gap=why_absent("cupti", cuda))
    files = [*sorted(_NATIVE.glob("*.[ch]")), *instruments]
    sources = [path for path in files if path.suffix == ".c"]
    texts = [path.read_bytes() for path in files]
    name = f"probe-{cache_key(texts, platform.machine(), platform.libc_ver())}.so"
    gap = ""
    for folder in dict.fromkeys([cache_folder(fallback_folder), fallback_folder]):
        library = folder / name
        if library.exists() and not _load_problem(library):
            return Probe(library, cupti)
        gap = _compile(sources, library) or _load_problem(library)
        if not gap:
            return Probe(library, cupti)
    return Probe(gap=gap)


@functools.cache
def rewriter_settings(fallback_folder: Path) -> dict[str, str]:
    """How the probe runs rewriter.py, and where it keeps what this version of the package has rewritten."""
    package = Path(__file__).parents[1]
    patterns = "probe/*.py", "instruments/*/*.py", "hardware/porting.py"
    sources = sorted(path for pattern in patterns for path in package.glob(pattern))
    key = cache_key([path.read_bytes() for path in sources])
    return {
        "python": sys.executable,
        "python_path": os.pathsep.join([str(package.parent), *filter(os.path.isabs, sys.path)]),
        "rewritten": str(cache_folder(fallback_folder) / f"rewritten-{key}"),
    }


def _compile(sources: list[Path], library: Path) -> str:
    """Returns why it could not be done, if it could not."""
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        return "counting launches needs a C compiler, and none is on PATH"

    def run(*arguments: str | Path) -> None:
        subprocess.run([compiler, *_FLAGS, *arguments], capture_output=True, errors="replace", check=True)

    try:
        with tempfile.TemporaryDirectory() as folder, publishing(library) as draft:
            objects = [Path(folder, f"{number}.o") for number in range(len(sources))]
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
                list(threads.map(lambda source, made: run("-c", source, "-o", made), sources, objects))
            run(*objects, "-o", draft, "-ldl")
    except subprocess.CalledProcessError as error:
        return f"the probe did not compile: {error.stderr.strip()[-200:]}"
    return ""


def _load_problem(library: Path) -> str:
    """The driver passes over a library that does not load, and that looks like a program that never started CUDA.

    It is tried in a child, since a damaged one may crash.
    """
    command = [sys.executable, "-I", "-S", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", str(library)]
    child = subprocess.run(command, capture_output=True, errors="replace", check=False)
    if child.returncode == 0:
        return ""
    cause = child.stderr.strip().rpartition("OSError: ")[2] or f"{library} crashed"
    return f"the probe does not load ({cause}): set XDG_CACHE_HOME to a folder that is not noexec"
