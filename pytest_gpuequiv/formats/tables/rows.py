"""The grammar of rows and fields: in Python for samples and error messages, as rewrites for the bulk."""

import re
from collections.abc import Iterator
from functools import cache

from .options import WHITESPACE
from .streams import COMMENT, QUOTED

# A list that a program printed without quotes, such as [12,40,41], is one field.
_LIST = r'\[(?:[^\[\]\n"]++|\[[^\[\]\n"]*+\])*+\]'
_ROW = re.compile(rf'(?:{COMMENT}|(?:{QUOTED}|[^"\n]++|")*+)(?:\n|\Z)')
_COMMENT = re.compile(COMMENT)
_SHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def numbered_rows(text: str, first_line: int = 1) -> Iterator[tuple[int, str]]:
    """Each row with the line it starts on. A quoted field may hold line breaks."""
    for match in _ROW.finditer(text):
        if row := match[0]:
            yield first_line, row.removesuffix("\n")
            first_line += row.count("\n")


@cache
def _field(separator: str) -> re.Pattern[str]:
    mark = r" \t" if separator == WHITESPACE else re.escape(separator)
    pad = "" if separator == WHITESPACE else " *"
    return re.compile(
        rf'[{mark}] *(?:"((?:[^"]++|"")*+)"{pad}(?![^{mark}])|({_LIST}{pad}(?![^{mark}])|[^{mark}]*))'
    )


def split_fields(row: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        row = row.replace("\t", " ").strip(" ")
    if '"' not in row and "[" not in row:
        return [cell.strip() for cell in row.split(separator) if cell or separator != WHITESPACE]
    fields = _field(separator).findall(separator + row)
    return [(quoted.replace('""', '"') or bare).strip() for quoted, bare in fields]


def is_comment(row: str) -> bool:
    return _COMMENT.match(row) is not None


def holds_no_data(row: str, separator: str, width: int, *, numbers: bool) -> bool:
    """A comment, or an empty row. `numbers` says that the first column holds numbers.

    In a first column of text, `#word` is a value, such as a colour, if the row has every field.
    """
    if is_comment(row):
        return True
    fields = split_fields(row, separator)
    if row.lstrip().startswith("#"):
        return (numbers or len(fields) != width) and not _SHEET_ERROR.match(row)
    return not any(fields) and not (width == 1 and '"' in row)


def squeeze(block: bytes) -> bytes:
    """Columns aligned with spaces and tabs, as fields with one space between them."""
    if b'"' in block:
        block = re.sub(rf"({QUOTED})|[ \t]+".encode(), lambda match: match[1] or b" ", block)
    else:
        block = block.replace(b"\t", b" ")
        while b"  " in block:
            block = block.replace(b"  ", b" ")
    return block.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def tidy(block: bytes, separator: str, width: int, *, numbers: bool) -> bytes:
    """Plain CSV: no comments or empty rows, no space before a quote, and lists in quotes."""
    mark = re.escape(separator)
    quoted = rf'(?<![^{mark}\n]) *+"(?:[^"]++|"")*+"'

    def row(match: re.Match[bytes]) -> bytes:
        return b"" if holds_no_data(match[0][1:].decode(), separator, width, numbers=numbers) else match[0]

    suspect = rf'\n(?:[ \t]*(?:#|% |// )[^\n]*|(?:[ \t{mark}]|"")++(?![^\n]))'
    block = b"\n" + block
    if b'"' not in block:
        block = re.sub(suspect.encode(), row, block)
    else:
        block = re.sub(
            rf"({quoted})|{suspect}".encode(), lambda m: m[1].lstrip(b" ") if m[1] else row(m), block
        )
    if b"[" in block and re.search(rf"\[[^\]\n{mark}]*+{mark}".encode(), block):
        lists = rf"({quoted})|(?<![^{mark}\n]) *+({_LIST})(?= *(?![^{mark}\n]))"
        block = re.sub(lists.encode(), lambda match: match[1] or b'"' + match[2] + b'"', block)
    return block
