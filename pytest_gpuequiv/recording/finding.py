"""Finds the recordings in a folder. It needs only the standard library, since every comparison of folders asks."""

import os
from collections.abc import Iterator
from pathlib import Path

MARKER = "gpuequiv-recording.json"
_SEARCH_DEPTH = 3  # folders below a path in which to look for recordings


def recordings_under(folder: Path, depth: int = _SEARCH_DEPTH) -> Iterator[Path]:
    # One that lost its marker must be reported, not passed over.
    if (folder / MARKER).exists() or ((folder / "sessions").is_dir() and (folder / "tests").is_dir()):
        yield folder
    elif depth:
        others = (Path(entry) for entry in os.scandir(folder) if not entry.is_file(follow_symlinks=False))
        for child in sorted(filter(Path.is_dir, others)):
            yield from recordings_under(child, depth - 1)
