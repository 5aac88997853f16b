"""Whether a target is much further from a test's reference than the baseline is.

A step is one rounding of the baseline's values, such as 2^-8 for bfloat16. The baseline's error counts as at least
one step, and the limit for rel L2 is

    margin × chance × the baseline's error + 512 steps of float32 (of float64, for float64)

For a large bfloat16 array whose baseline is only rounded, the margin is 4 and the chance factor is 1, which gives
1.6%. The chance factor allows for a baseline that met a few elements exactly: it is 1.15 for 64 elements.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ..compare.close.operands import Layout, column_span
from ..compare.close.policy import COARSEST, Limits, Shares, derive_limits
from ..compare.precision import format_named
from ..compare.result import Comparison, Draft, Measure, combine, figure
from ..model.observations import Gap, Observation, Observations, Structure
from .pairing import pairs
from .sampling import LEAST_BITS, own_bits, precision_of

CHECK = "the test's own comparisons"

# Two correct kernels' errors are within this factor, where rounding the output makes most of them.
_MARGIN = 4
# Where the baseline's error is many steps, the problem amplifies rounding, perhaps along a single direction. The
# ratio of two such errors has a long tail, and a longer one if each run drew a problem of its own.
_WIDEST_MARGIN, _WIDEST_MARGIN_OTHER_INPUTS = 100, 1000
_CHANCE = 1e-4  # how often the baseline may be luckier than is allowed for
_SUM_STEPS = 512  # another order of summing n terms moves a result by about √n steps: this is n = 262,144
_SUM_BITS, _DOUBLE_BITS = 23, 52  # all but float64 is summed in float32
_FLOAT16_BITS, _FLOAT16_SUBNORMAL = 10, 2.0**-24
_OUTLIER = 2  # one element may be this much worse than the limit for all
_ALIKE = 2  # references whose sizes are further apart than this factor belong to different problems
MANY = 16  # elements that carry the weight: half of them are not all NaN, or zero, by chance
_QUANTISED = 0.1  # one value in ten off by a level, where the rms is three levels, as in int4
_NEGLIGIBLE = 100  # times below the test's atol
_FAILURES_KEPT = 10


class _Held(NamedTuple):
    """A target's measure, and the baseline's own figure for it."""

    measure: Measure
    baseline: float


def compare(ours: Observations, baseline: Observations, label: str) -> Comparison | None:
    """Hold a run's comparisons against those of the baseline, which is called `label`.

    Returns the comparisons that fail, or else the one that is nearest its limit. Returns None if there
    was nothing to hold.
    """
    parts = []
    for item, other, place in pairs(ours, baseline):
        # A comparison that failed on the baseline was expected to, as in `assert not allclose(a, b)`.
        if other is None or not other.passed:
            continue
        if ours.is_cut_short and not item.passed:  # the run's own error tells of that
            continue
        part = _judge(item, other, label)
        if part:
            parts.append(replace(part, path=place))
    if not parts:
        return None
    parts.sort(key=_share_of_limit, reverse=True)
    failed = [part for part in parts if not part.passed]
    if len(failed) > _FAILURES_KEPT:
        count = Measure("comparisons that differ", len(failed), 0)
        return replace(combine(CHECK, failed[:_FAILURES_KEPT]), measures=(count,))
    if failed:
        return combine(CHECK, failed)
    return replace(parts[0], notes=(f"the nearest to its limit, of {len(parts):,} that were compared.",))


def may_be_saved(item: Observation) -> bool:
    """Whether this comparison's reference may be its own output, saved earlier. Its error then shows nothing."""
    return item.loads and not item.gap.max_error


def _share_of_limit(part: Comparison) -> float:
    return max((measure.observed / (measure.allowed or math.inf) for measure in part.measures), default=0)


def _judge(ours: Observation, theirs: Observation, label: str) -> Comparison | None:
    """Returns None where the baseline's error says nothing of what ours may be."""
    gap, base = ours.gap, theirs.gap
    draft = Draft(CHECK, gap.subject)
    lost = _lost_values(gap, base)
    if lost:
        return draft.fail(f"{lost}, unlike on {label}.\n{ours.code}")
    measured = _measures(ours, theirs)
    if not measured:
        return None
    draft.measures += [held.measure for held in measured]
    failures = [held for held in measured if not held.measure.passed]
    if failures:
        first, base_figure = failures[0]
        error = f"{first.name} {figure(first.observed)} from the test's reference"
        if first.where:
            error += f", at {first.where}"
        draft.findings.append(f"{error}; {label} has {figure(base_figure)}.\n{ours.code}")
        if ours.passed:
            draft.notes.append("the test's own tolerance lets this pass.")
    return draft.finish()


