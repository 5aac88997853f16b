"""Rates a suite's own tolerances: which wrong answers they would pass, and how tight they could be."""

import math
from collections.abc import Iterable, Sequence

from ..model.observations import Observation, Observations
from ..report.model import GAIN, Rating

_HEADROOM = 2  # over the largest error seen, for another seed or card


def rate(runs: Sequence[Observations]) -> list[Rating]:
    """The ratings of one test. Its first run is counted, and the tighter limit suits all of them."""
    totals: dict[object, Rating] = {}
    for index, observations in enumerate(runs):
        # One that said no in a test that passed was meant to.
        add(totals, [_rating(item, counts=index == 0) for item in observations.items if item.passed])
    return [rating for rating in totals.values() if rating.comparisons]


def _rating(item: Observation, *, counts: bool) -> Rating:
    gap = item.gap
    rating = Rating(item.site, item.code, gap.dtype, item.rtol, item.atol)
    rating.tighter_rtol = _rounded_up(gap.tight_rtol)
    if gap.tight_rtol == item.rtol:
        rating.tighter_rtol = item.rtol
    rating.tighter_atol = _rounded_up(max(_HEADROOM * gap.needed_atol, gap.tight_rtol * max(gap.rms)))
    if not counts:
        return rating
    rating.comparisons, rating.nothing_finite = 1, int(not gap.finite)
    # Where the reference is zeros, so is the right answer, and a gain changes nothing.
    reference_rms = min(gap.rms) if item.reference is None else gap.rms[item.reference]
    if item.rtol is not None and item.atol is not None and reference_rms:
        rating.zeros_pass = int((1 - item.rtol) * gap.peak <= item.atol)
        rating.gain_passes = int((GAIN - item.rtol) * gap.peak <= item.atol)
    return rating


def _rounded_up(value: float) -> float:
    """To one digit."""
    if not (value and math.isfinite(value)):
        return value
    digit, exponent = f"{value:.9e}".split("e")
    return float(f"{math.ceil(float(digit))}e{exponent}")


def add(totals: dict[object, Rating], ratings: Iterable[Rating]) -> None:
    """`totals` has one for each line, dtype and tolerance."""
    for rating in ratings:
        total = totals.setdefault((rating.site, rating.dtype, rating.rtol, rating.atol), rating)
        if total is not rating:
            total.comparisons += rating.comparisons
            total.nothing_finite += rating.nothing_finite
            total.zeros_pass += rating.zeros_pass
            total.gain_passes += rating.gain_passes
            total.tighter_atol = max(total.tighter_atol, rating.tighter_atol)


def worst_first(totals: dict[object, Rating]) -> list[Rating]:
    return sorted(totals.values(), key=_rank)


def _rank(rating: Rating) -> tuple[object, ...]:
    slack = (rating.atol or 0) / (rating.tighter_atol or math.inf)
    return -rating.nothing_finite, -rating.zeros_pass, -rating.gain_passes, -slack, rating.site, rating.dtype
