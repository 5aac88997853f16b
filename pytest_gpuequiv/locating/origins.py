"""Follows NaN, or memory that nothing wrote, back from the check that met it. It needs no baseline."""

from typing import Literal

from ..tracing.records import Argument, TracedLaunch
from ..tracing.sketches import Sketch
from .flow import Flow, Port

Flaw = Literal["nans", "unwritten"]  # as `Sketch` counts them


def origin_of(flaw: Flaw, flow: Flow) -> Port | None:
    """The output that first holds the flaw which the run tested or read last. One that leads nowhere is no cause."""
    tests = [launch for launch in flow.trace.launches if launch.site.is_read or _gives_booleans(launch)]
    met = [(launch, name) for launch in tests for name in _flawed(flaw, launch.before)]
    waiting = [port for port in met if flow.producers[port]][-1:]
    found: set[Port] = set()
    while waiting:
        for launch, name in flow.producers[waiting.pop()]:
            if (launch, name) not in found and name in _flawed(flaw, launch.after):
                found.add((launch, name))
                waiting += [(launch, item) for item in _flawed(flaw, launch.before)]
    return min(found, key=lambda port: (port[0].number, port[1]), default=None)


def _gives_booleans(launch: TracedLaunch) -> bool:
    """As `isnan` does."""
    return {argument.buffer.dtype for argument in launch.after.values()} == {"bool"}


def _flawed(flaw: Flaw, arrays: dict[str, Argument]) -> list[str]:
    """An array that is wholly unwritten is new, whatever was last written at its address."""
    sketches = {name: Sketch.of(argument.sketch) for name, argument in arrays.items() if argument.sketch}
    return [
        name
        for name, sketch in sketches.items()
        if getattr(sketch, flaw) and sketch.unwritten < arrays[name].buffer.size
    ]
