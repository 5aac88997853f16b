"""Runs a call again with its inputs moved by a last bit, when a check asks for `noise="rounding"`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..compare.noise.rounding import Move, gather_reruns
from ..compare.result import Comparison
from ..config.settings import CallOptions
from ..execution.executor import Job
from ..formats.tree import ABSENT, without
from ..model.results import TargetRuns
from ..model.states import RunStatus
from ..model.targets import TargetId
from ..recording.schema import CallEntry
from ..recording.store import Store
from ..recording.values import encode
from .core import Session

Measured = dict[tuple[TargetId, str], list[Any]]  # by device and `precision=`


class Rerunner:
    """Belongs to one call. Each device is measured once, however many checks ask."""

    def __init__(
        self, session: Session, make_job: Callable[[Move], Job], options: CallOptions, seed: int
    ) -> None:
        self._session, self._make_job, self._options, self._seed = session, make_job, options, seed
        self._measured: Measured = {}
        self._recording: tuple[CallEntry, Store] | None = None

    def record_in(self, entry: CallEntry, store: Store) -> None:
        self._recording = entry, store

    def attached(self, live: Sequence[TargetRuns]) -> list[TargetRuns]:
        return [replace(result, rounding=functools.partial(self._outputs, result.target)) for result in live]

    def _outputs(self, target: TargetId, precision: str) -> list[Any]:
        device = replace(target, mode="")
        if (device, precision) not in self._measured:
            outputs = gather_reruns(functools.partial(self._run, target), self._seed, precision or None)
            self._measured[device, precision] = outputs
            if self._recording:
                entry, store = self._recording
                entry.add_rounding(device, precision, encode(outputs, store))
        return self._measured[device, precision]

    def _run(self, wanted: TargetId, move: Move) -> Any:
        session = self._session
        targets = session.targets(self._options)
        # The mode `default` is not planned: the executor adds it where no other could run.
        target = next(each for each in targets if replace(each.id, mode=wanted.mode) == wanted)
        target = next((each for each in targets if each.id == wanted), replace(target, mode=wanted.mode))
        policy = replace(session.policy(self._options), repeats=1)
        _, runs = session.executor.run(self._make_job(move), [target], policy)[0]
        if runs[-1].status != RunStatus.OK:
            raise ValueError(
                f'noise="rounding": {wanted.label} failed with its inputs moved by a last bit: {runs[-1].reason} '
                "An input that must stay exact can be made inside the function."
            )
        output = without(runs[0].output, Comparison)
        return None if output is ABSENT else output
