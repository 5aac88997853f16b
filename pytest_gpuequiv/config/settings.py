"""A session's settings, from flags; and one call's options, from a marker or `using`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..execution.environment import parse_changes
from ..execution.executor import DEFAULT_INTERPRETER_SECONDS, DEFAULT_TIMEOUT, EVIDENCE_LEVELS
from ..hardware.archs import CPU, cuda_arch, parse_archs, parse_cuda_archs
from ..hardware.cards import parse_cards
from ..model.cards import Card
from ..model.targets import Changes
from .file import FUNCTION, Config
from .forms import COUNT, SECONDS, Form, Parser, one_of, parse_table, parse_value

EVIDENCE = one_of(*EVIDENCE_LEVELS)
_SECONDS_OR_NONE = Form(
    Annotated[float, msgspec.Meta(ge=0, le=1e6)], "a number of seconds, or 0", from_text=float
)


@dataclass(frozen=True)
class BaselineChoice:
    """The target that the user chose as the baseline: an arch, and maybe the rest of a label."""

    arch: str
    rest: str = ""

    def __str__(self) -> str:
        return self.arch + self.rest


@dataclass(frozen=True)
class Settings:
    """What a session's flags say, checked. docs/options.md describes them."""

    archs: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    devices: str = ""
    baseline: BaselineChoice | None = None
    allow_missing: bool = False
    timeout: float = DEFAULT_TIMEOUT
    evidence: str = "check"
    record: Path | None = None
    replay: tuple[Path, ...] = ()
    golden: Path | None = None
    json: Path | None = None
    markdown: Path | None = None
    html: Path | None = None
    shard: str = ""
    worker_setup: str = ""
    stand_ins: tuple[Card, ...] = ()
    interpret: float = DEFAULT_INTERPRETER_SECONDS
    poison: bool = True
    wrap: bool = False
    audit: bool = False
    known: Path | None = None
    accept: bool = False
    jobs: int = 0  # 0 is as many as there are cores for
    locate: int = 5
    repro: Path | None = None


def parse_settings(raw: Mapping[str, Any], config: Config, flag_prefix: str) -> Settings:
    """Check the values that were given. An error names the flag."""
    parsers: dict[str, Parser] = {
        "archs": lambda value: tuple(parse_archs(value, config.arch_names)),
        "modes": config.parse_modes,
        "as": lambda value: parse_cards(value, config.cards),
        "poison": _on_or_off,
        "devices": _text,
        "baseline": lambda value: parse_baseline(_text(value), config),
        **dict.fromkeys(("allow_missing", "wrap", "audit", "accept"), bool),
        **dict.fromkeys(("record", "golden", "json", "markdown", "html", "repro", "known"), _path),
        "timeout": SECONDS,
        "interpret": _SECONDS_OR_NONE,
        "evidence": EVIDENCE,
        "replay": lambda values: tuple(map(_path, values)),
        "shard": _shard,
        "jobs": replace(COUNT, from_text=int),
        "locate": Form(Annotated[int, msgspec.Meta(ge=0)], "a whole number, 0 or more", from_text=int),
        "worker_setup": FUNCTION,
    }
    parsed: dict[str, Any] = {"worker_setup": config.worker_setup}
    for name, value in raw.items():
        if value is not None:
            flag = flag_prefix + name.replace("_", "-")
            parsed["stand_ins" if name == "as" else name] = parse_value(flag, value, parsers[name])
    if parsed.get("repro") and parsed.get("locate") == 0:
        raise ValueError(
            f"{flag_prefix}repro writes scripts for located failures, and {flag_prefix}locate is 0"
        )
    if parsed.get("accept") and not parsed.get("known"):
        raise ValueError(
            f"{flag_prefix}accept writes the file that {flag_prefix}known=FILE names: give that too"
        )
    return Settings(**parsed)


def _text(value: Any) -> str:
    if not str(value).strip():
        raise ValueError("the value is empty (an unset variable?)")
    return str(value)


def _path(value: Any) -> Path:
    return Path(_text(value))


def parse_baseline(text: str, config: Config) -> BaselineChoice:
    """A label, or the start of one, with its arch in any spelling."""
    arch, rest = re.split(r"(?=[/@])|$", text.strip(), maxsplit=1)
    return BaselineChoice(parse_archs(arch, config.arch_names)[0], rest)


def _on_or_off(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    return bool(one_of("on", "off")(value) == "on")


def _shard(value: Any) -> str:
    match = re.fullmatch(r"(\d+)/(\d+)", str(value).strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("it is not a shard: write the second of four as 2/4")
    return f"{int(match[1])}/{int(match[2])}"


@dataclass(frozen=True)
class CallOptions:
    """One call's options, from markers and `using`. None, or empty, leaves a choice to the session's settings."""

    name: str = ""
    archs: tuple[str, ...] = ()
    min_arch: str = ""
    modes: tuple[str, ...] = ()
    repeats: int = 1
    gpus: int = 1
    timeout: float | None = None
    env: Changes = field(default_factory=dict)
    isolate: bool = False
    evidence: str = ""
    stand_ins: tuple[Card, ...] | None = None
    poison: bool | None = None

    def updated(self, given: Mapping[str, Any], config: Config) -> "CallOptions":
        parsers: dict[str, Parser] = {
            "name": str,
            "archs": lambda value: tuple(parse_archs(_listed(value), config.arch_names)),
            "min_arch": lambda value: f"sm{parse_cuda_archs(str(value))[0].number}",
            "modes": config.parse_modes,
            "repeats": COUNT,
            "gpus": COUNT,
            "timeout": SECONDS,
            "env": lambda value: {**self.env, **parse_changes(value, "it")},
            "isolate": bool,
            "evidence": EVIDENCE,
            "stand_ins": lambda value: () if value in ([], ()) else parse_cards(_listed(value), config.cards),
            "poison": _on_or_off,
        }
        return replace(self, **parse_table(given, parsers))

    @property
    def scope(self) -> dict[str, Any]:
        return {"archs": list(self.archs), "min_arch": self.min_arch}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else value


def in_scope(arch: str, scope: Mapping[str, Any]) -> bool:
    """Whether a call that was narrowed by `archs` or `min_arch` applies to `arch`."""
    if scope.get("archs") and arch not in scope["archs"]:
        return False
    minimum, own = cuda_arch(scope.get("min_arch", "")), cuda_arch(arch)
    return minimum is None or arch == CPU or (own is not None and own >= minimum)
