"""Adds one process's tests to a recording. Writers share no file but blobs, so any number may run at once."""

import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..execution.results import Run, TargetRuns
from .store import FORMAT, MARKER, VERSION, RecordingError, Store, test_key
from .values import Unrecordable, encode


class Writer:
    def __init__(
        self,
        root: Path,
        devices: Sequence[dict[str, Any]],
        commit: str,
        shard: str,
        run: str,
        limits: Mapping[str, Any],
    ) -> None:
        """Each of `devices` has its `arch`, `device` name, label `suffix` and `provenance`.

        `run` is shared by the processes of one xdist run, and empty otherwise. `limits` are the config file's.
        """
        self.store = Store(root)
        self._id = uuid.uuid4().hex[:16]
        self._checksums: dict[str, str] = {}
        self._session = {"started": time.time(), "commit": commit, "shard": shard, "devices": list(devices)}
        self._session |= {"run": run or self._id, "limits": dict(limits)}
        if (root / MARKER).exists():
            self.store.check_format()
        else:
            self.store.write_json(MARKER, {"format": FORMAT, "version": VERSION})
        self.whole = True  # false once a test is known to be absent
        self._write_session(finished=None)

    def _write_session(self, finished: float | None) -> None:
        session = {**self._session, "finished": finished, "tests": self._checksums}
        self.store.write_json(f"sessions/{self._id}.json", session)

    def encode_targets(self, results: Sequence[TargetRuns]) -> list[dict[str, Any]]:
        """Store outputs as soon as they exist: the test may change them, and a command's files will go."""
        encoded = []
        for result in results:
            try:
                runs = [self._encode_run(run) for run in result.runs]
            except Unrecordable as error:
                raise RecordingError(
                    f"the output of {result.label} cannot be recorded: it holds {error}. Return arrays, tables, "
                    "numbers and text, in dicts, tuples, lists or dataclasses."
                ) from None
            names = {
                "arch": result.arch,
                "mode": result.mode,
                "device": result.device,
                "suffix": result.suffix,
            }
            encoded.append({**names, "runs": runs})
        return encoded

    def _encode_run(self, run: Run) -> dict[str, Any]:
        plain = {name: value for name, value in vars(run).items() if name != "folder"}
        return plain | {
            "output": encode(run.output, self.store),
            "evidence": run.evidence and run.evidence.to_dict(),
        }

    def add_test(self, test_id: str, outcome: str, message: str, calls: list[dict[str, Any]]) -> None:
        key, entry = (
            test_key(test_id),
            {"id": test_id, "outcome": outcome, "message": message, "calls": calls},
        )
        try:
            self._checksums[key] = self.store.write_json(f"tests/{self._id}/{key}.json", entry)
        except RecordingError:
            self.whole = False
            raise

    def finish(self) -> None:
        """Mark the session as complete. Without this, readers call it partial."""
        if self.whole:
            self._write_session(finished=time.time())