def _lost_values(gap: Gap, base: Gap) -> str:
    """NaN passes many helpers, and a reference that went wrong along with the output passes all."""
    if gap.unmatched and not base.unmatched:
        return f"{gap.unmatched:,} elements are NaN or infinite on one side only"
    size = math.prod(gap.shape)
    too_few = f"only {gap.finite:,} of {size:,} elements are finite"
    if gap.finite < size and 0 < base.finite == math.prod(base.shape):
        return too_few
    if gap.finite < base.finite and _same_samples(gap, base):
        return too_few
    if base.effective_size < MANY or tuple(gap.shape) != tuple(base.shape):
        return ""
    if gap.finite <= base.finite / 2:
        return too_few
    if min(base.rms) and not gap.peak:
        return "both sides are all zero"
    return ""


def _measures(ours: Observation, theirs: Observation) -> list[_Held]:
    gap, base = ours.gap, theirs.gap
    if not (gap.finite and base.peak):
        return []
    if not min(base.rms):
        # Against zeros, an error has no size to be relative to, and says nothing of how it was amplified.
        limit = _chance_factor(gap, base) * _WIDEST_MARGIN_OTHER_INPUTS * base.rms_error
        return [] if min(gap.rms) else [_Held(Measure("rms error", gap.rms_error, limit), base.rms_error)]
    is_alike = any(1 / _ALIKE <= one / other <= _ALIKE for one, other in zip(gap.rms, base.rms, strict=True))
    # The baseline's worst of many calls may be another call than ours, but its error bounds that of ours.
    is_alike = is_alike or ours.is_worst_of_rest or theirs.is_worst_of_rest
    if not is_alike or (_is_residue(theirs) and min(gap.rms)):
        return []

    yardstick = _Yardstick(gap, base)
    limit = yardstick.limit(base.relative_error)
    if may_be_saved(theirs):
        return [_Held(Measure("rel L2", gap.relative_error, max(limit, COARSEST.l2)), 0.0)]
    if max(gap.bits, base.bits) < LEAST_BITS:  # both are quantised, so rounding moves a few by a whole level
        limit = max(limit, _QUANTISED)
    measured = [_Held(Measure("rel L2", gap.relative_error, limit), base.relative_error)]
    if base.bits < min(LEAST_BITS, own_bits(base.dtype)):  # quantised values, of which one step is large
        return measured
    # A helper with no atol may allow a few outliers on purpose.
    holds_elements = ours.atol is not None and yardstick.same_inputs
    if gap.structure and base.structure and tuple(gap.shape) == tuple(base.shape):
        measured += _structure_measures(gap.structure, base.structure, yardstick, holds_elements)
    elif holds_elements and base.bits >= LEAST_BITS:
        limit = _OUTLIER * base.peak * yardstick.limit(max(base.relative_error, base.max_error / base.peak))
        measured.append(_Held(Measure("largest gap", gap.max_error, limit), base.max_error))
    return measured


def _structure_measures(
    ours: Structure, theirs: Structure, yardstick: "_Yardstick", holds_elements: bool
) -> list[_Held]:
    """The gain, and the worst row, column and element. None is held tighter than the fixture would hold it."""
    base = yardstick.base
    layout = Layout.of(tuple(base.shape))
    usual = yardstick.fixture_limits(theirs, layout)
    # What rounding the output does not explain was amplified, and may lie along the output on another target.
    amplified = max(0.0, base.relative_error - yardstick.step)
    # Of an error in a random direction, one part in √n is a gain.
    by_chance = yardstick.limit(base.relative_error) / math.sqrt(base.effective_size)
    gain = by_chance + max(usual.gain, yardstick.summing)
    gain += yardstick.margin(base.relative_error) * max(theirs.gain, amplified)
    measured = [_Held(Measure("gain", ours.gain, gain), theirs.gain)]
    if not yardstick.same_inputs:  # each run then has an unluckiest line of its own
        usual = Limits(*(_MARGIN * limit for limit in usual))
    if layout.height > 1:
        name = "worst block" if layout.folded else "worst row"
        limit = max(usual.row, yardstick.limit(max(theirs.row, base.relative_error)))
        where = layout.lines(ours.row_at, ours.row_at) if ours.row > limit else ""
        measured.append(_Held(Measure(name, ours.row, limit, where), theirs.row))
    if not layout.folded:
        limit = max(usual.column, yardstick.limit(max(theirs.column, base.relative_error)))
        where = column_span(ours.column_at, ours.column_at) if ours.column > limit else ""
        measured.append(_Held(Measure("worst column", ours.column, limit, where), theirs.column))
    if holds_elements:
        limit = max(usual.element, _OUTLIER * yardstick.limit(max(theirs.element, base.relative_error)))
        where = layout.element(ours.element_at) if ours.element > limit else ""
        measured.append(_Held(Measure("worst element", ours.element, limit, where), theirs.element))
    return measured


