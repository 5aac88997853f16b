"""A sketch is 104 bytes from which the distance between two arrays can be estimated, however large they are.

It holds eight sums of the elements, each element with a fixed random weight. The sums of two arrays differ by about
the L2 norm of the arrays' difference, even if that lies in one element. Elements that still hold the pattern of
fresh memory count as zero, so unwritten padding is alike on every target. sketch.cu does the same on a GPU.
"""

import ctypes
import functools
import math
import struct
import threading
from importlib import resources
from typing import NamedTuple

import numpy as np

from ..compare.cuda import runtime
from ..formats.arrays import Array
from ..hardware import driver, nvrtc
from .buffers import Buffer, unwritten_bits
from .records import Argument

_SUMS = 8
_BLOCK = 1 << 16  # elements. The weights repeat after it, times a factor for each block.
_WIDE_ROW = 32 * _SUMS
_LAYOUT = struct.Struct(f"4Q{1 + _SUMS}d")
_MOST_BLOCKS = 2048  # of a grid
_ELEMENTS_A_THREAD = 16
_MOST_QUEUED = 8192
_FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e5m2", "float8_e4m3fn")  # as `Kind` has them
_UNSIGNED, _SIGNED, _FIRST_FLOAT = range(3)
_WEIGHT_RMS = 3**-0.5  # they are uniform in -1..1
LEAST_DISTANCE = 1e-17  # between arrays that differ at all


class Sketch(NamedTuple):
    digest: int  # of the bits: it is the same only for equal arrays
    nans: int
    infinities: int
    unwritten: int
    energy: float  # the sum of the squares of the finite elements
    sums: tuple[float, ...]

    @classmethod
    def of(cls, packed: bytes) -> "Sketch":
        digest, nans, infinities, unwritten, energy, *sums = _LAYOUT.unpack(packed)
        return cls(digest, nans, infinities, unwritten, energy, tuple(sums))


def same_bits(first: bytes, second: bytes) -> bool:
    """Whether two packed sketches have one digest."""
    return first[:8] == second[:8]


def distance(actual: bytes, expected: bytes) -> float:
    """An estimate of the relative L2 error, from two packed sketches. It is 0 only for equal arrays."""
    if same_bits(actual, expected):
        return 0.0
    ours, theirs = Sketch.of(actual), Sketch.of(expected)
    if (ours.nans, ours.infinities) != (theirs.nans, theirs.infinities):
        return math.inf
    size = math.sqrt(max(ours.energy, theirs.energy))
    if not 0 < size < math.inf:
        return LEAST_DISTANCE
    return max(math.dist(ours.sums, theirs.sums) / _WEIGHT_RMS / size, LEAST_DISTANCE)


def _as_numbers(buffer: Buffer) -> Buffer:
    """The same memory, in a type that the kernel reads. Complex values become pairs, and unusual types bits."""
    name, size = buffer.dtype, buffer.itemsize
    if name in _FLOATS or name.startswith(("int", "uint")):
        return buffer
    if name.startswith("complex"):
        strides = *(2 * stride for stride in buffer.strides), 1
        return Buffer(
            buffer.address, (*buffer.shape, 2), strides, f"float{4 * size}", size // 2, buffer.device
        )
    return Buffer(buffer.address, buffer.shape, buffer.strides, f"uint{8 * size}", size, buffer.device)


# ---- On the host --------------------------------------------------------------------------------------------


