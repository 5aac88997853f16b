"""Recorded devices as targets: which there are, what each is labelled, and what it gave for a call."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..hardware.archs import CPU, arch_order
from ..model.results import Run, TargetRuns
from ..model.states import RunStatus
from ..model.targets import TargetId
from ..recording.reader import RecordedTest, Recording
from .plan import model_name


@dataclass(eq=False)
class RecordedDevice:
    """One device of the recordings that a session reads.

    Recordings of one model that share no test are shards, and make one of these.
    """

    id: TargetId  # as this session labels it, which may differ from how it was recorded
    recorded_as: TargetId
    provenance: dict[str, str]
    recordings: list[Recording] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)  # of its tests

    @property
    def names(self) -> str:
        return ", ".join(str(recording.store.root) for recording in self.recordings)

    def test(self, key: str) -> RecordedTest | None:
        return next(
            filter(None, (recording.test(key, self.recorded_as) for recording in self.recordings)), None
        )

    def absent_shards(self) -> list[str]:
        shards = {shard for recording in self.recordings for shard in recording.shards(self.recorded_as)}
        if "" in shards:
            return []
        gaps = []
        for count in filter(str.isdecimal, {shard.partition("/")[2] for shard in shards}):
            gaps.append([f"{i}/{count}" for i in range(1, int(count) + 1) if f"{i}/{count}" not in shards])
        return min(gaps, key=len, default=[])

    def results(
        self, test: RecordedTest | None, index: int, fingerprint: Mapping[str, str], *, frameworks: bool
    ) -> list[TargetRuns]:
        """Each mode's runs of a test's `index`th call, whose inputs must have had this fingerprint."""
        if test is None or not test.modes(index):
            return [TargetRuns.missing(self.id, self._why_absent(test, index))]
        recorded = test.entry.calls[index].fingerprint
        changed = sorted(
            name for name in {*recorded, *fingerprint} if recorded.get(name) != fingerprint.get(name)
        )

        def rounding(precision: str) -> Any:
            return test.decode(test.entry.calls[index].rounding(test.device, precision))

        results = []
        for target, encoded in test.modes(index).items():
            runs = (_inputs_differ(changed),) if changed else test.runs(index, encoded, frameworks=frameworks)
            target = replace(self.id, mode=target.mode, stand_in=target.stand_in)
            results.append(TargetRuns(target, runs, self.provenance, rounding))
        if self.id.arch != CPU and all(result.target.stand_in for result in results):
            results.append(TargetRuns.missing(self.id, f"the recording {self.names} holds only stand-ins."))
        if changed or not self.id.is_golden:
            return results
        # Only a baseline is wanted of it: how its other modes fared is history.
        reason = f"it did not run in the golden recording: {results[0].last.reason}"
        real = [result for result in results if result.ok and not result.target.stand_in]
        return real or [TargetRuns.missing(self.id, reason)]

    def _why_absent(self, test: RecordedTest | None, index: int) -> str:
        if test is None:
            return f"the recording {self.names} does not hold this test. Record it again."
        if test.entry.unrecorded:
            return test.entry.unrecorded
        reason = (
            f"the recording {self.names} has no run of call {index + 1}; there the test {test.entry.outcome}"
        )
        if test.entry.message:
            return f"{reason}: {test.entry.message}"
        return f"{reason}."


def as_wrapped(
    results: Sequence[TargetRuns], tests: Mapping[RecordedDevice, RecordedTest | None]
) -> list[TargetRuns]:
    """A suite may have a test on some cards only. So one that a whole recording lacks is a hole, and no error."""
    whole = [device for device in tests if not (device.id.is_golden or flaws(device.recordings, [device]))]
    lacking = {device.id: device for device in whole if tests[device] is None}
    found = []
    for result in results:
        if result.target in lacking:
            reason = f"not collected, or not selected: the recording {lacking[result.target].names} does not hold it."
            result = result.ending(status=RunStatus.UNAVAILABLE, reason=reason, skipped=True)
        found.append(result)
    return found


def _inputs_differ(changed: Sequence[str]) -> Run:
    return Run(
        RunStatus.ERROR,
        reason=f"inputs differ ({', '.join(changed)}), so the outputs say nothing of the kernel. Make inputs on "
        "the host from a fixed seed: a GPU's random numbers, and what a GPU or BLAS computes, vary by machine. "
        "If the test has changed, record it again.",
    )


def recorded_devices(
    recorded: Sequence[Recording], golden: Sequence[Recording], live: Collection[str]
) -> list[RecordedDevice]:
    """Where an arch comes twice, a `live` one keeps its label and these get a suffix."""
    devices = [*_merged(golden, "golden"), *_merged(recorded, "recorded")]
    for device in devices:
        same_arch = [other for other in devices if other.id.arch == device.id.arch]
        rivals = [other for other in same_arch if other.id.source == device.id.source]
        if device.id.arch in live or len(rivals) > 1 or (device.id.is_golden and len(same_arch) > 1):
            device.id = replace(device.id, suffix=_distinct_suffix(device, rivals))
    return sorted(devices, key=lambda device: arch_order(device.id.arch))


def _merged(recordings: Sequence[Recording], source: str) -> list[RecordedDevice]:
    devices: list[RecordedDevice] = []
    for recording in recordings:
        for found, provenance in recording.devices().items():
            keys = recording.keys(found)
            device = next((d for d in devices if d.recorded_as == found and d.keys.isdisjoint(keys)), None)
            if device is None:
                device = RecordedDevice(replace(found, suffix="", source=source), found, provenance)
                devices.append(device)
            device.recordings.append(recording)
            device.keys |= keys
    return devices


def _distinct_suffix(device: RecordedDevice, rivals: list[RecordedDevice]) -> str:
    """Its folder's name; with its model, or failing that a number, if a rival's folder has that name too."""

    def candidates(item: RecordedDevice) -> list[str]:
        name = "golden" if item.id.is_golden else item.recordings[0].name
        model = item.recorded_as.suffix[1:] or model_name(item.id.device)
        return [name, f"{name}-{model}", f"{name}-{rivals.index(item)}"]

    distinct = next(
        names for names in zip(*map(candidates, rivals), strict=True) if len(set(names)) == len(names)
    )
    return f"@{distinct[rivals.index(device)]}"


def flaws(recordings: Sequence[Recording], devices: Sequence[RecordedDevice]) -> list[str]:
    """The ways in which these recordings are not whole."""
    found = [
        f"the recording {recording.store.root} is partial: the run that wrote it stopped early, or is still going."
        for recording in recordings
        if recording.partial
    ]
    for device in devices:
        shards = device.absent_shards()
        if shards:
            found.append(
                f"the recording of {device.id.arch} is partial: it lacks shard {', '.join(shards[:8])}."
            )
    return found


def remarks(recordings: Sequence[Recording]) -> list[str]:
    return [
        f"{recording.store.root} also holds older runs from other commits; only {recording.commit[:12]} was used."
        for recording in recordings
        if recording.other_commits
    ]