class _Yardstick:
    """Turns an error of the baseline into the limit for a target, at one comparison."""

    def __init__(self, gap: Gap, base: Gap) -> None:
        self.base = base
        self.bits = _bits(gap, base)
        self.step = _step(gap, base)
        self.chance_factor = _chance_factor(gap, base)
        self.same_inputs = _same_inputs(gap, base)
        sum_bits = _DOUBLE_BITS if self.bits > _SUM_BITS else _SUM_BITS
        self.summing = _SUM_STEPS * 2.0 ** -(sum_bits + 1)

    def margin(self, base_error: float) -> float:
        steps = max(1.0, base_error / self.step)
        if self.same_inputs:
            return self.chance_factor * min(_MARGIN * math.sqrt(steps), _WIDEST_MARGIN)
        return self.chance_factor * min(_MARGIN * steps, _WIDEST_MARGIN_OTHER_INPUTS)

    def limit(self, base_error: float) -> float:
        return self.margin(base_error) * max(base_error, self.step) + self.summing

    def fixture_limits(self, structure: Structure, layout: Layout) -> Limits:
        """What `assert_aggregate_close` allows an array like the baseline's by default."""
        base = self.base
        number = format_named(precision_of(self.bits, base.dtype))
        shares = Shares(base.finite, structure.elements, structure.rows, structure.columns, layout.folded, 0)
        return derive_limits(number, shares, None, None)


def _is_residue(item: Observation) -> bool:
    """What cancelling leaves: assorted values with only a few bits, which the test's atol takes for zero."""
    gap = item.gap
    is_constant = gap.peak < _ALIKE * max(gap.rms)
    is_coarse = gap.bits < min(LEAST_BITS, own_bits(gap.dtype))
    return is_coarse and not is_constant and gap.peak * _NEGLIGIBLE <= (item.atol or 0)


def _bits(gap: Gap, base: Gap) -> int:
    """The precision to expect. A target cannot loosen it by returning coarser values."""
    # Values with fewer bits than any 16-bit float, such as ones, are more likely exact than rounded.
    bits = min(max(base.bits, LEAST_BITS), own_bits(base.dtype), own_bits(gap.dtype))
    if not base.max_error and gap.bits > _SUM_BITS:
        # Only an error shows that the work was done in float64. The test may have widened and scaled float32.
        return min(bits, _SUM_BITS)
    return bits


def _step(gap: Gap, base: Gap) -> float:
    """The relative error of rounding the compared values once."""
    bits = _bits(gap, base)
    step = 2.0 ** -(bits + 1)
    if ("float16" in (base.dtype, gap.dtype) or bits == _FLOAT16_BITS) and max(base.rms):
        step = max(step, _FLOAT16_SUBNORMAL / max(base.rms))
    return step


def _chance_factor(gap: Gap, base: Gap) -> float:
    """The error of n elements is below 1/k of its usual size with a chance of about k^-n."""
    return float(_CHANCE ** (-1 / min(gap.effective_size, base.effective_size)))


def _same_inputs(gap: Gap, base: Gap) -> bool:
    """Whether one side, the reference, is the same in both runs but for rounding."""
    slack = _slack(gap, base)
    return any(abs(gap.rms[side] - base.rms[side]) <= slack for side in _same_samples(gap, base))


def _same_samples(gap: Gap, base: Gap) -> list[int]:
    """The sides whose sampled values are the same in both runs but for rounding."""
    if tuple(gap.shape) != tuple(base.shape):
        return []
    slack, sides = _slack(gap, base), []
    for side in (0, 1):
        values = zip(gap.samples[side], base.samples[side], strict=False)
        if all(abs(ours - theirs) <= slack for ours, theirs in values):
            sides.append(side)
    return sides


def _slack(gap: Gap, base: Gap) -> float:
    return _MARGIN * max(_step(gap, base) * base.peak, base.max_error)
