"""A largest one-to-one matching of numbers or of rows, exactly or within a tolerance."""

import itertools
from collections.abc import Iterator

import numpy as np

from ...formats.arrays import Array
from ..elements import NUMBER_KINDS, Tolerance, count_true, equal
from ..threads import map_on_threads, thread_count

_BLOCK = 1 << 16  # elements compared at a time, so that unequal arrays are told apart early
_MOST_CANDIDATES = 20_000_000  # pairs of rows to choose among, which bounds the flow problem's memory
_CANDIDATE_BATCH = 500_000  # the k-d tree returns Python lists, so it is asked for this many at a time
_SAMPLED_BOXES = 256  # enough to estimate the number of candidates
_TREE_COLUMNS = 6  # a k-d tree prunes little in more dimensions
_SORTED_ON_THREADS = 1 << 17  # members, from which sorting takes longer than starting a thread
_NO_ROWS = np.arange(0)


def unmatched_rows(ours: Array, theirs: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    """The rows of each matrix that a largest matching leaves without a partner."""
    if not len(ours) or not len(theirs):
        return np.arange(len(ours)), np.arange(len(theirs))
    if all_close(ours, theirs, tolerance) or _pair_in_order(ours, theirs, tolerance):
        return _NO_ROWS, _NO_ROWS
    if ours.shape[1] > 1 or ours.dtype.kind == "c":
        if tolerance:
            return _match_boxes(ours, theirs, tolerance)
        ours, theirs = np.split(_row_labels(np.concatenate([ours, theirs])), [len(ours)])
    ours, theirs = ours.ravel(), theirs.ravel()
    our_order, their_order = np.argsort(ours), np.argsort(theirs)
    extra, missing = unmatched_sorted(ours[our_order], *tolerance.bounds(theirs[their_order]))
    return np.sort(our_order[extra]), np.sort(their_order[missing])


def _pair_in_order(ours: Array, theirs: Array, tolerance: Tolerance) -> bool:
    if len(ours) < _SORTED_ON_THREADS:
        return all_close(_ordered(ours), _ordered(theirs), tolerance)
    ours, theirs = map_on_threads(_ordered, (ours, theirs), thread_count(2))
    return all_close(ours, theirs, tolerance)


def _ordered(matrix: Array) -> Array:
    """The rows in an order that depends on their values, so that rows which match usually come to face each other."""
    if matrix.shape[1] == 1:
        return np.sort(matrix, axis=0)
    if matrix.dtype.kind not in NUMBER_KINDS:
        return matrix
    with np.errstate(all="ignore"):
        keys = matrix @ np.sin(np.arange(1, matrix.shape[1] + 1))  # no weight is a whole multiple of another
    return matrix.take(keys.argsort(), axis=0)


def all_close(ours: Array, theirs: Array, tolerance: Tolerance) -> bool:
    """Whether two matrices of one type pair position by position."""
    if ours.shape != theirs.shape:
        return False
    if not tolerance or ours.dtype.kind == "c":  # complex numbers have no order, and so no bounds
        unequal = count_true(ours != theirs)
        return not unequal or (unequal <= count_true(ours != ours) and bool(equal(ours, theirs).all()))
    step = max(_BLOCK * len(ours) // ours.size, 1)
    starts = range(0, len(ours), step)
    return all(tolerance.close(ours[i : i + step], theirs[i : i + step]).all() for i in starts)


def unmatched_sorted(points: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Masks of the points and of the intervals that a largest matching leaves alone. All must be sorted.

    Giving each interval in turn its lowest free point is optimal. Each turn maps the lowest free point p to
    min(max(p, first) + 1, stop). Less the turn's number, that is a clamp, and clamps compose into a clamp:
    so the loop is a prefix scan.
    """
    first, stop = np.searchsorted(points, low, "left"), np.searchsorted(points, high, "right")
    turn = np.arange(len(low))
    ceiling = stop - turn - 1
    floor = np.minimum(first - turn, ceiling)
    step = 1
    while step < len(low) and (floor[step:] != ceiling[step:]).any():
        later = floor[step:], ceiling[step:]
        floor[step:], ceiling[step:] = np.clip(floor[:-step], *later), np.clip(ceiling[:-step], *later)
        step *= 2
    free = np.concatenate([[0], np.clip(0, floor, ceiling) + turn + 1])[:-1]
    taken = np.maximum(free, first)
    alone = np.ones(len(points), bool)
    alone[taken[taken < stop]] = False
    return alone, taken >= stop


def _row_labels(matrix: Array) -> Array:
    """A label for each row, the same for rows with equal values."""
    if matrix.dtype.kind == "c":
        matrix = np.hstack([matrix.real, matrix.imag])
    labels = np.zeros(len(matrix), np.int64)
    rows = np.arange(len(matrix))
    for column in matrix.T:
        labels = _refine(labels, np.unique(column, return_inverse=True)[1])
        # Once the labels settle the other columns too, those need no sorting.
        first = np.empty(labels.max() + 1, np.int64)
        first[labels] = rows
        if equal(matrix[first[labels]], matrix).all():
            break
    return labels


def _refine(labels: Array, parts: Array) -> Array:
    """Split each label's rows by `parts`."""
    return np.unique(labels * (int(parts.max()) + 1) + parts, return_inverse=True)[1]


def _match_boxes(ours: Array, theirs: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    """`unmatched_rows` for several columns and a tolerance.

    Sorting cannot do this: noise reorders rows whose first columns are nearly equal. Each column is reduced to
    ranks, so that an actual row is a point and an expected row is the box of points that may stand for it. Gaps
    that no box spans split the rows into groups. Most groups pair in sorted order; the rest are a flow problem.
    """
    points, low, high, groups = _to_ranks(ours, theirs, tolerance)
    sides = groups[: len(ours)], groups[len(ours) :]
    unsettled = _unsettled_groups(points, low, high, *sides)
    left, right = (np.flatnonzero(unsettled[side]) for side in sides)
    if not left.size or not right.size:
        return left, right
    # The group goes along as a column. Equal rows become one node, with their number as its capacity.
    nodes = np.column_stack([points[left], sides[0][left]])
    boxes = np.column_stack([low[right], sides[1][right], high[right], sides[1][right] + 1])
    labels = _row_labels(nodes), _row_labels(boxes)
    firsts = [np.unique(side, return_index=True)[1] for side in labels]
    box_low, box_high = np.hsplit(boxes[firsts[1]], 2)
    edges = _candidates(nodes[firsts[0]], box_low, box_high, tolerance)
    flows = _largest_flow(edges, np.bincount(labels[0]), np.bincount(labels[1]))
    return left[_beyond(labels[0], flows[0])], right[_beyond(labels[1], flows[1])]


def _to_ranks(ours: Array, theirs: Array, tolerance: Tolerance) -> tuple[Array, Array, Array, Array]:
    """Points; boxes as `low <= point < high`; and the group of each of our rows, then of each of theirs."""
    if ours.dtype.kind == "c":
        slack = np.tile(tolerance.atol + tolerance.rtol * np.nan_to_num(np.abs(theirs), posinf=0), 2)
        ours, theirs = (np.hstack([side.real, side.imag]) for side in (ours, theirs))
        least, most = theirs - slack, theirs + slack
    else:
        least, most = tolerance.bounds(theirs)
    points = np.empty(ours.shape, np.int32)
    low, high = np.empty((2, *theirs.shape), np.int32)
    groups = np.zeros(len(ours) + len(theirs), np.int64)
    for column in range(ours.shape[1]):
        levels, ranks = np.unique(ours[:, column], return_inverse=True)
        first, stop = _search(levels, least[:, column], most[:, column])
        points[:, column], low[:, column], high[:, column] = ranks, first, stop
        wide = stop - first > 1
        opened, closed = (np.bincount(ends[wide], minlength=len(levels) + 1) for ends in (first + 1, stop))
        cluster = np.cumsum(np.cumsum(opened - closed) == 0)  # rises at each rank not tied to the one below
        groups = _refine(groups, np.concatenate([cluster[ranks], np.where(stop > first, cluster[first], 0)]))
    return points, low, high, groups


def _search(levels: Array, least: Array, most: Array) -> tuple[Array, Array]:
    order = np.argsort(least)  # searching in order keeps to the cache
    first, stop = np.empty((2, len(order)), np.int64)
    first[order] = np.searchsorted(levels, least[order], "left")
    stop[order] = np.searchsorted(levels, most[order], "right")
    return first, stop


def _unsettled_groups(points: Array, low: Array, high: Array, ours: Array, theirs: Array) -> Array:
    """Marks the groups whose rows do not pair up when sorted by any one column."""
    size = int(max(ours.max(), theirs.max())) + 1
    uneven = np.bincount(ours, minlength=size) != np.bincount(theirs, minlength=size)
    pending = ~uneven
    for column in range(min(points.shape[1], _TREE_COLUMNS)):
        left, right = np.flatnonzero(pending[ours]), np.flatnonzero(pending[theirs])
        left = left[np.lexsort((points[left, column], ours[left]))]
        right = right[np.lexsort((low[right, column] + high[right, column], theirs[right]))]
        pending = np.zeros(size, bool)
        inside = ((low[right] <= points[left]) & (points[left] < high[right])).all(axis=1)
        pending[ours[left[~inside]]] = True
    return np.asarray(uneven | pending)


def _candidates(points: Array, low: Array, high: Array, tolerance: Tolerance) -> Array:
    """Every pair of a point and a box that holds it, as a row of points and a row of boxes."""
    found = [np.empty((2, 0), np.int32)]
    usable = np.flatnonzero((high > low).all(axis=1))
    low, high = low[usable], high[usable]
    for left, right in _neighbours(points, low, high, tolerance):
        for column in range(points.shape[1]):
            ranks = points[left, column]
            holds = (low[right, column] <= ranks) & (ranks < high[right, column])
            left, right = left[holds], right[holds]
        found.append(np.array([left, usable[right]], np.int32))
    return np.hstack(found)


def _neighbours(
    points: Array, low: Array, high: Array, tolerance: Tolerance
) -> Iterator[tuple[Array, Array]]:
    """Batches of pairs of a point and a box, among which is every box with every point that it holds."""
    from scipy.spatial import KDTree

    if not len(low):
        return
    # Search the most selective columns, scaled so that a typical box is a cube.
    unit = np.median(high - low, axis=0)
    columns = np.argsort(-np.ptp(points, axis=0) / unit)[:_TREE_COLUMNS]
    centres = ((low + high - 1) / 2 / unit)[:, columns]
    radii = ((high - low) / 2 / unit)[:, columns].max(axis=1)
    tree = KDTree((points / unit)[:, columns], balanced_tree=False)
    order = KDTree(centres, balanced_tree=False).indices  # searching neighbours in turn keeps to the cache
    centres, radii = centres[order], radii[order]

    # A sample first, so that a hopeless search is refused at once.
    for every in (len(low) // _SAMPLED_BOXES + 1, 1):
        sizes = tree.query_ball_point(centres[::every], radii[::every], p=np.inf, return_length=True)
        if sizes.mean() * len(low) > _MOST_CANDIDATES:
            raise ValueError(
                f"with {tolerance}, more than {_MOST_CANDIDATES:,} pairs of rows are near each other, "
                "too many to match: lower the tolerance, or add a column that tells the rows apart"
            )
    for boxes in np.array_split(np.arange(len(low)), min(sizes.sum() // _CANDIDATE_BATCH + 1, len(low))):
        near = tree.query_ball_point(centres[boxes], radii[boxes], p=np.inf, return_sorted=False)
        yield np.fromiter(itertools.chain.from_iterable(near), np.int32), order[boxes].repeat(sizes[boxes])


def _largest_flow(edges: Array, supply: Array, demand: Array) -> tuple[Array, Array]:
    """How many of each point's rows, and of each box's, a largest matching uses."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    source, sink = len(supply) + len(demand), len(supply) + len(demand) + 1
    points, boxes = np.split(np.arange(source), [len(supply)])
    tails = np.concatenate([np.full(len(supply), source), edges[0], boxes], dtype=np.int32)
    heads = np.concatenate([points, boxes[edges[1]], np.full(len(demand), sink)], dtype=np.int32)
    capacities = np.concatenate([supply, supply[edges[0]], demand], dtype=np.int32)
    graph = csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
    flow = maximum_flow(graph, source, sink).flow
    return flow[[source]].toarray()[0, points], -flow[[sink]].toarray()[0, boxes]


def _beyond(labels: Array, used: Array) -> Array:
    """Marks each label's rows after its first `used`."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    marks = np.empty(len(labels), bool)
    marks[order] = np.arange(len(labels)) - np.searchsorted(ordered, ordered) >= used[ordered]
    return marks
