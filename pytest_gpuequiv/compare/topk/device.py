"""Scores that stay on their CUDA device. Only the picks and two counts for each row come to the host."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int64
from typing import Any

import numpy as np

from ...formats.arrays import Array, DeviceView, device_view, on_gpu
from ...hardware import driver, nvrtc
from ..slabs import Index
from .ranking import Ranking, is_encodable
from .scores import HostScores, ScoreRows, Scores

_THREADS = 256
_SPAN = 1 << 15  # the columns that one block counts
_BITS = {1: "signed char", 2: "short", 4: "int", 8: "long long"}

SOURCE = r"""
typedef long long i64;
struct Row { i64 base, start, end, threshold; };

extern "C" __global__ void gpuequiv_topk_gather(const Bits* scores, const i64* places, Bits* out, i64 size) {
    i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) out[i] = scores[places[i]];
}

// `parts` blocks share a row, `span` columns each. The keys are those of ranking.py.
extern "C" __global__ void gpuequiv_topk_count(
    const Bits* __restrict__ scores, const Row* rows, unsigned long long* counts,
    i64 stride, i64 parts, i64 span, i64 greatest, i64 nan_key, i64 flip
) {
    const Bits MAGNITUDE = (Bits)((1ULL << (8 * sizeof(Bits) - 1)) - 1);
    const i64 number = blockIdx.x / parts;
    const Row row = rows[number];
    const i64 first = row.start + blockIdx.x % parts * span;
    if (first >= row.end) return;
    const int length = (int)(row.end - first < span ? row.end - first : span);
    const Bits* mine = scores + row.base + first * stride;

    unsigned better = 0, nans = 0;
    #pragma unroll 8
    for (int i = threadIdx.x; i < length; i += blockDim.x) {
        Bits key = mine[i * stride];
        if (greatest >= 0) {
            const Bits magnitude = key & MAGNITUDE;
            const bool is_nan = magnitude > (Bits)greatest;
            nans += is_nan;
            key = is_nan ? (Bits)nan_key : key < 0 ? (Bits)-magnitude : magnitude;
        }
        better += (Bits)(key ^ (Bits)flip) > (Bits)row.threshold;
    }
    for (int lanes = warpSize / 2; lanes; lanes /= 2) {
        better += __shfl_down_sync(~0u, better, lanes);
        nans += __shfl_down_sync(~0u, nans, lanes);
    }
    if (threadIdx.x % warpSize == 0) {
        if (better) atomicAdd(counts + 2 * number, (unsigned long long)better);
        if (nans) atomicAdd(counts + 2 * number + 1, (unsigned long long)nans);
    }
}
"""


def source_for(itemsize: int) -> str:
    return f"typedef {_BITS[itemsize]} Bits;{SOURCE}"


def open_scores(array: Any) -> Scores:
    """The fastest way to read these scores."""
    if not on_gpu(array):
        return HostScores(array)
    view = device_view(array)
    reason = "the kernel does not read this kind of array"
    if view is not None and is_encodable(view.dtype):
        try:
            scores = DeviceScores(view)
        except (nvrtc.CompileError, driver.DriverError) as error:
            reason = str(error).partition("\n")[0]
        else:
            scores.wait()
            return scores
    return HostScores(array, (f"the scores were read in chunks through the host ({reason}).",))


class DeviceScores:
    most_rows: int | None = None
    notes: tuple[str, ...] = ("the scores were read on the device.",)

    def __init__(self, view: DeviceView) -> None:
        self.view = view
        self._device = driver.device_of(view.pointer)
        with driver.primary_context(self._device):
            self._module = nvrtc.load_module(source_for(view.dtype.itemsize), self._device)

    def wait(self) -> None:
        """Let every stream finish writing the scores."""
        with driver.primary_context(self._device):
            driver.synchronize()

    def rows(self, index: Index) -> ScoreRows:
        batch, bases = self.view.shape[:-1], np.zeros(1, np.int64)
        for axis, stride in enumerate(self.view.strides[:-1]):
            along = np.indices(batch[axis : axis + 1], sparse=True)[0]
            if axis < len(index) and index[axis] is not ...:
                along = np.atleast_1d(along[index[axis]])
            bases = (bases[:, None] + along * stride).ravel()
        return _DeviceRows(self, bases)

    def launch(self, kernel: str, blocks: int, given: Array, result: Array, *arguments: int) -> None:
        """Run `kernel(scores, given, result, *arguments)`, where `result` starts as zeros."""
        with self._buffers(given, result) as buffers:
            words = [c_int64(word) for word in (self.view.pointer, *buffers, *arguments)]
            self._module.launch(kernel, (blocks,), (_THREADS,), *words)

    @contextmanager
    def _buffers(self, given: Array, result: Array) -> Iterator[tuple[int, int]]:
        given = np.ascontiguousarray(given, np.int64)
        with driver.primary_context(self._device), driver.allocation(given.nbytes + result.nbytes) as buffer:
            driver.copy_to_device(buffer, given.ctypes.data, given.nbytes)
            yield buffer, buffer + given.nbytes
            driver.copy_to_host(result.ctypes.data, buffer + given.nbytes, result.nbytes)


class _DeviceRows:
    def __init__(self, scores: DeviceScores, bases: Array) -> None:
        """`bases` is each row's distance from the first score, in elements."""
        self._scores, self._bases = scores, bases
        self._dtype, self._stride = scores.view.dtype, scores.view.strides[-1]

    def gather(self, rows: Array, columns: Array) -> Array:
        places = self._bases[rows, None] + columns * self._stride
        picked = np.empty(columns.shape, self._dtype)
        self._scores.launch(
            "gpuequiv_topk_gather", math.ceil(picked.size / _THREADS), places, picked, picked.size
        )
        return picked

    def count(self, starts: Array, ends: Array, thresholds: Array, ranking: Ranking) -> tuple[Array, Array]:
        counts = np.zeros((len(starts), 2), np.int64)
        if parts := math.ceil(int((ends - starts).max()) / _SPAN):
            rows = np.stack([self._bases, starts, ends, thresholds], axis=1)
            code = ranking.encoding(self._dtype)
            arguments = self._stride, parts, _SPAN, code.greatest, code.nan_key, code.flip
            self._scores.launch("gpuequiv_topk_count", len(rows) * parts, rows, counts, *arguments)
        return counts[:, 0], counts[:, 1]
