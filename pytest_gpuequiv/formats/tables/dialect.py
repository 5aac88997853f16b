"""Works out the separator, the header and the decimal mark from the top of a file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from ..decoding import BadLineError, Text
from ..limits import require_columns_fit
from .cells import ANY_NUMBER, GROUPING, MISSING, is_word, plain_type
from .options import WHITESPACE, ReadOptions, repeated
from .rows import is_comment, numbered_rows, split_fields

SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2 << 20  # the sample is split in Python, so a wide one stops early...
_FEWEST_ROWS = 4  # ...once it has room for a title, a header and data
_NO_SEPARATOR = "\x1f"  # for a file of one column: pyarrow needs one, and no text holds this

_SEPARATORS = ",\t;|"
_WEAK_SEPARATORS = ":" + WHITESPACE  # these also stand inside ordinary values
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*')  # a first line that Excel obeys
_AMBIGUOUS_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: decimals or thousands
_ONE_MARK = re.compile(rf"[-+\u2212]?[\d{GROUPING}]*([.,])\d+(?:[eEdD][-+]?\d+)?")
_BOTH_MARKS = re.compile(r"[-+\u2212]?\d{1,3}(?:(?:\.\d{3})+(,)|(?:,\d{3})+(\.))\d+")

Lines = dict[int, str]  # rows not yet split, by the line they start on


class Row(NamedTuple):
    line: int
    text: str
    fields: list[str]

    @property
    def filled(self) -> int:
        """How many of its fields are not empty."""
        return sum(map(bool, self.fields))


@dataclass(frozen=True)
class Dialect:
    """How one delimited file is laid out. `find_dialect` makes it from the first rows, before the rest is parsed."""

    separator: str
    decimal: str | None  # None if no cell of the sample shows it
    names: list[str]
    unnamed: frozenset[str]  # columns that are left out if they hold nothing
    first_line: int  # of the data
    sample: dict[str, list[str]]  # each column's first cells
    types: dict[str, pa.DataType]  # a guess from the sample: any later row may overrule it
    starts_with_numbers: bool  # whether the first column holds numbers


def find_dialect(text: Text, options: ReadOptions) -> Dialect:
    """Raises ValueError where the top of the file can be read in two ways, and `options` do not say which."""
    lines, comments, declared = _top_lines(text)
    if not lines:
        raise ValueError("it holds no table: the file is empty, or all comments")
    separator = options.separator or declared or _find_separator(lines, options.decimal)
    rows = _split(lines, separator)
    if not rows:
        raise ValueError("it holds no table, only separators")
    width, _ = _usual_width(rows)
    require_columns_fit(width)
    _match_trailing_separator(rows, width)
    numeric = _numeric_columns(rows, width)

    header = None
    if options.header is None:
        header, rows = _find_header(rows, width, numeric)
        header = header or _commented_header(comments, rows, separator, width)
    elif len(rows[0].fields) != width:
        raise _uneven(rows[0], width)
    elif options.header:
        header = rows.pop(0)
    body = [row for row in rows if len(row.fields) == width]
    if header:
        first_line = header.line + header.text.count("\n") + 1
    else:
        first_line = rows[0].line
        if options.separator is None and separator == ",":
            _refuse_split_decimals(body)

    names, unnamed = _names(header, width, options.names)
    decimal = options.decimal or _find_decimal(body, [i for i in numeric if names[i] not in options.text])
    sample = {name: [row.fields[column] for row in body] for column, name in enumerate(names)}
    sure = [row.fields for row in body if not row.fields[0].startswith("#")]  # not commented out
    types = {name: plain_type([row[column] for row in sure], decimal) for column, name in enumerate(names)}
    return Dialect(separator, decimal, names, unnamed, first_line, sample, types, 0 in numeric)


def _top_lines(text: Text) -> tuple[Lines, Lines, str | None]:
    """The first rows, the comments among them, and the separator if a line `sep=;` declares it."""
    lines: Lines = {}
    comments: Lines = {}
    separator, size = None, 0
    for line, row in numbered_rows(text):
        declared = _DECLARED_SEPARATOR.fullmatch(row)
        if declared and not lines:
            separator = declared[1]
        elif is_comment(row):
            comments[line] = row
        elif row.strip():
            lines[line] = row
            size += len(row)
        if len(lines) == SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(lines) >= _FEWEST_ROWS):
            break
    return lines, comments, separator


def _split(lines: Lines, separator: str) -> list[Row]:
    rows = [Row(line, text, split_fields(text, separator)) for line, text in lines.items()]
    return [row for row in rows if row.filled or (row.text == '""' and separator == _NO_SEPARATOR)]


def _usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of fields, and its share. Later rows count for more, since titles come first."""
    weights: Counter[int] = Counter()
    for weight, row in enumerate(rows, start=2):
        weights[len(row.fields)] += weight
    width = max(weights, key=lambda count: (weights[count], count))
    return width, weights[width] / weights.total()


