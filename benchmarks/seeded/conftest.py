"""Keeps the traced workers from one fault to the next, since starting them would be most of the benchmark's time."""

import functools
from typing import Any

from pytest_gpuequiv.execution.executor import Executor

_with_own_workers = Executor.with_own_workers


@functools.cache
def _with_lasting_workers(executor: Executor) -> Executor:
    own = _with_own_workers(executor)
    own.pool.close = lambda: None  # the end of the session ends them
    return own


Executor.with_own_workers = lambda executor: _with_lasting_workers(executor)


def pytest_runtest_logreport(report: Any) -> None:
    """Show each result as it comes."""
    if report.failed:
        print(f"\n{report.longreprtext.partition(chr(10))[0]}\n{report.longreprtext[-2000:]}", flush=True)
