"""The pytest hooks of --gpuequiv-wrap in the user's own process: each test is run by the targets, and reported here."""

import functools
import os
import random
import sys
import warnings
from collections import Counter
from collections.abc import Generator, Mapping
from typing import Any

import pytest

from ..config.settings import Options
from ..execution.suite.job import Suite, TestJob, UsesFixture, holds
from ..execution.suite.messages import Collection, Invocation, Reply
from ..execution.suite.process import SuiteProcess
from ..judging import wrapped
from ..model.results import TargetRuns
from ..model.states import Outcome
from ..model.targets import Variation
from ..recording.store import RecordingError
from ..report.files import to_json
from ..session.core import Session
from ..session.ledger import Ledger
from ..watch import audit
from .summary import runs_tests
from .tests import explained, marker_options, test_id, uses_fixture


class _CollectedElsewhere(pytest.Item):
    """A test that a target collected and this process did not, such as one that only another card has."""

    def runtest(self) -> None:
        pytest.skip("it uses the gpuequiv fixture, and is collected only on another target")

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, 0, self.name


class WrapHooks:
    """Lives in each process that would run tests. `env` is the environment from before the first conftest file."""

    def __init__(self, session: Session, config: pytest.Config, env: Mapping[str, str]) -> None:
        self._session, self._config, self._env = session, config, env
        self._collected: dict[str, pytest.Item] = {}
        config.add_cleanup(self._close)

    @functools.cached_property
    def _suite(self) -> Suite:
        config, own = self._config, self._session.config
        env = dict(self._env)
        # Parameters that come from a set must come in one order on every target.
        env.setdefault("PYTHONHASHSEED", str(random.SystemRandom().randrange(1, 1 << 32)))
        basetemp = config.option.basetemp
        invocation = Invocation(
            args=list(map(str, config.invocation_params.args)),
            plugins=[name for name in config.invocation_params.plugins or () if isinstance(name, str)],
            cwd=str(config.invocation_params.dir),
            env=env,
            path=list(sys.path),
            basetemp=str(config.invocation_params.dir / basetemp) if basetemp else "",
            worker_input=getattr(config, "workerinput", None),
            helpers=own.watch,
            config_folder=str(own.path.parent if own.path else config.rootpath),
            setup=self._session.settings.worker_setup,
            coverage_file=_coverage_file(config),
            runs_tests=runs_tests(config),
        )
        return Suite(self._session.executor, invocation)

    def _close(self) -> None:
        if "_suite" in vars(self):
            self._suite.close()

    def _processes(self) -> list[SuiteProcess]:
        """Each target's process, started if it has not been."""
        policy = self._session.policy(Options())
        return [
            self._suite.process(target, Variation(), policy) for target in self._session.targets(Options())
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if not self._config.pluginmanager.has_plugin("dsession"):  # xdist's controller collects nothing
            self._processes()  # they collect while this process does

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected[item.nodeid] = item

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Add the tests that only some targets have."""
        timeout = self._session.settings.timeout
        collections = [process.collection(timeout) for process in self._processes()]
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
        self._close()  # before other plugins gather what the tests left, such as coverage
        problems = self._suite.problems if "_suite" in vars(self) else []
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
        test = _WrappedTest(item, Ledger(self._session, test_id(item)))
        call = pytest.CallInfo.from_call(
            lambda: test.run(self._suite, nextitem),
            "call",
            reraise=(KeyboardInterrupt, pytest.exit.Exception),
        )
        if call.excinfo and call.excinfo.errisinstance(UsesFixture):
            return None
        # An earlier test that ran in this process may have left fixtures for the one after it.
        teardown = pytest.CallInfo.from_call(
            lambda: item.session._setupstate.teardown_exact(nextitem), "teardown"
        )
        for report in test.reports(call, teardown):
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


class _WrappedTest:
    """Runs one test on every target, and makes the reports that pytest would have made of a single run."""

    def __init__(self, item: pytest.Item, ledger: Ledger) -> None:
        self._item, self._ledger = item, ledger
        self._replies: dict[str, Reply] = {}
        self._ran: list[TargetRuns] = []

    def run(self, suite: Suite, nextitem: pytest.Item | None) -> None:
        __tracebackhide__ = True
        item, session = self._item, self._ledger.session
        options = marker_options(item, session)
        next_id = test_id(nextitem) if nextitem else None
        job = TestJob(suite, test_id(item), next_id, wrapped.agree, isolate=options.isolate)
        self._replies = job.replies
        self._ran = self._ledger.run_wrapped(item.name, job, options).ran
        for reply in job.replies.values():
            if reply.stops:
                item.session.shouldstop = reply.reason

    def reports(
        self, call: pytest.CallInfo[None], teardown: pytest.CallInfo[None]
    ) -> list[pytest.TestReport]:
        first = next(iter(self._replies.values()), Reply())
        self._item.user_properties[:] = first.properties
        self._pass_on_warnings(first)
        setup = pytest.CallInfo.from_call(lambda: None, "setup")
        reports = [pytest.TestReport.from_item_and_call(self._item, info) for info in (setup, call, teardown)]
        outcome, message = "failed", call.excinfo and call.excinfo.exconly()
        if not message:
            outcome, message = self._conclude(reports[1], first)
        try:
            row = self._ledger.close(Outcome(outcome), message)
        except RecordingError as error:
            reports[1].outcome, reports[1].longrepr = "failed", str(error)
            return reports
        verdicts = row.tests[0].verdicts()
        reports[2].user_properties += [(f"gpuequiv:{label}", str(word)) for label, word in verdicts.items()]
        vars(reports[2])["gpuequiv"] = to_json(row)
        vars(reports[2])["gpuequiv_note"] = first.note
        if self._ledger.session.settings.audit:
            sound = [result for result in self._ran if verdicts[result.target.label] != "differs"]
            observed = [run.output for result in sound for run in result.runs]
            vars(reports[2])["gpuequiv_audit"] = list(map(vars, audit.rate(observed)))
        for report in reports[1:]:
            report.sections = self._sections(failed=reports[1].failed)
        return reports

    def _conclude(self, report: pytest.TestReport, first: Reply) -> tuple[str, str]:
        """Give the call's report the test's outcome. Returns that and its message, for our own reports."""
        outcome = self._ledger.outcome()
        report.outcome = outcome.status.value  # type: ignore[assignment]
        if outcome.status == "failed":
            report.longrepr = explained(outcome)
            return "failed", "" if self._ledger.explains_failure else outcome.message
        replies = self._replies.values()
        if outcome.status == "skipped":
            path, line, _ = self._item.reportinfo()
            reason = outcome.message.removeprefix("skipped: ") or "no target applies to it"
            report.longrepr = os.fspath(path), (line or 0) + 1, f"Skipped: {reason}"
            expected = next((reply for reply in replies if reply.outcome == "xfailed"), None)
            if expected:
                report.wasxfail = expected.reason
            return "skipped", reason
        if first.outcome == "passed" and first.reason:
            report.wasxfail = first.reason
        return "passed", ""

    def _sections(self, *, failed: bool) -> list[tuple[str, str]]:
        """What each target printed; of a test that passed, what the first did."""
        replies = list(self._replies.items())
        shown = [
            (label, reply) for label, reply in replies if failed and reply.outcome == "failed"
        ] or replies[:1]
        if self._item.config.option.capture == "no":
            for label, reply in replies:
                print(
                    "".join(f"\n[{label}] {text}" for title, text in reply.sections if title == "Output"),
                    end="",
                )
        return [(f"{title} on {label}", text) for label, reply in shown for title, text in reply.sections]

    def _pass_on_warnings(self, reply: Reply) -> None:
        for category, text, file, line in reply.warnings:
            message = warnings.WarningMessage(text, category, file, line)
            facts = {
                "warning_message": message,
                "when": "runtest",
                "nodeid": self._item.nodeid,
                "location": None,
            }
            self._item.ihook.pytest_warning_recorded.call_historic(kwargs=facts)
