"""The two passes on the GPU that holds both arrays."""

import ctypes
import functools
import math
import struct
from ctypes import c_double, c_int64, c_uint64
from typing import Any, NamedTuple

import numpy as np

from ...formats.arrays import Array
from ...hardware import driver
from ..cuda import runtime
from ..cuda.runtime import (
    THREADS,
    DeviceScratch,
    Operand,
    Unsupported,
    common_device,
    load,
    operand_of,
    using,
)
from .operands import MAX_COLUMNS, MAX_LINES, Layout, Pair, Source
from .sums import (
    LINE_START,
    LOW_LINE,
    NOWHERE,
    Errors,
    Outline,
    Plan,
    Scales,
    Sums,
    Totals,
    line_floor,
    summarise,
)

_NARROW = ("float16", "bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz")
_READABLE = (*_NARROW, "float32", "float64", "complex64", "complex128")
_SPAN = 8  # columns of one thread
_LOAD_BYTES = 128  # that one thread has in flight
_BLOCKS = 2  # that must fit on one SM
_STEPS = 32, 256  # the fewest and the most lines of one thread
_SUMMING_BLOCKS = 1024  # a few waves of them: each one ends with a pause, to add up its columns
_OUTLINE_LINES, _OUTLINE_BLOCKS = 1024, 256  # the fewest lines of one block, and the most blocks
_LARGEST_UPLOAD = 32 << 20

# As in close.cu.
_LAST = (1 << 40) - 1
_TOTALS_BYTES = 128
_TOTALS = struct.Struct("<8d6Q")
_TOP_LINE = struct.Struct(f"<{1 + LINE_START}d")


class _Scales(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("line", "column")),
        *((name, c_double) for name in ("weight", "limit", "shrink")),
    )


class _Places(NamedTuple):
    """Where each array of the first pass starts, in bytes from the totals."""

    columns: int
    column_skipped: int
    row_skipped: int
    rows: int
    end: int


