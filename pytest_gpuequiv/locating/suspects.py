"""Picks the launches at which an error jumps and from which it goes on to a result."""

import enum
import functools
from collections import defaultdict
from dataclasses import dataclass, field

from ..compare.elements import kind_of
from ..compare.precision import epsilon_of, epsilons_of
from ..tracing.buffers import Buffer
from ..tracing.records import Argument, TracedLaunch
from ..tracing.sketches import LEAST_DISTANCE
from .flow import Flow, Port

_JUMP = 2  # an output's error is this many times its inputs'
_JUMP_UNFED = 16  # the same, where the launches cannot be given the baseline's inputs
_FADED = 10  # an error that is this many times smaller, and within rounding, has gone
_BACKGROUND = 4  # times the error of a launch's other inputs, which they alone may give its output
_MOST_SUSPECTS = 24
_MOST_SAVED_BYTES = 1 << 30  # on each side. The likeliest suspect is saved however large it is.
_LONGEST_SAVED_STRETCH = 16


class Fate(enum.IntEnum):
    """What becomes of an array's error."""

    HEALS = 0  # whatever reads it agrees again, as after a scratch buffer or padding
    UNREAD = 1
    READ = 2  # it reaches a check, or the host
    FAILS = 3  # it reaches the line at which the test failed


@dataclass(eq=False)
class Suspect:
    """A jump in the error, and the launches that made it.

    It is seen in outputs of the launch `seen_at`. If the launches that made it have no counterparts, it is seen in an
    input of the next launch that has one.
    """

    seen_at: TracedLaunch
    moment: str  # "after" or "before"
    names: list[str]  # of the arrays
    error: float
    inherited: float  # the largest error in what its launches were given
    limit: float  # the error that rounding explains
    fate: Fate
    stretch: list[TracedLaunch] = field(default_factory=list)  # in order. Usually it is `seen_at` alone.
    baseline_stretch: list[TracedLaunch] = field(default_factory=list)

    @property
    def is_large(self) -> bool:
        return self.error > self.limit

    @property
    def jump(self) -> float:
        return self.error / max(self.inherited, self.limit, LEAST_DISTANCE)

    @property
    def saved(self) -> list[TracedLaunch]:
        """The launches whose arrays the second rerun saves."""
        stretch = self.stretch if len(self.stretch) <= _LONGEST_SAVED_STRETCH else []
        return list(dict.fromkeys([*stretch, self.seen_at]))


def arrays_at(launch: TracedLaunch, moment: str) -> dict[str, Argument]:
    return launch.before if moment == "before" else launch.after


def is_inexact(buffer: Buffer) -> bool:
    return bool(buffer.dtype) and kind_of(buffer.numpy_dtype) in "fc"


def rounding_limit(precision: str) -> float:
    """The relative L2 error that rounding explains in a large array."""
    return epsilons_of(precision).l2 * epsilon_of(precision)


def _limit(buffer: Buffer) -> float:
    return _limit_of(buffer.dtype) if is_inexact(buffer) else 0.0


_limit_of = functools.cache(rounding_limit)


def find_suspects(ours: Flow, theirs: Flow, *, raised: bool) -> list[Suspect]:
    """Those worth a second rerun, the likeliest first. `raised` says that the run ended at a failed assertion."""
    fates = _Fates(ours, raised)
    # If the trace shows which results are read, an array that nothing reads is not the cause.
    least = Fate.READ if fates.any_read else Fate.UNREAD
    by_site: dict[tuple[str, str], list[Suspect]] = defaultdict(list)
    for suspect in _jumps(ours, theirs, fates):
        if suspect.fate >= least:
            by_site[suspect.seen_at.site.key, suspect.moment].append(suspect)
    large: list[Suspect] = []
    small: list[Suspect] = []
    for alike in by_site.values():
        by_jump = sorted(alike, key=lambda suspect: -suspect.jump)
        if by_jump[0].is_large:
            large += dict.fromkeys([next(item for item in alike if item.is_large), *by_jump[:2]])
        else:  # one wrong element hardly shows in the L2 error
            small.append(max(alike, key=lambda suspect: suspect.error))
    large.sort(key=lambda suspect: (not suspect.is_large, suspect.seen_at.number))
    small.sort(key=lambda suspect: -suspect.jump)

    chosen: list[Suspect] = []
    room = _MOST_SAVED_BYTES
    for suspect in large + small:
        if len(chosen) < _MOST_SUSPECTS and _add_stretches(suspect, ours, theirs):
            arrays = [
                item for launch in suspect.saved for item in (*launch.before.values(), *launch.after.values())
            ]
            size = sum(item.buffer.span_bytes for item in arrays)
            if size <= room or not chosen:
                chosen.append(suspect)
                room -= size
    return chosen


