"""What passes between the user's pytest and the pytest of one target."""

from dataclasses import dataclass, field
from typing import Any

from ...model.observations import Observations
from ...model.targets import Target, Variation


@dataclass(frozen=True)
class Invocation:
    """How the user's pytest was started, so that a target's can be started in the same way."""

    args: list[str]
    plugins: list[str]  # those that were passed to `pytest.main` by name
    cwd: str
    env: dict[str, str]  # from before any conftest file could change it
    path: list[str]
    basetemp: str
    worker_input: dict[str, Any] | None  # xdist's, in one of its workers
    helpers: tuple[str, ...]  # `watch` in the config file
    config_folder: str
    setup: str  # `worker_setup`
    coverage_file: str
    runs_tests: bool  # False where pytest only lists things


@dataclass(frozen=True)
class Start:
    """The first message."""

    invocation: Invocation
    target: Target
    log: str


@dataclass
class Collection:
    """The answer to it: what that target collected."""

    tests: set[str] = field(default_factory=set)  # the ids of those that it can run
    selected: list[str] = field(default_factory=list)  # of those, the ones that the user asked for, in order
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by the id of a file or a class
    errors: dict[str, str] = field(default_factory=dict)  # likewise, the traceback


@dataclass(frozen=True)
class Request:
    """Run one test."""

    test_id: str
    next_id: str | None  # pytest keeps the fixtures that the next test needs
    variation: Variation
    random_states: dict[str, Any] | None  # those that the test's first run started from


@dataclass
class Reply:
    """How it ended."""

    outcome: str = "passed"  # or "failed", "skipped", "xfailed", or "uses fixture"
    reason: str = ""  # one line. Beside "passed", that of an xfail mark.
    traceback: str = ""
    observations: Observations = field(default_factory=Observations)
    remark: str = ""  # for its cell
    stops: bool = False  # it called `pytest.exit`
    note: str = ""  # for the report
    sections: list[tuple[str, str]] = field(default_factory=list)  # captured output
    properties: list[tuple[str, str]] = field(default_factory=list)  # from `record_property`
    warnings: list[tuple[type[Warning], str, str, int]] = field(
        default_factory=list
    )  # category, text, file, line
    random_states: dict[str, Any] | None = None
    has_context: bool | None = None
    broken: bool = False  # this process must not be used again
    libraries: dict[str, str] = field(default_factory=dict)
