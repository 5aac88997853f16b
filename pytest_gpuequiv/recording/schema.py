"""What a recording's JSON files hold, field by field. docs/recording.md describes the format.

Reading ignores any field that is not named here, so that a later release may add some.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..model.evidence import Evidence
from ..model.results import Run
from ..model.states import RunStatus
from ..model.targets import TargetId

Json = dict[str, Any]


def device_to_json(device: TargetId) -> Json:
    return {"arch": device.arch, "device": device.device, "suffix": device.suffix}


def device_from_json(data: Json) -> TargetId:
    return TargetId(str(data["arch"]), device=str(data["device"]), suffix=str(data["suffix"]))


def run_to_json(run: Run, encode: Callable[[Any], Any]) -> Json:
    return {
        "status": run.status,
        "output": encode(run.output),
        "reason": run.reason,
        "log": run.log,
        "evidence": run.evidence and run.evidence.to_dict(),
        "seconds": run.seconds,
        "skipped": run.skipped,
        "timed_out": run.timed_out,
        "drew_gpu_random": run.drew_gpu_random,
        "libraries": run.libraries,
    }


def run_from_json(data: Json, decode: Callable[[Any], Any]) -> Run:
    return Run(
        status=RunStatus(data["status"]),
        output=decode(data["output"]),
        reason=str(data["reason"]),
        log=str(data["log"]),
        evidence=data["evidence"] and Evidence.from_dict(data["evidence"]),
        seconds=float(data["seconds"]),
        skipped=bool(data["skipped"]),
        timed_out=bool(data["timed_out"]),
        drew_gpu_random=bool(data["drew_gpu_random"]),
        libraries=dict(data["libraries"]),
    )


@dataclass
class CallEntry:
    """One `run` or `run_command`. Its runs and checks stay encoded until they are needed."""

    name: str
    fingerprint: Mapping[str, str]  # a digest of each input
    scope: Json  # `archs` and `min_arch`, where the call was narrowed
    targets: list[tuple[TargetId, list[Json]]]  # each with its runs
    checks: list[Json] = field(default_factory=list)
    read: bool = False  # the test's own code judged it
    roundings: list[Json] = field(default_factory=list)  # each a device, a `precision` and `outputs`

    def add_rounding(self, device: TargetId, precision: str, outputs: Any) -> None:
        self.roundings.append({**device_to_json(device), "precision": precision, "outputs": outputs})

    def rounding(self, device: TargetId, precision: str) -> Any:
        """The encoded outputs of the reruns that `noise="rounding"` made; None if it made none."""
        wanted = {**device_to_json(device), "precision": precision}.items()
        return next((item.get("outputs") for item in self.roundings if wanted <= item.items()), None)

    def modes(self, device: TargetId) -> dict[TargetId, list[Json]]:
        """The runs of each of one device's targets."""
        return {
            target: runs for target, runs in self.targets if replace(target, mode="", stand_in="") == device
        }

    def to_json(self) -> Json:
        targets = [
            {**device_to_json(target), "mode": target.mode, "stand_in": target.stand_in, "runs": runs}
            for target, runs in self.targets
        ]
        return {
            "name": self.name,
            "fingerprint": self.fingerprint,
            "scope": self.scope,
            "targets": targets,
            "checks": self.checks,
            "read": self.read,
            "roundings": self.roundings,
        }

    @classmethod
    def from_json(cls, data: Json) -> "CallEntry":
        targets = []
        for item in data["targets"]:
            target = replace(
                device_from_json(item), mode=str(item["mode"]), stand_in=str(item.get("stand_in", ""))
            )
            targets.append((target, list(item["runs"])))
        checks = [dict(check) for check in data["checks"]]
        return cls(
            str(data["name"]),
            dict(data["fingerprint"]),
            dict(data["scope"]),
            targets,
            checks,
            bool(data["read"]),
            [dict(item) for item in data.get("roundings", [])],
        )


@dataclass(frozen=True)
class TestEntry:
    """The file `tests/SESSION/KEY.json`."""

    id: str
    outcome: str  # "passed", "failed", "skipped" or "xfailed"
    message: str
    calls: list[CallEntry]
    unrecorded: str = ""  # why it holds no calls, though the test made some

    def to_json(self) -> Json:
        calls = [call.to_json() for call in self.calls]
        data = {"id": self.id, "outcome": self.outcome, "message": self.message, "calls": calls}
        return data | {"unrecorded": self.unrecorded}

    @classmethod
    def from_json(cls, data: Json) -> "TestEntry":
        calls = [CallEntry.from_json(call) for call in data["calls"]]
        return cls(
            str(data["id"]),
            str(data["outcome"]),
            str(data["message"]),
            calls,
            str(data.get("unrecorded", "")),
        )


@dataclass
class SessionEntry:
    """The file `sessions/ID.json`: what one process recorded."""

    started: float
    commit: str
    shard: str
    run: str  # shared by the processes of one xdist run
    limits: Json  # the config file's
    devices: dict[TargetId, dict[str, str]]  # each with its provenance
    finished: float | None = None
    tests: dict[str, str] = field(default_factory=dict)  # each test file's SHA-256, by key
    outputs: Json = field(default_factory=dict)  # the config file's options for each output

    def to_json(self) -> Json:
        return {
            "started": self.started,
            "finished": self.finished,
            "commit": self.commit,
            "shard": self.shard,
            "run": self.run,
            "limits": self.limits,
            "outputs": self.outputs,
            "devices": [
                {**device_to_json(device), "provenance": facts} for device, facts in self.devices.items()
            ],
            "tests": self.tests,
        }

    @classmethod
    def from_json(cls, data: Json) -> "SessionEntry":
        return cls(
            started=float(data["started"]),
            finished=data["finished"] and float(data["finished"]),
            commit=str(data["commit"]),
            shard=str(data["shard"]),
            run=str(data["run"]),
            limits={arch: dict(table) for arch, table in data.get("limits", {}).items()},
            devices={device_from_json(item): dict(item["provenance"]) for item in data["devices"]},
            tests=dict(data["tests"]),
            outputs={glob: dict(options) for glob, options in data.get("outputs", {}).items()},
        )
