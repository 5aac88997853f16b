"""What passes between a worker and its parent.

The parent sends one `Start`, and the worker answers with a `Reply` once it is ready. For each run the parent
then sends a `Request`, and the worker answers with some `Step`s and a `Reply`.
"""

import enum
import signal
from dataclasses import dataclass, field
from typing import Any

from ...model.states import Outcome
from ...model.targets import Target, Variation
from .modules import ModuleFile

DUMP_STACK = signal.SIGUSR2  # asks a worker that has timed out where it is


@dataclass(frozen=True)
class Start:
    """How to start a worker.

    Attributes:
        runner: "module:function". The worker calls it with its `Server`, and exits with what it returns.
        settings: whatever else the runner needs.
        setup: the user's `worker_setup`, as "module:function".
        starts_cuda: whether the worker starts CUDA at once, to confirm its cards. Otherwise the user's code
            does, and may fork first.
        holds_fixtures: whether the worker is a pytest session. Such a worker is kept however long it is
            idle, is given time for its teardown, and fails the run if it ends badly.
        is_early: whether the worker waits, as it starts, for the parent to send its final `settings`. If it
            then fails to start, another takes its place.
    """

    runner: str
    target: Target
    cwd: str
    path: list[str]
    settings: Any = None
    setup: str = ""
    starts_cuda: bool = False
    holds_fixtures: bool = False
    is_early: bool = False


@dataclass(frozen=True)
class Request:
    """Asks for one run. Only the runner reads `task`, which says what to run."""

    name: str  # for lines of progress
    target: Target
    variation: Variation
    path: list[str]  # the parent's `sys.path`
    task: Any


class Step(enum.Enum):
    """What a worker says before its reply, so that its parent holds the GPU's lock only while that is needed."""

    LOADED = enum.auto()  # the task is ready to run: the worker waits for the lock, and the timeout starts
    # A worker that holds fixtures is taken to be `LOADED` at once, unless it says this first.
    PREPARING = enum.auto()
    COMPILING = enum.auto()
    COMPILED = enum.auto()  # the worker waits for the lock again
    # It forks with CUDA started. The parent may end the worker, and use one without `starts_cuda`.
    FORKING = enum.auto()


@dataclass
class Reply:
    """How a run, or the worker's start, ended. Only the job reads `details`."""

    outcome: Outcome = Outcome.PASSED
    reason: str = ""  # one line
    traceback: str = ""
    details: Any = None
    seconds: float = 0.0
    broken: bool = False  # the worker must not be used again
    has_context: bool | None = None
    drew_gpu_random: bool = False
    libraries: dict[str, str] = field(default_factory=dict)
    imported: dict[str, ModuleFile] = field(default_factory=dict)  # the user's modules, since the last reply
    # The parent fills these in.
    printed: str = ""  # the end of what the worker wrote to its standard streams
    timed_out: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome == Outcome.FAILED
