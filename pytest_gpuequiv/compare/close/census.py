"""The sums of many lines stay on the GPU. The host gets one line of each group, and asks census.cu about the rest."""

import copy
import struct
from collections.abc import Callable
from contextlib import AbstractContextManager
from ctypes import c_double, c_int64, c_uint64, create_string_buffer
from typing import Any, NamedTuple

import numpy as np

from ...formats.arrays import Array
from ...hardware import driver
from ..cuda import runtime
from ..cuda.runtime import SCRATCH_BYTES, THREADS, DeviceScratch
from .policy import SPIKE
from .sums import Lines, Plan, Totals

_LINES_OF_A_BLOCK, _MOST_BLOCKS = 1024, 512

# As in census.cu.
_KEYS = 1 << 16
_HEAD = struct.Struct("<8xQdQ2d")
_CENSUS_BYTES = _HEAD.size + 28 * _KEYS
_ENTRY = 9  # doubles
_LAST_LINE = (1 << 21) - 1
_TABLE_AT = SCRATCH_BYTES - 8 * _KEYS
_WORST_BYTES = 8 * 32  # for each row or column of the error map


class StoredLines(NamedTuple):
    """Where the first pass leaves the rows' sums or the columns', in bytes from the start of the store."""

    sums: int
    skipped: int
    number: int
    length: int
    last_length: int

    def words(self, base: int) -> tuple[int, ...]:
        """The `Lines` of totals.cuh."""
        return base + self.sums, base + self.skipped, *self[2:]

    def fetch(self, base: int, plan: Plan, head: bytes = b"") -> Lines:
        """With an entry for each line. `head` is the start of the store, if that has been fetched already."""

        def read(start: int, count: int, dtype: np.dtype[Any]) -> Array:
            if start + count * dtype.itemsize <= len(head):
                return np.frombuffer(head, dtype, count, start)
            return runtime.fetch(base + start, count, dtype)

        sums, lengths = np.empty((5, self.number), plan.real), np.full(self.number, self.length)
        sums[:4] = read(self.sums, 4 * self.number, plan.real).reshape(-1, 4).T
        sums[4], lengths[-1] = read(self.skipped, self.number, np.dtype(np.uint32)), self.last_length
        return Lines(plan, lengths, sums)


