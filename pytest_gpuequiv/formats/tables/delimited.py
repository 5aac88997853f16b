"""Reads delimited text. pyarrow splits it and converts plain numbers; `cells` converts the rest."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..decoding import LINE_LIMIT, BadLineError, Text
from ..digits import Padding
from ..plain_tables import cells_of, find_plain, read_numbers
from .buffers import arrow_array, arrow_copy, strings, values_of
from .cells import MISSING, BadCell, convert, is_word, may_be_rounded, may_have_overflowed, null_where
from .dialect import SAMPLE_ROWS, Dialect, count_fields, find_dialect, shows_decimal_comma
from .marks import mark_open_ended, printed_field
from .options import WHITESPACE, ReadOptions, require_columns
from .rows import contains, numbered_rows, require_closed_quotes, split_fields, squeeze, tidy

_FAST_BLOCK = 2 << 20  # bytes that pyarrow gives a thread. Larger blocks are slower, but fit longer rows
_PIECE = 32 << 20  # bytes copied for pyarrow at a time, so that the text is not in memory twice
_SMALL = 1 << 18  # bytes of a file that is read sooner without threads
_TINY = 2000  # rows of a plain file that is read sooner without pyarrow's reader
_LARGEST_PLAIN = 4 << 20  # bytes
_GUESSES = 4  # each wrong guess at the types costs up to one pass over the file
_TOP_BYTES = 1 << 18  # thousands of rows: enough to tell a column of text
_ENOUGH_ROWS = 20  # to tell by its length that the last value is cut


def thread_count(most: int) -> int:
    return min(int(pa.cpu_count()), most)


def read_delimited(whole: bytearray, options: ReadOptions) -> pa.Table:
    """The table in a file's text. What stands above the data is blanked in place, to spare a copy."""
    is_small = len(whole) < _LARGEST_PLAIN and whole.count(b"\n") < _TINY
    plain = _plain_table(bytes(whole)) if is_small and options == ReadOptions() else None
    if plain is not None:
        return plain
    require_closed_quotes(whole)
    dialect = find_dialect(whole, options)
    require_columns("text", options.text, dialect.names)
    require_columns("columns", options.columns or (), dialect.names)
    above = re.match(rb"(?:.*\n?){%d}" % (dialect.first_line - 1), whole)
    assert above
    whole[: above.end()] = b"\n" * (dialect.first_line - 1)
    top = whole.count(b"\n", dialect.first_line - 1, _TOP_BYTES)

    text, table = _parse_rows(whole, dialect, options)
    try:
        table = _convert_text(table, dialect, options, top)
    except BadCell as fault:
        line, _ = next(islice(numbered_rows(text, dialect.separator), fault.row, None))
        raise BadLineError(line, fault.problem) from None
    if whole.endswith(b"\n"):
        return table
    _refuse_cut_value(text, dialect)
    return mark_open_ended(table)


def _plain_table(content: bytes) -> pa.Table | None:
    plain = find_plain(content)
    if plain is None or (numbers := read_numbers(plain.rows, len(plain.names))) is None:
        return None
    width, spellings = len(plain.names), plain.rows.replace(b",", b" ").split()
    first_cells = cells_of(plain.first_rows(len(numbers)))
    fields, columns = [], []
    for place, (name, values) in enumerate(zip(plain.names, numbers.T, strict=True)):
        is_whole = b"".join(spellings[place::width]).translate(None, b"+-").isdigit()
        columns.append(arrow_array(values.astype(np.int64) if is_whole else values))
        fields.append(printed_field(name, columns[-1].type, first_cells[place::width]))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _parse_rows(text: Text, dialect: Dialect, options: ReadOptions) -> tuple[Text, pa.Table]:
    """The text as plain CSV, and its table. Tidying is slow, so it waits for a sign that it is needed."""
    shape = dialect.separator, len(dialect.names), dialect.starts_with_numbers
    if dialect.separator == WHITESPACE:
        text = squeeze(text)
    if contains(text, b"#", b"% ", b"// ", b' "'):
        text = tidy(text, *shape)
    try:
        table = _parse(text, dialect, options, _FAST_BLOCK)
    except pa.ArrowInvalid:
        table = None
    if table is not None and not all(column.null_count for column in table.columns):
        return text, table

    # There may be empty rows, lists without quotes, or very long rows.
    del table
    text = tidy(text, *shape)
    try:
        return text, _parse(text, dialect, options, 2 * LINE_LIMIT)
    except pa.ArrowInvalid as error:
        _refuse_uneven_row(text, dialect)
        raise ValueError(f"a row has text after a closing quote, or a control character: {error}") from None


