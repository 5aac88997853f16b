"""Runs a failed call again under the instrument `trace`, in workers that no test will use."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ..execution.executor import Executor, Job, Policy
from ..instruments.poison import pattern_for
from ..model.results import Run
from ..model.targets import Target, Variation
from ..tracing.records import PLAN, Capture, RunTrace
from .failures import Side


@dataclass(frozen=True)
class Repeatable:
    """What it takes to make a call again."""

    job: Job
    targets: Sequence[Target]
    policy: Policy

    def target_of(self, side: Side) -> Target:
        """Its mode may be `default`, which the executor added."""
        in_mode = [replace(target, mode=side.target.mode) for target in self.targets]
        return next(target for target in (*self.targets, *in_mode) if target.id == side.target)


@dataclass(frozen=True)
class TracedRun:
    run: Run
    trace: RunTrace
    pattern: int  # of its fresh memory
    ended_at: float


class Reruns:
    """Makes the traced runs for one failure. Their traces lie under `folder`. For `waits`, see `Tracer`."""

    def __init__(self, executor: Executor, call: Repeatable, folder: Path, *, waits: bool) -> None:
        self.executor, self.call, self.folder = executor, call, folder
        self.waits = waits

    def run(self, side: Side, *, is_baseline: bool = False, plan: Sequence[Capture] = ()) -> TracedRun:
        """The side's run again, with the settings that it had. With a `plan`, only those launches are traced."""
        folder = self.folder / f"{'baseline' if is_baseline else 'failing'}-{'saved' if plan else 'sketched'}"
        folder.mkdir()
        if plan:
            (folder / PLAN).write_bytes(msgspec.msgpack.encode(plan))
        target = self.call.target_of(side)
        pattern = int(side.run.variation.get("poison", {}).get("pattern", 0))
        if not target.device.is_cuda and "poison" in self.call.policy.instruments:
            pattern = pattern_for(target.arch, 1 + is_baseline, leads=False)
        variation: Variation = {
            **side.run.variation,
            "trace": {"folder": str(folder), "pattern": pattern, "waits": int(self.waits)},
        }
        run = self.executor.run_once(self.call.job, target, self.call.policy, variation)
        return TracedRun(run, RunTrace.read(folder), pattern, time.time())

    def run_both(self, failing: Side, baseline: Side) -> list[TracedRun]:
        """Their workers start side by side."""
        sides = [failing, baseline]
        return self.executor.in_parallel(lambda side: self.run(side, is_baseline=side is baseline), sides)
