"""The grammar of rows and fields, which is wider than CSV's, and the rewrites that make plain CSV of it."""

import re
from collections.abc import Iterator

from ..decoding import BadLineError, Text
from .cells import ANY_NUMBER
from .options import WHITESPACE

_ANY_SEPARATOR = ",;\t|: "
_COMMENT = r"[ \t]*(?:#(?!\w)|% |// )[^\n]*"
_COMMENT_START = re.compile(_COMMENT)
_IN_QUOTES = r'(?:[^"]++|"")*+'
# A list that a program printed without quotes, such as [12,40,41], is one field.
_LIST = r'\[(?:[^\[\]\n"]++|\[[^\[\]\n"]*+\])*+\]'
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def _field_start(separators: str) -> str:
    """The pattern for where a quote can open a field. The one in `5" pipe` is text."""
    return rf"(?<![^{re.escape(separators)}\n])"


def numbered_rows(text: Text, separators: str = _ANY_SEPARATOR) -> Iterator[tuple[int, str]]:
    """Each row that is not blank, with the line it starts on. A quoted field may hold line breaks."""
    pattern = rf'{_COMMENT}|(?:[^"\n]++|{_field_start(separators)}"{_IN_QUOTES}"|")++'
    line, position = 1, 0
    for match in re.finditer(pattern.encode(), text):
        line += text.count(b"\n", position, match.start())
        position = match.start()
        yield line, match[0].decode()


def split_fields(row: str, separator: str) -> list[str]:
    """A row's fields, without quotes or padding. It serves samples and messages; pyarrow splits the bulk."""
    padding = " *"
    if separator == WHITESPACE:
        row, padding = row.replace("\t", " ").strip(" "), ""
    if '"' not in row and "[" not in row:
        return [cell.strip() for cell in row.split(separator) if cell or separator != WHITESPACE]
    mark = re.escape(separator)
    end = f"{padding}(?![^{mark}])"
    fields = re.findall(f'{mark} *(?:"({_IN_QUOTES})"{end}|({_LIST}{end}|[^{mark}]*))', separator + row)
    return [(quoted.replace('""', '"') or bare).strip() for quoted, bare in fields]


def is_comment(row: str) -> bool:
    return _COMMENT_START.match(row) is not None


def require_closed_quotes(text: Text) -> None:
    """pyarrow would take all that follows an open quote for one field."""
    if b'"' not in text or (text.count(b'"') % 2 == 0 and text.endswith(b"\n")):
        return
    start = _field_start(_ANY_SEPARATOR)
    closed = re.match(rf'(?m)(?:^{_COMMENT}|[^"\n]++|\n|{start}"{_IN_QUOTES}"|(?!{start})")*+'.encode(), text)
    if closed and closed.end() < len(text):
        line = text.count(b"\n", 0, closed.end()) + 1
        raise BadLineError(line, "opens a quote that is never closed: the file may be cut short")


def contains(text: Text, *needles: bytes) -> bool:
    """Whether any needle is in the text. Single bytes are found many times faster, so those go first."""
    return any(all(byte in text for byte in needle) and needle in text for needle in needles)


def squeeze(text: Text) -> Text:
    """Columns that are aligned with spaces and tabs, with one space between them."""
    if b'"' in text:
        quoted_or_gap = rf'({_field_start(_ANY_SEPARATOR)}"{_IN_QUOTES}")|[ \t]+'
        text = re.sub(quoted_or_gap.encode(), lambda match: match[1] or b" ", text)
    else:
        text = text.replace(b"\t", b" ")
        while b"  " in text:
            text = text.replace(b"  ", b" ")
    return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def tidy(text: Text, separator: str, width: int, starts_with_numbers: bool) -> Text:
    """Plain CSV on the same lines: comments and empty rows blank, no space before a quote, lists in quotes."""
    mark = re.escape(separator)
    quoted = rf'{_field_start(separator)} *+"{_IN_QUOTES}"'

    def blank_unless_data(match: re.Match[bytes]) -> bytes:
        if not match[0].startswith(b"\n"):  # a quoted field, whose lines are not rows
            return match[0].lstrip(b" ")
        if _holds_data(match[0][1:].decode(), separator, width, starts_with_numbers):
            return match[0]
        return b"\n"

    pattern = rf'\n(?:[ \t]*(?:#|% |// )[^\n]*|(?:[ \t{mark}]|"")++(?![^\n]))'
    if b'"' in text:  # this makes the search much slower
        pattern += f"|{quoted}"
    text = re.sub(pattern.encode(), blank_unless_data, b"\n" + text)[1:]
    if b"[" in text and re.search(rf"\[[^\]\n{mark}]*+{mark}".encode(), text):
        quoted_or_list = rf"({quoted})|{_field_start(separator)} *+({_LIST})(?= *(?![^{mark}\n]))"
        text = re.sub(quoted_or_list.encode(), lambda match: match[1] or b'"%s"' % match[2], text)
    return text


def _holds_data(row: str, separator: str, width: int, starts_with_numbers: bool) -> bool:
    fields = split_fields(row, separator)
    if is_comment(row):
        # In a first column of text, `% done,2` is a row. Only `# ` always starts a comment.
        fits = len(fields) == width and any(map(ANY_NUMBER.fullmatch, fields[1:]))
        return fits and not starts_with_numbers and not row.lstrip().startswith("#")
    if row.lstrip().startswith("#"):
        # In a first column of text, `#word` is a value, such as a colour, if the row has every field.
        return bool(_SPREADSHEET_ERROR.match(row)) or (len(fields) == width and not starts_with_numbers)
    return any(fields) or (width == 1 and '"' in row)  # "" is how a single column writes an empty cell
