"""The event stream: one file that a parent shares with a child process and all of its children.

The file starts with a header that every process maps. The header holds the run's settings, and counts what is too
frequent to send. Events follow it. Each is appended by a single write, from C or from Python, so they are in order
and whatever was sent before a crash is there to be read.
"""

import ctypes
import dataclasses
import functools
import mmap
import os
from pathlib import Path
from typing import Any

from ..model.events import Event

STREAM_PATH = "GPUEQUIV_EVENTS"  # the variable that names the file
_FIELD_END, _EVENT_END = "\x1f", "\x1e"
_SEPARATORS_TO_SPACES = str.maketrans(_FIELD_END + _EVENT_END, "  ")


class StreamHeader(ctypes.Structure):
    """The layout of `struct Header` in native/probe.h."""

    _fields_ = (
        ("watching", ctypes.c_uint64),  # processes whose probe subscribed to CUPTI
        ("blind", ctypes.c_uint64),  # and those whose probe could not, or stepped aside
        ("contexts", ctypes.c_uint64),
        ("run", ctypes.c_uint64),  # its number. The fields below are cleared for each run.
        ("launches", ctypes.c_uint64),
        ("own_launches", ctypes.c_uint64),  # those of the user's kernels, outside graphs
        ("reads", ctypes.c_uint64),  # copies from the device
        ("kernels", ctypes.c_uint64),
        ("written", ctypes.c_uint64),
        ("seen", ctypes.c_uint64 * 8192),
        ("settings", ctypes.c_char * 4096),
    )


_HEADER_BYTES = ctypes.sizeof(StreamHeader)


class EventStream:
    """Either end of the stream in the file at `path`. The parent makes the file, with `create`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open(path, "r+b") as file:
            self.header = StreamHeader.from_buffer(mmap.mmap(file.fileno(), _HEADER_BYTES))

    @classmethod
    def create(cls, path: Path) -> "EventStream":
        path.write_bytes(bytes(_HEADER_BYTES))
        return cls(path)

    def start_run(self, settings: str) -> None:
        """Forget the last run's events, and give the child the next run's settings."""
        os.truncate(self.path, _HEADER_BYTES)
        start = StreamHeader.launches.offset
        ctypes.memset(ctypes.addressof(self.header) + start, 0, _HEADER_BYTES - start)
        self.header.settings = os.fsencode(settings)
        self.header.run += 1

    def send(self, event: Event) -> None:
        with open(self.path, "ab", buffering=0) as file:
            file.write(_record(event))

    def holds(self, event: Event) -> bool:
        """Whether this run has sent it. A child can ask, though it may not know the other kinds of event."""
        return _record(event) in self.path.read_bytes()[_HEADER_BYTES:]

    def events(self) -> list[Event]:
        """Those of this run so far."""
        with open(self.path, "rb", buffering=0) as file:
            file.seek(_HEADER_BYTES)
            *records, _unfinished = file.read().decode(errors="replace").split(_EVENT_END)
        kinds: dict[str, Any] = {kind.__name__: kind for kind in Event.__subclasses__()}
        return [_parsed(kinds[record.partition(_FIELD_END)[0]], record) for record in records]


@functools.lru_cache(maxsize=1024)  # most runs of a suite send the same events
def _parsed(kind: Any, record: str) -> Any:
    texts = record.split(_FIELD_END)[1:]
    fields = dataclasses.fields(kind)
    return kind(*[_from_text(text, field.type) for text, field in zip(texts, fields, strict=False)])


def _record(event: Event) -> bytes:
    fields = [type(event).__name__, *map(_to_text, vars(event).values())]
    return (_FIELD_END.join(fields) + _EVENT_END).encode(errors="backslashreplace")


def _to_text(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if isinstance(value, bool):
        return str(int(value))
    return str(value).translate(_SEPARATORS_TO_SPACES)


def _from_text(text: str, kind: Any) -> object:
    if kind == tuple[int, ...]:
        return tuple(map(int, text.split()))
    if kind is bool:
        return text != "0"
    return kind(text)