def _find_separator(lines: Lines, decimal: str | None) -> str:
    """The one that splits rows most evenly, and then leaves the fewest cells that are not numbers."""
    first, *others = lines.values()
    if decimal == "," and not any(is_word(text.strip()) for text in others):
        return _NO_SEPARATOR
    scores = {}
    top = "".join(lines.values())
    top += WHITESPACE * ("\t" in top)
    for separator in filter(top.__contains__, _SEPARATORS + _WEAK_SEPARATORS):
        rows = _split(lines, separator)
        if not rows:
            continue
        width, share = _usual_width(rows)
        if width > 1 and (separator in _SEPARATORS or _weak_separator_fits(rows, width, separator)):
            cells = [cell for row in rows[-20:] for cell in row.fields]  # far below any title
            words = sum(is_word(cell) or (separator == ":" and "," in cell) for cell in cells)
            scores[separator] = (share, -words)
    if scores:
        return max(scores, key=lambda separator: scores[separator])
    # A header over a single row that was cut short must not pass for one column.
    for separator in _SEPARATORS:
        if len(others) == 1 and len(split_fields(first, separator)) > 1:
            return separator
    return _NO_SEPARATOR


def _weak_separator_fits(rows: Sequence[Row], width: int, separator: str) -> bool:
    """False for a single column of names or times: `New York`, `12:30:01`."""
    even = [row for row in rows if len(row.fields) == width]
    numeric = _numeric_columns(rows, width)
    if not numeric:
        return len(even) == len(rows)
    has_header = any(is_word(even[0].fields[column]) for column in numeric)
    return has_header or len(rows[0].fields) > 1 or (separator == WHITESPACE and len(numeric) == width)


def _match_trailing_separator(rows: list[Row], width: int) -> None:
    """Let a header lack the separator that ends every row below it, or end with one that they lack."""
    even = [index for index, row in enumerate(rows) if len(row.fields) == width]
    if even[0] == 0:
        return
    fields = rows[even[0] - 1].fields
    if len(fields) == width - 1 and all(fields) and not any(rows[index].fields[-1] for index in even):
        fields.append("")
    elif len(fields) == width + 1 and all(fields[:-1]) and not fields[-1]:
        fields.pop()


def _numeric_columns(rows: Sequence[Row], width: int) -> list[int]:
    """The columns that are mostly numbers, or end in one, below what may be the header."""
    even = [row.fields for row in rows if len(row.fields) == width]
    numeric = []
    for column, cells in enumerate(zip(*even[1:] or even, strict=True)):
        present = [cell for cell in cells if cell not in MISSING]
        numbers = [cell for cell in present if ANY_NUMBER.fullmatch(cell)]
        if present and (2 * len(numbers) >= len(present) or not is_word(present[-1])):
            numeric.append(column)
    return numeric


def _find_header(rows: list[Row], width: int, numeric: Sequence[int]) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows from where the data starts."""
    even = [index for index, row in enumerate(rows) if len(row.fields) == width]
    candidates: list[int] = []
    if numeric:  # the rows of words above the first row of numbers
        for index in even:
            if not any(is_word(rows[index].fields[column]) for column in numeric):
                break
            if rows[index].line > rows[index - 1].line + 1:
                candidates.clear()  # a blank line parts a title from the header
            candidates.append(index)
    else:  # the first row that is mostly filled
        candidates.append(next((index for index in even if 2 * rows[index].filled > width), even[0]))
    if not candidates:
        _require_titles(rows[: even[0]], rows[even[0]], width, clear_header=False)
        return None, rows[even[0] :]

    # The fullest is the header. pandas leaves the name of its index empty.
    fullest = max(rows[index].filled for index in candidates)
    for index in candidates:
        unnamed_index = width > 2 and not rows[index].fields[0]
        if rows[index].filled + unnamed_index >= fullest:
            break
    header, below = rows[index], rows[index + 1 :]
    _require_titles(rows[:index], header, width, clear_header=bool(numeric))
    if width == 1 and _is_lone_title(header, below):
        return None, below
    return header, below


def _require_titles(above: Sequence[Row], first: Row, width: int, *, clear_header: bool) -> None:
    """Rows above the table's `first` are dropped only if they cannot be its header or its data."""
    above = [row for row in above if not row.text.startswith("#")]
    for row in above:
        if not any(map(is_word, row.fields)):
            raise _uneven(row, width)
    if clear_header or not above:
        return
    last = above[-1]
    is_sentence = last.filled == 1 and " " in last.text.strip() and width > 2
    if last.line + 1 == first.line and not is_sentence:
        raise _uneven(last, width)
    like_a_header = last.filled > 1 and len({len(row.fields) for row in above}) == 1
    if like_a_header and not any(map(is_word, first.fields)):
        raise _uneven(last, width)


