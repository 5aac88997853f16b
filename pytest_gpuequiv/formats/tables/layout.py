"""Works out the separator, the header and the decimal mark from the top of a file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .cells import MISSING, is_mangled, looks_like_number
from .options import WHITESPACE, ReadOptions, repeated
from .rows import is_comment, numbered_rows, split_fields
from .streams import BadLineError

COLUMN_LIMIT = 20_000
SAMPLE_ROWS = 200
NO_SEPARATOR = "\x1f"  # for a file of one column

_STRONG = ",\t;|"
_WEAK = ":" + WHITESPACE  # these also stand inside ordinary values
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*')
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_ONE_MARK = re.compile(r"[-+\u2212]?[\d\u00a0\u202f\u2009']*([.,])\d+(?:[eEdD][-+]?\d+)?")
_BOTH_MARKS = re.compile(r"[-+\u2212]?\d{1,3}(?:(?:\.\d{3})+(,)|(?:,\d{3})+(\.))\d+")


@dataclass(frozen=True)
class Row:
    line: int
    text: str
    fields: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.fields))


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str | None  # None while no cell has shown it
    names: list[str]
    unnamed: frozenset[str]  # left out if they hold nothing
    first_line: int  # of the data
    sample: list[list[str]]
    starts_with_numbers: bool


def find_layout(text: str, options: ReadOptions) -> Layout:
    lines, comments, separator = _top_lines(text)
    if not lines:
        raise ValueError("it holds no table: the file is empty, or all comments")
    separator = options.separator or separator or _find_separator(lines, options.decimal)
    rows = _split(lines, separator)
    if not rows:
        raise ValueError("it holds no table, only separators")
    width = _usual_width(rows)[0]
    if width > COLUMN_LIMIT:
        raise ValueError(
            f"it has {width:,} columns, and the limit is {COLUMN_LIMIT:,}: compare it as an array"
        )
    rows = _even_out(rows, width)
    numeric = _numeric_columns(rows, width)
    header, start = _find_header(rows, width, numeric, options.header)
    if header is not None and options.header is None and width == 1 and _is_lone_title(header, rows[start:]):
        header = None
    elif header is None and options.header is None:
        header = _commented_header(comments, rows[start].line, separator, width)
    body = [row for row in rows[start:] if len(row.fields) == width]
    if header is None and options.separator is None:
        _refuse_split_decimals(body, separator)
    names, unnamed = _names(header, width, options.names)
    first_line = header.line + header.text.count("\n") + 1 if header else rows[start].line
    decimal = options.decimal or _find_decimal(body, [i for i in numeric if names[i] not in options.text])
    return Layout(separator, decimal, names, unnamed, first_line, [row.fields for row in body], 0 in numeric)


def _top_lines(text: str) -> tuple[list[tuple[int, str]], list[tuple[int, str]], str | None]:
    """The first rows, the comments among them, and the separator if a line `sep=;` declares it."""
    lines: list[tuple[int, str]] = []
    comments, declared = [], None
    for line, row in numbered_rows(text):
        if not lines and (match := _DECLARED.fullmatch(row)):
            declared = match[1]
        elif is_comment(row):
            comments.append((line, row))
        elif row.strip():
            lines.append((line, row))
        if len(lines) == SAMPLE_ROWS:
            break
    return lines, comments, declared


def _split(lines: Sequence[tuple[int, str]], separator: str) -> list[Row]:
    rows = [Row(line, text, split_fields(text, separator)) for line, text in lines]
    return [row for row in rows if row.filled or (row.text == '""' and separator == NO_SEPARATOR)]


def _usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of fields and its share. Later rows count for more: titles come first."""
    weights: Counter[int] = Counter()
    for place, row in enumerate(rows, start=2):
        weights[len(row.fields)] += place
    width = max(weights, key=lambda count: (weights[count], count))
    return width, weights[width] / weights.total()


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not looks_like_number(cell) and not is_mangled(cell)