class Groups(Lines):
    """An entry stands for all the lines that have one key: those of one class that are spikes, or that are not.

    The policy gives such lines one size. So the entry is the line with the worst error, with the largest gap of any.
    `holding` opens the device with these sums in its store, and takes them again if others have taken their place.
    """

    def __init__(
        self,
        plan: Plan,
        stored: StoredLines,
        holding: Callable[[], AbstractContextManager[DeviceScratch]],
    ) -> None:
        self._plan, self._stored, self._holding = plan, stored, holding
        blocks = min(-(-stored.number // _LINES_OF_A_BLOCK), _MOST_BLOCKS)
        with holding() as scratch:
            census, out = scratch.pointer, scratch.pointer + _CENSUS_BYTES
            runtime.clear(census, _CENSUS_BYTES)
            self._launch(scratch, "gpuequiv_census", blocks, c_uint64(census), c_uint64(out))
            self._head = _HEAD.unpack(runtime.fetch(census, _HEAD.size, "u1").data)
            entries = runtime.fetch(out, self._head[0] * _ENTRY, np.float64).reshape(-1, _ENTRY)
        # In the array's order, so that the first of equals is named.
        entries = entries[entries[:, 1].argsort()].T
        self._keys, self._at, members, moved = entries[:4].astype(np.int64)
        lengths = np.where(self._at == stored.number - 1, stored.last_length, stored.length)
        super().__init__(plan, lengths, entries[4:].astype(plan.real), members)
        self._moved, self._filled = int(moved.sum()), int(members[self.energy > 0].sum())

    def with_peaks(self, totals: Totals) -> Totals:
        """As `with_peaks` in sums.py, from all the lines."""
        _, peak, top, weighted_peaks, top_peak = self._head
        peaks = {"weighted_peaks": weighted_peaks, "peak": peak, "top_peak": top_peak}
        return totals._replace(gap=float(self.gap.max()), top_line=~top & _LAST_LINE, **peaks)

    def line(self, entry: int) -> int:
        return int(self._at[entry])

    def each(self) -> Lines:
        with self._holding() as scratch:
            return self._stored.fetch(scratch.store(), self._plan)

    def each_peak(self) -> Array:
        with self._holding() as scratch:
            sums = runtime.fetch(
                scratch.store() + self._stored.sums, 4 * self._stored.number, self._plan.real
            )
        return sums[1::4].copy()

    def like(self, other: Lines) -> Lines:
        """Only the errors and their places are of use in the result."""
        if not isinstance(other, Groups):
            return self.each()
        rising = self.errors.argsort()  # where several go to one entry, the last stays
        entries, result = other._nearest(self._keys[rising]), copy.copy(self)
        result._keys, result._at = other._keys, other._at.copy()
        result.errors = np.zeros(other.errors.size, self.errors.dtype)
        result.errors[entries], result._at[entries] = self.errors[rising], self._at[rising]
        return result

    def share_moved(self) -> float:
        return self._moved / self._filled if self._filled else 1.0

    def of_lines(self, values: Array, lines: Array) -> Array:
        chosen = lines.astype(np.int32)
        with self._holding() as scratch:
            out = scratch.pointer + 8 * chosen.size
            driver.copy_to_device(scratch.pointer, chosen.ctypes.data, chosen.nbytes)
            self._look_up(scratch, values, scratch.pointer, chosen.size, out, wide=True)
            return runtime.fetch(out, chosen.size, np.float64)

    def spread(self, values: Array, pointer: int, *, wide: bool) -> None:
        """Write the value of every line's entry to this address: doubles if `wide`, or else floats."""
        with self._holding() as scratch:
            self._look_up(scratch, values, 0, self._stored.number, pointer, wide=wide)

    def over(self, ratios: Array, limit: float) -> Array:
        if not (ratios > limit).any():
            return np.zeros(0, int)
        with self._holding() as scratch:
            self._mark(scratch, ratios, limit, self._stored.number)
            marks = runtime.fetch(scratch.pointer + _WORST_BYTES, -(-self._stored.number // 8), np.uint8)
        return np.flatnonzero(np.unpackbits(marks, bitorder="little").view(bool))

    def worst_over(self, ratios: Array, limit: float, step: int) -> Array:
        with self._holding() as scratch:
            self._mark(scratch, ratios, limit, step)
            return runtime.fetch(scratch.pointer, -(-self._stored.number // step), np.float64)

    def _mark(self, scratch: DeviceScratch, ratios: Array, limit: float, step: int) -> None:
        table = self._table(
            scratch, np.where(ratios > limit, self.errors / ratios.astype(np.float64), np.inf)
        )
        runtime.clear(scratch.pointer, _WORST_BYTES)
        outputs = c_uint64(scratch.pointer), c_uint64(scratch.pointer + _WORST_BYTES)
        blocks = -(-self._stored.number // THREADS)
        self._launch(scratch, "gpuequiv_mark", blocks, table, c_double(limit), c_int64(step), *outputs)

    def _look_up(
        self, scratch: DeviceScratch, values: Array, chosen: int, count: int, out: int, *, wide: bool
    ) -> None:
        arguments = (
            self._table(scratch, values),
            c_uint64(chosen),
            c_int64(count),
            c_int64(wide),
            c_uint64(out),
        )
        self._launch(scratch, "gpuequiv_look_up", count // THREADS + 1, *arguments)

    def _table(self, scratch: DeviceScratch, values: Array) -> Any:
        """Upload a value for each key, and return the `Table` of census.cu."""
        lowest, highest = int(self._keys.min()), int(self._keys.max())
        table = values.astype(np.float64)[self._nearest(np.arange(lowest, highest + 1))]
        driver.copy_to_device(scratch.pointer + _TABLE_AT, table.ctypes.data, table.nbytes)
        return (c_int64 * 3)(scratch.pointer + _TABLE_AT, lowest, highest)

    def _nearest(self, keys: Array) -> Array:
        """The entry for each key. A sum that is taken again may round into a class that no line had."""
        order = self._keys.argsort()
        rising = self._keys[order]
        return np.asarray(order[np.searchsorted(rising[:-1] + rising[1:], 2 * keys)])

    def _launch(self, scratch: DeviceScratch, kernel: str, blocks: int, *arguments: Any) -> None:
        grouping = struct.pack("<5Q2d", *self._stored.words(scratch.store()), self._plan.unit, SPIKE)
        module = runtime.load("census.cu", scratch.device, REAL="double" if self._plan.wide else "float")
        module.launch(kernel, [blocks], [THREADS], create_string_buffer(grouping), *arguments)
