"""The two questions that the checks ask of scores, and their answers on the host."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from ...formats.arrays import Array, dtype_of
from ..slabs import Index, read
from .ranking import Ranking

_RUN_BYTES = 1 << 23  # the most that is copied, where rows are on a GPU or cannot be viewed as a matrix
_TILE_BYTES = 1 << 19  # a tile is read three times, so it must stay in the core's cache
_THREADS = min(os.cpu_count() or 1, 4)  # they share the interpreter lock between tiles
_THREAD_SCORES = 1 << 22
_LONG_ROW = 1 << 14  # shorter rows are counted several at a time


class ScoreRows(Protocol):
    """A run of rows of the scores."""

    def gather(self, rows: Array, columns: Array) -> Array:
        """`scores[rows[:, None], columns]`. Every column must exist."""

    def count(self, starts: Array, ends: Array, thresholds: Array, ranking: Ranking) -> tuple[Array, Array]:
        """For each row, how many scores in `start:end` beat its threshold key, and how many are NaN."""


class Scores(Protocol):
    most_rows: int | None  # in one run
    notes: tuple[str, ...]

    def rows(self, index: Index) -> ScoreRows: ...


class HostScores:
    """Scores on the host, or on a GPU and brought over in chunks."""

    def __init__(self, array: Any, notes: tuple[str, ...] = ()) -> None:
        self._array, self.notes = array, notes
        self._row_bytes = int(array.shape[-1]) * dtype_of(array).itemsize
        in_place = isinstance(array, np.ndarray) and array.dtype.isnative
        self._copies = not (in_place and (array.ndim <= 2 or array.flags.c_contiguous))
        self.most_rows = _RUN_BYTES // max(self._row_bytes, 1) if self._copies else None

    def rows(self, index: Index) -> ScoreRows:
        width = self._array.shape[-1]
        if self._copies and self._row_bytes > _RUN_BYTES:
            return _HostRows(self._array[index].reshape(1, width))
        return _HostRows(read(self._array, index).reshape(-1, width))


class _HostRows:
    def __init__(self, matrix: Any) -> None:
        """A matrix that is still on a GPU has a single, very long row."""
        self._matrix = matrix
        self._dtype = dtype_of(matrix)
        on_host = isinstance(matrix, np.ndarray)
        self._tile = (_TILE_BYTES if on_host else _RUN_BYTES) // self._dtype.itemsize

    def gather(self, rows: Array, columns: Array) -> Array:
        if isinstance(self._matrix, np.ndarray) and self._matrix.flags.c_contiguous:
            return read(self._matrix.ravel().take(rows[:, None] * self._matrix.shape[1] + columns))
        if isinstance(self._matrix, np.ndarray):
            return read(self._matrix, (rows[:, None], columns))
        picked = np.empty(columns.shape, self._dtype)
        tiles, within = np.divmod(columns, self._tile)
        for tile in np.unique(tiles).tolist():
            part = read(self._matrix, (0, slice(tile * self._tile, (tile + 1) * self._tile)))
            picked[tiles == tile] = part[within[tiles == tile]]
        return picked

    def count(self, starts: Array, ends: Array, thresholds: Array, ranking: Ranking) -> tuple[Array, Array]:
        if self._matrix.shape[1] < _LONG_ROW:
            return self._count_short_rows(starts, ends, thresholds, ranking)
        counts = np.zeros((len(starts), 2), np.int64)

        def count_rows(rows: Array) -> None:
            for row in rows.tolist():
                start, end = int(starts[row]), int(ends[row])
                for left in range(start, end, self._tile):
                    part = read(self._matrix, (row, slice(left, min(left + self._tile, end))))
                    counts[row] += ranking.count_better(part, int(thresholds[row]))

        live = np.flatnonzero(starts < ends)
        threads = min(_THREADS, len(live), int((ends - starts).sum()) // _THREAD_SCORES)
        if threads < 2 or self._matrix.shape[1] < self._tile:  # threads gain nothing on part tiles
            count_rows(live)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(count_rows, np.array_split(live, threads)))
        return counts[:, 0], counts[:, 1]

    def _count_short_rows(
        self, starts: Array, ends: Array, thresholds: Array, ranking: Ranking
    ) -> tuple[Array, Array]:
        better, nans = np.zeros((2, len(starts)), np.int64)
        width = self._matrix.shape[1]
        columns, height = np.arange(width, dtype=np.int16), 2 * _LONG_ROW // width
        ragged = starts.any() or (ends != width).any()
        starts, ends = starts.astype(np.int16)[:, None], ends.astype(np.int16)[:, None]
        for top in range(0, len(starts), height):
            rows = slice(top, top + height)
            keys, is_nan = ranking.keys_and_nans(self._matrix[rows])
            inside = (columns >= starts[rows]) & (columns < ends[rows]) if ragged else None
            better[rows] = _count_rows(keys > thresholds[rows, None], inside)
            if is_nan is not None:
                nans[rows] = _count_rows(is_nan, inside)
        return better, nans


def _count_rows(marks: Array, inside: Array | None) -> Any:
    return (marks if inside is None else marks & inside).view(np.uint8).sum(axis=1, dtype=np.uint16)
