"""Finds the tables in a text: rows under a heading that names their columns, as in a LAMMPS dump or log."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from ..arrays import Array
from ..decoding import Text
from ..tables.delimited import read_delimited
from ..tables.options import WHITESPACE, ReadOptions, repeated

_NUMBER = re.compile(rb"[-+]?(?:\.?[0-9][-+.0-9eEdD]*+|(?i:nan|inf(?:inity)?))|NA")
_NEXT_LINE = re.compile(rb"\s*+([^\n]*)")
_RULE = re.compile(rb"\s*+[-=#_ \t]++\n")  # between a heading and its rows


class TextBlock(NamedTuple):
    line: int  # of the heading
    names: list[str]
    rows: memoryview
    start: int  # the offset of the rows in the text

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        options = ReadOptions.of(
            separator=WHITESPACE, decimal=".", header=False, names=self.names, columns=columns
        )
        return read_delimited(bytearray(self.rows), options)

    def reordered(self, order: Array) -> bytes:
        """The same rows, in this order. Blank lines go last, so that the length stays the same."""
        rows = bytes(self.rows).splitlines(keepends=True)
        filled = [row for row in rows if not row.isspace()]
        return b"".join([*(filled[index] for index in order.tolist()), *filter(bytes.isspace, rows)])


def split_blocks(content: Text, wanted: Collection[str]) -> tuple[list[TextBlock], Text]:
    """The blocks that have any of these columns, and the text with their rows left blank.

    A heading's last words name the columns. The rows end where a line has other fields than the first.
    """
    if not wanted:
        return [], content
    content = bytes(content)
    words = b"|".join(re.escape(name.encode(errors="surrogateescape")) for name in wanted)
    mention = re.compile(rb"(?:%s)(?!\S)" % words)
    blocks, rest, position, kept, line = [], [], 0, 0, 1
    while match := mention.search(content, position):
        start = content.rfind(b"\n", 0, match.start()) + 1
        position = content.index(b"\n", match.end()) + 1
        heading = content[start:position]
        rule = _RULE.match(content, position)
        first = rule.end() if rule else position
        row = _NEXT_LINE.match(content, first)
        assert row
        fields = row[1].split()
        names = _names(heading, fields)
        if not set(names) & set(wanted):
            continue
        position = _end_of_rows(content, first, fields)
        line += content.count(b"\n", kept, first)
        blocks.append(
            TextBlock(
                line - content.count(b"\n", start, first), names, memoryview(content)[first:position], first
            )
        )
        height = content.count(b"\n", first, position)
        rest += [content[kept:first], b"\n" * height]
        kept, line = position, line + height
    return blocks, b"".join([*rest, content[kept:]])


def _names(heading: bytes, fields: list[bytes]) -> list[str]:
    """Empty if the line is no heading for a row with these fields."""
    words = heading.strip().lstrip(b"#").split()[-len(fields) :]
    if len(words) != len(fields) or not any(map(_NUMBER.fullmatch, fields)) or fields[0].startswith(b"#"):
        return []
    names = [word.decode(errors="replace") for word in words]
    if any(map(_NUMBER.fullmatch, words)) or repeated(names):
        return []
    return names


def _end_of_rows(content: bytes, start: int, fields: list[bytes]) -> int:
    shapes = [b"(?:%s)" % _NUMBER.pattern if _NUMBER.fullmatch(field) else rb"\S++" for field in fields]
    rows = re.compile(rb"(?:\s*+(?!#)%s[ \t]*+\n)*+" % rb"[ \t]++".join(shapes)).match(content, start)
    assert rows
    return rows.end()
