"""Recognises small CSV files that can be read in only one way, so that a folder of them is quick to compare."""

import os
import re
import stat
from functools import lru_cache
from pathlib import Path

from .decoding import Text

_LARGEST = 1 << 20  # bytes. The reader of tables is as quick on a larger one
_HEADER = re.compile(rb"[\w ,.()/-]+\r?\n")
_FIELD = rb"-?[0-9]{1,15}+(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]{1,2})?+"


def plain_names(content: Text) -> list[str] | None:
    """Return the columns' names, if this is one line of distinct names and then full rows of finite numbers."""
    header = _HEADER.match(content)
    if not header:
        return None
    names = [name.strip() for name in header[0].decode().split(",")]
    if len({*names}) == len(names) and _rows(len(names)).fullmatch(content, header.end()):
        return names
    return None


@lru_cache
def _rows(width: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:%s(?:,%s){%d}\r?\n)++" % (_FIELD, _FIELD, width - 1))


def are_equal_plain_tables(actual: Path, expected: Path) -> bool:
    """Whether both have the same bytes, which are a plain table. It then need not be parsed."""
    content = _small_csv(actual)
    return bool(content and content == _small_csv(expected) and plain_names(content))


def _small_csv(path: Path) -> bytes | None:
    try:
        status = os.stat(path)
    except OSError:  # the reader of tables names the cause
        return None
    if path.suffix != ".csv" or not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST:
        return None
    with open(path, "rb", buffering=0) as file:
        return file.read()
