"""How an array of any shape is cut into a grid small enough to keep sums for each line."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ..wording import place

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
    @lru_cache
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
