"""Limits that are measured: from a trusted implementation's distance to the truth, or from reruns."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...formats.arrays import Array
from ..noise.prediction import distance_bound
from ..precision import FLOAT32_EPS
from .measure import Backend, LineSizes, Observed, Trial, line_ratios, take_sums
from .operands import Layout, Pair, Source
from .policy import PLAIN_GAIN, Limits
from .sums import Plan, Sums

_TRUTH_FACTOR = 2
_RERUNS_FOR_REGIONS = 3  # each rerun is held against the others' spread, and one other says too little
_ORDINARY_NOISE = (
    0.25  # of its default limit: a line with less noise is not sensitive, whatever the others have
)
_SMALL_LINES = 0.25  # the share of the lines that counts as the smallest
# In float32 and float64 every addition rounds, so a valid order of summation can be this much worse than another.
_OTHER_ORDER = 4
# A float16 output that is subnormal came from values of only a few bits. A last bit of an input seldom changes
# how those round, while another implementation rounds them all anew. Most of that averages out of the gain.
_UNDERFLOW = Limits(l2=8, gain=3, row=8, column=8, element=8)


class Rerun(NamedTuple):
    backend: Backend
    sums: Sums


class Widened(NamedTuple):
    limits: Limits
    lines: LineSizes
    sensitivity: Array  # what each row's size was multiplied by
    moved: bool  # whether any rerun differed at all

    @property
    def usual_row_limit(self) -> float:
        """The relative error that the median row may have."""
        return self.limits.row * float(np.median(self.sensitivity))


def _summed(trial: Trial, pair: Pair) -> Rerun:
    backend = trial.backend_for(pair)
    return Rerun(backend, take_sums(backend, Plan(trial.sums.plan.wide, cut=trial.sums.plan.cut)))


def _observe(trial: Trial, rerun: Rerun, lines: LineSizes) -> Observed:
    scales = trial.scales(lines.rows, lines.column_factors, math.inf)
    return trial.measured(rerun.sums.like(trial.sums), trial.scan(*rerun, scales), scales, lines)


def _widest(first: Limits, second: Limits) -> Limits:
    return Limits(*map(max, first, second))


def by_truth(trial: Trial, trusted: Source, limits: Limits, lines: LineSizes) -> tuple[Limits, float]:
    """The limits, and the rel L2 of `trusted`. The trial's reference is the truth."""
    rerun = _summed(trial, replace(trial.pair, actual=trusted))
    if rerun.sums.totals.nonfinite:
        raise ValueError("expected has NaN or infinities in other places than truth: fix that first")
    if type(rerun.backend) is not type(trial.backend):  # only a GPU can read its groups of lines
        trial = trial.by_line()
        lines = trial.line_sizes(limits)
    own = _observe(trial, rerun, lines).figures
    twice = Limits(*(_TRUTH_FACTOR * far + rounding / 2 for far, rounding in zip(own, limits, strict=True)))
    # A gain is one draw, and may be small by chance. It cannot exceed the L2 error.
    return _widest(limits, twice._replace(gain=max(twice.gain, _TRUTH_FACTOR * own.l2))), own.l2


def by_noise(
    trial: Trial, noise: Sequence[Source], control: Source | None, limits: Limits, lines: LineSizes
) -> Widened:
    """From the reruns' distances to `control`, or with None to `expected`.

    A row or column that moves more than the median one gets a larger size, so its noise widens no other's limit.
    Each rerun is then measured as `actual` will be: with sizes from reruns that do not include it.
    """
    reruns = [
        _summed(trial, replace(trial.pair, actual=each, expected=control or trial.pair.expected))
        for each in noise
    ]
    reruns = [rerun._replace(sums=rerun.sums.by_line()) for rerun in reruns]
    for index, rerun in enumerate(reruns):
        if rerun.sums.totals.nonfinite and control is None:
            raise ValueError(
                f"noise[{index}] has NaN or infinities in other places than expected: fix that first"
            )
    spreads = [_squared_ratios(rerun.sums, lines) for rerun in reruns]
    figures, freedom = [], math.inf
    for index, rerun in enumerate(reruns):
        others = spreads[:index] + spreads[index + 1 :]
        own = lines if len(reruns) < _RERUNS_FOR_REGIONS else _by_region(lines, others, limits)[0]
        seen = _observe(trial, rerun, own)
        figures.append(seen.figures)
        if seen.gap:
            freedom = min(freedom, trial.sizes.shares.compared * (seen.rms / seen.gap) ** 2)
    bounds = Limits(*(distance_bound(column, freedom) for column in zip(*figures, strict=True)))
    bounds = bounds._replace(gain=min(distance_bound([each.gain for each in figures], 1), bounds.l2))
    if control and trial.number.eps <= FLOAT32_EPS and not trial.options.precision:
        bounds = Limits(*(_OTHER_ORDER * bound for bound in bounds))
    if control and trial.underflows:
        bounds = Limits(*(factor * bound for factor, bound in zip(_UNDERFLOW, bounds, strict=True)))
    sensitivity = np.ones(1)
    if len(reruns) >= _RERUNS_FOR_REGIONS:
        lines, sensitivity = _by_region(lines, spreads, limits)
    return Widened(
        _widest(limits, bounds), lines, sensitivity, any(rerun.sums.totals.gap for rerun in reruns)
    )


