"""The trace of one run, as it lies in its folder: the worker writes it, and its parent reads it.

The file `launches` holds one record after another. If the parent has
left a file `plan`, only the launches that it names are traced, and their arrays are saved whole.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from .buffers import Buffer

LAUNCHES, PLAN = "launches", "plan"
_LENGTH = struct.Struct("I")


class SourceLine(NamedTuple):
    """A line of the user's code."""

    file: str = ""
    line: int = 0
    function: str = ""


class Site(msgspec.Struct, frozen=True, array_like=True, tag=0):
    """What is launched, and from where. Sites are numbered in the order of their records."""

    kernel: str
    defined: SourceLine  # the kernel's source, if that is known
    stack: tuple[SourceLine, ...]  # the user's frames, the innermost first
    is_read: bool  # it is no launch: a check or the host reads these arrays
    backward_of: str = (
        ""  # for an operator that autograd calls, its node. `stack` is then the forward pass's.
    )

    @property
    def called(self) -> SourceLine:
        return self.stack[0] if self.stack else SourceLine()

    @property
    def key(self) -> str:
        """Launches with one key are alike enough to be paired. A fixture's differ from its test's."""
        outermost = self.stack[-1].function if self.stack else ""
        return f"{self.kernel} {self.called.file}:{self.called.line} {outermost}"


class Argument(msgspec.Struct, array_like=True, gc=False):
    """One array of a launch, at one moment."""

    buffer: Buffer
    sketch: bytes  # empty if its type is not known, or it was saved whole


class Replay(msgspec.Struct, array_like=True):
    """Python that makes a launch again. `code` finds each array as `arrays[name]`."""

    code: str
    setup: list[str] = []  # lines that come first, such as imports
    path: list[str] = []  # what those need on `sys.path`
    environment: dict[str, str] = {}


class Began(msgspec.Struct, array_like=True, tag=1):
    number: int
    site: int
    time: float
    before: dict[str, Argument]
    slot: int | None  # its place in the plan


class Ended(msgspec.Struct, array_like=True, tag=2):
    number: int
    after: dict[str, Argument]  # the arrays that it may have written
    facts: dict[str, str]  # its grid, config and scalar arguments
    fault: str
    replay: Replay | None


class Stopped(msgspec.Struct, array_like=True, tag=3):
    """The run went on, but nothing more was traced."""

    reason: str


Record = Site | Began | Ended | Stopped


class Feed(msgspec.Struct):
    """The baseline's contents of one array, for the other side's launch to start from."""

    file: str
    buffer: Buffer
    pattern: int  # of the baseline's fresh memory


class Capture(msgspec.Struct):
    """One entry of a plan: save the arrays of the launch that is number `occurrence`, from 0, with this key."""

    key: str
    occurrence: int
    feeds: dict[str, Feed] = {}  # by argument


def saved_file(folder: Path, slot: int, moment: str, index: int) -> Path:
    """Where the span of a captured launch's array number `index` is. `moment` is "before" or "after"."""
    return folder / f"{slot}-{moment}-{index}"


def framed(record: Record) -> bytes:
    body = msgspec.msgpack.encode(record)
    return _LENGTH.pack(len(body)) + body


@dataclass(eq=False)
class TracedLaunch:
    """All that a trace has of one launch."""

    site: Site
    began: Began
    occurrence: int  # how many launches with its key came before it
    number: int  # from 1. A read has that of the launch before it.
    ended: Ended | None = None  # None if it never returned

    @property
    def before(self) -> dict[str, Argument]:
        return self.began.before

    @property
    def after(self) -> dict[str, Argument]:
        return self.ended.after if self.ended else {}

    @property
    def facts(self) -> dict[str, str]:
        return self.ended.facts if self.ended else {}


@dataclass
class RunTrace:
    """A run's launches and reads, in order."""

    folder: Path
    launches: list[TracedLaunch] = field(default_factory=list)
    stopped: str = ""  # why the trace ends early, if it does

    @property
    def count(self) -> int:
        """How many launches there are, without the reads."""
        return self.launches[-1].number if self.launches else 0

    @classmethod
    def read(cls, folder: Path) -> "RunTrace":
        trace, sites = cls(folder), []
        by_number: dict[int, TracedLaunch] = {}
        occurrences: dict[str, int] = {}
        for record in _records(folder / LAUNCHES):
            if isinstance(record, Site):
                sites.append(record)
            elif isinstance(record, Began):
                site = sites[record.site]
                occurrence = occurrences[site.key] = occurrences.get(site.key, -1) + 1
                by_number[record.number] = TracedLaunch(
                    site, record, occurrence, trace.count + (not site.is_read)
                )
                trace.launches.append(by_number[record.number])
            elif isinstance(record, Ended):
                by_number[record.number].ended = record
            else:
                trace.stopped = record.reason
        return trace


def _records(path: Path) -> Iterator[Record]:
    data = memoryview(path.read_bytes() if path.exists() else b"")
    decoder, start = msgspec.msgpack.Decoder(Record), 0
    while start + _LENGTH.size <= len(data):
        body = start + _LENGTH.size
        start = body + _LENGTH.unpack_from(data, start)[0]
        if start <= len(data):
            yield decoder.decode(data[body:start])
