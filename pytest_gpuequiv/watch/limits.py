"""Whether a target is much further from a test's reference than the baseline is. docs/wrap.md has the reasons."""

import math
from dataclasses import replace

from ..compare.result import Comparison, Draft, Measure, combine, figure
from ..model.observations import Gap, Observation, Observations
from .measuring import epsilon
from .pairing import pairs

CHECK = "the test's own comparisons"

_MARGIN = (
    4  # two correct kernels' errors are within this factor, where rounding the output makes most of them
)
# Where the baseline's error is many steps, the problem amplifies rounding, perhaps along a single direction. The
# ratio of two such errors has a long tail, and a longer one if each run drew a problem of its own.
_WIDEST_MARGIN, _WIDEST_MARGIN_OTHER_INPUTS = 100, 1000
_CHANCE = 1e-4  # how often the baseline may be luckier than is allowed for
_SUM_STEPS = 512  # another order of summing n terms moves a result by about √n steps: this is n = 262,144
_SUM_BITS, _DOUBLE_BITS = 23, 52  # all but float64 is summed in float32
_FLOAT16_BITS, _FLOAT16_SUBNORMAL = 10, 2.0**-24
_OUTLIER = 2  # the worst element may be this much worse than the limit for all
_LEAST_BITS = 7  # bfloat16's
_ALIKE = 2  # references whose sizes are further apart than this factor belong to different problems
_MANY = 16  # elements: half of them are not all NaN, or zero, by chance
_QUANTISED = 0.1  # one value in ten off by a level, where the rms is three levels, as in int4
_NEGLIGIBLE = 100  # times below the test's atol
_NEARLY_ALL = 0.99
_FAILURES_KEPT = 10


def compare(ours: Observations, baseline: Observations, label: str) -> Comparison | None:
    """Hold a run's comparisons against those of the baseline, which is called `label`.

    Returns the comparisons that fail, or else the one that is nearest its limit. Returns None if there
    was nothing to hold.
    """
    parts = []
    for item, other, place in pairs(ours.items, baseline.items):
        # One that said no on the baseline was meant to.
        part = other and other.passed and _judge(item, other, label)
        if part:
            parts.append(replace(part, path=place))
    if not parts:
        return None
    parts.sort(key=_share_of_limit, reverse=True)
    failed = [part for part in parts if not part.passed]
    if failed:
        return combine(CHECK, failed[:_FAILURES_KEPT])
    return replace(parts[0], notes=(f"the nearest to its limit, of {len(parts):,} that were compared.",))


def remarks(ours: Observations, baseline: Observations, label: str) -> list[str]:
    """Say what `compare` could not judge, for the target's cell."""
    if any(pair.theirs is None for pair in pairs(ours.items, baseline.items)):
        return [f"it made a comparison that {label} did not, which only the test's own tolerance judged."]
    return []


def _share_of_limit(part: Comparison) -> float:
    return max((measure.observed / (measure.allowed or math.inf) for measure in part.measures), default=0)


def _judge(ours: Observation, theirs: Observation, label: str) -> Comparison | None:
    """None where the baseline's error says nothing of what ours may be."""
    gap, base = ours.gap, theirs.gap
    draft = Draft(CHECK, ", ".join(filter(None, [gap.dtype, "×".join(map(str, gap.shape))])))
    lost = _lost_values(gap, base)
    if lost:
        return draft.fail(f"{lost}, unlike on {label}.\n{ours.code}")
    measured = _measures(ours, theirs)
    if not measured:
        return None
    draft.measures += [measure for measure, _ in measured]
    for measure, base_error in [pair for pair in measured if not pair[0].passed][:1]:
        error = f"{measure.name} {figure(measure.observed)}"
        draft.findings.append(
            f"{error} from the test's reference; {label} has {figure(base_error)}.\n{ours.code}"
        )
        if ours.passed:
            draft.notes.append("the test's own tolerance lets this pass.")
    return draft.finish()


def _lost_values(gap: Gap, base: Gap) -> str:
    """NaN passes many helpers, and a reference that went wrong along with the output passes all."""
    if gap.unmatched and not base.unmatched:
        return f"{gap.unmatched:,} elements are NaN or infinite on one side only"
    if base.effective_size < _MANY or gap.shape != base.shape:
        return ""
    share = _NEARLY_ALL if base.finite == math.prod(base.shape) else 1 / 2
    if gap.finite <= share * base.finite:
        return f"only {gap.finite:,} of {math.prod(gap.shape):,} elements are finite"
    if min(base.rms) and not gap.peak:
        return "both sides are all zero"
    return ""


