"""What the user's pytest and the pytest of one target tell each other, inside a worker's messages."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...model.failures import FailedStatement
from ...model.observations import Observations
from ...model.states import Outcome
from .file_use import FileUse

UNCOLLECTED = "could not be collected"  # in the reason of a test whose file failed to import


@dataclass
class Seeds:
    """The seeds that plugins drew in the user's pytest."""

    options: dict[str, int | str] = field(default_factory=dict)
    worker_inputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by the plugin's package


@dataclass(frozen=True)
class Invocation:
    """How the user's pytest was started, so that a target's can be started in the same way.

    While it `is_early`, that pytest is not yet configured, and the fields from `seeds` on are not known.
    """

    args: list[str]
    plugins: list[str]  # those that were passed to `pytest.main` by name
    cwd: str
    root: Path
    env: dict[str, str]  # from before any conftest file could change it
    path: list[str]
    helpers: tuple[str, ...]  # `watch` in the config file
    config_folder: str
    setup: str  # `worker_setup`
    turn_file: str  # see `Turn`
    own_folders: tuple[str, ...]  # those that we write to, and no test does
    is_early: bool = True
    seeds: Seeds = field(default_factory=Seeds)
    basetemp: str = ""
    worker_input: dict[str, Any] | None = None  # xdist's, in one of its workers
    coverage_file: str = ""
    has_log_file: bool = False


@dataclass
class Collection:
    """What a target collected: the details of its first reply."""

    tests: set[str] = field(default_factory=set)  # the ids of those that it can run
    selected: list[str] = field(default_factory=list)  # of those, the ones that the user asked for, in order
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by the id of a file or a class
    errors: dict[str, str] = field(default_factory=dict)  # likewise, the traceback
    random_states: dict[str, Any] | None = None


@dataclass(frozen=True)
class TestTask:
    """Which test to run."""

    __test__ = False

    test_id: str
    next_id: str | None  # pytest keeps the fixtures that the next test needs
    random_states: dict[str, Any] | None  # to start from
    disowned: frozenset[str] = frozenset()  # see `OwnFiles.begin`


@dataclass(frozen=True)
class XfailMark:
    """An `xfail` mark whose condition holds on a target."""

    reason: str
    strict: bool
    covers_differs: bool  # its `raises` allows for that


@dataclass
class TestDetails:
    """What one run of a test leaves for the user's pytest, beside how it ended."""

    __test__ = False

    observations: Observations = field(default_factory=Observations)
    uses_fixture: bool = False  # it asked for the `gpuequiv` fixture by name, and was stopped there
    xfail_reason: str = ""  # that of its xfail mark, whether or not it failed
    xpassed: XfailMark | None = None  # that mark, if the test passed in spite of it
    statements: list[FailedStatement] = field(default_factory=list)  # those that failed it
    failed_by_clock: bool = False  # an assertion failed in code that times something
    failed_by_looking: bool = False  # likewise, in code that asks whether files exist
    failed_by_io: bool = False  # it raised an OSError, or met the end of a file
    remark: str = ""  # for its cell
    notes: list[str] = field(default_factory=list)  # for the report
    should_stop: str = ""  # why the session must stop here
    should_fail: str = ""  # likewise, and why it then fails
    logged: str = ""  # for pytest's log file
    files: FileUse = field(default_factory=FileUse)
    shared_fixtures: list[str] = field(default_factory=list)  # those above function scope that it set up
    sections: list[tuple[str, str]] = field(default_factory=list)  # captured output
    properties: list[tuple[str, str]] = field(default_factory=list)  # from `record_property`
    # The category, text, file and line of each.
    warnings: list[tuple[type[Warning], str, str, int]] = field(default_factory=list)
    random_states: dict[str, Any] | None = None  # as it ended
    outcome: Outcome = Outcome.PASSED  # the parent fills this in
