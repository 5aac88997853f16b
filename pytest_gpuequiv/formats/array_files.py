"""Arrays in .npy, .npz and .safetensors files. Nothing here unpickles, and large arrays are memory-mapped."""

import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, dtype_named
from .errors import UnreadableFile

SUFFIXES = (".npy", ".npz", ".safetensors")
_SAFETENSORS_TYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip
_TYPE_CODES = {name: code for code, name in _SAFETENSORS_TYPES.items()}
_HEADER_LIMIT = 100_000_000  # the format's own
_MAP_FROM = 1 << 16  # bytes; a mapping costs a file descriptor
_BLOCK = 1 << 22


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of a .npy file, or the named arrays of the others. Raises ValueError for a damaged file."""
    try:
        if path.suffix.lower() == ".safetensors":
            return _read_safetensors(path)
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it does not start as one does")
        loaded = np.load(
            path, mmap_mode="r" if path.stat().st_size >= _MAP_FROM else None, allow_pickle=False
        )
        if isinstance(loaded, np.ndarray):
            return _typed(loaded)
        with loaded:
            return {name: _typed(loaded[name]) for name in loaded.files}
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # NumPy's, zipfile's and zlib's parsers each fail in ways of their own
        raise UnreadableFile(f"{path} cannot be read as a {path.suffix} file: {error}") from None


def _typed(array: Any) -> Array:
    if not isinstance(array, np.ndarray):
        raise ValueError("it holds something other than arrays")
    if array.dtype.kind == "V" and array.dtype.names is None:
        raise ValueError("NumPy saved it without its dtype, as it does bfloat16 and float8: use .safetensors")
    return array


def _read_safetensors(path: Path) -> dict[str, Array]:
    size = path.stat().st_size
    with open(path, "rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        if length > min(_HEADER_LIMIT, size - 8):
            raise ValueError("its header is longer than the file, or than the format allows")
        header = dict(json.loads(file.read(length)))
        whole = np.memmap(file, np.uint8, "c") if size >= _MAP_FROM else np.fromfile(path, np.uint8)
    data = np.asarray(whole)[8 + length :]
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise ValueError(f"{name!r} has the unsupported dtype {entry['dtype']!r}")
        dtype = dtype_named(_SAFETENSORS_TYPES[entry["dtype"]])
        start, end = entry["data_offsets"]
        if not 0 <= start <= end <= len(data) or end - start != math.prod(entry["shape"]) * dtype.itemsize:
            raise ValueError(f"the data of {name!r} is cut short, or does not fit its shape")
        arrays[name] = data[start:end].view(dtype).reshape(entry["shape"])
    return arrays


def safetensors_parts(name: str, array: Array) -> Iterator[bytes | memoryview]:
    """The bytes of a file that holds one array. A dtype that the format lacks is stored as its bytes."""
    code = _TYPE_CODES.get(array.dtype.name)
    shape = list(array.shape) if code else [array.nbytes]
    header = json.dumps({name: {"dtype": code or "U8", "shape": shape, "data_offsets": [0, array.nbytes]}})
    padded = header.ljust(-(-(len(header) + 8) // 64) * 64 - 8).encode()
    yield struct.pack("<Q", len(padded)) + padded
    yield from array_bytes(array)


def array_bytes(array: Array) -> Iterator[memoryview]:
    """The values in row-major order and little-endian, a few megabytes at a time."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    step = max(1, _BLOCK // max(1, array.itemsize))
    for start in range(0, array.size, step):
        block = np.ascontiguousarray(flat[start : start + step], little_endian(array.dtype))
        yield block.view(np.uint8).data


def little_endian(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("<")
