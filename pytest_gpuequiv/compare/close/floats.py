"""Judges one pair of floating-point arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..noise.prediction import distance_note
from ..precision import Format
from ..result import Comparison, Draft, Measure
from ..wording import counted
from .explain import diagnose, error_map, take_sample
from .hints import passing_options
from .measure import LineSizes, Trial, elementwise_measures, passing_measures, relative_measures
from .operands import Pair, Source
from .options import CHECK, Options, left_out_note
from .policy import OUTLIER_FACTOR, Limits
from .widen import Steady, Widened, by_noise, by_truth, without_sensitive

LARGE = (
    1 << 20
)  # elements, from which the second pass is skipped if the first shows that it would find nothing
_BOUND = "The worst element's figure is an upper bound."
_UNMOVED = (
    "Moving the inputs changed nothing, so the limits are the default ones. Inputs that the function makes itself "
    "do not move, nor do those of a coarser type than this output, unless precision= names that type."
)


_CANCELLED_EPSILONS = 8  # of the accumulator: what is left of the operands is then only their rounding
_FEWEST_CONSTANT = 16  # elements; fewer may be equal by design, or by chance
_FIRST_READ, _LONGEST_READ = 1 << 6, 1 << 20


class Weakness(NamedTuple):
    note: str
    warning: str = ""  # for a `LooseToleranceWarning`, with {} for the outputs' names


ZEROS_PASS = Weakness(
    "An output of zeros would have passed too.",
    "an output of zeros would have passed too ({}): tighten the limits",
)
_CANCELLED = Weakness(
    "These values are within the rounding of operands of that scale, so zeros would pass too."
)
_ALL_ZERO = Weakness("Both outputs are all zero, as they would be if neither was written.")
_BOTH_CONSTANT = Weakness("Both outputs are one constant.")
_ONLY_ACTUAL_CONSTANT = Weakness(
    "actual is one constant, and expected varies by less than the limits, so this test is weak.",
    "a constant output passed against one that varies ({}): use inputs whose results spread more widely",
)


@dataclass(frozen=True)
class References:
    """What may widen the limits. With a `control`, the reruns had their inputs moved, and it did not."""

    truth: Source | None = None
    noise: Sequence[Source] = ()
    control: Source | None = None
    own_of: str = ""  # the target that made the reruns, if it is being judged
    set_aside: int = 0  # elements that are masked for being sensitive, and not by the user

    def __bool__(self) -> bool:
        return bool(self.truth or self.noise)


def compare_floats(
    pair: Pair, number: Format, options: Options, references: References
) -> tuple[Comparison, Weakness | None]:
    """The comparison, and why a pass means little, if it does."""
    trial = Trial(replace(pair, expected=references.truth) if references.truth else pair, number, options)
    draft, limits = Draft(CHECK), trial.limits(options)
    quick = None
    if trial.layout.size >= LARGE and not (
        references or options.elementwise or options.outliers or pair.masked
    ):
        quick = passing_measures(trial, limits)
    if quick:
        draft.measures = [*quick[0], Measure("largest gap", trial.sums.totals.gap)]
        draft.notes = [_BOUND] if quick[1] else []
    else:
        limits = _judge(draft, trial, pair, limits, references)
    if draft.passed and references.control and not options.elementwise:
        steady = without_sensitive(trial, references.noise, references.control, limits)
        if steady:
            draft = _judge_steady(steady, references)
    draft.notes += trial.notes
    if not draft.passed:
        return draft.finish(), None
    totals = trial.with_fills.totals
    if references.truth:
        totals = Trial(pair, number, options).with_fills.totals
    chosen = options != Options() or bool(references)
    return draft.finish(identical=not totals.gap), weakness_of(trial, limits, bool(totals.gap), chosen)


def _judge(draft: Draft, trial: Trial, pair: Pair, limits: Limits, references: References) -> Limits:
    """Fill in the draft, and return the limits that were used."""
    options, layout = trial.options, trial.layout
    drift = trial.drift(limits)
    if drift > 1:
        limits = Limits(*(drift * limit for limit in limits))
        draft.notes.append(
            f"Every row is a running sum, which may drift: the limits are {drift:.2g} times the usual."
        )
    limits, lines, doubt = _widened(draft, trial, pair, limits, references)
    outliers = options.outlier_count(trial.sizes.shares.compared)
    seen = trial.observe(limits, lines, spare=outliers > 0)
    errors = seen.errors
    if not (trial.sizes.shares.compared or errors.nonfinite):
        reason = "the mask leaves no element" if errors.masked == layout.size else "no value is finite"
        draft.findings.append(f"nothing was compared: {reason}.")
        return limits
    if options.elementwise:
        draft.measures += elementwise_measures(layout, seen, outliers)
    else:
        draft.measures += relative_measures(layout, seen, limits, outliers)
    if errors.nonfinite:
        where = layout.element(errors.nonfinite_at)
        draft.measures.append(Measure("NaN or infinity mismatches", errors.nonfinite, 0, where))
    draft.measures.append(Measure("largest gap", seen.gap))
    draft.notes += left_out_note(errors.masked - references.set_aside, layout.size)
    if trial.fills:
        draft.notes.append(
            f"{trial.fills:,} extreme values look like a fill: they must match, but set no scale."
        )
    if draft.passed:
        return limits
    sample = take_sample(trial, seen)
    diagnosis = diagnose(trial, seen, limits, sample)
    draft.findings += [*doubt, *diagnosis.findings]
    draft.hints += passing_options(trial, seen, limits, diagnosis.fault, measured=bool(references))
    draft.error_map = error_map(trial, seen, limits, sample)
    return limits


def _judge_steady(steady: Steady, references: References) -> Draft:
    """A second verdict, on the elements that the sensitive ones would have excused."""
    draft, trial = Draft(CHECK), steady.trial
    _judge(draft, trial, trial.pair, steady.limits, replace(references, set_aside=steady.left_out))
    draft.notes.append(
        f"A last bit moves {counted(steady.left_out, 'element')} far more than the rest, by up to "
        f"{steady.jump:.2g}; the first is at {trial.layout.element(steady.first)}. Those are barely checked, and "
        "these figures leave them out."
    )
    if not draft.passed:
        draft.hints.append(
            "If this function jumps at ties, as floor or a routed layer does, a tie that no rerun crossed looks "
            "like a fault. Use inputs that are far from ties, or leave those out with mask=."
        )
    return draft


def _widened(
    draft: Draft, trial: Trial, pair: Pair, limits: Limits, references: References
) -> tuple[Limits, LineSizes, list[str]]:
    """The limits and sizes to judge by, and a finding for a failure if the reruns could not give any."""
    lines = trial.line_sizes(limits, trial.sizes)
    if references.truth:
        limits, distance = by_truth(trial, pair.expected, limits, lines)
        draft.notes.append(f"Measured against truth, from which expected is {distance:.1e} away in rel L2.")
    if not references.noise:
        return limits, lines, []
    widened = by_noise(trial, references.noise, references.control, limits, lines)
    if references.control is None:
        draft.notes.append(distance_note(len(references.noise)))
        return widened.limits, widened.lines, []
    if widened.limits.l2 >= 1 > limits.l2:
        draft.notes.append("Its rounding gave no limits, so these are the default ones.")
        doubt = (
            "cannot tell: moving the inputs by a last bit changes this output so much that an output of zeros "
            "would pass. If it is what is left after operands cancel, give their size as scale=; if it is "
            "chaotic, compare aggregates=."
        )
        return limits, lines, [doubt]
    if not widened.moved:
        draft.notes.append(_UNMOVED)
        return limits, lines, []
    draft.notes.append(_rounding_note(trial, widened, limits, references))
    if references.own_of:
        draft.notes.append(
            f"The code under test set its own limits: the reruns are those of {references.own_of}."
        )
    return widened.limits, widened.lines, []


def _rounding_note(trial: Trial, widened: Widened, default: Limits, references: References) -> str:
    """Says what the limits came from, and the smallest fault that they would show."""
    limits, layout = widened.limits, trial.layout
    source = f"{counted(len(references.noise), 'rerun')} with inputs moved by a last bit"
    note = f"The limits come from {source}."
    if limits == default and not references.set_aside:
        note = f"The default limits already cover {source}."
    note += f" The smallest fault seen would be a gain of {_percent(limits.gain)}"
    if layout.height == 1:
        return f"{note}."
    note += (
        f", or an error of {_percent(widened.usual_row_limit)} in one {'block' if layout.folded else 'row'}"
    )
    line = int(widened.sensitivity.argmax())
    if widened.sensitivity[line] < 2:
        return f"{note}."
    most = _percent(limits.row * widened.sensitivity[line])
    return f"{note} ({most} in the most sensitive, {layout.lines(line, line)})."


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def weakness_of(trial: Trial, limits: Limits, unequal: bool, chosen: bool) -> Weakness | None:
    """Of a pass. `chosen` says that the user had a hand in the limits."""
    sizes = trial.sizes
    if sizes.peak and (unequal or chosen) and _zeros_pass(trial, limits):
        cancelled = sizes.rms <= _CANCELLED_EPSILONS * trial.number.accumulator_eps * sizes.scale
        return _CANCELLED if cancelled else ZEROS_PASS
    if not sizes.peak and not unequal and sizes.shares.compared > 1:
        return _ALL_ZERO
    if sizes.peak > sizes.rms * (1 + 4 * limits.element):
        return None  # no constant is near to all of these
    return constant_outputs(trial.pair)


def constant_outputs(pair: Pair) -> Weakness | None:
    ours = _constant(pair, "actual")
    if ours is None:
        return None
    if _constant(pair, "expected") is None:
        return _ONLY_ACTUAL_CONSTANT
    return _BOTH_CONSTANT if ours else _ALL_ZERO


def _constant(pair: Pair, side: str) -> complex | None:
    """The one value that this side holds, if it holds one. Most arrays show in a few elements that they do not."""
    source, size = getattr(pair, side), int(np.prod(pair.expected.shape))
    if size < _FEWEST_CONSTANT or pair.masked:
        return None
    value, start, length = source.read(0, 1)[0], 0, _FIRST_READ
    while start < size:
        if (source.read(start, min(start + length, size)) != value).any():
            return None
        start, length = start + length, min(8 * length, _LONGEST_READ)
    return complex(value)


def _zeros_pass(trial: Trial, limits: Limits) -> bool:
    sizes, options = trial.sizes, trial.options
    if options.elementwise:
        tolerance = (options.atol or 0) + (options.rtol or 0) * sizes.peak
        if options.outlier_count(sizes.shares.compared) >= sizes.shares.compared:
            tolerance *= OUTLIER_FACTOR
        return sizes.peak <= tolerance
    # Zeros have a gain as large as their L2 error, and the gain's limit is the tighter.
    if sizes.rms > limits.gain * max(sizes.rms, trial.number.tiny, sizes.scale):
        return False
    largest_row = sizes.lifted(trial.sums.rows[-1].size)
    return sizes.peak <= limits.element * (sizes.peak + sizes.row_factor * largest_row)
