"""Packs an error map for the HTML page: one character for each tile."""

from bisect import bisect_left
from itertools import pairwise
from typing import Any

from ..compare.result import ErrorMap

# A tile's level is the first of these bounds, in multiples of the allowed error, that it does not exceed.
# There are four to a decade and 1 is among them, so that no tile changes sides of the limit.
BOUNDS = (0.0, *(10 ** (step / 4) for step in range(-12, 17)))
PAST_BOUNDS = len(BOUNDS)
OFF_SCALE = PAST_BOUNDS + 1
HUGE = 1e6  # the checks write this for an error that is NaN or infinite
FIRST_CHARACTER = ord("]")  # from here on, none needs escaping in JSON or HTML


def packed(error_map: ErrorMap, side: int) -> dict[str, Any]:
    """The map with at most `side` tiles each way. Joined tiles keep the worst, so a bad one is never lost."""
    levels = [[_level(tile) for tile in row] for row in error_map.tiles if row]
    height, width = len(levels), max(map(len, levels), default=0)
    down, across = -(-height // side) or 1, -(-width // side) or 1
    if down > 1:
        levels = [[*map(max, zip(*levels[top : top + down], strict=False))] for top in range(0, height, down)]
    if across > 1:
        levels = [[max(row[left : left + across]) for left in range(0, width, across)] for row in levels]
    return {
        "rows": error_map.rows,
        "columns": error_map.columns,
        "grid": [height, width],
        "joined": [down, across],
        "tiles": [bytes(level + FIRST_CHARACTER for level in row).decode() for row in levels],
        "bins": [
            [_edge(low), _edge(high), count, _level(high if high < HUGE else max(low, 1) * 10)]
            for (low, high), count in zip(pairwise(error_map.edges), error_map.histogram, strict=False)
        ],
    }


def _level(value: float) -> int:
    return bisect_left(BOUNDS, value) if value < HUGE else OFF_SCALE


def _edge(value: float) -> str:
    return "∞" if value >= HUGE else f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e")
