"""Builds a program for each target. Targets that ask for the same build share it."""

import glob
import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from ...cache import CacheEntry, cache_folder, cache_key
from ...model.results import Run
from ...model.states import RunStatus
from ...model.targets import Target
from ..environment import changed, fill, fill_changes, parse_changes, placeholders
from ..executor import Executor
from ..process.scratch import tail
from .builder import BuildError, Recipe, run_build
from .products import Products

Argv = Sequence[str | os.PathLike[str]]
_KEPT_SECONDS = 2 * 86400  # after its last use, a build of older sources
_LEAST_AT_ONCE = 4  # builds, however few the cores: one spends much of its time waiting for files
_TOOLCHAIN_VARIABLES = ("PATH", "CC", "CXX", "CUDACXX", "CUDA_HOME", "CFLAGS", "CXXFLAGS", "CUDAFLAGS",
                        "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "RUSTFLAGS")  # fmt: skip


def check_argv(argv: object, what: str) -> None:
    if isinstance(argv, str | bytes) or not isinstance(argv, Sequence):
        raise TypeError(f"{what}={argv!r}: no shell is involved, so pass a list of arguments")
    if not argv:
        raise ValueError(f"{what} is empty: it needs at least the program")
    for argument in argv:
        if not isinstance(argument, str | int | float | os.PathLike):
            raise TypeError(f"{what} holds {argument!r}: each argument must be text, a number or a path")


def fill_argv(argv: Argv, values: Mapping[str, str], root: Path) -> list[str]:
    """Paths start at `root`. `${gencode}` on its own may become several arguments."""
    filled = []
    for argument in argv:
        if isinstance(argument, os.PathLike):
            filled.append(str(root / fill(os.fspath(argument), values)))
        else:
            text = fill(str(argument), values)
            filled += text.split() if argument == "${gencode}" else [text]
    return filled


@dataclass(frozen=True)
class Build:
    """A command that builds for one target, best into the folder `${build}`.

    Attributes:
        command: the program and its arguments, with placeholders such as `${gencode}`. No shell is involved.
        sources: files, folders or globs. With them, the result is kept between sessions until they or the
            command change. Without, it is built once a session, since nothing says when it would be stale.
        env: variables to set, or with None to unset.
        cwd: where it runs, from pytest's rootdir.
        timeout: seconds that it may take.

    Example:
        >>> Build(["nvcc", "${gencode}", "sim.cu", "-o", "${build}/sim"], sources="sim.cu")
    """

    command: Argv
    _: KW_ONLY
    sources: Sequence[str | os.PathLike[str]] = ()
    env: Mapping[str, str | None] = field(default_factory=dict)
    cwd: str | os.PathLike[str] = "."
    timeout: float = 3600.0

    def __post_init__(self) -> None:
        check_argv(self.command, "build")
        object.__setattr__(self, "env", parse_changes(self.env, "build env"))
        if isinstance(self.sources, str | os.PathLike):
            object.__setattr__(self, "sources", [self.sources])

    @property
    def has_own_folder(self) -> bool:
        """Whether it builds into `${build}`."""
        return any("${build}" in str(text) for text in (*self.command, *self.env.values()))


def build_side_by_side(
    build: Build, executor: Executor, targets: Sequence[Target], root: Path
) -> dict[str, Path | Run]:
    """For a build into `${build}`: each target's folder or failed run, by label. Each different one runs once."""
    sharing: dict[str, list[Target]] = {}
    for target in targets:
        sharing.setdefault(_request(build, target, root), []).append(target)

    def make(group: list[Target]) -> dict[str, Path | Run]:
        with built(build, executor, group[0], root, ()) as outcome:
            return {target.label: outcome for target in group}

    at_once = max(_LEAST_AT_ONCE, len(os.sched_getaffinity(0)))
    outcomes = executor.in_parallel(make, list(sharing.values()), at_once)
    return {label: outcome for group in outcomes for label, outcome in group.items()}


@contextmanager
def built(
    build: Build, executor: Executor, target: Target, root: Path, products: Sequence[Path]
) -> Iterator[Path | Run]:
    """Gives the build folder, or the failed run. `products` are the files that it may be meant to make."""
    cwd, cache = root / build.cwd, cache_folder(executor.scratch.root)
    request, contents = _key(build, target, root)
    if not build.has_own_folder:
        # Each target overwrites the last one's files, so the tree is held until this one has run.
        with executor.lock(f"build in {cwd}"):
            key = cache_key(executor.scratch.root, request, contents)
            watched = Products(products, cache)
            failure = _refresh(
                build, executor, target, root, CacheEntry(cache / f"tree-{cache_key(cwd)}", key)
            )
            if not failure and (stale := watched.left_stale(_naming_the_target(build, target))):
                failure = Run(RunStatus.BUILD_FAILED, reason=stale)
            yield failure or cwd
        return
    base = cache if build.sources else executor.scratch.root
    folder = base / f"build-{request}-{contents}"
    with executor.lock(f"build {folder}"):
        failure = _refresh(build, executor, target, root, CacheEntry(folder, request))
        folder.touch()
    for older in base.glob(f"build-{request}-*"):
        with suppress(OSError):  # a recent one may be running in another process
            if time.time() - older.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(older)
    yield failure or folder / "out"


def _naming_the_target(build: Build, target: Target) -> list[str]:
    """The arguments and variables that hold a placeholder, filled."""
    texts = [*map(str, build.command), *(f"{name}={value}" for name, value in build.env.items())]
    values = placeholders(target)
    return [filled for text in texts if (filled := fill(text, values)) != text]


def _request(build: Build, target: Target, root: Path) -> str:
    """A digest of what is asked for. It is the same for targets whose placeholders are."""
    values = placeholders(target)
    return cache_key(
        fill_argv(build.command, values, root), fill_changes(build.env, values), root / build.cwd
    )


def _key(build: Build, target: Target, root: Path) -> tuple[str, str]:
    """Digests of what is asked for, and of what it is made from."""
    argv = fill_argv(build.command, placeholders(target), root)
    ingredients: list[object] = [os.environ.get(name) for name in _TOOLCHAIN_VARIABLES]
    if tool := shutil.which(root / build.cwd / argv[0] if os.sep in argv[0] else argv[0]):
        ingredients.append(os.stat(tool).st_mtime_ns)
    # In a shared tree, a file that the command names may be its own output.
    named = [root / build.cwd / text for text in argv[1:]] if build.has_own_folder else []
    for path in sorted({*_source_files(build.sources, root), *filter(os.path.isfile, named)}):
        with open(path, "rb") as file:
            ingredients += [path, hashlib.file_digest(file, "sha256").digest()]
    return _request(build, target, root), cache_key(ingredients)


def _source_files(sources: Sequence[str | os.PathLike[str]], root: Path) -> Iterator[Path]:
    for source in (os.fspath(item) for item in sources):
        names = [source] if (root / source).exists() else glob.glob(source, root_dir=root, recursive=True)
        if not names:
            raise ValueError(f"build source {source!r} matches no file under {root}")
        for path in (root / name for name in names):
            yield from _files_under(path, set())


def _files_under(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Links are followed, but to each folder only once."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in visited:
        visited.add(path.resolve())
        for child in sorted(path.iterdir()):
            yield from _files_under(child, visited)


def _refresh(build: Build, executor: Executor, target: Target, root: Path, entry: CacheEntry) -> Run | None:
    """Build unless the cache has this very build. Returns the failure, if any."""
    if entry.read():
        return None
    out, log = entry.folder / "out", entry.folder / "build.log"
    values = placeholders(target) | {"build": str(out)}
    recipe = Recipe(
        steps=[fill_argv(build.command, values, root)],
        env=changed(os.environ, fill_changes(build.env, values)),
        cwd=root / build.cwd,
        out=out,
        timeout=build.timeout,
        title=f"{target.label}: the build",
    )
    try:
        run_build(executor, recipe, entry, log)
    except BuildError as error:
        reason = f"the build {error.problem}"
        return Run(RunStatus.BUILD_FAILED, reason=reason, log=tail(log), seconds=error.seconds)
    return None
