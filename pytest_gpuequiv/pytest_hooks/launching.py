"""Starts the targets' own pytests. Where it can, it does so before this process imports any conftest file.

Such a file often imports PyTorch and more, which takes seconds. With a head start, every process does that at once.
"""

import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import pytest

from ..config.file import load_config
from ..config.settings import CallOptions, parse_settings
from ..execution.executor import Executor
from ..execution.modes import mode_of
from ..execution.suite.job import lease_pytest
from ..execution.suite.messages import Invocation
from ..execution.worker.parent import Worker
from ..hardware.archs import CPU
from ..session.core import Session
from .seeds import seeds_of

# The options that decide which targets there are, and how each is started.
_TARGET_OPTIONS = ("archs", "modes", "as", "devices", "evidence", "poison", "worker_setup", "jobs")


def targets_at_once(config: pytest.Config, session: Session) -> int:
    """How many targets run a test at the same time: one for each core that xdist leaves this process."""
    if session.settings.jobs:
        return session.settings.jobs
    if any(device.exclusive for device in session.plan.devices):
        return len(session.plan.devices)
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    return max(len(os.sched_getaffinity(0)) // workers, len(session.plan.devices), 1)


def start_workers(config: pytest.Config, session: Session, invocation: Invocation) -> list[Worker]:
    """Start those that are not running. With cores to spare, that includes those that a test may never need."""
    has_spare_cores = targets_at_once(config, session) > len(session.targets(CallOptions()))
    return list(each_worker(session, invocation, are_all_wanted=has_spare_cores))


def each_worker(
    session: Session, invocation: Invocation, *, are_all_wanted: bool = False
) -> Iterator[Worker]:
    """Borrow each target's worker in turn. One that is not running is started.

    Where the host stands in for cards, its plain targets run only the tests that need no CUDA. There may be none.
    """
    policy = session.policy(CallOptions())
    targets = session.targets(CallOptions())
    if any(target.card and target.arch == CPU for target in targets) and not are_all_wanted:
        targets = [target for target in targets if target.card or target.arch != CPU]
    for target in targets:
        for variation in mode_of(target).likely_variations if are_all_wanted else [{}]:
            with lease_pytest(session.executor, invocation, target, variation, policy) as worker:
                yield worker


def early_invocation(config: pytest.Config, session: Session, first_env: Mapping[str, str]) -> Invocation:
    """What is known before pytest is configured. `first_env` is the environment from before any conftest file."""
    env, own, scratch = dict(first_env), session.config, session.executor.scratch.root
    # Parameters that come from a set must come in one order on every target.
    env.setdefault("PYTHONHASHSEED", str(random.SystemRandom().randrange(1, 1 << 32)))
    if targets_at_once(config, session) > 1:
        env.setdefault("OMP_WAIT_POLICY", "passive")  # or idle threads would spin on the other targets' cores
    return Invocation(
        args=list(map(str, config.invocation_params.args)),
        plugins=[name for name in config.invocation_params.plugins or () if isinstance(name, str)],
        cwd=str(config.invocation_params.dir),
        root=config.rootpath,
        env=env,
        path=list(sys.path),
        helpers=own.watch,
        config_folder=str(own.path.parent if own.path else config.rootpath),
        setup=session.settings.worker_setup,
        turn_file=str(scratch / "turn"),
        own_folders=(str(scratch),),
    )


def whole_invocation(config: pytest.Config, session: Session, first_env: Mapping[str, str]) -> Invocation:
    early = early_invocation(config, session, first_env)
    worker_input = getattr(config, "workerinput", None)
    basetemp = str(config.invocation_params.dir / config.option.basetemp) if config.option.basetemp else ""
    # Under xdist, each worker's folder lies in the one that the user named.
    above = os.path.dirname(basetemp) if worker_input else basetemp
    folders: list[str | Path | None] = [
        *early.own_folders,
        above,
        session.settings.record,
        session.settings.repro,
    ]
    return replace(
        early,
        is_early=False,
        own_folders=tuple(os.path.abspath(folder) for folder in folders if folder),
        seeds=seeds_of(config),
        basetemp=basetemp,
        worker_input=worker_input,
        coverage_file=_coverage_file(config),
        has_log_file=log_file_of(config) is not None,
    )


def log_file_of(config: pytest.Config) -> TextIO | None:
    """The open file of pytest's `--log-file` or `log_file`, if there is one."""
    plugin: Any = config.pluginmanager.get_plugin("logging-plugin")
    if plugin is None or plugin.log_file_handler.baseFilename == os.devnull:
        return None
    stream: TextIO = plugin.log_file_handler.stream
    return stream


def _coverage_file(config: pytest.Config) -> str:
    """Where pytest-cov gathers its data, if it does so in this process."""
    controller: Any = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    if controller is None or hasattr(config, "workerinput"):
        return ""
    return os.path.abspath(str(controller.cov.config.data_file))


class HeadStart:
    """Workers that load their conftest files, and then wait for the whole `Invocation`.

    A conftest file may yet change the options or the visible GPUs. The session then starts others in their place.
    """

    def __init__(self, config: pytest.Config, given: Mapping[str, Any], first_env: dict[str, str]) -> None:
        """It adds to `first_env` what it chose for the targets, so that the session chooses the same."""
        self.workers: list[Worker] = []
        self._progress: Callable[[str], None] = print
        self._executor: Executor | None = None
        config.add_cleanup(self._close)
        flags = config.known_args_namespace
        # xdist and pytest-cov have not yet decided what a target needs from them.
        if any(getattr(flags, name, None) for name in ("numprocesses", "tx", "looponfail", "cov_source")):
            return
        with suppress(ValueError):  # the session will report it
            own = load_config(config.rootpath)
            chosen = {name: given.get(name) for name in _TARGET_OPTIONS} | {"allow_missing": True}
            settings = parse_settings(chosen, own, "")
            session = Session(settings, own, config.rootpath, prefix="", progress=self._report)
            if targets_at_once(config, session) > len(session.plan.devices) > 0:
                self._executor = session.executor
                invocation = early_invocation(config, session, first_env)
                first_env.update(invocation.env)
                self.workers = start_workers(config, session, invocation)

    def hand_over(self, session: Session, progress: Callable[[str], None]) -> None:
        if self._executor:
            session.executor, self._executor, self._progress = self._executor, None, progress

    def _report(self, line: str) -> None:
        self._progress(line)

    def _close(self) -> None:
        if self._executor:
            self._executor.close()
