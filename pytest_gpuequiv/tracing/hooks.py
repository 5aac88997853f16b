"""What tracing needs of the probe's C library, where instruments/trace.c is. The host has no such library."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..probe.inside import library


def is_recording_graph() -> bool:
    """Whether a stream is being captured into a CUDA graph. Waiting for the GPU would spoil the capture."""
    probe = library()
    return probe is not None and bool(probe.gpuequiv_trace_captures())


def mute(change: int) -> None:
    """While the changes add up to more than 0, native.py is not told of this thread's launches."""
    probe = library()
    if probe is not None:
        probe.gpuequiv_trace_mute(change)


@contextmanager
def own_calls() -> Iterator[None]:
    """Hide this thread's CUDA calls from every instrument."""
    probe = library()
    if probe is None:
        yield
        return
    probe.gpuequiv_own_calls(1)
    try:
        yield
    finally:
        probe.gpuequiv_own_calls(-1)
