"""The pytest hooks of --gpuequiv-wrap in the user's own process: each test is run by the targets, and reported here."""

import functools
import os
import random
import sys
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from ..config.settings import CallOptions
from ..execution.suite.company import Company
from ..execution.suite.job import UsesFixture, collection_of, holds, lease_pytest
from ..execution.suite.messages import Collection, Invocation
from ..execution.suite.paths import SharedPaths
from ..execution.suite.suite import WrappedSuite
from ..execution.worker.parent import Worker
from ..hardware.archs import CPU
from .seeds import seeds_of
from .tests import TestHooks, test_id, uses_fixture
from .wrapped_test import WrappedTest, log_file_of


class _CollectedElsewhere(pytest.Item):
    """A test that a target collected and this process did not, such as one that only another card has."""

    def runtest(self) -> None:
        pytest.skip("it uses the gpuequiv fixture, and is collected only on another target")

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, 0, self.name


class WrapHooks:
    """Lives in each process that would run tests. `env` is the environment from before the first conftest file."""

    def __init__(self, hooks: TestHooks, config: pytest.Config, env: Mapping[str, str]) -> None:
        self._hooks, self._session = hooks, hooks.session
        self._config, self._env = config, env
        self._collected: dict[str, pytest.Item] = {}

    @functools.cached_property
    def _invocation(self) -> Invocation:
        config, own = self._config, self._session.config
        env = dict(self._env)
        # Parameters that come from a set must come in one order on every target.
        env.setdefault("PYTHONHASHSEED", str(random.SystemRandom().randrange(1, 1 << 32)))
        if self._at_once > 1:  # OpenMP's idle threads would spin on the cores that other targets need
            env.setdefault("OMP_WAIT_POLICY", "passive")
        basetemp = (
            str(config.invocation_params.dir / config.option.basetemp) if config.option.basetemp else ""
        )
        scratch, settings = self._session.executor.scratch.root, self._session.settings
        # Under xdist, each worker's folder lies in the one that the user named.
        above = os.path.dirname(basetemp) if hasattr(config, "workerinput") else basetemp
        own_folders: list[str | Path | None] = [above, scratch, settings.record, settings.repro]
        return Invocation(
            args=list(map(str, config.invocation_params.args)),
            plugins=[name for name in config.invocation_params.plugins or () if isinstance(name, str)],
            cwd=str(config.invocation_params.dir),
            env=env,
            path=list(sys.path),
            basetemp=basetemp,
            worker_input=getattr(config, "workerinput", None),
            helpers=own.watch,
            config_folder=str(own.path.parent if own.path else config.rootpath),
            setup=self._session.settings.worker_setup,
            coverage_file=_coverage_file(config),
            seeds=seeds_of(config),
            has_log_file=log_file_of(config) is not None,
            turn_file=str(scratch / "turn"),
            own_folders=tuple(os.path.abspath(folder) for folder in own_folders if folder),
        )

    @functools.cached_property
    def _at_once(self) -> int:
        """How many targets run a test at the same time: one for each core that xdist leaves this process."""
        session = self._session
        if session.settings.jobs:
            return session.settings.jobs
        if any(device.exclusive for device in session.plan.devices):
            return len(session.plan.devices)
        workers = getattr(self._config, "workerinput", {}).get("workercount", 1)
        return max(len(os.sched_getaffinity(0)) // workers, len(session.plan.devices), 1)

    @functools.cached_property
    def _suite(self) -> WrappedSuite:
        invocation = self._invocation
        shared = SharedPaths(self._config.rootpath, invocation.own_folders)
        shared.add_caches()
        room = os.path.dirname(invocation.basetemp) if invocation.worker_input else ""
        company = Company(self._at_once, shared, invocation.turn_file, room)
        self._config.add_cleanup(company.close)
        return WrappedSuite(invocation, company)

    def _workers(self, *, are_all_wanted: bool = False) -> Iterator[Worker]:
        """Borrow each target's worker in turn. One that is not running is started.

        Where the host stands in for cards, its plain targets run only the tests that need no CUDA. There may be none.
        """
        session = self._session
        policy = session.policy(CallOptions())
        targets = session.targets(CallOptions())
        if any(target.card and target.arch == CPU for target in targets) and not are_all_wanted:
            targets = [target for target in targets if target.card or target.arch != CPU]
        for target in targets:
            with lease_pytest(session.executor, self._invocation, target, {}, policy) as worker:
                yield worker

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if not self._config.pluginmanager.has_plugin("dsession"):  # xdist's controller collects nothing
            has_spare_cores = self._at_once > len(self._session.targets(CallOptions()))
            list(self._workers(are_all_wanted=has_spare_cores))  # they collect while this process does

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected[item.nodeid] = item

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Add the tests that only some targets have."""
        timeout = self._session.settings.timeout
        collections = [collection_of(worker.ready(timeout)) for worker in self._workers()]
        self._suite.collected_states = next(filter(None, (each.random_states for each in collections)), None)
        present = _distinct_ids(items)
        _require_stable_ids(present, collections)
        for collection in collections:
            # A file that cannot be collected there must fail something.
            unclaimed = [file for file in collection.errors if not any(holds(file, name) for name in present)]
            for name in [*collection.selected, *filter(None, unclaimed)]:
                # One that this process dropped and every target kept was dropped by an option, such as --stepwise.
                is_dropped = name in self._collected and all(name in other.tests for other in collections)
                if name not in present and not is_dropped:
                    present.add(name)
                    items.append(self._collected.get(name) or _item_for(session, name))
        self._collected.clear()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, Any, Any]:
        result = yield
        problems = (
            self._session.end_workers()
        )  # before other plugins gather what the tests left, such as coverage
        getattr(self._config, "workeroutput", {})["gpuequiv_problems"] = problems
        self._session.problems += problems
        if problems and self._session.writer:
            self._session.writer.whole = False
        return result

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """In xdist's controller, as a worker ends."""
        self._session.problems += getattr(node, "workeroutput", {}).get("gpuequiv_problems", [])

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """pytest-timeout's limit holds on each target, and not for all together."""
        return None if uses_fixture(item) else True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if uses_fixture(item):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        try:
            reports = WrappedTest(item, self._hooks, self._suite).run(nextitem)
        except UsesFixture:
            return None
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True


def _coverage_file(config: pytest.Config) -> str:
    """Where pytest-cov gathers its data, if it does so in this process."""
    controller: Any = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    if controller is None or hasattr(config, "workerinput"):
        return ""
    return os.path.abspath(str(controller.cov.config.data_file))


def _distinct_ids(items: list[pytest.Item]) -> set[str]:
    """A target is told which test to run by its id alone."""
    first: dict[str, pytest.Item] = {}
    for item in items:
        other = first.setdefault(test_id(item), item)
        if (other.path, other.name) != (item.path, item.name):
            raise pytest.UsageError(
                f"gpuequiv: {other.path} and {item.path} both have a test with the id {item.nodeid}: "
                "pass a --rootdir that holds both"
            )
    return set(first)


def _require_stable_ids(own: set[str], collections: list[Collection]) -> None:
    """A test with another id in each process would run on one target each time, and be compared with nothing."""
    counts = Counter(name for collection in collections for name in collection.tests)
    lone = {name.partition("[")[0] for name, count in counts.items() if count == 1 and name not in own}
    for name in sorted(own - counts.keys()):
        if len(collections) > 1 and name.partition("[")[0] in lone:
            raise pytest.UsageError(
                f"gpuequiv: {name} has another id on every target: give it parameters, or ids, that do not change"
            )


def _item_for(session: pytest.Session, nodeid: str) -> pytest.Item:
    file, _, name = nodeid.partition("::")
    path = session.config.rootpath / file
    return _CollectedElsewhere.from_parent(session, name=name or file, nodeid=nodeid, path=path)
