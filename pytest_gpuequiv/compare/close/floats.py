"""Judges one pair of floating-point arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..noise.prediction import distance_note
from ..precision import Format
from ..result import Comparison, Draft, Measure, warn_loose
from ..wording import counted
from .evidence import find_evidence
from .explain import diagnose, error_map
from .hints import passing_options
from .measure import LineSizes, Trial, measures_of
from .operands import Pair, Source
from .policy import CHECK, PLAIN_GAIN, Limits, Options
from .widen import Steady, Widened, by_noise, by_truth, without_sensitive

_TOO_WIDE = (
    "cannot tell: it misses the fixed limits, and the function's own rounding is so large that limits which cover "
    'it would pass a gain of {}. Test in a finer type, or accept those limits with noise="rounding".'
)
_UNMOVED = (
    "Moving the inputs changed nothing, so the limits are the default ones. Inputs that the function makes itself "
    "do not move, nor do those of a coarser type than this output, unless precision= names that type."
)


_CANCELLED_EPSILONS = 8  # of the accumulator: what is left of the operands is then only their rounding
_COUNTED_ROWS = 16
_OWN_GAIN = 1 / 3  # of a measured limit: a valid output may have this much, against the sign of a fault
FEWEST_CONSTANT = 16  # elements; fewer may be equal by design, or by chance
_FIRST_READ, _LONGEST_READ = 1 << 6, 1 << 20


# Notes on a pass that proves little.
ZEROS_PASS = "An output of zeros would have passed too."
_GAIN_PASSES = "A gain of 5% would have passed too."
_CANCELLED = "These values are within the rounding of operands of that scale, so zeros would pass too."
_ALL_ZERO = "Both outputs are all zero, as they would be if neither was written."
_BOTH_CONSTANT = "Both outputs are one constant."
_ONLY_ACTUAL_CONSTANT = (
    "actual is one constant, and expected varies by less than the limits, so this test is weak."
)
_WARNINGS = {
    ZEROS_PASS: "an output of zeros would have passed too ({}): tighten the limits",
    _GAIN_PASSES: "the measured limits would pass a gain of 5% ({}): test in a finer type, or on tamer inputs",
    _ONLY_ACTUAL_CONSTANT: "a constant output passed against one that varies ({}): use inputs that spread it",
}


@dataclass(frozen=True)
class References:
    """What may widen the limits. With a `control`, the reruns had their inputs moved, and it did not."""

    truth: Source | None = None
    noise: Sequence[Source] = ()
    control: Source | None = None
    own_of: str = ""  # the target that made the reruns, if it is being judged
    unasked: bool = False  # the reruns were made because the fixed limits were missed
    set_aside: int = 0  # elements that are masked for being sensitive, and not by the user

    def __bool__(self) -> bool:
        return bool(self.truth or self.noise)


def compare_floats(pair: Pair, number: Format, options: Options, references: References) -> Comparison:
    trial = Trial(replace(pair, expected=references.truth) if references.truth else pair, number, options)
    if references.noise:
        trial = trial.by_line()
    draft = Draft(CHECK)
    limits = _judge(draft, trial, pair, trial.limits(options), references)
    blind = bool(references.control) and _is_blind(trial, limits)
    if draft.passed and references.control and not options.elementwise:
        steady = without_sensitive(trial, references.noise, references.control, limits)
        if steady:
            draft, blind = _judge_steady(steady, references), _is_blind(steady.trial, steady.limits)
    draft.notes += trial.notes
    if draft.passed and blind and references.unasked:
        draft.findings.append(_TOO_WIDE.format(_percent(max(trial.least_gain(limits), PLAIN_GAIN))))
    if not draft.passed:
        return draft.finish()
    unequal = bool((Trial(pair, number, options) if references.truth else trial).with_fills.totals.gap)
    weak = _weak_notes(trial, limits, unequal, chosen=options != Options() or bool(references))
    draft.notes += [_GAIN_PASSES] if blind and unequal and not weak else weak
    return draft.finish(identical=not unequal)


def _is_blind(trial: Trial, limits: Limits) -> bool:
    """Whether these limits are wider than the default ones, and so wide that a plain gain would pass."""
    return limits != trial.limits(trial.options) and trial.allows_gain(limits, PLAIN_GAIN / (1 + _OWN_GAIN))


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
    seen = trial.observe(limits, lines, spare=options.outlier_count(trial.sizes.shares.compared) > 0)
    errors = seen.errors
    if not errors.nonfinite and (reason := _nothing_compared(trial, errors.masked)):
        draft.findings.append(f"nothing was compared: {reason}.")
        return limits
    draft.measures += measures_of(trial, seen, limits)
    if errors.nonfinite:
        where = layout.element(errors.nonfinite_at)
        draft.measures.append(Measure("NaN or infinity mismatches", errors.nonfinite, 0, where))
    draft.measures.append(Measure("largest gap", seen.gap))
    draft.notes += left_out_note(errors.masked - references.set_aside, layout.size)
    if trial.fills:
        draft.notes.append(
            f"{trial.fills:,} extreme values look like a fill: they must match, and are left out of the array's size."
        )
    if trial.underflows and seen.gap:
        draft.notes.append(
            "These values are subnormal, so underflow has cost them digits. Scale them up if you can."
        )
    if draft.passed:
        draft.findings += find_evidence(trial, limits)
    else:
        diagnosis = diagnose(trial, seen, limits)
        draft.findings += [*doubt, *diagnosis.findings]
        if not (diagnosis.fault or references):
            draft.hints += passing_options(trial, seen, limits, confined=diagnosis.confined)
    if not draft.passed:
        draft.error_map = error_map(trial, seen, limits)
    return limits


def left_out_note(masked: int, size: int) -> list[str]:
    share = f"{100 * masked / size:.3g}%"
    return [f"The mask left out {masked:,} of {size:,} elements ({share})."] if masked else []


def _nothing_compared(trial: Trial, masked: int) -> str:
    """Why the pair holds no result; empty if it holds one."""
    totals, layout = trial.with_fills.totals, trial.layout
    if not trial.sizes.shares.compared:
        return "the mask leaves no element" if masked == layout.size else "no value is finite"
    columns = trial.with_fills.columns if totals.skipped and not (masked or totals.gap) else None
    if columns is None or columns.classes[0].size or (columns := columns.each()).count.all():
        return ""
    empty = int(columns.count.argmin())
    if (trial.sample.expected.real % 1).any():
        return ""
    head = trial.pair.window(0, min(layout.rows, _COUNTED_ROWS) * layout.columns)[1]
    head = head.real.reshape(-1, layout.columns)
    if np.isnan(head[0, empty]):
        return f"column {empty} is all NaN, and the others hold only whole numbers, as counters do"
    # Infinity is a result in a mask or among distances, so the other columns must really count.
    if len(head) > 2 and (np.diff(head[:, columns.count > 0], axis=0) > 0).all():
        return f"column {empty} is all infinite, and the others only count the rows"
    return ""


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
    lines = trial.line_sizes(limits)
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
        draft.notes.append("The reruns' limits were too wide to use, so the default limits are shown.")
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
    note += f" The smallest fault seen would be a gain of {_percent(trial.least_gain(limits))}"
    if layout.height == 1:
        return f"{note}."
    note += f", or an error of {_percent(widened.usual_row_limit)} in one {layout.line_name}"
    line = int(widened.sensitivity.argmax())
    if widened.sensitivity[line] < 2:
        return f"{note}."
    most = _percent(limits.row * widened.sensitivity[line])
    return f"{note} ({most} in the most sensitive, {layout.lines(line, line)})."


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def warn_if_weak(comparison: Comparison, name: str = "") -> None:
    """Give one `LooseToleranceWarning` for each kind of pass that proves little."""
    if not (comparison.notes or comparison.parts):
        return
    noted = [leaf for leaf in comparison.leaves() if leaf.notes] if comparison.passed else []
    for note, warning in _WARNINGS.items() if noted else ():
        if subjects := [name or leaf.subject for leaf in noted if note in leaf.notes]:
            warn_loose(warning.format("; ".join(subjects)))


def _weak_notes(trial: Trial, limits: Limits, unequal: bool, chosen: bool) -> list[str]:
    """Why a pass means little, if it does. `chosen` says that the user had a hand in the limits."""
    sizes = trial.sizes
    if sizes.peak and (unequal or chosen) and _zeros_pass(trial, limits):
        cancelled = sizes.rms <= _CANCELLED_EPSILONS * trial.number.accumulator_eps * sizes.scale
        return [_CANCELLED if cancelled else ZEROS_PASS]
    if not sizes.peak and not unequal and sizes.shares.compared > 1:
        return [_ALL_ZERO]
    if sizes.peak > sizes.rms * (1 + 4 * limits.element):
        return []  # no constant is near to all of these
    return constant_notes(trial.pair)


def constant_notes(pair: Pair) -> list[str]:
    ours = _constant(pair, "actual")
    if ours is None:
        return []
    if _constant(pair, "expected") is None:
        return [_ONLY_ACTUAL_CONSTANT]
    return [_BOTH_CONSTANT if ours else _ALL_ZERO]


def _constant(pair: Pair, side: str) -> complex | None:
    """The one value that this side holds, if it holds one. Most arrays show in a few elements that they do not."""
    source, size = getattr(pair, side), int(np.prod(pair.expected.shape))
    if size < FEWEST_CONSTANT or pair.mask:
        return None
    value, start, length = source.read(0, 1)[0], 0, _FIRST_READ
    while start < size:
        if (source.read(start, min(start + length, size)) != value).any():
            return None
        start, length = start + length, min(8 * length, _LONGEST_READ)
    return complex(value)


def _zeros_pass(trial: Trial, limits: Limits) -> bool:
    sizes = trial.sizes
    largest_row = sizes.lifted(trial.sums.rows.classes[-1].size)
    each_passes = sizes.peak <= limits.element * (sizes.peak + sizes.row_factor * largest_row)
    return trial.allows_gain(limits, 1) and (trial.options.elementwise or each_passes)
