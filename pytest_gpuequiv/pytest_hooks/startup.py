"""Starts a session from pytest's options, and registers its hooks."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from ..config.file import Preflight, load_config
from ..config.settings import CallOptions, parse_settings
from ..doctor import preflight
from ..report.files import write_reports
from ..report.model import Report
from ..session.core import Session
from .launching import HeadStart
from .summary import SummaryHooks, finish_recording
from .tests import TestHooks
from .tracebacks import TracebackHooks
from .watching import WatchHooks
from .wrap import WrapHooks

PREFIX = "--gpuequiv-"


def start(
    config: pytest.Config,
    given: Mapping[str, Any],
    first_env: Mapping[str, str],
    head_start: HeadStart | None,
    *,
    runs_tests: bool,
) -> TestHooks:
    """Raises `pytest.UsageError` if the options are wrong, or the machine does not meet them.

    `first_env` is the environment from before any conftest file was loaded. `runs_tests` is false where
    pytest only lists things.
    """
    worker_input = getattr(config, "workerinput", None)
    distributed = config.pluginmanager.has_plugin("dsession")
    # A long run's progress must get past pytest's capturing, from any thread.
    terminal = os.fdopen(os.dup(2), "w", buffering=1, errors="replace")
    config.add_cleanup(terminal.close)

    def progress(line: str) -> None:
        print(f"\n{line}", file=terminal)

    try:
        own = load_config(config.rootpath)
        settings = parse_settings(given, own, PREFIX)
        if settings.accept and f"{PREFIX}accept" not in map(str, config.invocation_params.args):
            raise ValueError(
                f"type {PREFIX}accept on the command line: as a setting, it would let every run pass"
            )
        if not runs_tests:
            settings = parse_settings({**given, "allow_missing": True, "record": None}, own, PREFIX)
        session = Session(settings, own, config.rootpath, prefix=PREFIX, progress=progress)
        if head_start:
            head_start.hand_over(session, progress)
        config.add_cleanup(session.close)
        if settings.wrap and runs_tests:
            _require_wrappable(session)
        if worker_input is None and runs_tests:
            _run_preflight(session, keep_workers=not distributed)
        session.start_recording(worker_input["testrunuid"] if worker_input else "")
    except ValueError as error:
        with suppress(OSError):
            paths = {view: Path(given[view]) for view in ("json", "markdown", "html") if given.get(view)}
            write_reports(Report(problems=[str(error)]), **paths)
        raise pytest.UsageError(f"gpuequiv: {error}") from None
    hooks = TestHooks(session, config)
    # These options show the fixtures of this process, and run no test.
    shows_setup = getattr(config.option, "setuponly", False) or getattr(config.option, "setupplan", False)
    if settings.wrap and not shows_setup:  # before the hooks that shard the tests, since it adds some
        started_early = head_start.workers if head_start else []
        config.pluginmanager.register(WrapHooks(hooks, config, first_env, started_early), "gpuequiv-wrap")
    if settings.audit or (settings.wrap and own.watch):  # a wrong name in `watch` is then a usage error
        folder = own.path.parent if own.path else config.rootpath
        config.pluginmanager.register(WatchHooks(own.watch, folder, rates=settings.audit), "gpuequiv-watch")
    config.pluginmanager.register(hooks, "gpuequiv-tests")
    if worker_input:
        config.pluginmanager.register(_WorkerHooks(session), "gpuequiv-summary")
    else:
        summary = SummaryHooks(session, runs_tests=runs_tests)
        config.pluginmanager.register(summary, "gpuequiv-summary")
        config.pluginmanager.register(TracebackHooks(summary.repeats, summary.has_row), "gpuequiv-tracebacks")
    return hooks


def _require_wrappable(session: Session) -> None:
    if not (session.plan.devices or session.recorded):
        raise ValueError(
            f"{PREFIX}wrap: there is no target to run on: {session.plan.machine.describe()}. "
            f"{PREFIX}archs=cpu runs on the host"
        )
    for device in session.plan.devices:
        if device.exclusive and sum(target.device == device for target in session.targets(CallOptions())) > 1:
            raise ValueError(
                f"{PREFIX}wrap keeps a process open for each target, and {device.name} is in exclusive-process "
                f"mode, which admits one. Pass {PREFIX}modes=native and no stand-ins"
            )


def _run_preflight(session: Session, *, keep_workers: bool) -> None:
    """With no GPU in use there is nothing to check: those tests will skip, or be replayed."""
    wanted = session.config.preflight
    if wanted == Preflight() or not any(device.platform for device in session.plan.devices):
        return
    problems = preflight.machine_problems(session, wanted)
    problems = problems or preflight.code_problems(preflight.try_code(session, wanted))
    if not keep_workers:
        session.close()
    if problems:
        raise ValueError("\n  ".join([f"the preflight in {session.config.path} failed:", *problems]))


class _WorkerHooks:
    """Ends the session of one xdist worker. The controller makes the report."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        finish_recording(self._session, session, exitstatus)
        self._session.close()
