"""Timing, peak memory and verdict lines, shared by the benchmarks."""

import os
import resource
import subprocess
import time
from collections.abc import Callable, Sequence

Clock = Callable[[], float]


def processor_time() -> float:
    """The seconds that this process and its finished children have computed for, which other work changes little."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def use_one_core() -> None:
    """Call this before any library counts its threads. Children inherit it."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def best_time(action: Callable[[], object], repeats: int = 5, clock: Clock = time.perf_counter) -> float:
    """The shortest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = clock()
        action()
        times.append(clock() - start)
    return min(times)


def _status_bytes(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def extra_memory(action: Callable[[], object]) -> int:
    """How far `action` raises this process's resident memory, in bytes."""
    with open("/proc/self/clear_refs", "w") as reset:
        reset.write("5")
    before = _status_bytes("VmRSS")
    action()
    return _status_bytes("VmHWM") - before


def whole_process(argv: Sequence[str], clock: Clock = time.perf_counter) -> tuple[float, int]:
    """Seconds and peak resident bytes of a command, which must succeed."""
    start = clock()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, argv)
    return clock() - start, usage.ru_maxrss * 1024


def target(claim: str, measured: str, met: bool) -> None:
    """Print one target beside what was measured."""
    print(f"{'met   ' if met else 'MISSED'}  {claim}: {measured}", flush=True)
