"""Sums up two arrays as a `Gap`, with the passes of `assert_aggregate_close`. Arrays on a GPU stay there."""

import math
import numbers
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ..compare.close.measure import LineSizes, Trial, line_ratios
from ..compare.close.operands import Pair, Source
from ..compare.close.policy import Limits, Options
from ..compare.close.sums import Scales
from ..compare.precision import Format, format_of
from ..formats.arrays import Array, dtype_named, framework_of
from ..formats.tree import children
from ..frameworks.adapters import FRAMEWORKS
from ..model.observations import Gap, Structure
from .sampling import LEAST_BITS, mantissa_bits, own_bits, precision_of, sample

_TIGHT_STEPS = 2  # the rtol that the audit suggests, in epsilons of the dtype
_FAR = 0.25  # sides that differ by this share of a line's size no longer agree on that size
_LARGEST_FIGURE = 1e30  # stands for an error over a size of zero
_CANCELLED = 4  # the accumulator's epsilons of the peak: a line with this error always passes
_MOST_SEARCHES = 8
_DEFAULTS = Options()


def measure(
    first: Any, second: Any, rtol: float | None, *, audits: bool = False, pairs: bool = True
) -> Gap | None:
    """Both sides must be `is_measurable`. Returns None unless they hold numbers, and one holds floats.

    `audits` adds what only the audit needs. Without `pairs`, what only a comparison across targets needs is left out.
    """
    pair = _pair_of(first, second)
    if pair is None:
        return None
    number = format_of(pair.actual.dtype, pair.expected.dtype)
    tight_rtol = min(_TIGHT_STEPS * number.eps, math.inf if rtol is None else rtol)
    with np.errstate(all="ignore"):
        if math.prod(pair.expected.shape) <= 1:
            return _of_one_value(pair, number, tight_rtol)
        if not pairs:
            return _summed_up(_trials(pair, number), number, tight_rtol, audits=audits)
        return _of_arrays(pair, number, tight_rtol, audits=audits)


def _pair_of(first: Any, second: Any) -> Pair | None:
    try:
        actual, expected = Source(first, "first"), Source(second, "second")
    except TypeError:  # text or objects, which assertEqual takes too
        return None
    if actual.kind in "biu" and expected.kind in "biu":
        return None
    if actual.shape != expected.shape:
        shape = np.broadcast_shapes(actual.shape, expected.shape)
        actual, expected = _broadcast(actual, shape), _broadcast(expected, shape)
    return Pair(actual, expected)


def is_measurable(value: Any) -> bool:
    """Whether this leaf is a number, a list of them, or an array that can be read."""
    if framework_of(value):
        return is_readable(value)
    if isinstance(value, list):
        return children(value) is None
    return isinstance(value, numbers.Number) or hasattr(type(value), "__array__")


def is_readable(value: Any) -> bool:
    """Whether it can be measured without disturbing the test."""
    adapter = FRAMEWORKS.get(framework_of(value) or "")
    return adapter is None or adapter.can_read(value)


def _broadcast(source: Source, shape: tuple[int, ...]) -> Source:
    """A view, so that no kernel is launched."""
    if source.shape == shape:
        return source
    framework = framework_of(source.value)
    if framework in ("torch", "cupy"):
        return Source(sys.modules[framework].broadcast_to(source.value, shape), "broadcast")
    values = source.read(0, math.prod(source.shape)).reshape(source.shape)
    return Source(np.broadcast_to(values, shape), "broadcast")


def _of_one_value(pair: Pair, number: Format, tight_rtol: float) -> Gap:
    """One value has nothing to sum, and suites compare thousands of them. An empty array has nothing finite."""
    shape = pair.expected.shape
    nothing = Gap(number.name, shape, 0, 0, 0, (0.0, 0.0), 0.0, 1.0, ((), ()), 0.0, 0.0, tight_rtol, 0.0)
    if 0 in shape:
        return nothing
    sides = pair.window(0, 1)
    first, second = sides[0].item(), sides[1].item()
    sizes, error = (abs(first), abs(second)), abs(first - second)
    if not all(map(math.isfinite, sizes)):
        return replace(nothing, unmatched=int(any(map(math.isfinite, sizes))))
    return Gap(
        dtype=number.name,
        shape=shape,
        finite=1,
        unmatched=0,
        bits=min(_bits_of(*sides), own_bits(number.name)),
        rms=sizes,
        peak=max(sizes),
        effective_size=1.0,
        samples=((first.real,), (second.real,)),
        rms_error=error,
        max_error=error,
        tight_rtol=tight_rtol,
        needed_atol=max(0.0, error - tight_rtol * min(sizes)),
    )


