"""Makes users' text safe to print, with no control character or secret in it, and lays out plain tables."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from ..redaction import learn_secrets, redact

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# Controls, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# An address, or a number that is not part of a name such as float16.
_FIGURE = re.compile(r"0x[0-9a-fA-F]+|(?<![\w.])[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")
_OF_ONE_RUN = re.compile(r"^in run \d+, | ?Its folder is kept: .*")


def one_line(text: str) -> str:
    """A name or a sentence, with newlines and other controls spelled out as in Python source."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), redact(text))


def many_lines(text: str) -> list[str]:
    """The lines of a log or a message. Colours are dropped and other controls are spelled out."""
    text = _COLOUR.sub("", text).strip("\r\n").rstrip()
    if not text:
        return []
    learn_secrets()  # a fixture may have set one
    return [one_line(line.expandtabs(4)) for line in re.split(r"\r\n|\r|\n", redact(text))]


def gist(reason: str) -> str:
    """The first line of a failure's reason, without the number and the folder of its run."""
    return _OF_ONE_RUN.sub("", reason.partition("\n")[0])


def without_figures(text: str) -> str:
    """'needs N bytes', from 'needs 106,496 bytes': what failures with one cause have in common."""
    return _FIGURE.sub("N", text)


def joined(separator: str, *parts: str) -> str:
    """The parts that are not empty, with `separator` between them."""
    return separator.join(filter(None, parts))


def shorten(text: str, width: int) -> str:
    """Cut the middle out. The end of a test id says the most, so it keeps more."""
    if len(text) <= width:
        return text
    head = (width - 3) // 3
    return f"{text[:head]}...{text[len(text) - (width - 3 - head) :]}"


def counted(number: int, noun: str) -> str:
    """'1 test', '1,200 tests'."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("ch"):
        return f"{number:,} {noun}es"
    return f"{number:,} {noun}s"


def table(rows: Sequence[Sequence[str]], headers: Sequence[str] = ()) -> list[str]:
    """Left-aligned columns, two spaces apart."""
    if headers:
        rows = [headers, *rows]
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
