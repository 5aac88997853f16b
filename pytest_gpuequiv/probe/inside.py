"""The probe as a child process sees it: what the process was asked to do, and how it tells its parent what happened.

A worker calls `install` before any of the user's code. A Python command reaches it through site/sitecustomize.py.
That may be another interpreter, so this module and the patches that it loads need only the standard library.
"""

import ctypes
import functools
import os
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..model.events import Cause, Event, Note, NoteKind
from ..model.states import RunStatus
from ..patching import after_import
from .settings import PROCESS_SETTINGS, from_lines
from .stream import STREAM_PATH, EventStream

LIBRARY_PATH = "GPUEQUIV_PROBE"  # the variable that names the compiled probe
IN_EXEC = "GPUEQUIV_EXEC"  # under `gpuequiv exec`, this variable holds the target's label
COMPILE_LOCKS = "GPUEQUIV_CACHE_LOCKS"  # this one names a folder that a session's stand-ins share
SITE = Path(__file__).with_name("site")  # on PYTHONPATH, it sets any Python up as a worker is

_PROCESS = from_lines(os.environ.get(PROCESS_SETTINGS, ""))
HOST_ARCH = int(_PROCESS.get("probe", {}).get("host_arch", 0))  # of the real GPU
at_end_of_run: list[Callable[[], None]] = []  # a worker calls each of them once, as the running run ends
_installed: set[str] = set()  # patches
_last_sent_in: dict[Event, int] = {}  # the number of that run


def install() -> None:
    """Apply the patches of each instrument that is on, as the user's code imports their frameworks."""
    # It is loaded now, so that it comes before CUPTI and PyTorch: see `step_aside` in native/probe.c.
    library()
    _stream()
    patches = [patch for own in _PROCESS.values() for patch in own.get("patches", "").split()]
    for patch in patches:
        if patch in _installed:
            continue
        _installed.add(patch)
        module, _, function = patch.partition(">")
        after_import(module, functools.partial(_apply, function))


def install_settings(lines: str) -> None:
    """Likewise, in a process that was not started with its settings. Its children do not get them."""
    _PROCESS.update(from_lines(lines))
    install()


def install_in_children() -> None:
    """Make each Python that this process starts install the patches too."""
    folders = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    if HOST_ARCH and str(SITE) not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([str(SITE), *folders])


def _apply(function: str) -> None:
    pkgutil.resolve_name(function)()


@functools.cache
def library() -> ctypes.CDLL | None:
    """The probe's C library, if this process has one."""
    if LIBRARY_PATH in os.environ:
        with suppress(OSError):
            return ctypes.CDLL(os.environ[LIBRARY_PATH], ctypes.RTLD_GLOBAL)
    return None


@functools.cache
def _stream() -> EventStream | None:
    if STREAM_PATH in os.environ:
        with suppress(OSError):  # a process may outlive its run
            return EventStream(Path(os.environ[STREAM_PATH]))
    return None


def settings(instrument: str) -> dict[str, str]:
    """An instrument's settings for this process and this run. They are empty if it is off."""
    stream = _stream()
    of_run = from_lines(os.fsdecode(stream.header.settings)) if stream else {}
    return _PROCESS.get(instrument, {}) | of_run.get(instrument, {})


def run_number() -> int:
    """It changes as each run starts, and is 0 before the first."""
    stream = _stream()
    return stream.header.run if stream else 0


def emit(event: Event) -> None:
    """Send an event to the parent."""
    stream = _stream()
    if stream:
        stream.send(event)


def emit_once(event: Event) -> None:
    """Send an event, unless this run has sent it already."""
    stream = _stream()
    if stream and _last_sent_in.get(event) != stream.header.run:
        _last_sent_in[event] = stream.header.run
        stream.send(event)


def was_sent(event: Event) -> bool:
    """Whether this run has sent it, from any process or from C, or `emit_once` did so in an earlier run."""
    stream = _stream()
    return stream is not None and (event in _last_sent_in or stream.holds(event))


def note(kind: NoteKind, subject: str, text: str) -> None:
    emit_once(Note(kind, subject, text))


def explained(error: Exception, status: RunStatus, reason: str, *events: Event) -> Exception:
    """The error, with what it means for the run. That, and the events, count only if it ends the run.

    A tuner may catch it.
    """
    cause = Cause(status, " ".join(reason.split()))
    vars(error)["gpuequiv_events"] = cause, *events
    error.add_note(f"gpuequiv: {cause.reason}")
    return error


def explained_like(error: Exception, other: Exception) -> None:
    """Give an error the meaning that another has."""
    if "gpuequiv_events" in vars(other):
        cause, *events = vars(other)["gpuequiv_events"]
        explained(error, cause.status, cause.reason, *events)


def report_failure(error: BaseException | None) -> None:
    """Call this with the exception that ended a run. If it, or one that led to it, was explained, the parent hears."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if "gpuequiv_events" in vars(error):
            for event in vars(error)["gpuequiv_events"]:
                emit(event)
            return
        inner = getattr(error, "inner_exception", None)  # as torch.compile wraps an error
        error = inner or error.__cause__ or error.__context__


@contextmanager
def tagged(origin: str, **facts: str) -> Iterator[None]:
    """Tell the probe that the device code which this block loads is the user's, unless `facts` name an owner.

    Instruments read the other facts.
    """
    probe = library()
    if probe is None:
        yield
        return
    lines = [f"{name}={' '.join(text.split())}\n" for name, text in {"origin": origin, **facts}.items()]
    probe.gpuequiv_tag(os.fsencode("".join(lines)))
    try:
        yield
    finally:
        probe.gpuequiv_tag(b"")
