"""Reads scores where they are.

On a CUDA device the kernels first look for rows that are surely right, and four numbers come back for each row.
For any other row the picks come back too, and the host says what is wrong with them.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int64
from functools import cached_property
from typing import Any

import numpy as np

from ...formats.arrays import Array, DeviceView, device_view, dtype_of, on_gpu
from ...hardware import driver
from ..cuda.runtime import (
    DEVICE_ERRORS,
    SCRATCH_BYTES,
    THREADS,
    Operand,
    Unsupported,
    common_device,
    first_line,
    load,
    operand_of,
    read_device,
    using,
    zeroed,
)
from ..elements import Index
from .inputs import Answer, Rows, Rules
from .picks import holds_fill
from .scores import COPY_BYTES, HostScores, Ranking, Scores, is_encodable, readable_in_place

_SPAN = 1 << 15  # the columns that one block counts
_MOST_PICKS = 1 << 16  # in a row that one block checks
_INDEX_TYPES = np.dtype(np.int32), np.dtype(np.int64)
_NO_FLAG = c_int64(0)
READ_ON_DEVICE = "the scores were read on the device."

# As in topk.cu.
_ORDERS = (None, "value", "index")
_MOST_PAIRED = 4096  # picks of a row, which fill half of the table
_ROW_BYTES = 32  # of a `Row`, and of its `Counts`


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
            view = _view_of(array)
            module = _module(driver.device_of(view.pointer), view.dtype)
        except DEVICE_ERRORS as error:
            notes.append(f"the scores were read in chunks through the host ({first_line(error)}).")
        else:
            notes.append(READ_ON_DEVICE)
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
    try:
        view = _view_of(scores)
        values, indices = _views_of(answer, view.dtype)
        module = _module(common_device(*filter(None, (view, indices, values))), view.dtype)
        fills = [*_fill_bits(indices, rules.index_fill), *_fill_bits(values, rules.value_fill)]
        promises = indices.shape[-1], indices.dtype.itemsize, _ORDERS.index(rules.order), *fills
        operands = operand_of(indices), operand_of(values) if values else Operand()
        parts = [
            DeviceScores(view, module, run.index).screen(run, operands, promises, rules.ranking)
            for run in rows.runs(1)
        ]
    except DEVICE_ERRORS:
        return none
    return np.concatenate(parts)


def are_all_right(scores: Any, answer: Answer, ranking: Ranking) -> bool:
    """Whether the GPU found every row right, where rows are whole and nothing else is promised. One flag comes back."""
    try:
        view = _view_of(scores)
        values, indices = _views_of(answer, view.dtype)
        rows, width, k = math.prod(view.shape[:-1]), view.shape[-1], indices.shape[-1]
        if not 0 < k <= width or 2 * _ROW_BYTES * rows > SCRATCH_BYTES:
            return False
        device, parts = common_device(*filter(None, (view, indices, values))), -(-width // _SPAN)
        module, reading = _module(device, view.dtype), _reading(view, ranking)
        slots = operand_of(indices), operand_of(values) if values else Operand(), c_int64(0)
        promises = _words(k, indices.dtype.itemsize, 0, 0, 0, 0, 0)
        whole_rows = Operand.of(0, view.shape[:-1], view.strides[:-1]), c_int64(width)
        with using(device) as scratch:
            pointers = view.pointer, scratch.pointer, scratch.pointer + _ROW_BYTES * rows
            first, doubt = (*map(c_int64, pointers), reading), scratch.lowered_flags()
            module.launch(
                "gpuequiv_topk_picks", [rows], [THREADS], *first, *slots, promises, *whole_rows, doubt
            )
            module.launch(
                "gpuequiv_topk_count",
                [rows * parts],
                [THREADS],
                *first,
                c_int64(parts),
                c_int64(_SPAN),
                doubt,
            )
            return not scratch.flags()[0]
    except DEVICE_ERRORS:
        return False


def pair_picks(actual: Answer, expected: Answer, most_columns: int) -> tuple[bool, bool]:
    """Whether two answers of one shape surely hold the same picks, and whether they do so slot by slot."""
    dtype = _view_of(expected.values).dtype
    (ours, our_indices), (theirs, their_indices) = _views_of(actual, dtype), _views_of(expected, dtype)
    *batch, k = our_indices.shape
    if not (ours and theirs) or k > _MOST_PAIRED:
        raise Unsupported("the kernel does not pair these answers")
    views = ours, our_indices, theirs, their_indices
    device, greatest = common_device(*views), Ranking(largest=True, nan="").encoding(dtype).greatest
    slots = (Operand * 2)(*map(operand_of, views[:2])), (Operand * 2)(*map(operand_of, views[2:]))
    pairing = _words(k, our_indices.dtype.itemsize, their_indices.dtype.itemsize, greatest, most_columns)
    with using(device) as scratch:
        arguments = *slots, pairing, scratch.lowered_flags()
        _module(device, dtype).launch("gpuequiv_topk_same", [math.prod(batch)], [THREADS], *arguments)
        differ, moved = scratch.flags()
    return not differ, not moved


def _views_of(answer: Answer, dtype: np.dtype[Any]) -> tuple[DeviceView | None, DeviceView]:
    """Of any values, which must have this type, and of the indices."""
    values, indices = device_view(answer.values), device_view(answer.indices)
    if not indices or indices.dtype not in _INDEX_TYPES or indices.shape[-1] > _MOST_PICKS:
        raise Unsupported("the kernel does not read these indices")
    if answer.values is not None and not (values and values.dtype == dtype):
        raise Unsupported("the kernel does not read these values")
    return values, indices


def _fill_bits(slots: DeviceView | None, fill: float | None) -> tuple[int, int]:
    """Whether padding is checked, and the bits that it must have."""
    if slots is None or fill is None:
        return 0, 0
    with np.errstate(all="ignore"):
        stored = np.array([fill]).astype(slots.dtype)
    if not holds_fill(stored, fill).all():
        raise Unsupported("the slots cannot hold the fill")
    return 1, int(stored.view(f"i{stored.itemsize}")[0])


def _view_of(array: Any) -> DeviceView:
    view = device_view(array)
    if view is None or not is_encodable(view.dtype) or 0 in view.shape:
        raise Unsupported("the kernel does not read this kind of array")
    return view


def _module(device: int, dtype: np.dtype[Any]) -> driver.Module:
    module = load("topk.cu", device, BITS=f"i{8 * dtype.itemsize}")
    using(device)  # takes its memory now, so that a full card is known while the host can still do the work
    return module


def _reading(view: DeviceView, ranking: Ranking) -> Any:
    """The `Reading` of topk.cu."""
    return _words(view.strides[-1], *ranking.encoding(view.dtype))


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
        whole_row = view._replace(pointer=pointer, shape=view.shape[-1:], strides=view.strides[-1:])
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
            arguments = (
                *pointers,
                _reading(self._view, ranking),
                *answer,
                c_int64(run.first),
                _words(*promises),
            )
            no_width = Operand(), c_int64(0)
            self._module.launch(
                "gpuequiv_topk_picks", [len(counts)], [THREADS], *arguments, *no_width, _NO_FLAG
            )
            self._count(pointers, run.ends - run.starts, ranking)
        better, nans, better_picks, faults = counts.T
        return np.asarray((better == better_picks) & (nans == 0) & (faults == 0))

    def _count(self, pointers: list[c_int64], lengths: Array, ranking: Ranking) -> None:
        parts = math.ceil(int(lengths.max()) / _SPAN)
        if parts:
            arguments = *pointers, _reading(self._view, ranking), c_int64(parts), c_int64(_SPAN), _NO_FLAG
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
