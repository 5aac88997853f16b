"""Recognises two small CSV files that are equal and plainly sound, so that a folder of them need not be parsed."""

import os
import re
from pathlib import Path

_LARGEST = 1 << 20  # bytes. The reader of tables is as quick on a larger one
_HEADER = re.compile(rb"[\w ,.()/-]+\r?\n")
_FIELD = rb"-?[0-9]{1,15}+(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]{1,2})?+"


def are_equal_plain_tables(actual: Path, expected: Path) -> bool:
    """Whether both have the same bytes: a line of names, and then full rows of finite numbers."""
    if not all(path.suffix == ".csv" and path.is_file() for path in (actual, expected)):
        return False
    with open(actual, "rb", buffering=0) as ours, open(expected, "rb", buffering=0) as theirs:
        if max(os.fstat(file.fileno()).st_size for file in (ours, theirs)) > _LARGEST:
            return False
        content = ours.read()
        header = _HEADER.match(content)
        if not header or content != theirs.read():
            return False
    names = [name.strip() for name in header[0].split(b",")]
    rows = re.compile(rb"(?:%s(?:,%s){%d}\r?\n)++" % (_FIELD, _FIELD, len(names) - 1))
    return len({*names}) == len(names) and bool(rows.fullmatch(content, header.end()))
