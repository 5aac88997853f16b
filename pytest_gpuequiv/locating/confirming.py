"""Plans the second rerun, and judges the whole arrays that it saved."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..compare.close.check import assert_aggregate_close
from ..compare.precision import FLOAT32_EPS, epsilon_of, format_of
from ..compare.result import Comparison, EquivalenceError
from ..formats.arrays import Array
from ..tracing.buffers import unwritten
from ..tracing.records import Capture, Feed, RunTrace, TracedLaunch, saved_file
from ..tracing.sketches import Sketch
from .flow import Flow
from .suspects import Suspect, arrays_at, is_inexact, rounding_limit

_GROSS = 4  # times what rounding explains
_NOISE = 16 * FLOAT32_EPS  # times the size of the inputs: what is left where their terms cancel


class SavedRun:
    """What a second rerun saved of the launches that its plan named."""

    def __init__(self, trace: RunTrace, planned: Sequence[TracedLaunch], pattern: int) -> None:
        self.pattern = pattern  # of its fresh memory
        self._folder = trace.folder
        # By the launch of the first rerun.
        self.launches = {planned[item.began.slot or 0]: item for item in trace.launches if item.ended}

    def file(self, launch: TracedLaunch, moment: str, name: str) -> str:
        own = self.launches[launch]
        index = list(arrays_at(own, moment)).index(name)
        return str(saved_file(self._folder, own.began.slot or 0, moment, index))

    def array(self, launch: TracedLaunch, moment: str, name: str) -> Array | None:
        """None if the launch was not made again."""
        argument = arrays_at(self.launches[launch], moment).get(name) if launch in self.launches else None
        if argument is None or not argument.buffer.dtype:
            return None
        return argument.buffer.elements(np.fromfile(self.file(launch, moment, name), np.uint8))


def captures(launches: Sequence[TracedLaunch]) -> list[Capture]:
    return [Capture(launch.site.key, launch.occurrence) for launch in launches]


def fed_captures(
    launches: Sequence[TracedLaunch], suspects: Sequence[Suspect], flow: Flow, baseline: SavedRun
) -> list[Capture]:
    """A plan that gives each of these launches the inputs that its counterpart had."""
    seen_in = {(item.seen_at, name) for item in suspects if item.moment == "before" for name in item.names}
    plan = captures(launches)
    for launch, capture in zip(launches, plan, strict=True):
        partner = flow.partners.get(launch)
        if partner is None or partner not in baseline.launches or launch.site.is_read:
            continue
        for name, argument in baseline.launches[partner].before.items():
            if argument.buffer.dtype and (launch, name) not in seen_in:
                file = baseline.file(partner, "before", name)
                capture.feeds[name] = Feed(file, argument.buffer, baseline.pattern)
    return plan


@dataclass(frozen=True)
class Culprit:
    """A suspect that is wrong even with the baseline's inputs."""

    suspect: Suspect
    output: str
    comparison: Comparison
    precision: str  # that it was judged at; empty for integers
    is_gross: bool  # it is far past its limit, and neither tensor cores nor cancellation could explain it
    expected: Array
    compared: Array  # False where neither side wrote


def find_culprit(suspects: Sequence[Suspect], flow: Flow, ours: SavedRun, theirs: SavedRun) -> Culprit | None:
    """The first whose error is gross, with those that reach the failed assertion before the rest.

    If none is gross, it is the one that is furthest past its limit.
    """
    culprits = []
    for suspect in suspects:
        judged = (
            _judge(suspect, name, flow.partners[suspect.seen_at], ours, theirs) for name in suspect.names
        )
        culprits += [culprit for culprit in judged if culprit]
    gross = [culprit for culprit in culprits if culprit.is_gross]
    if gross:
        return min(gross, key=lambda culprit: (-culprit.suspect.fate, culprit.suspect.seen_at.number))
    return max(
        culprits, key=lambda culprit: (culprit.suspect.fate, _excess(culprit.comparison)), default=None
    )


def _excess(comparison: Comparison) -> float:
    return max(
        (measure.observed / measure.allowed for measure in comparison.measures if measure.allowed), default=0
    )


def _judge(
    suspect: Suspect, name: str, partner: TracedLaunch, ours: SavedRun, theirs: SavedRun
) -> Culprit | None:
    actual, expected = (
        ours.array(suspect.seen_at, suspect.moment, name),
        theirs.array(partner, suspect.moment, name),
    )
    if actual is None or expected is None or actual.shape != expected.shape:
        return None
    compared = ~(unwritten(actual, ours.pattern) & unwritten(expected, theirs.pattern))
    if not compared.any():
        return None
    output = arrays_at(suspect.seen_at, suspect.moment)[name].buffer
    precision = ""
    if is_inexact(output):
        launches = *suspect.stretch, *suspect.baseline_stretch
        used = [
            item.buffer for launch in launches for item in (*launch.before.values(), *launch.after.values())
        ]
        # Products of float8 inputs are exact in a wider type, so only an output can be that coarse.
        dtypes = [buffer.numpy_dtype for buffer in used if is_inexact(buffer) and buffer.itemsize > 1]
        precision = format_of(output.numpy_dtype, *dtypes).name
    comparison = _compare(actual, expected, compared, precision)
    if comparison.passed:
        return None
    is_gross = True
    if precision:
        # float32 operands may have been multiplied as TF32.
        coarsest = "tf32" if epsilon_of(precision) == FLOAT32_EPS else precision
        limit = _GROSS * rounding_limit(coarsest)
        is_gross = not (
            _compare(actual, expected, compared, precision, limit).passed or _is_noise(suspect, name)
        )
    # Its hints name options of a check that the user never called.
    comparison = replace(comparison, path=name, hints=())
    return Culprit(suspect, name, comparison, precision, is_gross, expected, compared)


def _compare(
    actual: Array, expected: Array, compared: Array, precision: str, rel_l2: float | None = None
) -> Comparison:
    mask = None if compared.all() else compared
    is_own = precision in ("", actual.dtype.name)
    with warnings.catch_warnings(action="ignore"):
        try:
            return assert_aggregate_close(
                actual, expected, mask=mask, rel_l2=rel_l2, precision=None if is_own else precision
            )
        except EquivalenceError as error:
            return error.comparison


def _is_noise(suspect: Suspect, name: str) -> bool:
    """Whether the output is so much smaller than every input that it may be only what cancellation left."""

    def rms(sketch: bytes, size: int) -> float:
        return math.sqrt(Sketch.of(sketch).energy / size)

    output = arrays_at(suspect.seen_at, suspect.moment)[name]
    inputs = [
        item for launch in suspect.stretch[:1] for item in launch.before.values() if is_inexact(item.buffer)
    ]
    sizes = [size for item in inputs if (size := rms(item.sketch, item.buffer.size))]
    return 0 < rms(output.sketch, output.buffer.size) < _NOISE * min(sizes, default=0)
