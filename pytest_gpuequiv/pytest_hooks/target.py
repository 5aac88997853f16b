"""The pytest of one target, under --gpuequiv-wrap. It collects the suite, and runs each test that its parent names."""

import gc
import io
import os
import sys
import threading
import warnings
from collections.abc import Callable, Generator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytest

from ..execution.function.state import random_states, set_random_states
from ..execution.suite.files import OwnFiles
from ..execution.suite.messages import Collection, Invocation, TestDetails, TestTask
from ..execution.suite.paths import SharedPaths
from ..execution.suite.turns import LOOKS_FOR_FILES, Turn
from ..execution.worker.child import LONGEST_TRACEBACK, Server, headline
from ..execution.worker.messages import Reply, Request, Step
from ..execution.worker.wire import Packed
from ..instruments.registry import explain_operands
from ..model.states import SUBTEST_SKIPPED, Outcome
from ..plugin import TARGET_PLUGIN
from ..probe.inside import report_failure
from ..redaction import learn_secrets, redact
from ..watch.watcher import watcher
from .failing import failed_statement, xfail_mark
from .garbage import GarbageHooks
from .items import left_fresh
from .payload import editing_payload, take_payload
from .target_options import set_target_options
from .timeouts import TimeoutHooks
from .watching import WatchHooks

_PARENTS_PLUGINS = ("lfplugin", "nfplugin")  # they write to pytest's cache
_CLOCKS = {"perf_counter", "monotonic", "time", "timeit", "elapsed_time", "do_bench", "do_bench_cudagraph"}
_IDLE_BYTES = 1 << 30  # of cached GPU memory. Giving back less after every test costs more than it frees.


def serve_tests(server: Server) -> int:
    """The runner that `TestJob` names: a whole pytest session."""
    invocation: Invocation = server.start.settings
    if invocation.coverage_file:  # the parent combines every file whose name starts so
        os.environ["COVERAGE_FILE"] = f"{invocation.coverage_file}.target-{os.getpid()}"
    sys.argv[:] = ["pytest", *invocation.args]
    target = server.start.target
    on_host = target.device.platform is None
    folder = Path(invocation.config_folder)
    watching = WatchHooks(invocation.helpers, folder, rates=False, is_plain_host=on_host and not target.card)
    timeouts = TimeoutHooks()
    turn = Turn(invocation.turn_file, timeouts.stopped)
    plugins = [*invocation.plugins, TargetHooks(server, turn), watching, timeouts]
    if on_host and target.card:
        plugins.append(GarbageHooks())
    status = pytest.main(invocation.args, plugins)
    gc.unfreeze()  # a test may have left a file open, which Python must find as it exits
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        return pytest.ExitCode.OK
    return status


class _Discarded(io.StringIO):
    """Takes the terminal's place. Only other threads get through, such as pytest-timeout's with its last words."""

    def write(self, text: str) -> int:
        if threading.current_thread() is not threading.main_thread():
            os.write(2, text.encode(errors="replace"))
        return len(text)


