"""Adds one process's tests to a recording. Writers share no file but blobs, so any number may run at once."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..model.results import TargetRuns
from ..model.targets import TargetId
from .schema import Json, SessionEntry, TestEntry, run_to_json
from .store import FORMAT, MARKER, VERSION, RecordingError, Store, digest, file_parts, test_key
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
        self.store.write_json(f"sessions/{self._id}.json", self._session.to_json())

    def encode_targets(self, results: Sequence[TargetRuns]) -> list[tuple[TargetId, list[Json]]]:
        """Store outputs as soon as they exist: the test may change them, and a command's files will go."""
        encoded = []
        for result in results:
            try:
                runs = [run_to_json(run, lambda output: encode(output, self.store)) for run in result.runs]
            except Unrecordable as error:
                raise RecordingError(
                    f"the output of {result.target.label} cannot be recorded: it holds {error}. Return arrays, "
                    "tables, numbers and text, in dicts, tuples, lists or dataclasses."
                ) from None
            encoded.append((result.target, runs))
        return encoded

    def add_test(self, test: TestEntry) -> None:
        try:
            self.store.write_json(f"tests/{self._id}/{test_key(test.id)}.json", test.to_json())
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
            self.store.write_json(f"sessions/{self._id}.json", self._session.to_json())
