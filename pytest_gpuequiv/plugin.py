"""The pytest entry point: options, the marker and the fixture.

It is loaded in every pytest session, so it imports the rest of the package only once something asks for it.
"""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .pytest_hooks.fixture import GpuEquiv
    from .pytest_hooks.launching import HeadStart
    from .pytest_hooks.tests import TestHooks

# name: (metavar, help). Each is the flag --gpuequiv-NAME and the ini option gpuequiv_NAME.
_OPTIONS = {
    "wrap": ("", "run every selected test, unchanged, on every target"),
    "audit": ("", "list your tolerances that would pass a wrong answer; this changes no outcome"),
    "archs": (
        "ARCHS",
        "require these archs, such as sm90,sm100, or cpu for the host (default: each visible card's)",
    ),
    "modes": (
        "MODES",
        "require these modes: native, ptx, default, ptx80, configs, bounds, races or your own. "
        "'all' runs each mode that can run (default: native and ptx, where they can run)",
    ),
    "as": ("CARDS", "also stand in for these cards, such as a100,b200, or 'common' or 'all'"),
    "interpret": (
        "SECONDS",
        "with no GPU, give each test this long in Triton's interpreter; 0 only compiles (default: 10)",
    ),
    "poison": (
        "on|off",
        "fill fresh device memory with garbage, so that unwritten output shows (default: on)",
    ),
    "devices": ("WHICH", "use 'all' GPUs, or these indices or UUIDs (default: one of each model)"),
    "baseline": ("LABEL", "compare the other targets with this one, such as sm90/native"),
    "allow_missing": ("", "report an absent arch as missing, and go on"),
    "timeout": ("SECONDS", "stop a run after this long (default: 600)"),
    "evidence": (
        "LEVEL",
        "set how much evidence a run needs that it used its GPU: off, check or strict (default: check)",
    ),
    "record": ("DIR", "record every run in this folder"),
    "replay": ("DIR", "add the targets of this recording; you may repeat this flag"),
    "golden": ("DIR", "take this recording, from any commit, as the baseline"),
    "jobs": ("N", "how many targets run a wrapped test at the same time (default: one for each free core)"),
    "shard": ("I/N", "run only the Ith of N shares of the tests"),
    "worker_setup": ("MODULE:FUNC", "call this function in each worker before it starts CUDA"),
    "locate": (
        "N",
        "rerun the first N distinct failures to find their kernels; 0 turns this off (default: 5)",
    ),
    "repro": ("DIR", "write a script into this folder that replays each located launch"),
    "known": ("FILE", "accept the known failures in this file, unless they have grown much worse"),
    "accept": ("", "write this run's failures into the file of known failures"),
    "json": ("FILE", "write the report as JSON"),
    "markdown": ("FILE", "write the report as Markdown"),
    "html": ("FILE", "write the report as one HTML page"),
}
_PATHS = {name for name, (metavar, _) in _OPTIONS.items() if metavar in ("DIR", "FILE")}
_REQUIREMENTS = ("archs", "modes", "as")
_MARKER = (
    "gpuequiv(archs=, min_arch=, modes=, stand_ins=, repeats=, gpus=, timeout=, env=, isolate=, evidence=, "
    "poison=)"
)
# With any of these options, pytest only lists things.
_LISTING_FLAGS = ("collectonly", "showfixtures", "show_fixtures_per_test", "setuponly", "setupplan", "cacheshow",
                  "help", "version", "markers")  # fmt: skip
TARGET_PLUGIN = "gpuequiv-target"  # registered only in the pytest of one target: see pytest_hooks/target.py
_SWITCH = "gpuequiv-switch"
_FIRST_ENV = pytest.StashKey[dict[str, str]]()
_HEAD_START: pytest.StashKey[HeadStart] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuequiv", "run tests as on other GPUs, and compare the results")
    for name, (metavar, text) in _OPTIONS.items():
        flag = f"--gpuequiv-{name.replace('_', '-')}"
        if metavar:
            action = "append" if name in ("replay", *_REQUIREMENTS) else "store"
            group.addoption(flag, action=action, metavar=metavar, help=text)
            parser.addini(f"gpuequiv_{name}", text, default=None)
        else:
            group.addoption(flag, action="store_true", default=None, help=text)
            parser.addini(f"gpuequiv_{name}", text, type="bool", default=None)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """From here on a run can fail or be killed, and must not leave the last run's report behind."""
    if early_config.pluginmanager.has_plugin(TARGET_PLUGIN):
        return
    early_config.stash[_FIRST_ENV] = dict(os.environ)
    _void_old_reports(early_config, early_config.known_args_namespace)
    given = _given_options(early_config, early_config.known_args_namespace)
    if given.get("wrap") and _runs_tests(early_config.known_args_namespace):
        from .pytest_hooks.launching import HeadStart

        early_config.stash[_HEAD_START] = HeadStart(early_config, given, early_config.stash[_FIRST_ENV])
    if given.get("wrap") and given.get("as") and given.get("archs"):
        from .pytest_hooks.no_gpu import pose_for_collection

        pose_for_collection(early_config, given)
    if given.get("audit"):
        from .watch.functions import watch_frameworks

        watch_frameworks()  # before a conftest file can keep one of their functions


def _runs_tests(flags: argparse.Namespace) -> bool:
    return not any(getattr(flags, name, None) for name in _LISTING_FLAGS)


def _void_old_reports(config: pytest.Config, flags: argparse.Namespace) -> None:
    given = _given_options(config, flags)
    views = [Path(given[view]) if given.get(view) else None for view in ("json", "markdown", "html")]
    if any(views) and _runs_tests(flags):
        from .report.saving import UNFINISHED, void_old_reports

        void_old_reports(UNFINISHED, *views)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    """pytest-testmon would see the coverage of one target at most, and deselect tests that the others fail."""
    if hasattr(config.option, "no-testmon") and _given_options(config, config.option).get("wrap"):
        setattr(config.option, "no-testmon", True)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: options for this test's gpuequiv runs")
    if not config.pluginmanager.has_plugin(TARGET_PLUGIN):
        config.pluginmanager.register(_Switch(config), _SWITCH)


