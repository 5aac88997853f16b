"""How far apart two paired numbers of a column may lie."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...formats.tables.buffers import Array
from .digits import Digits, could_be_float32, printed_digits, printed_step, spread_sample
from .plan import Plan

# The default, in epsilons, by a float's size in bytes. Arithmetic on 16-bit floats is done in 32 bits.
_EPSILONS = {2: 4, 4: 100, 8: 1000}
_SMALL = 0.1  # the quantile of a column's sizes below which values may be what is left of a cancellation


@dataclass(frozen=True)
class Rule:
    """A pair may differ by `atol + rtol * |expected|`, or by one unit of the last printed digit."""

    rtol: float = 0.0
    atol: float = 0.0
    digits: tuple[Digits | None, Digits | None] = (None, None)
    whole: bool = False  # counts or ids, whatever their type: a difference of 1 is no rounding

    def allowed(self, ours: Array, theirs: Array) -> Array:
        limit: Array = self.atol + self.rtol * np.abs(theirs)
        if not any(self.digits):
            return limit
        step = printed_step(self.digits, ours.astype(np.float64), theirs.astype(np.float64))
        if self.whole:
            step[step <= 1] = 0
        # Decimal steps are not exact in binary.
        slack = np.where(step > 0, np.spacing(np.abs(theirs).astype(np.float64)), 0.0)
        return np.asarray(np.maximum(limit, step * (1 + 1e-9) + slack))


def rule_for(name: str, fields: tuple[pa.Field, pa.Field], plan: Plan, values: tuple[Array, Array]) -> Rule:
    floats = any(side.dtype.kind == "f" for side in values)
    given = plan.tolerance(name, floats=floats)
    if name in plan.exact:
        return Rule()
    if not floats:
        return Rule(*given) if given else Rule()
    samples = [spread_sample(side) for side in values]
    digits = printed_digits(fields[0], samples[0]), printed_digits(fields[1], samples[1])
    whole = all(map(_all_whole, values))
    if given or whole:
        return Rule(*(given or (0.0, 0.0)), digits, whole)
    sides = zip(values, samples, digits, strict=True)
    rtol = max(_default_rtol(side.dtype, sample, d) for side, sample, d in sides if side.dtype.kind == "f")
    small = float(samples[1][int(_SMALL * samples[1].size)]) if samples[1].size else 0.0
    return Rule(rtol, rtol * small, digits)


def _default_rtol(dtype: np.dtype[np.floating], sample: Array, digits: Digits | None) -> float:
    if digits is not None:  # text does not name its type
        dtype = np.dtype(np.float32 if could_be_float32(sample) else np.float64)
    return _EPSILONS[dtype.itemsize] * float(np.finfo(dtype).eps)


def _all_whole(values: Array) -> bool:
    """Whole, and not merely too large to hold a fraction."""
    if values.dtype.kind != "f":
        return True
    for part in (values[:256], values):
        part = part[np.isfinite(part)]
        if (part != np.rint(part)).any() or (np.abs(part) > 2.0 ** np.finfo(values.dtype).nmant).any():
            return False
    return True