def _measures(ours: Observation, theirs: Observation) -> list[tuple[Measure, float]]:
    """Each with the baseline's own figure."""
    gap, base = ours.gap, theirs.gap
    if not (gap.finite and base.peak):
        return []
    if not min(base.rms):
        # Against zeros, an error has no size to be relative to, and says nothing of how it was amplified.
        limit = _luck(gap, base) * _WIDEST_MARGIN_OTHER_INPUTS * base.rms_error
        return [] if min(gap.rms) else [(Measure("rms error", gap.rms_error, limit), base.rms_error)]
    is_alike = any(1 / _ALIKE <= one / other <= _ALIKE for one, other in zip(gap.rms, base.rms, strict=True))
    if not is_alike or (_is_residue(theirs) and min(gap.rms)):
        return []
    limit = _limit(base.relative_error, gap, base)
    if (
        max(gap.bits, base.bits) < _LEAST_BITS
    ):  # quantised on both sides, so rounding moves a few by a whole level
        limit = max(limit, _QUANTISED)
    measured = [(Measure("rel L2", gap.relative_error, limit), base.relative_error)]
    # A helper with no atol may allow a few outliers on purpose, and in quantised values one step is large.
    if ours.atol is not None and base.bits >= _LEAST_BITS and _same_inputs(gap, base):
        worst = base.max_error / base.peak
        limit = _OUTLIER * _limit(max(base.relative_error, worst), gap, base)
        measured.append((Measure("worst element", gap.max_error / base.peak, limit), worst))
    return measured


def _is_residue(item: Observation) -> bool:
    """What cancelling leaves: assorted values with only a few bits, which the test's atol takes for zero."""
    gap = item.gap
    is_constant = gap.peak < _ALIKE * max(gap.rms)
    return (
        _LEAST_BITS > gap.bits < _own_bits(gap)
        and not is_constant
        and gap.peak * _NEGLIGIBLE <= (item.atol or 0)
    )


def _own_bits(gap: Gap) -> int:
    return round(-math.log2(epsilon(gap.dtype)))


def _bits(gap: Gap, base: Gap) -> int:
    """The precision to expect. A target cannot loosen it by returning coarser values."""
    # Values with fewer bits than any 16-bit float, such as ones, are more likely exact than rounded.
    return min(max(base.bits, _LEAST_BITS), _own_bits(base), _own_bits(gap))


def _step(gap: Gap, base: Gap) -> float:
    """The relative error of rounding the compared values once."""
    bits = _bits(gap, base)
    step = 2.0 ** -(bits + 1)
    if "float16" in (base.dtype, gap.dtype) or bits == _FLOAT16_BITS:
        step = max(step, _FLOAT16_SUBNORMAL / max(base.rms))
    return step


def _luck(gap: Gap, base: Gap) -> float:
    """The error of n elements is below 1/k of its usual size with a chance of about k^-n."""
    return float(_CHANCE ** (-1 / min(gap.effective_size, base.effective_size)))


def _limit(base_error: float, gap: Gap, base: Gap) -> float:
    step = _step(gap, base)
    steps = max(1.0, base_error / step)
    if _same_inputs(gap, base):
        margin = min(_MARGIN * math.sqrt(steps), _WIDEST_MARGIN)
    else:
        margin = min(_MARGIN * steps, _WIDEST_MARGIN_OTHER_INPUTS)
    sum_bits = _DOUBLE_BITS if _bits(gap, base) > _SUM_BITS else _SUM_BITS
    return _luck(gap, base) * margin * steps * step + _SUM_STEPS * 2.0 ** -(sum_bits + 1)


def _same_inputs(gap: Gap, base: Gap) -> bool:
    """Whether one side, the reference, is the same in both runs but for rounding."""
    if gap.shape != base.shape:
        return False
    slack = _MARGIN * max(_step(gap, base) * base.peak, base.max_error)
    for side in (0, 1):
        figures = zip([gap.rms[side], *gap.samples[side]], [base.rms[side], *base.samples[side]], strict=True)
        if all(abs(ours - theirs) <= slack for ours, theirs in figures):
            return True
    return False
