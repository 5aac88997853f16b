"""Tells what a source is, by its type or its first bytes, and hands it to the right reader."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import framework_of, is_extended, to_numpy
from ..errors import UnreadableFile
from .delimited import read_delimited
from .json_lines import read_json_lines, without_comments
from .options import ReadOptions, repeated, require_columns
from .streams import TextFile, open_bytes, read_bytes

_ARROW_STREAM = b"\xff\xff\xff\xff"
_BINARY = re.compile(rb"(PAR1|ARROW1)[\x00-\x08\x0e-\x1f]|" + _ARROW_STREAM)
_NOT_TABLES = {
    b"PK\x03\x04": "a zip archive or a workbook: unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"\x93NUMPY": "a NumPy array: compare it with assert_aggregate_close",
    b"\x89HDF": "an HDF5 file: load its columns into a dict",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


def load(source: Any, options: ReadOptions) -> pa.Table:
    if not isinstance(source, str | os.PathLike):
        return _selected(_from_object(source), options)
    path = Path(source)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: it is {'a folder' if path.is_dir() else 'a pipe or a device'}, not a file")
    try:
        return _selected(_from_file(path, options), options)
    except ValueError as error:
        raise UnreadableFile(f"{path}: {error}") from None


def _selected(table: pa.Table, options: ReadOptions) -> pa.Table:
    if (twice := repeated(table.column_names)) is not None:
        raise ValueError(f"the table has two columns named {twice!r}: rename one")
    require_columns("columns", options.columns or (), table.column_names)
    return table.select(options.columns) if options.columns else table


def _from_file(path: Path, options: ReadOptions) -> pa.Table:
    with open_bytes(path) as stream:
        magic = read_bytes(stream, 32)
    if _BINARY.match(magic):
        return _from_binary(path, magic, options)
    for start, what in _NOT_TABLES.items():
        if magic.startswith(start):
            raise ValueError(f"it is {what}")
    file = TextFile(path, options.encoding, options.skip)
    top = without_comments(next((block for block in file.blocks(quotes=False) if block.strip()), b""))
    if re.match(rb'\s*\{\s*["}]', top):
        return read_json_lines(file)
    if re.match(rb'\s*(\[\s*\{\s*"|[\[{]\s*\Z)', top):
        raise ValueError("it is a JSON document: write one object on each line (JSON Lines)")
    return read_delimited(file, options)


def _from_binary(path: Path, magic: bytes, options: ReadOptions) -> pa.Table:
    kind = "Parquet" if magic.startswith(b"PAR1") else "Arrow"
    with open_bytes(path) as stream:
        source = stream if stream.seekable() else pa.BufferReader(read_bytes(stream, None))
        try:
            if kind == "Parquet":
                from pyarrow.parquet import ParquetFile

                file = ParquetFile(source)
                known = set(options.columns or ()) <= set(file.schema_arrow.names)
                return file.read(options.columns if known else None)
            reader = pa.ipc.open_stream if magic.startswith(_ARROW_STREAM) else pa.ipc.open_file
            table = reader(source).read_all()
            table.validate(full=True)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"the {kind} file is damaged or cut short ({str(error).strip()})") from None
    return table


def _is_a(value: Any, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _from_object(source: Any) -> pa.Table:
    if isinstance(source, pa.Table):
        return source
    try:
        if _is_a(source, "pandas", "DataFrame"):
            # An index with a name is data, such as a key. One without is only the rows' old places.
            named = any(name is not None for name in source.index.names if name not in source.columns)
            frame = (source.reset_index() if named else source).rename(columns=str)
            return pa.Table.from_pandas(frame, preserve_index=False)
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
        raise ValueError(
            f"this {type(source).__name__} is not a table of even, typed columns: {error}"
        ) from None
    raise TypeError(
        f"a {type(source).__name__} is not a table: give a path, a pyarrow, pandas or polars table, or a "
        "dict of columns"
    )


def _column(values: Any) -> Any:
    if framework_of(values) is None or isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    array = to_numpy(values)
    return pa.array(array.astype(np.float32) if is_extended(array.dtype) else array)
