"""The pytest of one target, under --gpuequiv-wrap. It collects the suite, and runs each test that its parent names."""

import faulthandler
import os
import pkgutil
import re
import socket
import sys
import warnings
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..execution import frameworks, instrument
from ..execution.current import set_current_target
from ..execution.instrument import process
from ..execution.suite.messages import Collection, Reply, Request, Start
from ..execution.worker.main import DUMP_STACK, synchronize
from ..execution.worker.state import random_states, set_random_states
from ..execution.worker.wire import Channel
from ..judging.causes import unwritten_operand
from ..model.observations import Observations
from ..plugin import TARGET_PLUGIN
from ..watch.watcher import watcher
from .watching import WatchHooks

# What the user's own pytest does for the whole run, and so no target may. Some are other plugins' options.
_PARENTS_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("numprocesses", "xmlpath", "htmlpath", "report_log", "log_file", "pastebin"), None),
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "cacheclear", "usepdb", "trace"), False),
    **dict.fromkeys(("stepwise", "stepwise_skip", "stepwise_reset", "distload", "looponfail"), False),
    "dist": "no",
    "tx": [],
    "maxfail": 0,
    "color": "no",
    "cov_report": {},
    "cov_fail_under": 0,
}
_PARENTS_PLUGINS = ("lfplugin", "nfplugin")  # they write to pytest's cache
_IDLE_BYTES = (
    1 << 30
)  # of cached GPU memory. Giving back less after every test would cost more than it frees.
_LONGEST_HEADLINE, _LONGEST_TRACEBACK = 500, 20_000  # characters that a report keeps
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|RESOURCE_EXHAUSTED")


