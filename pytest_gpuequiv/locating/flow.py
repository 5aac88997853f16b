"""Follows data through a trace: which launch wrote each input, and how far each array is from the baseline's."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ..tracing.buffers import Buffer
from ..tracing.records import Argument, RunTrace, TracedLaunch
from ..tracing.sketches import distance, same_bits
from .aligning import align

Port = tuple[TracedLaunch, str]  # an array of a launch, by the argument's name
_MOST_WRITERS = 16  # that are remembered for one stretch of memory


class _Writers:
    """Which launches last wrote each address."""

    def __init__(self) -> None:
        self._bounds = [0]
        self._ports: list[tuple[Port, ...]] = [()]  # from each bound to the next

    def of(self, buffer: Buffer) -> list[Port]:
        start, stop = buffer.span
        first, last = bisect.bisect_right(self._bounds, start) - 1, bisect.bisect_left(self._bounds, stop)
        return list(dict.fromkeys(port for ports in self._ports[first:last] for port in ports))

    def add(self, buffer: Buffer, port: Port) -> None:
        start, stop = buffer.span
        first, last = self._split(start), self._split(stop)
        if buffer.size * buffer.itemsize >= stop - start:
            self._bounds[first:last], self._ports[first:last] = [start], [(port,)]
        else:  # it has gaps, such as the other columns of a matrix
            self._ports[first:last] = [(*ports, port)[-_MOST_WRITERS:] for ports in self._ports[first:last]]

    def _split(self, address: int) -> int:
        index = bisect.bisect_left(self._bounds, address)
        if self._bounds[index : index + 1] != [address]:
            self._bounds.insert(index, address)
            self._ports.insert(index, self._ports[index - 1])
        return index


class Flow:
    """One run's launches, each beside its counterpart in the other run if it has one.

    An *error* here is an estimate of the relative L2 error, from sketches. It is None for an array that cannot be
    compared, since its launch has no counterpart, or it has another shape there.
    """

    def __init__(self, trace: RunTrace, partners: Mapping[TracedLaunch, TracedLaunch]) -> None:
        self.trace, self.partners = trace, partners
        self.outputs: dict[TracedLaunch, list[str]] = {}
        self.producers: dict[Port, list[Port]] = {}  # by input
        self.consumers: dict[Port, list[Port]] = defaultdict(list)  # by output
        self.input_errors: dict[Port, float | None] = {}
        self.output_errors: dict[Port, float | None] = {}
        writers = _Writers()
        for launch in trace.launches:
            partner = partners.get(launch)
            for name, argument in launch.before.items():
                port = launch, name
                self.input_errors[port] = _error(argument, partner.before.get(name) if partner else None)
                self.producers[port] = [item for item in writers.of(argument.buffer) if _reaches(item, port)]
                for producer in self.producers[port]:
                    self.consumers[producer].append(port)
            # What the counterpart writes is an output, even if this launch fails to write it.
            self.outputs[launch] = [
                name for name in launch.after if _writes(launch, name) or (partner and _writes(partner, name))
            ]
            for name in self.outputs[launch]:
                argument = launch.after[name]
                self.output_errors[launch, name] = _error(
                    argument, partner.after.get(name) if partner else None
                )
                writers.add(argument.buffer, (launch, name))

    @classmethod
    def both(cls, ours: RunTrace, theirs: RunTrace) -> tuple["Flow", "Flow"]:
        partners = align(ours.launches, theirs.launches)
        return cls(ours, partners), cls(theirs, {other: own for own, other in partners.items()})

    def unchecked_sources(self, inputs: Iterable[Port]) -> list[TracedLaunch]:
        """The launches that led to these inputs through arrays which cannot be compared, in order."""
        found: set[TracedLaunch] = set()
        waiting = list(inputs)
        while waiting:
            for launch, name in self.producers[waiting.pop()]:
                if self.output_errors[launch, name] is None and launch not in found:
                    found.add(launch)
                    waiting += self.unchecked_inputs(launch)
        return sorted(found, key=lambda launch: launch.number)

    def unchecked_inputs(self, launch: TracedLaunch) -> list[Port]:
        return [(launch, name) for name in launch.before if self.input_errors[launch, name] is None]


def _writes(launch: TracedLaunch, name: str) -> bool:
    before, after = launch.before.get(name), launch.after.get(name)
    if after is None:
        return False
    return before is None or not after.sketch or not same_bits(before.sketch, after.sketch)


def _error(ours: Argument, theirs: Argument | None) -> float | None:
    if not (theirs and ours.sketch and theirs.sketch) or ours.buffer.shape != theirs.buffer.shape:
        return None
    return distance(ours.sketch, theirs.sketch)


def _reaches(output: Port, read: Port) -> bool:
    """Whether what was written is still there to be read. The memory may have been freed and used again."""
    written, found = output[0].after[output[1]], read[0].before[read[1]]
    if not (written.sketch and found.sketch):  # memory that no framework knows seldom outlives one call
        return output[0].site.stack == read[0].site.stack
    return written.buffer != found.buffer or same_bits(written.sketch, found.sketch)
