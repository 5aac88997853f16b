"""What the plugin costs when unused, for a warm call, and for a large result.

python benchmarks/overhead.py [ARCH]: `cpu` by default; with a GPU's arch it measures evidence too.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from measure import best_time, target, whole_process

TIMER = """
import sys, time, pytest
spent = time.perf_counter()
import pytest_gpuequiv.plugin as plugin
spent = time.perf_counter() - spent

def timed(hook):
    def wrapper(*args):
        global spent
        start = time.perf_counter()
        result = hook(*args)
        spent += time.perf_counter() - start
        return result
    return wrapper

class Timer:
    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config):
        timed(early_config.pluginmanager.register)(plugin)
    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self, session):
        timed(plugin._given_options)(session.config)
        timed(plugin._has_config_file)(session.config)
        yield

pytest.main(["-q", "-p", "no:cacheprovider"], [Timer()])
print("spent", spent, "numpy" in sys.modules)
"""


def unused() -> None:
    """Times the plugin's own import and hooks: the difference of two whole runs is lost in their noise."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_plain.py").write_text("def test_it(): assert True")
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        outputs = [
            subprocess.check_output([sys.executable, "-c", TIMER], cwd=folder, env=env, text=True)
            for _ in range(7)
        ]
    found = [re.search(r"spent (\S+) (\w+)", output) for output in outputs]
    seconds = min(float(match[1]) for match in found)
    lean = all(match[2] == "False" for match in found)
    target("unused, it adds under 20 ms and no NumPy", f"{seconds * 1e3:.1f} ms", seconds < 0.02 and lean)


def warm_call(gpuequiv, function, *args) -> float:
    """Seconds for each target, as the mean of 200 calls."""

    def calls():
        for _ in range(200):
            dict(gpuequiv.run(function, *args))

    dict(gpuequiv.run(function, *args))
    return best_time(calls) / 200 / len(gpuequiv.targets)


def test_warm_call(gpuequiv):
    seconds = warm_call(gpuequiv.using(evidence="off", name="warm"), np.negative, np.ones(64))
    print()
    target("a warm call takes under 2 ms", f"{seconds * 1e3:.2f} ms", seconds < 0.002)
    for module, factor in (("numpy", 100), ("torch", 1000)):
        if importlib.util.find_spec(module):
            fresh = min(whole_process([sys.executable, "-c", f"import {module}"])[0] for _ in range(3))
            claim = f"{factor} times less than a fresh process with {module}"
            target(claim, f"{fresh:.2f} s, {fresh / seconds:.0f} times", fresh / seconds >= factor)


def test_large_result(gpuequiv):
    def result():
        if not hasattr(sys, "benchmark_result"):  # made once, so that only its return is timed
            sys.benchmark_result = np.ones(1 << 30, np.uint8)
        return sys.benchmark_result

    one = gpuequiv.using(modes="native", evidence="off")
    here = np.ones(1 << 30, np.uint8)
    copy = best_time(here.copy)
    dict(one.run(result))
    back = best_time(lambda: dict(one.run(result)))
    print()
    target(
        "1 GiB comes back in under 4 copies' time", f"{back:.2f} s, {back / copy:.1f} times", back < 4 * copy
    )
    tracemalloc.start()
    dict(one.run(result))
    peak = tracemalloc.get_traced_memory()[1] / 2**30
    tracemalloc.stop()
    target("with one copy of it in pytest's process", f"{peak:.2f} GiB", peak < 1.05)


def launch_one_kernel():
    import torch

    return torch.ones(64, device="cuda")


def test_evidence(gpuequiv):
    if any(target.arch != "cpu" for target in gpuequiv.targets):
        off, on = (
            warm_call(gpuequiv.using(modes="native", evidence=level), launch_one_kernel)
            for level in ("off", "check")
        )
        print()
        target(
            "evidence adds under 1 ms to a call that launches",
            f"{off * 1e3:.2f} to {on * 1e3:.2f} ms",
            on - off < 0.001,
        )


if __name__ == "__main__":
    import pytest

    unused()
    arch = sys.argv[1] if len(sys.argv) > 1 else "cpu"
    flags = ["-qs", "--no-summary", "-o", "pythonpath=benchmarks", f"--gpuequiv-archs={arch}"]
    sys.exit(pytest.main([__file__, *flags]))
