"""Which paths the targets of a wrapped suite share, and which belong to one process or to a cache."""

import os
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_MOST_SEARCHED = 5000  # entries of the project, the shallowest first


class SharedPaths:
    """`private` are files and folders in which no target can get in another's way."""

    def __init__(self, root: Path, private: Iterable[str]) -> None:
        self.root = str(root)
        self.private = set(filter(None, private))
        self._ignored = ("/proc/", "/sys/", os.path.join(tempfile.gettempdir(), "pytest-of-"))

    def add_caches(self) -> None:
        """Count as private the folders that variables such as TRITON_CACHE_DIR name now."""
        for name in os.environ:
            if "CACHE" in name and os.path.isabs(os.environ[name]):
                folder = absolute(os.environ[name])
                if folder not in self.private and not Path(self.root).is_relative_to(folder):
                    self.private.add(folder)

    def __contains__(self, path: str) -> bool:
        """Whether another target may write this path too, and it is not part of a compiler's cache."""
        if self.is_private(path):
            return False
        return path.startswith(self.root + os.sep) or not any(map(is_cache, Path(path).parent.parts))

    def is_private(self, path: str) -> bool:
        if not path or path.startswith(self._ignored):
            return True
        is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
        if is_device or "/__pycache__" in path or "/.hypothesis" in path:
            return True
        return not self.private.isdisjoint([path, *map(str, Path(path).parents)])

    def entries(self) -> Iterator[os.DirEntry[str]]:
        """The project's files and folders, without its caches and virtual environments."""
        folders, count = deque([self.root]), 0
        while folders:
            with suppress(OSError), os.scandir(folders.popleft()) as entries:
                for entry in entries:
                    count += 1
                    if count > _MOST_SEARCHED:
                        return
                    if entry.is_dir(follow_symlinks=False):
                        if is_cache(entry.name) or os.path.exists(os.path.join(entry, "pyvenv.cfg")):
                            continue
                        folders.append(entry.path)
                    yield entry


def is_cache(folder: str) -> bool:
    return folder.startswith((".", "torchinductor")) or "cache" in folder


def absolute(path: Any) -> str:
    """Empty for a file descriptor, and if the working directory is gone."""
    try:
        return os.path.abspath(os.fsdecode(path))
    except (TypeError, OSError):
        return ""