class TargetHooks:
    """Takes the place of pytest's own loop over the tests."""

    def __init__(self, channel: Channel, start: Start) -> None:
        self.__name__ = TARGET_PLUGIN  # pytest registers it under this name
        self._channel, self._start = channel, start
        self._collection = Collection()
        self._names: list[str] = []  # the arguments that name single tests or classes
        self._reply = Reply()
        self._poison = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        invocation = self._start.invocation
        for options in (config.option, config.known_args_namespace):  # pytest-cov keeps the second
            vars(options).update(_PARENTS_OPTIONS)
        if invocation.basetemp:  # pytest empties it
            os.makedirs(invocation.basetemp, exist_ok=True)
            config.option.basetemp = os.path.join(invocation.basetemp, f"target-{os.getpid()}")
        if invocation.worker_input:
            vars(config).update(workerinput=invocation.worker_input, workeroutput={})
        # A test that is named but absent here would stop pytest, so its whole file is collected.
        self._names = [argument for argument in config.args if "::" in argument]
        config.args = list(dict.fromkeys(argument.partition("::")[0] for argument in config.args))
        return (yield)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        for name in _PARENTS_PLUGINS:
            if session.config.pluginmanager.has_plugin(name):
                session.config.pluginmanager.unregister(name=name)
        if self._start.invocation.setup:
            pkgutil.resolve_name(self._start.invocation.setup)()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection.errors[report.nodeid] = report.longreprtext[-_LONGEST_TRACEBACK:]
        elif report.skipped:
            self._collection.skipped[report.nodeid] = _skip_reason(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        following = dict(zip(items, session.items[1:], strict=False))
        if session.config.pluginmanager.has_plugin("terminalreporter"):  # its dots are not the tests' output
            session.config.get_terminal_writer()._file = open(os.devnull, "w")  # noqa: SIM115
        self._collection.tests = set(items)
        self._collection.selected = [name for name, item in items.items() if self._is_selected(item)]
        with suppress(EOFError):
            self._channel.send(self._collection)
            while self._start.invocation.runs_tests:
                request, _ = self._channel.receive()
                # Where the parent's next test is not here, any other will keep the session's fixtures alive.
                next_item = request.next_id and (items.get(request.next_id) or following.get(request.test_id))
                self._channel.send(self._run(items[request.test_id], next_item or None, request))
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

    def _run(self, item: pytest.Item, next_item: pytest.Item | None, request: Request) -> Reply:
        reply = self._reply = Reply()
        self._poison = request.variation.poison
        process.start_call(request.variation.config, request.variation.only_kernel)
        if request.random_states:
            set_random_states(request.random_states)
        else:
            reply.random_states = random_states()
        properties = list(item.user_properties)
        try:
            # It may have been left ready for another test, which then did not run here.
            item.session._setupstate.teardown_exact(item)
        except Exception as error:
            self._fail(f"in an earlier test's teardown, {error!r}")
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        except pytest.exit.Exception as error:
            self._fail(f"it called pytest.exit: {error}")
            reply.stops = True
        item.user_properties[:], item._report_sections[:] = properties, []  # it may be run again
        self._after_test(reply)
        return reply

    def _after_test(self, reply: Reply) -> None:
        """Leave the GPU idle and mostly free, for the next target."""
        target, adapters = self._start.target, frameworks.loaded()
        try:
            reply.has_context = synchronize(target)
            if reply.has_context is not False and target.device.platform:
                for adapter in adapters:
                    adapter.release_memory(_IDLE_BYTES)
        except Exception as error:
            if reply.outcome != "xfailed":
                self._fail(f"the GPU faulted: {error}")
            reply.broken = True
        reply.broken |= reply.outcome == "failed" and bool(_OUT_OF_MEMORY.search(reply.reason))
        for adapter in adapters:
            reply.libraries |= adapter.versions()

    def hand_back(self) -> None:
        """The running test has asked for the fixture, which only the parent has."""
        self._reply.outcome = "uses fixture"
        pytest.skip("it uses the gpuequiv fixture")

    def _fail(self, reason: str, traceback: str = "") -> None:
        """The first failure gives the reason. A test may also fail in its teardown, or in several subtests."""
        reply = self._reply
        if reply.outcome not in ("failed", "uses fixture"):
            reply.outcome, reply.reason = "failed", reason
        reply.traceback = f"{reply.traceback}\n\n{traceback}".strip("\n")[-_LONGEST_TRACEBACK:]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and report.failed:
            vars(report)["gpuequiv_cause"] = self._cause(call.excinfo.value)
        return report

    def _cause(self, error: BaseException) -> list[str]:
        """The headline, then the notes of a stand-in, which pytest's own traceback may leave out."""
        first_line = str(error).strip().partition("\n")[0]
        cause = [f"{type(error).__name__}: {first_line}".removesuffix(": ")[:_LONGEST_HEADLINE]]
        remark = unwritten_operand(watcher.last_refused, self._poison)
        if remark:
            cause[0] += f" ({remark})"
        while error:
            cause += [note for note in getattr(error, "__notes__", ()) if str(note).startswith("gpuequiv, ")]
            error = error.__cause__  # type: ignore[assignment]
        return cause

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        reply = self._reply
        if "gpuequiv_observed" in vars(report):  # as builtins, which pytest-forked can carry
            reply.observations = msgspec.convert(vars(report).pop("gpuequiv_observed"), Observations)
        reply.note = getattr(report, "gpuequiv_note", reply.note)
        reply.sections = list(report.sections) or reply.sections
        reply.properties = [(str(name), str(value)) for name, value in report.user_properties]
        is_subtest = hasattr(report, "context")
        if report.failed:
            text = report.longreprtext
            headline, *notes = vars(report).get("gpuequiv_cause", [text.strip().partition("\n")[0]])
            phase = f"in its {report.when}, " if report.when in ("setup", "teardown") else ""
            self._fail(phase + headline, "\n".join([text, *notes]))
        elif reply.outcome != "passed":
            return
        elif is_subtest:
            if report.skipped:
                reply.remark = f"a subtest was skipped: {_skip_reason(report)}"
        elif hasattr(report, "wasxfail"):
            reply.outcome = "xfailed" if report.skipped else "passed"
            reply.reason = report.wasxfail or "it is marked xfail"
        elif report.skipped:
            reply.outcome, reply.reason = "skipped", _skip_reason(report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when != "runtest":
            return
        # The parent, and xdist's controller, must be able to find its class.
        own, text = warning_message.category, str(warning_message.message)
        category = next(kind for kind in own.__mro__ if kind.__module__ == "builtins")
        if category is not own:
            text = f"{own.__name__}: {text}"
        self._reply.warnings.append((category, text, warning_message.filename, warning_message.lineno))


def _names_file(argument: str, file: Path) -> bool:
    """By its path, or under --pyargs by its module's name."""
    return Path(argument).resolve() == file.resolve() or file.match(f"{argument.replace('.', '/') or '.'}.py")


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return report.longreprtext


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv.pop()))
    connection.set_inheritable(False)
    channel = Channel(connection)
    start: Start = channel.receive()[0]
    invocation = start.invocation
    faulthandler.register(DUMP_STACK, os.dup(2))  # a copy, since pytest is about to capture the stream
    set_current_target(start.target)
    if start.target.device.is_cuda:
        process.probe()  # see `step_aside` in probe.c
        instrument.install()
    if invocation.coverage_file:  # the parent combines every file whose name starts so
        os.environ["COVERAGE_FILE"] = f"{invocation.coverage_file}.target-{os.getpid()}"
    sys.path[:] = dict.fromkeys([*invocation.path, *sys.path])
    sys.argv[:] = ["pytest", *invocation.args]
    watching = WatchHooks(invocation.helpers, Path(invocation.config_folder), rates=False)
    sys.exit(pytest.main(invocation.args, [*invocation.plugins, TargetHooks(channel, start), watching]))
