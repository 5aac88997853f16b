"""Reads scores where they are.

On a CUDA device the kernels first look for rows that are surely right, and four numbers come back for each row.
For any other row the picks come back too, and the host says what is wrong with them.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int64
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...formats.arrays import Array, DeviceView, device_view, dtype_of, on_gpu
from ...hardware import driver
from ..cuda.runtime import (
    DEVICE_ERRORS,
    THREADS,
    Operand,
    Unsupported,
    common_device,
    first_line,
    load,
    operand_of,
    read_device,
    reserve,
    zeroed,
)
from ..elements import Index
from .inputs import Answer, Rows, Rules
from .picks import holds_fill
from .scores import COPY_BYTES, HostScores, Ranking, Scores, is_encodable, readable_in_place

_SPAN = 1 << 15  # the columns that one block counts
_MOST_PICKS = 1 << 16  # in a row that one block checks
_ORDERS = (None, "value", "index")  # as in topk.cu


def scores_by_run(
    array: Any, rows: Rows, k: int, notes: list[str], right: Array | None = None
) -> Iterator[tuple[Rows, Scores]]:
    """Each run of rows with its scores, read in the fastest way. For a GPU array, a note says which.

    Rows that the GPU has found `right` are kept apart from the others, as far as that takes few more runs.
    """
    if not array.shape[-1]:  # every row is empty, and its picks are looked up all the same
        array = np.zeros((*rows.batch, 1), dtype_of(array))
    if on_gpu(array):
        try:
            view, module = _open_on_device(array)
        except DEVICE_ERRORS as error:
            notes.append(f"the scores were read in chunks through the host ({first_line(error)}).")
        else:
            notes.append("the scores were read on the device.")
            for run in rows.runs(k):
                for part in [run] if right is None else run.split_around(~right[run.span]):
                    yield part, DeviceScores(view, module, part.index)
            return
    runs = rows.runs(k)
    if not readable_in_place(array):
        runs = rows.runs(k, COPY_BYTES // (array.shape[-1] * dtype_of(array).itemsize))
    for run in runs:
        yield run, HostScores(array, run.index)


def rows_found_right(scores: Any, answer: Answer, rows: Rows, rules: Rules) -> Array:
    """For each row, whether the GPU found it right. It finds none so unless it holds the answer too."""
    none = np.broadcast_to(False, math.prod(rows.batch))
    indices, values = device_view(answer.indices), device_view(answer.values)
    if not indices or indices.dtype not in (np.int32, np.int64) or indices.shape[-1] > _MOST_PICKS:
        return none
    try:
        view, module = _open_on_device(scores)
        if answer.values is not None and not (values and values.dtype == view.dtype):
            return none
        fills = [*_fill_bits(indices, rules.index_fill), *_fill_bits(values, rules.value_fill)]
        promises = indices.shape[-1], indices.dtype.itemsize, _ORDERS.index(rules.order), *fills
        operands = operand_of(indices), operand_of(values) if values else Operand()
        common_device(*filter(None, (view, indices, values)))  # raises unless one device holds them all
        parts = [
            DeviceScores(view, module, run.index).screen(run, operands, promises, rules.ranking)
            for run in rows.runs(1)
        ]
    except DEVICE_ERRORS:
        return none
    return np.concatenate(parts)


def _fill_bits(slots: DeviceView | None, fill: float | None) -> tuple[int, int]:
    """Whether padding is checked, and the bits that it must have."""
    if slots is None or fill is None:
        return 0, 0
    with np.errstate(all="ignore"):
        stored = np.array([fill]).astype(slots.dtype)
    if not holds_fill(stored, fill).all():
        raise Unsupported("the slots cannot hold the fill")
    return 1, int(stored.view(f"i{stored.itemsize}")[0])


def _open_on_device(array: Any) -> tuple[DeviceView, driver.Module]:
    view = device_view(array)
    if view is None or not is_encodable(view.dtype) or 0 in view.shape:
        raise Unsupported("the kernel does not read this kind of array")
    device = driver.device_of(view.pointer)
    module = load("topk.cu", device, BITS=f"i{8 * view.dtype.itemsize}")
    reserve(device)
    return view, module


class DeviceScores:
    """The scores of one run of rows, read by the kernels of topk.cu."""

    def __init__(self, view: DeviceView, module: driver.Module, index: Index) -> None:
        self._view, self._module, self._index, self.width = view, module, index, view.shape[-1]

    @cached_property
    def _bases(self) -> Array:
        """Each row's distance from the first score, in elements."""
        bases = np.zeros(1, np.int64)
        for axis, stride in enumerate(self._view.strides[:-1]):
            along = np.arange(self._view.shape[axis])
            if axis < len(self._index) and self._index[axis] is not ...:
                along = np.atleast_1d(along[self._index[axis]])
            bases = (bases[:, None] + along * stride).ravel()
        return bases

    def stretch(self, row: int, start: int, end: int) -> Array:
        view = self._view
        pointer = view.pointer + int(self._bases[row]) * view.dtype.itemsize
        whole_row = replace(view, pointer=pointer, shape=view.shape[-1:], strides=view.strides[-1:])
        return read_device(whole_row, start, end)

    def gather(self, columns: Array) -> Array:
        places = self._bases[:, None] + columns * self._view.strides[-1]
        picked = np.empty(columns.shape, self._view.dtype)
        with self._buffers(places, picked) as pointers:
            blocks = math.ceil(picked.size / THREADS)
            self._module.launch("gpuequiv_topk_gather", [blocks], [THREADS], *pointers, c_int64(picked.size))
        return picked

    def count(self, starts: Array, ends: Array, thresholds: Array, ranking: Ranking) -> Array:
        counts = np.empty((len(starts), 4), np.int64)
        with self._buffers(np.stack([self._bases, starts, ends, thresholds], axis=1), counts) as pointers:
            self._count(pointers, ends - starts, ranking)
        return counts.T[:2]

    def screen(
        self, run: Rows, answer: tuple[Operand, Operand], promises: tuple[int, ...], ranking: Ranking
    ) -> Array:
        """Which rows hold no NaN, keep every promise, and leave out no score that beats a pick."""
        counts = np.empty((len(run.starts), 4), np.int64)
        with self._buffers(
            np.stack([self._bases, run.starts, run.ends, run.offsets], axis=1), counts
        ) as pointers:
            arguments = *pointers, self._reading(ranking), *answer, c_int64(run.first), _words(*promises)
            self._module.launch("gpuequiv_topk_picks", [len(counts)], [THREADS], *arguments)
            self._count(pointers, run.ends - run.starts, ranking)
        better, nans, better_picks, faults = counts.T
        return np.asarray((better == better_picks) & (nans == 0) & (faults == 0))

    def _reading(self, ranking: Ranking) -> Any:
        """The `Reading` of topk.cu."""
        return _words(self._view.strides[-1], *ranking.encoding(self._view.dtype))

    def _count(self, pointers: list[c_int64], lengths: Array, ranking: Ranking) -> None:
        parts = math.ceil(int(lengths.max()) / _SPAN)
        if parts:
            arguments = *pointers, self._reading(ranking), c_int64(parts), c_int64(_SPAN)
            self._module.launch("gpuequiv_topk_count", [len(lengths) * parts], [THREADS], *arguments)

    @contextmanager
    def _buffers(self, given: Array, result: Array) -> Iterator[list[c_int64]]:
        """Pointers to the scores, to a copy of `given`, and to zeros that end up in `result`."""
        given, device = np.ascontiguousarray(given, np.int64), driver.device_of(self._view.pointer)
        with zeroed(device, given.nbytes + result.nbytes) as buffer:
            driver.copy_to_device(buffer, given.ctypes.data, given.nbytes)
            yield [c_int64(pointer) for pointer in (self._view.pointer, buffer, buffer + given.nbytes)]
            driver.copy_to_host(result.ctypes.data, buffer + given.nbytes, result.nbytes)


def _words(*numbers: int) -> Any:
    return (c_int64 * len(numbers))(*numbers)
