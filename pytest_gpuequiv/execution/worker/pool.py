"""Keeps workers warm between runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...probe.build import Probe
from ..process.scratch import Scratch
from .messages import Start
from .parent import Worker


class Pool:
    """A session's idle workers, one for each environment.

    Each device, and each stand-in, keeps at most `size` that run functions, and the longest unused goes first.
    Those that hold fixtures stay until the pool is closed.
    """

    def __init__(self, scratch: Scratch, size: int, progress: Callable[[str], None]) -> None:
        self.problems: list[str] = []  # of workers that failed as they ended, after their last run
        self._scratch, self.size, self._progress = scratch, size, progress
        self._idle: dict[object, dict[object, Worker]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def lease(
        self, start: Start, env: dict[str, str], probe: Probe | None, *, isolate: bool = False
    ) -> Iterator[Worker]:
        """Lend a worker with this environment: a warm one if it is sound, and else a new one.

        With `isolate`, the worker is new, and is stopped afterwards.
        """
        key = frozenset(env.items()), probe
        with self._lock:
            idle = self._idle.setdefault(_group_of(start), {})
            worker = None if isolate else idle.pop(key, None)
            surplus = []
            while len(idle) >= max(self.size, 1) and not start.holds_fixtures:
                surplus.append(idle.pop(next(iter(idle))))
        if worker and worker.is_stale(start.path):
            surplus.append(worker)
            worker = None
        self._stop(surplus)
        worker = worker or Worker(start, env, probe, self._scratch, self._progress)
        try:
            yield worker
        finally:
            with self._lock:
                if worker.healthy and not (worker.retired or isolate):
                    idle.setdefault(key, worker)
                is_kept = idle.get(key) is worker
            if not is_kept:
                self._stop([worker])

    def close(self) -> None:
        workers = [worker for idle in self._idle.values() for worker in idle.values()]
        self._idle.clear()
        self._stop(workers)

    def _stop(self, workers: list[Worker]) -> None:
        for worker in workers:
            worker.ask_to_exit()  # all at once, so that they exit side by side
        for worker in workers:
            problem = worker.stop()
            if problem:
                self.problems.append(problem)


def _group_of(start: Start) -> object:
    """Workers of one group can take each other's place, if their environments are the same."""
    target = start.target
    if start.holds_fixtures:
        return start.runner, target.label
    return start.runner, target.arch, target.device.id, target.card
