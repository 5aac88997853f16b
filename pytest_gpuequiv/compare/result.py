"""What every check returns or raises: plain data that can cross processes and be stored as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

Verdict = Literal["identical", "close", "differs"]


@dataclass(frozen=True)
class Measure:
    """One observed figure beside its limit. With `allowed=None` it only informs."""

    name: str
    observed: float
    allowed: float | None = None
    where: str = ""

    def __post_init__(self) -> None:
        # NumPy scalars break xdist and JSON. Integers stay integers: a float cannot hold every 64-bit gap.
        for name in ("observed", "allowed"):
            value = getattr(self, name)
            if value is not None:
                object.__setattr__(self, name, int(value) if hasattr(value, "__index__") else float(value))

    @property
    def passed(self) -> bool:
        """An undefined (NaN) measure never passes."""
        return self.allowed is None or self.observed <= self.allowed

    def __str__(self) -> str:
        limit = "" if self.allowed is None else f" (allowed {figure(self.allowed)})"
        return f"{self.name}: {figure(self.observed)}{limit}{f' at {self.where}' if self.where else ''}"


@dataclass(frozen=True)
class ErrorMap:
    """Where the error lies in an array seen as `rows` × `columns`, as multiples of the allowed error.

    `tiles` is a small grid, each entry the worst of the elements it covers, so one bad row stays visible.
    `histogram[i]` counts the elements with an error in `edges[i]..edges[i + 1]`; it may count a sample.
    """

    rows: int
    columns: int
    tiles: list[list[float]]
    edges: list[float]
    histogram: list[int]


@dataclass(frozen=True)
class Comparison:
    """The result of one check. Nested outputs have one entry in `parts` for each leaf."""

    check: str
    verdict: Verdict
    subject: str = ""  # what was compared: "float32, 4096×64"
    path: str = ""  # its place in a nested output: "c", "layers[0].w"
    measures: tuple[Measure, ...] = ()
    findings: tuple[str, ...] = ()  # sentences: what is wrong, where, and the likely cause
    hints: tuple[str, ...] = ()  # sentences: the options that would have passed
    notes: tuple[str, ...] = ()  # sentences that hold for a pass too: what was left out, what cannot be seen
    error_map: ErrorMap | None = None
    parts: tuple["Comparison", ...] = ()

    @property
    def passed(self) -> bool:
        return self.verdict != "differs"

    def leaves(self) -> Iterator["Comparison"]:
        """Every comparison below this one that has no parts; itself, if it has none."""
        if not self.parts:
            yield self
        for part in self.parts:
            yield from part.leaves()

    def checked(self) -> "Comparison":
        """Return itself if it passed, and raise `EquivalenceError` if not."""
        __tracebackhide__ = True
        if not self.passed:
            raise EquivalenceError(self)
        return self

    @property
    def title(self) -> str:
        """Names the leaf: 'output "c" (float32, 4096×64)'."""
        name = f'output "{self.path}"' if self.path else "output"
        return f"{name} ({self.subject})" if self.subject else name

    def __str__(self) -> str:
        lines = []
        for leaf in self.leaves():
            if leaf.passed == self.passed:
                lines.append(f"{leaf.title}: {leaf.verdict}")
                details = (*leaf.findings, *map(str, leaf.measures), *leaf.notes, *leaf.hints)
                lines += [f"  {line}" for line in details]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Comparison":
        return cls(
            check=data["check"],
            verdict=data["verdict"],
            subject=data["subject"],
            path=data["path"],
            measures=tuple(Measure(**measure) for measure in data["measures"]),
            findings=tuple(data["findings"]),
            hints=tuple(data["hints"]),
            notes=tuple(data["notes"]),
            error_map=ErrorMap(**data["error_map"]) if data["error_map"] else None,
            parts=tuple(cls.from_dict(part) for part in data["parts"]),
        )


class EquivalenceError(AssertionError):
    """A check failed. `comparison` holds every measure."""

    __module__ = "pytest_gpuequiv"  # where users import it from, and so how tracebacks name it

    def __init__(self, comparison: Comparison, message: str | None = None) -> None:
        super().__init__(str(comparison) if message is None else message)
        self.comparison = comparison

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.comparison, str(self))


class LooseToleranceWarning(UserWarning):
    """The limits are so wide that an output of zeros would have passed."""


def combine(check: str, parts: list[Comparison]) -> Comparison:
    """One comparison with the worst verdict of `parts`. No parts at all is a failure."""
    if not parts:
        return Comparison(check, "differs", findings=("nothing was compared: the output is empty.",))
    if len(parts) == 1 and not parts[0].path:
        return parts[0]
    verdicts = {part.verdict for part in parts}
    worst: Verdict = "differs" if "differs" in verdicts else "close" if "close" in verdicts else "identical"
    return Comparison(check, worst, parts=tuple(parts))


def figure(value: float) -> str:
    """A measure as reports print it: counts in full, the rest to two digits."""
    return f"{value:,}" if isinstance(value, int) else "0" if value == 0 else f"{value:.1e}"
