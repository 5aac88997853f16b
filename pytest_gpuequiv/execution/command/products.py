"""Notices a program that a build in a shared tree left as it was, though it was asked for another arch."""

from collections.abc import Sequence
from pathlib import Path

from ...cache import CacheEntry, cache_key
from .staging import stamp


class Products:
    """The files that a command names, watched across one build. Each product has a note in `folder`."""

    def __init__(self, paths: Sequence[Path], folder: Path) -> None:
        self._folder = folder
        self._before = {path: stamp(path) if path.is_file() else None for path in paths}

    def left_stale(self, request: list[str]) -> str:
        """Why the build just made for `request`, its arguments that name the target, cannot be trusted."""
        if not request:
            return ""
        present = [path for path in self._before if path.is_file()]
        rebuilt = [path for path in present if stamp(path) != self._before[path]]
        made_for = {} if rebuilt else {path: self._note(path).read() for path in present}
        if request in made_for.values():
            return ""
        for path, earlier in made_for.items():
            if earlier:
                return (
                    f"the build did not touch {path}, which was built with {' '.join(earlier)!r}. Tools such "
                    "as make do not notice a changed variable: build into ${build}, or use make -B."
                )
        for path in rebuilt or filter(_has_device_code, present):
            self._note(path).publish(request)
        return ""

    def _note(self, path: Path) -> CacheEntry:
        """Holds the request that the file was built for, until the file changes."""
        return CacheEntry(self._folder / f"built-for-{cache_key(path)}", cache_key(stamp(path)))


def _has_device_code(path: Path) -> bool:
    from ...hardware.binaries import read_binary

    try:
        return bool(read_binary(path).units)
    except (OSError, ValueError):
        return False
