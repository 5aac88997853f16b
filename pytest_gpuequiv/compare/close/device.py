"""The two passes on the GPU that holds both arrays."""

import functools
import math
import struct
from contextlib import ExitStack
from ctypes import c_double, c_int64, c_uint64, create_string_buffer
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ...hardware import driver
from ..cuda import runtime
from ..cuda.runtime import THREADS, DeviceScratch, Operand, Unsupported, load, operand_of, using
from . import sums
from .operands import MAX_COLUMNS, MAX_LINES, Layout, Pair, Source
from .sums import NOWHERE, Errors, Outline, Plan, Scales, Sums, Totals

_READABLE = "float64", "float32", "float16", "bfloat16", "float8_e5m2", "float8_e4m3fn"
_SPAN = 8  # columns of one thread
_LOAD_BYTES = 128  # that one thread has in flight
_BLOCKS = 2  # that must fit on one SM
_STEPS = 4, 32, 256  # the fewest lines of one thread, the fewest once the GPU is full, and the most
_SUMMING_BLOCKS = 1024  # a few waves of them: each one ends with a pause, to add up its columns
_OUTLINE_LINES, _OUTLINE_BLOCKS = 1024, 256  # the fewest lines of one block, and the most blocks
_LARGEST_UPLOAD = 32 << 20

# As in close.cu.
_LAST = (1 << 40) - 1
_TOTALS_BYTES = 128
_TOTALS, _FOUND, _SCALES = struct.Struct("<8d6Q"), struct.Struct("<d7Q"), struct.Struct("<2Q3d")
_TOP_LINE = struct.Struct(f"<{1 + sums.LINE_START}d")
_LINE = 6  # values in a `Line`, with its padding


