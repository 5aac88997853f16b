"""Pairs the launches of two traces, which need not have made the same ones."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from ..tracing.records import TracedLaunch


def align(ours: Sequence[TracedLaunch], theirs: Sequence[TracedLaunch]) -> dict[TracedLaunch, TracedLaunch]:
    """Each of our launches that has a counterpart, with that counterpart."""
    pairs = matching([launch.site.key for launch in ours], [launch.site.key for launch in theirs])
    return {ours[own]: theirs[other] for own, other in pairs}


def matching(ours: Sequence[str], theirs: Sequence[str]) -> list[tuple[int, int]]:
    """The indices of equal keys, in order. Where the two part, they join again after as few keys as can be.

    difflib would take quadratic time here, since a trace repeats a few keys thousands of times.
    """
    places = defaultdict(list)
    for index, key in enumerate(theirs):
        places[key].append(index)
    pairs: list[tuple[int, int]] = []
    own = other = 0
    while True:
        surplus = (len(ours) - own) - (len(theirs) - other)
        best: tuple[int, int, int, int] | None = None
        for skipped in range(len(ours) - own):
            if best and skipped > best[0]:
                break
            later = places[ours[own + skipped]]
            at = bisect.bisect_left(later, other)
            if at < len(later):
                passed = later[at] - other
                # Of two ways that skip as many, the better leaves the two nearer to one length.
                way = skipped + passed, abs(surplus - skipped + passed), own + skipped, later[at]
                best = min(best or way, way)
        if best is None:
            return pairs
        pairs.append(best[2:])
        own, other = best[2] + 1, best[3] + 1
