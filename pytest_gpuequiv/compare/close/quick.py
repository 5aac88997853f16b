"""Passes most valid pairs from an `Outline`, which costs a few NumPy calls or one wait for the GPU.

The conditions here are sufficient, never necessary: each implies a rule of policy.py or evidence.py, and a pair that
misses one gets the full check. tests/close/test_quick.py holds the two together.

No row, column or element is further off than the largest relative gap, nor than the largest gap over the least size
that the policy gives any line. If a float32 matrix has no gap over 1e-5, and nine in ten of its rows and columns have
an RMS of 0.5 or more, then none is off by over 2e-5, and the tightest of their limits is 4.8e-5.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...formats.arrays import Array
from ..cuda.runtime import DEVICE_ERRORS
from ..precision import FILL_REPEATS, FLOAT32_EPS, Format, rules_out_fill
from ..result import Comparison, Measure, lazy_pass
from . import evidence
from .device import DeviceBackend
from .floats import FEWEST_CONSTANT, References, compare_floats
from .measure import NARROW_RANGE
from .operands import Layout, Pair, Source
from .outline import host_outline
from .policy import CHECK, NOISE, Limits, Options, Shares, derive_limits
from .sums import LINE_START, Outline

_KEPT = 1 << 15  # elements. Such arrays are copied, so that their measures can wait until they are read
_WIDTHS = {2, 4, 8}  # in bytes. Narrower floats have rules of their own, and a double cannot hold wider ones
_MARGIN = 0.96  # a size is rounded by up to 1/32, and sums round too
_COARSEST_ELEMENT = 0.25  # past this limit, the rules that keep zeros from passing come into play
_BOUNDS = "The figures of the worst parts are upper bounds, and each limit is the least for this shape."


class _Rules(NamedTuple):
    """What follows from the shape, the format and the options, whatever the values are."""

    layout: Layout
    number: Format
    limits: Limits  # the tightest that values of this shape can get
    steady_gain: float  # the tightest limit that any values can get
    plainly_wrong: float
    tiny: float  # the smallest normal value where subnormals are common, as only in float16; or else 0


def quick_pass(pair: Pair, number: Format, options: Options, subject: str, brief: bool) -> Comparison | None:
    """A pass that the full check would give too, with no warning; None if that is not sure.

    The pair holds real floats and has no mask. The options are `precision` or `rel_l2` at most. A `brief` result
    reports only its rel L2.
    """
    actual, expected = pair.actual, pair.expected
    rules = _rules_for(expected.shape, number, options.precision, options.rel_l2)
    layout, _, limits, _, plainly_wrong, tiny = rules
    if limits.element > _COARSEST_ELEMENT or not {actual.dtype.itemsize, expected.dtype.itemsize} <= _WIDTHS:
        return None
    try:
        if actual.view and expected.view:
            outline = DeviceBackend(pair, layout).outline(number.wide, tiny)
        else:
            outline = host_outline(pair, layout, number.wide, tiny, limits, plainly_wrong)
    except DEVICE_ERRORS:
        return None  # the full check says why
    if outline is None or not _surely_passes(outline, expected, rules):
        return None
    if brief:
        l2 = outline.l2
        return lazy_pass(CHECK, not outline.gap, subject, lambda: [Measure("rel L2", l2, limits.l2)])
    if outline.gap and layout.size <= _KEPT and actual.on_host and expected.on_host:
        kept = actual.value.copy("K"), expected.value.copy("K")  # the caller may write to its own
        return lazy_pass(CHECK, False, subject, functools.partial(_measured, *kept, number, options))
    bounds = functools.partial(_bounded, outline, rules)
    return lazy_pass(CHECK, not outline.gap, subject, bounds, (_BOUNDS,) if outline.gap else ())


@functools.lru_cache(maxsize=4096)
def _rules_for(shape: tuple[int, ...], number: Format, *options: Any) -> _Rules:
    layout = Layout.of(shape)
    even = Shares(layout.size, layout.size, layout.rows, layout.width, layout.folded, sparsity=0.0)
    endless = Shares(0, math.inf, math.inf, math.inf, folded=False, sparsity=0.0)
    limits, steady = derive_limits(number, even, *options), derive_limits(number, endless, *options)
    tiny = number.tiny if number.tiny > NARROW_RANGE[0] else 0.0
    return _Rules(layout, number, limits, steady.gain, evidence.plainly_wrong(number, limits), tiny)


def _surely_passes(outline: Outline, expected: Source, rules: _Rules) -> bool:
    layout, number, limits, steady_gain, plainly_wrong, tiny = rules
    rms, gap, relative = math.sqrt(outline.energy / layout.size), outline.gap, outline.relative / _MARGIN
    if not (NARROW_RANGE[0] < rms < NARROW_RANGE[1] and rms > number.tiny):
        return False
    if layout.size >= FEWEST_CONSTANT and _may_be_constant(outline):
        return False  # which gets a note or a warning
    if not gap or (relative <= steady_gain and number.eps <= FLOAT32_EPS):
        return True  # any part of these values would pass, so it does not matter which are fills
    gain, (line, element) = outline.gain / _MARGIN, _worst_parts(outline, tiny)
    if outline.l2 > _MARGIN * limits.l2 or gain > limits.gain or element > limits.element:
        return False
    if line > limits.row or line > limits.column:
        return False
    # Half of the smallest line leaves none of them all zero, nor near the 90% that a small row may lose.
    if relative > limits.element and gap > outline.smallest / 2:
        return False
    lean = max(gain, abs(outline.offset) / layout.size / rms / _MARGIN)
    if evidence.may_be_biased(lean, layout.size, number) or _may_hold_fills(outline, expected, layout):
        return False
    if relative <= plainly_wrong:
        return True
    return not _may_have_wrong_tail(outline, expected, layout, number, _MARGIN * rms)


def _may_be_constant(outline: Outline) -> bool:
    """Whether `actual` may be one constant. The first value nearly always shows that it is not."""
    peak, start, reach = outline.top_peak, outline.line_start, 2 * outline.gap
    return peak - start[0] <= reach and peak - min(start) <= reach


def _worst_parts(outline: Outline, tiny: float) -> tuple[float, float]:
    """Upper bounds on the figures of the worst line and the worst element."""
    element = outline.relative
    # Raising subnormals to the smallest normal value, which no size is under, at most doubles a line's squares.
    line = element * math.sqrt(2) if tiny else element
    if outline.floor:
        absolute = outline.gap / outline.floor
        line, element = min(absolute, line), min(absolute, element)
    if outline.smallest > NARROW_RANGE[0]:  # where squares have vanished, a line's own sums say nothing
        line = min(line, outline.worst_line)
    return line / _MARGIN, element / _MARGIN


def _may_hold_fills(outline: Outline, expected: Source, layout: Layout) -> bool:
    if rules_out_fill(outline.line_start, outline.top_peak):
        return False
    return layout.width >= FILL_REPEATS or not rules_out_fill(
        (), outline.top_peak, _start_of(outline, expected)
    )


def _may_have_wrong_tail(
    outline: Outline, expected: Source, layout: Layout, number: Format, rms: float
) -> bool:
    if layout.height > 1 and outline.smallest * _MARGIN * evidence.WIDE_SPAN > rms / _MARGIN:
        return False
    if layout.rows == 1 or outline.gap > NOISE * number.accumulator_eps * rms:
        return True
    # In a matrix of both signs only zeros count, and only in the place of values above that noise.
    start = _start_of(outline, expected)
    return not min(start) < 0 < max(start)


def _start_of(outline: Outline, source: Source) -> Sequence[float]:
    if outline.start:
        return outline.start
    return list(source.read(0, min(LINE_START, math.prod(source.shape))).astype(np.float64).tolist())


@np.errstate(all="ignore")
def _measured(actual: Array, expected: Array, number: Format, options: Options) -> tuple[Measure, ...]:
    pair = Pair(Source(actual, "actual"), Source(expected, "expected"))
    return compare_floats(pair, number, options, References()).measures


def _bounded(outline: Outline, rules: _Rules) -> list[Measure]:
    layout, limits = rules.layout, rules.limits
    line, element = _worst_parts(outline, rules.tiny)
    measures = [Measure("rel L2", outline.l2, limits.l2), Measure("gain", outline.gain, limits.gain)]
    if layout.height > 1:
        measures.append(Measure(f"worst {layout.line_name}", line, limits.row))
    if not layout.folded:
        measures.append(Measure("worst column", line, limits.column))
    return [*measures, Measure("worst element", element, limits.element), Measure("largest gap", outline.gap)]