class DeviceBackend:
    """Raises one of `DEVICE_ERRORS` when it is made, if the kernels cannot serve this pair."""

    def __init__(self, pair: Pair, layout: Layout) -> None:
        actual, expected = pair.actual.view, pair.expected.view
        assert actual is not None and expected is not None
        names = [view.dtype.type.__name__ for view in (actual, expected)]
        for name in names:
            if name not in (*_READABLE, "complex128", "complex64"):
                raise Unsupported(f"the kernel does not read {name}")
        if layout.height > MAX_LINES or layout.width > MAX_COLUMNS:
            raise Unsupported("the arrays are too large for the kernel")
        self._layout, self._mask = layout, pair.mask
        self._host_mask = None if pair.mask is None or pair.mask.view else _compact(pair.mask)
        views = actual, expected, pair.mask.view if pair.mask else None
        self._device = runtime.common_device(*filter(None, views))
        self._operands = operand_of(actual), operand_of(expected)
        lanes, operand = 32, self._operands[1]
        if operand.axes > 1 and operand.strides[1] == 1:  # transposed: a warp should read down the columns
            lanes = 8 if layout.stack == 1 else 2
        self._strips, self._blocks = _strips(layout, lanes)
        aligned = all(each.contiguous and each.pointer % 16 == 0 for each in self._operands)
        self._macros = {
            "ACTUAL": names[0],
            "EXPECTED": names[1],
            "COMPLEX": int(pair.complex),
            "MASKED": int(pair.mask is not None),
            "PACKED": int(aligned and layout.width % _SPAN == 0 and layout.size % _SPAN == 0),
            "SPAN": _SPAN,
        }
        depth = _LOAD_BYTES // (_SPAN * (actual.dtype.itemsize + expected.dtype.itemsize))
        self._depth = min(max(depth, 1), 4) if self._macros["PACKED"] and pair.mask is None else 1
        wide = any(name in ("float64", "complex128") for name in names)
        self._module(wide)
        runtime.reserve(self._device, self._store_bytes(wide))

    def _module(self, wide: bool) -> driver.Module:
        if wide:
            return load("close.cu", self._device, REAL="double", BLOCKS=1, DEPTH=1, **self._macros)
        return load("close.cu", self._device, REAL="float", BLOCKS=_BLOCKS, DEPTH=self._depth, **self._macros)

    def _store_bytes(self, wide: bool) -> int:
        return _TOTALS_BYTES + (self._layout.places + self._layout.height) * _LINE * (8 if wide else 4)

    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        with using(self._device) as scratch:
            raw = runtime.fetch(self._sum(scratch, plan, spare)[0], self._store_bytes(plan.wide), np.uint8)
        _, _, dot, offset, *_, nonzero, _, nonfinite = _TOTALS.unpack_from(raw.data)
        lines = raw[_TOTALS_BYTES:].view(plan.real).reshape(-1, _LINE).T[:5]
        columns, rows = np.split(lines, [self._layout.places], axis=1)
        totals = Totals(dot=dot, offset=offset, nonzero=nonzero, nonfinite=nonfinite)
        return sums.summarise(self._layout, plan, rows, columns, totals)

    def outline(self, wide: bool, tiny: float) -> Outline | None:
        """The sums of the lines stay on the device."""
        layout, columns = self._layout, 0 if self._layout.folded else self._layout.columns
        blocks = min(-(-max(layout.height, columns) // _OUTLINE_LINES), _OUTLINE_BLOCKS)
        with using(self._device) as scratch:
            arguments = [self._strips, self._sum(scratch, Plan(wide), None, tiny), c_int64(columns)]
            arguments += [c_double(sums.LOW_LINE), c_uint64(scratch.host)]
            self._module(wide).launch("gpuequiv_outline", [blocks], [THREADS], self._operands[1], *arguments)
            driver.synchronize()
            totals = _TOTALS.unpack_from(scratch.bytes)
            top_peak, *line_start = _TOP_LINE.unpack_from(scratch.bytes, _TOTALS.size)
        *figures, inverse, low_rows, low_columns, _, _, skipped, nonfinite = totals
        if skipped or nonfinite or not inverse:
            return None
        least, low = 1 / inverse, sums.LOW_LINE * figures[0] / layout.size
        under = max(low_rows / layout.height, low_columns / layout.columns)
        floor = sums.line_floor(layout, least, low, under)
        return Outline._make((*figures, math.sqrt(least), floor, top_peak, line_start))

    def _sum(self, scratch: DeviceScratch, plan: Plan, spare: Scales | None, tiny: float = 0.0) -> Any:
        """Launch the first pass, and return the `Sums` of close.cu."""
        size = self._store_bytes(plan.wide)
        base = scratch.store(size)
        runtime.clear(base, size)
        scales = _upload(scratch.pointer, plan, spare) if spare else create_string_buffer(_SCALES.size)
        figures, columns = (c_double * 4)(plan.unit, plan.error_unit, plan.cut, tiny), base + _TOTALS_BYTES
        outputs = (c_uint64 * 3)(base, columns, columns + self._layout.places * _LINE * plan.real.itemsize)
        self._launch("gpuequiv_sums", plan, figures, scales, outputs)
        return outputs

    def _launch(self, kernel: str, plan: Plan, *arguments: Any) -> None:
        """Both passes take the two arrays, the mask and the strips first."""
        mask, shape = self._host_mask, self._layout.shape
        operand = operand_of(self._mask.view) if self._mask and self._mask.view else Operand()
        with ExitStack() as stack:
            if mask is not None:
                pointer = stack.enter_context(driver.allocation(mask.nbytes))
                stack.callback(driver.synchronize)  # before that memory is freed
                driver.copy_to_device(pointer, mask.ctypes.data, mask.nbytes)
                operand = Operand.of(pointer, shape, np.broadcast_to(mask, shape).strides)
            arguments = *self._operands, operand, self._strips, *arguments
            self._module(plan.wide).launch(kernel, [self._blocks], [THREADS], *arguments)

    def errors(self, plan: Plan, scales: Scales) -> Errors:
        layout = self._layout
        size = _TOTALS_BYTES + 8 * math.prod(layout.map_shape)
        with runtime.zeroed(self._device, size) as base:
            grid = (c_int64 * 4)(layout.period, *layout.tile, layout.map_shape[1])
            outputs = c_uint64(base), c_uint64(base + _TOTALS_BYTES)
            self._launch("gpuequiv_errors", plan, _upload(base + size, plan, scales), grid, *outputs)
            return _read_errors(runtime.fetch(base, size, np.uint8), layout)


def _upload(pointer: int, plan: Plan, scales: Scales) -> Any:
    """Copy the sizes to this address, and return the `Scales` of close.cu."""
    column = () if scales.column is None else scales.column
    values = np.concatenate((scales.line, column), dtype=plan.real)
    driver.copy_to_device(pointer, values.ctypes.data, values.nbytes)
    columns = pointer + scales.line.size * values.itemsize if len(column) else 0
    return create_string_buffer(_SCALES.pack(pointer, columns, scales.weight, scales.limit, scales.shrink))


def _compact(mask: Source) -> Array:
    """A host mask without the axes that it is broadcast along."""
    if not mask.on_host:
        raise Unsupported("the mask is on another kind of device")
    own = mask.value[(*(slice(None) if stride else slice(1) for stride in mask.value.strides), ...)]
    if own.size > _LARGEST_UPLOAD:
        raise Unsupported("the mask is large, and on the host")
    return np.array(own, order="C")


@functools.lru_cache
def _strips(layout: Layout, most_lanes: int) -> tuple[Any, int]:
    """The `Strips` of close.cu, and the number of blocks to launch."""
    across = -(-layout.width // _SPAN)
    lanes = min(most_lanes, max(2, 1 << (across - 1).bit_length()))
    strips, together = -(-across // lanes), THREADS // lanes
    steps = strips * layout.height / (together * _SUMMING_BLOCKS)
    steps = int(min(max(_STEPS[0], min(4 * steps, _STEPS[1]), steps), _STEPS[2]))
    run = together * (steps // 4 * 4)  # whole turns of the kernel's loop
    sizes = layout.size, layout.height, layout.width, layout.places, lanes, strips, run
    return (c_int64 * 7)(*sizes), strips * -(-layout.height // run)


def _read_errors(raw: Array, layout: Layout) -> Errors:
    """In the order of `Found` in close.cu."""
    worst, worst_at, misses, nonfinite, nonfinite_at, first, last, masked = _FOUND.unpack_from(raw.data)
    return Errors(
        raw[_TOTALS_BYTES:].view(np.float64).reshape(layout.map_shape),
        worst=worst,
        worst_at=_LAST - (worst_at & _LAST) if worst_at else 0,
        misses=misses,
        nonfinite=nonfinite,
        nonfinite_at=_LAST - nonfinite_at if nonfinite_at else NOWHERE,
        first=_LAST - first if first else NOWHERE,
        last=last - 1,
        masked=masked,
    )
