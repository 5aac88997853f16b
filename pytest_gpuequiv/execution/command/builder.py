"""Runs a build and keeps its result. A command's `Build` and a sample each give it a recipe and a cache entry."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...cache import CacheEntry
from ..executor import Executor
from ..process.launch import launch


@dataclass(frozen=True)
class Recipe:
    """The commands of one build, with all that they need to run."""

    steps: Sequence[Sequence[str]]
    env: Mapping[str, str]  # the whole environment
    cwd: Path
    out: Path  # a folder for the products, which is there when the first step starts
    timeout: float  # for each step
    title: str  # for progress messages, as in "the build of clock for sm90"


class BuildError(ValueError):
    """A step of a build failed."""

    def __init__(self, tool: str, problem: str, seconds: float) -> None:
        super().__init__(f"{tool} {problem}")
        self.problem = problem
        self.seconds = seconds


def run_build(
    executor: Executor,
    recipe: Recipe,
    entry: CacheEntry,
    log: Path,
    describe: Callable[[], object] = lambda: True,
) -> None:
    """Build in place of what `entry` held, and publish it with the details that `describe` then gives.

    The entry stays empty if a step fails, which raises `BuildError`, or if `describe` raises or gives None.
    """
    entry.clear()
    recipe.out.mkdir(parents=True, exist_ok=True)
    for argv in recipe.steps:
        with open(log, "a", errors="surrogateescape") as file:
            print("$", shlex.join(argv), file=file)
        ended = launch(
            executor.scratch,
            argv,
            log=log,
            env={**recipe.env, "PWD": str(recipe.cwd)},
            cwd=recipe.cwd,
            timeout=recipe.timeout,
            progress=lambda line: executor.progress(f"{recipe.title} is {line}"),
        )
        if ended.problem:
            raise BuildError(Path(argv[0]).name, ended.problem, ended.seconds)
    details = describe()
    if details is not None:
        entry.publish(details)