def _of_arrays(pair: Pair, number: Format, tight_rtol: float, *, audits: bool) -> Gap:
    first, second = sample(pair.actual), sample(pair.expected)
    bits = _bits_of(first.values, second.values)
    if bits < LEAST_BITS <= own_bits(number.name):
        bits = max(bits, _bits_of_heaviest_line(pair, number))
    bits = min(bits, own_bits(number.name))
    rounded = format_of(pair.actual.dtype, pair.expected.dtype, dtype_named(precision_of(bits, number.name)))
    rounded = replace(rounded, wide=number.wide) if rounded.wide != number.wide else rounded
    trials = _trials(pair, rounded)
    gap = _summed_up(trials, number, tight_rtol, audits=audits)
    return replace(
        gap,
        bits=bits,
        effective_size=_brief(max(_effective_size(trial, second.values) for trial in trials)),
        samples=[
            [value if abs(value) <= gap.peak else 0.0 for value in side.few] for side in (first, second)
        ],
        structure=_structure(trials),
    )


def _trials(pair: Pair, number: Format) -> list[Trial]:
    """A trial takes its sizes from the second side. Where the first would give others, both are tried."""
    trial = Trial(pair, number, _DEFAULTS)
    if _sides_disagree(trial):
        return [trial, Trial(Pair(pair.expected, pair.actual), number, _DEFAULTS)]
    return [trial]


def _summed_up(trials: list[Trial], number: Format, tight_rtol: float, *, audits: bool) -> Gap:
    """The figures of the whole array, with no samples and no structure."""
    forward = trials[0]
    rms_error, max_error = map(max, zip(*map(_errors, trials), strict=True))
    return Gap(
        dtype=number.name,
        shape=forward.layout.shape,
        finite=_finite_in_both(trials),
        unmatched=forward.with_fills.totals.nonfinite,
        bits=own_bits(number.name),
        rms=(trials[1].sizes.rms if len(trials) > 1 else _rms_of_first(forward), forward.sizes.rms),
        peak=max(trial.sizes.peak for trial in trials),
        effective_size=forward.sizes.shares.elements,
        samples=((), ()),
        rms_error=rms_error,
        max_error=max_error,
        tight_rtol=tight_rtol,
        needed_atol=_least_atol(forward, tight_rtol) if audits else max_error,
    )


def _bits_of(first: Array, second: Array) -> int:
    """The coarser side's. A side that is coarser than any 16-bit float is an exact reference, such as ones."""
    coarse, fine = sorted((mantissa_bits(first), mantissa_bits(second)))
    return coarse if coarse >= LEAST_BITS else fine


def _bits_of_heaviest_line(pair: Pair, number: Format) -> int:
    """For an array whose sample may have met only its zeros, or its mask."""
    trial = Trial(pair, number, _DEFAULTS)
    start = trial.sums.totals.top_line * trial.layout.width
    return _bits_of(*pair.window(start, min(start + trial.layout.width, trial.layout.size)))


def _sides_disagree(trial: Trial) -> bool:
    sums = trial.sums
    if sums.totals.nonfinite or sums.totals.gap > _FAR * sums.totals.peak:
        return True
    far = _FAR * sums.plan.error_unit
    return any((lines.errors > far * lines.sizes()).any() for lines in sums.lines)


def _errors(trial: Trial) -> tuple[float, float]:
    """The RMS error and the largest gap. The sums leave fills out, but one that is absent is an error too."""
    rms_error = trial.overall(trial.sums)[0]
    whole_gap = trial.with_fills.totals.gap
    if trial.fills and whole_gap >= trial.sums.plan.cut:
        return max(rms_error, whole_gap / math.sqrt(trial.layout.size)), whole_gap
    return rms_error, trial.sums.totals.gap


