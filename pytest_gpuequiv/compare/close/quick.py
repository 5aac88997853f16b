"""Passes most valid pairs from an `Outline`, which costs a few NumPy calls or one wait for the GPU.

The conditions here are sufficient, never necessary: each implies a rule of policy.py or evidence.py, and a pair that
misses one gets the full check. tests/close/test_quick.py holds the two together.

The idea is to split each gap into a share of its own value and an `excess`. In float32 the share is 140 epsilons. If
no excess is over 244 epsilons of the least size that any line is given, then no row, column or element is off by
more than 384 epsilons of its size, and the tightest of their limits is 400.
"""

import functools
import math
from typing import Any

import numpy as np

from ...formats.arrays import Array
from ..cuda.runtime import DEVICE_ERRORS
from ..elements import builtin
from ..precision import FILL_REPEATS, FLOAT32_EPS, Format, rules_out_fill
from ..result import Comparison, Measure, lazy_pass
from . import evidence
from .device import DeviceBackend
from .floats import FEWEST_CONSTANT, References, compare_floats
from .measure import NARROW_RANGE
from .operands import Layout, Pair, Source
from .options import CHECK, Options
from .outline import SMALL, host_outline
from .policy import NOISE, Limits, Shares, derive_limits
from .sums import LINE_START, Outline

_SHARE = 0.35  # of a line's limit: just over one step of a 16-bit type
_MARGIN = 0.96  # a size is rounded by up to 1/32, and sums round too
_COARSEST_ELEMENT = 0.25  # past this limit, rules that keep zeros from passing come into play
_BOUNDS = "The worst row, column and element are given as one upper bound, and each limit is the least for this shape."


def quick_pass(pair: Pair, number: Format, options: Options, subject: str, brief: bool) -> Comparison | None:
    """A pass that the full check would give too, with no warning; None if that is not sure.

    The pair holds real floats and has no mask. The options are `precision` or `rel_l2` at most. A `brief` result
    reports only its rel L2.
    """
    layout = Layout.of(pair.expected.shape)
    limits, steady = _least_limits(layout, number, options.precision, options.rel_l2)
    if limits.element > _COARSEST_ELEMENT:
        return None
    if layout.size <= SMALL and not (pair.actual.on_host and pair.expected.on_host):
        pair = Pair(pair.actual.copied(), pair.expected.copied())
    share = _SHARE * steady.row
    outline = _outline(pair, layout, number, share)
    if outline is None or not _surely_passes(outline, pair, layout, number, limits, steady):
        return None
    if brief:
        return lazy_pass(CHECK, not outline.gap, subject, lambda: [Measure("rel L2", outline.l2, limits.l2)])
    if not outline.gap:
        return lazy_pass(CHECK, True, subject, lambda: _bounded(outline, layout, limits, share))
    if layout.size <= SMALL:
        kept = (
            pair.actual.value.copy("K"),
            pair.expected.value.copy("K"),
        )  # the caller may write to its arrays
        return lazy_pass(CHECK, False, subject, lambda: _measured(*kept, number, options))
    return Comparison(
        CHECK, "close", subject, measures=_bounded(outline, layout, limits, share), notes=(_BOUNDS,)
    )


@functools.lru_cache(maxsize=1024)
def _least_limits(layout: Layout, number: Format, *options: Any) -> tuple[Limits, Limits]:
    """The tightest limits that values of this shape can get, and that any values can get."""
    even = Shares(layout.size, layout.size, layout.rows, layout.width, layout.folded, sparsity=0.0)
    endless = Shares(0, math.inf, math.inf, math.inf, folded=False, sparsity=0.0)
    return derive_limits(number, even, *options), derive_limits(number, endless, *options)


def _outline(pair: Pair, layout: Layout, number: Format, share: float) -> Outline | None:
    if not (pair.actual.view and pair.expected.view):
        return host_outline(pair, layout, number.wide, share)
    try:
        backend = DeviceBackend(pair, layout)
    except DEVICE_ERRORS:
        return None  # the full check says why
    return backend.outline(number.wide, share)


def _surely_passes(
    outline: Outline, pair: Pair, layout: Layout, number: Format, limits: Limits, steady: Limits
) -> bool:
    rms = math.sqrt(outline.energy / layout.size)
    if not max(number.tiny, NARROW_RANGE[0]) < rms < NARROW_RANGE[1]:
        return False
    if layout.size >= FEWEST_CONSTANT and outline.top_peak - min(outline.line_start) <= 2 * outline.gap:
        return False  # `actual` may be one constant, which gets a note or a warning
    if not outline.gap:
        return True
    if outline.excess <= 0 and number.eps <= FLOAT32_EPS and _SHARE * steady.row < steady.gain:
        return True  # any part of these values would pass, so it does not matter which are fills
    if outline.l2 > _MARGIN * limits.l2 or outline.gain > _MARGIN * limits.gain:
        return False
    lean = max(outline.gain, abs(outline.offset) / layout.size / rms)
    if evidence.may_be_biased(lean / _MARGIN, layout.size, number) or _may_hold_fills(outline, pair, layout):
        return False
    if outline.excess <= 0:
        return True
    # Half of the smallest line leaves none of them all zero, nor near the 90% that a small row may lose.
    if outline.excess > min((_MARGIN - _SHARE) * steady.row * outline.floor, outline.smallest / 2):
        return False
    return not _may_have_wrong_tail(outline, pair, layout, number, limits, rms)


def _may_hold_fills(outline: Outline, pair: Pair, layout: Layout) -> bool:
    if rules_out_fill(outline.line_start, outline.top_peak):
        return False
    return layout.width >= FILL_REPEATS or not rules_out_fill((), outline.top_peak, _start_of(pair, layout))


def _may_have_wrong_tail(
    outline: Outline, pair: Pair, layout: Layout, number: Format, limits: Limits, rms: float
) -> bool:
    if layout.height > 1 and outline.smallest * _MARGIN * evidence.WIDE_SPAN > rms:
        return False
    # In a matrix of both signs only zeros count, and only in the place of values that are above this noise.
    if layout.rows > 1 and outline.excess < NOISE / 2 * number.accumulator_eps * rms:
        start = _start_of(pair, layout)
        if min(start) < 0 < max(start):
            return False
    if layout.size > SMALL:
        return True
    actual, expected = builtin(pair.actual.value), builtin(pair.expected.value)
    return bool(np.count_nonzero(evidence.plainly_wrong(actual, expected, number, limits)))


def _start_of(pair: Pair, layout: Layout) -> list[float]:
    values: list[float] = pair.expected.read(0, min(LINE_START, layout.size)).astype(np.float64).tolist()
    return values


@np.errstate(all="ignore")
def _measured(actual: Array, expected: Array, number: Format, options: Options) -> tuple[Measure, ...]:
    pair = Pair(Source(actual, "actual"), Source(expected, "expected"))
    return compare_floats(pair, number, options, References()).measures


def _bounded(outline: Outline, layout: Layout, limits: Limits, share: float) -> tuple[Measure, ...]:
    worst = share + max(outline.excess, 0) / (outline.floor or math.inf)
    if outline.gap <= worst * outline.smallest:
        worst = outline.gap and outline.gap / outline.smallest
    worst /= _MARGIN
    measures = [Measure("rel L2", outline.l2, limits.l2), Measure("gain", outline.gain, limits.gain)]
    if layout.height > 1:
        measures.append(Measure(f"worst {layout.line_name}", worst, limits.row))
    if not layout.folded:
        measures.append(Measure("worst column", worst, limits.column))
    return *measures, Measure("worst element", worst, limits.element), Measure("largest gap", outline.gap)