def _parse(text: Text, dialect: Dialect, options: ReadOptions, block_size: int) -> pa.Table:
    """Columns of plain numbers as numbers, and the others as text. Raises ArrowInvalid for an uneven row.

    The sample gives a guess at each type. pyarrow's own inference would hold the whole file a second time.
    """
    all_text = dict.fromkeys(options.columns or dialect.names, pa.string())
    types = dialect.types | dict.fromkeys(options.text, pa.string())
    if contains(text, b"0x", b"0X"):  # pyarrow reads these as integers, and wraps them around past int64
        types |= {name: pa.string() for name in types if types[name] == pa.int64()}
    has_quotes = b'"' in text

    def read(types: dict[str, pa.DataType]) -> pa.Table:
        settings = (
            csv.ReadOptions(
                column_names=dialect.names, block_size=block_size, use_threads=len(text) >= _SMALL
            ),
            csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=has_quotes),
            csv.ConvertOptions(
                column_types=types,
                include_columns=[name for name in dialect.names if name in all_text],
                null_values=MISSING,
                decimal_point=dialect.decimal or ".",
                check_utf8=False,
            ),
        )
        sources = (pa.BufferReader(arrow_copy(piece)) for piece in _pieces(text, has_quotes))
        if len(text) < _SMALL:  # the streaming reader starts in half the time
            table = pa.concat_tables(csv.open_csv(source, *settings).read_all() for source in sources)
        else:
            table = pa.concat_tables(csv.read_csv(source, *settings) for source in sources)
        return pa.Table.from_arrays([_trimmed(column) for column in table.columns], table.column_names)

    for _ in range(_GUESSES):
        try:
            table = read(types)
        except pa.ArrowInvalid as error:
            column = re.match(r"In CSV column #(\d+)", str(error))
            if column is None:
                break
            wrong = [dialect.names[int(column[1])]]
        else:
            wrong = [
                name for name in all_text if may_be_rounded(table[name]) or may_have_overflowed(table[name])
            ]
            if not wrong:
                return table
        types |= dict.fromkeys(wrong, pa.string())
    return read(all_text)


def _pieces(text: Text, has_quotes: bool) -> Iterator[memoryview]:
    """The text, cut before a line end about every `_PIECE` bytes. With quotes, any line end may be in a field."""
    start, view = 0, memoryview(text or b"\n")  # pyarrow refuses an empty file
    while not has_quotes and (stop := text.find(b"\n", start + _PIECE)) != -1:
        yield view[start:stop]
        start = stop
    yield view[start:]


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column
    column = pc.utf8_trim_whitespace(column)
    return null_where(column, pc.equal(column, strings([""])[0]))


def _convert_text(table: pa.Table, dialect: Dialect, options: ReadOptions, top: int) -> pa.Table:
    """Give each column its final type, and note on its field how it was printed."""
    texts = {field.name: table[field.name] for field in table.schema if field.type == pa.string()}
    texts = {name: cells for name, cells in texts.items() if name not in options.text}
    decimal = dialect.decimal or _late_decimal_comma(texts, dialect)
    arguments = texts, texts.values(), repeat(decimal), repeat(top)
    with ThreadPoolExecutor(thread_count(8)) as pool:  # it starts threads only when it is used
        results = (pool.map if table.num_rows > top else map)(convert, *arguments)
        converted = dict(zip(texts, results, strict=True))

    fields, columns = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        column = converted.get(name, column)
        if column.null_count == len(column) and name not in options.text:
            if name in dialect.unnamed and not options.columns:
                continue
            column = pa.nulls(len(column))
        fields.append(printed_field(name, column.type, dialect.sample[name]))
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _late_decimal_comma(texts: dict[str, pa.ChunkedArray], dialect: Dialect) -> str | None:
    """A comma, if the sample held no fraction and the first one below it has a decimal comma."""
    firsts = []
    for name, cells in texts.items():
        if not any(map(is_word, dialect.sample[name])):
            rows = values_of(pc.match_substring_regex(cells, "[.,]")).nonzero()[0]
            firsts += [(row, cells[row].as_py()) for row in rows[:1].tolist()]
    for _, cell in sorted(firsts):
        if "." in cell:
            break
        if shows_decimal_comma(cell):
            return ","
    return None


def _refuse_uneven_row(text: Text, dialect: Dialect) -> None:
    width = len(dialect.names)
    for line, row in numbered_rows(text, dialect.separator):
        count = len(split_fields(row, dialect.separator))
        if count == width:
            continue
        cause = "a value holds the separator without quotes"
        if count < width:
            cause = "the row may be cut short"
        if dialect.separator == "," and width <= 2:
            cause += '. If the file has decimal commas, pass decimal=","'
        raise BadLineError(line, f"has {count_fields(count)}, not {width}: {cause}. It reads {row!r:.100}")


def _refuse_cut_value(text: Text, dialect: Dialect) -> None:
    """With no line end, the last value may be whole or cut. Refuse it if it is unlike those above."""
    if text.endswith(b"\n"):  # the last line held no data
        return
    start = len(text)
    for _ in range(SAMPLE_ROWS):
        start = max(text.rfind(b"\n", 0, start), 0)
    rows = [split_fields(row, dialect.separator) for _, row in numbered_rows(text[start:])]
    above = [fields[-1] for fields in rows[:-1] if len(fields) == len(dialect.names)]
    if above and all(above) and _looks_cut(rows[-1][-1], above):
        raise BadLineError(
            text.count(b"\n") + 1,
            f"has no line end, and its last value {rows[-1][-1]!r:.80} is shorter than those above: the "
            "file looks cut short. If it is whole, end the line",
        )


def _shape(number: str) -> str:
    """Return what a fixed format repeats in every number: -12.50 and 3.25 are both ".00"."""
    return re.sub(r"\d", "0", re.sub(r"^[-+]?\d*|(?<=[eEdD])[-+]?\d+$", "", number))


def _looks_cut(value: str, above: list[str]) -> bool:
    if not value or value.count("[") > value.count("]"):
        return True
    if not (value[-1].isdigit() or value[-1] in ".,") or not all(cell[-1].isdigit() for cell in above):
        return False
    shapes = {_shape(cell) for cell in above}
    if any(Padding.shown_by(above)) and len(shapes) == 1 and len(above) > 1:
        return _shape(value) not in shapes
    return value[-1] in ".," or (len(above) >= _ENOUGH_ROWS and len(value) < min(map(len, above)))
