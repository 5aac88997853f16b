"""The results of a session as plain data. Every view is drawn from this.

A `Report` is a grid. Each row is a `Case`, which holds the `Call`s that one test made. Each call has a `Cell`
for each target, and each cell has a `Judgement` for each check that was applied to that target's output.
"""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..compare.result import Comparison
from ..model.kernels import KernelSource
from ..model.states import CellVerdict, Outcome

VERDICTS = tuple(CellVerdict)  # worst first
FAILING = frozenset(VERDICTS[: VERDICTS.index(CellVerdict.DIFFERS) + 1])
OUTCOMES = (Outcome.FAILED, Outcome.PASSED, Outcome.SKIPPED)  # those that a report holds
GAIN = 0.05  # the error that the audit tries on each tolerance


def worst(verdicts: Iterable[CellVerdict]) -> CellVerdict:
    return min(verdicts, key=VERDICTS.index)


@dataclass
class TargetInfo:
    """One column of the grid."""

    label: str
    arch: str
    mode: str
    device: str = ""  # "NVIDIA H200"
    source: str = "live"  # or "recorded", or "golden"
    provenance: dict[str, str] = field(default_factory=dict)  # driver, SM count, library versions, commit...
    stand_in: str = field(default="", metadata={"optional": True})  # the arch that it stands in for


@dataclass
class Judgement:
    """One check of one target's output."""

    against: str  # a target's label, "expected", "its input" or "its first run"
    comparison: Comparison
    repeat: int = 0


class Symptom(enum.StrEnum):
    """What the traced rerun of a failure showed. The first four blame a launch, and the others blame none."""

    DIFFERS = "differs"  # its inputs agree with the baseline's, and an output does not
    NAN = "nan"  # its inputs hold no NaN and an output does, or it leaves part of one unwritten
    FAULT = "fault"  # it was running when the GPU faulted, or the process crashed
    HANG = "hang"  # it was running when time ran out
    ROUNDING = "rounding"  # launches differ, but none by more than rounding
    HIDDEN = "hidden"  # the failure did not happen again
    UNKNOWN = "unknown"  # the summary says why nothing was found


@dataclass
class Located:
    """Where one target's failure starts: a kernel launch, or a call of one of PyTorch's operators."""

    symptom: Symptom
    summary: str  # whole sentences, which name the launch but not the target
    kernel: str = ""  # "row_sum" or "aten.mm"; empty unless a launch is blamed
    file: str = ""  # with `line`, where the kernel is defined; where it was launched if that is not known
    line: int = 0
    number: int = 0  # of the launch, from 1
    launches: int = 0  # in the whole run
    output: str = ""  # the name of the argument or result that is wrong
    against: str = ""  # the label of the target that it was compared with
    comparison: Comparison | None = None  # of that output
    differences: list[str] = field(default_factory=list)  # sentences on its grid, config, arguments or branch
    stretch: list[str] = field(default_factory=list)  # if several launches cannot be told apart, each of them
    repro: str = ""  # the path of a script that replays it
    repro_command: str = ""  # the command that runs that script, and was seen to show the fault


@dataclass
class Cell:
    """What became of one call on one target."""

    target: str
    verdict: CellVerdict
    reason: str = ""  # why it did not run, or what was not checked; or a remark on a difference
    log: str = ""  # the traceback and the end of the program's output
    evidence: dict[str, Any] = field(default_factory=dict)  # "summary" is one line; the rest is detail
    judgements: list[Judgement] = field(default_factory=list)
    same_bits_as: list[str] = field(default_factory=list)  # targets known to have given identical output
    seconds: float = 0.0
    located: Located | None = field(default=None, metadata={"optional": True})
    rerun: str = field(default="", metadata={"optional": True})  # a command that reruns the failure alone
    expected: bool = field(
        default=False, metadata={"optional": True}
    )  # it fails, as is known or marked xfail


@dataclass
class Call:
    """One `run` or `run_command` on every target."""

    name: str
    baseline: str | None = None  # None when no check used one
    cells: list[Cell] = field(default_factory=list)


@dataclass
class Case:
    """One row of the grid: a test, a sample, or a pair of files."""

    id: str
    outcome: Outcome
    message: str = ""  # why it was skipped, or failed with no failing cell
    calls: list[Call] = field(default_factory=list)

    def verdicts(self) -> dict[str, CellVerdict]:
        """The worst verdict of each target over all calls."""
        found: dict[str, CellVerdict] = {}
        for call in self.calls:
            for cell in call.cells:
                found[cell.target] = worst((cell.verdict, found.get(cell.target, cell.verdict)))
        return found


@dataclass
class Rate:
    """A headline share, such as the samples that compiled for one target."""

    name: str
    target: str
    count: int
    total: int


@dataclass
class Rating:
    """The audit of one line of a suite, at one dtype and tolerance. The counts are of its comparisons."""

    site: str  # "tests/test_softmax.py:41"
    code: str
    dtype: str
    rtol: float | None  # None, with `atol`, for a helper whose tolerance is not of this form
    atol: float | None
    tighter_rtol: float = (
        0.0  # with `tighter_atol`, a limit that every error seen would meet with room to spare
    )
    tighter_atol: float = 0.0
    comparisons: int = 0
    nothing_finite: int = 0
    zeros_pass: int = 0
    gain_passes: int = 0  # an answer that is too large by `GAIN`


@dataclass
class Report:
    """All that one pytest session or one `gpuequiv` command found.

    The front end builds it once the tests have ended, and hands it to the views, which only read it. It holds
    no output of any run, so it is cheap to keep, and `files.from_json` gives it back from a saved file.
    """

    targets: list[TargetInfo] = field(default_factory=list)
    tests: list[Case] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # failures of the whole session
    notes: list[str] = field(default_factory=list)
    rates: list[Rate] = field(default_factory=list)
    title: str = "gpuequiv"
    audit: list[Rating] = field(default_factory=list, metadata={"optional": True})  # worst first
    # The Triton kernels that were imported, and that no test launched on any target.
    unlaunched: list[KernelSource] = field(default_factory=list, metadata={"optional": True})

    @property
    def passed(self) -> bool:
        return not self.problems and all(test.outcome != Outcome.FAILED for test in self.tests)

    @property
    def outcome(self) -> Outcome:
        """A report in which nothing failed and nothing passed must not look like a pass."""
        if not self.passed:
            return Outcome.FAILED
        if any(test.outcome == Outcome.PASSED for test in self.tests):
            return Outcome.PASSED
        return Outcome.SKIPPED
