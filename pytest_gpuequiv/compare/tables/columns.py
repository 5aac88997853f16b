"""Arrow columns in the forms that comparing needs: one type for several, NumPy values, and codes."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables.buffers import Array, values_of

_DENSE = 4  # whole numbers that span at most this many times their count are their own codes


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the encodings that do not change a value. Lists and structs become JSON text."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        parts = [plain(pa.chunked_array([part.dictionary])).take(part.indices) for part in column.chunks]
        empty = plain(pa.chunked_array([], kind.value_type))
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks], empty.type)
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        cells = (
            None if v is None else json.dumps(v, sort_keys=True, default=str) for v in column.to_pylist()
        )
        return pa.chunked_array([pa.array(cells, pa.large_string())])
    if kind == pa.binary_view():
        return column.cast(pa.large_binary())
    return column.cast(pa.large_string()) if is_text(kind) else column


def numbers(column: pa.ChunkedArray) -> tuple[Array, Array | None]:
    """The values, and where they are missing. There a float is NaN and an integer 0."""
    return values_of(column), values_of(column.is_null()) if column.null_count else None


def one_type(columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """The same values in a type that holds them all; as text, if no other does."""
    kinds = list(dict.fromkeys(column.type for column in columns))
    if all(is_number(kind) or kind == pa.null() for kind in kinds):
        if any(map(pa.types.is_floating, kinds)):
            # Adding zero makes -0 and 0 one value.
            columns = [
                pc.add(c.cast(pa.float64()), 0.0) if pa.types.is_floating(c.type) else c for c in columns
            ]
            kinds = [pa.float64()]
        kinds += [pa.int64(), pa.uint64()]
    for kind in kinds:
        try:
            return [column.cast(kind) for column in columns]
        except pa.ArrowException:
            continue
    return [column.cast(pa.large_string()) for column in columns]


def encode(tables: Sequence[pa.Table], names: Sequence[str]) -> tuple[list[Array], int]:
    """For each table, a code per row that is equal where these columns are; and a bound above every code."""
    codes, size = _encode_one([table[names[0]] for table in tables])
    for name in names[1:]:
        more, more_size = _encode_one([table[name] for table in tables])
        pairs = [
            first.astype(np.int64) * more_size + second for first, second in zip(codes, more, strict=True)
        ]
        codes, size = _encode_integers(pairs)
    return codes, size


def _encode_one(columns: Sequence[pa.ChunkedArray]) -> tuple[list[Array], int]:
    columns = one_type(columns)
    kind = columns[0].type
    if pa.types.is_integer(kind) and not any(column.null_count for column in columns):
        return _encode_integers([values_of(column) for column in columns])
    joined = pa.chunked_array([part for column in columns for part in column.chunks], kind)
    encoded = (
        joined.cast(pa.int8() if kind == pa.null() else kind).combine_chunks().dictionary_encode("encode")
    )
    return _split(values_of(encoded.indices), [len(column) for column in columns]), len(encoded.dictionary)


def _encode_integers(arrays: Sequence[Array]) -> tuple[list[Array], int]:
    sizes = [array.size for array in arrays]
    low = min((int(array.min()) for array in arrays if array.size), default=0)
    span = max((int(array.max()) for array in arrays if array.size), default=0) - low + 1
    if span <= _DENSE * max(sizes):
        wide = [array if array.itemsize == 8 else array.astype(np.int64) for array in arrays]
        return [(array - low if low else array).view(np.int64) for array in wide], span
    distinct, codes = np.unique(np.concatenate(arrays), return_inverse=True)
    return _split(codes, sizes), distinct.size


def _split(array: Array, sizes: Sequence[int]) -> list[Array]:
    return np.split(array, np.cumsum(sizes)[:-1])


def shown(value: Any) -> str:
    """A cell in a message."""
    if value is None:
        return "empty"
    return f"{value!r:.80}" if isinstance(value, str | bytes) else str(value)


def name_row(table: pa.Table, key: Sequence[str], row: int) -> str:
    """ "p=17", or "row 17" counted from 0."""
    return ", ".join(f"{name}={shown(table[name][row].as_py())}" for name in key) or f"row {row}"
