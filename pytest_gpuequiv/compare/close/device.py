"""The two passes on the GPU that holds both arrays."""

import functools
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_double, c_int64, c_uint64, create_string_buffer
from typing import Any, NamedTuple

import numpy as np

from ...formats.arrays import Array
from ...hardware import driver
from ..cuda import runtime
from ..cuda.runtime import THREADS, DeviceScratch, Unsupported, load, using
from . import sums
from .census import Groups, StoredLines
from .operands import MAX_COLUMNS, MAX_LINES, Layout, Pair, Source
from .sums import NOWHERE, Errors, Lines, Outline, Plan, Scales, Sums, Totals
from .tiling import Arrays, tiling_of

_WIDE = {"float64", "complex128"}
_FLOAT8 = "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"
_READABLE = {*_WIDE, "float32", "complex64", "float16", "bfloat16", *_FLOAT8}
_LOAD_BYTES, _DEEPEST = 128, 4  # that one thread has in flight, and in how many pieces at most
_STRIDED_DEPTH = 2
_BLOCKS = 2, 2  # that must fit on one SM
_OUTLINE_LINES, _OUTLINE_BLOCKS = 1024, 512  # the fewest lines of one block, and the most blocks
_FEW_LINES = 1024  # which come to the host one by one
_LARGEST_UPLOAD = 32 << 20

# As in close.cu.
_LAST, _SPAN = (1 << 40) - 1, 8
_TOTALS_BYTES, _ERRORS_BYTES = 128, 64 + 8 * 32 * 32
_TOTALS, _FOUND, _SCALES = struct.Struct("<4d3Q4d4Q"), struct.Struct("<d7Q"), struct.Struct("<2Q3d")
_TOP_LINE = struct.Struct(f"<{1 + sums.LINE_START}d")
_NO_SCALES = create_string_buffer(_SCALES.size)


class _Store(NamedTuple):
    """What the first pass writes after its totals. The rows' sums come last."""

    rows: StoredLines
    columns: StoredLines
    size: int


