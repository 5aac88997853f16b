"""Builds a program once for each arch and mode."""

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from .executor import Executor
from .launch import launch
from .results import Run
from .scratch import cache_folder, tail
from .targets import Target, changed, fill, fill_changes, parse_changes, placeholders

Argv = Sequence[str | os.PathLike[str]]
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

    With `sources` (files, folders or globs) the result is kept between sessions until they or the command
    change. Without, it is built once a session, since nothing says when it would be stale.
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
        return any("${build}" in str(text) for text in (*self.command, *self.env.values()))


@contextmanager
def built(build: Build, executor: Executor, target: Target, root: Path) -> Iterator[Path | Run]:
    """Gives the build folder, or the failed run."""
    cwd = root / build.cwd
    key = _key(build, target, root)
    if not build.has_own_folder:
        # Each target overwrites the last one's files, so the tree is held until this one has run.
        with executor.turn(f"build in {cwd}"):
            folder = executor.scratch.root / f"build-{hashlib.sha256(bytes(cwd)).hexdigest()[:16]}"
            yield _refresh(build, executor, target, root, folder, key) or cwd
        return
    base = cache_folder(executor.scratch.root) if build.sources else executor.scratch.root
    folder = base / f"build-{key[0][:24]}"
    with executor.turn(f"build {folder}"):
        failure = _refresh(build, executor, target, root, folder, key)
    yield failure or folder / "out"


def _key(build: Build, target: Target, root: Path) -> tuple[str, str]:
    """Digests of what is asked for, and of what it is made from."""
    values = placeholders(target)
    argv = fill_argv(build.command, values, root)
    request = [argv, fill_changes(build.env, values), str(root / build.cwd), target.arch, target.mode]
    contents = hashlib.sha256(repr([os.environ.get(name) for name in _TOOLCHAIN_VARIABLES]).encode())
    if tool := shutil.which(argv[0]):
        contents.update(str(os.stat(tool).st_mtime_ns).encode())
    # In a shared tree, a file that the command names may be its own output.
    named = [root / build.cwd / text for text in argv[1:]] if build.has_own_folder else []
    for path in sorted({*_source_files(build.sources, root), *filter(os.path.isfile, named)}):
        with open(path, "rb") as file:
            contents.update(bytes(path) + hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(json.dumps(request).encode()).hexdigest(), contents.hexdigest()


def _source_files(sources: Sequence[str | os.PathLike[str]], root: Path) -> Iterator[Path]:
    for source in (os.fspath(item) for item in sources):
        names = [source] if (root / source).exists() else glob.glob(source, root_dir=root, recursive=True)
        if not names:
            raise ValueError(f"build source {source!r} matches no file under {root}")
        for path in (root / name for name in names):
            yield from filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]


def _refresh(
    build: Build, executor: Executor, target: Target, root: Path, folder: Path, key: tuple[str, str]
) -> Run | None:
    """Build unless `folder` says that this very build was the last. Returns the failure, if any."""
    stamp, log = folder / "stamp", folder / "build.log"
    if stamp.exists() and stamp.read_text() == " ".join(key):
        return None
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "out").mkdir(parents=True)
    values = placeholders(target) | {"build": str(folder / "out")}
    ended = launch(
        executor.scratch,
        fill_argv(build.command, values, root),
        log=log,
        env=changed(os.environ, fill_changes(build.env, values)),
        cwd=root / build.cwd,
        timeout=build.timeout,
        progress=lambda line: executor.progress(f"{target.label}: the build is {line}"),
    )
    if ended.problem:
        return Run("build failed", reason=f"the build {ended.problem}", log=tail(log), seconds=ended.seconds)
    stamp.write_text(" ".join(key))
    return None
