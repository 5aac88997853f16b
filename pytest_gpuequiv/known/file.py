"""Reads and rewrites the file of known failures.

It is TOML with one failure on each line, so that lines can be sorted, deleted and merged one by one:

    "tests/test_norm.py::test_layer"."sm90/as-a100"."differs: assert_close(y, ref)" = { "rel L2" = 0.0028 }
"""

import fcntl
import json
import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..cache import publishing
from ..model.failures import FailureRecord
from ..report.text import one_line, shorten

Key = tuple[str, str, str]

_HEADER = (
    "# Accepted failures: test, target and kind, then the size. pytest --gpuequiv-accept rewrites this file."
)
_FORM = 'write each failure on one line, as "test"."target"."kind" = { "figure" = 0.1 }'
_LARGEST = 64 << 20  # bytes


@dataclass
class KnownLine:
    """One failure in the file, with what people wrote about it."""

    record: FailureRecord
    above: list[str] = field(default_factory=list)  # comments
    beside: str = ""


@dataclass
class KnownFile:
    """The whole file. Comments that are not above a failure are kept at its top."""

    header: list[str] = field(default_factory=list)
    lines: dict[Key, KnownLine] = field(default_factory=dict)

    def text(self) -> str:
        body = []
        for _, line in sorted(self.lines.items()):
            body += [*line.above, f"{_written(line.record)}  {line.beside}".rstrip()]
        return "\n".join([*(self.header or [_HEADER]), "", *body]).rstrip() + "\n"


def read_known(path: Path) -> KnownFile:
    """Raises ValueError, which names the line, if the file is not of our form."""
    try:
        if path.stat().st_size > _LARGEST:
            raise ValueError(f"{path} is over {_LARGEST >> 20} MiB, so it is no file of known failures")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8, as TOML must be: save it so ({error})") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    file, comments = KnownFile(), []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = raw.strip()
        if line.startswith("#"):
            comments.append(line)
            continue
        if not line:
            file.header += comments
        else:
            try:
                _add(file, KnownLine(_parsed(line), comments, _comment_in(line)))
            except ValueError as error:
                shown = shorten(one_line(line), 200)
                raise ValueError(f"{path}, line {number}: {error}. It reads: {shown}") from None
        comments = []
    return file


def _add(file: KnownFile, line: KnownLine) -> None:
    """A merge may leave one failure twice."""
    first = file.lines.setdefault(line.record.key, line)
    if first.record != line.record:
        raise ValueError("an earlier line has this failure at another size: delete one of the two")
    if first is not line:
        first.above += [
            comment for comment in (*line.above, line.beside) if comment not in ("", *first.above)
        ]


def _parsed(line: str) -> FailureRecord:
    try:
        table: Any = tomllib.loads(line)
    except (tomllib.TOMLDecodeError, RecursionError):
        raise ValueError(f"it is not TOML: {_FORM}") from None
    key: list[str] = []
    while len(key) < 3 and isinstance(table, dict) and len(table) == 1:
        ((name, table),) = table.items()
        key.append(name)
    if len(key) < 3 or not isinstance(table, dict) or line.startswith("["):
        raise ValueError(_FORM)
    count, modes = table.pop("count", 1), table.pop("modes", "")
    if type(count) is not int or count < 1:
        raise ValueError(f"count={count!r}: it must be a whole number, 1 or more")
    if not isinstance(modes, str):
        raise ValueError(f'modes={modes!r}: it must be text, such as "bounds,races"')
    for name, figure in table.items():
        if type(figure) not in (int, float) or not figure >= 0:
            raise ValueError(f"{name}={figure!r}: it must be a number, 0 or more")
    test, target, kind = key
    return FailureRecord(test, target, kind, table, count, tuple(filter(None, modes.split(","))))


def _comment_in(line: str) -> str:
    """A "#" starts the comment if what comes before it is whole."""
    for place in (index for index, character in enumerate(line) if character == "#"):
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(line[:place])
            return line[place:]
    return ""


def _written(record: FailureRecord) -> str:
    values = [f"{_quoted(name)} = {_number(figure)}" for name, figure in sorted(record.figures.items())]
    if record.count > 1:
        values.append(f"count = {record.count}")
    if record.modes:
        values.append(f"modes = {_quoted(','.join(record.modes))}")
    table = f"{{ {', '.join(values)} }}" if values else "{}"
    return f"{'.'.join(map(_quoted, record.key))} = {table}"


def _quoted(text: str) -> str:
    return json.dumps(one_line(text), ensure_ascii=False)  # with no control character, that is TOML too


def _number(figure: float) -> str:
    """Whole numbers are exact, and the rest have three digits. Just below 1, so has the distance from 1."""
    if figure < 1e15 and figure == math.floor(figure):
        return str(int(figure))
    if 0.9 < figure < 1:
        return f"{1 - float(f'{1 - figure:.3g}'):.15g}"
    return f"{figure:.3g}"


def update_known(path: Path, changes: Mapping[Key, FailureRecord | None]) -> None:
    """Put in each failure of `changes`, or with None take it out. Every other line stays.

    The file is read again under a lock, since another shard may have changed it.
    """
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    with _locked(path.parent):
        file = read_known(path) if path.exists() else KnownFile()
        for key, record in changes.items():
            if record is None:
                file.lines.pop(key, None)
            else:
                file.lines.setdefault(key, KnownLine(record)).record = record
        with publishing(path) as draft:
            draft.write_text(file.text(), encoding="utf-8")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder, since the file itself is replaced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
