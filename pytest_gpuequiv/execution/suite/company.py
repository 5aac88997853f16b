"""Runs a wrapped test on its targets at the same time, and again in turn if they got in each other's way."""

import fcntl
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Protocol

from ...instruments.stand_in.instrument import Stalled
from ...model.events import Cause, NoteKind
from ...model.results import Run
from ...model.states import OUT_OF_MEMORY, RunStatus
from ..executor import Results
from .file_use import FileUse
from .messages import TestDetails
from .paths import SharedPaths
from .stray_writes import StrayWrites

# What a test ends with when other processes have the memory, the port or the time that it needed.
_CROWDED = re.compile(
    rf"{OUT_OF_MEMORY.pattern}|SIGKILL"
    r"|CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR|unable to find an engine"
    r"|address already in use|EADDRINUSE|database is locked|Failed: Timeout|\+ Timeout \+",
    re.I,
)
_SKIPPED_FOR_MEMORY = re.compile(r"skipped: .*((?<!shared )memory|\bOOM\b|VRAM)", re.I)


class RunTest(Protocol):
    """Runs the test on every target, and gives the results, and what each target's last run left by its label."""

    def __call__(
        self, at_once: int, disowned: frozenset[str] = ...
    ) -> tuple[Results, Mapping[str, TestDetails]]: ...


class Company:
    """The targets of one pytest process. `at_once` is how many of them may run a test at the same time.

    Under xdist, `room` is a folder that all of its workers know. A test that needs the machine to itself then
    waits for their tests too.
    """

    def __init__(self, at_once: int, shared: SharedPaths, turn_file: str, room: str = "") -> None:
        self._at_once = at_once
        self._shared, self._room = shared, room
        self._in_turn: set[str] = set()  # the test functions whose targets are known to clash
        self._stray_writes: StrayWrites | None = None
        if at_once > 1:
            with suppress(OSError):  # targets then take turns, or one could pass on another's file
                self._stray_writes = StrayWrites(shared, turn_file)

    def run(self, test_id: str, run_test: RunTest) -> tuple[Results, Collection[str]]:
        """Gives the results that stand, and the labels of the targets on which they are from a second run."""
        function = test_id.partition("[")[0]
        if self._stray_writes is None or function in self._in_turn:
            with self._in_room(fcntl.LOCK_SH):
                return run_test(1)[0], ()

        self._stray_writes.since_last_asked()
        with self._in_room(fcntl.LOCK_SH):
            first, details = run_test(self._at_once)
        uses = [own.files for own in details.values()]
        strays = self._strays(uses)
        contested = _contested(uses)
        crowded = {
            target.label
            for target, runs in first
            if _may_be_crowded(runs[-1], details.get(target.label, TestDetails()), uses)
        }
        if len(first) < 2 or not (strays or contested or crowded):
            return first, ()

        with self._in_room(fcntl.LOCK_EX if crowded else fcntl.LOCK_SH):
            second, _ = run_test(1, frozenset(strays | contested))
        # A file that was not written again was another program's, or had a unique name, or is a cache.
        overwritten = strays & self._stray_writes.since_last_asked(in_turn_too=True)
        if overwritten or contested:
            self._in_turn.add(function)
        results, renewed, earlier = [], [], dict(first)
        for target, runs in second:
            before = earlier.get(target, runs)
            if not overwritten and target.label not in crowded:
                results.append((target, before))  # it was sound, and a second try could hide a race
                continue
            if before[-1].status != RunStatus.OK and runs[-1].status == RunStatus.OK:
                self._in_turn.add(function)
            results.append((target, [*runs[:-1], _explained(before[-1], runs[-1], overwritten)]))
            renewed.append(target.label)
        return results, renewed

    def _strays(self, uses: list[FileUse]) -> set[str]:
        """The files that were written out of turn during these runs, except for logs that the test does not read."""
        assert self._stray_writes
        for use in uses:
            self._shared.private |= use.private
        strays = self._stray_writes.since_last_asked()
        if all(use.fixture_took_turn for use in uses):
            return set()
        return strays.difference(*(use.updated - use.read for use in uses))

    @contextmanager
    def _in_room(self, lock: int) -> Iterator[None]:
        """Hold the room with the other workers, or alone. One that waits to be alone keeps the door."""
        if not self._room:
            yield
            return
        with open(os.path.join(self._room, "gpuequiv-room"), "a+") as room:
            with open(os.path.join(self._room, "gpuequiv-door"), "a+") as door:
                fcntl.flock(door, fcntl.LOCK_EX)
                fcntl.flock(room, lock)
            yield

    def close(self) -> None:
        if self._stray_writes:
            self._stray_writes.close()
            self._stray_writes = None


def _contested(uses: list[FileUse]) -> set[str]:
    """The files that several targets found missing before their turns, and so wrote, each in its own way.

    In turn, only the first would have. A second run shows whether such a file is a cache that all may read.
    """
    doubtful = [use for use in uses if use.looked_first and not use.fixture_took_turn]
    versions = {version for use in doubtful for version in use.digests.items()}
    counts = Counter(path for path, _ in versions)
    return {path for path, count in counts.items() if count > 1}.difference(*(use.updated for use in uses))


def _may_be_crowded(run: Run, details: TestDetails, uses: list[FileUse]) -> bool:
    """Whether the other targets may be why this run did not pass.

    Any other failure stands, since a second try could hide a race.
    """
    if run.status == RunStatus.OK:
        return False
    if run.notes_of(NoteKind.NO_MEMORY):
        return False  # the card that it stands in for would refuse it too
    if run.notes_of(NoteKind.NO_MEMORY_HERE):
        return True
    if run.events_of(Stalled):  # that is found by the clock
        return True
    if not run.failed:
        return bool(_SKIPPED_FOR_MEMORY.match(run.reason))
    if run.events_of(Cause) or run.timed_out:
        return False
    # Before its own turn, it may have seen what another target's turn had left there for the moment.
    others = [use for use in uses if use is not details.files and use.took_turn]
    if any(details.failed_by_looking or use.written & details.files.read for use in others):
        return True
    if details.failed_by_clock or details.failed_by_io:
        return True
    errors = [line for line in run.log.splitlines() if line.startswith(("E ", "+"))]
    return any(map(_CROWDED.search, [run.reason, *errors]))


def _explained(first: Run, second: Run, overwritten: set[str]) -> Run:
    """The second run, with a remark if it ended otherwise than the first."""
    if first.status != RunStatus.OK and second.status == RunStatus.OK:
        remark = f"it passed alone, and not beside the other targets ({first.reason.rstrip('.')})."
    elif first.status == RunStatus.OK and second.failed and overwritten:
        remark = f"(in a second run, alone, since every target writes {min(overwritten)})"
    else:
        return second
    return second.with_remarks(remark)
