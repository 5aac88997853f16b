"""How a run, a test and a cell of the report can end. Each member is also the word that files hold."""

import re
from enum import StrEnum

# The words in which Python, C++, CUDA and the frameworks say that an allocation failed.
OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|MemoryError|RESOURCE_EXHAUSTED|ALLOC_FAILED|MemoryAllocation|bad_alloc"
    r"|can(not|.?t) allocate",
    re.I,
)
SUBTEST_SKIPPED = "a subtest was skipped"  # in the reason of a run that passed. Recordings hold these words.


class RunStatus(StrEnum):
    """How one run on one target ended."""

    OK = "ok"
    ERROR = "error"
    BUILD_FAILED = "build failed"
    UNAVAILABLE = "unavailable"  # the target cannot run it, and that is no fault
    MISSING = "missing"  # the device, or its recording, is not there
    COMPILES = "compiles"  # on a stand-in whose GPU could not run the card's code


class Outcome(StrEnum):
    """How a test ended, in the order that views list them."""

    FAILED = "failed"
    PASSED = "passed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"  # recordings keep it, and reports show it as skipped


class CellVerdict(StrEnum):
    """What became of one call on one target, worst first.

    `TIMED_OUT`, `FAILED`, `BUILT` and `WAIVED` occur only in sample suites, and `PASSED` in wrapped ones too.
    """

    ERROR = "error"
    BUILD_FAILED = "build failed"
    TIMED_OUT = "timed out"
    FAILED = "failed"
    DIFFERS = "differs"
    MISSING = "missing"
    UNCHECKED = "unchecked"
    UNTRIED = "untried"
    COMPILES = "compiles"
    CLOSE = "close"
    IDENTICAL = "identical"
    PASSED = "passed"
    BUILT = "built"
    WAIVED = "waived"
    UNAVAILABLE = "unavailable"
