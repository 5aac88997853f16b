"""The files in a folder, in the order in which a person would list them."""

import os
import re
from pathlib import Path

from .errors import PastLimit, reading
from .limits import require_items_fit
from .tree import MAX_DEPTH


def natural_order(name: object) -> list[tuple[str, int, str]]:
    """A key to sort by, which puts frame_2 before frame_10."""
    return [(text, int(digits or -1), digits) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", str(name))]


def files_under(folder: Path) -> set[str]:
    """Return every file at any depth, as its path from `folder`. Links are followed, but not in a circle."""
    files, entries = set(), 0

    def add(prefix: str, above: list[os.stat_result]) -> None:
        nonlocal entries
        if len(above) > MAX_DEPTH + 1:
            raise PastLimit(f"its folders are nested more than {MAX_DEPTH} deep, the limit")
        for entry in list(os.scandir(os.path.join(folder, prefix))):
            entries += 1
            require_items_fit(entries, "files and folders")
            if not entry.is_dir():
                files.add(prefix + entry.name)
            elif not any(os.path.samestat(entry.stat(), parent) for parent in above):
                add(f"{prefix}{entry.name}/", [*above, entry.stat()])

    with reading(folder, (ValueError,)):
        add("", [folder.stat()])
    return files
