"""The leaves of HDF5 and NetCDF files: arrays that stay on disk, and data that lies in another file."""

import copy
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, StoredArray
from .errors import reading

Index = tuple[Any, ...]

DIMENSIONS = "DIMENSION_LIST"  # HDF5's attribute for a dataset's axes. It is read as their names
EMPTY_GROUP = "an empty group"

_BLOCK = 1 << 16  # elements
_WINDOW = 16 << 20  # bytes of a compressed dataset that each thread keeps unpacked
# What NetCDF leaves in the unwritten places of a variable with no _FillValue. Any value of a byte is data.
_DEFAULT_FILLS = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}


def escaped(name: str) -> str:
    """Return a dataset's name without "@", which marks an attribute."""
    return name.replace("@", "%40")


def is_unsigned(attributes: Mapping[str, Any]) -> bool:
    """NetCDF 3 has only signed integers, and marks those that stand for unsigned ones."""
    return "true" in str(attributes.get("_Unsigned")).lower()


def with_default_fill(attributes: Mapping[str, Any], stored_type: np.dtype[Any]) -> Mapping[str, Any]:
    """The attributes by which a NetCDF variable is read."""
    if stored_type.name not in _DEFAULT_FILLS or is_unsigned(attributes):
        return attributes
    return {"_FillValue": np.array(_DEFAULT_FILLS[stored_type.name], stored_type), **attributes}


class Elsewhere:
    """Stands for data that a file only points to. It is never opened."""

    def __init__(self, file: str, places: list[str]) -> None:
        """`places` say which data is meant, and `file` holds the first of them."""
        self.file, self.places = file, places

    def __repr__(self) -> str:
        return f"a link to {self.file!r}"


