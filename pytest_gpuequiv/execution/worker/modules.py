"""Notices that a warm worker holds a module which is no longer the one that the test would import."""

import importlib.util
import os
import sys
import sysconfig
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import NamedTuple

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Stamp(NamedTuple):
    """Changes whenever a file is written."""

    inode: int
    size: int
    modified: int


class ModuleFile(NamedTuple):
    """The file that a module came from, as it was then."""

    file: str
    stamp: Stamp | None


def stamp_of(file: str) -> Stamp | None:
    with suppress(OSError):
        status = os.stat(file)
        return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)
    return None


class ImportLog:
    """The worker's side: which of the user's modules it has imported. Installed packages do not change."""

    def __init__(self) -> None:
        self._seen = set(sys.modules)

    def new_sources(self) -> dict[str, ModuleFile]:
        if len(sys.modules) == len(self._seen):
            return {}
        sources = {}
        for name in sys.modules.keys() - self._seen:
            file = _file_of(name)
            if os.path.isabs(file) and not file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file:
                sources[name] = ModuleFile(file, stamp_of(file))
        self._seen = set(sys.modules)
        return sources


def _file_of(name: str) -> str:
    return str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or "")


class WorkerModules:
    """The parent's side: the user's modules that one worker holds."""

    def __init__(self) -> None:
        self._sources: dict[str, ModuleFile] = {}
        self._files_here: dict[str, str] = {}  # what each name meant in this process, when the worker took it
        self._path: list[str] = []

    def add(self, sources: dict[str, ModuleFile], path: list[str]) -> None:
        self._sources |= sources
        self._files_here |= {name: _file_of(name) for name in sources}
        self._path = path

    def are_stale(self, path: list[str]) -> bool:
        """Whether one has been rewritten, or would now be imported from elsewhere."""
        for name, source in self._sources.items():
            if stamp_of(source.file) != source.stamp:
                with suppress(OSError):  # Python would trust it, if the size and the second are the same
                    os.unlink(importlib.util.cache_from_source(source.file))
                return True
            if _file_of(name) not in ("", source.file, self._files_here[name]):
                return True
            if path != self._path and "." not in name and _origin(name, path) != _origin(name, self._path):
                return True
        return False


def _origin(name: str, path: list[str]) -> str | None:
    spec = PathFinder.find_spec(name, path)
    return spec.origin if spec else None
