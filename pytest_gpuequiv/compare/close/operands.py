"""The arrays of one comparison: how to read any stretch of them, and how to cut them into rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...formats.arrays import Array, StoredArray, device_view, dtype_of, host_array, to_numpy
from ..cuda.runtime import DEVICE_ERRORS, read_device
from ..elements import kind_of, sliceable
from ..wording import place, show

_SOON_COPIED = 1 << 11  # elements


class Source:
    """One array. A GPU array stays on its device."""

    def __init__(self, value: Any, name: str) -> None:
        self.hidden: Array | None = None  # the mask of a masked array that hides something
        self.view, value = None, host_array(value)
        if type(value) is not np.ndarray:
            self.view = device_view(value)
            value = value if self.view else sliceable(value)
            if isinstance(value, np.ma.MaskedArray):
                self.hidden = np.ma.getmaskarray(value) if np.ma.getmask(value).any() else None
                value = np.asarray(value)
        self.value, self.on_host = value, isinstance(value, np.ndarray)
        described = value if self.on_host else self.view
        self.dtype: np.dtype[Any] = dtype_of(value) if described is None else described.dtype
        self.shape: tuple[int, ...] = tuple(value.shape) if described is None else described.shape
        self.kind = kind_of(self.dtype)
        if self.kind not in "biufc":
            raise TypeError(f"{name} has dtype {self.dtype}: give numbers, or use assert_exact")

    def read(self, start: int, stop: int) -> Array:
        """Elements `start:stop` in C order, on the host. It may be a view: do not write to it."""
        if self.on_host and (
            self.value.flags.c_contiguous or self.value.size <= max(stop - start, _SOON_COPIED)
        ):
            flat: Array = self.value.ravel()
            return flat[start:stop]
        if isinstance(self.value, StoredArray):
            return self.value.read(start, stop)
        if self.view is not None:
            try:
                return read_device(self.view, start, stop)
            except DEVICE_ERRORS:
                self.value = sliceable(self.value)  # the array's own framework may still manage
        pieces = [to_numpy(piece).reshape(-1) for piece in _pieces(self.value, start, stop)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def item(self, flat: int) -> str:
        """One element, as reports print it."""
        return show(self.read(flat, flat + 1)[0])


def _pieces(array: Any, start: int, stop: int) -> Iterator[Any]:
    """The few slices of `array` that together hold its elements `start:stop`."""
    if len(array.shape) <= 1:
        yield array[start:stop] if array.shape else array
        return
    inner = math.prod(array.shape[1:])
    (first, head), (last, tail) = divmod(start, inner), divmod(stop, inner)
    if first == last:
        yield from _pieces(array[first], head, tail)
        return
    if head:
        yield from _pieces(array[first], head, inner)
        first += 1
    if first < last:
        yield array[first:last]
    if tail:
        yield from _pieces(array[last], 0, tail)


@dataclass
class Pair:
    """Two arrays of one shape, and the elements of them to compare."""

    actual: Source
    expected: Source
    mask: Source | None = None  # True: compare
    shown: Source | None = None  # what reports print for `actual`, if that has been adjusted

    @property
    def complex(self) -> bool:
        return "c" in (self.actual.kind, self.expected.kind)

    def kept(self, start: int, stop: int) -> Array | None:
        """Which of these elements to compare; None for all."""
        return None if self.mask is None else self.mask.read(start, stop)

    def window(self, start: int, stop: int) -> tuple[Array, Array]:
        """Both sides in double precision. Elements that the mask leaves out read as NaN on both."""
        dtype = np.complex128 if self.complex else np.float64
        actual, expected = (side.read(start, stop).astype(dtype) for side in (self.actual, self.expected))
        if (kept := self.kept(start, stop)) is not None:
            actual[~kept] = expected[~kept] = np.nan
        return actual, expected

    def values(self, flat: int) -> str:
        return f"actual {(self.shown or self.actual).item(flat)}, expected {self.expected.item(flat)}"


def mask_of(values: Source, mask: Any) -> Source | None:
    """True where the option `mask` keeps an element, and a masked array does not hide it."""
    kept = None if mask is None else _broadcast_mask(mask, values.shape)
    if values.hidden is None:
        return kept
    return Source(~values.hidden if kept is None else ~values.hidden & to_numpy(kept.value), "mask")


def _broadcast_mask(mask: Any, shape: tuple[int, ...]) -> Source:
    source = Source(mask, "mask")
    if source.kind != "b":
        raise TypeError(f"mask has dtype {source.dtype}: give booleans, True where elements are compared")
    if source.shape == shape:
        return source
    try:
        return Source(np.broadcast_to(to_numpy(source.value), shape), "mask")
    except ValueError:
        raise ValueError(
            f"mask has shape {source.shape}, which does not broadcast to {shape}: add axes, as in "
            "mask[:, None], or nest the masks like the outputs"
        ) from None


MAX_LINES = 1 << 21
MAX_COLUMNS = 1 << 18
MAP_SIDE = 32
_MIN_BLOCK = 1024


@dataclass(frozen=True, eq=False)  # `of` keeps one for each shape, and it is the key of other caches
class Layout:
    """The elements in C order, `width` to a line of the grid. The last line may be short.

    A row is a run along the last axis longer than 1. As a rule each line is one row. Past `MAX_LINES` rows, a
    line holds `stack` of them. A vector, or a row past `MAX_COLUMNS` elements, is `folded` into blocks.
    """

    shape: tuple[int, ...]
    size: int
    rows: int
    columns: int
    folded: bool
    stack: int
    width: int

    @classmethod
    @lru_cache(maxsize=4096)
    def of(cls, shape: tuple[int, ...]) -> "Layout":
        size = math.prod(shape)
        columns = next((length for length in reversed(shape) if length > 1), 1)
        rows = size // columns
        if rows == 1 or columns > MAX_COLUMNS:
            block = min(max(_MIN_BLOCK, 1 << (size.bit_length() // 2)), MAX_COLUMNS // 4)
            return cls(shape, size, rows, columns, True, 1, min(size, block))
        stack = -(-rows // MAX_LINES)
        return cls(shape, size, rows, columns, False, stack, stack * columns)

    @cached_property
    def height(self) -> int:
        return -(-self.size // self.width)

    @cached_property
    def period(self) -> int:
        """After how many places along a line the columns repeat."""
        return self.width // self.stack

    @property
    def places(self) -> int:
        """How many column sums are kept."""
        return 0 if self.folded else self.width

    @cached_property
    def tile(self) -> tuple[int, int]:
        """The lines and columns that one entry of the error map covers."""
        return -(-self.height // MAP_SIDE), -(-self.period // MAP_SIDE)

    @cached_property
    def map_shape(self) -> tuple[int, int]:
        return -(-self.height // self.tile[0]), -(-self.period // self.tile[1])

    @property
    def line_name(self) -> str:
        return "block" if self.folded else "row"

    @property
    def map_rows(self) -> int:
        return self.height if self.folded else self.rows

    def element(self, flat: int) -> str:
        """An index as the user would type it; empty for a scalar."""
        return place(flat, self.shape)

    def row(self, row: int) -> str:
        """A row's number, or its index where several axes lead up to it."""
        if len(self._leading) <= 1:
            return str(row)
        return place(row, self._leading)

    @cached_property
    def _leading(self) -> tuple[int, ...]:
        return self.shape[: max(axis for axis, length in enumerate(self.shape) if length > 1)]

    def row_span(self, first: int, last: int) -> str:
        return f"row {self.row(first)}" if first == last else f"rows {self.row(first)}–{self.row(last)}"

    def lines(self, first: int, last: int) -> str:
        """What these lines of the grid are in the user's array."""
        if self.folded:
            end = min((last + 1) * self.width, self.size) - 1
            if len(self.shape) == 1:
                return f"elements {first * self.width}–{end}"
            return f"elements {self.element(first * self.width)}–{self.element(end)}"
        return self.row_span(first * self.stack, min((last + 1) * self.stack, self.rows) - 1)


def column_span(first: int, last: int) -> str:
    return f"column {first}" if first == last else f"columns {first}–{last}"