class Dataset(StoredArray):
    """An array in an open file, read a part at a time. It is valid until the file is closed.

    NetCDF's conventions apply: a fill value reads as NaN, and packed integers as the floats that they stand for.
    Other integers keep their fill values, since floats do not hold every integer.
    """

    def __init__(
        self,
        path: Path,
        fetch: Callable[[Index], Any],
        shape: tuple[int, ...],
        stored_type: np.dtype[Any],
        attributes: Mapping[str, Any] | None = None,
        chunks: tuple[int, ...] | None = None,
        position: int | None = None,
    ) -> None:
        """`chunks` is given for a compressed one, and `position` for one whose bytes lie in the file as they are."""
        self.position = position
        self.has_storage = True  # HDF5 allocates none until something is written
        self.path, self.fetch, self.shape, self.stored_type = path, fetch, shape, stored_type
        self.attributes, self.chunks = attributes or {}, chunks
        numeric = self.stored_type.kind in "iuf"
        self._meant_type = stored_type.newbyteorder("=")
        if stored_type.kind == "i" and is_unsigned(self.attributes):
            self._meant_type = np.dtype(f"u{stored_type.itemsize}")
        self.scale = self.offset = 0.0
        if numeric and "scale_factor" in self.attributes and self.stored_type.kind != "f":
            self.scale = next(iter(self._numbers("scale_factor")), 0.0)
            self.offset = next(iter(self._numbers("add_offset")), 0.0)
        self.dtype = np.dtype(np.float64) if self.scale else self._meant_type
        self.fills = [*self._numbers("_FillValue"), *self._numbers("missing_value")] if numeric else []
        if self._meant_type.kind != stored_type.kind:  # the attribute has the stored type, so 65535 reads -1
            self.fills = [fill + 256**stored_type.itemsize if fill < 0 else fill for fill in self.fills]
        self.size = math.prod(self.shape)
        self._cache = threading.local()

    def _numbers(self, name: str) -> list[float]:
        values = np.asarray(self.attributes.get(name, ()))
        if values.dtype.kind not in "iuf":
            return []
        return [value.item() for value in values.flat]

    def __getitem__(self, index: Index) -> Array:
        with reading(self.path, (OSError, RuntimeError, ValueError, TypeError)):
            return self._unpacked(np.asarray(self.fetch(index)))

    def _unpacked(self, stored: Array) -> Array:
        stored = stored.astype(self._meant_type, copy=False)
        values = stored.astype(self.dtype, copy=False)
        if self.scale:
            values = np.asarray(values * self.scale + self.offset)
        for fill in self.fills if self.dtype.kind == "f" else ():
            with np.errstate(over="ignore"):
                values = np.where(stored == fill, np.nan, values)
        return values

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[(...,)], dtype)

    def as_stored(self) -> "Dataset":
        """With its fill values, and still packed."""
        return Dataset(self.path, self.fetch, self.shape, self.stored_type, None, self.chunks, self.position)

    def with_fills_as_nan(self) -> "Dataset":
        """Integers that have a fill value, as floats."""
        if self.dtype.kind == "f" or not self.fills:
            return self
        floats = copy.copy(self)
        floats.dtype, floats._cache = np.dtype(np.float64), threading.local()
        return floats

    def is_unwritten(self) -> bool:
        """Whether it holds nothing but fill values. It reads only as far as the first other value."""
        if not (self.fills and self.size):
            return False
        floats = self.with_fills_as_nan()
        return all(
            np.isnan(floats.read(start, start + _BLOCK)).all() for start in range(0, self.size, _BLOCK)
        )

    def part(self, name: str) -> "Dataset":
        """One field of a dataset of records."""
        kind = self.stored_type[name]

        def fetch(index: Index) -> Any:
            rank = len(self.shape)
            return np.asarray(self.fetch(index[:rank]))[name][_remaining(index, rank)]

        return Dataset(self.path, fetch, self.shape + kind.shape, kind.base)

    def read(self, start: int, stop: int) -> Array:
        if self.position is not None and start < self.size:
            # A mapping needs neither a copy nor the library's lock, and is gone with the block.
            offset, count = self.position + start * self.stored_type.itemsize, min(stop, self.size) - start
            return self._unpacked(np.asarray(np.memmap(self.path, self.stored_type, "r", offset, (count,))))
        if self.chunks is None:
            return self._read_span(start, stop)
        # A chunk is unpacked whole for any part of it, so reads share a window of whole layers of chunks.
        window = max(1, _WINDOW // self.dtype.itemsize)
        layer = self.chunks[0] * math.prod(self.shape[1:])
        if layer < window:
            window -= window % layer
        pieces = []
        for first in range(start - start % window, stop, window):
            if getattr(self._cache, "first", None) != first:
                self._cache.values = None  # freed before the next is read
                self._cache.values = self._read_span(first, min(first + window, self.size))
                self._cache.first = first
            pieces.append(self._cache.values[max(start - first, 0) : stop - first])
        return np.concatenate(pieces)

    def _read_span(self, start: int, stop: int) -> Array:
        pieces = [self[index].reshape(-1) for index in _boxes(self.shape, start, min(stop, self.size))]
        if len(pieces) == 1:
            return pieces[0]
        return np.concatenate([np.empty(0, self.dtype), *pieces])


def _remaining(index: Index, rank: int) -> Index:
    """What is left of `index` to apply once its first `rank` axes have been."""
    return (*(slice(None) for axis in index[:rank] if isinstance(axis, slice)), *index[rank:])


def _boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Index]:
    """The few indices that together select the elements `start:stop` in C order."""
    if start >= stop:
        return
    if len(shape) <= 1:
        yield (slice(start, stop),) * len(shape)
        return
    inner = math.prod(shape[1:])
    (first, head), (last, tail) = divmod(start, inner), divmod(stop, inner)
    if first == last:
        yield from ((first, *box) for box in _boxes(shape[1:], head, tail))
        return
    if head:
        yield from ((first, *box) for box in _boxes(shape[1:], head, inner))
        first += 1
    if first < last:
        yield (slice(first, last),)
    yield from ((last, *box) for box in _boxes(shape[1:], 0, tail))
