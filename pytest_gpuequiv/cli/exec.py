"""`gpuequiv exec`: any command as one target, in the user's own terminal, with nothing captured or judged."""

import argparse
import os
import signal
import subprocess
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import msgspec

from ..config.file import load_config
from ..config.settings import CallOptions
from ..current import EXEC_TARGET
from ..execution.command.job import instrumented
from ..execution.diagnosis import settle
from ..execution.executor import Attempt, Executor, Job, Policy
from ..execution.process.family import describe_exit
from ..hardware.archs import CPU
from ..hardware.devices import discover
from ..model.events import NoteKind
from ..model.results import Run
from ..model.states import RunStatus
from ..model.targets import Target, Variation
from ..probe.inside import IN_EXEC
from ..probe.monitor import Monitor
from .flags import Accumulate
from .targets import open_session, progress

PRINTS_JSON = False
_NOT_FOUND, _NOT_STARTED = 127, 126  # as in a shell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gpuequiv exec [options] -- COMMAND [ARGUMENT...]"
    parser.add_argument("command", nargs="+", help="the program and its arguments")
    parser.add_argument("--as", metavar="CARD", help="stand in for this card, such as a100")
    parser.add_argument(
        "--mode",
        dest="modes",
        action=Accumulate,
        metavar="MODE",
        help="run in this mode, such as ptx (default: native); a stand-in can take several",
    )
    parser.add_argument("--arch", dest="archs", metavar="ARCH", help="run on this arch, such as sm90 or cpu")
    parser.add_argument(
        "--device", dest="devices", metavar="WHICH", help="run on the GPU with this index or UUID"
    )
    parser.add_argument(
        "--poison", metavar="on|off", help="fill fresh device memory with garbage (default: on)"
    )


def run(args: argparse.Namespace) -> int:
    """Returns the command's own exit code."""
    if getattr(args, "as") and not (args.archs or args.devices or _has_gpu()):
        args.archs = CPU  # nothing is judged here, so the host may stand in without being asked
    with open_session(args) as session:
        options = CallOptions()
        target = _only_target(session.targets(options), args, session.plan.machine.describe())
        progress(f"gpuequiv: running as {target.label} on {target.device.name}")
        job = _InTerminal(args.command)
        _, runs = session.executor.run(job, [target], replace(session.policy(options), modes_named=True))[-1]
    if runs[-1].reason and runs[-1].reason != job.ending:
        progress(f"gpuequiv: {runs[-1].reason}")
    left_out = runs[-1].notes_of(NoteKind.GARBAGE)
    if left_out:
        progress(f"gpuequiv: some results were not computed, so they are garbage: {left_out[0].text}.")
    if job.exit_code is None:
        raise ValueError(f"the command was not run as {target.label}")
    return job.exit_code


def _has_gpu() -> bool:
    config = load_config(Path.cwd())
    return bool(discover(config.devices, config.platforms).devices)


def _only_target(targets: list[Target], args: argparse.Namespace, machine: str) -> Target:
    if not targets:
        raise ValueError(f"there is no target to run on: {machine}. --arch=cpu runs on the host")
    modes = args.modes.split(",") if args.modes else []
    if getattr(args, "as"):
        targets = [target for target in targets if target.card]
    elif not modes:  # each device's first mode
        targets = list({target.device: target for target in reversed(targets)}.values())
    if len(targets) > 1:
        labels = ", ".join(target.label for target in targets)
        raise ValueError(
            f"it runs one target, and these options give {labels}: narrow --arch, --as or --mode"
        )
    (target,) = targets
    for mode in modes:
        if mode not in (target.mode, *target.extra_modes, "all") and not (target.card and mode == "native"):
            raise ValueError(f"--mode={mode} does not apply to {target.label}")
    return target


class _InTerminal(Job):
    """A command that keeps our standard streams. A mode such as `configs` runs it several times."""

    needs_lock = False  # it may wait at a prompt for hours
    is_judged = False

    def __init__(self, argv: list[str]) -> None:
        self.exit_code: int | None = None  # of its last run
        self.ending = ""  # that, in words
        self._argv = argv

    def prepare(self, executor: Executor, target: Target, policy: Policy) -> AbstractContextManager[Attempt]:
        def attempt(variation: Variation) -> Run:
            env = executor.environment(target, variation) | {IN_EXEC: target.label}
            env[EXEC_TARGET] = msgspec.json.encode(replace(target, env=dict(target.env))).decode()
            probe = executor.probe(target, policy, variation)
            if probe is None:
                return self._run(env)
            monitor = Monitor(probe, executor.scratch.folder("exec"), instrumented(env, target, variation))
            monitor.start_run(variation)
            return replace(self._run(monitor.environment), evidence=monitor.read(target.jit, None))

        return nullcontext(attempt)

    def settle(self, run: Run, target: Target, policy: Policy, *, optional: bool) -> Run:
        return settle(run, target, optional=False, strict=False, needs_gpu=False)

    def _run(self, env: dict[str, str]) -> Run:
        # The terminal sends Ctrl-C to the command too, and a debugger carries on after it.
        on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            process = subprocess.Popen(self._argv, env=env)
            signal.signal(signal.SIGTERM, lambda *_: process.terminate())
            code = process.wait()
        except OSError as error:
            self.exit_code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_STARTED
            return Run(
                RunStatus.ERROR, reason=f"{self._argv[0]} could not start: {os.strerror(error.errno or 0)}"
            )
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.exit_code = code if code >= 0 else 128 - code
        self.ending = f"it {describe_exit(code)}." if code else ""
        return Run(RunStatus.ERROR if code else RunStatus.OK, reason=self.ending)