def _squared_ratios(sums: Sums, lines: LineSizes) -> list[Array]:
    """For the rows, and for the columns if there are any."""
    return [np.square(each, dtype=np.float64) for each in line_ratios(sums, lines) if each is not None]


def _by_region(lines: LineSizes, spreads: Sequence[list[Array]], limits: Limits) -> tuple[LineSizes, Array]:
    rows = _sensitivity([spread[0] for spread in spreads], lines.rows, limits.row)
    lines = replace(lines, rows=lines.rows * rows)
    if lines.columns is None:
        return lines, rows
    columns = _sensitivity([spread[1] for spread in spreads], lines.columns, limits.column)
    factors = columns if lines.column_factors is None else lines.column_factors * columns
    return replace(lines, columns=lines.columns * columns, column_factors=factors), rows


def _sensitivity(squares: Sequence[Array], sizes: Array, limit: float) -> Array:
    """How many times the median line's noise each line has, beside its size; at least 1.

    A line that is small because its terms cancelled, as in the gradient of a peaked softmax, may round the same
    way in every rerun and otherwise in another implementation. So all lines get the noise that any of the
    smallest showed, up to that of the median line.
    """
    spread = np.sqrt(np.mean(squares, axis=0))
    spread[~np.isfinite(spread)] = 0
    if not spread.any():
        return np.ones(spread.size)
    moved = spread > 0
    ordinary = max(float(np.median(spread[moved])), _ORDINARY_NOISE * limit)
    noise, small = spread * sizes, sizes <= np.quantile(sizes[moved], _SMALL_LINES)
    floor = min(noise[small].max(), np.median(noise[moved]))
    return np.asarray(np.maximum(np.maximum(spread, floor / sizes) / ordinary, 1))


_SENSITIVE = 32  # times the median element's noise: far past the tail of normal errors
_LEAST_NOISE = 0.25  # epsilons, which is what storing a value leaves on average


class Steady(NamedTuple):
    """The trial of the elements that are not sensitive."""

    trial: Trial
    limits: Limits
    left_out: int
    first: int  # the first element that is left out
    jump: float  # the furthest that any of those moved


def without_sensitive(
    trial: Trial, noise: Sequence[Source], control: Source, limits: Limits
) -> Steady | None:
    """`limits` came from these reruns. None unless a few elements made them blind to a plain fault in the rest."""
    default, layout = trial.limits(trial.options), trial.layout
    if limits == default or (not layout.folded and limits.row < PLAIN_GAIN):
        return None
    moves = _moves(trial.pair, noise, control)
    sensitive, kept = _sensitive(trial, moves, default), trial.pair.kept(0, layout.size)
    mask = ~sensitive
    if kept is not None:
        mask, sensitive = mask & kept, sensitive & kept
    if not sensitive.any():
        return None
    pair = replace(trial.pair, mask=Source(mask.reshape(layout.shape), "mask"))
    rest = Trial(pair, trial.number, trial.options).by_line()
    if not rest.sizes.rms:
        return None
    whole, own = (_widened(each, noise, control) for each in (trial, rest))
    if not _is_blind(layout, whole, _norm(rest) / _norm(trial)) or _is_blind(layout, own, 1.0):
        return None
    # The rest were picked for having moved little, and some did so by chance. So they get room to spare.
    room = min(max(PLAIN_GAIN / 2 / own.limits.l2, 1), _SENSITIVE)
    first, jump = int(sensitive.argmax()), float(moves[sensitive].max())
    return Steady(rest, Limits(*(room * limit for limit in own.limits)), int(sensitive.sum()), first, jump)


def _widened(trial: Trial, noise: Sequence[Source], control: Source) -> Widened:
    default = trial.limits(trial.options)
    return by_noise(trial, noise, control, default, trial.line_sizes(default))


def _moves(pair: Pair, noise: Sequence[Source], control: Source) -> Array:
    """The furthest that each element moved in any rerun; 0 where it is masked or never a number."""
    size = math.prod(control.shape)
    moves = np.zeros(size)
    for rerun in noise:
        moved, unmoved = replace(pair, actual=rerun, expected=control).window(0, size)
        np.fmax(moves, np.abs(moved - unmoved), out=moves)
    return moves


def _sensitive(trial: Trial, moves: Array, default: Limits) -> Array:
    """Marks the elements that moved far more than most, for their size, and the rows that are mostly such."""
    layout, lines = trial.layout, trial.line_sizes(default)
    sizes = np.abs(trial.pair.window(0, layout.size)[1])
    sizes += np.repeat(lines.rows * trial.sizes.row_factor, layout.width)[: layout.size]
    ratios = moves / sizes
    usual = max(float(np.nanmedian(ratios)), _LEAST_NOISE * trial.number.eps)
    sensitive = (ratios > _SENSITIVE * usual).reshape(layout.rows, layout.columns)
    # When a whole row jumps, some of its elements land near to where they were.
    sensitive[sensitive.mean(1) > 0.5] = True
    return np.asarray(sensitive.reshape(-1))


def _norm(trial: Trial) -> float:
    return trial.sizes.rms * math.sqrt(trial.sizes.shares.compared)


def _is_blind(layout: Layout, widened: Widened, share: float) -> bool:
    """Whether a row of zeros would pass, or a plain gain in a part that has this share of the array's norm."""
    if not layout.folded and widened.usual_row_limit >= 1:
        return True
    return min(widened.limits.l2 / share, widened.limits.gain / share**2) >= PLAIN_GAIN