class TargetHooks:
    """Takes the place of pytest's own loop over the tests."""

    def __init__(self, server: Server, turn: Turn) -> None:
        self.__name__ = TARGET_PLUGIN  # pytest registers it under this name
        self._server = server
        self._invocation: Invocation = server.start.settings
        self._shared = SharedPaths(self._invocation.root, self._invocation.own_folders)
        self._files = OwnFiles(self._shared, turn)
        self._items: dict[str, pytest.Item] = {}
        self._following: dict[str, pytest.Item] = {}  # the test that comes after each
        self._collection = Collection()
        self._names: list[str] = []  # the arguments that name single tests or classes
        self._reply, self._details = Reply(), TestDetails()  # of the running test
        self._last_item: pytest.Item | None = None
        self._failed_fixtures: list[Callable[[], None]] = []  # each makes pytest forget one of its failures
        self._log = io.StringIO()  # takes the place of pytest's log file, which the parent writes

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, Any]:
        with self._files.head_start() if self._invocation.is_early else nullcontext():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        if self._invocation.is_early:
            self._invocation = self._server.final_settings()
            if self._files.is_head_start_stale():
                os._exit(0)  # the parent starts another
            self._shared.private.update(self._invocation.own_folders)
        set_target_options(config, self._invocation, self._server.start.target.label)
        # A test that is named but absent here would stop pytest, so its whole file is collected.
        self._names = [argument for argument in config.args if "::" in argument]
        config.args = list(dict.fromkeys(argument.partition("::")[0] for argument in config.args))
        return (yield)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        for name in _PARENTS_PLUGINS:
            if session.config.pluginmanager.has_plugin(name):
                session.config.pluginmanager.unregister(name=name)
        config = session.config
        logging_plugin: Any = config.pluginmanager.get_plugin("logging-plugin")
        if logging_plugin and self._invocation.has_log_file:
            logging_plugin.log_file_handler.setStream(self._log).close()
        self._server.set_up()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        learn_secrets()  # the module may have set one
        if report.failed:
            self._collection.errors[report.nodeid] = redact(report.longreprtext)[-LONGEST_TRACEBACK:]
        elif report.skipped:
            self._collection.skipped[report.nodeid] = _skip_reason(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = self._items = {item.nodeid: item for item in session.items}
        self._following = dict(zip(items, session.items[1:], strict=False))
        if session.config.pluginmanager.has_plugin("terminalreporter"):  # its dots are not the tests' output
            session.config.get_terminal_writer()._file = _Discarded()
        self._collection.tests = set(items)
        self._collection.selected = [name for name, item in items.items() if self._is_selected(item)]
        self._collection.random_states = random_states()
        self._server.serve(self._run, Reply(details=self._collection), _IDLE_BYTES)
        session.testsfailed = 0  # the parent has those, so the exit code is about the session's end alone
        return True

    def _is_selected(self, item: pytest.Item) -> bool:
        """Whether the user's arguments ask for this test to be wrapped."""
        if "gpuequiv" in getattr(item, "fixturenames", ()):
            return False
        wanted = [name.partition("::") for name in self._names]
        wanted = [parts for parts in wanted if _names_file(parts[0], item.path)]
        own = item.nodeid.partition("::")[2]
        return not wanted or any(
            own == name or own.startswith((f"{name}[", f"{name}::")) for *_, name in wanted
        )

    def _run(self, request: Request, body: Packed) -> tuple[Reply, Packed]:
        task: TestTask = request.task
        item, next_item = self._items[task.test_id], None
        if task.next_id:
            # Where the parent's next test is not here, any other will keep the session's fixtures alive.
            next_item = self._items.get(task.next_id) or self._following.get(task.test_id)
        left_by_last_test = self._details.random_states
        if task.random_states and task.random_states != left_by_last_test:
            self._server.tell(Step.PREPARING)  # it may have to start CUDA
            set_random_states(task.random_states)
            self._server.tell(Step.LOADED)
        self._details = TestDetails()
        self._reply = Reply(details=self._details)
        self._files.begin(task.disowned)
        with left_fresh(item):
            self._run_protocol(item, next_item)
        details = self._details
        details.files = self._files.end()
        details.random_states = random_states()
        details.should_stop = details.should_stop or _reason_in(item.session.shouldstop)
        details.should_fail = _reason_in(item.session.shouldfail)
        details.logged = redact(self._log.getvalue())
        self._log.seek(0)
        self._log.truncate()
        return self._reply, Packed()

    def _run_protocol(self, item: pytest.Item, next_item: pytest.Item | None) -> None:
        try:
            # It may have been left ready for another test, which then did not run here.
            item.session._setupstate.teardown_exact(item)
            self._retry_fixtures(item)
        except Exception as error:
            self._fail(f"in an earlier test's teardown, {error!r}")
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        except pytest.exit.Exception as error:
            self._fail(f"it called pytest.exit: {error}")
            self._details.should_stop = self._reply.reason

    def _retry_fixtures(self, item: pytest.Item) -> None:
        """pytest remembers that a shared fixture failed. A second run of the same test must set it up again."""
        failed, self._failed_fixtures = self._failed_fixtures, []
        is_again, self._last_item = item is self._last_item, item
        if is_again:
            for forget in failed:
                forget()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        if request.scope == "function":
            return (yield)
        self._details.shared_fixtures.append(str(request.fixturename))
        self._files.note_shared_fixture()
        try:
            return (yield)
        except BaseException:
            self._failed_fixtures.append(lambda: fixturedef.finish(request))
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._files.note_fixtures_ready()

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        gc.freeze()  # pytest is about to search for garbage several times, and the parent waits for that

    def hand_back(self) -> None:
        """The running test has asked for the fixture, which only the parent has."""
        self._details.uses_fixture = True
        pytest.skip("it uses the gpuequiv fixture")

    def _fail(self, reason: str, traceback: str = "") -> None:
        """The first failure gives the reason. A test may also fail in its teardown, or in several subtests."""
        reply = self._reply
        if not reply.failed:
            reply.outcome, reply.reason = Outcome.FAILED, redact(reason)
        reply.traceback = f"{reply.traceback}\n\n{traceback}".strip("\n")[-LONGEST_TRACEBACK:]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        learn_secrets()  # a fixture may have set one, which the parent does not know
        mark = xfail_mark(item)
        if mark and report.when == "call" and call.excinfo is None and not hasattr(report, "context"):
            # Only the parent can tell whether it differs, so it applies a strict mark.
            if str(report.longrepr).startswith("[XPASS(strict)]"):
                report.outcome, report.longrepr, report.wasxfail = "passed", None, mark.reason
            self._details.xpassed = mark if report.passed else None
        if call.excinfo and report.failed:
            report_failure(call.excinfo.value)
            self._details.statements.append(failed_statement(item, call.excinfo))
            self._details.failed_by_clock |= _asserts_beside(_CLOCKS, call.excinfo)
            self._details.failed_by_looking |= _asserts_beside(LOOKS_FOR_FILES, call.excinfo)
            self._details.failed_by_io |= call.excinfo.errisinstance((OSError, EOFError))
            cause = headline(call.excinfo.value)
            remark = explain_operands(watcher.last_refused)
            with editing_payload(report) as payload:
                payload.cause = f"{cause} ({remark})" if remark else cause
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload, details = take_payload(report), self._details
        details.observations = payload.observations or details.observations
        details.notes += payload.notes
        details.sections = [(title, redact(text)) for title, text in report.sections] or details.sections
        details.properties = [(str(name), redact(str(value))) for name, value in report.user_properties]
        if report.failed:
            text = report.longreprtext
            reason = payload.cause or text.strip().partition("\n")[0]
            if report.when in ("setup", "teardown"):
                reason = f"in its {report.when}, {reason}"
            self._fail(reason, redact(text))
        elif self._reply.outcome == Outcome.PASSED:
            self._note_skip(report)

    def _note_skip(self, report: pytest.TestReport) -> None:
        """Note a skip or an xfail mark, in a test that has passed so far."""
        reply, details = self._reply, self._details
        is_subtest = hasattr(report, "context")
        if is_subtest:
            if report.skipped:
                details.remark = f"{SUBTEST_SKIPPED}: {_skip_reason(report)}"
        elif hasattr(report, "wasxfail"):
            details.xfail_reason = redact(report.wasxfail) or "it is marked xfail"
            if report.skipped:
                reply.outcome, reply.reason = Outcome.XFAILED, details.xfail_reason
        elif report.skipped:
            reply.outcome, reply.reason = Outcome.SKIPPED, _skip_reason(report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when != "runtest":
            return
        # The parent, and xdist's controller, must be able to find its class.
        own, text = warning_message.category, redact(str(warning_message.message))
        category = next(kind for kind in own.__mro__ if kind.__module__ == "builtins")
        if category is not own:
            text = f"{own.__name__}: {text}"
        self._details.warnings.append((category, text, warning_message.filename, warning_message.lineno))


def _asserts_beside(names: set[str], raised: pytest.ExceptionInfo[BaseException]) -> bool:
    """Whether an assertion failed in a function that uses one of these names."""
    if not raised.errisinstance(AssertionError):
        return False
    return not names.isdisjoint(raised.traceback[-1].frame.code.raw.co_names)


def _reason_in(flag: bool | str) -> str:
    """pytest's `shouldstop` and `shouldfail` hold a reason, or only True."""
    return "a test or a plugin asked for that" if flag is True else redact(flag or "")


def _names_file(argument: str, file: Path) -> bool:
    """By its path, or under --pyargs by its module's name."""
    return Path(argument).resolve() == file.resolve() or file.match(f"{argument.replace('.', '/') or '.'}.py")


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return redact(report.longrepr[2].removeprefix("Skipped: "))
    return redact(report.longreprtext)