def _jumps(ours: Flow, theirs: Flow, fates: "_Fates") -> list[Suspect]:
    found = []
    inherited: dict[TracedLaunch, float] = {}

    def handed_on(port: Port) -> float:
        """The error that an input's producers are known to have had."""
        errors = [(ours.output_errors[producer], producer[0]) for producer in ours.producers[port]]
        return max((inherited[launch] if error is None else error for error, launch in errors), default=0.0)

    for launch in ours.trace.launches:
        inherited[launch] = 0.0
        for name, argument in launch.before.items():
            port = launch, name
            error = ours.input_errors[port]
            if error is None:
                error = handed_on(port)
            elif error and _has_unchecked_source(port, ours, theirs) and error > _JUMP * handed_on(port):
                limit, fate = _limit(argument.buffer), fates.of_input(port)
                found.append(Suspect(launch, "before", [name], error, handed_on(port), limit, fate))
            if ours.producers[port]:  # otherwise it may be the garbage in a buffer for output
                inherited[launch] = max(inherited[launch], error)
        errors = {name: ours.output_errors[launch, name] or 0.0 for name in ours.outputs[launch]}
        names = [name for name in errors if errors[name] > _JUMP * inherited[launch]]
        if names:
            fate = max(fates.of_output[launch, name] for name in names)
            names = [name for name in names if fates.of_output[launch, name] >= min(fate, Fate.READ)]
            names.sort(key=lambda name: (-fates.of_output[launch, name], -errors[name]))
            worst = max(names, key=lambda name: errors[name] - _limit(launch.after[name].buffer))
            limit = _limit(launch.after[worst].buffer)
            found.append(Suspect(launch, "after", names, errors[worst], inherited[launch], limit, fate))
    return found


def _has_unchecked_source(port: Port, ours: Flow, theirs: Flow) -> bool:
    sides = (ours, port), (theirs, (ours.partners[port[0]], port[1]))
    return any(flow.output_errors[source] is None for flow, read in sides for source in flow.producers[read])


def _add_stretches(suspect: Suspect, ours: Flow, theirs: Flow) -> bool:
    """Fill in the launches that made the jump. False if it is too small to tell them from rounding that grew."""
    sides = (
        (ours, suspect.seen_at, suspect.stretch),
        (theirs, ours.partners[suspect.seen_at], suspect.baseline_stretch),
    )
    for flow, launch, stretch in sides:
        if suspect.moment == "before":
            stretch += flow.unchecked_sources((launch, name) for name in suspect.names)
        else:
            stretch += [*flow.unchecked_sources(flow.unchecked_inputs(launch)), launch]
    can_be_fed = suspect.stretch and all(
        item in ours.partners and item in suspect.saved for item in suspect.stretch
    )
    return bool(can_be_fed) or suspect.error > _JUMP_UNFED * suspect.inherited


class _Fates:
    """The fate of each output's error, found from the last launch back."""

    def __init__(self, flow: Flow, raised: bool) -> None:
        self._flow = flow
        self.of_output: dict[Port, Fate] = {}
        reads = [launch for launch in flow.trace.launches if launch.site.is_read]
        self.any_read = any(flow.producers[read, name] for read in reads for name in read.before)
        lines = [read.site.stack[-1] for read in reads if read.site.stack]
        self._failed_line = lines[-1:] if raised else []
        for launch in reversed(flow.trace.launches):
            for name in flow.outputs[launch]:
                readers = flow.consumers[launch, name]
                self.of_output[launch, name] = max(map(self.of_input, readers), default=Fate.UNREAD)

    def of_input(self, port: Port) -> Fate:
        flow, (launch, _) = self._flow, port
        error = flow.input_errors[port]
        if error == 0:
            return Fate.HEALS
        if launch.site.is_read:
            return (
                Fate.FAILS
                if self._failed_line and [*launch.site.stack[-1:]] == self._failed_line
                else Fate.READ
            )
        # An output carries the error on if it has a fair share of it, or more than anything else explains.
        share = (error or 0) / _FADED
        others = [flow.input_errors[launch, name] or 0.0 for name in launch.before]
        background = _BACKGROUND * max((other for other in others if other < share), default=0.0)
        fates = [Fate.HEALS]
        for name in flow.outputs[launch]:
            passed_on, limit = flow.output_errors[launch, name], _limit(launch.after[name].buffer)
            if passed_on is None or passed_on > min(share, max(limit, background)):
                fates.append(self.of_output[launch, name])
        return max(fates)
