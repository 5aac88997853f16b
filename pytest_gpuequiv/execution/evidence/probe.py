"""Gathers evidence about a child process: from the probe in native/ if it can run, or from the driver's log."""

import mmap
import os
import platform
import re
import shutil
import struct
import subprocess
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...cache import cache_folder, cache_key, publishing
from ...hardware.binaries.names import plain_name
from ...hardware.libraries import find_library, why_absent
from ...model.evidence import Activity, Evidence, LoadError, Note
from ...model.targets import Target
from .vendors import VENDOR_FILES, is_nvidias

_SOURCES = Path(__file__).with_name("native")
# C++ exceptions, such as PyTorch's "out of memory", pass through the probe's frames.
_FLAGS = ("-O2", "-shared", "-fPIC", "-pthread", "-fexceptions", "-fvisibility=hidden")
_INJECTION = "CUDA_INJECTION64_PATH"
# The layout of `struct Tally` in probe.h.
_COUNTERS = struct.Struct("9Q")
_POISON_START, _PER_CALL_START = 3 * 8, 4 * 8
_TEXT_START = _COUNTERS.size + 4096 * 8
_TALLY_SIZE = _TEXT_START + (1 << 20)
_KERNELS_KEPT = 100
_LOGGED_FAILURE = re.compile(r"Returning (98|200|209|218|22[123]|300|500) .*from (cu\w+)")
# The log has the driver's calls alone. A launch makes these; "symbol not found" from any other is only an answer.
_LAUNCH_CALLS = ("cuLaunch", "cuLibraryGetKernel", "cuLibraryGetModule", "cuKernelGetFunction")


@dataclass(frozen=True)
class Probe:
    """The compiled probe and the CUPTI it will use; or, in `gap`, why there is none."""

    library: Path | None = None
    cupti: Path | None = None
    gap: str = ""


def prepare_probe(fallback_folder: Path, cuda: int) -> Probe:
    """Compile the probe, once for each version of its source. `cuda` is the driver's major version."""
    if os.environ.get(_INJECTION):
        return Probe(gap=f"another tool holds {_INJECTION}")
    cupti = find_library("cupti", cuda)
    if cupti is None:
        return Probe(gap=why_absent("cupti", cuda))
    sources = [path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]"))]
    name = f"probe-{cache_key(sources, platform.machine(), platform.libc_ver())}.so"
    gap = ""
    for folder in dict.fromkeys([cache_folder(fallback_folder), fallback_folder]):
        library = folder / name
        if library.exists() and not _load_problem(library):
            return Probe(library, cupti)
        gap = _compile(library) or _load_problem(library)
        if not gap:
            return Probe(library, cupti)
    return Probe(gap=gap)


def _compile(library: Path) -> str:
    """Returns why it could not be done, if it could not."""
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        return "counting launches needs a C compiler, and none is on PATH"
    sources = sorted(_SOURCES.glob("*.c"))
    try:
        with publishing(library) as draft:
            command = [compiler, *_FLAGS, *map(str, sources), "-o", str(draft), "-ldl"]
            subprocess.run(command, capture_output=True, errors="replace", check=True)
    except subprocess.CalledProcessError as error:
        return f"the launch counter did not compile: {error.stderr.strip()[-200:]}"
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
    return f"the launch counter does not load ({cause}): set XDG_CACHE_HOME to a folder that is not noexec"