@pytest.fixture(scope="session")
def gpuequiv(pytestconfig: pytest.Config) -> GpuEquiv:
    """Runs a function or a command on every GPU arch and JIT mode: see `run` and `run_command`."""
    target: Any = pytestconfig.pluginmanager.get_plugin(TARGET_PLUGIN)
    if target:
        target.hand_back()
    switch = pytestconfig.pluginmanager.get_plugin(_SWITCH)
    assert isinstance(switch, _Switch)
    return switch.turn_on().fixture


def _ini_value(config: pytest.Config, name: str) -> Any:
    try:
        return config.getini(name)
    except (TypeError, ValueError, pytest.UsageError) as error:
        if name.endswith(("allow_missing", "wrap", "audit", "accept")) or not (
            config.inipath and config.inipath.suffix == ".toml"
        ):
            raise pytest.UsageError(f"{name}: {error}") from None
        # pytest's native TOML table allows each option one type; ours may be text, a number or a list.
        import tomllib

        data = tomllib.loads(config.inipath.read_text(encoding="utf-8"))
        table = data.get("tool", data).get("pytest", {})
        return table.get("ini_options", table)[name]


def _flag_value(config: pytest.Config, flags: argparse.Namespace, name: str) -> Any:
    flag, value = f"--gpuequiv-{name}", getattr(flags, f"gpuequiv_{name}", None)
    typed = [str(argument) for argument in config.invocation_params.args]
    if value and name in _REQUIREMENTS:
        # Those typed together add up, and replace any from addopts.
        values = value[-max(1, sum(argument.partition("=")[0] == flag for argument in typed)) :]
        return ",".join(values) if all(values) else ""
    if name in _PATHS and flag in typed[:-1] and config.inipath is None:
        # pytest chooses its rootdir before it knows our flags, and takes such a value for a test's path.
        path = Path(os.path.abspath(config.invocation_params.dir / typed[typed.index(flag) + 1]))
        if path.exists() and not path.is_relative_to(config.invocation_params.dir):
            raise pytest.UsageError(f"write {flag}={path} with '=': after a space it moves pytest's rootdir")
    return value


def _given_options(config: pytest.Config, flags: argparse.Namespace) -> dict[str, Any]:
    """Flags over ini options. A flag's path starts where pytest was run, and an ini option's at its file."""
    given = {}
    for name in _OPTIONS:
        value, base = _flag_value(config, flags, name), config.invocation_params.dir
        if value is None:
            value = _ini_value(config, f"gpuequiv_{name}")
            base = config.inipath.parent if config.inipath else config.rootpath
        if value is None:
            continue
        if name == "replay":
            paths = (shlex.split(value) or [""]) if isinstance(value, str) else value
            value = [_absolute(path, base) for path in paths]
        elif name in _PATHS:
            value = _absolute(value if isinstance(value, str) else value[0], base)
        given[name] = value
    if "GPUEQUIV_EXEC" in os.environ:  # this process is the one target, whatever the project's options say
        return {name: value for name, value in given.items() if name in ("audit", "locate")}
    return given


def _absolute(path: str, base: Path) -> str:
    """An empty path stays empty, to be refused later."""
    return path and str(base / os.path.expanduser(path))


def _has_config_file(config: pytest.Config) -> bool:
    for folder in (config.rootpath, *config.rootpath.parents):
        project = folder / "pyproject.toml"
        if os.path.isfile(folder / "gpuequiv.toml") or (
            os.access(project, os.R_OK) and b"[tool.gpuequiv" in project.read_bytes()
        ):
            return True
    return False


class _Switch:
    """Turns the plugin on at the first sign of use: an option, a config file, or a test with the fixture."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._hooks: TestHooks | None = None
        self._item: pytest.Item | None = None

    def turn_on(self) -> TestHooks:
        if self._hooks is None:
            from .pytest_hooks.startup import start

            config = self._config
            first_env = config.stash.get(_FIRST_ENV, dict(os.environ))
            given = _given_options(config, config.option)
            head_start = config.stash.get(_HEAD_START, None)
            self._hooks = start(config, given, first_env, head_start, runs_tests=_runs_tests(config.option))
            if self._item:
                self._hooks.begin(self._item)
        return self._hooks

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        _void_old_reports(self._config, self._config.option)  # a conftest file may have loaded us late
        given = _given_options(self._config, self._config.option)
        if given.keys() - {"locate"} or _has_config_file(self._config):
            self.turn_on()

    def pytest_report_header(self) -> list[str]:
        return self._hooks.session.header() if self._hooks else []

    def pytest_report_collectionfinish(self, items: list[pytest.Item]) -> list[str]:
        if self._hooks or not any("gpuequiv" in getattr(item, "fixturenames", ()) for item in items):
            return []
        header = self.turn_on().session.header()
        return header if self._config.get_verbosity() >= 0 else []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        self._item = item
        if self._hooks:
            self._hooks.begin(item)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        if self._hooks:
            return (yield from self._hooks.around_call())
        result = yield
        if self._hooks:  # the test asked for the fixture by name
            self._hooks.conclude()
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # An xdist controller collects nothing, so a worker's report is the first that it hears of us.
        if self._hooks is None and hasattr(report, "gpuequiv"):
            self.turn_on()
            self._config.pluginmanager.get_plugin("gpuequiv-summary").pytest_runtest_logreport(report)  # type: ignore[union-attr]
