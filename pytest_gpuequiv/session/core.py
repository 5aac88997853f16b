"""A session: its devices and recordings, and the results of one call on all of them."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..config.file import Config
from ..config.settings import CallOptions, Settings, in_scope
from ..execution.executor import Executor, Job, Policy
from ..execution.modes import mode_named, required
from ..execution.process.scratch import keep
from ..formats.tree import leaves
from ..hardware.archs import CPU, arch_order, cuda_arch
from ..hardware.driver import DriverError
from ..hardware.platforms import CUDA
from ..hardware.query import ask_cuda
from ..judging.outputs import agree_by_default
from ..known.accepting import KnownFailures
from ..locating.locator import Locator
from ..model.devices import Device
from ..model.observations import Observations
from ..model.results import CallResults, Run, TargetRuns
from ..model.states import RunStatus
from ..model.targets import Target
from ..recording import provenance
from ..recording.reader import RecordedTest, Recording, open_recordings
from ..recording.schema import DeviceEntry, SessionEntry
from ..recording.writer import Writer
from . import replay
from .plan import make_plan
from .replay import RecordedDevice


class Session:
    """Joins execution and recording for one pytest process, or for one `gpuequiv` command.

    Making one finds the devices and opens the recordings, and raises ValueError if the settings cannot be
    met. `prefix` starts the flags that its messages name. Close it to end its workers.
    """

    def __init__(
        self, settings: Settings, config: Config, root: Path, *, prefix: str, progress: Callable[[str], None]
    ) -> None:
        self.settings, self.config, self.root, self.prefix = settings, config, root, prefix
        self.writer: Writer | None = None
        self.problems: list[str] = []  # failures of no one test, found while the tests ran
        self._progress = progress
        self.known: KnownFailures | None = None
        if settings.known:
            self.known = KnownFailures(settings.known, accepts=settings.accept, prefix=prefix)
        self.locator = Locator(settings.locate, settings.repro, root)
        recorded = open_recordings(settings.replay)
        golden = open_recordings([settings.golden] if settings.golden else [])
        replayed = [device.arch for recording in recorded for device in recording.devices()]
        self.plan = make_plan(settings, config, replayed, prefix)
        self.recorded = replay.recorded_devices(
            recorded, golden, {device.arch for device in self.plan.devices}
        )
        self.notes = replay.flaws(recorded + golden, self.recorded) + replay.remarks(recorded + golden)
        self._check_commits(recorded)
        self._check_settings(recorded + golden)

    def _check_commits(self, recordings: Sequence[Recording]) -> None:
        for recording in recordings:
            here = provenance.commit_of(self.root)
            if not (here and recording.commit):
                self.notes.append(
                    f"it is not known that {recording.store.root} was recorded from this commit."
                )
            for commit in (here, *(other.commit for other in recordings)):
                if commit and recording.commit and commit != recording.commit:
                    raise ValueError(
                        f"the recording {recording.store.root} is from commit {recording.commit[:12]}, not "
                        f"{commit[:12]}. Record it again, or take it as the baseline across the change with "
                        f"{self.prefix}golden."
                    )

    def _check_settings(self, recordings: Sequence[Recording]) -> None:
        settings, machine, prefix = self.settings, self.plan.machine.describe(), self.prefix
        if settings.record and not self.plan.devices:
            raise ValueError(f"{prefix}record: there is nothing to record: {machine}")
        if settings.record and settings.record.resolve() in [
            item.store.root.resolve() for item in recordings
        ]:
            raise ValueError(
                f"{prefix}record: {settings.record} is being read too; record into another folder"
            )
        if settings.golden and not (self.plan.devices or settings.replay):
            raise ValueError(
                f"{prefix}golden: there is nothing to compare with it: {machine}. Try {prefix}archs=cpu"
            )
        archs = {device.arch for device in self.plan.devices} | {device.id.arch for device in self.recorded}
        if settings.baseline and settings.baseline.arch not in archs:
            listed = ", ".join(sorted(archs, key=arch_order)) or machine
            raise ValueError(f"{prefix}baseline: {settings.baseline} is not among the archs: {listed}")

    def header(self) -> list[str]:
        lines = [str(device) for device in self.plan.devices]
        lines += [f"standing in for {card.title} ({card.arch})" for card in self.settings.stand_ins]
        lines += [f"{d.id.device} ({d.id.arch}), {d.id.source} in {d.names}" for d in self.recorded]
        lines += [f"{arch} is missing" for arch in self.plan.missing]
        lines = [*lines, *self.plan.machine.faults] if lines else [self.plan.machine.describe()]
        if self.config.path:
            lines.append(f"settings from {self.config.path}")
        return [f"gpuequiv: {line}" for line in lines]

    @functools.cached_property
    def executor(self) -> Executor:
        return Executor(self.config.max_workers, self._progress)

    @functools.cached_property
    def _provenance(self) -> dict[Device, dict[str, str]]:
        """Each device's. What costs a child process is found only if it will be written somewhere."""
        settings, software, sm_counts = self.settings, {}, {}
        if settings.record or settings.json or settings.html or settings.markdown:
            software = provenance.software(self.root)
            if any(device.is_cuda for device in self.plan.devices):
                with suppress(DriverError):
                    sm_counts = {uuid: str(found.sm_count) for uuid, found in ask_cuda().items()}
        found = {}
        for device in self.plan.devices:
            arch = cuda_arch(device.arch)
            facts = {"capability": arch and arch.capability, "SM count": sm_counts.get(device.uuid)}
            facts |= {"driver": device.driver, "driver CUDA": device.cuda}
            found[device] = {name: str(fact) for name, fact in facts.items() if fact} | software
        return found

    def start_recording(self, run_id: str = "") -> None:
        """`run_id` is shared by the processes of one xdist run."""
        if not self.settings.record:
            return
        devices = [
            DeviceEntry(device.arch, device.name, suffix, self._provenance[device])
            for device, suffix in self.plan.devices.items()
        ]
        commit = provenance.commit_of(self.root)
        entry = SessionEntry(time.time(), commit, self.settings.shard, run_id, devices, tests={})
        entry.limits, entry.outputs = self.config.limits, self.config.outputs
        self.writer = Writer(self.settings.record, entry)

    def targets(self, options: CallOptions) -> list[Target]:
        return self.plan.targets(options, self.settings, self.config)[0]

    def policy(self, options: CallOptions) -> Policy:
        poisons = self.settings.poison if options.poison is None else options.poison
        return Policy(
            options.repeats,
            options.timeout or self.settings.timeout,
            options.evidence or self.settings.evidence,
            modes_named=bool(required(options.modes or self.settings.modes)),
            instruments=("poison",) if poisons else (),
            interpreter_seconds=self.settings.interpret,
            recording=self.settings.record is not None,
            agree=agree_by_default,
        )

    def run_live(self, make_job: Callable[[], Job], options: CallOptions) -> list[TargetRuns]:
        """`make_job` is called only if there is a live target."""
        targets, absent = self.plan.targets(options, self.settings, self.config)
        if not targets:
            return absent
        results = []
        for target, runs in self.executor.run(make_job(), targets, self.policy(options)):
            result, run = TargetRuns(target.id, tuple(runs), self._provenance[target.device]), runs[-1]
            if run.status == RunStatus.ERROR and run.folder:
                result = result.ending(reason=f"{run.reason} Its folder is kept: {keep(run.folder)}")
            elif result.ok and run.log and not run.folder:
                print(
                    f"[{target.label}] {run.log}", end=""
                )  # what the function printed, for pytest to capture
            results.append(result)
        return _refusing_shared_files(results) + absent

    def run_recorded(
        self,
        tests: Mapping[RecordedDevice, RecordedTest | None],
        index: int,
        fingerprint: Mapping[str, str],
        options: CallOptions,
    ) -> list[TargetRuns]:
        """What the recordings hold of a call, held to the same requirements as live runs."""
        results = []
        for device, test in tests.items():
            if in_scope(device.id.arch, options.scope):
                found = device.results(test, index, fingerprint, frameworks=True)
                if found[0].target.mode and not device.id.is_golden:
                    found = self._held_to_settings(device, found, options)
                results += found
        return results

    def _held_to_settings(
        self, device: RecordedDevice, found: list[TargetRuns], options: CallOptions
    ) -> list[TargetRuns]:
        arch, named = device.id.arch, []
        if cuda_arch(arch):
            card = Device(arch, device.id.device, platform=CUDA)
            wanted = required(options.modes or self.settings.modes)
            named = [mode for mode in wanted if mode_named(mode).applies_to(card)]
        strict = self.policy(options).evidence == "strict" and arch != CPU
        results = []
        for result in found:
            run, mode = result.last, result.target.mode
            excused = run.skipped or mode_named(mode).refusal(arch, builds=True)
            if mode in named and run.status == RunStatus.UNAVAILABLE and not excused:
                result = result.ending(status=RunStatus.ERROR)
            elif strict and result.ok and not (run.evidence and run.evidence.activity == "launched"):
                result = result.ending(
                    status=RunStatus.ERROR, reason="strict evidence: the recording shows no kernel launch."
                )
            results.append(result)
        lacking = Run(
            RunStatus.ERROR,
            reason=f"this mode was asked for, and the recording {device.names} does not hold it.",
        )
        for mode in named:
            if mode not in [result.target.mode for result in found]:
                results.append(TargetRuns(replace(device.id, mode=mode), (lacking,), device.provenance))
        return results

    def unmet(self, results: CallResults) -> list[str]:
        """Each required arch, and the golden recording, needs one good run of every call."""
        problems = []
        for device, runs in results.absent_devices().items():
            if not device.is_golden and device.arch not in self.settings.archs:
                continue
            if all(run.status == RunStatus.UNAVAILABLE for run in runs):
                hint = "If the test is not meant for it, narrow the test with archs= or min_arch=."
                problems.append(f"{device.label} is required, and no mode ran: {runs[0].reason} {hint}")
            elif not self.settings.allow_missing:
                what = f"the golden {device.arch}" if device.is_golden else device.label
                problems.append(f"{what} is missing: {runs[0].reason}")
        return problems

    def end_workers(self) -> list[str]:
        """Stop the idle workers. Returns what went wrong in any that has ended."""
        if "executor" not in vars(self):
            return []
        self.executor.pool.close()
        self.locator.close()
        return self.executor.pool.problems

    def close(self) -> None:
        if "executor" in vars(self):
            self.locator.close()
            self.executor.close()
            del self.executor