def _is_lone_title(top: Row, below: Sequence[Row]) -> bool:
    """Above a single column, several words and then a gap are a title, and not the column's name."""
    if " " not in top.fields[0] or len(below) < 2:
        return False
    if not below[0].filled:
        raise BadLineError(top.line, f"may be a title or a name: set skip={below[0].line} or header=True")
    return below[0].line - top.line > below[1].line - below[0].line


def count_fields(count: int) -> str:
    if count == 1:
        return "1 field"
    return f"{count} fields"


def _uneven(row: Row, width: int) -> BadLineError:
    return BadLineError(
        row.line,
        f"has {count_fields(len(row.fields))} and the rows below have {width}: {row.text!r:.80}. If it is "
        f'a title, set skip={row.line}. If not, rows are cut short, or need separator= or decimal=","',
    )


def _commented_header(comments: Lines, rows: Sequence[Row], separator: str, width: int) -> Row | None:
    """`# x y z` right above the data, as `numpy.savetxt` writes it."""
    line = rows[0].line - 1
    text = comments.get(line, "").lstrip()
    fields = split_fields(text.lstrip("#%/"), separator)
    if width == 1 or len(fields) != width or repeated(fields):
        return None
    if ANY_NUMBER.fullmatch(fields[0]) or not all(map(is_word, fields[1:])):
        return None
    return Row(line, text, fields)


def _refuse_split_decimals(body: Sequence[Row]) -> None:
    """`12,05` with no header is more likely one number than two."""
    if not all(re.fullmatch(r"-?\d+,\d+", row.text) for row in body):
        return
    for row in body:
        if re.fullmatch(r"0\d+", row.fields[1]):
            problem = f'has {row.text!r}, which may be one number or two: set decimal="," or separator=","'
            raise BadLineError(row.line, problem)


def _names(header: Row | None, width: int, given: Sequence[str] | None) -> tuple[list[str], frozenset[str]]:
    """The columns' names, and those that may be no more than a stray separator."""
    if given is not None:
        if len(given) != width:
            raise ValueError(f"names={list(given)!r} has {len(given)} names, for {count_fields(width)}")
        return list(given), frozenset()
    numbered = [f"column_{number}" for number in range(1, width + 1)]
    if header is None:
        return numbered, frozenset(numbered[1:][-1:])  # the last, unless it is the only one
    written = list(header.fields)
    if header.text.startswith("#"):
        written[0] = written[0].removeprefix("#")
    names = [name or default for name, default in zip(written, numbered, strict=True)]
    twice = repeated(names)
    if twice is not None:
        raise BadLineError(header.line, f"names the column {twice!r} twice: set names=, or header=False")
    return names, frozenset(names) - set(written)


def _find_decimal(body: Sequence[Row], columns: Sequence[int]) -> str | None:
    """The mark that the cells prove. 1.234 alone is taken as programs print it; 1,234 alone is refused."""
    proven = set()
    ambiguous: dict[str, tuple[int, str]] = {}  # for each mark, its first line and cell
    for row in body:
        if "." in proven and "," not in "".join(row.fields):
            continue  # only a cell with a comma could still show another mark
        for cell in (row.fields[column] for column in columns):
            both, one = _BOTH_MARKS.fullmatch(cell), _ONE_MARK.fullmatch(cell)
            if both:
                return both[1] or both[2]
            if one and _AMBIGUOUS_MARK.fullmatch(cell):
                ambiguous.setdefault(one[1], (row.line, cell))
            elif one:
                proven.add(one[1])
    if not proven and not ambiguous:
        return None
    if "." in proven or "," not in {*proven, *ambiguous}:
        return "."
    if proven and "." not in ambiguous:
        return ","
    line, cell = ambiguous["." if proven else ","]
    meanings = f"{cell.replace(',', '.')} or {cell.replace(',', '').replace('.', '')}"
    problem = f'has {cell!r}, which may mean {meanings}: set decimal="," or "."'
    raise BadLineError(line, problem)


def shows_decimal_comma(cell: str) -> bool:
    match = _ONE_MARK.fullmatch(cell)
    return match is not None and match[1] == "," and not _AMBIGUOUS_MARK.fullmatch(cell)
