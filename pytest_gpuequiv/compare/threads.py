"""Spreads work over a few threads. NumPy and Arrow release the interpreter's lock while they compute."""

import os
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

MOST_THREADS = 4  # each has buffers of its own, and they share the lock between blocks

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(wanted: int, most: int = MOST_THREADS) -> int:
    """At least one, and no more than this process has cores."""
    if wanted <= 1:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(wanted, cores, most)


def map_on_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """Each item's result, in order. Overflow and NaN are data here, so NumPy does not warn of them."""
    quietly = np.errstate(all="ignore")(work)
    if threads <= 1:
        return list(map(quietly, items))
    from concurrent.futures import ThreadPoolExecutor  # a slow import

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(quietly, items))