def _finite_in_both(trials: list[Trial]) -> int:
    """Each trial skips what is not finite on its second side, and both count the places where the sides differ."""
    forward, backward = trials[0].with_fills.totals, trials[-1].with_fills.totals
    return max(0, trials[0].layout.size - (forward.skipped + backward.skipped + forward.nonfinite) // 2)


def _effective_size(trial: Trial, sampled: Array) -> float:
    """The passes give a low estimate. That matters only for a small array, and its sample holds all of it."""
    sizes = trial.sizes
    if sampled.size < trial.layout.size or trial.sums.totals.skipped or not sizes.peak:
        return sizes.shares.elements
    squares = np.square(np.abs(sampled).astype(np.float64) / sizes.peak)
    return max(sizes.shares.elements, float(squares.sum() ** 2 / squares.dot(squares)))


def _rms_of_first(trial: Trial) -> float:
    """From the second side and the error, by the law of cosines."""
    _, l2, gain = trial.overall(trial.sums)
    size = max(trial.sizes.rms, trial.number.tiny)
    second = trial.sizes.rms / size
    return size * math.sqrt(max(0.0, second * second + 2 * gain * second + l2 * l2))


def _structure(trials: list[Trial]) -> Structure:
    """Each measure is the worse of the trials'."""
    gain = max(abs(trial.overall(trial.sums)[2]) for trial in trials)
    row, column, element = map(max, zip(*map(_worst_parts, trials), strict=True))
    shares = trials[0].sizes.shares
    return Structure(
        gain=_brief(gain),
        row=_brief(row[0]),
        column=_brief(column[0]),
        element=_brief(element[0]),
        row_at=row[1],
        column_at=column[1],
        element_at=element[1],
        rows=_brief(shares.rows),
        columns=_brief(shares.columns),
        elements=_brief(shares.elements),
    )


def _worst_parts(trial: Trial) -> list[tuple[float, int]]:
    """The figure and the place of the worst row, column and element."""
    sums = trial.sums
    if not sums.totals.gap:
        return [(0.0, 0)] * 3
    limits = trial.limits(_DEFAULTS)
    sizes = _line_sizes(trial, limits)
    by_row, by_column = line_ratios(sums, sizes)
    lines = [sums.rows.worst(by_row), (0.0, 0) if by_column is None else sums.lines[1].worst(by_column)]
    # An element's size is at least its row's. A figure that is far within the default limit can fail against no
    # baseline, so this bound will do, and spares the second pass.
    bound = float((sums.rows.gap / sizes.rows).max()) / trial.sizes.row_factor
    if 2 * bound <= limits.element and not (sums.totals.nonfinite or trial.fills):
        return [*lines, (bound, 0)]
    errors = trial.scan(trial.backend, sums, trial.scales(sizes.rows, sizes.column_factors, limits.element))
    return [*lines, (errors.worst, errors.worst_at)]


def _line_sizes(trial: Trial, limits: Limits) -> LineSizes:
    """The fixture's sizes, with a floor under which a line may be what is left of terms as large as the peak.

    The gradient of a confident loss holds `p - 1`. The baseline may round `p` just as the reference does, and a
    correct target one step away. Such a line's error is a step of the peak, however small the line is.
    """
    sizes = trial.line_sizes(limits)
    floor = trial.number.accumulator_eps * trial.sizes.peak * _CANCELLED
    columns = None if sizes.columns is None else np.maximum(sizes.columns, floor / limits.column)
    return replace(sizes, rows=np.maximum(sizes.rows, floor / limits.row), columns=columns)


def _brief(figure: float) -> float:
    """To four digits, which keeps a recording small."""
    return float(f"{min(figure, _LARGEST_FIGURE):.4g}")


def _least_atol(trial: Trial, rtol: float) -> float:
    """Raise `atol` to what the worst element needs, until none misses. That takes two or three passes."""
    atol, gap = rtol * trial.sizes.rms / 2, trial.with_fills.totals.gap  # the audit suggests no less
    if gap <= atol:
        return gap
    for _ in range(_MOST_SEARCHES):
        scales = Scales(trial.sums, rtol, np.full(trial.sums.rows.errors.size, atol), None, limit=1.01)
        errors = trial.scan(trial.backend, trial.sums, scales)
        if not errors.misses:
            return atol
        first, second = trial.pair.window(errors.worst_at, errors.worst_at + 1)
        atol = float(abs(first[0] - second[0]) - rtol * abs(second[0]))
    return gap