@functools.lru_cache(maxsize=1024)
def _store_of(layout: Layout, wide: bool) -> _Store:
    line, height, columns = 32 if wide else 16, layout.height, 0 if layout.folded else layout.columns
    skipped = _TOTALS_BYTES + line * columns
    rows = -(-(skipped + 4 * (columns + height)) // line) * line
    last_length = layout.size - (height - 1) * layout.width
    return _Store(
        StoredLines(rows, skipped + 4 * columns, height, layout.width, last_length),
        StoredLines(_TOTALS_BYTES, skipped, columns, layout.rows, layout.rows),
        rows + line * height,
    )


class DeviceBackend:
    """Raises one of `DEVICE_ERRORS` when it is made, if the kernels cannot serve this pair."""

    def __init__(self, pair: Pair, layout: Layout) -> None:
        actual, expected = pair.actual.view, pair.expected.view
        assert actual is not None and expected is not None
        self._names = actual.dtype.type.__name__, expected.dtype.type.__name__
        for name in self._names:
            if name not in _READABLE:
                raise Unsupported(f"the kernel does not read {name}")
        if layout.height > MAX_LINES or layout.width > MAX_COLUMNS:
            raise Unsupported("the arrays are too large for the kernel")
        self._pair, self._layout, self._host_mask = pair, layout, None
        views = [actual, expected, pair.mask.view] if pair.mask and pair.mask.view else [actual, expected]
        self._pointers, strides = [view.pointer for view in views], [view.strides for view in views]
        if pair.mask and not pair.mask.view:
            self._host_mask = _compact(pair.mask)
            strides.append(np.broadcast_to(self._host_mask, layout.shape).strides)
        self._device = runtime.common_device(*views)
        self._tiling = tiling_of(layout, tuple(strides), aligned=math.gcd(*self._pointers) % 16 == 0)
        self._modules: dict[bool, driver.Module] = {}
        wide = not _WIDE.isdisjoint(self._names)
        self._module(wide)
        runtime.reserve(self._device, _store_of(layout, wide).size)

    def _module(self, wide: bool) -> driver.Module:
        if wide not in self._modules:
            pair, reading = self._pair, self._tiling.reading
            depth = _LOAD_BYTES // (_SPAN * (pair.actual.dtype.itemsize + pair.expected.dtype.itemsize))
            deepest = 1 if wide or pair.mask else _DEEPEST if reading == "PACKED" else _STRIDED_DEPTH
            self._modules[wide] = load(
                "close.cu",
                self._device,
                ACTUAL=self._names[0],
                EXPECTED=self._names[1],
                REAL="double" if wide else "float",
                COMPLEX=int(pair.complex),
                MASKED=int(pair.mask is not None),
                READING=reading,
                DEPTH=min(max(depth, 1), deepest),
                BLOCKS=_BLOCKS[wide],
            )
        return self._modules[wide]

    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        layout, store = self._layout, _store_of(self._layout, plan.wide)
        holding = functools.partial(self._holding, plan, spare, object())
        with holding() as scratch:
            raw = runtime.fetch(scratch.store(), _TOTALS.size, np.uint8)
            energy, error, dot, offset, nonzero, skipped, nonfinite, *_ = _TOTALS.unpack(raw.data)

            def lines_of(stored: StoredLines, *, may_group: bool) -> Lines:
                if may_group and stored.number > _FEW_LINES:
                    module = load("census.cu", self._device, REAL="double" if plan.wide else "float")
                    return Groups(plan, stored, module, holding)
                by_line = stored.fetch(scratch.store(), plan, has_skipped=bool(skipped))
                return Lines(plan, stored.lengths(np.arange(stored.number)), by_line)

            rows = lines_of(store.rows, may_group=True)
            columns = None if layout.folded else lines_of(store.columns, may_group=layout.stack == 1)
        totals = rows.totals if isinstance(rows, Groups) else sums.with_peaks(Totals(), rows, plan)
        counts = {"nonzero": nonzero, "skipped": skipped, "nonfinite": nonfinite}
        return Sums(
            plan, totals._replace(energy=energy, error=error, dot=dot, offset=offset, **counts), rows, columns
        )

    @contextmanager
    def _holding(self, plan: Plan, spare: Scales | None, owner: object) -> Iterator[DeviceScratch]:
        """The device, with `owner`'s first pass in its store."""
        with using(self._device) as scratch:
            if scratch.owner is not owner:
                with self._arrays() as arrays:
                    self._sum(scratch, arrays, plan, spare)
                scratch.owner = owner
            yield scratch

    def outline(self, wide: bool, tiny: float) -> Outline | None:
        """For a pair with no mask. The sums of the lines stay on the device."""
        layout, arrays = self._layout, self._tiling.at(*self._pointers)
        blocks = min(-(-max(layout.height, layout.places) // _OUTLINE_LINES), _OUTLINE_BLOCKS)
        with using(self._device) as scratch:
            stored = self._sum(scratch, arrays, Plan(wide), None, tiny)
            arguments = arrays, stored, c_double(sums.LOW_LINE), c_uint64(scratch.host)
            self._module(wide).launch("gpuequiv_outline", [blocks], [THREADS], *arguments)
            driver.synchronize()
            totals = _TOTALS.unpack_from(scratch.bytes)
            top_peak, *line_start = _TOP_LINE.unpack_from(scratch.bytes, _TOTALS.size)
        *figures, _, skipped, nonfinite, relative, gap, worst_line, inverse, _, low_rows, low_columns, _ = (
            totals
        )
        if skipped or nonfinite or not inverse:
            return None
        least, low = 1 / inverse, sums.LOW_LINE * figures[0] / layout.size
        under = max(low_rows / layout.height, low_columns / layout.columns)
        floor = sums.line_floor(layout, least, low, under)
        return Outline._make(
            (*figures, gap, relative, worst_line, math.sqrt(least), floor, top_peak, line_start)
        )

    def _sum(
        self, scratch: DeviceScratch, arrays: Arrays, plan: Plan, spare: Scales | None, tiny: float = 0.0
    ) -> Any:
        """Launch the first pass, and return the `Sums` of close.cu."""
        scales = _upload(scratch.pointer, plan, spare) if spare else _NO_SCALES
        store, scratch.owner = _store_of(self._layout, plan.wide), None
        base = scratch.store(store.size)
        runtime.clear(base, store.size if self._tiling.shares_lines else store.rows.sums)
        figures = (c_double * 4)(plan.unit, plan.error_unit, plan.cut, tiny)
        stored = (c_uint64 * 11)(base, *store.rows.words(base), *store.columns.words(base))
        arguments = arrays, figures, scales, stored
        self._module(plan.wide).launch("gpuequiv_sums", [self._tiling.blocks], [THREADS], *arguments)
        return stored

    @contextmanager
    def _arrays(self) -> Iterator[Arrays]:
        if (mask := self._host_mask) is None:
            yield self._tiling.at(*self._pointers)
            return
        with driver.allocation(mask.nbytes) as pointer:
            driver.copy_to_device(pointer, mask.ctypes.data, mask.nbytes)
            yield self._tiling.at(*self._pointers, pointer)
            driver.synchronize()  # before that memory is freed

    def errors(self, plan: Plan, scales: Scales) -> Errors:
        layout = self._layout
        with using(self._device) as scratch, self._arrays() as arrays:
            uploaded = _upload(scratch.pointer + _ERRORS_BYTES, plan, scales)
            runtime.clear(scratch.pointer, _ERRORS_BYTES)
            arguments = (
                arrays,
                uploaded,
                (c_int64 * 3)(*layout.tile, layout.map_shape[1]),
                c_uint64(scratch.pointer),
            )
            self._module(plan.wide).launch("gpuequiv_errors", [self._tiling.blocks], [THREADS], *arguments)
            size = _FOUND.size + 8 * math.prod(layout.map_shape)
            return _read_errors(runtime.fetch(scratch.pointer, size, np.uint8), layout)


def _upload(pointer: int, plan: Plan, scales: Scales) -> Any:
    """Put a size for each line and each column at this address, and return the `Scales` of close.cu."""
    places = pointer, 0 if scales.column is None else pointer + 8 * MAX_LINES
    for place, values, lines in zip(places, (scales.line, scales.column), scales.of.lines, strict=False):
        if values is not None and isinstance(lines, Groups):
            lines.spread(values, place, wide=plan.wide)
        elif values is not None:
            real = np.ascontiguousarray(values, plan.real)
            driver.copy_to_device(place, real.ctypes.data, real.nbytes)
    return create_string_buffer(_SCALES.pack(*places, scales.weight, scales.limit, scales.shrink))


def _compact(mask: Source) -> Array:
    """A host mask without the axes that it is broadcast along."""
    if not mask.on_host:
        raise Unsupported("the mask is on another kind of device")
    own = mask.value[(*(slice(None) if stride else slice(1) for stride in mask.value.strides), ...)]
    if own.size > _LARGEST_UPLOAD:
        raise Unsupported("the mask is large, and on the host")
    return np.array(own, order="C")


def _read_errors(raw: Array, layout: Layout) -> Errors:
    """In the order of `Errors` in close.cu."""
    worst, worst_at, nonfinite_at, first, last, misses, nonfinite, masked = _FOUND.unpack_from(raw.data)
    return Errors(
        raw[_FOUND.size :].view(np.float64).reshape(layout.map_shape),
        worst=worst,
        worst_at=_LAST - (worst_at & _LAST) if worst_at else 0,
        misses=misses,
        nonfinite=nonfinite,
        nonfinite_at=_LAST - nonfinite_at if nonfinite_at else NOWHERE,
        first=_LAST - first if first else NOWHERE,
        last=last - 1,
        masked=masked,
    )
