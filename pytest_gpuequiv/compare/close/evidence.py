"""Finds faults that are smaller than the limits, by patterns that rounding does not make.

The limits must allow for operands that cancelled, so they pass any error in a value that is small enough. These
rules read `actual` too, and each asks the sums first whether it needs to read any element.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...formats.arrays import Array, dtype_named
from ..elements import count_true
from ..precision import FLOAT32, HALF, Format, epsilons_of
from .measure import Trial
from .operands import column_span
from .policy import NOISE, Limits

LEAST_ZEROS = 8  # exact zeros in one line where values were expected
LINE_PROBES = 64  # elements that are read along a line
WIDE_SPAN = 16  # an array spans many scales if some line is this many times under its RMS
WITNESSES = 8  # the next larger values, whose errors show what noise there is at that size
JUMP = 100  # values this many times under all the others may be noise, as between the peaks of a spectrum
CLEAR_OF_NOISE = 16  # times their errors
SHORTEST_TAIL = 4  # distinct values
ONE_STEP = 1 / 16, 4  # in epsilons of the largest value
FINE_LIMIT = 1e-3  # of an element: only where rounding is finer does one wrong value count as evidence
LEFT_OVER = 1e-3, 64  # what cancellation leaves, in epsilons of the largest value
SAME_FACTOR = 0.01  # of the error
SMOOTH = 8  # an error this many times its change from one value to the next is no noise
CHANCE = 2000  # in one vector of 500, some value cancels so far that it is off by this many epsilons times the length
LEAST_MOVED = 512  # elements: fewer may lean one way by chance
LEANING = 0.2  # epsilons of gain or offset. Rounding every value one way leaves about 0.3
ONE_SIGN = 0.98  # of the errors


def find_evidence(trial: Trial, limits: Limits) -> list[str]:
    """Findings on a pair within its limits. With `atol` or `scale`, the user says what is too small to count."""
    options = trial.options
    if options.elementwise or options.scale or not trial.sums.totals.gap or trial.allows_gain(limits, 1):
        return []
    found = next(_lost_lines(trial), None)
    if options.rel_l2 is None and not trial.pair.complex:
        found = found or _wrong_tail(trial, limits) or _bias(trial)
    return [found] if found else []


def _lost_lines(trial: Trial) -> Iterator[str]:
    """Rows and columns that are exactly zero in `actual`, and hold more than an accumulator's noise in `expected`."""
    layout, sums, number = trial.layout, trial.sums, trial.number
    for lines, epsilons in zip(sums.lines, (FLOAT32.element, NOISE), strict=False):
        is_row, sizes = lines is sums.rows, lines.sizes()
        noise = max(epsilons * number.accumulator_eps * trial.sizes.rms, number.tiny)
        # Such a line's error is as large as itself. The worst of each size is read.
        suspects = np.flatnonzero((sizes > noise) & (lines.errors >= 0.9 * sizes * sums.plan.error_unit))
        if not suspects.size:
            continue
        suspects = suspects[np.argsort(-lines.errors[suspects], kind="stable")]
        for entry in suspects[np.unique(sizes[suspects], return_index=True)[1]].tolist():
            line = lines.line(entry)
            if is_row:
                places = range(line * layout.width, min((line + 1) * layout.width, layout.size))
            else:
                places = range(line, layout.size, layout.columns)
            probes = places[:: len(places) // LINE_PROBES or 1]
            actual, expected = np.concatenate([trial.pair.window(at, at + 1) for at in probes], axis=1)
            if not (np.abs(actual) > 0).any() and (np.abs(expected) > number.tiny).sum() >= LEAST_ZEROS:
                where = layout.lines(line, line) if is_row else column_span(line, line)
                yield f"actual is all zero in {where}, where expected is about {sizes[entry]:.1g}: it looks unwritten."


def _wrong_tail(trial: Trial, limits: Limits) -> str | None:
    """Small values that are plainly wrong, with no noise in the others that could explain it."""
    number = trial.number
    if trial.layout.height > 1 and trial.sums.smallest * WIDE_SPAN > trial.sizes.rms:
        return None
    actual, expected, places = trial.sample
    sizes = np.abs(expected)
    wrong = (np.abs(actual - expected) > plainly_wrong(number, limits) * sizes) & (sizes > number.tiny)
    if wrong.sum() <= trial.options.outlier_count(trial.sizes.shares.compared):
        return None
    is_fine = limits.element < FINE_LIMIT
    first = _start_of_tail(trial, wrong, is_fine)
    if first is None and is_fine and trial.layout.rows == 1:
        first = _too_regular(trial, wrong)
        first = _lone_error(trial, wrong) if first is None else first
    if first is None:
        return None
    place = int(places[first])
    return (
        "small values are wrong while the larger ones agree, which rounding does not do. "
        f"The largest is at {trial.layout.element(place)}: {trial.pair.values(place)}."
    )


def plainly_wrong(number: Format, limits: Limits) -> float:
    """The share of itself by which a value must be off to count."""
    return min(max(4 * limits.element, math.cbrt(number.eps)), 0.5)


def _start_of_tail(trial: Trial, wrong: Array, is_fine: bool) -> int | None:
    """The largest wrong value, if the next larger ones agree. Among both signs, only many exact zeros count."""
    (actual, expected, _), number = trial.sample, trial.number
    sizes, gaps = np.abs(expected), np.abs(actual - expected)
    # One step of a rounded intermediate, as in `1 - p`, can spoil a few values and leave their neighbours equal.
    steps = gaps / (number.eps * trial.sizes.peak)
    one_step = (steps > ONE_STEP[0]) & (steps < ONE_STEP[1])
    wrong = wrong & (~one_step | (gaps > sizes / (5 if is_fine else 2)))
    excused = trial.options.outlier_count(trial.sizes.shares.compared)
    if expected.min() < 0 < expected.max():
        wrong &= (actual == 0) & (sizes > NOISE * number.accumulator_eps * trial.sizes.rms)
        excused += LEAST_ZEROS * (1 + count_true(actual[expected == 0]))
    first = int(np.where(wrong, sizes, 0).argmax())
    if wrong.sum() <= excused or _noise_explains(sizes, gaps, first, number.eps):
        return None
    under = (sizes <= sizes[first]) & (sizes > number.tiny)
    is_tail = np.unique(sizes[wrong]).size >= SHORTEST_TAIL and (gaps > sizes / 5)[under].mean() > 0.6
    return first if is_tail or (is_fine and not one_step[first]) else None


def _too_regular(trial: Trial, wrong: Array) -> int | None:
    """The largest wrong value, if many are wrong by one factor, or drift smoothly. Zeros have their own rule."""
    actual, expected, _ = trial.sample
    sizes, errors = np.abs(expected), (actual - expected)[wrong]
    values, distinct = np.unique(expected[wrong], return_index=True)  # equal values round alike
    if values.size < WITNESSES:
        return None
    first = int(np.where(wrong, sizes, 0).argmax())
    ratios = actual[wrong][distinct] / values
    factor = np.median(ratios)
    if np.quantile(np.abs(ratios - factor), 0.75) < SAME_FACTOR * min(abs(factor - 1), abs(factor)):
        return first
    # The error of a running sum is smooth too, but such values reach up to the peak, with no jump in size.
    follows_jump = not ((sizes > 2 * sizes[first]) & (sizes < JUMP * sizes[first])).any()
    usual = np.median(np.abs(errors))
    is_drift = usual > max(
        ONE_STEP[1] * trial.number.eps * trial.sizes.peak, SMOOTH * np.median(np.abs(np.diff(errors)))
    )
    return first if follows_jump and is_drift else None


def _lone_error(trial: Trial, wrong: Array) -> int | None:
    """The wrong value with the largest gap, if all others of its size or less agree, and no operand explains it."""
    (actual, expected, _), eps = trial.sample, trial.number.eps
    sizes, gaps = np.abs(expected), np.abs(actual - expected)
    at = int(np.where(wrong, gaps, 0).argmax())
    size, gap = sizes[at], gaps[at]
    is_alone = count_true(gaps[sizes < WIDE_SPAN * size] > gap / CLEAR_OF_NOISE) <= 1
    if not is_alone or gap < CHANCE * eps * sizes.size * size or actual[at] == 0:
        return None
    neighbours = sizes[[abs(at - 1), at + 1 if at + 1 < sizes.size else at - 1]]
    if gap < FLOAT32.element * eps * neighbours.min():  # as at a node of a wave
        return None
    # It may be one step of a value like the peak, as in `1 - p`, unless those around it are small and finer than that.
    around = np.unique(sizes[max(at - WITNESSES, 0) : at + WITNESSES + 1])
    is_finer = around[-1] * JUMP < trial.sizes.peak and np.diff(around).min(initial=gap) < gap / 4
    return at if is_finer or not LEFT_OVER[0] < gap / (eps * trial.sizes.peak) < LEFT_OVER[1] else None


def _noise_explains(sizes: Array, gaps: Array, first: int, eps: float) -> bool:
    """Noise of one size spoils values by degrees as they get smaller, so the next larger ones would show it too."""
    larger = np.unique(sizes[sizes > 2 * sizes[first]])  # a fault may have begun in the nearest
    if larger.size < WITNESSES or larger[0] > JUMP * sizes[first]:
        return True
    larger = larger[: max(WITNESSES, larger.size // 16)]
    witnesses = (sizes >= larger[0]) & (sizes <= larger[-1])
    noise = (gaps - 4 * eps * sizes)[witnesses].max()
    return bool(gaps[first] < max(CLEAR_OF_NOISE * noise, 4 * eps * np.median(larger[:WITNESSES])))


def may_be_biased(lean: float, elements: float, number: Format) -> bool:
    """`lean` is the larger of the gain and the offset over the RMS."""
    return lean >= LEANING * number.eps and elements >= LEAST_MOVED / 8 and epsilons_of(number.name) is HALF


def _bias(trial: Trial) -> str | None:
    """In a 16-bit type, errors that lean one way.

    A rounded scale factor leans too, but its error grows with the value, while that of a cast that does not round
    to nearest is half a step for every value from one power of two to the next.
    """
    number, totals, rms = trial.number, trial.sums.totals, trial.sizes.rms
    offset = totals.offset / trial.sums.plan.error_unit / trial.sizes.shares.compared
    lean = max(abs(trial.overall(trial.sums)[2]), abs(offset) / (rms or math.inf))
    if not may_be_biased(lean, trial.sizes.shares.elements, number):
        return None
    actual, expected, _ = trial.sample
    expected = expected.astype(dtype_named(number.name)).astype(np.float64)
    errors = actual - expected
    if np.unique(expected[errors != 0]).size < LEAST_MOVED / 4:
        return None
    if _is_half_a_step(errors * np.sign(expected), expected, number.eps):
        way = "towards" if errors @ expected < 0 else "away from"
        return f"values are half a step {way} zero on average: it looks like a cast that truncates."
    # A constant of their size may have been rounded before it was added to the values.
    allowed = number.eps / 2 * (rms + abs(expected.mean()))
    signs = np.sign(errors[errors != 0])
    is_offset = abs(signs.mean()) > ONE_SIGN and signs.size >= LEAST_MOVED and abs(offset) > allowed
    if (is_offset and expected.min() < 0 < expected.max()) or _is_half_a_step(errors, expected, number.eps):
        return f"the errors lean one way, by {offset:.2g} on average, which rounding to nearest does not do."
    return None


def _is_half_a_step(errors: Array, expected: Array, eps: float) -> bool:
    fraction, exponent = np.frexp(np.abs(expected[expected != 0]))
    steps = errors[expected != 0] / np.ldexp(eps / 2, exponent)
    near = np.abs(steps) <= 4  # a value that cancelled is many of its own steps off
    low, high = steps[near & (fraction < 0.7)], steps[near & (fraction >= 0.7)]
    if min(low.size, high.size) < LEAST_MOVED / 2 or abs(abs(steps[near].mean()) - 0.5) > 0.1:
        return False
    # A gain of this size would make the higher values' errors 0.17 steps larger.
    chance = math.sqrt(low.var() / low.size + high.var() / high.size)
    return bool(abs(high.mean()) - abs(low.mean()) < min(0.085, 0.17 - 3 * chance))
