"""The commands that rerun one failure alone. In each, `test` is the arguments with which pytest runs that test."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..model.targets import Target


def exec_arguments(target: Target) -> list[str]:
    """The verb and the flags with which `gpuequiv` runs a command as this target."""
    arguments = ["exec"]
    if target.suffix:
        arguments.append(f"--device={target.device.id}")
    if not target.device.is_cuda or not target.card:
        arguments.append(f"--arch={target.arch}")
    if target.card:
        arguments.append(f"--as={target.card.name}")
    return arguments + [f"--mode={mode}" for mode in _modes_of(target)]


def _modes_of(target: Target) -> Sequence[str]:
    return target.extra_modes if target.card else [target.mode]


def exec_command(test: Sequence[str], target: Target) -> str:
    """For a wrapped test that fails by itself. It runs in the user's terminal, so `--pdb` works."""
    return shlex.join(["gpuequiv", *exec_arguments(target), "--", "pytest", *test])


def pytest_command(test: Sequence[str], targets: Sequence[Target], *, wrapped: bool) -> str:
    """For a failure that takes the plugin to see. `targets` are the failing one and what it was held against."""
    flags = {
        "archs": [target.arch for target in targets],
        "modes": [mode for target in targets for mode in _modes_of(target)],
        "as": [target.card.name for target in targets if target.card],
    }
    if any(target.suffix for target in targets):
        flags["devices"] = [target.device.id for target in targets if target.device.platform]
    words = ["pytest", *test, *(["--gpuequiv-wrap"] if wrapped else [])]
    words += [
        f"--gpuequiv-{name}={','.join(dict.fromkeys(values))}" for name, values in flags.items() if values
    ]
    return shlex.join(words)


def shown_path(path: Path) -> str:
    """From the working directory, if it lies under it."""
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")
