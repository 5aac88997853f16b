"""Runs a wrapped test on its targets at the same time, and again in turn if they got in each other's way."""

import fcntl
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from ...instruments.stand_in.instrument import Stalled
from ...model.events import Cause, NoteKind
from ...model.results import Run
from ...model.states import RunStatus
from ..executor import Results
from .messages import TestDetails
from .paths import SharedPaths
from .stray_writes import StrayWrites

# Runs the test on every target, so many at once, with these files disowned. It also gives what each target's last
# run left, by its label.
RunTest = Callable[[int, frozenset[str]], tuple[Results, Mapping[str, TestDetails]]]

# What a test ends with when other processes have the memory, the port or the time that it needed.
_CROWDED = re.compile(
    r"out.?of.?memory|MemoryError|RESOURCE_EXHAUSTED|ALLOC_FAILED|bad_alloc|can.?t allocate|cannot allocate|SIGKILL"
    r"|CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR|unable to find an engine"
    r"|address already in use|EADDRINUSE|Failed: Timeout|\+ Timeout \+",
    re.I,
)
_SKIPPED_FOR_MEMORY = re.compile(r"skipped: .*((?<!shared )memory|\bOOM\b|VRAM)", re.I)
_MISSING_OR_PRESENT = re.compile(r"File(NotFound|Exists)Error|Directory not empty")


class Company:
    """The targets of one pytest process. `at_once` is how many of them may run a test at the same time.

    Under xdist, `room` is a folder that all of its workers know. A test that needs the machine to itself then
    waits for their tests too.
    """

    def __init__(self, at_once: int, shared: SharedPaths, turn_file: str, room: str = "") -> None:
        self.at_once = at_once
        self._room = room
        self._in_turn: set[str] = set()  # the test functions whose targets are known to clash
        self._stray_writes: StrayWrites | None = None
        if at_once > 1:
            try:
                self._stray_writes = StrayWrites(shared, turn_file)
            except OSError:  # a target could then pass on another's file
                self.at_once = 1

    def run(self, test_id: str, run_test: RunTest) -> Results:
        function = test_id.partition("[")[0]
        if self._stray_writes is None or function in self._in_turn:
            with self._in_room(fcntl.LOCK_SH):
                return run_test(1, frozenset())[0]

        self._stray_writes.since_last_asked()
        with self._in_room(fcntl.LOCK_SH):
            results, details = run_test(self.at_once, frozenset())
        appended = {path for own in details.values() for path in own.files.updated}
        overwritten = frozenset(self._stray_writes.since_last_asked() | _contested(details)) - appended
        took_turns = any(own.files.took_turn for own in details.values())
        crowded = {
            target.label: runs[-1]
            for target, runs in results
            if _may_be_crowded(runs[-1], details.get(target.label, TestDetails()), took_turns)
        }
        if len(results) < 2 or not (overwritten or crowded):
            return results

        with self._in_room(fcntl.LOCK_EX if crowded else fcntl.LOCK_SH):
            results, _ = run_test(1, overwritten)
        for target, runs in results:
            if target.label in crowded and runs[-1].status == RunStatus.OK:
                runs[-1] = _passed_alone(runs[-1], crowded[target.label])
                self._in_turn.add(function)
        if overwritten:
            self._in_turn.add(function)
        return results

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


def _contested(details: Mapping[str, TestDetails]) -> set[str]:
    """The files that several targets wrote and left.

    Each may have looked for the file before its turn. Had they run in turn, the second would have found it.
    """
    uses = [own.files for own in details.values() if not own.files.fixture_took_turn]
    writers = Counter(path for use in uses for path in use.written)
    return {path for path, count in writers.items() if count > 1}


def _may_be_crowded(run: Run, details: TestDetails, took_turns: bool) -> bool:
    """Whether the other targets may be why this run did not pass.

    Any other failure stands, since a second try could hide a race.
    """
    if run.status == RunStatus.OK:
        return False
    if run.evidence and run.evidence.notes_of(NoteKind.NO_MEMORY):
        return False  # the card that it stands in for would refuse it too
    if run.evidence and run.evidence.notes_of(NoteKind.NO_MEMORY_HERE):
        return True
    if run.events_of(Stalled):  # that is found by the clock
        return True
    if not run.failed:
        return bool(_SKIPPED_FOR_MEMORY.match(run.reason))
    if run.events_of(Cause) or run.timed_out:
        return False
    # Before its own turn, it may have seen what another target's turn had left there for the moment.
    if took_turns and (not details.files.took_turn or _MISSING_OR_PRESENT.search(run.reason)):
        return True
    errors = [line for line in run.log.splitlines() if line.startswith(("E ", "+"))]
    return details.failed_by_clock or any(map(_CROWDED.search, [run.reason, *errors]))


def _passed_alone(run: Run, crowded: Run) -> Run:
    remark = f"it passed alone, and not beside the other targets ({crowded.reason.rstrip('.')})."
    return replace(run, reason=f"{run.reason} {remark}".strip())
