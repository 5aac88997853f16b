"""Adds one process's tests to a recording. Writers share no file but blobs, so any number may run at once."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ..model.results import TargetRuns
from ..redaction import learn_secrets, redact
from .finding import MARKER
from .schema import RunEntry, SessionEntry, TargetEntry, TestEntry
from .store import FORMAT, VERSION, RecordingError, Store, digest, file_parts, test_key
from .values import Unrecordable, encode


class Writer:
    """Records for as long as its session lasts. Until `finish`, readers call the recording partial."""

    def __init__(self, root: Path, session: SessionEntry) -> None:
        self.store = Store(root)
        self.whole = True  # false once a test is known to be absent
        self._id = uuid.uuid4().hex[:16]
        self._session = replace(session, run=session.run or self._id)
        if (root / MARKER).exists():
            self.store.check_format()
        else:
            self.store.write_json(MARKER, {"format": FORMAT, "version": VERSION})
        self.store.write_json(f"sessions/{self._id}.json", self._session)

    def encode_targets(self, results: Sequence[TargetRuns]) -> list[TargetEntry]:
        """Store outputs as soon as they exist: the test may change them, and a command's files will go."""
        learn_secrets()  # a fixture may have set one
        encoded = []
        for result in results:
            try:
                runs = [RunEntry.of(run, encode(run.output, self.store)) for run in result.runs]
            except Unrecordable as error:
                raise RecordingError(
                    f"the output of {result.target.label} cannot be recorded: it holds {error}. Return arrays, "
                    "tables, numbers and text, in dicts, tuples, lists or dataclasses."
                ) from None
            target = result.target
            encoded.append(TargetEntry.on(target, mode=target.mode, stand_in=target.stand_in, runs=runs))
        return encoded

    def add_test(self, test: TestEntry) -> None:
        """The file's name comes from the test's real id, so a later run finds it whatever is hidden."""
        shown = replace(
            test,
            id=redact(test.id),
            message=redact(test.message),
            unrecorded=redact(test.unrecorded),
            calls=[replace(call, name=redact(call.name)) for call in test.calls],
        )
        try:
            self.store.write_json(f"tests/{self._id}/{test_key(test.id)}.json", shown)
        except RecordingError:
            self.whole = False
            raise

    def finish(self) -> None:
        """Mark the session as complete. Its tests are taken from the folder, as a forked child may add some."""
        if self.whole:
            self._session.tests = {
                path.stem: digest(file_parts(path)) for path in self.store.tests_of(self._id)
            }
            self._session.finished = time.time()
            self.store.write_json(f"sessions/{self._id}.json", self._session)
