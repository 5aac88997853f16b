"""The two passes on the GPU that holds both arrays."""

import ctypes
import functools
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_double, c_int, c_int64, c_uint64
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
    NOWHERE,
    Errors,
    Lines,
    Plan,
    Scales,
    SizeClass,
    Sums,
    Totals,
    class_numbers,
    column_lines,
    row_lines,
    summarise,
)

_NARROW = ("float16", "bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz")
_READABLE = (*_NARROW, "float32", "float64", "complex64", "complex128")
_SPAN = 8  # columns of one thread
_LOAD_BYTES = 128  # that one thread has in flight
_BLOCKS = 2  # that must fit on one SM
_STEPS = 32, 256  # the fewest and the most lines of one thread
_WARPS = 4096  # enough to fill a large GPU
_SUMMING_BLOCKS = 1024  # a few waves of them: each one ends with a pause, to add up its columns
_CENSUS_LINES, _CENSUS_BLOCKS = 1024, 512  # the fewest lines of one block, and the most blocks
_LARGEST_UPLOAD = 32 << 20

# As in close.cu.
_LAST = (1 << 40) - 1
_TOTALS_BYTES = 128
_TOTALS = struct.Struct("<6dIIfI3Qd")
_SLOTS = 1280
_CENSUS_BYTES = 16 * _SLOTS
_LINE_START_AND_USED, _CLASS = struct.Struct(f"<{LINE_START}f2I"), struct.Struct("<IfIfIf")  # of a `Report`


class _Scales(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("line", "column", "classes")),
        *((name, c_double) for name in ("weight", "limit", "shrink")),
    )


