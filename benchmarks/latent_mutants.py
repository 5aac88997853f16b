"""Plants faults in source files for latent.py. As a pytest plugin, it runs each mutant's test with that mutant.

Many mutants share one process, since starting PyTorch takes far longer than a test.
"""

import ctypes
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pytest

PLAN = "LATENT_MUTANTS"  # the variable that lists the mutants to run, as JSON
PAUSE = "LATENT_PAUSE"  # seconds of silence that end a test; unset where tests run in other processes
UNCHANGED = "unchanged"

_VALUE = r"(?:[^,()\[\]\n]|\([^()\n]*\)|\[[^\]\n]*\])+"
_ONE_MORE = r"(?<=[\w\])]) < (?=[\w(])", " <= "
# What each kind of mutation looks for, and what it puts there. Every match is a mutant.
MUTATIONS = {
    ".cu": {
        "no barrier": (r"__syncthreads\(\);", ""),
        "no mask": (r"\b\w+( \+ \w+)? < \w+(?= &&| \?|\))", "true"),
        "one more": _ONE_MORE,
    },
    ".py": {
        "no barrier": (r"tl\.debug_barrier\(\)", "pass"),
        "no mask": (rf", mask={_VALUE}(, other={_VALUE})?", ""),
        "one more": _ONE_MORE,
        "no wait": (r"[\w.\[\]]+\.wait_(stream|event)\(.*\)", "pass"),
    },
}


@dataclass(frozen=True)
class Mutant:
    """One change to one file of a project."""

    name: str  # such as "mutant7"
    file: str
    test: str  # the id of the one test that runs it
    kind: str
    line: int
    copy: str  # the changed file; for CUDA C++, the library that was built from it


def changes_to(path: Path) -> Iterator[tuple[str, int, str]]:
    """The kind, the line and the changed text of each mutation that is not in a comment."""
    text = path.read_text()
    for kind, (pattern, replacement) in MUTATIONS[path.suffix].items():
        for match in re.finditer(pattern, text):
            before, after = text[: match.start()], text[match.end() :]
            if not re.search("#|//", before.rpartition("\n")[2]):
                yield kind, before.count("\n") + 1, before + replacement + after


def _planned() -> list[Mutant]:
    return [Mutant(*fields) for fields in json.loads(os.environ[PLAN])]


def pytest_generate_tests(metafunc):
    own = [mutant for mutant in _planned() if mutant.test.partition("[")[0] == metafunc.definition.nodeid]
    metafunc.parametrize("mutant", own, ids=[mutant.name for mutant in own], indirect=True)


def pytest_collection_modifyitems(items):
    def is_its_test(item):
        mutant = item.callspec.params["mutant"]
        test = re.sub(r"\[mutant\d+\]|mutant\d+-|-mutant\d+", "", item.nodeid)
        return isinstance(mutant, Mutant) and test == mutant.test

    items[:] = filter(is_its_test, items)


@pytest.fixture(autouse=True)
def mutant(request, monkeypatch):
    """Puts the changed code in the place of the original, for one test."""
    file, copy = request.param.file, request.param.copy
    if file.endswith(".cu"):
        monkeypatch.setenv("KERNELS", copy)
        yield
        return
    path = os.path.abspath(file)
    modules = [each for each in list(sys.modules.values()) if isinstance(each, ModuleType)]
    module = next(each for each in modules if vars(each).get("__file__") == path)
    original = dict(vars(module))
    exec(compile(Path(copy).read_text(), copy, "exec"), vars(module))
    yield
    vars(module).update(original)


def _say(word: str, test: str, why: str = "") -> None:
    """latent.py follows these lines, which a target's own pytest must not print too."""
    if "GPUEQUIV_EVENTS" not in os.environ:
        name = re.search(r"mutant\d+", test)[0]
        print(f"\n{word} {name} {' '.join(why.split())[:300]}", file=sys.__stdout__, flush=True)


def pytest_runtest_logstart(nodeid):
    _say("started", nodeid)


def pytest_runtest_logreport(report):
    if not report.passed:
        _say("failed" if report.failed else "skipped", report.nodeid, report.longreprtext)


def pytest_runtest_logfinish(nodeid):
    if PAUSE not in os.environ:
        return
    if ctypes.CDLL("libcuda.so.1").cuCtxSynchronize() >= 700:
        _say("failed", nodeid, "the GPU faulted")
        os._exit(1)  # after a fault, no later test could pass
    size = -1  # the sanitizer prints from another process, and its reports must come before the next test
    while size != os.fstat(1).st_size:
        size = os.fstat(1).st_size
        time.sleep(float(os.environ[PAUSE]))
