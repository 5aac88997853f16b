"""Puts every launch, allocation and free of a run on the event stream. trace.c sends them."""

from .base import Instrument


class Trace(Instrument):
    """Any run can have it, with the variation `{"trace": {}}`. Its events are in `Evidence.events`."""

    name = "trace"
    patches = (("cupy", "pytest_gpuequiv.frameworks.cupy.pool:report_blocks"),)
