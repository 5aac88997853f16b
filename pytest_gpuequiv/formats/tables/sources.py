"""Tells what a source is, by its type or its first bytes, and hands it to the right reader."""

import io
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import framework_of, is_extended, to_numpy
from ..decoding import BadLineError, Text, open_bytes, read_start, read_text, require_short_lines
from ..errors import reading
from ..limits import require_columns_fit, require_size
from .buffers import arrow_copy
from .delimited import read_delimited
from .json_lines import is_json_lines, read_json_lines
from .options import ReadOptions, repeated, require_columns

Edit = Callable[[Text], Text]

_ARROW_STREAM = b"\xff\xff\xff\xff"
# A control character follows the magic word, which tells it from a header that starts with the same letters.
_ARROW_OR_PARQUET = re.compile(rb"(PAR1|ARROW1)[\x00-\x08\x0e-\x1f]|" + _ARROW_STREAM)
_NOT_TABLES = {
    b"PK\x03\x04": "a zip archive or a workbook: unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"\x93NUMPY": "a NumPy array: compare it with assert_aggregate_close",
    b"\x89HDF": "an HDF5 file: compare it with assert_files_close",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


def load(source: Any, options: ReadOptions, edit: Edit | None = None) -> pa.Table:
    """`edit` may change the text of a text file before it is parsed."""
    if not isinstance(source, str | os.PathLike):
        return _selected(_from_object(source), options)
    path = Path(source)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: it is a folder, a pipe or a device, not a file")
    with reading(path, (ValueError,)):
        return _selected(_from_file(path, options, edit), options)


def _selected(table: pa.Table, options: ReadOptions) -> pa.Table:
    twice = repeated(table.column_names)
    if twice is not None:
        raise ValueError(f"the table has two columns named {twice!r}: rename one")
    if options.columns is None:
        return table
    require_columns("columns", options.columns, table.column_names)
    return table.select(options.columns)


def _from_file(path: Path, options: ReadOptions, edit: Edit | None) -> pa.Table:
    magic = read_start(path, max(map(len, _NOT_TABLES)))
    if _ARROW_OR_PARQUET.match(magic):
        return _from_binary(path, magic, options)
    for start, what in _NOT_TABLES.items():
        if magic.startswith(start):
            raise ValueError(f"it is {what}")
    text = read_text(path, options.encoding, options.skip, strict=True)
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise BadLineError(line, "holds a NUL byte: the file is binary, or was not written to its end")
    require_short_lines(text)
    if edit:
        text = bytearray(edit(text))
    if is_json_lines(text):
        return read_json_lines(text)
    return read_delimited(text, options)


def _from_binary(path: Path, magic: bytes, options: ReadOptions) -> pa.Table:
    """It is read, not mapped: the table must not change when a later run writes the file again."""
    kind = "Parquet" if magic.startswith(b"PAR1") else "Arrow"
    damaged = f": the {kind} file is damaged or cut short"
    stored = path.stat().st_size
    with reading(path, (pa.ArrowException, OSError), damaged), _open_for_arrow(path) as source:
        if kind == "Parquet":
            from pyarrow.parquet import ParquetFile  # a slow import

            file = ParquetFile(source)
            facts = file.metadata
            require_columns_fit(facts.num_columns)
            encoded = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
            # A column of one value is encoded in a few bytes, and takes at least a byte a row in memory.
            require_size(max(encoded, facts.num_rows * facts.num_columns), stored)
            if set(options.columns or ()) <= set(file.schema_arrow.names):
                return file.read(options.columns)
            return file.read()  # for the message that lists its columns
        if magic.startswith(_ARROW_STREAM):
            batches = reader = pa.ipc.open_stream(source)
        else:
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        require_columns_fit(len(reader.schema))
        kept, size = [], 0
        for batch in batches:
            kept.append(batch)
            size += batch.get_total_buffer_size()
            require_size(size, stored)
        table = pa.Table.from_batches(kept, reader.schema)
        table.validate(full=True)
        return table


def _open_for_arrow(path: Path) -> pa.NativeFile:
    """The file's unpacked bytes, with no Python object behind them: see `arrow_copy`."""
    stored = path.stat().st_size
    with open_bytes(path) as stream:
        if isinstance(stream, io.BufferedReader):  # it is not compressed
            return pa.OSFile(os.fsencode(path))
        unpacked = bytearray()
        while block := stream.read(1 << 22):
            unpacked += block
            require_size(len(unpacked), stored)
    return pa.BufferReader(arrow_copy(unpacked))


def _is_a(value: Any, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _from_object(source: Any) -> pa.Table:
    if isinstance(source, pa.Table):
        return source
    kind = type(source).__name__
    try:
        if _is_a(source, "pandas", "DataFrame"):
            # An index with a name is data, such as a key. One without is only the rows' old places.
            if any(name is not None and name not in source.columns for name in source.index.names):
                source = source.reset_index()
            return _from_pandas(source)
        if _is_a(source, "polars", "LazyFrame"):
            source = source.collect()
        if _is_a(source, "polars", "DataFrame"):
            return source.to_arrow()
        if isinstance(source, np.ndarray) and source.dtype.names:
            source = {name: source[name] for name in source.dtype.names}
        if isinstance(source, Mapping):
            return pa.table({str(name): _column(values) for name, values in source.items()})
        if hasattr(source, "__arrow_c_stream__"):
            return pa.table(source)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"this {kind} is not a table of even, typed columns: {error}") from None
    raise TypeError(
        f"a {kind} is not a table: give a path, an Arrow, pandas or polars table, or a dict of columns"
    )


def _from_pandas(frame: Any) -> pa.Table:
    """pyarrow's own converter spends more on describing a small frame than the check does on judging it."""
    kind, *others = set(frame.dtypes.values) or [None]
    if not others and isinstance(kind, np.dtype) and kind.kind in "iuf":
        columns = frame.to_numpy().T
    else:
        columns = (column for _, column in frame.items())
    names, arrays = list(map(str, frame.columns.tolist())), []
    for name, column in zip(names, columns, strict=True):
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except pa.ArrowException as error:
            raise pa.ArrowInvalid(f"in the column {name!r}: {error}") from None
    return pa.Table.from_arrays(arrays, names)


def _column(values: Any) -> Any:
    if framework_of(values) is None or isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    array = to_numpy(values)
    if is_extended(array.dtype):  # Arrow has no bfloat16 or float8
        array = array.astype(np.float32)
    return pa.array(array)
