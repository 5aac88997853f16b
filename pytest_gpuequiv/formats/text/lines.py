"""Reads a text as its lines' forms and numbers. Blank lines and the amount of space do not count."""

import mmap
import re
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ..arrays import Array
from ..decoding import Text, require_short_lines
from ..digits import Padding, padded_spellings
from ..series import MOST_QUANTITIES, WIDEST_TABLE, series_names
from ..tables.buffers import binaries, values_of
from .tokens import NUMBER, Numbers, split_lines

_BATCH = 1 << 19  # bytes. Its tokens take about twenty times as much, and should stay in the cache
_SET_ASIDE = 32 << 20  # bytes
_LONGEST_QUOTE = 1 << 16  # bytes
_FEW_LINES = 3  # fewer long lines of bare numbers are vectors, and not the rows of a table
_WORD = re.compile(r"(?<!\S)[-+]?([^\W\d]\S*)")
PADDING_SAMPLE = 64
# Fortran fills a field with stars if the number does not fit. A title between stars, or a long rule, is no field.
_OVERFLOW = re.compile(rb"[^\w*]*+\w[^*]*(?<=[\s\d=:])\*{4,25}(?!\*)(?!\s*[A-Za-z][^=:*]*\*)")


class Series(NamedTuple):
    """The numbers at one place in lines of one form, under headings of one form."""

    name: str  # the last word before them, if any
    position: int  # among the numbers of their lines, from 0
    rows: Array  # indices into the lines that `TextLines.series` was given
    offsets: Array | int  # from each line's first number. Several make a matrix


