"""How scores rank, the questions that the checks ask of them, and the answers on the host."""

import functools
from typing import Any, NamedTuple, Protocol

import ml_dtypes
import numpy as np

from ...formats.arrays import Array, dtype_of, is_extended
from ..elements import Index, builtin, count_true, read
from ..threads import map_on_threads, thread_count

COPY_BYTES = 1 << 23  # the most that is copied at a time, where rows cannot be read in place
_TILE_BYTES = 1 << 19  # a tile is read three times, so it must stay in the core's cache
_THREAD_SCORES = 1 << 22  # fewer do not repay starting a thread
_LONG_ROW = 1 << 14  # shorter rows are counted several at a time, with 16-bit columns and counts

# Floats stored as sign and magnitude, with the bits of the greatest magnitude that is not NaN.
_GREATEST: dict[Any, int] = {
    np.float64: 0x7FF << 52,
    np.float32: 0x7F80_0000,
    ml_dtypes.bfloat16: 0x7F80,
    np.float16: 0x7C00,
    ml_dtypes.float8_e5m2: 0x7C,
    ml_dtypes.float8_e4m3fn: 0x7E,
}


class Encoding(NamedTuple):
    """How one dtype's bits, read as signed integers, become keys. topk.cu takes these, in this order."""

    greatest: int  # the greatest magnitude that is a number; -1 for integers
    nan_key: int
    negative_nan_key: int
    flip: int  # XORed into every key


def is_encodable(dtype: np.dtype[Any]) -> bool:
    return dtype.type in _GREATEST or (dtype.kind in "biu" and not is_extended(dtype))


class Ranking(NamedTuple):
    """Maps scores to integer keys, where a greater key is a better score.

    Keys settle signed zeros, NaN and the direction once. They also compare much faster than 16-bit floats.
    """

    largest: bool
    nan: str  # "largest" or "signed"; under any other policy NaN is the smallest

    @functools.lru_cache  # noqa: B019 - a ranking is two small values
    def encoding(self, dtype: np.dtype[Any]) -> Encoding:
        bounds = np.iinfo(f"i{dtype.itemsize}")
        flip = 0
        if dtype.kind in "bu":
            flip = bounds.min  # the top bit, which would read as a sign
        if not self.largest:
            flip = ~flip
        positive = bounds.max if self.nan in ("largest", "signed") else bounds.min
        negative = bounds.max if self.nan == "largest" else bounds.min
        return Encoding(_GREATEST.get(dtype.type, -1), positive, negative, flip)

    def keys(self, scores: Array) -> Array:
        return self.keys_and_nans(scores)[0]

    def keys_and_nans(self, scores: Array) -> tuple[Array, Array | None]:
        """The keys, which may be a view of `scores`, and where the NaNs are, if there are any."""
        if scores.itemsize > 8:
            scores = scores.astype(np.float64)
        elif not is_encodable(scores.dtype):
            scores = builtin(scores)
        encoding = self.encoding(scores.dtype)
        keys, nans = scores.view(f"i{scores.itemsize}"), None
        if encoding.greatest >= 0:
            signs = keys >> (8 * scores.itemsize - 1)
            keys = keys & np.iinfo(keys.dtype).max
            if keys.max(initial=0) > encoding.greatest:
                nans = keys > encoding.greatest
            keys ^= signs  # with the next line, this negates the keys of negative scores
            keys -= signs
            if nans is not None:
                keys[nans] = np.where(signs[nans], encoding.negative_nan_key, encoding.nan_key)
        if encoding.flip:
            keys = keys ^ encoding.flip
        return keys, nans

    def count_better(self, row: Array, threshold: int) -> tuple[int, int]:
        """How many scores of one row have a key above `threshold`, and how many are NaN."""
        if row.dtype.type in _GREATEST:
            greatest, sign = _GREATEST[row.dtype.type], 1 << (8 * row.itemsize - 1)
            signed, unsigned = row.view(f"i{row.itemsize}"), row.view(f"u{row.itemsize}")
            if signed.max() <= greatest and unsigned.max() <= sign + greatest:
                return count_true(self._better_bits(signed, unsigned, sign, threshold)), 0
        keys, nans = self.keys_and_nans(row)
        return count_true(keys > threshold), 0 if nans is None else count_true(nans)

    def _better_bits(self, signed: Array, unsigned: Array, sign: int, threshold: int) -> Array:
        """Floats without NaN can be compared by their bits as they lie, which spares writing the keys."""
        if self.largest and threshold >= 0:
            return signed > threshold
        if self.largest:
            return unsigned < sign - threshold
        if ~threshold > 0:
            return signed < ~threshold
        return unsigned > sign - ~threshold


