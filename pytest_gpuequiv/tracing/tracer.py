"""The tracer of the running run. A patch calls `begin` before a launch, and `end` after it."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from ..hardware import driver
from ..probe import inside
from . import hooks
from .buffers import ON_HOST, Buffer, on_device, unwritten
from .callers import callers
from .records import (
    LAUNCHES,
    PLAN,
    Argument,
    Began,
    Capture,
    Ended,
    Feed,
    Record,
    Replay,
    Site,
    SourceLine,
    Stopped,
    framed,
    saved_file,
)
from .sketches import sketch_on_host, sketches_on_device

MOST_LAUNCHES = 100_000
_NOWHERE = SourceLine()
_FAULTS = range(700, 720)  # the CUresults that a kernel's fault leaves behind

Buffers = Mapping[str, Buffer]  # by the name of the argument


@dataclass
class OpenLaunch:
    """A launch that has begun."""

    number: int
    site: Site
    slot: int | None  # its place in the plan
    devices: set[int]  # the GPUs that it runs on


class _ThisThread(threading.local):
    is_busy = False  # inside a launch: whatever is launched meanwhile is part of that one


_thread = _ThisThread()


class Tracer:
    """Writes the trace of one run. It waits for each launch to finish, and never raises into the user's code."""

    def __init__(self, folder: Path, pattern: int) -> None:
        self.pattern = pattern  # of fresh memory
        self.is_on = True
        self._folder = folder
        self._file = os.open(folder / LAUNCHES, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._lock = threading.RLock()
        self._sites: dict[Site, int] = {}
        self._count = 0
        self._occurrences: Counter[str] = Counter()
        self._plan: dict[tuple[str, int], tuple[int, Capture]] | None = None
        if (folder / PLAN).exists():
            plan = msgspec.msgpack.decode((folder / PLAN).read_bytes(), type=list[Capture])
            self._plan = {(item.key, item.occurrence): (slot, item) for slot, item in enumerate(plan)}

    def site(self, kernel: str, defined: SourceLine = _NOWHERE, *, is_read: bool = False) -> Site | None:
        """The site of a launch that is made from here; None if it is not to be traced."""
        found = callers()
        if found is None or hooks.is_recording_graph():
            return None
        return Site(kernel, defined, found.stack, is_read or found.is_check)

    def begin(self, site: Site, arrays: Callable[[], Buffers], device: int = ON_HOST) -> OpenLaunch | None:
        """Note a launch that is about to be made. Call `end` after it, unless this gives None.

        `device` is its GPU, if its arrays may not show that.
        """
        with self._lock:
            slot, feeds = None, {}
            if self._plan is not None:
                occurrence = self._occurrences[site.key]
                self._occurrences[site.key] += 1
                if (site.key, occurrence) not in self._plan:
                    return self._enter(OpenLaunch(0, site, None, set()))
                slot, capture = self._plan.pop((site.key, occurrence))
                feeds = capture.feeds
            elif self._count == MOST_LAUNCHES:
                self._stop(f"only its first {MOST_LAUNCHES:,} launches were traced")
                return None
            self._count += 1
            launch = self._enter(OpenLaunch(self._count, site, slot, {device}))
            try:
                before = self._look(launch, arrays(), "before", feeds)
                if site not in self._sites:
                    self._sites[site] = len(self._sites)
                    self._write(site)
                self._write(Began(launch.number, self._sites[site], time.time(), before, slot))
            except Exception as error:
                self._stop(f"tracing stopped at {site.kernel}: {error}")
            return launch

    def end(
        self,
        launch: OpenLaunch,
        arrays: Callable[[], Buffers],
        facts: Callable[[], dict[str, str]],
        replay: Callable[[], Replay | None] = lambda: None,
    ) -> None:
        """Wait for a launch, and note the `arrays` that it may have written."""
        try:
            if launch.number and self.is_on:
                with self._lock:
                    self._end(launch, arrays, facts, replay)
        except Exception as error:
            self._stop(f"tracing stopped at {launch.site.kernel}: {error}")
        finally:
            _thread.is_busy = False
            hooks.mute(-1)

    def read(self, name: str, buffer: Buffer) -> None:
        """Note that the host reads an array."""
        site = self.site(name, is_read=True)
        launch = site and self.begin(site, lambda: {"array": buffer})
        if launch:
            self.end(launch, dict, dict)

    def _enter(self, launch: OpenLaunch) -> OpenLaunch:
        _thread.is_busy = True
        hooks.mute(1)
        return launch

    def _end(
        self,
        launch: OpenLaunch,
        arrays: Callable[[], Buffers],
        facts: Callable[[], dict[str, str]],
        replay: Callable[[], Replay | None],
    ) -> None:
        ended = Ended(launch.number, {}, {}, "", None)
        if not launch.site.is_read:
            ended.facts = facts()
            ended.replay = None if launch.slot is None else replay()
            try:
                ended.after = self._look(launch, arrays(), "after", {})
            except driver.DriverError as error:
                if error.code not in _FAULTS:
                    raise
                ended.fault = str(error).rpartition("failed with ")[2]
                self.is_on = False
        self._write(ended)
        if self._plan == {}:
            self.is_on = False

    def _look(
        self, launch: OpenLaunch, arrays: Buffers, moment: str, feeds: Mapping[str, Feed]
    ) -> dict[str, Argument]:
        """Wait for the launch's GPUs. Then sketch each array, or under a plan save it."""
        launch.devices |= {buffer.device for buffer in arrays.values()}
        launch.devices.discard(ON_HOST)
        known = dict.fromkeys(buffer for buffer in arrays.values() if buffer.dtype and launch.slot is None)
        sketches = {
            buffer: sketch_on_host(buffer, self.pattern) for buffer in known if buffer.device == ON_HOST
        }
        with hooks.own_calls():
            for device in launch.devices:
                with on_device(device):
                    driver.synchronize()
                    own = [buffer for buffer in known if buffer.device == device]
                    sketches.update(zip(own, sketches_on_device(own, self.pattern), strict=True))
            if launch.slot is not None:
                for name in feeds.keys() & arrays.keys():
                    _feed(arrays[name], feeds[name])
                for index, buffer in enumerate(arrays.values()):
                    if buffer.dtype:
                        buffer.read().tofile(saved_file(self._folder, launch.slot, moment, index))
        return {name: Argument(buffer, sketches.get(buffer, b"")) for name, buffer in arrays.items()}

    def _write(self, record: Record) -> None:
        os.write(self._file, framed(record))

    def _stop(self, reason: str) -> None:
        if self.is_on:
            self.is_on = False
            self._write(Stopped(reason))


def _feed(buffer: Buffer, feed: Feed) -> None:
    """Give an array the baseline's contents, except where the baseline had not written it."""
    if (buffer.shape, buffer.dtype) != (feed.buffer.shape, feed.buffer.dtype):
        return
    theirs = feed.buffer.elements(np.fromfile(feed.file, np.uint8))
    span = buffer.read()
    np.copyto(buffer.elements(span), theirs, where=~unwritten(theirs, feed.pattern))
    buffer.write(span)


_tracers: dict[int, Tracer | None] = {}  # only the running run's, by its number
_worker = os.getpid()


def active() -> Tracer | None:
    """The tracer to tell of a launch. None between runs, inside another launch, and in a forked child."""
    if _thread.is_busy or os.getpid() != _worker:
        return None
    run = inside.run_number()
    if run not in _tracers:
        settings = inside.settings("trace")
        _tracers.clear()
        _tracers[run] = None
        if "folder" in settings:
            _tracers[run] = Tracer(Path(settings["folder"]), int(settings["pattern"]))
    tracer = _tracers.get(run)
    return tracer if tracer and tracer.is_on else None
