"""Reads the `slurm` table of the config file: what each arch's jobs ask Slurm for."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from ..config.file import Config
from ..config.forms import COUNT, TABLE, Count, Form, matching, parse_table, parse_value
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

_PRINTABLE = r"[^\x00-\x1f\x7f-\x9f]"
_LINE = Form(matching(f"{_PRINTABLE}*"), "one line of text")
_FOLDER = Form(matching(f"{_PRINTABLE}+"), "a path that the compute nodes share")
_ARCH_TABLE = Form(TABLE.kind, f"a table: {EXAMPLE}")
_TEXT_KEYS = (
    "partition",
    "gres",
    "constraint",
    "account",
    "qos",
    "reservation",
    "nodelist",
    "exclude",
    "python",
)
_KEYS = {
    **dict.fromkeys(_TEXT_KEYS, _LINE),
    "time": Form(
        Count | matching(r"(\d+-)?\d+(:\d+){0,2}"), 'a number of minutes, or text such as "1:30:00"'
    ),
    "mem": Form(matching(r"(?i:\d+[kmgt]b?|0|)"), 'text such as "32G"'),
    "cpus_per_task": COUNT,
    "shards": Form(Annotated[int, Meta(ge=1, le=MAX_SHARDS)], f"a whole number, 1 to {MAX_SHARDS}"),
    "setup": Form(
        list[Annotated[str, Meta(pattern=r"\S")]], 'a list of shell commands, such as ["module load cuda"]'
    ),
    "sbatch": Form(TABLE.kind, "a table of options, such as { exclusive = true }"),
}
_SBATCH_VALUE = Form(_LINE.kind | int | bool, "one line of text, a whole number or true")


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
    shared = _parse(table, {**_KEYS, "archs": _ARCH_TABLE, "folder": _FOLDER}, "slurm")
    archs = shared.pop("archs", {})
    folder = shared.pop("folder", DEFAULT_FOLDER)
    if not archs:
        raise ValueError(_NO_ARCHS)
    requests: dict[str, ArchRequest] = {}
    for name, own in archs.items():
        own = _parse(own, _KEYS, f"slurm.archs.{name}")
        arch, *more = parse_archs([name], arch_names)
        if more or arch in requests:
            raise ValueError(
                f"slurm.archs.{name}: each arch needs one table, but {arch} has two or shares one"
            )
        requests[arch] = _request(arch, shared, own)
    return SlurmSettings(requests, Path(folder))


def _parse(table: Any, forms: Mapping[str, Form], place: str) -> dict[str, Any]:
    for key, value in parse_value(place, table, _ARCH_TABLE).items():
        if nearest(key, forms):
            continue
        remedy = f"other options of sbatch go in its own table: sbatch = {{ {key} = ... }}"
        if isinstance(value, dict):
            remedy = 'an arch\'s table is slurm.archs.NAME, as in slurm.archs.sm90 or slurm.archs."9.0"'
        raise ValueError(f"unknown setting {place}.{key}: {remedy}")
    parsed = parse_table(table, forms, place)
    for key, value in parsed.get("sbatch", {}).items():
        name = f"{place}.sbatch.{key}"
        parse_value(name, value, _SBATCH_VALUE)
        if not re.fullmatch(r"[a-z][a-z_-]+", key):
            raise ValueError(f"{name}={value!r}: write an option's long name without its leading dashes")
        if key.replace("-", "_") in _RESERVED:
            raise ValueError(f"{name}={value!r}: remove it, or submit cannot follow its jobs")
    return parsed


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
