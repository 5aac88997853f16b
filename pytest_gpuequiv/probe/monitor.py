"""The parent's side of the probe: gives a child its settings, and makes evidence of its events."""

import functools
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..hardware.binaries.names import plain_name
from ..model.events import DeviceUsed, Event, KernelRan, LoadError, Note, NoteKind
from ..model.evidence import Activity, Evidence
from ..model.kernels import KERNELS_KEPT, CardKernel
from ..model.targets import FORCE_JIT, Target, Variation
from .build import INJECTION, Probe
from .inside import LIBRARY_PATH
from .settings import to_lines
from .stream import STREAM_PATH, EventStream
from .vendors import VENDOR_FILES, is_nvidias

PRELOADS = "GPUEQUIV_PRELOAD"  # with this variable, every program loads the probe as it starts
_LOGGED_FAILURE = re.compile(r"Returning (98|200|209|218|22[123]|300|500) .*from (cu\w+)")
# The log has the driver's calls alone. A launch makes these; "symbol not found" from any other is only an answer.
_LAUNCH_CALLS = ("cuLaunch", "cuLibraryGetKernel", "cuLibraryGetModule", "cuKernelGetFunction")


def _preloading(library: Path, env: Mapping[str, str]) -> dict[str, str]:
    additions = {
        "LD_PRELOAD": str(library),
        "ASAN_OPTIONS": "verify_asan_link_order=0",  # it would end a program that loads it after the probe
    }
    if " " in str(library):  # LD_PRELOAD is split there
        additions |= {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": str(library.parent)}
    return {name: ":".join(filter(None, [env.get(name), text])) for name, text in additions.items()}


class Monitor:
    """Follows one process and its children, run after run. Start the process with `environment`.

    Where the probe's library cannot run, Python's events still arrive, and the driver's log gives the load errors.
    """

    def __init__(self, probe: Probe, folder: Path, env: Mapping[str, str]) -> None:
        self._probe = probe
        self._stream = EventStream.create(folder / "events")
        self._forces_jit = env.get(FORCE_JIT) == "1"
        self._jit_cache = None if env.get("CUDA_CACHE_DISABLE") == "1" else env.get("CUDA_CACHE_PATH")
        self._log = folder / "driver.log"
        self._log_start = 0
        self._variation: Variation = {}
        self.environment = {**env, "CUDA_LOG_FILE": str(self._log), STREAM_PATH: str(self._stream.path)}
        if probe.library:
            self.environment |= {
                INJECTION: str(probe.library),
                LIBRARY_PATH: str(probe.library),
                "GPUEQUIV_CUPTI": str(probe.cupti),
                "GPUEQUIV_VENDOR_FILES": VENDOR_FILES,
            }
            if env.get(PRELOADS):
                self.environment |= _preloading(probe.library, env)

    @property
    def can_count(self) -> bool:
        return self._probe.library is not None

    @property
    def displaced(self) -> bool:
        """Whether a profiler took over from a probe that was working."""
        return bool(self._stream.header.watching and self._stream.header.blind)

    def start_run(self, variation: Variation) -> None:
        self._variation = variation
        self._stream.start_run(to_lines(variation))
        with suppress(FileNotFoundError):
            self._log_start = os.path.getsize(self._log)

    def read(self, jit: bool | None, has_context: bool | None, started_cuda: bool = False) -> Evidence:
        """What happened since `start_run`.

        `jit` is whether the mode forces or forbids JIT. `has_context` is what was seen by other means.
        `started_cuda` says that the probe should have been loaded by now.
        """
        header = self._stream.header
        events = [_with_plain_name(event) for event in self._stream.events()]
        gap = self._gap(expects_probe=started_cuda or bool(has_context))
        if gap:
            events += self._logged_errors()
        kernels = [event for event in events if isinstance(event, KernelRan)]
        errors = [event for event in events if isinstance(event, LoadError)]
        compiled = [kernel.name for kernel in kernels if jit and self._was_compiled(kernel)]

        notes = [event for event in events if isinstance(event, Note)]
        notes += [Note(NoteKind.JIT, name) for name in compiled]
        notes += [
            Note(NoteKind.TRIED_JIT, error.binary, error.call) for error in errors if _only_tried_jit(error)
        ]

        activity = self._activity(gap, has_context)
        if activity != "launched":
            jit = self._jit_without_launches(jit, gap, activity)
        elif jit and not compiled:
            is_partly_unseen = gap or any(kernel.form == "unread" for kernel in kernels)
            jit = None if is_partly_unseen else False
        return Evidence(
            activity=activity,
            launches=None if gap and not header.launches else header.launches,
            kernels=tuple(dict.fromkeys(kernel.name for kernel in kernels))[:KERNELS_KEPT],
            own_launches=header.own_launches,
            own_kernels=_own_kernels(kernels) if not gap else None,
            jit=jit,
            load_errors=tuple(error for error in errors if not _only_tried_jit(error)),
            gap=gap,
            notes=tuple(dict.fromkeys(notes)),
            poison=int(self._variation.get("poison", {}).get("pattern", 0)) if header.watching else 0,
            events=tuple(events),
        )

    def _gap(self, *, expects_probe: bool) -> str:
        """Why launches could not be counted; empty if they could."""
        if self._stream.header.blind:
            return f"a profiler holds CUPTI, or {self._probe.cupti} does not suit this driver and GPU"
        if expects_probe and not (self._probe.gap or self._stream.header.watching):
            return "the driver did not load the probe"
        return self._probe.gap

    def _was_compiled(self, kernel: KernelRan) -> bool:
        """Whether the driver made it from PTX. From a fatbin it does so only if the whole process must."""
        return kernel.form == "ptx" or (kernel.form == "unknown" and self._forces_jit)

    def _activity(self, gap: str, has_context: bool | None) -> Activity:
        header = self._stream.header
        if header.launches:
            return "launched"
        if not gap:
            return "context" if header.reads else "untouched"
        if header.contexts or has_context:
            return "context"
        return "unknown" if has_context is None else "untouched"

    def _jit_without_launches(self, jit: bool | None, gap: str, activity: Activity) -> bool | None:
        if not gap:
            return False
        if jit and activity == "context" and self._nothing_cached():
            return False
        return None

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


def wrong_device(evidence: Evidence | None, target: Target) -> str:
    """Says so, if kernels were launched on a GPU that is not the target's."""
    events = evidence.events_of(DeviceUsed) if evidence else []
    others = {str(uuid.UUID(event.uuid)) for event in events} - {device.uuid for device in target.devices}
    if not others:
        return ""
    return (
        f"launched kernels on GPU-{min(others)}, which is not {target.label}'s card: "
        "something in it sets CUDA_VISIBLE_DEVICES, and must leave it as it is."
    )


def _own_kernels(kernels: list[KernelRan]) -> tuple[str, ...] | None:
    """The names of the user's kernels. Returns None if none was seen, and a graph may have hidden one."""
    names = tuple(dict.fromkeys(kernel.name for kernel in kernels if kernel.is_users))[:KERNELS_KEPT]
    if not names and any(kernel.form == "unread" for kernel in kernels):
        return None
    return names


@functools.lru_cache(maxsize=1024)
def _with_plain_name(event: Event) -> Event:
    if isinstance(event, KernelRan | CardKernel):
        return replace(event, name=plain_name(event.name))
    if isinstance(event, Note):
        return replace(event, subject=plain_name(event.subject))
    return event


def _only_tried_jit(error: LoadError) -> bool:
    """NVIDIA's libraries try whether JIT works, and do without or say that they failed.

    The driver's log names no caller. There, this is the call that cuDNN makes when JAX starts it.
    """
    if error.binary:
        return error.code == 223 and is_nvidias(error.binary)
    return error.code == 223 and error.call == "cuModuleLoadData"
