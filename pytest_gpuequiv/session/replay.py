"""Recorded devices as targets: which there are, what each is labelled, and what it gave for a call."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..execution.results import Run, TargetRuns
from ..hardware.archs import arch_order
from ..recording.reader import DeviceKey, RecordedTest, Recording
from .plan import missing, model_name


@dataclass
class Column:
    """One recorded device. Recordings of one model that share no test are shards, and make one column."""

    arch: str
    device: str
    source: str  # "recorded" or "golden"
    provenance: dict[str, str]
    members: list[tuple[Recording, DeviceKey]] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    suffix: str = ""

    @property
    def names(self) -> str:
        return ", ".join(str(recording.store.root) for recording, _ in self.members)

    def test(self, key: str) -> RecordedTest | None:
        return next(filter(None, (recording.test(key, device) for recording, device in self.members)), None)

    def absent_shards(self) -> list[str]:
        shards = {shard for recording, device in self.members for shard in recording.shards(device)}
        counts = {int(total) for shard in shards if (total := shard.partition("/")[2]).isdecimal()}
        gaps = [
            [f"{i}/{count}" for i in range(1, count + 1) if f"{i}/{count}" not in shards] for count in counts
        ]
        return [] if "" in shards else min(gaps, key=len, default=[])

    def missing(self, reason: str) -> TargetRuns:
        return missing(self.arch, reason, self.suffix, self.device, self.source)

    def results(
        self, test: RecordedTest | None, index: int, fingerprint: Mapping[str, str], *, frameworks: bool
    ) -> list[TargetRuns]:
        """Each mode's runs of a test's `index`th call."""
        if test is None or index >= len(test.calls) or not test.calls[index].modes:
            return [self.missing(self._why_absent(test, index))]
        call, results = test.calls[index], []
        changed = sorted(
            n for n in {*call.fingerprint, *fingerprint} if call.fingerprint.get(n) != fingerprint.get(n)
        )
        for mode, encoded in call.modes.items():
            runs = [_inputs_differ(changed)] if changed else test.runs(encoded, frameworks=frameworks)
            results.append(
                TargetRuns(self.arch, mode, self.device, runs, self.suffix, self.source, self.provenance)
            )
        if self.source != "golden":
            return results
        # Only a baseline is wanted of it: how its other modes fared is history.
        usable = results if changed else [result for result in results if result.ok]
        return usable or [self.missing(f"it did not run in the golden recording: {results[0].last.reason}")]

    def _why_absent(self, test: RecordedTest | None, index: int) -> str:
        if test is None:
            return f"the recording {self.names} does not hold this test. Record it again."
        detail = f": {test.message}" if test.message else "."
        return f"the recording {self.names} has no run of call {index + 1}; there the test {test.outcome}{detail}"


def _inputs_differ(changed: Sequence[str]) -> Run:
    return Run(
        "error",
        reason=f"inputs differ ({', '.join(changed)}), so the outputs say nothing of the kernel. Make inputs on "
        "the host from a fixed seed: a GPU's random numbers, and what a GPU or BLAS computes, vary by machine. "
        "If the test has changed, record it again.",
    )


def columns_of(
    recorded: Sequence[Recording], golden: Sequence[Recording], live: Collection[str]
) -> list[Column]:
    """Every recorded device. Where an arch comes twice, a live one keeps its label and these get a suffix."""
    columns = [*_merged(golden, "golden"), *_merged(recorded, "recorded")]
    for column in columns:
        rivals = [other for other in columns if other.arch == column.arch and other.source == column.source]
        others = [other for other in columns if other.arch == column.arch and other.source == "recorded"]
        if column.arch in live or len(rivals) > 1 or (column.source == "golden" and others):
            column.suffix = _distinct_suffix(column, rivals)
    return sorted(columns, key=lambda column: arch_order(column.arch))


def _merged(recordings: Sequence[Recording], source: str) -> Iterator[Column]:
    columns: list[Column] = []
    for recording in recordings:
        for device, provenance in recording.devices().items():
            keys = recording.keys(device)
            column = next((c for c in columns if c.members[0][1] == device and c.keys.isdisjoint(keys)), None)
            if column is None:
                columns.append(column := Column(device[0], device[1], source, provenance))
            column.members.append((recording, device))
            column.keys |= keys
    yield from columns


def _distinct_suffix(column: Column, rivals: Sequence[Column]) -> str:
    def candidates(item: Column) -> list[str]:
        recording, (_, model, own_suffix) = item.members[0]
        name = "golden" if item.source == "golden" else recording.name
        place = next(index for index, rival in enumerate(rivals) if rival is item)
        return [name, f"{name}-{own_suffix[1:] or model_name(model)}", f"{name}-{place}"]

    options = [candidates(rival) for rival in rivals]
    level = next(i for i in range(3) if len({option[i] for option in options}) == len(options))
    return f"@{candidates(column)[level]}"


def flaws(recordings: Sequence[Recording], columns: Sequence[Column]) -> list[str]:
    """The ways in which these recordings are not whole."""
    found = [
        f"the recording {recording.store.root} is partial: the run that wrote it stopped early, or is still going."
        for recording in recordings
        if recording.partial
    ]
    for column in columns:
        if shards := column.absent_shards():
            found.append(
                f"the recording of {column.arch} is partial: it lacks shard {', '.join(shards[:8])}."
            )
    return found


def remarks(recordings: Sequence[Recording]) -> list[str]:
    return [
        f"{recording.store.root} also holds older runs from other commits; only {recording.commit[:12]} was used."
        for recording in recordings
        if recording.other_commits
    ]
