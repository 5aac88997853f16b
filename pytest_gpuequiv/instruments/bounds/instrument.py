"""Makes the runs of the mode `bounds`, and says which kernel went astray, where and in which block."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...hardware.binaries.names import plain_name
from ...model.events import Cause, Event, TensorArgument
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import Changes, Target
from ..attempts import Attempts
from ..base import Instrument

_FRAMEWORKS = "pytest_gpuequiv.frameworks"
_END, _START = 1, 2  # as in bounds.c
_TIGHT = 16  # the alignment of the widest load
_USUAL = 512  # PyTorch's and CuPy's, which code is free to rely on


@dataclass(frozen=True)
class BlocksChecked(Event):
    """The allocations since the last such event."""

    guarded: int
    with_canaries: int
    unchecked: int


@dataclass(frozen=True)
class IllegalAddress(Event):
    """CUDA says that some kernel has faulted."""


@dataclass(frozen=True)
class StrayAccess(Event):
    """An access outside its block. What is not known is empty, 0, or for `argument` -1."""

    kernel: str
    is_users: bool
    verb: str  # "read" or "write"
    source: str
    address: int
    block: int  # its address
    size: int
    is_freed: bool
    argument: int
    origin: str  # where the block was allocated


class Bounds(Instrument):
    """One run puts the end of each block against unmapped memory, and another its start.

    A run's settings are that `side`, and the `alignment` that a block keeps.
    """

    name = "bounds"
    is_mode = True
    patches = (
        ("torch", f"{_FRAMEWORKS}.torch.guarding:install"),
        ("cupy", f"{_FRAMEWORKS}.cupy.guarding:install"),
    )

    def environment(self, target: Target, scratch: Path) -> Changes:
        return {
            "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async"
        }  # with it, JAX tells the driver each array's size

    def runs(self, attempts: Attempts) -> list[Run]:
        runs: list[Run] = []
        for _ in range(attempts.repeats):
            runs += _both_sides(attempts)
            if runs[-1].status != RunStatus.OK:
                return runs
        runs[-1] = replace(runs[-1], reason=runs[-1].reason or _share_unguarded(runs[-1]))
        return runs

    def lacks(self, runs: Sequence[Run]) -> str:
        counts = [count for run in runs for count in run.events_of(BlocksChecked)]
        if any(count.guarded or count.with_canaries for count in counts):
            return ""
        return "none of its device memory could be guarded." if counts else "it allocated no device memory."


class Pinpoint(Instrument):
    """It is on, beside `bounds`, in the rerun of a run that went astray. That rerun is slow, and exact."""

    name = "pinpoint"
    patches = (
        *(
            (module, f"{_FRAMEWORKS}.origins:report_lines")
            for module in ("torch", "cupy", "numba.cuda", "jax")
        ),
        ("triton", f"{_FRAMEWORKS}.triton.pinpointing:install"),
        ("cupy", f"{_FRAMEWORKS}.cupy.rewriting:keep_ptx_and_lines"),
    )


def _both_sides(attempts: Attempts) -> list[Run]:
    """A run for each side. Only the end's gives blocks an unusual alignment, and garbage just past them."""
    end = _run(attempts, _END)
    if _went_astray(end):
        end = _explained_end(attempts, end)
    if end.timed_out or _went_astray(end) or not (end.failed or end.status == RunStatus.OK):
        return [end]
    start = _run(attempts, _START)
    if _went_astray(start):
        return [_pinpointed(attempts, start, _START)[0]]
    if start.status == RunStatus.OK and (end.failed or not attempts.agree(end.output, start.output)):
        end = _explained_end(attempts, end)
    return [end, start] if end.status == RunStatus.OK else [end]


def _run(attempts: Attempts, side: int, alignment: int = _TIGHT) -> Run:
    return attempts.once({"bounds": {"side": side, "alignment": alignment}})


def _explained_end(attempts: Attempts, run: Run) -> Run:
    """Unless one of the user's kernels is to blame, a run with the usual alignment takes this one's place.

    Any kernel may rely on that alignment, and a framework's may count on its own allocator's padding.
    """
    failed, stray = _pinpointed(attempts, run, _END)
    if stray and stray.is_users:
        return failed
    relaxed = _run(attempts, _END, _USUAL)
    if not _went_astray(relaxed):
        return relaxed
    return failed if stray else _pinpointed(attempts, relaxed, _END, _USUAL)[0]


def _pinpointed(
    attempts: Attempts, run: Run, side: int, alignment: int = _TIGHT
) -> tuple[Run, StrayAccess | None]:
    """The run as an error that says what a rerun found, and the access if one was seen."""
    rerun = attempts.once({"bounds": {"side": side, "alignment": alignment}, "pinpoint": {}})
    strays = rerun.events_of(StrayAccess) or run.events_of(StrayAccess)
    stray = strays[0] if strays else None
    reason = _describe(stray, side, rerun.events_of(TensorArgument))
    if stray:
        run = run.with_events(stray, Cause(RunStatus.ERROR, reason))
    return replace(run, status=RunStatus.ERROR, reason=reason, output=None, skipped=False), stray


def _went_astray(run: Run) -> bool:
    return bool(run.events_of(IllegalAddress) or run.events_of(StrayAccess))


def _describe(stray: StrayAccess | None, side: int, tensors: list[TensorArgument]) -> str:
    """Such as "scale (ops.py:9) reads past the end of its argument x (float32, 1000): at byte 4,000 of ..."."""
    if stray is None or not stray.block:
        kernel = plain_name(stray.kernel) if stray else "a kernel that a rerun could not name"
        edge = "ends" if side == _END else "starts"
        return f"{kernel} makes an illegal memory access when each allocation {edge} at unmapped memory."
    kernel = plain_name(stray.kernel) if stray.kernel else "a kernel or a copy"
    if stray.source:
        kernel += f" ({os.path.basename(stray.source)})"
    offset = stray.address - stray.block
    if stray.is_freed and 0 <= offset < stray.size:
        where = "the freed memory of"
    else:
        where = "before the start of" if offset < 0 else "past the end of"
    origin = f", allocated in {stray.origin}" if stray.origin else ""
    return (
        f"{kernel} {stray.verb}s {where} {_argument(stray, tensors)}: "
        f"at byte {offset:,} of a block of {stray.size:,} bytes{origin}."
    )


def _argument(stray: StrayAccess, tensors: list[TensorArgument]) -> str:
    for tensor in reversed(tensors):
        if tensor.kernel == stray.kernel and 0 <= tensor.address - stray.block < stray.size:
            return f"its argument {tensor.name} ({tensor.description})"
    return f"its argument {stray.argument + 1}" if stray.argument >= 0 else "an allocation"


def _share_unguarded(run: Run) -> str:
    counts = run.events_of(BlocksChecked)
    guarded = sum(count.guarded for count in counts)
    with_canaries = sum(count.with_canaries for count in counts)
    unchecked = sum(count.unchecked for count in counts)
    if not with_canaries and not unchecked:
        return ""
    return (
        f"{guarded:,} of {guarded + with_canaries + unchecked:,} allocations were guarded; "
        f"{with_canaries:,} had only canaries, which show writes, and {unchecked:,} were not checked."
    )
