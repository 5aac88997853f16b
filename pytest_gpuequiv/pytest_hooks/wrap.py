"""The pytest hooks of --gpuequiv-wrap in the user's own process: each test is run by the targets, and reported here."""

import functools
import os
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import pytest

from ..config.settings import CallOptions
from ..execution.suite.collected import collection_of, holds
from ..execution.suite.company import Company
from ..execution.suite.job import UsesFixture
from ..execution.suite.messages import Collection
from ..execution.suite.paths import SharedPaths
from ..execution.suite.siblings import Siblings
from ..execution.suite.suite import WrappedSuite
from ..execution.worker.parent import Worker
from .launching import each_worker, start_workers, targets_at_once, whole_invocation
from .tests import TestHooks, test_id, uses_fixture
from .wrapped_test import WrappedTest


class _CollectedElsewhere(pytest.Item):
    """A test that a target collected and this process did not, such as one that only another card has."""

    def runtest(self) -> None:
        pytest.skip("it uses the gpuequiv fixture, and is collected only on another target")

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, 0, self.name


class WrapHooks:
    """Lives in each process that would run tests. `env` is the environment from before the first conftest file."""

    def __init__(
        self, hooks: TestHooks, config: pytest.Config, env: Mapping[str, str], started_early: Sequence[Worker]
    ) -> None:
        self._hooks, self._session = hooks, hooks.session
        self._config, self._env, self._started_early = config, env, started_early
        self._collected: dict[str, pytest.Item] = {}

    @functools.cached_property
    def _suite(self) -> WrappedSuite:
        invocation = whole_invocation(self._config, self._session, self._env)
        for worker in self._started_early:
            worker.send_settings(invocation)
        shared = SharedPaths(self._config.rootpath, invocation.own_folders)
        shared.add_caches()
        room = os.path.dirname(invocation.basetemp) if invocation.worker_input else ""
        company = Company(targets_at_once(self._config, self._session), shared, invocation.turn_file, room)
        self._config.add_cleanup(company.close)
        return WrappedSuite(invocation, company, Siblings(self._session.targets(CallOptions())))

    def _collections(self) -> list[Collection]:
        """Wait for each target's. A worker whose head start failed is replaced as it is borrowed again."""
        session, invocation = self._session, self._suite.invocation
        for worker in start_workers(self._config, session, invocation):
            if worker in self._started_early:
                worker.ready(session.settings.timeout)
        collections = []
        for worker in list(each_worker(session, invocation)):
            ready = worker.ready(session.settings.timeout)
            self._suite.siblings.note_start(worker.label, ready.evidence)
            collections.append(collection_of(ready))
        return collections

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if not self._config.pluginmanager.has_plugin("dsession"):  # xdist's controller collects nothing
            start_workers(self._config, self._session, self._suite.invocation)  # they collect while we do

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected[item.nodeid] = item

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Add the tests that only some targets have."""
        collections = self._collections()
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
