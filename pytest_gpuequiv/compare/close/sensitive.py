"""Finds the few elements whose sensitivity would excuse a fault in all the others.

`floor` or a routed layer jumps where an input is near a tie, and one nearly singular problem may dwarf the rest of
its batch. Limits that cover those elements can be too wide to say anything about the others.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...formats.arrays import Array
from .layout import Layout
from .policy import Limits
from .source import Pair, Source
from .trial import Trial
from .widen import Widened, by_noise

_SENSITIVE = 32  # times the median element's noise: far past the tail of normal errors
_LEAST_NOISE = 0.25  # epsilons, which is what storing a value leaves on average
_PLAIN_GAIN = 0.05  # a fault that any limits should show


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
    if limits == default or (not layout.folded and limits.row < _PLAIN_GAIN):
        return None
    moves = _moves(trial.pair, noise, control)
    sensitive, kept = _sensitive(trial, moves, default), trial.pair.kept(0, layout.size)
    mask = ~sensitive
    if kept is not None:
        mask, sensitive = mask & kept, sensitive & kept
    if not sensitive.any():
        return None
    pair = replace(trial.pair, mask=Source(mask.reshape(layout.shape), "mask"), hidden=None)
    rest = Trial(pair, trial.number, trial.options)
    if not rest.sizes.rms:
        return None
    whole, own = (_widened(each, noise, control) for each in (trial, rest))
    if not _is_blind(layout, whole, _norm(rest) / _norm(trial)) or _is_blind(layout, own, 1.0):
        return None
    # The rest were picked for having moved little, and some did so by chance. So they get room to spare.
    room = min(max(_PLAIN_GAIN / 2 / own.limits.l2, 1), _SENSITIVE)
    first, jump = int(sensitive.argmax()), float(moves[sensitive].max())
    return Steady(rest, Limits(*(room * limit for limit in own.limits)), int(sensitive.sum()), first, jump)


def _widened(trial: Trial, noise: Sequence[Source], control: Source) -> Widened:
    default = trial.limits(trial.options)
    return by_noise(trial, noise, control, default, trial.line_sizes(default, trial.sizes))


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
    layout, lines = trial.layout, trial.line_sizes(default, trial.sizes)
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
    return min(widened.limits.l2 / share, widened.limits.gain / share**2) >= _PLAIN_GAIN