class _Places(NamedTuple):
    """Where each array of the first pass starts, in bytes from the totals. The two censuses are between."""

    columns: int
    column_skipped: int
    row_skipped: int
    rows: int
    classes: int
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

    @contextmanager
    def _mask_operand(self) -> Iterator[Operand]:
        mask = self._host_mask
        if mask is None:
            yield operand_of(self._mask.view) if self._mask and self._mask.view else Operand()
            return
        with driver.allocation(mask.nbytes) as pointer:
            driver.copy_to_device(pointer, mask.ctypes.data, mask.nbytes)
            yield Operand.of(pointer, self._layout.shape, np.broadcast_to(mask, self._layout.shape).strides)

    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        """In single precision the census is taken on the device, and the sums of the lines stay there."""
        layout, owner = self._layout, object()
        with using(self._device) as scratch:
            base = self._sum(scratch, plan, spare, owner)
            if plan.wide or layout.stack > 1:
                scratch.download(_TOTALS_BYTES, base)
                totals = _read_totals(scratch)
                rows, columns = self._rows(base, plan, totals.skipped), self._columns(base, plan)
                return summarise(plan, rows, columns, totals)
            self._take_census(base, plan)
            self._report(scratch, base)
            totals = _read_totals(scratch)
            line_start, by_row, by_column = _read_report(scratch)

        def fetch_rows() -> Lines:
            with self._stored(plan, spare, owner) as base:
                return self._rows(base, plan, totals.skipped)

        def fetch_columns() -> Lines | None:
            with self._stored(plan, spare, owner) as base:
                return self._columns(base, plan)

        return Sums(plan, totals, by_row, by_column, fetch_rows, fetch_columns, owner, line_start)

    @contextmanager
    def _stored(self, plan: Plan, spare: Scales | None, owner: object) -> Iterator[int]:
        """Where `owner`'s sums are. They are taken again if others have taken their place."""
        with using(self._device) as scratch:
            if scratch.owner is not owner:
                self._take_census(self._sum(scratch, plan, spare, owner), plan)
            yield scratch.store(0, owner)

    def _outputs(self, base: int, plan: Plan) -> Any:
        """The `Sums` of close.cu."""
        at = _places(self._layout, plan.wide)
        return (c_uint64 * 5)(
            base, base + at.columns, base + at.column_skipped, base + at.row_skipped, base + at.rows
        )

    def _sum(self, scratch: DeviceScratch, plan: Plan, spare: Scales | None, owner: object) -> int:
        at, (strips, blocks, shared_rows) = _places(self._layout, plan.wide), _strips(self._layout)
        base = scratch.store(at.end, owner)
        runtime.clear(base, at.classes if shared_rows else at.rows)
        scales = _Scales() if spare is None else self._upload(scratch, 0, plan, spare.line, spare)
        figures = (c_double * 3)(plan.unit, plan.error_unit, plan.cut)
        with self._mask_operand() as mask:
            arguments = *self._operands, mask, strips, figures, scales, self._outputs(base, plan)
            self._module(plan.wide).launch("gpuequiv_sums", [blocks], [THREADS], *arguments)
            if self._host_mask is not None:
                driver.synchronize()  # before its memory is freed
        return base

    def _take_census(self, base: int, plan: Plan) -> None:
        layout, module = self._layout, self._module(plan.wide)
        row_blocks = min(-(-layout.height // _CENSUS_LINES), _CENSUS_BLOCKS)
        column_blocks = min(-(-layout.places // _CENSUS_LINES), _CENSUS_BLOCKS)
        arguments = (
            _strips(layout)[0],
            self._outputs(base, plan),
            c_uint64(base + _TOTALS_BYTES),
            c_uint64(base + _places(layout, plan.wide).classes),
            c_int(row_blocks),
        )
        module.launch("gpuequiv_census", [row_blocks + column_blocks], [THREADS], *arguments)

    def _report(self, scratch: DeviceScratch, base: int) -> None:
        """Fill the scratch's host memory with the totals and the census."""
        places = c_uint64(base), c_uint64(base + _TOTALS_BYTES), c_uint64(scratch.host)
        arguments = self._operands[1], _strips(self._layout)[0], *places
        self._module(wide=False).launch("gpuequiv_report", [2], [THREADS], *arguments)
        driver.synchronize()

    def _rows(self, base: int, plan: Plan, skipped: int) -> Lines:
        layout, at = self._layout, _places(self._layout, plan.wide)
        energy, peak, error, gap = (
            runtime.fetch(base + at.rows, 4 * layout.height, plan.real).reshape(-1, 4).T
        )
        skips = runtime.fetch(base + at.row_skipped, layout.height, np.int32) if skipped else None
        return row_lines(layout, energy, error, peak, gap, skips)

    def _columns(self, base: int, plan: Plan) -> Lines | None:
        layout, at = self._layout, _places(self._layout, plan.wide)
        energy, error = runtime.fetch(base + at.columns, 2 * layout.places, plan.real).reshape(-1, 2).T
        return column_lines(
            layout, energy, error, runtime.fetch(base + at.column_skipped, layout.places, np.int32)
        )

    def _upload(self, scratch: DeviceScratch, start: int, plan: Plan, line: Array, scales: Scales) -> _Scales:
        pointers, stop = [0, 0], start
        for place, values in enumerate((line, scales.column)):
            if values is not None:
                size = values.size * plan.real.itemsize
                scratch.bytes[stop : stop + size].view(plan.real)[:] = values
                pointers[place], stop = scratch.pointer + stop, stop + _aligned(size)
        scratch.upload(start, stop)
        return _Scales(*pointers, 0, scales.weight, scales.limit, scales.shrink)

    def errors(self, plan: Plan, scales: Scales) -> Errors:
        layout, sums = self._layout, scales.classes_of
        grid, blocks = _grid(layout)
        results = _TOTALS_BYTES + _aligned(8 * math.prod(layout.map_shape))
        with using(self._device) as scratch, self._mask_operand() as mask:
            line, classes = scales.line, 0
            if sums and sums.owner is not None and sums.owner is scratch.owner:
                classes = scratch.store(0, sums.owner) + _places(layout, sums.plan.wide).classes
            elif sums:
                line = line[class_numbers(sums.row_lines, sums.plan)]
            uploaded = self._upload(scratch, results, plan, line, scales)
            uploaded.classes = classes
            scratch.clear(results)
            outputs = (c_uint64 * 2)(scratch.pointer, scratch.pointer + _TOTALS_BYTES)
            arguments = *self._operands, mask, grid, uploaded, outputs
            self._module(plan.wide).launch("gpuequiv_errors", [blocks], [THREADS], *arguments)
            scratch.download(results)
            return _read_errors(scratch, layout, scales.limit)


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
    starts = [_TOTALS_BYTES + 2 * _CENSUS_BYTES]
    for size in (2 * real * places, 4 * places, 4 * height, 4 * real * height, 2 * height):
        starts.append(starts[-1] + _aligned(size))
    return _Places(*starts)


def _lanes(layout: Layout) -> tuple[int, int]:
    """The threads across one strip of columns, and the number of strips."""
    across = -(-layout.width // _SPAN)
    lanes = min(32, max(2, 1 << (across - 1).bit_length()))
    return lanes, -(-across // lanes)


@functools.lru_cache
def _strips(layout: Layout) -> tuple[Any, int, bool]:
    """The `Strips` of close.cu, the number of blocks to launch, and whether several add to each row's sums."""
    lanes, strips = _lanes(layout)
    together = THREADS // lanes
    steps = min(max(strips * layout.height // (together * _SUMMING_BLOCKS), _STEPS[0]), _STEPS[1])
    run = together * (steps // 4 * 4)  # whole turns of the kernel's loop
    sizes = layout.size, layout.height, layout.width, layout.places, lanes, strips, run
    return (c_int64 * 7)(*sizes), strips * -(-layout.height // run), strips > 1


@functools.lru_cache
def _grid(layout: Layout) -> tuple[Any, int]:
    """The `Grid` of close.cu, and the number of blocks to launch."""
    lanes, strips = _lanes(layout)
    together = 32 // lanes
    run = together * min(max(strips * layout.height // (together * _WARPS), _STEPS[0]), _STEPS[1])
    runs_per_tile = -(-layout.tile[0] // run)
    sizes = layout.size, layout.height, layout.width, layout.period, *layout.tile, layout.map_shape[1]
    warps = strips * runs_per_tile * layout.map_shape[0]
    return (c_int64 * 11)(*sizes, lanes, strips, run, runs_per_tile), -(-warps // (THREADS // 32))


def _read_totals(scratch: DeviceScratch) -> Totals:
    """In the order of `Sum` in close.cu."""
    dot, energy, error, weighted_peaks, peak, gap, line, _, top_peak, _, *counts = _TOTALS.unpack_from(
        scratch.bytes.data
    )
    return Totals(energy, error, dot, weighted_peaks, peak, gap, line ^ 0xFFFFFFFF, top_peak, *counts)


def _read_report(scratch: DeviceScratch) -> tuple[list[float], list[SizeClass], list[SizeClass]]:
    """What follows the totals in close.cu's `Report`: the start of the top line, and the lines' classes."""
    raw = scratch.bytes.data[_TOTALS.size :]
    *line_start, rows, columns = _LINE_START_AND_USED.unpack_from(raw)

    def classes(first: int, count: int) -> list[SizeClass]:
        start = _LINE_START_AND_USED.size + first * _CLASS.size
        return list(map(SizeClass._make, _CLASS.iter_unpack(raw[start : start + count * _CLASS.size])))

    return line_start, classes(0, rows), classes(_SLOTS, columns)


def _read_errors(scratch: DeviceScratch, layout: Layout, limit: float) -> Errors:
    """In the order of `Found` in close.cu."""
    worst, worst_at, misses, nonfinite, nonfinite_at, first, last, masked = struct.unpack_from(
        "<d7Q", scratch.bytes.data
    )
    tiles = scratch.bytes[_TOTALS_BYTES:][: 8 * math.prod(layout.map_shape)].view(np.float64)
    return Errors(
        tiles.reshape(layout.map_shape).copy(),
        # The kernel's quotient may be two steps off; its count of misses is exact.
        worst=max(worst, math.nextafter(limit, math.inf)) if misses else min(worst, limit),
        worst_at=_LAST - (worst_at & _LAST) if worst_at else 0,
        misses=misses,
        nonfinite=nonfinite,
        nonfinite_at=_LAST - nonfinite_at if nonfinite_at else NOWHERE,
        first=_LAST - first if first else NOWHERE,
        last=last - 1,
        masked=masked,
    )
