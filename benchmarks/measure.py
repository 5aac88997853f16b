"""Timing, peak memory and verdict lines, shared by the benchmarks."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence


def best_time(action: Callable[[], object], repeats: int = 5) -> float:
    """The shortest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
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


def whole_process(argv: Sequence[str]) -> tuple[float, int]:
    """Seconds and peak resident bytes of a command, which must succeed."""
    start = time.perf_counter()
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, argv)
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def target(claim: str, measured: str, met: bool) -> None:
    """Print one target beside what was measured."""
    print(f"{'met   ' if met else 'MISSED'}  {claim}: {measured}", flush=True)
