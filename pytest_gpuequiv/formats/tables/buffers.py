"""Arrow arrays to and from NumPy and Python, through their buffers.

pyarrow's own converters import pandas wherever it is installed, which takes longer than reading most tables.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = pa.Array | pa.ChunkedArray

_NUMBERS = "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"
_NUMPY_TYPES = {pa.from_numpy_dtype(np.dtype(code)).id: np.dtype(code) for code in _NUMBERS}
_BOOLEAN = pa.bool_().id


def numpy_type(kind: pa.DataType) -> np.dtype[Any]:
    return _NUMPY_TYPES[kind.id]


def values_of(column: Column) -> Array:
    """Numbers or booleans. An empty cell is NaN among floats, else 0 or False. Do not write to the result."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)  # with no copy
    kind = column.type
    if kind.id == _BOOLEAN:
        return values_of(column.cast(pa.uint8())).view(bool)
    dtype = numpy_type(kind)
    if not len(column):
        return np.empty(0, dtype)
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([values_of(chunk) for chunk in column.chunks])
    values = np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)
    if column.null_count:
        return np.where(values_of(column.is_null()), np.nan if dtype.kind == "f" else 0, values)
    return values


def arrow_array(values: Array) -> pa.Array:
    """A vector of numbers or booleans as an Arrow array."""
    if values.dtype == bool:
        return arrow_array(values.view(np.uint8)).cast(pa.bool_())
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, data])


def arrow_copy(data: bytes | bytearray | memoryview) -> pa.Buffer:
    """The bytes in Arrow's own memory, for its readers of CSV, JSON and Parquet.

    Their threads let go of the source some time after the read returns. Letting go of a Python object takes
    the GIL, and aborts the process if Python is exiting by then (apache/arrow#34314).
    """
    copy = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(copy).write(data)
    return copy


def strings(words: Sequence[str]) -> pa.Array:
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(words), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def binaries(offsets: Array, content: bytes) -> pa.Array:
    """The pieces of `content` between these offsets, with no copy. They need not be UTF-8."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64, copy=False)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), offsets.size - 1, buffers)


def binary_parts(pieces: pa.Array) -> tuple[Array, bytes]:
    """The inverse of `binaries`."""
    _, offsets, content = pieces.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(pieces) + 1, 8 * pieces.offset)
    return bounds - bounds[0], bytes(memoryview(content or b"")[bounds[0] : bounds[-1]])