class Watch:
    """Evidence for one process and its children. It lives in files, so it survives their crash."""

    def __init__(self, probe: Probe, folder: Path, env: Mapping[str, str]) -> None:
        self._probe = probe
        self._jit_cache = None if env.get("CUDA_CACHE_DISABLE") == "1" else env.get("CUDA_CACHE_PATH")
        self._log = folder / "driver.log"
        self._log_start = 0
        self._notes = folder / "notes"  # those written from Python, which need no probe
        with open(folder / "tally", "w+b") as file:
            file.truncate(_TALLY_SIZE)
            self._tally = mmap.mmap(file.fileno(), _TALLY_SIZE)
        self.environment = {**env, "CUDA_LOG_FILE": str(self._log), "GPUEQUIV_NOTES": str(self._notes)}
        if probe.library:
            self.environment[_INJECTION] = str(probe.library)
            self.environment |= {"GPUEQUIV_CUPTI": str(probe.cupti), "GPUEQUIV_TALLY": str(folder / "tally")}
            self.environment["GPUEQUIV_VENDOR_FILES"] = VENDOR_FILES

    @property
    def can_count(self) -> bool:
        return self._probe.library is not None

    @property
    def displaced(self) -> bool:
        """Whether a profiler took over from a probe that was working."""
        watching, blind, *_ = _COUNTERS.unpack_from(self._tally)
        return bool(watching and blind)

    def reset(self, poison: int) -> None:
        """Start a new call, whose fresh device memory is to hold that pattern."""
        struct.pack_into("Q", self._tally, _POISON_START, poison)
        self._notes.write_bytes(b"")
        self._tally[_PER_CALL_START:_TEXT_START] = bytes(_TEXT_START - _PER_CALL_START)
        self._log_start = self._log.stat().st_size if self._log.exists() else 0

    def read(self, jit: bool | None, has_context: bool | None, started_cuda: bool = False) -> Evidence:
        """What happened since `reset`.

        `jit` is whether the mode forces or forbids JIT. `has_context` is what was seen by other means.
        `started_cuda` says that the probe should have been loaded by now.
        """
        counters = _COUNTERS.unpack_from(self._tally)
        watching, blind, contexts, poison, launches, prebuilt, graphs, reads, _ = counters
        lines = self._lines()
        kernels = tuple(dict.fromkeys(plain_name(line[1]) for line in lines if line[0] == "kernel"))
        errors = [LoadError(int(line[1]), *line[2:]) for line in lines if line[0] == "failure"]
        gap = self._probe.gap
        if blind:
            gap = f"a profiler holds CUPTI, or {self._probe.cupti} does not suit this driver and GPU"
        elif not (gap or watching) and (started_cuda or has_context):
            gap = "the driver did not load the launch counter"
        if gap:
            errors += self._logged_errors()
        notes = [Note(line[1], plain_name(line[2]), line[3]) for line in lines if line[0] == "note"]
        notes += [Note("tried jit", error.binary, error.call) for error in errors if _only_tried_jit(error)]
        errors = [error for error in errors if not _only_tried_jit(error)]

        activity: Activity
        if launches:
            activity = "launched"
            if jit and launches == prebuilt + graphs:
                jit = None if graphs or gap else False
        elif gap:
            activity = (
                "context" if contexts or has_context else "unknown" if has_context is None else "untouched"
            )
            jit = False if jit and activity == "context" and self._nothing_cached() else None
        else:
            activity, jit = "context" if reads else "untouched", False
        return Evidence(
            activity,
            None if gap and not launches else launches,
            kernels[:_KERNELS_KEPT],
            jit,
            tuple(errors),
            gap,
            tuple(dict.fromkeys(notes)),
            poison if watching else 0,
        )

    def strayed(self, target: Target) -> str:
        """Says so, if kernels were launched on a GPU that is not the target's."""
        cards = {str(uuid.UUID(line[1])) for line in self._lines() if line[0] == "card"}
        strays = cards - {device.uuid for device in target.devices}
        if not strays:
            return ""
        return (
            f"launched kernels on GPU-{min(strays)}, which is not {target.label}'s card: "
            "something in it sets CUDA_VISIBLE_DEVICES, and must leave it as it is."
        )

    def _lines(self) -> list[list[str]]:
        used = _COUNTERS.unpack_from(self._tally)[-1]
        text = self._tally[_TEXT_START : _TEXT_START + used].decode(errors="replace")
        if self._notes.exists():
            text += "\n" + self._notes.read_text(encoding="utf-8", errors="replace")
        # A process that died may have left a line unfinished.
        return [[*line.split("\t", 3), "", "", ""][:4] for line in text.split("\n")]

    def _nothing_cached(self) -> bool:
        """Every JIT compile leaves a file in the cache, though not every file there is from one."""
        return bool(self._jit_cache) and not any(files for _, _, files in os.walk(str(self._jit_cache)))

    def _logged_errors(self) -> list[LoadError]:
        if not self._log.exists():
            return []
        with open(self._log, errors="replace") as log:
            log.seek(self._log_start)
            found = {match.groups(): None for line in log if (match := _LOGGED_FAILURE.search(line))}
        return [
            LoadError(int(code), call)
            for code, call in found
            if code != "500" or call.startswith(_LAUNCH_CALLS)
        ]

    def close(self) -> None:
        self._tally.close()


def _only_tried_jit(error: LoadError) -> bool:
    """NVIDIA's libraries try whether JIT works, and do without or say that they failed.

    The driver's log names no caller. There, this is the call that cuDNN makes when JAX starts it.
    """
    if error.binary:
        return error.code == 223 and is_nvidias(error.binary)
    return error.code == 223 and error.call == "cuModuleLoadData"
