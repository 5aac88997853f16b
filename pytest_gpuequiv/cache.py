"""What is kept between sessions, and how a file is published whole or not at all.

Several processes, on several machines, may share the cache. This module needs only the standard library.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def cache_folder(fallback: Path) -> Path:
    """The user's cache folder, or `fallback` if that is not writable."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(base, "gpuequiv").absolute()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else fallback


def cache_key(*ingredients: object) -> str:
    """A short digest for a file's name. Each ingredient's `repr` must be the same in every process."""
    import hashlib  # a slow import, which most workers do not need

    return hashlib.sha256(ascii(ingredients).encode()).hexdigest()[:24]


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Give a draft to write, which takes the place of `path` in one step unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(16).hex()}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class CacheEntry:
    """A folder of build products, which is good for as long as `key` stays the same.

    Programs remember where they were built, so the folder is filled in place. A record of its key is published
    last, and without that record the folder counts as empty. The caller holds a lock while it fills the folder.
    """

    folder: Path
    key: str

    def read(self) -> Any:
        """The details that were published under this key, or None."""
        with suppress(OSError, ValueError, TypeError):
            key, details = json.loads((self.folder / "entry.json").read_bytes())
            if key == self.key:
                return details
        return None

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def publish(self, details: object = True) -> None:
        with publishing(self.folder / "entry.json") as draft:
            draft.write_text(json.dumps([self.key, details]))