def count_no_better(scores: Array, worst: Array) -> int:
    """How many scores are at most their row's `worst`. With NaN among them, the count falls short."""
    greatest = _GREATEST.get(scores.dtype.type)
    if (
        scores.dtype.isnative
        and scores.itemsize == 2
        and greatest
        and scores.size > _LONG_ROW
        and worst.min() > 0
    ):
        # Against a positive value, 16-bit floats order as their bits do, and NumPy compares integers faster.
        if scores.view(np.uint16).max() > 0x8000 + greatest:  # a negative NaN
            return 0
        return count_true(scores.view(np.int16) <= worst.astype(scores.dtype).view(np.int16))
    return count_true(builtin(scores) <= worst)


class Scores(Protocol):
    """The scores of one run of rows, on the host or on a GPU."""

    width: int

    def gather(self, columns: Array) -> Array:
        """The scores at each row's own columns. Every column must exist."""

    def stretch(self, row: int, start: int, end: int) -> Array:
        """`scores[row, start:end]`. It may be a view: do not write to it."""

    def count(self, starts: Array, ends: Array, thresholds: Array, ranking: Ranking) -> Array:
        """Two vectors: how many scores in each row's `start:end` beat its threshold key, and how many are NaN."""


def readable_in_place(array: Any) -> bool:
    """Whether any run of its rows can be viewed as a matrix on the host."""
    if not isinstance(array, np.ndarray):
        return False
    return array.dtype.isnative and (array.ndim <= 2 or array.flags.c_contiguous)


class HostScores:
    """Scores in the host's memory, or brought there. A row too long to copy is read a tile at a time."""

    def __init__(self, array: Any, index: Index) -> None:
        self._dtype, self.width = dtype_of(array), array.shape[-1]
        if readable_in_place(array) or self.width * self._dtype.itemsize <= COPY_BYTES:
            self._matrix = read(array, index).reshape(-1, self.width)
        else:
            self._matrix = array[index].reshape(1, self.width)
        self._on_host = isinstance(self._matrix, np.ndarray)
        self._tile = (_TILE_BYTES if self._on_host else COPY_BYTES) // self._dtype.itemsize

    def gather(self, columns: Array) -> Array:
        rows = np.arange(len(columns))
        if self._on_host and self._matrix.flags.c_contiguous:
            return read(self._matrix.ravel().take(rows[:, None] * self.width + columns))
        if self._on_host:
            return read(self._matrix, (rows[:, None], columns))
        picked = np.empty(columns.shape, self._dtype)
        tiles, within = np.divmod(columns, self._tile)
        for tile in np.unique(tiles).tolist():
            part = self.stretch(0, tile * self._tile, (tile + 1) * self._tile)
            picked[tiles == tile] = part[within[tiles == tile]]
        return picked

    def stretch(self, row: int, start: int, end: int) -> Array:
        return read(self._matrix, (row, slice(start, end)))

    def count(self, starts: Array, ends: Array, thresholds: Array, ranking: Ranking) -> Array:
        if self.width < _LONG_ROW:
            return self._count_short_rows(starts, ends, thresholds, ranking)
        counts = np.zeros((len(starts), 2), np.int64)

        def count_rows(rows: Array) -> None:
            for row in rows.tolist():
                start, end = int(starts[row]), int(ends[row])
                for left in range(start, end, self._tile):
                    part = self.stretch(row, left, min(left + self._tile, end))
                    counts[row] += ranking.count_better(part, int(thresholds[row]))

        live, threads = np.flatnonzero(starts < ends), 1
        if self.width >= self._tile:  # threads gain nothing on part tiles
            threads = thread_count(min(len(live), int((ends - starts).sum()) // _THREAD_SCORES))
        map_on_threads(count_rows, np.array_split(live, threads), threads)
        return counts.T

    def _count_short_rows(self, starts: Array, ends: Array, thresholds: Array, ranking: Ranking) -> Array:
        counts = np.zeros((2, len(starts)), np.int64)
        columns, height = np.arange(self.width, dtype=np.int16), 2 * _LONG_ROW // self.width
        ragged = starts.any() or (ends != self.width).any()
        starts, ends = starts.astype(np.int16)[:, None], ends.astype(np.int16)[:, None]
        for top in range(0, len(starts), height):
            rows = slice(top, top + height)
            keys, nans = ranking.keys_and_nans(self._matrix[rows])
            for total, marks in zip(counts, (keys > thresholds[rows, None], nans), strict=True):
                if marks is None:
                    continue
                if ragged:
                    marks &= (columns >= starts[rows]) & (columns < ends[rows])
                total[rows] = marks.view(np.uint8).sum(axis=1, dtype=np.uint16)
        return counts