def _refusing_shared_files(results: list[TargetRuns]) -> list[TargetRuns]:
    """A file that several runs of a function return holds only what the last one wrote."""
    seen: set[Path] = set()
    checked = []
    for result in results:
        for run in result.runs:
            # A command's files are private to its run already, and a wrapped test returns none.
            if run.folder or isinstance(run.output, Observations):
                continue
            files = {
                leaf.resolve() for _, leaf in leaves(run.output) if isinstance(leaf, Path) and leaf.is_file()
            }
            if files & seen:
                reason = (
                    f"it returned {min(files & seen)}, as another run did, so each overwrote the last. "
                    "Write into a new folder from tempfile.mkdtemp(), or return what the file holds."
                )
                result = result.ending(status=RunStatus.ERROR, reason=reason)
            seen |= files
        checked.append(result)
    return checked


def in_baseline_order(results: Sequence[TargetRuns]) -> tuple[TargetRuns, ...]:
    """Golden, then `cpu`, then archs by number; live before recorded; modes as they ran. Stand-ins come last."""

    def place(result: TargetRuns) -> tuple[object, ...]:
        target = result.target
        return (
            bool(target.stand_in),
            not target.is_golden,
            arch_order(target.arch),
            target.source == "recorded",
        )

    return tuple(sorted(results, key=place))
