"""Opens recordings. A test is read when it is asked for, and its arrays are memory-mapped."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..model.results import Run
from ..model.states import Outcome
from ..model.targets import TargetId
from .finding import MARKER, recordings_under
from .schema import RunEntry, SessionEntry, TestEntry
from .store import RecordingError, Store
from .values import Decoder, decode_observations


@contextmanager
def _understood(store: Store, name: str) -> Iterator[None]:
    """Turns a surprise in a file's structure into a plain statement."""
    try:
        yield
    except RecordingError:
        raise
    except (
        msgspec.ValidationError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        raise store.corrupt(f"{name} is not laid out as the format says ({error!r:.200})") from None


@dataclass(frozen=True)
class RecordedTest:
    """A test's entry, as it concerns one device."""

    entry: TestEntry
    device: TargetId
    store: Store

    def modes(self, index: int) -> dict[TargetId, list[RunEntry]]:
        """Each mode's encoded runs of the `index`th call; empty if that did not run on the device."""
        if index >= len(self.entry.calls):
            return {}
        return self.entry.calls[index].modes(self.device)

    def decode(self, data: Any, *, frameworks: bool = False) -> Any:
        with _understood(self.store, f"the entry of {self.entry.id}"):
            return Decoder(self.store, frameworks=frameworks)(data)

    def runs(self, index: int, encoded: list[RunEntry], *, frameworks: bool) -> tuple[Run, ...]:
        """Decode one target's runs of the `index`th call."""
        is_wrapped = self.entry.calls[index].checks == [{"method": "wrap"}]
        decode = decode_observations if is_wrapped else Decoder(self.store, frameworks=frameworks)
        with _understood(self.store, f"the entry of {self.entry.id}"):
            if not encoded:
                raise ValueError("a target has no run")
            return tuple(entry.to_run(decode(entry.output)) for entry in encoded)


class Recording:
    """One folder, open for reading. Where it holds several commits, only the newest counts."""

    def __init__(self, root: Path, name: str) -> None:
        self.name, self.store = name, Store(root)
        self.store.check_format()
        sessions = {
            path.stem: self._read_session(path.stem) for path in (root / "sessions").glob("[0-9a-f]*.json")
        }
        if not sessions:
            raise self.store.corrupt("it lists no session")
        newest_first = sorted(sessions.items(), key=lambda item: item[1].started, reverse=True)
        self.commit, self.limits = newest_first[0][1].commit, newest_first[0][1].limits
        self.outputs = newest_first[0][1].outputs
        self.other_commits = sorted({session.commit for session in sessions.values()} - {self.commit})
        current = {name: session for name, session in newest_first if session.commit == self.commit}
        self._sessions = {
            name: session
            for name, session in current.items()
            if not _was_redone(session, [*current.values()])
        }

    def _read_session(self, name: str) -> SessionEntry:
        data = self.store.read_json(f"sessions/{name}.json")
        with _understood(self.store, f"sessions/{name}.json"):
            session = msgspec.convert(data, SessionEntry)
        if not session.finished:  # so it has listed no test, and has no checksums
            session.tests = {path.stem: "" for path in self.store.tests_of(name)}
        return session

    @property
    def partial(self) -> bool:
        return not all(session.finished for session in self._sessions.values())

    def _sessions_on(self, device: TargetId) -> dict[str, SessionEntry]:
        return {name: session for name, session in self._sessions.items() if device in session.provenance}

    def shards(self, device: TargetId) -> set[str]:
        """Those recorded on a device, each as "2/4"; "" stands for a whole run."""
        return {session.shard for session in self._sessions_on(device).values()}

    def devices(self) -> dict[TargetId, dict[str, str]]:
        """Each recorded device, with its provenance."""
        devices: dict[TargetId, dict[str, str]] = {}
        for session in reversed(self._sessions.values()):
            devices |= session.provenance
        return devices

    def keys(self, device: TargetId) -> set[str]:
        return {key for session in self._sessions_on(device).values() for key in session.tests}

    def test(self, key: str, device: TargetId) -> RecordedTest | None:
        """The newest entry. Of processes that ran at the same time, as under torchrun, a failure wins."""
        holders = [
            (name, session) for name, session in self._sessions_on(device).items() if key in session.tests
        ]
        entries: list[RecordedTest] = []
        for name, session in holders:
            if not entries or (session.finished or 0) > holders[0][1].started:
                file = f"tests/{name}/{key}.json"
                data = self.store.read_json(file, session.tests[key])
                with _understood(self.store, file):
                    entries.append(RecordedTest(msgspec.convert(data, TestEntry), device, self.store))
        return min(entries, key=lambda test: test.entry.outcome != Outcome.FAILED, default=None)


def _was_redone(session: SessionEntry, sessions: Sequence[SessionEntry]) -> bool:
    """A partial session is forgotten once later, complete ones have done all its work again."""
    later = [
        other
        for other in sessions
        if other.finished
        and other.started > session.started
        and other.run != session.run
        and other.shard == session.shard
        and other.provenance.keys() >= session.provenance.keys()
    ]
    if session.finished or not later:
        return False
    return session.tests.keys() <= {key for other in later for key in other.tests}


def open_recordings(paths: Sequence[Path]) -> list[Recording]:
    """Each path is a recording, or a folder of them, as a download of CI artifacts gives."""
    roots: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise RecordingError(f"{path} is not a folder" if path.exists() else f"{path} does not exist")
        found = list(recordings_under(path))
        if not found:
            raise RecordingError(f"{path} holds no recording (no {MARKER}): make one with --gpuequiv-record")
        roots |= {root.resolve(): root for root in found}
    names = [root.name for root in roots]
    if len(set(names)) < len(names):
        common = os.path.commonpath(list(roots))
        names = [os.path.relpath(root, common).replace(os.sep, "-") for root in roots]
    return [Recording(root, name) for root, name in zip(roots.values(), names, strict=True)]
