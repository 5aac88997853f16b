"""Arrays in .npy, .npz and .safetensors files. Nothing here unpickles, and large arrays are memory-mapped."""

import json
import math
import mmap
import resource
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from .arrays import Array, dtype_named
from .errors import reading
from .limits import require_items_fit, require_size
from .unusual import unpack_float4

SUFFIXES = (".npy", ".npz", ".safetensors")
_SAFETENSORS_TYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz",
}  # fmt: skip
_TYPE_CODES = {name: code for code, name in _SAFETENSORS_TYPES.items()}
_HEADER_LIMIT = 100_000_000  # bytes: the format's own
_ALIGNMENT = 64  # bytes to which a header is padded, so that the data suits any dtype
_MAP_FROM = 1 << 20  # bytes. Smaller files are read, which is as quick
_maps: WeakSet[mmap.mmap] = WeakSet()
_BLOCK = 1 << 22  # bytes of an array that are copied at a time


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of a .npy file, or the named arrays of the others. Raises ValueError for a damaged file."""
    # The parsers of NumPy, zipfile and zlib each fail in ways of their own.
    with reading(path, (Exception,), f" cannot be read as a {path.suffix} file"):
        if path.suffix.lower() == ".safetensors":
            return _read_safetensors(path)
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it does not start as one does")
        mode: Any = "r" if path.stat().st_size >= _MAP_FROM else None
        try:
            loaded = np.load(str(path), mmap_mode=mode, allow_pickle=False)
        except MemoryError:
            raise ValueError("it is far smaller than its header says") from None
        if isinstance(loaded, np.memmap):  # only its header is used
            data = load_bytes(path)
            return _typed(np.ndarray(loaded.shape, loaded.dtype, data, loaded.offset, loaded.strides))
        if isinstance(loaded, np.ndarray):
            return _typed(loaded)
        with loaded:
            members = loaded.zip.infolist()
            require_items_fit(len(members), "arrays")
            require_size(sum(member.file_size for member in members), path.stat().st_size)
            return {name: _typed(loaded[name]) for name in loaded.files}


def load_bytes(path: Path, access: int = mmap.ACCESS_READ) -> Array:
    """A file's bytes. Each mapping keeps a file open, so they get only a quarter of the process's limit."""
    most_open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if path.stat().st_size < _MAP_FROM or 4 * len(_maps) >= most_open_files:
        return np.fromfile(path, np.uint8)
    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=access)
    _maps.add(mapping)
    return np.frombuffer(mapping, np.uint8)


def _typed(array: Any) -> Array:
    if not isinstance(array, np.ndarray):
        raise ValueError("it holds something other than arrays")
    if array.dtype.kind == "V" and array.dtype.names is None:
        raise ValueError("NumPy saved it without its dtype, as it does bfloat16 and float8: use .safetensors")
    return array


def _read_safetensors(path: Path) -> dict[str, Array]:
    whole = load_bytes(path, mmap.ACCESS_COPY)  # PyTorch takes no read-only array
    (length,) = struct.unpack("<Q", whole[:8].tobytes())
    if length > min(_HEADER_LIMIT, whole.size - 8):
        raise ValueError("its header is longer than the file, or than the format allows")
    header, data = dict(json.loads(whole[8 : 8 + length].tobytes())), whole[8 + length :]
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        raw = data[start:end]
        if entry["dtype"] == "F4":
            raw = unpack_float4(raw)
            dtype = raw.dtype
        elif entry["dtype"] in _SAFETENSORS_TYPES:
            dtype = dtype_named(_SAFETENSORS_TYPES[entry["dtype"]])
        else:
            raise ValueError(f"{name!r} has the unsupported dtype {entry['dtype']!r}")
        if not 0 <= start <= end <= len(data) or raw.size != math.prod(entry["shape"]) * dtype.itemsize:
            raise ValueError(f"the data of {name!r} is cut short, or does not fit its shape")
        arrays[name] = raw.view(dtype).reshape(entry["shape"])
    return arrays


def safetensors_parts(name: str, array: Array) -> Iterator[bytes | memoryview]:
    """The bytes of a file that holds one array. A dtype that the format lacks is stored as its bytes."""
    entry = {"dtype": "U8", "shape": [array.nbytes], "data_offsets": [0, array.nbytes]}
    if array.dtype.name in _TYPE_CODES:
        entry |= {"dtype": _TYPE_CODES[array.dtype.name], "shape": list(array.shape)}
    header = json.dumps({name: entry}).encode()
    padded = header + b" " * (-(8 + len(header)) % _ALIGNMENT)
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
    if dtype.isnative:
        return dtype
    return dtype.newbyteorder("<")
