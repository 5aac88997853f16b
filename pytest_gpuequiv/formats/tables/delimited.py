"""Reads a file of delimited rows, block by block on several threads, and names the line of any fault."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa

from .blocks import Piece, UnevenError, parse_block
from .cells import InexactError, Words, finish_text, join_numbers
from .layout import SAMPLE_ROWS, Layout, find_layout, shows_decimal_comma
from .marks import Printed, mark_open_ended
from .options import ReadOptions, require_columns
from .rows import holds_no_data, numbered_rows, split_fields
from .streams import LINE_LIMIT, BadLineError, TextFile

_ENOUGH_ROWS = 20  # to tell from the others that the last value is cut


def thread_count(most: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, most)


def read_delimited(file: TextFile, options: ReadOptions) -> pa.Table:
    layout = find_layout(_top_of(file), options)
    require_columns("text", options.text, layout.names)
    require_columns("columns", options.columns or (), layout.names)
    reader = _Reader(file, layout, options)
    while (table := reader.read()) is None:
        pass
    return table


def _top_of(file: TextFile) -> str:
    """Enough to see the table below any comments."""
    top = b""
    for block in file.blocks():
        top += block
        rows = sum(bool(line.strip()) and not line.startswith(b"#") for line in top.split(b"\n"))
        if (
            rows >= SAMPLE_ROWS
            or (rows >= 4 and len(top) > LINE_LIMIT // 16)
            or len(top) > LINE_LIMIT + file.skip
        ):
            break
    return top.decode()


class _Reader:
    def __init__(self, file: TextFile, layout: Layout, options: ReadOptions) -> None:
        self.file, self.layout, self.text = file, layout, options.text
        self.droppable = frozenset() if options.columns else layout.unnamed
        # Every column starts as the narrowest type, and widens when a block needs it to.
        self.kinds = {
            name: pa.string() if name in options.text else pa.int64()
            for name in options.columns or layout.names
        }
        self.last_blocks: deque[bytes] = deque(maxlen=2)

    def read(self) -> pa.Table | None:
        """None if the file must be read again, because earlier blocks were read as the wrong type."""
        pieces: dict[str, list[pa.Array]] = {name: [] for name in self.kinds}
        for index, parsed in enumerate(self._parsed_blocks()):
            if self._shows_decimal_comma(parsed):
                self.layout = replace(self.layout, decimal=",")
                return None
            kept = [self._accept(name, piece, index, pieces) for name, piece in parsed.items()]
            if not all(kept):
                return None
        columns = {name: self._join(name, pieces.pop(name)) for name in list(pieces)}
        if any(column is None for column in columns.values()):
            return None
        table = self._table(columns)
        if self.last_blocks and not self.last_blocks[-1].endswith(b"\n"):
            self._refuse_cut_value()
            return mark_open_ended(table)
        return table

    def _data_blocks(self) -> Iterator[bytes]:
        above = self.layout.first_line - 1
        self.last_blocks.clear()
        for block in self.file.blocks():
            if above:
                *dropped, block = block.split(b"\n", above)
                above -= len(dropped)
                block = b"" if above else block
            if block:
                self.last_blocks.append(block)
            yield block

    def _parsed_blocks(self) -> Iterator[dict[str, Piece]]:
        threads = thread_count(8)
        waiting: deque[tuple[int, Future[dict[str, Piece]]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for index, block in enumerate(self._data_blocks()):
                waiting.append((index, pool.submit(parse_block, block, self.layout, dict(self.kinds))))
                # The first block settles the types for the others.
                if not index or len(waiting) > 2 * threads:
                    yield self._result(*waiting.popleft())
            while waiting:
                yield self._result(*waiting.popleft())

    def _result(self, index: int, parsed: Future[dict[str, Piece]]) -> dict[str, Piece]:
        try:
            return parsed.result()
        except UnevenError as error:
            width = len(self.layout.names)
            line, row, fields = self._find_row(index, lambda fields: len(fields) != width, str(error))
            cause = (
                "the row is cut short"
                if len(fields) < width
                else "a value holds the separator without quotes"
            )
            if self.layout.separator == "," and width <= 2:
                cause += ', or its commas are decimal="," marks'
            count = f"{len(fields)} field{'s' * (len(fields) != 1)}"
            raise BadLineError(line, f"has {count}, not {width}: {cause}. It reads {row!r:.100}") from None

    def _shows_decimal_comma(self, parsed: dict[str, Piece]) -> bool:
        """Whether the first fraction of the file, far below its top, has a comma."""
        if self.layout.decimal is not None or pa.float64() in self.kinds.values():
            return False
        words = [piece for piece in parsed.values() if isinstance(piece, Words)]
        return any(shows_decimal_comma(piece.first or "") for piece in words)

    def _accept(self, name: str, piece: Piece, index: int, pieces: dict[str, list[pa.Array]]) -> bool:
        """Keep a piece. False if it changes how the file must be read."""
        if isinstance(piece, InexactError):
            raise self._inexact(name, piece.value, index)
        if not isinstance(piece, Words):
            pieces[name].append(piece)
            if piece.type == pa.float64() or self.kinds[name] == pa.int64():
                self.kinds[name] = piece.type
            return True
        if piece.are_a_fault(sum(len(earlier) - earlier.null_count for earlier in pieces[name])):
            column = self.layout.names.index(name)
            line, _, _ = self._find_row(index, lambda fields: fields[column] == piece.first, str(piece.first))
            raise BadLineError(
                line,
                f"has {piece.first!r:.80} among the numbers of the column {name!r}. Correct it, start the "
                f"line with '# ' if it is not data, or set text=[{name!r}] to read the column as text",
            )
        self.kinds[name] = pa.string()
        return False

    def _join(self, name: str, pieces: list[pa.Array]) -> pa.ChunkedArray | None:
        if self.kinds[name] == pa.string():
            column = pa.chunked_array(pieces, pa.string())
            return column if name in self.text else finish_text(column)
        try:
            column = join_numbers(pieces)
        except InexactError as error:
            raise self._inexact(name, error.value, 0) from None
        if column is None:
            self.kinds[name] = pa.string()
        return column

    def _table(self, columns: dict[str, pa.ChunkedArray]) -> pa.Table:
        fields, arrays = [], []
        for place, name in enumerate(self.layout.names):
            column = columns.get(name)
            if column is not None and not (name in self.droppable and column.type == pa.null()):
                cells = [row[place] for row in self.layout.sample] if column.type == pa.float64() else []
                fields.append(Printed.shown_by(cells).field(name, column.type))
                arrays.append(column)
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))

    def _inexact(self, name: str, value: int, index: int) -> ValueError:
        column = self.layout.names.index(name)
        line, _, _ = self._find_row(index, lambda fields: str(value) in fields[column], f"{name}={value}")
        return BadLineError(
            line,
            f"has {value} in the column {name!r}, which also holds fractions; as a float it would lose "
            f"digits. Set text=[{name!r}] to keep them",
        )

    def _rows(self, text: str, first_line: int) -> Iterator[tuple[int, str, list[str]]]:
        layout = self.layout
        for line, row in numbered_rows(text, first_line):
            if not holds_no_data(
                row, layout.separator, len(layout.names), numbers=layout.starts_with_numbers
            ):
                yield line, row, split_fields(row, layout.separator)

    def _find_row(
        self, start: int, wanted: Callable[[list[str]], bool], cause: str
    ) -> tuple[int, str, list[str]]:
        """The first such row from the block at `start` on."""
        first_line = 1
        for index, block in enumerate(self.file.blocks()):
            if index >= start:
                for line, row, fields in self._rows(block.decode(), first_line):
                    if line >= self.layout.first_line and wanted(fields):
                        return line, row, fields
            first_line += block.count(b"\n")
        raise ValueError(f"a row has text after a closing quote, or a control character: {cause!r:.200}")

    def _refuse_cut_value(self) -> None:
        """With no line end, the last value may be whole or cut. Refuse it if it is unlike all the others."""
        *before, last = self.last_blocks
        if not (ending := list(self._rows(last.decode(), 1))):
            return
        value, width = ending[-1][2][-1], len(self.layout.names)
        lines = b"".join(before).split(b"\n")[-SAMPLE_ROWS:]
        others = [row[2][-1] for row in self._rows(b"\n".join(lines).decode(), 1) if len(row[2]) == width]
        if _looks_cut(value, others):
            line = sum(block.count(b"\n") for block in self.file.blocks()) + 1
            raise BadLineError(
                line,
                f"has no line end, and its last value {value!r:.80} is shorter than those above: the file "
                "looks cut short. If it is whole, end the line",
            )


def _looks_cut(value: str, others: list[str]) -> bool:
    if not others or not all(others):
        return False
    if not value or value.count("[") > value.count("]"):
        return True
    if not (value[-1].isdigit() or value[-1] in ".,") or not all(cell[-1].isdigit() for cell in others):
        return False
    printed = Printed.shown_by(others)
    if printed != Printed() and len(others) > 1:
        return Printed.shown_by([*others, value]) != printed
    return value[-1] in ".," or (len(others) >= _ENOUGH_ROWS and len(value) < min(map(len, others)))
