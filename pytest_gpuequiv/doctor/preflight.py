"""Requirements on the machine and on the user's code, checked once instead of by every test."""

import functools
import pkgutil
import re
import subprocess
from contextlib import suppress
from typing import Any

from ..config.file import Config, Preflight
from ..config.settings import CallOptions
from ..execution.function.job import FunctionJob
from ..hardware.archs import parse_version
from ..hardware.platforms import compiler_of, platform_named
from ..model.results import TargetRuns
from ..model.states import RunStatus
from ..session.core import Session


def toolkit_version(config: Config) -> str | None:
    """The release of the nvcc that builds would use."""
    nvcc = compiler_of(platform_named("cuda", config.platforms))
    if nvcc:
        with suppress(OSError, subprocess.SubprocessError):
            banner = subprocess.run(
                [nvcc, "--version"], capture_output=True, text=True, timeout=60, check=True
            )
            match = re.search(r"release (\d+\.\d+)", banner.stdout)
            if match:
                return match[1]
    return None


def machine_problems(session: Session, wanted: Preflight) -> list[str]:
    machine, archs, problems = session.plan.machine, session.settings.archs, []
    gpus = [device for device in machine.devices if not archs or device.arch in archs]
    if len(gpus) < wanted.gpus:
        problems.append(
            f"{wanted.gpus} GPU(s) are required, and there are {len(gpus)}: {machine.describe()}."
        )
    if wanted.min_driver:
        found = next((device.cuda for device in machine.devices if device.is_cuda), None)
        problems += _too_old("a driver for CUDA", wanted.min_driver, found)
    if wanted.min_toolkit:
        problems += _too_old("nvcc from CUDA", wanted.min_toolkit, toolkit_version(session.config))
    return problems


def _too_old(what: str, minimum: tuple[int, int], found: str | None) -> list[str]:
    if found and parse_version(found) >= minimum:
        return []
    return [f"{what} {minimum[0]}.{minimum[1]} or later is required, and this machine has {found or 'none'}."]


def load(name: str) -> Any:
    """Runs in a worker. A package whose extension failed to import often leaves None in its place."""
    found = pkgutil.resolve_name(name)
    if found is None:
        raise ImportError(f"{name} is None: its own import failed, and the package hid the error")
    return found


def _import(name: str) -> None:
    load(name)


def _call(name: str) -> None:
    load(name)()


def try_code(session: Session, wanted: Preflight) -> dict[str, list[TargetRuns]]:
    """Import and call the user's code on every live target."""
    steps = [(f"import {name}", _import, name, CallOptions(evidence="off")) for name in wanted.imports]
    steps += [(f"call {name}", _call, name, CallOptions()) for name in wanted.calls]
    results = {}
    for title, step, name, options in steps:
        job = functools.partial(
            FunctionJob, step, (name,), setup=session.settings.worker_setup, root=session.root
        )
        results[title] = [result for result in session.run_live(job, options) if result.target.mode]
    return results


def code_problems(results: dict[str, list[TargetRuns]]) -> list[str]:
    """Each cause once, with the targets that it struck."""
    causes: dict[tuple[str, str], list[str]] = {}
    for title, targets in results.items():
        for result in targets:
            reason = _objection(result, targets)
            if reason:
                causes.setdefault((title, reason), []).append(result.target.label)
    return [f"{title} failed on {', '.join(labels)}: {reason}" for (title, reason), labels in causes.items()]


def _objection(result: TargetRuns, all_targets: list[TargetRuns]) -> str:
    """A mode may be unavailable, if another ran on that device."""
    run = result.last
    if result.ok:
        return "it launched no kernel." if run.evidence and run.evidence.launches == 0 else ""
    same_device = [other for other in all_targets if other.target.device_label == result.target.device_label]
    if run.status == RunStatus.UNAVAILABLE and any(
        other.last.status != RunStatus.UNAVAILABLE for other in same_device
    ):
        return ""
    return run.reason
