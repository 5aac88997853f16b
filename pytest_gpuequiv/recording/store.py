"""The files of a recording: written whole or not at all, and read only from inside its folder."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ..cache import publishing
from .finding import MARKER

FORMAT = "gpuequiv-recording"
VERSION = 1

Parts = Iterable[bytes | memoryview]


class RecordingError(ValueError):
    """A recording cannot be written, or is not whole."""


def test_key(test_id: str) -> str:
    """A file name for a test, whatever characters its id has."""
    return hashlib.sha256(test_id.encode(errors="surrogatepass")).hexdigest()[:32]


def file_parts(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            yield block


def digest(parts: Parts) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


class Store:
    """The folder of one recording."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._sound: set[str] = set()  # blobs known to match their names

    def write(self, name: str, parts: Parts) -> None:
        try:
            with publishing(self.root / name) as draft, open(draft, "wb") as file:
                file.writelines(parts)
        except OSError as error:
            raise RecordingError(f"cannot record into {self.root}: {error.strerror or error}") from error

    def write_json(self, name: str, data: Any) -> None:
        text = json.dumps(data, allow_nan=False, separators=(",", ":"), default=msgspec.structs.asdict)
        self.write(name, [text.encode()])

    def tests_of(self, session: str) -> list[Path]:
        """The test files that one session has written."""
        return sorted((self.root / "tests" / session).glob("[0-9a-f]*.json"))

    def add_blob(self, parts: Callable[[], Parts], suffix: str) -> str:
        """Store content under its digest, unless it is there already."""
        name = digest(parts()) + suffix
        if not self._is_sound(name):
            self.write(f"blobs/{name}", parts())
            self._sound.add(name)
        return name

    def _is_sound(self, name: str) -> bool:
        path = self.root / "blobs" / name
        if name not in self._sound and path.is_file() and digest(file_parts(path)) == name[:64]:
            self._sound.add(name)
        return name in self._sound

    def corrupt(self, problem: str) -> RecordingError:
        return RecordingError(f"the recording {self.root} is corrupt: {problem}. Record it again.")

    def path(self, name: str) -> Path:
        path = self.root / name
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.root)):
            raise self.corrupt(f"{name} leads out of its folder")
        if not path.is_file():
            raise self.corrupt(f"{name} is missing")
        return path

    def blob(self, name: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}(\.\w+){0,2}", name, re.ASCII):
            raise self.corrupt(f"{name!r} is not the name of a blob")
        path = self.path(f"blobs/{name}")
        if not self._is_sound(name):
            raise self.corrupt(f"blobs/{name} does not match its checksum")
        return path

    def read_json(self, name: str, checksum: str | None = None) -> dict[str, Any]:
        raw = self.path(name).read_bytes()
        try:
            data = json.loads(raw)
        except (ValueError, RecursionError) as error:
            raise self.corrupt(f"{name} is not JSON ({error})") from None
        if not isinstance(data, dict):
            raise self.corrupt(f"{name} is not a JSON object")
        # A checkout may have added a line ending, which changes no value.
        if checksum and digest([raw.strip()]) != checksum:
            raise self.corrupt(f"{name} does not match its checksum")
        return data

    def check_format(self) -> None:
        marker = self.read_json(MARKER)
        if marker.get("format") != FORMAT or not isinstance(marker.get("version"), int):
            raise self.corrupt(f"{MARKER} does not name the format")
        if marker["version"] != VERSION:
            raise RecordingError(
                f"the recording {self.root} has format version {marker['version']}, and this release reads "
                f"version {VERSION}: upgrade pytest-gpuequiv."
            )