class TextLines:
    """The lines of a text that are not blank. A large `bytearray` is emptied, as `_set_aside` explains."""

    def __init__(self, text: Text) -> None:
        require_short_lines(text)
        most_lines, most_numbers = text.count(b"\n") + 1, len(text) // 2 + 1
        index_type = np.int32 if len(text) < 2**31 - 1 else np.int64
        self._text = _set_aside(text)
        # Only the part that is filled takes memory. Arrays that grew would leave gaps as large as themselves.
        by_line = np.zeros((4, most_lines + 1), index_type)
        values, integers = np.empty(most_numbers), np.empty(most_numbers, bool)
        known: dict[bytes, int] = {b"": 0}
        seen = height = size = 0  # all lines so far, those that are not blank, and their numbers
        for start, stop in _batches(self._text):
            forms, offsets, counts, *numbers = self._read_batch(start, stop, known)
            kept = np.flatnonzero(forms)
            starts = size + np.cumsum(counts) - counts
            by_line[:, height : height + kept.size] = (
                forms[kept],
                seen + kept + 1,
                offsets[kept],
                starts[kept],
            )
            end = size + numbers[0].size
            values[size:end], integers[size:end] = numbers
            seen, height, size = seen + forms.size, height + kept.size, end
        by_line[3, height] = size
        values.resize(size, refcheck=False)  # `ulimit -v` counts the rest too
        self.forms = [form.decode(errors="surrogateescape") for form in known]
        self.form_of: Array = by_line[0, :height]  # for each line, an index into `forms`
        self.line_numbers: Array = by_line[1, :height]
        self._offsets: Array = by_line[2, :height]
        self.starts: Array = by_line[3, : height + 1]  # of each line's numbers
        self.numbers = Numbers(values, integers[:size])
        self._padded: dict[int, dict[float, str]] = {}  # by line

    def _read_batch(self, start: int, stop: int, known: dict[bytes, int]) -> tuple[Array, ...]:
        part = bytes(self._text[start:stop]).removesuffix(b"\n") + b"\n"
        if isinstance(self._text, mmap.mmap):
            self._text.madvise(mmap.MADV_DONTNEED)
        if not part.isascii():  # two spaces are as many bytes, so offsets stay true
            part = part.replace("\N{NO-BREAK SPACE}".encode(), b"  ")
        offsets = np.concatenate([[0], np.flatnonzero(np.frombuffer(part, np.uint8) == ord("\n")) + 1])
        forms, counts, numbers = split_lines(binaries(offsets, part))
        encoded = pc.dictionary_encode(forms)
        ids = np.array([known.setdefault(form, len(known)) for form in encoded.dictionary.to_pylist()])
        return ids[values_of(encoded.indices)], start + offsets[:-1], counts, *numbers

    def __len__(self) -> int:
        return self.form_of.size

    def text(self, line: int) -> str:
        """Return one line, with single spaces. A very long one is cut."""
        start = int(self._offsets[line])
        stop = self._text.find(b"\n", start) + 1 or len(self._text)
        return " ".join(
            self._text[start : min(stop, start + _LONGEST_QUOTE)].decode(errors="replace").split()
        )

    def padding(self, lines: Array, values: Array) -> Padding:
        """Return the padding that a column shows in its first `lines`. Each has one of `values`, or a row of them."""
        spellings = []
        for line, row in zip(lines.tolist(), np.abs(values[: lines.size]), strict=True):
            if line not in self._padded:
                self._padded[line] = padded_spellings(self.text(line))
            spellings += [self._padded[line].get(size, "") for size in row.flat[:PADDING_SAMPLE]]
        return Padding.shown_by(spellings)

    def series(self, lines: Array) -> Iterator[Series]:
        """Group the numbers of these lines by the quantity that they stand for, in the order of the text."""
        is_wordless = np.array([not _WORD.search(form) for form in self.forms])
        kinds = self._kinds(self.form_of[lines], is_wordless)
        kinds[np.diff(self.starts)[lines] == 0] = -1  # lines without numbers, which yield nothing
        order = np.argsort(kinds, kind="stable").astype(self.starts.dtype)
        kinds.sort()
        groups = np.split(order, np.flatnonzero(kinds[1:] != kinds[:-1]) + 1) if order.size else []
        for rows in sorted(groups, key=lambda rows: rows[0]):
            first = lines[rows[0]]
            form, width = self.form_of[first], int(self.starts[first + 1] - self.starts[first])
            if is_wordless[form] and width > (MOST_QUANTITIES if rows.size < _FEW_LINES else WIDEST_TABLE):
                yield Series("", 0, rows, np.arange(width))
                continue
            name = ""
            for position, before in enumerate(self.forms[form].split(NUMBER)[:width]):
                words = _WORD.findall(before.partition(" ")[2] if position else before)  # past the last unit
                name = words[-1].rstrip(".") if words else name
                yield Series(name, position, rows, position)

    def _kinds(self, forms: Array, is_wordless: Array) -> Array:
        """Number each line by its own form and that of its heading, which is the last line with words."""
        count = len(self.forms)
        # Lines such as "car7 1.5" come from one print statement too, though each has a form of its own.
        rare = np.flatnonzero(np.bincount(forms, minlength=count) <= MOST_QUANTITIES).tolist()
        pooled, firsts = np.arange(count, dtype=np.min_scalar_type(-(count**2) - 1)), dict[str, int]()
        for form, name in zip(rare, series_names([self.forms[form] for form in rare]), strict=True):
            pooled[form] = firsts.setdefault(name, form)
        headings = np.arange(forms.size, dtype=self.starts.dtype)
        headings[is_wordless[forms]] = 0
        own = pooled[forms]
        return np.asarray(own[np.maximum.accumulate(headings)] * count + own)


def _set_aside(text: Text) -> Text | mmap.mmap:
    """Move a large text to a temporary file, if there is room. Once it is split, only a few lines are read again."""
    if not isinstance(text, bytearray) or len(text) < _SET_ASIDE:
        return text
    try:
        with tempfile.TemporaryFile() as file:
            file.write(text)
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return text
    text.clear()
    return mapped


def _batches(text: Text | mmap.mmap) -> Iterator[tuple[int, int]]:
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


def may_hold_nonfinite(text: Text) -> bool:
    """Whether NaN or infinity may be spelled in it. Many logs say INFO on every line."""
    lower = text.lower()
    return b"nan" in lower or lower.count(b"inf") > lower.count(b"info")
