"""Arrow arrays to and from NumPy and Python, through their buffers.

pyarrow's own converters import pandas wherever it is installed, which takes longer than reading most tables.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = pa.Array | pa.ChunkedArray


def numpy_type(kind: pa.DataType) -> np.dtype[Any]:
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.dtype(f"{letter}{kind.byte_width}")


def values_of(column: Column) -> Array:
    """Numbers or booleans. An empty cell is NaN among floats, else 0 or False. Do not write to the result."""
    boolean = column.type == pa.bool_()
    column = column.cast(pa.uint8()) if boolean else column
    dtype = numpy_type(column.type)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    parts = [
        np.frombuffer(c.buffers()[1], dtype, len(c), c.offset * dtype.itemsize) for c in chunks if len(c)
    ]
    values: Array = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts])
    if column.null_count:
        values = np.where(values_of(column.is_null()), np.nan if dtype.kind == "f" else 0, values)
    return values.view(bool) if boolean else values


def arrow_array(values: Array) -> pa.Array:
    """Of a vector of numbers or booleans."""
    if values.dtype == bool:
        return arrow_array(values.view(np.uint8)).cast(pa.bool_())
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, data])


def strings(words: Sequence[str]) -> pa.Array:
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(words), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def emptied(cells: pa.Array, where: pa.Array) -> pa.Array:
    """With null wherever `where` is true."""
    return pc.if_else(where, pa.nulls(1, cells.type)[0], cells) if where.true_count else cells
