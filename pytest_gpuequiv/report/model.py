"""The results of a session as plain data. Every view is drawn from this."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from ..compare.result import Comparison

# Worst first. `passed`, `failed`, `waived`, `built` and `timed out` occur only in sample suites.
VERDICTS = (
    "error",
    "build failed",
    "timed out",
    "failed",
    "differs",
    "missing",
    "unchecked",
    "close",
    "identical",
    "passed",
    "built",
    "waived",
    "unavailable",
)
FAILING = frozenset({"error", "build failed", "timed out", "failed", "differs"})


def worst(verdicts: Iterable[str]) -> str:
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


@dataclass
class Judgement:
    """One check of one target's output."""

    against: str  # a target's label, "expected", "its input" or "its first run"
    comparison: Comparison
    repeat: int = 0


@dataclass
class Cell:
    """What became of one call on one target."""

    target: str
    verdict: str
    reason: str = ""  # why it did not run or was not checked; or a remark on a difference
    log: str = ""  # the traceback and the end of the program's output
    evidence: dict[str, Any] = field(default_factory=dict)  # "summary" is one line; the rest is detail
    judgements: list[Judgement] = field(default_factory=list)
    same_bits_as: list[str] = field(default_factory=list)  # targets known to have given identical output
    seconds: float = 0.0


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
    outcome: str  # "passed", "failed" or "skipped"
    message: str = ""  # why it was skipped, or failed with no failing cell
    calls: list[Call] = field(default_factory=list)

    def verdicts(self) -> dict[str, str]:
        """The worst verdict of each target over all calls."""
        found: dict[str, str] = {}
        for call in self.calls:
            for cell in call.cells:
                found[cell.target] = worst((cell.verdict, found.get(cell.target, cell.verdict)))
        return found

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Case":
        def judgement(item: Mapping[str, Any]) -> Judgement:
            return Judgement(item["against"], Comparison.from_dict(item["comparison"]), item["repeat"])

        def cell(item: Mapping[str, Any]) -> Cell:
            return Cell(**{**item, "judgements": [*map(judgement, item["judgements"])]})

        calls = [Call(call["name"], call["baseline"], [*map(cell, call["cells"])]) for call in data["calls"]]
        return cls(data["id"], data["outcome"], data["message"], calls)


@dataclass
class Rate:
    """A headline share, such as the samples that compiled for one target."""

    name: str
    target: str
    count: int
    total: int


@dataclass
class Report:
    targets: list[TargetInfo] = field(default_factory=list)
    tests: list[Case] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # failures of the whole session
    notes: list[str] = field(default_factory=list)
    rates: list[Rate] = field(default_factory=list)
    title: str = "gpuequiv"

    @property
    def passed(self) -> bool:
        return not self.problems and all(test.outcome != "failed" for test in self.tests)

    @property
    def outcome(self) -> str:
        """A report in which nothing failed and nothing passed must not look like a pass."""
        if not self.passed:
            return "failed"
        return "passed" if any(test.outcome == "passed" for test in self.tests) else "skipped"
