"""What a recording's JSON files hold, field by field. docs/recording.md describes the format.

Reading ignores any field that is not named here, so that a later release may add some. A field that is added here
needs a default, since earlier recordings lack it.
"""

import json
from collections.abc import Mapping
from typing import Any, Self

import msgspec
from msgspec import Struct

from ..model.evidence import Evidence
from ..model.failures import FailedStatement
from ..model.results import Run
from ..model.states import Outcome, RunStatus
from ..model.targets import TargetId
from ..redaction import redact, redact_within

Json = dict[str, Any]


class RunEntry(Struct):
    """A `Run`, with its output and evidence encoded. The output is compared, so it alone keeps any secret."""

    status: RunStatus
    output: Any
    reason: str
    log: str
    evidence: Json | None
    seconds: float
    skipped: bool
    timed_out: bool
    drew_gpu_random: bool
    libraries: Json
    shared_fixtures: tuple[str, ...] = ()
    statements: str = "[]"  # JSON text, since a figure may be infinite

    @classmethod
    def of(cls, run: Run, encoded_output: Any) -> Self:
        fields = {name: getattr(run, name) for name in cls.__struct_fields__}
        fields.update(output=encoded_output, reason=redact(run.reason), log=redact(run.log))
        fields.update(evidence=run.evidence and redact_within(run.evidence.to_dict()))
        fields.update(statements=json.dumps(redact_within(msgspec.to_builtins(run.statements))))
        return cls(**fields)

    def to_run(self, decoded_output: Any) -> Run:
        fields = msgspec.structs.asdict(self)
        fields.update(output=decoded_output, evidence=self.evidence and Evidence.from_dict(self.evidence))
        fields.update(statements=msgspec.convert(json.loads(self.statements), tuple[FailedStatement, ...]))
        return Run(**fields)


class _OnDevice(Struct):
    """The fields that name a device."""

    arch: str
    device: str
    suffix: str

    @classmethod
    def on(cls, target: TargetId, **fields: Any) -> Self:
        return cls(target.arch, target.device, target.suffix, **fields)

    @property
    def device_id(self) -> TargetId:
        return TargetId(self.arch, device=self.device, suffix=self.suffix)


class DeviceEntry(_OnDevice):
    provenance: Json


class TargetEntry(_OnDevice):
    mode: str
    runs: list[RunEntry]
    stand_in: str = ""

    @property
    def id(self) -> TargetId:
        return TargetId(self.arch, self.mode, self.device, self.suffix, stand_in=self.stand_in)


class RoundingEntry(_OnDevice):
    """The encoded outputs of the reruns that `noise="rounding"` made."""

    precision: str
    outputs: Any


class CallEntry(Struct):
    """One `run` or `run_command`. Its outputs and checks stay encoded until they are needed."""

    name: str
    fingerprint: Mapping[str, str]  # a digest of each input
    scope: Json  # `archs` and `min_arch`, where the call was narrowed
    targets: list[TargetEntry]
    checks: list[Json]
    read: bool = False  # the test's own code judged it
    roundings: list[RoundingEntry] = []

    def add_rounding(self, device: TargetId, precision: str, outputs: Any) -> None:
        self.roundings.append(RoundingEntry.on(device, precision=precision, outputs=outputs))

    def rounding(self, device: TargetId, precision: str) -> Any:
        """The encoded outputs of those reruns; None if there were none."""
        for entry in self.roundings:
            if entry == RoundingEntry.on(device, precision=precision, outputs=entry.outputs):
                return entry.outputs
        return None

    def modes(self, device: TargetId) -> dict[TargetId, list[RunEntry]]:
        """The runs of each of one device's targets."""
        return {target.id: target.runs for target in self.targets if target.device_id == device}


class TestEntry(Struct, frozen=True):
    """The file `tests/SESSION/KEY.json`."""

    id: str
    outcome: Outcome
    message: str
    calls: list[CallEntry]
    unrecorded: str = ""  # why it holds no calls, though the test made some


class SessionEntry(Struct):
    """The file `sessions/ID.json`: what one process recorded."""

    started: float
    commit: str
    shard: str
    run: str  # shared by the processes of one xdist run
    devices: list[DeviceEntry]
    tests: dict[str, str]  # each test file's SHA-256, by key
    finished: float | None = None
    limits: dict[str, Json] = {}  # the config file's
    outputs: dict[str, Json] = {}  # the config file's options for each output

    @property
    def provenance(self) -> dict[TargetId, dict[str, str]]:
        return {device.device_id: device.provenance for device in self.devices}
