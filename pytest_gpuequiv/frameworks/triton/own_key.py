"""Keeps Triton's digest of its own files between processes. Each target would otherwise read 400 MB for it."""

import functools
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...cache import cache_folder, cache_key, publishing

_TICK = 2  # seconds: on a coarse clock, a file could change twice within this and keep its times


def install() -> None:
    module = sys.modules["triton.runtime.cache"]
    if hasattr(module, "triton_key"):  # older releases have it elsewhere
        package = Path(str(module.__file__)).parents[1]
        folder = cache_folder(fallback=Path(os.devnull)) / "triton-keys"
        vars(module)["triton_key"] = functools.cache(
            functools.partial(kept, module.triton_key, package, folder)
        )


def kept(digest: Callable[[], str], package: Path, folder: Path) -> str:
    """What `digest` gives. It is kept in `folder` for as long as no file of the package's code is touched."""
    settled, files = time.time() - _TICK, _code_of(package)
    stamps = [(path, at.st_ino, at.st_size, at.st_mtime_ns, at.st_ctime_ns) for path, at in files.items()]
    file = folder / cache_key(stamps)
    with suppress(OSError):
        return file.read_text()
    key = digest()
    if all(at.st_ctime < settled for at in _code_of(package).values()):
        with suppress(OSError), publishing(file) as draft:
            draft.write_text(key)
    return key


def _code_of(package: Path) -> dict[str, os.stat_result]:
    found = {}
    for folder, _, names in os.walk(package, followlinks=True):
        for name in names:
            if name.endswith((".py", ".so")):
                with suppress(OSError):  # a broken link
                    found[os.path.join(folder, name)] = os.stat(os.path.join(folder, name))
    return found
