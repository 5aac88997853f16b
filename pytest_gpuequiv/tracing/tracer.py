"""The tracer of the running run. A patch calls `begin` before a launch, and `end` after it."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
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
from .sketches import SketchQueue, sketch_on_host

MOST_LAUNCHES = 100_000
_MOST_HELD = 4000  # records that wait for their sketches
_NOWHERE = SourceLine()
_FAULTS = range(700, 720)  # the CUresults that a kernel's fault leaves behind

Buffers = Mapping[str, Buffer]  # by the name of the argument


@dataclass
class OpenLaunch:
    """A launch that has begun."""

    number: int
    site: Site
    slot: int | None  # its place in the plan
    devices: set[int] = field(default_factory=set)  # where its arrays are
    on_default_stream: bool = False


class _ThisThread(threading.local):
    is_busy = False  # inside a launch: whatever is launched meanwhile is part of that one


_thread = _ThisThread()


class Tracer:
    """Writes the trace of one run. It never raises into the user's code.

    If it `waits`, each launch is finished and written down before the next, so that a fault or a hang names one.
    """

    def __init__(self, folder: Path, pattern: int, *, waits: bool = False) -> None:
        self.pattern = pattern  # of fresh memory
        self._waits = waits or (folder / PLAN).exists()
        self._held: list[Record] = []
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

    def begin(
        self,
        site: Site,
        arrays: Callable[[], Buffers],
        device: int | None = None,
        *,
        on_default_stream: bool = False,
    ) -> OpenLaunch | None:
        """Note a launch that is about to be made. Call `end` after it, unless this gives None.

        `device` is its GPU, if its arrays may not show that.
        """
        with self._lock:
            slot, feeds = None, {}
            if self._plan is not None:
                occurrence = self._occurrences[site.key]
                self._occurrences[site.key] += 1
                if (site.key, occurrence) not in self._plan:
                    return self._enter(OpenLaunch(0, site, None))
                slot, capture = self._plan.pop((site.key, occurrence))
                feeds = capture.feeds
            elif self._count == MOST_LAUNCHES:
                self._stop(f"only its first {MOST_LAUNCHES:,} launches were traced")
                return None
            self._count += 1
            devices = set() if device is None else {device}
            launch = self._enter(OpenLaunch(self._count, site, slot, devices, on_default_stream))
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
        """Note that a launch has been made, with the `arrays` that it may have written."""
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

    def finish(self) -> None:
        """The run has ended."""
        with self._lock:
            self._stop("")
            os.close(self._file)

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
        if ended.fault and not self._waits:
            self._stop(f"the GPU faulted with {ended.fault}")
        elif ended.fault:
            self.is_on = False
            os.write(self._file, framed(ended))
        else:
            self._write(ended)
        if self._plan == {}:
            self.is_on = False

    def _look(
        self, launch: OpenLaunch, arrays: Buffers, moment: str, feeds: Mapping[str, Feed]
    ) -> dict[str, Argument]:
        """Sketch each array, or under a plan save it."""
        launch.devices |= {buffer.device for buffer in arrays.values()}
        gpus = launch.devices - {ON_HOST}
        # Our sketches keep their order with the launch only on one stream of one GPU.
        must_wait = self._waits or not launch.on_default_stream or len(launch.devices) > 1
        arguments = {buffer: Argument(buffer, b"") for buffer in arrays.values()}
        to_sketch = [item for item in arguments.values() if item.buffer.dtype and launch.slot is None]
        with hooks.own_calls():
            for device in gpus:
                with on_device(device):
                    if must_wait:
                        driver.synchronize()
                    for argument in to_sketch:
                        if argument.buffer.device == device:
                            _queue_of(device).add(argument, self.pattern)
                    if must_wait:
                        driver.synchronize()
            if launch.slot is not None:
                for name in feeds.keys() & arrays.keys():
                    _feed(arrays[name], feeds[name])
                for index, buffer in enumerate(arrays.values()):
                    if buffer.dtype:
                        buffer.read().tofile(saved_file(self._folder, launch.slot, moment, index))
        for argument in to_sketch:
            if argument.buffer.device == ON_HOST:
                argument.sketch = sketch_on_host(argument.buffer, self.pattern)
        return {name: arguments[buffer] for name, buffer in arrays.items()}

    def _write(self, record: Record) -> None:
        self._held.append(record)
        if self._waits or len(self._held) >= _MOST_HELD:
            self._flush()

    def _flush(self) -> None:
        records, self._held = self._held, []
        with hooks.own_calls():
            for device, queue in _queues.items():
                with on_device(device):
                    queue.collect()
        os.write(self._file, b"".join(map(framed, records)))

    def _stop(self, reason: str) -> None:
        """`reason` is empty at the end of the run."""
        if not self.is_on:
            return
        self.is_on = False
        try:
            self._flush()
        except (driver.DriverError, OSError) as error:
            reason = reason or f"tracing stopped: {error}"
        if reason:
            with suppress(OSError):
                os.write(self._file, framed(Stopped(reason)))


_queues: dict[int, SketchQueue] = {}  # by GPU


def _queue_of(device: int) -> SketchQueue:
    if device not in _queues:
        _queues[device] = SketchQueue(device)
    return _queues[device]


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
            started = Tracer(
                Path(settings["folder"]), int(settings["pattern"]), waits=settings["waits"] == "1"
            )
            inside.at_end_of_run.append(started.finish)
            _tracers[run] = started
    tracer = _tracers.get(run)
    return tracer if tracer and tracer.is_on else None
