"""Tables from files and data frames. Importing this package does not import pyarrow."""

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["is_table_file", "read_table"]

_TEXT = (".csv", ".tsv", ".tab", ".psv", ".jsonl", ".ndjson")
_BINARY = (".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def is_table_file(path: str | os.PathLike[str]) -> bool:
    """Whether the name says so. `.txt` and `.dat` do not, though `read_table` reads them."""
    name = PurePath(os.fspath(path).lower())
    return (PurePath(name.stem) if name.suffix in _COMPRESSED else name).suffix in _TEXT + _BINARY


def read_table(
    path: Any,
    *,
    columns: str | Sequence[str] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    skip: int = 0,
    text: str | Sequence[str] = (),
) -> "pa.Table":
    """Read a table file, or convert a pyarrow, pandas or polars table or a dict of columns.

    The format is told from the content. A file that could be read in two ways, or is damaged, raises a
    ValueError that names the line and the option that settles it.

    columns: read only these.
    separator: one character, or "whitespace".
    decimal: "." or ",".
    header: whether the first row holds the names. Without one they are column_1, column_2, ...
    names: the names to use instead.
    skip: lines to pass over at the top.
    text: columns to keep as text although they hold numbers.
    """
    from .options import ReadOptions, column_names
    from .sources import load

    options = ReadOptions(
        columns=None if columns is None else column_names("columns", columns),
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        names=None if names is None else column_names("names", names),
        skip=skip,
        text=column_names("text", text),
    )
    return load(path, options)
