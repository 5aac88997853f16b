"""Parses one block of delimited rows: straight into its columns' types, or with care if that fails."""

from typing import TypeAlias

import pyarrow as pa
from pyarrow import csv

from .cells import MISSING, InexactError, Words, as_numbers, as_text, may_have_rounded
from .layout import Layout
from .options import WHITESPACE
from .rows import squeeze, tidy

Piece: TypeAlias = pa.Array | Words | InexactError


class UnevenError(Exception):
    """A row of the block has too many fields, or too few."""


def parse_block(block: bytes, layout: Layout, kinds: dict[str, pa.DataType]) -> dict[str, Piece]:
    """The columns named in `kinds`, which holds the type that each has had so far."""
    if layout.separator == WHITESPACE:
        block = squeeze(block)
    pieces = None if _needs_tidying(block) else _parse_typed(block, layout, kinds)
    if pieces is not None and not _may_hold_empty_row(pieces):
        return pieces
    block = tidy(block, layout.separator, len(layout.names), numbers=layout.starts_with_numbers)
    return _parse_typed(block, layout, kinds) or _parse_cells(block, layout, kinds)


def _has(block: bytes, pair: bytes, rare: int) -> bool:
    """Looking for the rarer byte first is many times faster."""
    return pair[rare] in block and pair in block


def _needs_tidying(block: bytes) -> bool:
    return b"#" in block or _has(block, b"% ", 0) or _has(block, b"// ", 0) or _has(block, b' "', 1)


def _may_hold_empty_row(pieces: dict[str, Piece]) -> bool:
    return all(isinstance(piece, pa.Array) and piece.null_count for piece in pieces.values())


def _read(block: bytes, layout: Layout, kinds: dict[str, pa.DataType]) -> dict[str, pa.Array]:
    table = csv.read_csv(
        pa.BufferReader(block or b"\n"),
        csv.ReadOptions(column_names=layout.names, use_threads=False, block_size=len(block) + 2),
        csv.ParseOptions(delimiter=layout.separator, newlines_in_values=b'"' in block),
        csv.ConvertOptions(
            column_types=kinds,
            include_columns=list(kinds),
            null_values=MISSING,
            decimal_point=layout.decimal or ".",
            check_utf8=False,
        ),
    )
    columns = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
    return dict(zip(kinds, columns, strict=True))


def _parse_typed(block: bytes, layout: Layout, kinds: dict[str, pa.DataType]) -> dict[str, Piece] | None:
    # pyarrow reads hexadecimal integers, and wraps those past int64 around.
    if _has(block, b"0x", 1) or _has(block, b"0X", 1):
        return None
    try:
        columns = _read(block, layout, kinds)
    except pa.ArrowInvalid:
        return None
    if any(column.type == pa.float64() and may_have_rounded(column) for column in columns.values()):
        return None
    return {name: as_text(c) if c.type == pa.string() else c for name, c in columns.items()}


def _parse_cells(block: bytes, layout: Layout, kinds: dict[str, pa.DataType]) -> dict[str, Piece]:
    try:
        columns = _read(block, layout, dict.fromkeys(kinds, pa.string()))
    except pa.ArrowInvalid as error:
        raise UnevenError(str(error)) from None
    pieces: dict[str, Piece] = {}
    for name, cells in columns.items():
        try:
            pieces[name] = as_text(cells) if kinds[name] == pa.string() else as_numbers(cells, layout.decimal)
        except InexactError as error:
            pieces[name] = error
    return pieces
