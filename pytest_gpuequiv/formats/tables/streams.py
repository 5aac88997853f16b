"""A file's text as UTF-8 blocks of whole lines, however it was compressed, encoded or ended."""

import codecs
import lzma
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

LINE_LIMIT = 1 << 24  # bytes in one row
FIRST_BLOCK = 1 << 18  # small: the layout is worked out from it in Python
BLOCK = 1 << 21

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_BZIP2 = re.compile(rb"BZh\d1AY&SY")
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# A quote opens a field only at its start: the one in `5" pipe` is text.
QUOTED = r'(?<![^,;\t|: \n])"(?:[^"]++|"")*+"'
COMMENT = r"[ \t]*(?:#(?!\w)|% |// )[^\n]*"
_CLOSED = re.compile(rf'(?m)(?:^{COMMENT}|{QUOTED}|[^"\n]++|\n|(?<=[^,;\t|: \n])")*+'.encode())


class BadLineError(ValueError):
    """Something is wrong at a line of the file."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line:,} {problem}")


def open_bytes(path: Path) -> Any:
    """The file's bytes, decompressed."""
    with path.open("rb") as file:
        magic = file.read(10)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.open(path)
    codec = "bz2" if _BZIP2.match(magic) else _CODECS.get(magic[:2], _CODECS.get(magic[:4]))
    return pa.CompressedInputStream(path.open("rb"), codec) if codec else path.open("rb")


def read_bytes(stream: Any, size: int | None) -> bytes:
    try:
        return bytes(stream.read(size))
    except (EOFError, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"the compressed data is damaged or cut short ({error})") from None


class TextFile:
    """Can be read again and again, so lines are counted only when an error needs their number."""

    def __init__(self, path: Path, encoding: str | None, skip: int) -> None:
        self.path, self.encoding, self.skip = path, encoding, skip

    def blocks(self, *, quotes: bool = True) -> Iterator[bytes]:
        """Whole rows ended by "\\n", but for a last row that lacks it. Skipped lines are blank."""
        rest, index, skip = b"", 0, self.skip
        for piece in self._pieces():
            data = rest + piece
            if skip:
                data, skip = _blanked(data, self.skip, skip)
            end = data.rfind(b"\n") + 1
            if quotes and b'"' in data and data.count(b'"', 0, end) % 2:
                end = data.rfind(b"\n", 0, _closed_part(data[:end])) + 1
            block, rest = data[:end], data[end:]
            if block:
                yield self._checked(block, index)
                index += 1
            if len(rest) > LINE_LIMIT:
                self._checked(rest.decode(errors="ignore").encode(), index)
                cause = "opens a quote that is not closed within" if b"\n" in rest else "is longer than"
                raise BadLineError(
                    self.first_line(index, quotes), f"{cause} {LINE_LIMIT >> 20} MiB, the limit"
                )
        if rest and not skip:
            if quotes and _closed_part(rest) < len(rest):
                self._checked(rest, index)
                problem = "opens a quote that is never closed: the file may be cut short"
                raise BadLineError(self.first_line(index), problem)
            yield self._checked(rest, index)

    def first_line(self, index: int, quotes: bool = True) -> int:
        """The number of the line that the block at `index` starts with."""
        earlier = zip(range(index), self.blocks(quotes=quotes), strict=False)
        return 1 + sum(block.count(b"\n") for _, block in earlier)

    def _checked(self, block: bytes, index: int) -> bytes:
        at, problem = block.find(b"\0"), "holds a NUL byte: the file is binary, or was not written to its end"
        if at < 0 and not block.isascii():
            try:
                block.decode()
            except UnicodeDecodeError as error:
                at = error.start
                problem = f'is not UTF-8 (byte {block[at]:#x}): name its encoding, as in encoding="cp1252"'
        if at >= 0:
            raise BadLineError(self.first_line(index) + block.count(b"\n", 0, at), problem)
        return block

    def _pieces(self) -> Iterator[bytes]:
        """The text with "\\n" for every kind of line end."""
        after_return = False
        for piece in self._decoded():
            if after_return:
                piece = piece.removeprefix(b"\n")
            after_return = piece.endswith(b"\r")
            yield piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in piece else piece

    def _decoded(self) -> Iterator[bytes]:
        with open_bytes(self.path) as stream:
            piece = read_bytes(stream, FIRST_BLOCK)
            encoding = codecs.lookup(_encoding_of(piece, self.encoding)).name
            decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
            bom = codecs.BOM_UTF8
            try:
                while piece:
                    yield (decoder.decode(piece).encode() if decoder else piece).removeprefix(bom)
                    piece, bom = read_bytes(stream, BLOCK), b""
                if decoder:
                    decoder.decode(b"", final=True)
            except UnicodeError as error:
                cause = getattr(error, "reason", error)
                raise ValueError(
                    f"it is not {encoding} text, or is cut short ({cause}): set encoding="
                ) from None


def _encoding_of(start: bytes, named: str | None) -> str:
    marked = next((name for bom, name in _BOMS.items() if start.startswith(bom)), None)
    if marked or named:
        return marked or str(named)
    # UTF-16 with no mark: digits and separators leave every other byte zero.
    even, odd = start[0:200:2], start[1:200:2]
    for name, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if high.count(0) > len(high) / 2 and low.count(0) <= len(low) / 10:
            return name
    return "utf-8"


def _closed_part(data: bytes) -> int:
    """Where the first quote that is never closed stands; the length, if there is none."""
    match = _CLOSED.match(data)
    return match.end() if match else 0


def _blanked(data: bytes, skip: int, left: int) -> tuple[bytes, int]:
    """Drop the next `left` lines. Once all `skip` are gone, blank ones keep the line numbers true."""
    *dropped, rest = data.split(b"\n", left)
    left -= len(dropped)
    return (b"", left) if left else (b"\n" * skip + rest, 0)
