"""Makes the runs of the mode `bounds`, and says which kernel went astray, where and in which block."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...hardware.binaries.names import plain_name
from ...model.events import Cause, Event, TensorArgument
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import Changes, InstrumentSettings, Target
from ..attempts import Attempts, suspected_of_a_race
from ..base import Instrument

_FRAMEWORKS = "pytest_gpuequiv.frameworks"
_END, _START = 1, 2  # as in bounds.c
_CUPYS_FILE = re.compile(r"[0-9a-f]{32,}[.\w]*:")  # it names a kernel's source by a hash
_NEEDS_ALIGNMENT = (
    "it needed blocks aligned to 512 bytes, so a read just past a block was checked only in kernels with PTX."
)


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

    A run's setting is that `side`.
    """

    name = "bounds"
    is_mode = True
    patches = (
        ("torch", f"{_FRAMEWORKS}.torch.guarding:install"),
        ("cupy", f"{_FRAMEWORKS}.cupy.guarding:install"),
    )

    def settings(self, target: Target) -> InstrumentSettings:
        """Blocks that come before the first run, such as a test module's constants, are guarded at their ends."""
        return {"side": _END} if target.mode == self.name else {}

    def environment(self, target: Target, inherited: Mapping[str, str], scratch: Path) -> Changes:
        # With it, JAX tells the driver each array's size.
        return {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async"}

    def runs(self, attempts: Attempts) -> list[Run]:
        runs: list[Run] = []
        for _ in range(attempts.repeats):
            runs += _both_sides(attempts)
            if runs[-1].status != RunStatus.OK:
                return runs
        remark = _NEEDS_ALIGNMENT if _has_usual_alignment(runs[-2]) else ""
        runs[-1] = runs[-1].with_remarks(remark, _share_unguarded(runs[-1]))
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


class UsualAlignment(Instrument):
    """Beside `bounds`, it keeps PyTorch's and CuPy's alignment of 512 bytes, which code is free to rely on.

    Its runs have a process of their own, so no block is left from a run without it.
    """

    name = "usual_alignment"


def _both_sides(attempts: Attempts) -> list[Run]:
    """A run for each side. Only the end's gives blocks an unusual alignment, and garbage just past them."""
    end = _run(attempts, _END)
    if _went_astray(end):
        end = _after_a_stray(attempts, end)
    if end.timed_out or _went_astray(end) or not (end.failed or end.status == RunStatus.OK):
        return [end]
    start = _run(attempts, _START)
    if _went_astray(start):
        return [_blamed(start, _run(attempts, _START, Pinpoint.name), _START)]
    if start.status == RunStatus.OK and not (attempts.are_alike(end, start) or _has_usual_alignment(end)):
        end = _after_a_difference(attempts, end, start)
    return [end, suspected_of_a_race(start)] if end.status == RunStatus.OK else [end]


def _run(attempts: Attempts, side: int, *others: str) -> Run:
    """`others` name the instruments that are on beside this one."""
    return attempts.once({"bounds": {"side": side}} | {name: {} for name in others})


def _after_a_stray(attempts: Attempts, end: Run) -> Run:
    """It stands, unless a rerun blames a framework's kernel. That may count on its own allocator's padding."""
    rerun = _run(attempts, _END, Pinpoint.name)
    strays = rerun.events_of(StrayAccess)
    if strays and strays[0].kernel and not strays[0].is_users:
        padded = _with_usual_alignment(attempts)
        if not _went_astray(padded) or _users_went_astray(padded):
            return padded
    return _blamed(end, rerun, _END)


def _after_a_difference(attempts: Attempts, end: Run, start: Run) -> Run:
    """Only the end's run went wrong. It read a canary, or has a race, or needs more alignment."""
    rerun = _run(attempts, _END, Pinpoint.name)
    if _users_went_astray(rerun):
        return _blamed(end, rerun, _END)
    if not attempts.are_alike(rerun, start):
        padded = _with_usual_alignment(attempts)
        # A race may pass once by luck, so alignment counts as the cause only after a second run.
        if _went_astray(padded) or attempts.are_alike(padded, _run(attempts, _END, UsualAlignment.name)):
            return padded
    return suspected_of_a_race(end)


def _with_usual_alignment(attempts: Attempts) -> Run:
    """A run to take the end's place. Its padding would hide a stray read, so a rerun checks each address."""
    run = _run(attempts, _END, UsualAlignment.name)
    rerun = _run(attempts, _END, UsualAlignment.name, Pinpoint.name)
    if _went_astray(run) or _users_went_astray(rerun):
        return _blamed(run, rerun, _END)
    return run


def _blamed(run: Run, rerun: Run, side: int) -> Run:
    """The run as an error that says what its pinpointing rerun found."""
    strays = rerun.events_of(StrayAccess) or run.events_of(StrayAccess)
    stray = strays[0] if strays else None
    reason = _describe(stray, side, rerun.events_of(TensorArgument))
    if stray:
        run = run.with_events(stray, Cause(RunStatus.ERROR, reason))
    return replace(run, status=RunStatus.ERROR, reason=reason, output=None, skipped=False)


def _has_usual_alignment(run: Run) -> bool:
    return UsualAlignment.name in run.variation


def _users_went_astray(run: Run) -> bool:
    return any(stray.is_users for stray in run.events_of(StrayAccess))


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
        kernel += f" ({_CUPYS_FILE.sub('line ', os.path.basename(stray.source))})"
    offset = stray.address - stray.block
    if stray.is_freed and 0 <= offset < stray.size:
        where = "the freed memory of"
    else:
        where = "before the start of" if offset < 0 else "past the end of"
    origin = f", allocated in {stray.origin}" if stray.origin else ""
    return (
        f"{kernel} {stray.verb or 'stray'}s {where} {_argument(stray, tensors)}: "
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
