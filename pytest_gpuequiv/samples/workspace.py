"""Where one tree is built for one arch: a private copy of its sources, and the builds kept from earlier runs.

tree/         the copy, made anew each time, always at this path, since programs remember it
kept/SAMPLE/  a good build's folders, as they were before any run
logs/SAMPLE/  whole logs
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..cache import cache_key
from .discovery import Sample
from .sources import Sources

Programs = dict[Path, bool]  # what a build gave, and whether each is known to hold kernels


class Place:
    """One sample's folders in one workspace. `workspace` makes it, and it is good until that block ends.

    `source` is the copy of the sample and `out` is CMake's build folder. That is as deep as cuda-samples' own,
    since its programs search upwards for their data. `digest` stands for all that the sample is made from.
    """

    def __init__(self, root: Path, sources: Sources, sample: Sample, digest: str) -> None:
        self.digest = digest
        top, relative = root / "tree" / "top", sample.folder.relative_to(sources.top)
        self.source = top / relative
        self.out = top / f".build-{cache_key(sample.folder)}" / relative
        if not relative.parts:  # the sample is the whole tree
            self.out = root / "tree" / "build"
        name = f"{sample.name[:80]}-{cache_key(sample.folder)}"
        self.logs, self.kept = root / "logs" / name, root / "kept" / name
        self._others = {top / path.relative_to(sources.top) for path in sources.nested(sample.folder)}

    def files(self) -> dict[Path, tuple[int, int, int]]:
        """Each file with a stamp that any write changes. CMake's compiler checks and hidden folders are left out."""
        found = {}
        for top in (self.source, self.out):
            for root, folders, names in os.walk(top):
                folders[:] = [name for name in folders if self._holds_products(Path(root, name))]
                for path in filter(Path.is_file, (Path(root, name) for name in names)):
                    status = path.stat()
                    found[path] = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        return found

    def _holds_products(self, folder: Path) -> bool:
        if folder.parent.name == "CMakeFiles":
            return folder.suffix == ".dir"
        return not folder.name.startswith(".") and folder not in self._others

    def programs_in(self, details: Any) -> Programs:
        """The programs of what `keep` returned, unless a kept file has changed since."""
        with suppress(OSError, LookupError, TypeError, AttributeError):
            if details["files"] == self._kept_files():
                return {Path(path): has_kernels for path, has_kernels in details["programs"].items()}
        return {}

    def _kept_files(self) -> dict[str, list[int]]:
        files = {path: path.lstat() for path in self.kept.glob("*/**/*") if not path.is_dir()}
        return {str(path): [status.st_size, status.st_mtime_ns] for path, status in files.items()}

    def keep(self, programs: Programs) -> dict[str, Any]:
        """Copy the built sample into the cache, and return the details to publish with it."""

        def unwanted(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if name == "CMakeFiles" or Path(folder, name) in self._others]

        for name, folder in (("source", self.source), ("out", self.out)):
            shutil.copytree(folder, self.kept / name, symlinks=True, ignore=unwanted)
        named = {str(path): has_kernels for path, has_kernels in programs.items()}
        return {"programs": named, "files": self._kept_files()}

    def restore(self, beside: Path) -> None:
        """Undo what earlier runs wrote, and link the sample's files into the program's folder, `beside`."""
        for name, folder in (("source", self.source), ("out", self.out)):
            self._clear(folder)
            shutil.copytree(self.kept / name, folder, symlinks=True, dirs_exist_ok=True)
        _link_missing(self.source, beside)

    def _clear(self, folder: Path) -> None:
        """Empty a folder, but for the other samples inside it."""
        for path in list(folder.glob("*")):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            elif not any(other.is_relative_to(path) for other in self._others):
                shutil.rmtree(path)
            elif path not in self._others:
                self._clear(path)


def _link_missing(source: Path, folder: Path) -> None:
    for path in source.iterdir():
        link = folder / path.name
        if not os.path.lexists(link):
            link.symlink_to(path)
        elif path.is_dir() and link.is_dir() and not link.is_symlink() and link != path:
            _link_missing(path, link)


@contextmanager
def workspace(root: Path, sources: Sources, samples: list[Sample]) -> Iterator[dict[Sample, Place]]:
    """The caller holds a lock on `root`."""
    shutil.rmtree(root / "tree", ignore_errors=True)
    try:
        digests = sources.copy_to(root / "tree" / "top")
        places = {sample: Place(root, sources, sample, digests[sample.folder]) for sample in samples}
        for place in places.values():
            shutil.rmtree(place.logs, ignore_errors=True)
            place.logs.mkdir(parents=True)
            place.out.mkdir(parents=True)
        yield places
    finally:
        shutil.rmtree(root / "tree", ignore_errors=True)