@functools.cache
def _tables() -> tuple[Array, Array]:
    """For each place in a block: its weight in the digest, and its weight in its sum."""
    bits = np.arange(1, _BLOCK + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
    bits ^= bits >> 13
    return 2 * bits.astype(np.uint64) + 1, bits * 2.0**-31 - 1


class _Block(threading.local):
    """Each thread's memory for one block. New arrays would cost more in page faults than the sums do."""

    def __init__(self) -> None:
        self.values = np.empty(_BLOCK)
        self.terms = np.empty(_BLOCK, np.uint64)  # of the digest


_block = _Block()


def sketch_on_host(buffer: Buffer, pattern: int) -> bytes:
    buffer = _as_numbers(buffer)
    array = buffer.elements(buffer.read()).reshape(-1)
    fresh = unwritten_bits(pattern, buffer.itemsize)
    odd_weights, weights = _tables()
    digest = nans = infinities = unwritten = 0
    energy, sums = 0.0, np.zeros(_SUMS)
    with np.errstate(all="ignore"):
        for block, start in enumerate(range(0, array.size, _BLOCK)):
            part = array[start : start + _BLOCK]
            count = part.size
            values, terms = _block.values[:count], _block.terms[:count]
            bits = part.view(f"u{buffer.itemsize}")
            values[:], terms[:] = part, bits
            if buffer.itemsize == 8:
                terms >>= 32
                terms ^= bits
            terms += 1
            if fresh is not None and (is_fresh := bits == fresh).any():
                values[is_fresh] = terms[is_fresh] = 0
                unwritten += int(is_fresh.sum())
            digest += int(np.einsum("i,i", terms, odd_weights[:count])) * (2 * block + 1)
            squares = np.einsum("i,i", values, values)
            if not math.isfinite(squares):
                nans += int(np.isnan(values).sum())
                infinities += int(np.isinf(values).sum())
                values[~np.isfinite(values)] = 0
                squares = np.einsum("i,i", values, values)
            energy += squares
            sums += _weighted_sums(count, weights) * (1 + weights[block % _BLOCK] / 4)
    return _LAYOUT.pack(digest % 2**64, nans, infinities, unwritten, energy, *sums.tolist())


def _weighted_sums(count: int, weights: Array) -> Array:
    """Of the first `count` values of the block. NumPy adds long rows faster than rows of eight."""
    values, stop = _block.values, count + -count % _WIDE_ROW
    values[count:stop] = 0
    rows = values[:stop].reshape(-1, _WIDE_ROW), weights[:stop].reshape(-1, _WIDE_ROW)
    return np.asarray(np.einsum("ij,ij->j", *rows).reshape(-1, _SUMS).sum(0))


# ---- On a GPU -----------------------------------------------------------------------------------------------


class _Reading(ctypes.Structure):
    """`Reading` in sketch.cu."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("count", "itemsize", "kind", "has_pattern")),
        ("pattern", ctypes.c_uint64),
    )


@functools.lru_cache(maxsize=4096)
def _reading(count: int, dtype: str, itemsize: int, pattern: int) -> _Reading:
    kind = _SIGNED if dtype.startswith("int") else _UNSIGNED
    if dtype in _FLOATS:
        kind = _FIRST_FLOAT + _FLOATS.index(dtype)
    fresh = unwritten_bits(pattern, itemsize)
    return _Reading(count, itemsize, kind, fresh is not None, fresh or 0)


class SketchQueue:
    """Sketches that one GPU makes on its default stream, in turn with the program's own launches there.

    They are fetched many at a time, since on a GPU that other processes share each wait takes a millisecond.
    The GPU's context must be current for every call.
    """

    def __init__(self, device: int) -> None:
        source = resources.files(runtime.__package__).joinpath("operands.cuh").read_text()
        source += resources.files(__package__).joinpath("sketch.cu").read_text()
        self._module = nvrtc.load_module(source, device)
        pointer = ctypes.c_uint64()
        driver.call("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(_MOST_QUEUED * _LAYOUT.size))
        self._memory = pointer.value
        self._waiting: list[Argument] = []
        runtime.clear(self._memory, _MOST_QUEUED * _LAYOUT.size)

    def add(self, argument: Argument, pattern: int) -> None:
        """The argument gets its sketch from `collect`."""
        if len(self._waiting) == _MOST_QUEUED:
            self.collect()
        buffer = _as_numbers(argument.buffer)
        operand = runtime.Operand.of(buffer.address, buffer.shape, buffer.strides)
        reading = _reading(buffer.size, buffer.dtype, buffer.itemsize, pattern)
        blocks = min(math.ceil(reading.count / runtime.THREADS / _ELEMENTS_A_THREAD), _MOST_BLOCKS)
        place = ctypes.c_uint64(self._memory + len(self._waiting) * _LAYOUT.size)
        self._module.launch("gpuequiv_sketch", [blocks], [runtime.THREADS], operand, reading, place)
        self._waiting.append(argument)

    def collect(self) -> None:
        waiting, self._waiting, size = self._waiting, [], _LAYOUT.size
        if not waiting:
            return
        packed = runtime.fetch(self._memory, len(waiting) * size, np.uint8).tobytes()
        runtime.clear(self._memory, len(packed))
        for index, argument in enumerate(waiting):
            argument.sketch = packed[index * size : (index + 1) * size]
