"""A command as a job: each run gets a private folder, and gives a `CommandResult`."""

import copy
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from ...hardware.devices import compute_processes
from ...model.results import CommandResult, Run
from ...model.states import RunStatus
from ...model.targets import Target, Variation
from ...probe.inside import SITE
from ...probe.monitor import Monitor, wrong_device
from ..environment import fill, fill_changes, parse_changes, placeholders
from ..executor import Attempt, Executor, Job, Policy
from ..process.family import family
from ..process.launch import Exit, launch
from ..process.scratch import tail
from . import staging
from .build import Argv, Build, build_side_by_side, built, check_argv, fill_argv
from .logs import SERIES, Pattern, compile_patterns, judge_log

Patterns = str | Pattern | Iterable[str | Pattern]
Inputs = Mapping[str, os.PathLike[str] | str | bytes]
Outputs = Mapping[str, str] | Iterable[str] | str


class CommandJob(Job):
    """A program, with what to stage for it and what to collect. See `run_command` for the arguments."""

    def __init__(
        self,
        argv: Argv,
        root: Path,
        *,
        inputs: Inputs | None = None,
        outputs: Outputs = (),
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, object] | None = None,
        build: Build | Argv | None = None,
        require: Patterns = (),
        forbid: Patterns = (),
        metrics: Mapping[str, str | Pattern] | None = None,
    ) -> None:
        check_argv(argv, "argv")
        self.argv, self.root, self.cwd = list(argv), root, cwd
        self.inputs = _checked_inputs(inputs or {})
        self.outputs = _checked_outputs(outputs)
        self.env = parse_changes(env or {}, "env")
        self.build = build if isinstance(build, Build | None) else Build(build)
        self.builds = self.build is not None
        self._built: dict[str, Path | Run] = {}  # by target
        self.require, self.forbid = compile_patterns(require, "require"), compile_patterns(forbid, "forbid")
        self.metrics = {
            name: compile_patterns(text, f"metric {name}")[0] for name, text in (metrics or {}).items()
        }
        if self.inputs and cwd is not None:
            raise ValueError("inputs= are staged in a private folder, and cwd= runs in yours: give only one")
        names = [name.removesuffix(SERIES) for name in self.metrics]
        for name in names:
            if name in self.outputs or names.count(name) > 1:
                raise ValueError(f"{name!r} names both a metric and an output or a series")

    @property
    def name(self) -> str:
        return os.path.basename(str(self.argv[0]))

    @property
    def family(self) -> str:
        return repr(self.argv)

    def with_flags(self, flags: Sequence[str]) -> "CommandJob":
        other = copy.copy(self)
        other.argv = [*self.argv, *flags]
        return other

    def start(self, executor: Executor, targets: Sequence[Target]) -> None:
        if self.build and self.build.has_own_folder:
            self._built = build_side_by_side(self.build, executor, targets, self.root)

    @contextmanager
    def prepare(
        self, executor: Executor, target: Target, policy: Policy, **more_placeholders: str
    ) -> Iterator[Run | Attempt]:
        values = placeholders(target) | more_placeholders
        with ExitStack() as stack:
            if self.build:
                named = self._named_files(values | {"build": str(self.root / self.build.cwd)})
                folder = self._built.get(target.label) or stack.enter_context(
                    built(self.build, executor, target, self.root, named)
                )
                if isinstance(folder, Run):
                    yield folder
                    return
                values["build"] = str(folder)
            if self.cwd is not None:
                stack.enter_context(executor.lock(f"cwd {self._path(self.cwd, values).resolve()}"))
            yield lambda variation: self._run(executor, target, variation, policy, values)

    def review(self, runs: Iterable[Run]) -> tuple[Run, ...]:
        """Recorded runs, held to this command's `require`, `forbid` and `metrics`, up to the first that fails."""
        reviewed: list[Run] = []
        for run in runs:
            if run.status == RunStatus.OK and isinstance(run.output, CommandResult):
                try:
                    metrics, steps = judge_log(run.output.log_path, self.require, self.forbid, self.metrics)
                except ValueError as error:
                    return (*reviewed, replace(run, status=RunStatus.ERROR, reason=str(error)))
                run = replace(run, output=replace(run.output, metrics=metrics, metric_steps=steps))
            reviewed.append(run)
        return tuple(reviewed)

    def _named_files(self, values: Mapping[str, str]) -> list[Path]:
        """What a build may have made for this command: its program, and the paths it is given."""
        paths = [
            os.fspath(item) for item in (*self.argv, *self.inputs.values()) if isinstance(item, os.PathLike)
        ]
        return [self._path(path, values) for path in (str(self.argv[0]), *paths)]

    def _path(self, path: str | os.PathLike[str], values: Mapping[str, str]) -> Path:
        return self.root / fill(os.fspath(path), values)

    def _run(
        self,
        executor: Executor,
        target: Target,
        variation: Variation,
        policy: Policy,
        values: Mapping[str, str],
    ) -> Run:
        folder = executor.scratch.folder("run")
        work = folder / "work" if self.cwd is None else self._path(self.cwd, values)
        log = folder / "output.log"
        patterns = {name: fill(pattern, values) for name, pattern in self.outputs.items()}
        try:
            staged = self._stage(work, values, patterns)
        except OSError as error:
            return Run(RunStatus.ERROR, reason=f"an input could not be staged: {error}")
        before = staging.snapshot(patterns, work)
        argv = fill_argv(self.argv, values, self.root)
        argv[0] = self._program(argv[0], work)
        target = replace(target, env={**target.env, **fill_changes(self.env, values)})
        ended, run = _monitored_launch(executor, target, variation, policy, argv, work, log)
        try:
            if ended.problem:
                raise ValueError(f"the command {ended.problem}")
            metrics, steps = judge_log(log, self.require, self.forbid, self.metrics)
            files = _secured(staging.collect(patterns, work, before, staged), folder)
        except ValueError as error:
            failed = None if ended.returncode is None else CommandResult({}, {}, log, ended.returncode)
            return replace(run, status=RunStatus.ERROR, reason=str(error), output=failed)
        return replace(run, output=CommandResult(files, metrics, log, 0, steps))

    def _stage(self, work: Path, values: Mapping[str, str], outputs: Mapping[str, str]) -> set[Path]:
        if self.cwd is not None:
            return set()
        work.mkdir()
        inputs: dict[str, Path | str | bytes] = {}
        for name, source in self.inputs.items():
            filled = fill(source, values) if isinstance(source, str) else source
            inputs[fill(name, values)] = self._path(filled, values) if isinstance(filled, Path) else filled
        staging.stage(inputs, work)
        staging.unlink_outputs(outputs, work)
        return {work / name for name in inputs}

    def _program(self, name: str, work: Path) -> str:
        """A staged program, else one under the root directory, else one on PATH."""
        if self.cwd is None and (work / name).is_file():
            if isinstance(self.inputs.get(os.path.normpath(name)), str | bytes):
                (work / name).chmod(0o755)
            return str(work / name)
        return str(self.root / name) if os.sep in name else name


