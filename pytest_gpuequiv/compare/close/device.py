"""The two passes on the GPU that holds both arrays."""

import functools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_double, c_int64, c_uint64, create_string_buffer
from typing import Any

import numpy as np

from ...formats.arrays import Array, DeviceView
from ...hardware import driver
from ..cuda import runtime
from ..cuda.runtime import THREADS, DeviceScratch, Unsupported, load, using
from . import sums
from .census import Groups, StoredLines
from .operands import MAX_COLUMNS, MAX_LINES, Layout, Pair, Source
from .sums import NOWHERE, Errors, Lines, Outline, Plan, Scales, Sums, Totals
from .tiling import POINTERS, SPAN, Strides, tiling_of

_WIDE = {np.dtype(np.float64), np.dtype(np.complex128)}
_FLOAT8 = "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"
_READABLE = {"float64", "complex128", "float32", "complex64", "float16", "bfloat16", *_FLOAT8}
_LOAD_BYTES = 128  # that one thread has in flight
_DEEPEST = {"PACKED": 4, "STRIDED": 2, "ALONG_ROWS": 2}  # pieces that its registers hold
_OUTLINE_LINES, _OUTLINE_BLOCKS = 1024, 512  # the fewest lines of one block, and the most blocks
_FEW_LINES = 1024  # which come to the host one by one
_HEAD_BYTES = 48 << 10  # of the store, which as a rule hold those few, and which an outline leaves `_CLEARED`
_CLEARED = object()
_LARGEST_UPLOAD = 32 << 20

# As in close.cu.
_LAST = (1 << 40) - 1
_TOTALS_BYTES, _ERRORS_BYTES = 128, 64 + 8 * 32 * 32
_TOTALS, _FOUND, _SCALES = struct.Struct("<4d3Q4d4Q"), struct.Struct("<d7Q"), struct.Struct("<2Q3d")
_TOP_LINE, _START = struct.Struct(f"<{1 + sums.LINE_START}d"), struct.Struct(f"<{sums.LINE_START}d")
_NO_SCALES, _PLAIN = bytes(_SCALES.size), Plan()


