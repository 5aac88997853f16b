"""The public check."""

from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np

from ...formats.arrays import describe, to_numpy
from ..nested import compare_nested, follow
from ..result import Comparison, Measure

CHECK = "assert_aggregate_close"
_LIMITS = {1: (1, 0.3, 2, 3), 2: (1.5, 0.5, 3, 6)}


def assert_aggregate_close(
    actual: Any,
    expected: Any,
    *,
    rel_l2: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    noise: Any = None,
    aggregates: Any = None,
) -> Comparison:
    """Assert that two outputs differ by no more than rounding explains."""
    __tracebackhide__ = True

    def leaf(ours: Any, theirs: Any, steps: tuple[Any, ...]) -> Comparison:
        a, e = to_numpy(ours), to_numpy(theirs)
        if aggregates is not None:
            reruns = [to_numpy(follow(rerun, steps)) for rerun in noise or ()]
            statistics = import_module("..statistics", __package__)
            result: Comparison = statistics.compare_statistics(a, e, aggregates, reruns)
            return result
        return _paired(a, e, rel_l2, rtol, atol)

    return compare_nested(CHECK, actual, expected, leaf).checked()


def _paired(a: Any, e: Any, rel_l2: float | None, rtol: float | None, atol: float | None) -> Comparison:
    subject, dtype = describe(a.dtype, a.shape), a.dtype
    if a.shape != e.shape:
        return Comparison(CHECK, "differs", subject, findings=(f"expected has shape {e.shape}.",))
    if dtype.kind in "biu":
        gaps = Measure("mismatches", np.count_nonzero(a != e), 0)
        return Comparison(
            CHECK, "identical" if gaps.passed and a.size else "differs", subject, measures=(gaps,)
        )
    wide = complex if dtype.kind == "c" else float
    a, e = np.atleast_2d(a).astype(wide), np.atleast_2d(e).astype(wide)
    finite = np.isfinite(e) & np.isfinite(a)
    if not finite.any() or not np.array_equal(a[~finite], e[~finite], equal_nan=True):
        return Comparison(CHECK, "differs", subject, findings=("NaN or infinities differ, or fill it.",))
    if np.array_equal(a, e, equal_nan=True):
        return Comparison(CHECK, "identical", subject)
    a, e = (np.where(finite, x, 0).reshape(-1, x.shape[-1]) for x in (a, e))
    info = ml_dtypes.finfo(dtype)
    limits = np.array(_LIMITS.get(dtype.itemsize, (200, 200, 400, 1000))) * float(info.eps)
    limits *= 1 if rel_l2 is None else rel_l2 / limits[0]
    error, energy = abs(a - e) ** 2, abs(e) ** 2 + max(float(info.tiny) ** 2, 1e-300)

    def line(axis: int) -> float:
        size = energy.mean(axis)
        return float(np.sqrt(error.mean(axis) / (size + np.quantile(size, 0.1))).max())

    row_rms = np.sqrt(energy.mean(1, keepdims=True))
    measures: tuple[Measure, ...] = (
        Measure("rel L2", np.sqrt(error.sum() / energy.sum()), limits[0]),
        Measure("gain", abs(np.vdot(e, a - e)) / energy.sum(), max(limits[1], limits[0] / e.size**0.5)),
        Measure("worst row", line(1), limits[2]),
        Measure("worst column", line(0) if len(e) > 7 else 0.0, limits[2]),
        Measure("worst element", (abs(a - e) / (abs(e) + row_rms)).max(), limits[3]),
    )
    if rtol is not None or atol is not None:
        measures = (
            Measure("mismatches", np.count_nonzero(abs(a - e) > (atol or 0) + (rtol or 0) * abs(e)), 0),
        )
    passed = all(measure.passed for measure in measures)
    return Comparison(CHECK, "close" if passed else "differs", subject, measures=measures)
