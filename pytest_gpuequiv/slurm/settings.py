"""Reads the `slurm` table of the config file: what each arch's jobs ask Slurm for."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..config.file import Config
from ..hardware.archs import CPU, arch_order, parse_archs
from ..suggest import nearest

DEFAULT_FOLDER = ".gpuequiv/slurm"
DEFAULT_MINUTES = 60
MAX_SHARDS = 256  # so that a slip of the hand cannot flood the queue
EXAMPLE = (
    "add [tool.gpuequiv.slurm.archs.sm90] to pyproject.toml, or [slurm.archs.sm90] to gpuequiv.toml, "
    'with partition = "...", gres = "gpu:h100:1" or constraint = "..." under it'
)
_NO_ARCHS = f"no arch has Slurm settings: {EXAMPLE}"
# These would hide a job from the command that waits for it, move it or its log, or start it twice.
_RESERVED = frozenset(
    {"array", "chdir", "cluster", "clusters", "error", "job_name", "output", "parsable", "quiet"}
    | {"requeue", "no_requeue", "signal", "test_only", "wait", "wrap"}
)
_GPU_OPTIONS = ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task")


def _is_text(value: Any, pattern: str = ".*") -> bool:
    return isinstance(value, str) and value.isprintable() and bool(re.fullmatch(pattern, value))


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_script(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(line, str) and line.strip() for line in value)


_TEXT_KEYS = ("partition", "gres", "constraint", "account", "qos", "reservation", "nodelist", "exclude")
# For each key: whether a value will do, and what to write if not.
_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys((*_TEXT_KEYS, "python"), (_is_text, "one line of text")),
    "time": (
        lambda value: _is_count(value) or _is_text(value, r"(\d+-)?\d+(:\d+){0,2}"),
        'a number of minutes, or text such as "1:30:00"',
    ),
    "mem": (lambda value: _is_text(value, r"(?i)\d+[kmgt]b?|0|"), 'text such as "32G"'),
    "cpus_per_task": (_is_count, "a whole number above 0"),
    "shards": (lambda value: _is_count(value) and value <= MAX_SHARDS, f"a whole number, 1 to {MAX_SHARDS}"),
    "setup": (_is_script, 'a list of shell commands, such as ["module load cuda"]'),
    "sbatch": (lambda value: isinstance(value, dict), "a table of options, such as { exclusive = true }"),
}


@dataclass(frozen=True)
class ArchRequest:
    """What the jobs of one arch ask for: the shared settings, with the arch's own over them."""

    arch: str
    options: dict[str, str | int | bool]  # for sbatch, with underscores for dashes
    setup: tuple[str, ...] = ()
    python: str | None = None
    shards: int = 1


@dataclass(frozen=True)
class SlurmSettings:
    requests: dict[str, ArchRequest]  # by arch
    folder: Path  # for recordings and logs


def settings_for(config: Config, archs: str | None, shards: int | None) -> SlurmSettings:
    """The config file's settings, narrowed to `--archs` and with `--shards` over them, where those were given."""
    if config.path is None:
        raise ValueError(_NO_ARCHS)
    try:
        settings = read_settings(config.slurm, config.arch_names)
    except ValueError as error:
        raise ValueError(f"{config.path}: {error}") from None
    wanted = settings.requests if archs is None else parse_archs(archs, config.arch_names)
    requests = {}
    for arch in sorted(wanted, key=arch_order):
        if arch not in settings.requests:
            raise ValueError(
                f"--archs={archs}: {config.path} has Slurm settings for "
                f"{', '.join(settings.requests)} only; add a table slurm.archs.{arch}"
            )
        requests[arch] = replace(settings.requests[arch], shards=shards or settings.requests[arch].shards)
    return SlurmSettings(requests, config.path.parent / settings.folder.expanduser())


def read_settings(table: Any, arch_names: Collection[str] = ()) -> SlurmSettings:
    """Keys beside `archs` hold for every arch. Raises ValueError for anything Slurm would misread."""
    shared = dict(_table("slurm", table or {}))
    archs = _table("slurm.archs", shared.pop("archs", {}))
    folder = shared.pop("folder", DEFAULT_FOLDER)
    if not (_is_text(folder) and folder):
        raise ValueError(f"slurm.folder={folder!r}: write a path that the compute nodes share")
    _check("slurm", shared, ("archs", "folder"))
    if not archs:
        raise ValueError(_NO_ARCHS)
    requests: dict[str, ArchRequest] = {}
    for name, own in archs.items():
        _check(f"slurm.archs.{name}", _table(f"slurm.archs.{name}", own))
        arch, *more = parse_archs([name], arch_names)
        if more or arch in requests:
            raise ValueError(
                f"slurm.archs.{name}: each arch needs one table, but {arch} has two or shares one"
            )
        requests[arch] = _request(arch, shared, own)
    return SlurmSettings(requests, Path(folder))


def _table(place: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{place}={value!r} is not a table: {EXAMPLE}")
    return value


def _check(place: str, table: Mapping[str, Any], also: tuple[str, ...] = ()) -> None:
    for key, value in table.items():
        if key not in _KEYS:
            guess = nearest(key, [*_KEYS, *also])
            if guess:
                remedy = f"did you mean {guess!r}?"
            elif isinstance(value, dict):
                remedy = 'an arch\'s table is slurm.archs.NAME, as in slurm.archs.sm90 or slurm.archs."9.0"'
            else:
                remedy = f"other options of sbatch go in its own table: sbatch = {{ {key} = ... }}"
            raise ValueError(f"unknown setting {place}.{key}: {remedy}")
        accepts, form = _KEYS[key]
        if not accepts(value):
            raise ValueError(f"{place}.{key}={value!r}: write {form}")
    for key, value in table.get("sbatch", {}).items():
        if not re.fullmatch(r"[a-z][a-z_-]+", key) or not (_is_text(value) or isinstance(value, int)):
            raise ValueError(
                f"{place}.sbatch.{key}={value!r}: write an option's long name without its leading dashes, "
                "and give it one line of text, a whole number or true"
            )
        if key.replace("-", "_") in _RESERVED:
            raise ValueError(f"{place}.sbatch.{key}={value!r}: remove it, or submit cannot follow its jobs")


def _request(arch: str, shared: Mapping[str, Any], own: Mapping[str, Any]) -> ArchRequest:
    """An arch's own value wins, and an empty one takes a shared value back. Setup lines add up."""
    options: dict[str, Any] = {"time": DEFAULT_MINUTES}
    for table in (shared, own):
        options |= {key: value for key, value in table.items() if key not in ("sbatch", "setup")}
        options |= {key.replace("-", "_"): value for key, value in table.get("sbatch", {}).items()}
    if arch != CPU and not any(options.get(key) for key in _GPU_OPTIONS):
        options.setdefault("gres", "gpu:1")
    python, shards = options.pop("python", "") or None, options.pop("shards", 1)
    options = {key: value for key, value in options.items() if value != "" and value is not False}
    return ArchRequest(arch, options, (*shared.get("setup", ()), *own.get("setup", ())), python, shards)