class _Kernels:
    """The kernels for all pairs that lie alike, ready to launch. Enter the scratch before calling them."""

    def __init__(
        self,
        scratch: DeviceScratch,
        layout: Layout,
        dtypes: tuple[np.dtype[Any], np.dtype[Any]],
        strides: tuple[Strides, ...],
        aligned: bool,
        wide: bool,
    ) -> None:
        for dtype in dtypes:
            if dtype.name not in _READABLE:
                raise Unsupported(f"the kernel does not read {dtype.name}")
        if layout.height > MAX_LINES or layout.width > MAX_COLUMNS:
            raise Unsupported("the arrays are too large for the kernel")
        self._scratch, self._layout = scratch, layout
        self._tiling = tiling = tiling_of(layout, strides, aligned=aligned)
        self.rows, self.columns, self.store_bytes = _places_of(layout, wide)
        is_masked, depth = len(strides) > 2, _LOAD_BYTES // (SPAN * (dtypes[0].itemsize + dtypes[1].itemsize))
        deepest = 1 if wide or is_masked else _DEEPEST[tiling.reading]
        self._module = load(
            "close.cu",
            scratch.device,
            ACTUAL=dtypes[0].name,
            EXPECTED=dtypes[1].name,
            REAL="double" if wide else "float",
            COMPLEX=int(any(dtype.kind == "c" for dtype in dtypes)),
            MASKED=int(is_masked),
            READING=tiling.reading,
            DEPTH=min(max(depth, 1), deepest),
        )
        self._plan, self._spare, self._sums = (
            (c_double * 4)(),
            create_string_buffer(_SCALES.size),
            (c_uint64 * 11)(),
        )
        blocks = min(-(-max(layout.height, layout.places) // _OUTLINE_LINES), _OUTLINE_BLOCKS)
        with scratch:
            self._sum = self._prepared("gpuequiv_sums", tiling.blocks, self._plan, self._spare, self._sums)
            self.outline = self._prepared(
                "gpuequiv_outline", blocks, self._sums, c_double(sums.LOW_LINE), c_uint64(scratch.host)
            )

    def _prepared(self, kernel: str, blocks: int, *arguments: Any) -> Callable[[], None]:
        return self._module.prepared(kernel, [blocks], [THREADS], self._tiling.words, *arguments)

    def sum(
        self, pointers: Sequence[int], plan: Plan, spare: bytes = _NO_SCALES, tiny: float | None = None
    ) -> None:
        """Launch the first pass. With `tiny` it is for an outline, which does not read what each row skipped."""
        base = self._scratch.store(self.store_bytes)
        added_to = self.rows.sums if tiny is None else self.rows.skipped
        if self._tiling.shares_lines:
            added_to = self.store_bytes
        if added_to > _HEAD_BYTES or self._scratch.owner is not _CLEARED:
            runtime.clear(base, added_to)
        self._scratch.owner = None
        if self._sums[0] != base:
            self._sums[:] = [base, *self.rows.words(base), *self.columns.words(base)]
        self._tiling.words[POINTERS], self._plan[:] = (
            pointers,
            [plan.unit, plan.error_unit, plan.cut, tiny or 0.0],
        )
        self._spare.raw = spare
        self._sum()

    def scan(self, pointers: Sequence[int], scales: bytes, out: int) -> None:
        """Launch the second pass."""
        self._tiling.words[POINTERS] = pointers
        error_map = (c_int64 * 3)(*self._layout.tile, self._layout.map_shape[1])
        self._prepared(
            "gpuequiv_errors", self._tiling.blocks, create_string_buffer(scales), error_map, c_uint64(out)
        )()


_kernels_for = functools.lru_cache(maxsize=1024)(_Kernels)


def _places_of(layout: Layout, wide: bool) -> tuple[StoredLines, StoredLines, int]:
    """Where the first pass writes the rows' sums and the columns', and the size of it all. The rows' sums come last."""
    line, height, columns = 32 if wide else 16, layout.height, 0 if layout.folded else layout.columns
    skipped = _TOTALS_BYTES + line * columns
    rows = -(-(skipped + 4 * (columns + height)) // line) * line
    last_length = layout.size - (height - 1) * layout.width
    return (
        StoredLines(rows, skipped + 4 * columns, height, layout.width, last_length),
        StoredLines(_TOTALS_BYTES, skipped, columns, layout.rows, layout.rows),
        rows + line * height,
    )


class DeviceBackend:
    """Raises one of `DEVICE_ERRORS` when it is made, if the kernels cannot serve this pair."""

    def __init__(self, pair: Pair, layout: Layout) -> None:
        actual, expected, mask = pair.actual.view, pair.expected.view, pair.mask
        assert actual is not None and expected is not None
        self._pair = pair  # which keeps its memory from being freed
        self._layout, self._host_mask = layout, None
        self._pointers = [actual.pointer, expected.pointer, 0]
        views: tuple[DeviceView, ...] = actual, expected
        strides: tuple[Strides, ...] = actual.strides, expected.strides
        if mask and mask.view:
            views, strides, self._pointers[2] = (
                (*views, mask.view),
                (*strides, mask.view.strides),
                mask.view.pointer,
            )
        elif mask:
            self._host_mask = _compact(mask)
            strides += (np.broadcast_to(self._host_mask, layout.shape).strides,)
        self._scratch = using(runtime.common_device(*views))
        aligned, dtypes = math.gcd(*self._pointers) % 16 == 0, (actual.dtype, expected.dtype)
        self._kernels = functools.partial(_kernels_for, self._scratch, layout, dtypes, strides, aligned)
        self._scratch.reserve(self._kernels(not _WIDE.isdisjoint(dtypes)).store_bytes)

    def sums(self, plan: Plan, spare: Scales | None = None) -> Sums:
        layout, kernels = self._layout, self._kernels(plan.wide)
        holding = functools.partial(self._holding, plan, spare, object())
        with holding() as scratch:
            head = runtime.fetch(scratch.store(), min(kernels.store_bytes, _HEAD_BYTES), np.uint8).tobytes()
            energy, error, dot, offset, nonzero, skipped, nonfinite, *_ = _TOTALS.unpack_from(head)

            def lines_of(stored: StoredLines, *, may_group: bool) -> Lines:
                if may_group and stored.number > _FEW_LINES:
                    return Groups(plan, stored, holding)
                return stored.fetch(scratch.store(), plan, head)

            rows = lines_of(kernels.rows, may_group=True)
            columns = None if layout.folded else lines_of(kernels.columns, may_group=layout.stack == 1)
        totals = Totals(
            energy, error, dot, nonzero=nonzero, skipped=skipped, nonfinite=nonfinite, offset=offset
        )
        totals = rows.with_peaks(totals) if isinstance(rows, Groups) else sums.with_peaks(totals, rows, plan)
        return Sums(plan, totals, rows, columns)

    @contextmanager
    def _holding(self, plan: Plan, spare: Scales | None, owner: object) -> Iterator[DeviceScratch]:
        """The device, with `owner`'s first pass in its store."""
        with self._scratch as scratch:
            if scratch.owner is not owner:
                scales = _upload(scratch.pointer, plan, spare) if spare else _NO_SCALES
                with self._with_mask() as pointers:
                    self._kernels(plan.wide).sum(pointers, plan, scales)
                scratch.owner = owner
            yield scratch

    def outline(self, wide: bool, tiny: float) -> Outline | None:
        """For a pair with no mask. The sums of the lines stay on the device."""
        layout, kernels = self._layout, self._kernels(wide)
        with self._scratch as scratch:
            kernels.sum(self._pointers, _PLAIN, tiny=tiny)
            kernels.outline()
            scratch.owner = _CLEARED
            driver.synchronize()
            totals = _TOTALS.unpack_from(scratch.bytes)
            top_line = _TOP_LINE.unpack_from(scratch.bytes, _TOTALS.size)
            start = _START.unpack_from(scratch.bytes, _TOTALS.size + _TOP_LINE.size)[: layout.size]
        energy, error, dot, offset, _, skipped, nonfinite, relative, gap, worst_line, inverse = totals[:11]
        if skipped or nonfinite or not inverse:
            return None
        low_rows, low_columns = totals[12:14]
        least, under = 1 / inverse, max(low_rows / layout.height, low_columns / layout.columns)
        floor = sums.line_floor(layout, least, sums.LOW_LINE * energy / layout.size, under)
        lines = worst_line, math.sqrt(least), floor, top_line[0], top_line[1:], start
        return Outline(energy, error, dot, offset, gap, relative, *lines)

    @contextmanager
    def _with_mask(self) -> Iterator[Sequence[int]]:
        """The pointers, with a mask from the host uploaded."""
        if (mask := self._host_mask) is None:
            yield self._pointers
            return
        with driver.allocation(mask.nbytes) as pointer:
            driver.copy_to_device(pointer, mask.ctypes.data, mask.nbytes)
            yield [*self._pointers[:2], pointer]
            driver.synchronize()  # before that memory is freed

    def errors(self, plan: Plan, scales: Scales) -> Errors:
        with self._scratch as scratch, self._with_mask() as pointers:
            uploaded = _upload(scratch.pointer + _ERRORS_BYTES, plan, scales)
            runtime.clear(scratch.pointer, _ERRORS_BYTES)
            self._kernels(plan.wide).scan(pointers, uploaded, scratch.pointer)
            size = _FOUND.size + 8 * math.prod(self._layout.map_shape)
            return _read_errors(runtime.fetch(scratch.pointer, size, np.uint8), self._layout)


def _upload(pointer: int, plan: Plan, scales: Scales) -> bytes:
    """Put a size for each line and each column at this address, and return the `Scales` of close.cu."""
    places = pointer, 0 if scales.column is None else pointer + 8 * MAX_LINES
    for place, values, lines in zip(places, (scales.line, scales.column), scales.of.lines, strict=False):
        if values is not None and isinstance(lines, Groups):
            lines.spread(values, place, wide=plan.wide)
        elif values is not None:
            real = np.ascontiguousarray(values, plan.real)
            driver.copy_to_device(place, real.ctypes.data, real.nbytes)
    return _SCALES.pack(*places, scales.weight, scales.limit, scales.shrink)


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
