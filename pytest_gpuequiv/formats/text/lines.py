"""Reads a text as its lines' forms and numbers. Blank lines and the amount of space do not count."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ..arrays import Array
from ..decoding import Text, require_short_lines
from ..digits import Padding
from ..series import MOST_QUANTITIES, WIDEST_TABLE, series_names
from ..tables.buffers import binaries, values_of
from .tokens import NUMBER, Numbers, split_lines

_BATCH = 1 << 19  # bytes. Its tokens take about twenty times as much, and should stay in the cache
_FEW_LINES = 3  # fewer long lines of bare numbers are vectors, and not the rows of a table
_WORD = re.compile(r"(?<!\S)[-+]?([^\W\d]\S*)")
_PADDING_SAMPLE = 256
# Fortran fills a field with stars if the number does not fit. A title between stars, or a long rule, is no field.
_OVERFLOW = re.compile(rb"[^\w*]*+\w[^*]*(?<=[\s\d=:])\*{4,25}(?!\*)(?!\s*[A-Za-z][^=:*]*\*)")


class Series(NamedTuple):
    """The numbers at one place in lines of one form, under headings of one form."""

    name: str  # the last word before them, if any
    position: int  # among the numbers of their lines, from 0
    rows: Array  # indices into the lines that `TextLines.series` was given
    offsets: Array | int  # from each line's first number. Several make a matrix


class TextLines:
    """The lines of a text that are not blank."""

    def __init__(self, text: Text) -> None:
        require_short_lines(text)
        self._text = text
        known: dict[bytes, int] = {b"": 0}
        batches = [self._read_batch(start, stop, known) for start, stop in _batches(text)]
        forms, offsets, counts, *numbers = map(np.concatenate, zip(*batches, strict=True))
        kept = np.flatnonzero(forms)
        self.forms = [form.decode(errors="surrogateescape") for form in known]
        self.form_of: Array = forms[kept]  # for each line, an index into `forms`
        self.line_numbers: Array = kept + 1
        self.starts: Array = np.concatenate([[0], np.cumsum(counts[kept])])  # of each line's numbers
        self.numbers = Numbers(*numbers)
        self._offsets = offsets[kept]

    def _read_batch(self, start: int, stop: int, known: dict[bytes, int]) -> tuple[Array, ...]:
        part = bytes(self._text[start:stop]).removesuffix(b"\n") + b"\n"
        part = part.replace("\N{NO-BREAK SPACE}".encode(), b"  ")  # as many bytes, so that offsets stay true
        offsets = np.concatenate([[0], np.flatnonzero(np.frombuffer(part, np.uint8) == ord("\n")) + 1])
        forms, counts, numbers = split_lines(binaries(offsets, part))
        encoded = pc.dictionary_encode(forms)
        ids = np.array([known.setdefault(form, len(known)) for form in encoded.dictionary.to_pylist()])
        return ids[values_of(encoded.indices)], start + offsets[:-1], counts, *numbers

    def __len__(self) -> int:
        return self.form_of.size

    def text(self, line: int) -> str:
        """Return one line, with single spaces."""
        start = self._offsets[line]
        stop = self._text.find(b"\n", start) + 1 or len(self._text)
        return " ".join(self._text[start:stop].decode(errors="replace").split())

    def padding(self, indices: Array) -> Padding:
        """Return the padding that the numbers at these indices show."""
        sample = indices.flat[:_PADDING_SAMPLE]
        return Padding(int(self.numbers.decimals[sample].max()), int(self.numbers.digits[sample].max()))

    def series(self, lines: Array) -> Iterator[Series]:
        """Group the numbers of these lines by the quantity that they stand for, in the order of the text."""
        forms, widths = self.form_of[lines], np.diff(self.starts)[lines]
        # Lines such as "car7 1.5" come from one print statement too, though each has a form of its own.
        rare = np.flatnonzero(np.bincount(forms, minlength=len(self.forms)) <= MOST_QUANTITIES).tolist()
        pooled, firsts = np.arange(len(self.forms)), dict[str, int]()
        for form, name in zip(rare, series_names([self.forms[form] for form in rare]), strict=True):
            pooled[form] = firsts.setdefault(name, form)
        wordless = np.array([not _WORD.search(form) for form in self.forms])[forms]
        headings = np.maximum.accumulate(np.where(wordless, 0, np.arange(lines.size)))
        kinds = pooled[forms[headings]] * len(self.forms) + pooled[forms]

        order = np.flatnonzero(widths)
        order = order[np.argsort(kinds[order], kind="stable")]
        groups = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if order.size else []
        for rows in sorted(groups, key=lambda rows: rows[0]):
            width = int(widths[rows[0]])
            if wordless[rows[0]] and width > (MOST_QUANTITIES if rows.size < _FEW_LINES else WIDEST_TABLE):
                yield Series("", 0, rows, np.arange(width))
                continue
            name = ""
            for position, before in enumerate(self.forms[forms[rows[0]]].split(NUMBER)[:width]):
                words = _WORD.findall(before.partition(" ")[2] if position else before)  # past the last unit
                name = words[-1].rstrip(".") if words else name
                yield Series(name, position, rows, position)


def _batches(text: Text) -> Iterator[tuple[int, int]]:
    """There is one even for an empty text."""
    start, stop = 0, -1
    while stop < len(text):
        stop = text.find(b"\n", start + _BATCH) + 1 or len(text)
        yield start, stop
        start = stop


def first_overflow(text: Text) -> int | None:
    """Return the first line, counted from 1, that has stars in place of a number."""
    end = 0
    while (stars := text.find(b"****", end)) >= 0:
        start, end = text.rfind(b"\n", 0, stars) + 1, text.find(b"\n", stars) + 1 or len(text)
        if _OVERFLOW.match(text, start, end):
            return text.count(b"\n", 0, start) + 1
    return None
