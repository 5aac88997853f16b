"""Judges one pair of integer or boolean arrays, with gaps that are exact at any width."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...formats.arrays import Array
from ..cuda.runtime import same_bytes
from ..elements import integer_gaps, zeros_would_pass
from ..noise.prediction import distance_bound, distance_note
from ..result import Comparison, Draft, ErrorMap, Measure, at
from .floats import ZEROS_PASS, constant_notes
from .host import Block, in_parallel
from .operands import Layout, Pair, Source
from .options import CHECK, Options, left_out_note
from .policy import PLAIN_GAIN
from .sums import NOWHERE

_SAMPLE = 1 << 16  # elements


@dataclass
class _Gaps:
    masked: int = 0
    misses: int = 0
    first: int = NOWHERE
    largest: int = 0
    largest_at: int = 0
    excess: float = 0.0  # the most by which a gap passes its tolerance
    peak: float = 0.0  # of `expected`, under `rtol` and `atol`
    tiles: set[tuple[int, int]] = field(default_factory=set)


def compare_integers(pair: Pair, options: Options, noise: Sequence[Source]) -> Comparison:
    layout = Layout.of(pair.expected.shape)
    if pair.actual.kind == "b":
        options = Options(outliers=options.outliers)
    gaps = _Gaps()
    if options.elementwise or not _equal_on_device(pair):
        gaps = _scan(pair, layout, options)
    if not (compared := layout.size - gaps.masked):
        return Draft(CHECK).fail("nothing was compared: the mask leaves no element.")
    allowed = options.outlier_count(compared)
    draft, step = Draft(CHECK), min(allowed, 1)
    draft.notes += left_out_note(gaps.masked, layout.size)
    if noise:
        reruns = [_scan(replace(pair, actual=rerun), layout, options) for rerun in noise]
        freedom = min(rerun.misses for rerun in reruns)
        allowed = max(allowed, int(distance_bound([rerun.misses for rerun in reruns], freedom)))
        step = max(step, int(distance_bound([rerun.largest for rerun in reruns], freedom)))
        draft.notes.append(distance_note(len(noise)))
    where = layout.element(gaps.largest_at) * bool(gaps.largest)
    draft.measures += [
        Measure("mismatches", gaps.misses, allowed, layout.element(gaps.first) if gaps.misses else ""),
        Measure("largest gap", gaps.largest, None if options.elementwise else step, where),
    ]
    if options.elementwise and allowed:
        draft.measures.append(Measure("gap past the tolerance", gaps.excess, step))
    if not draft.passed:
        draft.hints += _hints(pair, gaps, compared)
        draft.error_map = _error_map(layout, gaps, compared)
        largest = f"the largest gap is {gaps.largest:,}{at(where)}: {pair.values(gaps.largest_at)}"
        return draft.fail(f"{gaps.misses:,} of {compared:,} elements differ; {largest}.")
    if zeros_would_pass(gaps.peak, options.rtol or 0, options.atol or 0):
        draft.notes.append(ZEROS_PASS)
    elif not gaps.largest:
        draft.notes += constant_notes(pair)
    return draft.finish(identical=not gaps.largest)


def _equal_on_device(pair: Pair) -> bool:
    actual, expected = pair.actual.view, pair.expected.view
    if not (actual and expected) or pair.masked or actual.dtype != expected.dtype:
        return False
    return actual.dtype.kind in "biu" and same_bytes(actual, expected)


def _hints(pair: Pair, gaps: _Gaps, compared: int) -> Iterator[str]:
    """Only for a step or two, and only if zeros and a gain of 5% would still fail."""
    size = math.prod(pair.expected.shape)
    sizes = np.nan_to_num(np.abs(pair.window(0, min(size, _SAMPLE))[1]))
    if gaps.excess <= 1 and gaps.misses <= max(1, compared / 100) < np.count_nonzero(sizes):
        yield f"Would pass with outliers={gaps.misses}."
    if gaps.largest <= 2 and gaps.largest + 1 < PLAIN_GAIN * sizes.max():
        yield f"Would pass with atol={gaps.largest}, if these are quantised values and not indices."


def _error_map(layout: Layout, gaps: _Gaps, compared: int) -> ErrorMap:
    """No multiple of a limit of zero exists, so a tile with a mismatch shows as 10."""
    tiles = np.zeros(layout.map_shape)
    for tile in gaps.tiles:
        tiles[tile] = 10.0
    rows = layout.height if layout.folded else layout.rows
    return ErrorMap(
        rows, layout.period, tiles.tolist(), [0.0, 1.0, 10.0], [compared - gaps.misses, gaps.misses]
    )


def _scan(pair: Pair, layout: Layout, options: Options) -> _Gaps:
    def work(blocks: Iterator[Block]) -> _Gaps:
        part = _Gaps()
        for block in blocks:
            _add(part, pair, layout, options, block)
        return part

    total, *others = in_parallel(layout, 8, work)
    for part in others:
        if part.largest > total.largest:
            total.largest, total.largest_at = part.largest, part.largest_at
        total.masked += part.masked
        total.misses += part.misses
        total.first, total.excess = min(total.first, part.first), max(total.excess, part.excess)
        total.peak = max(total.peak, part.peak)
        total.tiles |= part.tiles
    return total


def _add(part: _Gaps, pair: Pair, layout: Layout, options: Options, block: Block) -> None:
    actual, expected = (_plain(side, block) for side in (pair.actual, pair.expected))
    if (kept := pair.kept(block.start, block.stop)) is not None:
        part.masked += kept.size - int(np.count_nonzero(kept))
        actual, expected = actual * kept, expected * kept
    tolerance: Array | int = 0
    if options.elementwise:
        size = np.abs(expected.astype(np.float64))
        tolerance = (options.atol or 0) + (options.rtol or 0) * size
        part.peak = max(part.peak, float(size.max()))
    if np.array_equal(actual, expected):
        return
    gaps = integer_gaps(actual, expected)
    if (largest := int(gaps.max())) > part.largest:
        part.largest, part.largest_at = largest, block.start + int(gaps.argmax())
    missed = gaps > tolerance
    if count := int(np.count_nonzero(missed)):
        part.misses += count
        part.first = min(part.first, block.start + int(missed.argmax()))
        part.excess = max(part.excess, float((gaps - tolerance).max()) if options.elementwise else largest)
        part.tiles |= _tiles(missed.reshape(block.height, -1), layout, block)


def _plain(source: Source, block: Block) -> Array:
    values = source.read(block.start, block.stop)
    return values if values.dtype.kind in "iu" else values.astype(np.int8)  # booleans, and 4-bit integers


def _tiles(missed: Array, layout: Layout, block: Block) -> set[tuple[int, int]]:
    (tall, wide), found = layout.tile, set()
    for row in range(block.line // tall, (block.line + block.height - 1) // tall + 1):
        places = np.flatnonzero(
            missed[max(row * tall - block.line, 0) : (row + 1) * tall - block.line].any(0)
        )
        found |= {
            (row, column) for column in np.flatnonzero(np.bincount(places % layout.period // wide)).tolist()
        }
    return found