class DeviceBackend:
    """Raises one of `DEVICE_ERRORS` when it is made, if the kernels cannot serve this pair."""

    def __init__(self, pair: Pair, layout: Layout) -> None:
        actual, expected = pair.actual.view, pair.expected.view
        assert actual is not None and expected is not None
        names = [view.dtype.type.__name__ for view in (actual, expected)]
        for name in names:
            if name not in _READABLE:
                raise Unsupported(f"the kernel does not read {name}")
        if layout.height > MAX_LINES or layout.width > MAX_COLUMNS:
            raise Unsupported("the arrays are too large for the kernel")
        self._layout, self._mask = layout, pair.mask
        self._host_mask = None if pair.mask is None or pair.mask.view else _compact(pair.mask)
        self._device = common_device(
            *filter(None, (actual, expected, self._mask.view if self._mask else None))
        )
        self._operands = operand_of(actual), operand_of(expected)
        aligned = all(each.contiguous and each.pointer % 16 == 0 for each in self._operands)
        self._macros = {
            "ACTUAL": names[0],
            "EXPECTED": names[1],
            "COMPLEX": int(pair.complex),
            "MASKED": int(pair.mask is not None),
            "PACKED": int(aligned and layout.width % _SPAN == 0 and layout.size % _SPAN == 0),
            "SPAN": _SPAN,
        }
        self._depth = 1
        if self._macros["PACKED"] and pair.mask is None:
            self._depth = min(
                max(_LOAD_BYTES // (_SPAN * (actual.dtype.itemsize + expected.dtype.itemsize)), 1), 4
            )
        wide = any(name in ("float64", "complex128") for name in names)
        self._module(wide)
        runtime.reserve(self._device, _places(layout, wide).end)

    def _module(self, wide: bool) -> driver.Module:
        if wide:
            return load("close.cu", self._device, REAL="double", BLOCKS=1, DEPTH=1, **self._macros)
        return load("close.cu", self._device, REAL="float", BLOCKS=_BLOCKS, DEPTH=self._depth, **self._macros)

    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        layout, at = self._layout, _places(self._layout, plan.wide)
        with using(self._device) as scratch:
            base = self._sum(scratch, plan, spare)[0]
            raw = runtime.fetch(base, at.end, np.uint8)
        _, _, dot, offset, *_, nonzero, _, nonfinite = _TOTALS.unpack_from(raw.data)
        energy, peak, error, gap = raw[at.rows :].view(plan.real).reshape(-1, 4).T
        rows = energy, error, peak, gap, raw[at.row_skipped :].view(np.int32)[: layout.height]
        energy, error = raw[at.columns :].view(plan.real)[: 2 * layout.places].reshape(-1, 2).T
        columns = energy, error, raw[at.column_skipped :].view(np.int32)[: layout.places]
        totals = Totals(dot=dot, offset=offset, nonzero=nonzero, nonfinite=nonfinite)
        return summarise(layout, plan, rows, columns, totals)

    def outline(self, wide: bool) -> Outline | None:
        """The sums of the lines stay on the device."""
        layout, columns = self._layout, 0 if self._layout.folded else self._layout.columns
        blocks = min(-(-max(layout.height, columns) // _OUTLINE_LINES), _OUTLINE_BLOCKS)
        with using(self._device) as scratch:
            sums = self._sum(scratch, Plan(wide), None)
            arguments = _strips(layout)[0], sums, c_int64(columns), c_double(LOW_LINE), c_uint64(scratch.host)
            self._module(wide).launch("gpuequiv_outline", [blocks], [THREADS], self._operands[1], *arguments)
            driver.synchronize()
            totals = _TOTALS.unpack_from(scratch.bytes.data)
            top_peak, *line_start = _TOP_LINE.unpack_from(scratch.bytes.data, _TOTALS.size)
        *sums, inverse, low_rows, low_columns, _, _, skipped, nonfinite = totals
        if skipped or nonfinite or not inverse:
            return None
        least, low = 1 / inverse, LOW_LINE * sums[0] / layout.size
        floor = line_floor(layout, least, low, max(low_rows / layout.height, low_columns / layout.columns))
        return Outline._make((*sums, math.sqrt(least), floor, top_peak, line_start))

    def _sum(self, scratch: DeviceScratch, plan: Plan, spare: Scales | None) -> Any:
        """Launch the first pass, and return the `Sums` of close.cu."""
        at, (strips, blocks, shared_rows) = _places(self._layout, plan.wide), _strips(self._layout)
        base = scratch.store(at.end)
        runtime.clear(base, at.end if shared_rows else at.rows)
        scales = _Scales() if spare is None else self._upload(scratch, 0, plan, spare)
        figures = (c_double * 3)(plan.unit, plan.error_unit, plan.cut)
        sums = (c_uint64 * 5)(base, *(base + start for start in at[:-1]))
        self._launch("gpuequiv_sums", plan, blocks, strips, figures, scales, sums)
        return sums

    def _launch(self, kernel: str, plan: Plan, blocks: int, *arguments: Any) -> None:
        """Both passes take the two arrays and the mask first."""
        module, mask = self._module(plan.wide), self._host_mask
        if mask is None:
            operand = operand_of(self._mask.view) if self._mask and self._mask.view else Operand()
            module.launch(kernel, [blocks], [THREADS], *self._operands, operand, *arguments)
            return
        with driver.allocation(mask.nbytes) as pointer:
            driver.copy_to_device(pointer, mask.ctypes.data, mask.nbytes)
            operand = Operand.of(
                pointer, self._layout.shape, np.broadcast_to(mask, self._layout.shape).strides
            )
            module.launch(kernel, [blocks], [THREADS], *self._operands, operand, *arguments)
            driver.synchronize()  # before its memory is freed

    def _upload(self, scratch: DeviceScratch, start: int, plan: Plan, scales: Scales) -> _Scales:
        pointers, stop = [0, 0], start
        for place, values in enumerate((scales.line, scales.column)):
            if values is not None:
                size = values.size * plan.real.itemsize
                scratch.bytes[stop : stop + size].view(plan.real)[:] = values
                pointers[place], stop = scratch.pointer + stop, stop + _aligned(size)
        scratch.upload(start, stop)
        return _Scales(*pointers, scales.weight, scales.limit, scales.shrink)

    def errors(self, plan: Plan, scales: Scales) -> Errors:
        layout, (strips, blocks, _) = self._layout, _strips(self._layout)
        results = _TOTALS_BYTES + _aligned(8 * math.prod(layout.map_shape))
        with using(self._device) as scratch:
            uploaded = self._upload(scratch, results, plan, scales)
            scratch.clear(results)
            grid = (c_int64 * 4)(layout.period, *layout.tile, layout.map_shape[1])
            outputs = c_uint64(scratch.pointer), c_uint64(scratch.pointer + _TOTALS_BYTES)
            self._launch("gpuequiv_errors", plan, blocks, strips, uploaded, grid, *outputs)
            scratch.download(results)
            return _read_errors(scratch, layout)


def _compact(mask: Source) -> Array:
    """A host mask without the axes that it is broadcast along."""
    if not mask.on_host:
        raise Unsupported("the mask is on another kind of device")
    own = mask.value[(*(slice(None) if stride else slice(1) for stride in mask.value.strides), ...)]
    if own.size > _LARGEST_UPLOAD:
        raise Unsupported("the mask is large, and on the host")
    return np.array(own, order="C")


def _aligned(size: int) -> int:
    return -(-size // 16) * 16


@functools.lru_cache
def _places(layout: Layout, wide: bool) -> _Places:
    real, places, height = 8 if wide else 4, layout.places, layout.height
    starts = [_TOTALS_BYTES]
    for size in (2 * real * places, 4 * places, 4 * height, 4 * real * height):
        starts.append(starts[-1] + _aligned(size))
    return _Places(*starts)


@functools.lru_cache
def _strips(layout: Layout) -> tuple[Any, int, bool]:
    """The `Strips` of close.cu, the number of blocks to launch, and whether several add to each row's sums."""
    across = -(-layout.width // _SPAN)
    lanes = min(32, max(2, 1 << (across - 1).bit_length()))
    strips, together = -(-across // lanes), THREADS // lanes
    steps = min(max(strips * layout.height // (together * _SUMMING_BLOCKS), _STEPS[0]), _STEPS[1])
    run = together * (steps // 4 * 4)  # whole turns of the kernel's loop
    sizes = layout.size, layout.height, layout.width, layout.places, lanes, strips, run
    return (c_int64 * 7)(*sizes), strips * -(-layout.height // run), strips > 1


def _read_errors(scratch: DeviceScratch, layout: Layout) -> Errors:
    """In the order of `Found` in close.cu."""
    worst, worst_at, misses, nonfinite, nonfinite_at, first, last, masked = struct.unpack_from(
        "<d7Q", scratch.bytes.data
    )
    tiles = scratch.bytes[_TOTALS_BYTES:][: 8 * math.prod(layout.map_shape)].view(np.float64)
    return Errors(
        tiles.reshape(layout.map_shape).copy(),
        worst=worst,
        worst_at=_LAST - (worst_at & _LAST) if worst_at else 0,
        misses=misses,
        nonfinite=nonfinite,
        nonfinite_at=_LAST - nonfinite_at if nonfinite_at else NOWHERE,
        first=_LAST - first if first else NOWHERE,
        last=last - 1,
        masked=masked,
    )