def _find_separator(lines: Sequence[tuple[int, str]], decimal: str | None) -> str:
    """The one that splits rows most evenly, and then leaves the fewest cells that are not numbers."""
    if decimal == "," and not any(_is_word(text.strip()) for _, text in lines[1:]):
        return NO_SEPARATOR
    scores = {}
    for separator in _STRONG + _WEAK:
        rows = _split(lines, separator)
        width, share = _usual_width(rows) if rows else (1, 0.0)
        if width > 1 and (separator in _STRONG or _weak_separator_fits(rows, width, separator)):
            cells = [cell for row in rows[-20:] for cell in row.fields]
            words = sum(_is_word(cell) or (separator == ":" and "," in cell) for cell in cells)
            scores[separator] = (share, -words)
    if scores:
        return max(scores, key=lambda separator: scores[separator])
    # A header over a single row that was cut short must not pass for one column.
    cut = (mark for mark in _STRONG if len(lines) == 2 and len(split_fields(lines[0][1], mark)) > 1)
    return next(cut, NO_SEPARATOR)


def _weak_separator_fits(rows: Sequence[Row], width: int, separator: str) -> bool:
    """Not for one column of names or times: `New York`, `12:30:01`."""
    even = [row for row in rows if len(row.fields) == width]
    numeric = _numeric_columns(rows, width)
    if len(rows[0].fields) == width:
        return bool(numeric) or len(even) == len(rows)
    if any(_is_word(even[0].fields[column]) for column in numeric):
        return True
    return bool(numeric) and (len(rows[0].fields) > 1 or (separator == WHITESPACE and len(numeric) == width))


def _even_out(rows: list[Row], width: int) -> list[Row]:
    """Let a header lack the separator that ends every row below it, or end with one that they lack."""
    first = next(place for place, row in enumerate(rows) if len(row.fields) == width)
    if first:
        above = rows[first - 1]
        trailing = not any(row.fields[-1] for row in rows[first:] if len(row.fields) == width)
        if (trailing and above.filled == len(above.fields) == width - 1) or (
            above.filled == width == len(above.fields) - 1 and not above.fields[-1]
        ):
            rows[first - 1] = Row(above.line, above.text, [*above.fields, ""][:width])
    return rows


def _numeric_columns(rows: Sequence[Row], width: int) -> list[int]:
    even = [row.fields for row in rows if len(row.fields) == width]
    numeric = []
    for column, cells in enumerate(zip(*even[1:] or even, strict=True)):
        present = [cell for cell in cells if cell not in MISSING]
        if present and (
            2 * sum(map(looks_like_number, present)) >= len(present) or not _is_word(present[-1])
        ):
            numeric.append(column)
    return numeric


def _find_header(
    rows: Sequence[Row], width: int, numeric: Sequence[int], wanted: bool | None
) -> tuple[Row | None, int]:
    """The header, if there is one, and the place of the first row of data."""
    if wanted is not None:
        if len(rows[0].fields) != width:
            raise _uneven(rows[0], width)
        return (rows[0], 1) if wanted else (None, 0)
    even = [place for place, row in enumerate(rows) if len(row.fields) == width]
    if numeric:
        data = next((p for p in even if not any(_is_word(rows[p].fields[c]) for c in numeric)), len(rows))
        candidates = [place for place in even if place < data]
        # A blank line parts a title from the header.
        parted = [place for place in candidates[1:] if rows[place].line > rows[place - 1].line + 1]
        candidates = [place for place in candidates if place >= max(parted, default=0)]
    else:
        candidates = [next((place for place in even if 2 * rows[place].filled > width), even[0])]
    if not candidates:
        _require_title(rows[: even[0]], rows[even[0]], width, evident=False)
        return None, even[0]
    fullest = max(rows[place].filled for place in candidates)
    place = next(p for p in candidates if rows[p].filled + (not rows[p].fields[0] and width > 2) >= fullest)
    _require_title(rows[:place], rows[place], width, evident=bool(numeric))
    return rows[place], place + 1


