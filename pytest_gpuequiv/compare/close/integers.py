"""Judges one pair of integer or boolean arrays, with gaps that are exact at any width."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...formats.arrays import Array
from ..cuda.runtime import same_on_device
from ..elements import count_true, integer_gaps, zeros_would_pass
from ..noise.prediction import distance_bound, distance_note
from ..result import Comparison, Draft, ErrorMap, Measure, at
from .floats import ZEROS_PASS, constant_notes, left_out_note
from .host import Block, errors_in, over_blocks
from .operands import Layout, Pair, Source
from .policy import CHECK, PLAIN_GAIN, Options
from .sums import Errors

_SAMPLE = 1 << 16  # elements


class _Gaps(NamedTuple):
    errors: Errors  # in place of ratios, these hold the gaps themselves
    excess: float = 0.0  # the most by which a gap passes its tolerance
    peak: float = 0.0  # of `expected`, under `rtol` and `atol`

    def merged(self, later: "_Gaps") -> "_Gaps":
        return _Gaps(
            self.errors.merged(later.errors), max(self.excess, later.excess), max(self.peak, later.peak)
        )


def compare_integers(pair: Pair, options: Options, noise: Sequence[Source]) -> Comparison:
    layout = Layout.of(pair.expected.shape)
    if pair.actual.kind == "b":
        options = Options(outliers=options.outliers)
    gaps, excess, peak = _Gaps(Errors(np.zeros(0), 0))
    if options.elementwise or not _equal_on_device(pair):
        gaps, excess, peak = _scan(pair, layout, options)
    if not (compared := layout.size - gaps.masked):
        return Draft(CHECK).fail("nothing was compared: the mask leaves no element.")
    allowed = options.outlier_count(compared)
    draft, step = Draft(CHECK), min(allowed, 1)
    draft.notes += left_out_note(gaps.masked, layout.size)
    if noise:
        reruns = [_scan(replace(pair, actual=rerun), layout, options).errors for rerun in noise]
        freedom = min(rerun.misses for rerun in reruns)
        allowed = max(allowed, int(distance_bound([rerun.misses for rerun in reruns], freedom)))
        step = max(step, int(distance_bound([rerun.worst for rerun in reruns], freedom)))
        draft.notes.append(distance_note(len(noise)))
    where = layout.element(gaps.worst_at) * bool(gaps.worst)
    draft.measures += [
        Measure("mismatches", gaps.misses, allowed, layout.element(gaps.first) if gaps.misses else ""),
        Measure("largest gap", gaps.worst, None if options.elementwise else step, where),
    ]
    if options.elementwise and allowed:
        draft.measures.append(Measure("gap past the tolerance", excess, step))
    if not draft.passed:
        draft.hints += _hints(pair, gaps, excess, compared)
        draft.error_map = _error_map(layout, gaps, compared)
        largest = f"the largest gap is {gaps.worst:,}{at(where)}: {pair.values(gaps.worst_at)}"
        return draft.fail(f"{gaps.misses:,} of {compared:,} elements differ; {largest}.")
    if zeros_would_pass(peak, options.rtol or 0, options.atol or 0):
        draft.notes.append(ZEROS_PASS)
    elif not gaps.worst:
        draft.notes += constant_notes(pair)
    return draft.finish(identical=not gaps.worst)


def _equal_on_device(pair: Pair) -> bool:
    actual, expected = pair.actual.view, pair.expected.view
    if not (actual and expected) or pair.mask or actual.dtype != expected.dtype:
        return False
    return actual.dtype.kind in "biu" and same_on_device(actual, expected)


def _hints(pair: Pair, gaps: Errors, excess: float, compared: int) -> Iterator[str]:
    """Only for a step or two, and only if zeros and a gain of 5% would still fail."""
    size = math.prod(pair.expected.shape)
    sizes = np.nan_to_num(np.abs(pair.window(0, min(size, _SAMPLE))[1]))
    if excess <= 1 and gaps.misses <= max(1, compared / 100) < np.count_nonzero(sizes):
        yield f"Would pass with outliers={gaps.misses}, if a value may fall on either side of a threshold."
    if gaps.worst <= 2 and gaps.worst + 1 < PLAIN_GAIN * sizes.max():
        yield f"Would pass with atol={gaps.worst}, if these are quantised values and not indices."


def _error_map(layout: Layout, gaps: Errors, compared: int) -> ErrorMap:
    """No multiple of a limit of zero exists, so a tile with a mismatch shows as 10."""
    tiles, counts = np.where(gaps.tiles > 0, 10.0, 0.0), [compared - gaps.misses, gaps.misses]
    return ErrorMap(layout.map_rows, layout.period, tiles.tolist(), [0.0, 1.0, 10.0], counts)


def _scan(pair: Pair, layout: Layout, options: Options) -> _Gaps:
    return over_blocks(layout, lambda block: _gaps_in(block, pair, layout, options), _Gaps.merged)


def _gaps_in(block: Block, pair: Pair, layout: Layout, options: Options) -> _Gaps:
    actual, expected = (_plain(block.of(side)) for side in (pair.actual, pair.expected))
    masked, peak = 0, 0.0
    if (kept := block.kept(pair)) is not None:
        actual, expected, masked = actual * kept, expected * kept, kept.size - count_true(kept)
    tolerance: Array | int = 0
    if options.elementwise:
        size = np.abs(expected.astype(np.float64))
        tolerance, peak = (options.atol or 0) + (options.rtol or 0) * size, float(size.max())
    if np.array_equal(actual, expected):
        return _Gaps(Errors(np.zeros(layout.map_shape), 0, masked=masked), peak=peak)
    gaps = integer_gaps(actual.ravel(), expected.ravel()).reshape(actual.shape)
    missed, worst_at = gaps > tolerance, int(gaps.argmax())
    errors = errors_in(block, layout, missed, missed)
    errors.worst, errors.worst_at, errors.masked = gaps.item(worst_at), block.start + worst_at, masked
    return _Gaps(errors, float((gaps - tolerance).max()), peak)


def _plain(values: Array) -> Array:
    return values if values.dtype.kind in "iu" else values.astype(np.int8)  # booleans, and 4-bit integers
