"""What running something gives: one run, a target's runs, and a whole call's."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .events import Event, Note
from .evidence import AutotuneConfig, E, Evidence
from .failures import FailedStatement
from .observations import Observations
from .states import RunStatus
from .targets import TargetId, Variation


@dataclass(frozen=True)
class CommandResult:
    """One run of a command: what `run_command` gives for each target. Its files last until the test ends.

    Attributes:
        files: each output's path, by name. A glob that matched several files gives `name/file` for each.
        metrics: the numbers taken from the log, by name. A series is a list.
        log_path: the file that holds standard output and error together.
        returncode: the exit code.
        metric_steps: one unit of the last digit that each metric was printed with.
        file_names: in a recording, which stores files under their digests, what each was called.
    """

    files: dict[str, Path]
    metrics: dict[str, Any]
    log_path: Path
    returncode: int
    metric_steps: dict[str, Any] = field(default_factory=dict)
    file_names: dict[str, str] = field(default_factory=dict)

    @property
    def log(self) -> str:
        """Standard output and error, read whole when asked for."""
        return self.log_path.read_text(errors="replace")


@dataclass(frozen=True)
class Run:
    """One attempt on one target. `reason` and `log` explain any status but OK."""

    status: RunStatus
    output: Any = None
    reason: str = ""
    log: str = ""
    evidence: Evidence | None = None
    seconds: float = 0.0
    skipped: bool = False  # by the user's own `pytest.skip`
    timed_out: bool = False
    drew_gpu_random: bool = False
    libraries: dict[str, str] = field(default_factory=dict)  # their versions
    shared_fixtures: tuple[str, ...] = ()  # those above function scope that a wrapped test set up
    statements: tuple[FailedStatement, ...] = ()  # those that failed a wrapped test
    folder: Path | None = None  # a command's scratch folder
    variation: Variation = field(default_factory=dict, compare=False)  # only a live run has it

    @property
    def failed(self) -> bool:
        return self.status in (RunStatus.ERROR, RunStatus.BUILD_FAILED)

    def with_events(self, *events: Event) -> "Run":
        """The same, with what a rerun has shown of it."""
        evidence = self.evidence or Evidence()
        return replace(self, evidence=replace(evidence, events=(*evidence.events, *events)))

    def with_remarks(self, *remarks: str) -> "Run":
        """The same, with these sentences after its reason."""
        return replace(self, reason=" ".join(dict.fromkeys(filter(None, [self.reason, *remarks]))))

    def events_of(self, kind: type[E]) -> list[E]:
        return self.evidence.events_of(kind) if self.evidence else []

    def notes_of(self, *kinds: str) -> list[Note]:
        return self.evidence.notes_of(*kinds) if self.evidence else []

    @property
    def configs(self) -> tuple[AutotuneConfig, ...]:
        """The autotune configs that it launched, if it is part of a sweep."""
        return self.evidence.configs if self.evidence else ()


@dataclass(frozen=True)
class TargetRuns:
    """Every repeat of one call on one target. They stop at the first that is not ok."""

    target: TargetId
    runs: tuple[Run, ...]
    provenance: dict[str, str] = field(default_factory=dict)
    # For `noise="rounding"`: from a `precision=` to the outputs of reruns; to None if a recording lacks them.
    rounding: Callable[[str], list[Any] | None] | None = field(default=None, compare=False)

    @classmethod
    def missing(cls, device: TargetId, reason: str) -> "TargetRuns":
        """Takes the place of a device that gave no run."""
        return cls(device, (Run(RunStatus.MISSING, reason=reason),))

    @property
    def last(self) -> Run:
        return self.runs[-1]

    @property
    def ok(self) -> bool:
        return self.last.status == RunStatus.OK

    @property
    def outputs(self) -> dict[int, Any]:
        """What can be judged, by the index of its run. A wrapped test that fails keeps what it had compared."""
        outputs = {}
        for index, run in enumerate(self.runs):
            if run.status == RunStatus.OK:
                outputs[index] = run.output
            elif run.failed and isinstance(run.output, Observations):
                outputs[index] = replace(run.output, is_cut_short=True)
        return outputs

    def ending(self, **changes: Any) -> "TargetRuns":
        """The same, with these changes to the last run."""
        return replace(self, runs=(*self.runs[:-1], replace(self.last, **changes)))


@dataclass(frozen=True)
class CallResults:
    """What one call gave on every target, the likeliest baseline first.

    All judging starts from one of these, whether its runs were made just now or read from recordings.
    """

    name: str
    targets: tuple[TargetRuns, ...]
    wrapped: bool = False  # the call is a whole test, and each output is its `Observations`

    @property
    def ran(self) -> list[TargetRuns]:
        """The targets that have outputs."""
        return [result for result in self.targets if result.ok]

    @property
    def stopped(self) -> list[TargetRuns]:
        """The targets that failed, and had outputs before that."""
        return [result for result in self.targets if result.last.failed and result.outputs]

    def idle_devices(self) -> dict[TargetId, list[Run]]:
        """The devices on which every mode was missing or unavailable, each with those modes' runs.

        A stand-in is no run of its GPU, nor of the card that it poses as.
        """
        devices: dict[TargetId, list[Run]] = {}
        for result in self.targets:
            if result.target.counts_for_arch:
                devices.setdefault(replace(result.target, mode="", stand_in=""), []).append(result.last)
        idle = (RunStatus.MISSING, RunStatus.UNAVAILABLE)
        return {device: runs for device, runs in devices.items() if all(run.status in idle for run in runs)}

    def absent_devices(self) -> dict[TargetId, list[Run]]:
        """The idle devices that should have run the call. A wrapped test is free to skip on a device."""
        idle = self.idle_devices()
        if not self.wrapped:
            return idle
        return {device: runs for device, runs in idle.items() if runs[0].status == RunStatus.MISSING}

    def without_outputs(self) -> "CallResults":
        """A copy that is cheap to keep."""
        targets = []
        for result in self.targets:
            runs = tuple(replace(run, output=None) for run in result.runs)
            targets.append(replace(result, runs=runs, rounding=None))
        return replace(self, targets=tuple(targets))