def _require_title(above: Sequence[Row], first: Row, width: int, *, evident: bool) -> None:
    """Rows above the table are dropped only if they cannot be its header or its data."""
    above = [row for row in above if not row.text.startswith("#")]
    for row in above:
        if not any(map(_is_word, row.fields)):
            raise _uneven(row, width)
    if above and not evident:
        last = above[-1]
        sentence = last.filled == 1 and " " in last.text.strip() and width > 2
        if last.line + 1 == first.line and not sentence:
            raise _uneven(last, width)
        if (
            last.filled > 1
            and len({len(row.fields) for row in above}) == 1
            and not any(map(_is_word, first.fields))
        ):
            raise _uneven(last, width)


def _is_lone_title(top: Row, below: Sequence[Row]) -> bool:
    """Above a single column, several words and then a gap are a title, and not the column's name."""
    if " " not in top.fields[0] or len(below) < 2:
        return False
    if not below[0].filled:
        raise BadLineError(top.line, f"may be a title or a name: set skip={below[0].line} or header=True")
    return below[0].line - top.line > below[1].line - below[0].line


def _uneven(row: Row, width: int) -> BadLineError:
    count = len(row.fields)
    return BadLineError(
        row.line,
        f"has {count} field{'s' * (count != 1)} and the rows below have {width}: {row.text!r:.80}. If it is "
        f'a title, set skip={row.line}. If not, rows are cut short, or need separator= or decimal=","',
    )


def _commented_header(
    comments: Sequence[tuple[int, str]], below: int, separator: str, width: int
) -> Row | None:
    """`# x y z` right above the data, as `numpy.savetxt` writes it."""
    text = dict(comments).get(below - 1, "").lstrip()
    fields = split_fields(text.lstrip("#%/"), separator)
    if width > 1 and len(fields) == width and all(map(_is_word, fields[1:])) and not repeated(fields):
        return Row(below - 1, text, fields) if not looks_like_number(fields[0]) else None
    return None


def _refuse_split_decimals(body: Sequence[Row], separator: str) -> None:
    """`12,05` with no header is more likely one number than two."""
    if separator == "," and all(re.fullmatch(r"-?\d+,\d+", row.text) for row in body):
        padded = [row for row in body if re.fullmatch(r"0\d+", row.fields[1])]
        if padded:
            problem = (
                f'has {padded[0].text!r}, which may be one number or two: set decimal="," or separator=","'
            )
            raise BadLineError(padded[0].line, problem)


def _names(header: Row | None, width: int, given: Sequence[str] | None) -> tuple[list[str], frozenset[str]]:
    if given is not None:
        if len(given) != width:
            raise ValueError(
                f"names={list(given)!r} has {len(given)} names, and the rows have {width} fields"
            )
        return list(given), frozenset()
    written = list(header.fields) if header else [""] * width
    if header and header.text.startswith("#"):
        written[0] = written[0].removeprefix("#")
    names = [name or f"column_{place}" for place, name in enumerate(written, start=1)]
    if header and (twice := repeated(names)) is not None:
        raise BadLineError(header.line, f"names the column {twice!r} twice: set names=, or header=False")
    unnamed = [name for name, own in zip(names, written, strict=True) if not own]
    return names, frozenset(unnamed if header else unnamed[1:][-1:])


def _find_decimal(body: Sequence[Row], columns: Sequence[int]) -> str | None:
    """The mark that the cells prove. 1.234 alone is taken as programs print it; 1,234 alone is refused."""
    proven = set()
    unsure: dict[str, tuple[int, str]] = {}
    for row in body:
        for cell in (row.fields[column] for column in columns):
            if both := _BOTH_MARKS.fullmatch(cell):
                return both[1] or both[2]
            if one := _ONE_MARK.fullmatch(cell):
                if _THOUSANDS.fullmatch(cell):
                    unsure.setdefault(one[1], (row.line, cell))
                else:
                    proven.add(one[1])
    if "." in proven or "," not in {*proven, *unsure}:
        return "." if proven or unsure else None
    doubt = unsure.get(".") if proven else unsure[","]
    if doubt:
        problem = (
            f'has {doubt[1]!r}, where the mark may set off decimals or thousands: set decimal="," or "."'
        )
        raise BadLineError(doubt[0], problem)
    return ","


def shows_decimal_comma(cell: str) -> bool:
    match = _ONE_MARK.fullmatch(cell)
    return match is not None and match[1] == "," and not _THOUSANDS.fullmatch(cell)
