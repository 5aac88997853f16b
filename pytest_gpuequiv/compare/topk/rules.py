"""The options that both Top-K checks take, validated, and the rows that they describe."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from ...formats.arrays import Array
from ..slabs import Index, read, slabs, sliceable
from .ranking import Ranking

Order = Literal["value", "index"] | None
NanPolicy = Literal["error", "skip", "largest", "smallest"]

_PICKS_AT_ONCE = 1 << 18
_NO_END = 1 << 62


@dataclass(frozen=True)
class Rules:
    """What the kernel promises of every row."""

    k: int | None
    largest: bool
    index_fill: int | None
    value_fill: float | None
    order: Order
    nan: NanPolicy
    min_recall: float | None

    def __post_init__(self) -> None:
        types = {"k": int, "index_fill": int, "value_fill": float, "min_recall": float}
        for name, kind in types.items():
            value = getattr(self, name)
            wanted = numbers.Integral if kind is int else numbers.Real
            if value is not None and (isinstance(value, bool) or not isinstance(value, wanted)):
                raise TypeError(
                    f"{name}={value!r} must be {'an integer' if kind is int else 'a number'} or None"
                )
        if not isinstance(self.largest, bool | np.bool_):
            raise TypeError(f"largest={self.largest!r} must be True or False")
        if self.k is not None and self.k < 0:
            raise ValueError(f"k={self.k} cannot be negative")
        if self.order not in (None, "value", "index"):
            raise ValueError(f"order={self.order!r} must be 'value', 'index' or None")
        if self.nan not in get_args(NanPolicy):
            raise ValueError(f"nan={self.nan!r} must be one of {', '.join(map(repr, get_args(NanPolicy)))}")
        if self.min_recall is not None and not 0 < self.min_recall <= 1:
            raise ValueError(
                f"min_recall={self.min_recall!r} must be a share above 0 and at most 1, such as 0.95"
            )

    @property
    def ranking(self) -> Ranking:
        return Ranking(bool(self.largest), self.nan == "largest")


@dataclass(frozen=True)
class Rows:
    """A run of rows that are judged together. Each array has one entry for each row."""

    index: Index  # into the batch axes
    first: int
    batch: tuple[int, ...]
    starts: Array
    ends: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.starts)

    def name(self, row: int) -> str:
        if len(self.batch) < 2:
            return f"row {self.first + row}"
        return f"row {tuple(int(part) for part in np.unravel_index(self.first + row, self.batch))}"


class Layout:
    """Where each row starts and ends, and what is added to its indices."""

    def __init__(
        self, batch: tuple[int, ...], width: int | None, starts: Any, ends: Any, offsets: Any
    ) -> None:
        """`width` is None without scores. Indices are then held only to the bounds that were given."""
        self.batch = batch
        self.has_lengths = width is not None or ends is not None
        unbounded = not self.has_lengths and starts is None and offsets is None
        self.starts = self._per_row("starts", starts, -_NO_END if unbounded else 0)
        self.ends = self._per_row("ends", ends, _NO_END if width is None else width)
        self.offsets = self._per_row("offsets", offsets, 0)
        if not math.prod(batch):
            return
        if starts is not None and self.starts.min() < 0:
            raise ValueError(f"starts holds {self.starts.min()}: a row cannot start before column 0")
        if width is not None and self.ends.max() > width:
            raise ValueError(f"ends holds {self.ends.max()}, but the scores have only {width} columns")
        if (backward := self.ends < self.starts).any():
            start, end = self.starts[backward].flat[0], self.ends[backward].flat[0]
            raise ValueError(f"a row has starts={start} and ends={end}: an end is a column, not a length")

    def _per_row(self, name: str, given: Any, default: int) -> Array:
        values = np.asarray(default) if given is None else read(sliceable(given))
        if values.size and values.dtype.kind not in "iu":
            raise TypeError(f"{name} must be integers, not {values.dtype.name}: got {given!r:.80}")
        if values.shape == (*self.batch, 1):
            values = values[..., 0]
        try:
            return np.broadcast_to(values.astype(np.int64, copy=False), self.batch)
        except ValueError:
            raise ValueError(
                f"{name} has shape {values.shape}: pass one integer, or one for each row: {self.batch}"
            ) from None

    def runs(self, k: int, most_rows: int | None = None) -> Iterator[Rows]:
        """Every row once, in runs small enough to bound the memory that judging them takes."""
        size = min(_PICKS_AT_ONCE // max(k, 4), _PICKS_AT_ONCE if most_rows is None else most_rows)
        first = 0
        for index in slabs(self.batch, max(size, 1)):
            starts, ends, offsets = (part[index].ravel() for part in (self.starts, self.ends, self.offsets))
            yield Rows(index, first, self.batch, starts, ends, offsets)
            first += len(starts)
