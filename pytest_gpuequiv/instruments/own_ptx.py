"""JIT-compiles the user's kernels alone, where the whole process cannot run from PTX."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..model.events import KernelRan
from ..model.results import Run
from ..model.states import RunStatus
from ..model.targets import FORCE_JIT, Changes, Target, Variation
from ..probe.vendors import is_vendors
from .attempts import Attempts
from .base import Instrument

_WHOLE_PROCESS: Variation = {}
OWN_CODE: Variation = {"own_ptx": {}}
_NO_FILE = ""  # among the obstacles: a run that compiled nothing, with no file to blame


class OwnPtx(Instrument):
    """It makes the runs of the mode `ptx`, and is on only in those that need it."""

    name = "own_ptx"
    patches = (
        ("triton", "pytest_gpuequiv.frameworks.triton.entry:compile_for_jit"),
        ("cupy", "pytest_gpuequiv.frameworks.cupy.compiling:compile_for_jit"),
    )

    def environment(self, target: Target, inherited: Mapping[str, str], scratch: Path) -> Changes:
        return {FORCE_JIT: None}

    def runs(self, attempts: Attempts) -> list[Run]:
        """Try the whole process first, unless an earlier job has shown that its libraries cannot do that.

        The memory holds the vendors' files that have no PTX for this GPU, each with the error that showed it.
        """
        own = None
        if attempts.memory:
            own = attempts.unsettled(OWN_CODE)
            libraries = _libraries(own)
            if libraries & attempts.memory.keys() or not libraries:
                return _own_runs(attempts, own)
        whole = attempts.unsettled(_WHOLE_PROCESS)
        obstacles = _obstacles(whole)
        if not obstacles:
            return attempts.repeated(_WHOLE_PROCESS, whole)
        attempts.memory.update(obstacles)
        return _own_runs(attempts, own or attempts.unsettled(OWN_CODE))


def _libraries(run: Run) -> set[str]:
    """The files whose kernels it launched."""
    kernels = run.evidence.events_of(KernelRan) if run.evidence else []
    return {kernel.origin for kernel in kernels if kernel.in_library}


def _obstacles(run: Run) -> dict[str, str]:
    """What kept a run of the whole process from testing PTX, if none of it is the user's doing."""
    evidence = run.evidence
    if evidence is None or evidence.gap or run.timed_out:
        return {}
    if evidence.load_errors and all(is_vendors(error.binary) for error in evidence.load_errors):
        return {error.binary: f"CUDA error {error.code}" for error in evidence.load_errors}
    if (
        evidence.launches
        and evidence.jit is False
        and not evidence.load_errors
        and run.status == RunStatus.OK
    ):
        return {_NO_FILE: ""}
    return {}


def _own_runs(attempts: Attempts, first: Run) -> list[Run]:
    runs = attempts.repeated(OWN_CODE, first)
    compiled_nothing = first.status == RunStatus.OK and first.evidence and first.evidence.jit is False
    blamed = sorted(_libraries(first) & attempts.memory.keys())
    if compiled_nothing and blamed and not (first.evidence and first.evidence.load_errors):
        reason = (
            "nothing was JIT-compiled: it launched no kernel of your own that has PTX, and "
            f"{os.path.basename(blamed[0])} holds none for this GPU ({attempts.memory[blamed[0]]})."
        )
        runs[-1] = replace(runs[-1], reason=reason)
    return runs
