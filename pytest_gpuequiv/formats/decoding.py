"""Reads the text of a log, a table or a document, however the file was compressed, encoded or ended."""

import codecs
import io
import json
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from .colour import without_colour
from .errors import PastLimit, reading
from .limits import require_size

Text = bytes | bytearray  # UTF-8, with "\n" for every line end

LINE_LIMIT = 16 << 20  # bytes. pyarrow needs a whole row in one of its blocks
_CHUNK = 1 << 18  # characters decoded at a time, few enough to stay in the processor's cache
_BLANK = 4096  # bytes: no file that a program left empty has more space and line ends
_COMPRESSION = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<bz2>BZh\d1AY&SY)|(?P<xz>\xfd7zXZ\0)"
)
_WITH_BYTE_ORDER_MARK = ("utf-8-sig", "utf-16", "utf-32")
# Control characters, but for those that logs hold, such as bell and escape.
_CONTROL = re.compile(rb"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_MOST_FOREIGN = 0.1  # the share of bytes that are not UTF-8: accents in an old encoding, and not raw floats


class BadLineError(ValueError):
    """Something is wrong at a line of the file."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line:,} {problem}")


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file, through the decompressor that its first bytes call for."""
    damage = EOFError, OSError, lzma.LZMAError
    with path.open("rb") as file, reading(path, damage, ": the compressed data is damaged or cut short"):
        compression = _COMPRESSION.match(file.peek())
        if compression is None:
            yield file
        elif compression.lastgroup == "xz":  # pyarrow lacks it
            with lzma.open(file) as stream:
                yield stream
        else:
            import pyarrow as pa  # a slow import

            yield pa.CompressedInputStream(file, compression.lastgroup)


def read_start(path: Path, size: int) -> bytes:
    with open_bytes(path) as stream:
        return bytes(stream.read(size))


def same_bytes(first: Path, second: Path) -> bool:
    """Unlike `filecmp.cmp`, it remembers no answer, which a file that is soon written again would outdate."""
    if first.stat().st_size != second.stat().st_size:
        return False
    with first.open("rb") as ours, second.open("rb") as theirs:
        while block := ours.read(_CHUNK):
            if block != theirs.read(_CHUNK):
                return False
    return True


def is_blank_file(path: Path) -> bool:
    start = read_start(path, _BLANK)
    return len(start) < _BLANK and not start.decode(json.detect_encoding(start), "replace").strip()


def looks_like_text(start: bytes) -> bool:
    encoding = json.detect_encoding(start)
    if encoding in ("utf-16", "utf-32"):  # by a byte order mark
        start = start.decode(encoding, "ignore").encode("ascii", "ignore") or b"\0"
    foreign = start.decode(errors="replace").count("\ufffd")
    return not _CONTROL.search(start) and foreign <= _MOST_FOREIGN * len(start)


def read_text(path: Path, encoding: str | None = None, skip: int = 0, *, strict: bool) -> bytearray:
    """Return a file's whole text, without colour codes.

    Args:
        path: the file.
        encoding: for text that is not UTF-8, UTF-16 or UTF-32. A byte order mark overrides it.
        skip: how many lines at the top to leave blank. Line numbers stay true.
        strict: refuse a byte that the encoding lacks. Otherwise it is kept as it is.
    """
    detected = json.detect_encoding(read_start(path, 4))  # the standard library's test for UTF-8, 16 and 32
    if encoding is None or detected in _WITH_BYTE_ORDER_MARK:
        encoding = detected
    stored = path.stat().st_size
    with open_bytes(path) as stream:
        file = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        try:
            text = bytearray(b"\n" * sum(1 for _ in islice(file, skip)))
            while chunk := file.read(_CHUNK):
                text += chunk.encode(errors="strict" if strict else "surrogateescape")
                require_size(len(text), stored)
        except UnicodeEncodeError as error:
            line = text.count(b"\n") + chunk.count("\n", 0, error.start) + 1
            byte = ord(chunk[error.start]) & 0xFF  # which "surrogateescape" kept
            name = encoding.upper().removesuffix("-SIG")
            problem = f'is not {name} (byte {byte:#x}): name its encoding, as in encoding="cp1252"'
            raise BadLineError(line, problem) from None
        except UnicodeError as error:
            raise ValueError(f"it is not {encoding} text, or is cut short ({error}): set encoding=") from None
    if text.startswith(codecs.BOM_UTF8):  # a second one, from converting a file that had one
        del text[: len(codecs.BOM_UTF8)]
    if b"\x1b" in text:
        return bytearray(without_colour(text.decode("latin-1")), "latin-1")
    return text


def require_short_lines(text: Text) -> None:
    start = 0
    while len(text) - start > LINE_LIMIT:
        last_end = text.rfind(b"\n", start, start + LINE_LIMIT)
        if last_end < 0:
            line = text.count(b"\n", 0, start) + 1
            raise PastLimit(f"line {line:,} is longer than {LINE_LIMIT >> 20} MiB, the limit")
        start = last_end + 1


def blank_lines(text: Text, patterns: list[re.Pattern[str]]) -> Text:
    """Return the text with each matching line left blank, so that line numbers stay true."""
    if not patterns:
        return text
    kept, start = bytearray(), 0
    while start < len(text):
        stop = text.find(b"\n", start + _CHUNK) + 1 or len(text)
        lines = text[start:stop].decode(errors="surrogateescape").split("\n")
        for pattern in patterns:
            lines = ["" if pattern.search(line) else line for line in lines]
        kept += "\n".join(lines).encode(errors="surrogateescape")
        start = stop
    return kept
