"""Runs one built sample on one device, in each of its modes."""

import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ..config.settings import CallOptions
from ..execution.command.job import CommandJob
from ..execution.executor import Attempt, Executor, Job, Policy
from ..model.devices import Device
from ..model.results import CallResults, Run, TargetRuns
from ..model.states import CellVerdict, RunStatus
from ..model.targets import Target
from ..session.core import Session
from .building import Built
from .columns import Flavour, flavour
from .discovery import Sample
from .occupancy import Occupancy
from .options import Arguments, SampleOptions
from .outcomes import settle_sample, waived


def run_of_build(built: Built) -> Run:
    if built.verdict == CellVerdict.BUILT:
        return Run(RunStatus.OK, reason=built.reason, log=built.log, seconds=built.seconds)
    if built.verdict == CellVerdict.WAIVED:
        return replace(waived(built.reason), log=built.log, seconds=built.seconds)
    return Run(RunStatus.BUILD_FAILED, reason=built.reason, log=built.log, seconds=built.seconds)


def _commands(built: Built, options: SampleOptions) -> list[tuple[Path, Arguments]]:
    """Each program, with each list of arguments."""
    return [(program, arguments) for program in built.programs for arguments in options.runs]


@dataclass
class _SampleJob(Job):
    """The `index`th command of a sample, from whichever of its builds suits each target."""

    options: SampleOptions
    built: Mapping[Flavour, Built]
    index: int
    occupancy: Occupancy
    root: Path
    refusal: str  # why the sample is waived on this device, if it is

    def __post_init__(self) -> None:
        self.builds = True

    @property
    def family(self) -> str:
        return f"{id(self)}"  # no two samples are alike

    @contextmanager
    def prepare(self, executor: Executor, target: Target, policy: Policy) -> Iterator[Run | Attempt]:
        built = self.built[flavour(target)]
        commands = _commands(built, self.options)
        if built.verdict != CellVerdict.BUILT:
            yield run_of_build(built)
        elif self.refusal or self.index >= len(commands):
            yield waived(self.refusal or "this build made no such program.")
        else:
            program, arguments = commands[self.index]
            job = CommandJob([program, *arguments], self.root, cwd=program.parent, env=self.options.env)
            with (
                executor.lock(f"sample {built.place.source}"),
                job.prepare(executor, target, policy) as attempt,
            ):
                assert callable(attempt)  # only a build can fail to prepare
                yield lambda variation: self._if_idle(lambda: attempt(variation), target, built, program)

    def _if_idle(self, attempt: Callable[[], Run], target: Target, built: Built, program: Path) -> Run:
        objection = self.occupancy.objection(target.devices)
        if objection:
            return Run(RunStatus.MISSING, reason=objection)
        built.place.restore(program.parent)
        run = attempt()
        self.occupancy.used(target.devices)
        return run

    def settle(self, run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
        built = self.built[flavour(target)]
        program, _ = _commands(built, self.options)[self.index]
        run = settle_sample(run, target, policy, optional=optional, has_kernels=built.programs[program])
        if run.folder:
            log = built.place.logs / f"{target.label.replace('/', '-')}-{self.index + 1}.log"
            for output in run.folder.glob("output.log"):
                shutil.move(output, log)
            shutil.rmtree(run.folder, ignore_errors=True)
            if run.failed:
                run = replace(run, reason=f"{run.reason} The whole log: {log}")
        return replace(run, output=None, folder=None)


@dataclass(frozen=True)
class Runner:
    """Runs samples through the session's executor, on cards that nobody else is using."""

    session: Session
    occupancy: Occupancy

    def results(
        self,
        sample: Sample,
        options: SampleOptions,
        built: Mapping[Flavour, Built],
        targets: Sequence[Target],
    ) -> Iterator[CallResults]:
        """One call for each program and each list of arguments. The targets are those of one device."""
        cards, refusal = self._cards(targets[0].device, options.gpus), ""
        if not options.run:
            refusal = "its settings say not to run it."
        elif len(cards) < options.gpus and cards[0].platform:
            refusal = f"it needs {options.gpus} idle GPUs of one model."
        commands = max((_commands(built[flavour(target)], options) for target in targets), key=len)
        names = [sample.id]
        if len(commands) > 1 and not refusal:
            names = [
                f"run {n}: {shlex.join([path.name, *args])}" for n, (path, args) in enumerate(commands, 1)
            ]
        policy = self.session.policy(
            CallOptions(timeout=options.timeout, evidence=options.evidence or "", poison=False)
        )
        targets = [replace(target, devices=cards) for target in targets]
        for index, name in enumerate(names):
            job = _SampleJob(options, built, index, self.occupancy, self.session.root, refusal)
            results = []
            for target, runs in self.session.executor.run(job, targets, policy):
                facts = {"driver": target.device.driver, "driver CUDA": target.device.cuda}
                results.append(TargetRuns(target.id, tuple(runs), {k: v for k, v in facts.items() if v}))
            yield CallResults(name, tuple(results))

    def _cards(self, device: Device, count: int) -> tuple[Device, ...]:
        """The device, and up to `count` in all of the idle cards of its model."""
        others = self.session.plan.machine.usable_with(device)[1:]
        return (device, *islice(filter(self._is_idle, others), count - 1))

    def _is_idle(self, card: Device) -> bool:
        with self.session.executor.lock(f"gpu {card.id}"):  # or a sample of our own would count
            return not self.occupancy.others(card)