def _monitored_launch(
    executor: Executor,
    target: Target,
    variation: Variation,
    policy: Policy,
    argv: list[str],
    work: Path,
    log: Path,
) -> tuple[Exit, Run]:
    probe = executor.probe(target, policy, variation)
    env = executor.environment(target, variation) | {"PWD": str(work)}
    monitor = None
    if probe:
        monitor = Monitor(probe, log.parent, instrumented(env, target, variation))
        monitor.start_run(variation)
    has_context: bool | None = None

    def look_for_context(pid: int) -> None:
        nonlocal has_context
        if monitor and not monitor.can_count and not has_context:
            ours = family([pid], executor.scratch.owner(log))
            has_context = bool(ours.intersection(compute_processes(target.device) or ())) or None

    ended = launch(
        executor.scratch,
        argv,
        log=log,
        env=monitor.environment if monitor else env,
        cwd=work,
        timeout=policy.timeout,
        progress=lambda line: executor.progress(f"{target.label}: {os.path.basename(argv[0])} is {line}"),
        on_poll=look_for_context,
    )
    run = Run(
        RunStatus.OK, log=tail(log), seconds=ended.seconds, timed_out=ended.timed_out, folder=log.parent
    )
    if monitor:
        run = replace(run, evidence=monitor.read(target.jit, has_context))
        ended = replace(ended, problem=wrong_device(run.evidence, target) or ended.problem)
    return ended, run


def instrumented(env: dict[str, str], target: Target, variation: Variation) -> dict[str, str]:
    """Any Python that the command starts is set up as a worker is."""
    if not (target.card or variation):
        return env
    return env | {"PYTHONPATH": os.pathsep.join(filter(None, [str(SITE), env.get("PYTHONPATH")]))}


def _secured(files: dict[str, Path], folder: Path) -> dict[str, Path]:
    """Copy any output that lies outside the run's folder, where the next run would overwrite it."""
    secured = dict(files)
    for index, (name, path) in enumerate(files.items()):
        if not path.resolve().is_relative_to(folder):
            copies = folder / "outputs" / str(index)
            copies.mkdir(parents=True)
            secured[name] = Path(shutil.copy2(path, copies))
    return secured


def _checked_inputs(inputs: Inputs) -> dict[str, Path | str | bytes]:
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs={inputs!r}: it must map names in the working directory to paths or text")
    checked: dict[str, Path | str | bytes] = {}
    for name, source in inputs.items():
        if not isinstance(source, str | bytes | os.PathLike):
            raise TypeError(f"inputs[{name!r}]={source!r}: give a Path to stage, or the text to write")
        checked[os.path.normpath(_inside(name, "inputs"))] = (
            source if isinstance(source, str | bytes) else Path(source)
        )
    return checked


def _checked_outputs(outputs: Outputs) -> dict[str, str]:
    if not isinstance(outputs, Mapping):
        outputs = {str(pattern): pattern for pattern in ([outputs] if isinstance(outputs, str) else outputs)}
    return {name: _inside(pattern, "outputs") for name, pattern in outputs.items()}


def _inside(name: str, what: str) -> str:
    if (
        os.path.isabs(name)
        or ".." in Path(name).parts
        or not (Path(name).parts or (name and what == "inputs"))
    ):
        raise ValueError(f"{what} names {name!r}: it must be a relative path inside the working directory")
    return os.fspath(name)
