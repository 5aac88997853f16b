"""What every check returns or raises: plain data that can cross processes and be stored as JSON."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

Verdict = Literal["identical", "close", "differs"]

_LONGEST_COUNT = 2**128  # the gap between any two machine integers is smaller, and is printed in full


@dataclass(frozen=True)
class Measure:
    """One figure that a check observed, beside its limit.

    Args:
        name: what was measured, such as "rel L2" or "worst row".
        observed: the figure. A NumPy scalar is stored as an int or a float.
        allowed: the largest figure that passes. With None, the measure only informs.
        where: the place of the figure, such as "row 17", if it has one.

    Example:
        >>> measure = Measure("worst row", 0.5, allowed=0.001, where="row 17")
        >>> print(measure)
        worst row: 5.0e-01 (allowed 1.0e-03) at row 17
        >>> measure.passed
        False
    """

    name: str
    observed: int | float
    allowed: int | float | None = None
    where: str = ""

    def __post_init__(self) -> None:
        # NumPy scalars break xdist and JSON. Integers stay integers: a float cannot hold every 64-bit gap.
        for name in ("observed", "allowed"):
            value = getattr(self, name)
            if value is not None and type(value) is not float:
                builtin = int if hasattr(value, "__index__") else float
                object.__setattr__(self, name, builtin(value))

    @property
    def passed(self) -> bool:
        """Whether the figure is within its limit. NaN is within none."""
        return self.allowed is None or self.observed <= self.allowed

    def __str__(self) -> str:
        text = f"{self.name}: {figure(self.observed)}"
        if self.allowed is not None:
            text += f" (allowed {figure(self.allowed)})"
        return text + at(self.where)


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
    """The result of one check. A check returns it on a pass, and raises it in an `EquivalenceError` if not.

    Print it to read it. A check of your own may return one, to put its figures in the reports.

    Args:
        check: the name of the check.
        verdict: "identical" if the values are equal, "close" for any other pass, or "differs".
        subject: what was compared, such as "float32, 4096×64".
        path: its place in a nested output, such as "layers[0].w".
        measures: each figure beside its limit.
        findings: sentences that say what is wrong, where, and the likely cause.
        hints: sentences that name the options that would have passed.
        notes: sentences that hold for a pass too, such as what was left out.
        error_map: where in the array the error lies, for the report's heat map.
        parts: for a nested output, one comparison for each leaf.

    Example:
        >>> comparison = assert_aggregate_close({"loss": 0.1 + 0.2}, {"loss": 0.3})
        >>> [(leaf.path, leaf.verdict) for leaf in comparison.leaves()]
        [('loss', 'close')]
    """

    check: str
    verdict: Verdict
    subject: str = ""
    path: str = ""
    measures: tuple[Measure, ...] = field(default_factory=tuple)
    findings: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    error_map: ErrorMap | None = None
    parts: tuple["Comparison", ...] = field(default_factory=tuple)

    if not TYPE_CHECKING:  # or any attribute would pass the type checker

        def __getattr__(self, name):
            """The measures of a `lazy_pass`, or the parts of `lazy_parts`, on their first reading."""
            if name not in ("measures", "parts"):
                raise AttributeError(f"a Comparison has no attribute {name!r}")
            if make := vars(self).get("_make"):  # another thread may be reading them too
                vars(self)[name] = tuple(make())
                vars(self).pop("_make", None)  # it may hold copies of the arrays
            return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    @property
    def passed(self) -> bool:
        """Whether the verdict is "identical" or "close"."""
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
        if self.verdict == "differs":
            raise EquivalenceError(self)
        return self

    @property
    def title(self) -> str:
        """Names the leaf: 'output "c" (float32, 4096×64)'."""
        title = "output"
        if self.path:
            title += f' "{self.path}"'
        if self.subject:
            title += f" ({self.subject})"
        return title

    def __str__(self) -> str:
        lines = []
        for leaf in self.leaves():
            if leaf.passed == self.passed:
                lines.append(f"{leaf.title}: {leaf.verdict}")
                details = (*leaf.findings, *map(str, leaf.measures), *leaf.notes, *leaf.hints)
                lines += [f"  {line}" for line in details]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Every field as builtins, ready for JSON."""
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Comparison":
        """The inverse of `to_dict`."""
        import msgspec  # a check that is used by itself does not need it

        return msgspec.convert(data, cls)


def lazy_pass(
    check: str, identical: bool, subject: str, measure: Callable[[], Any], notes: tuple[str, ...] = ()
) -> Comparison:
    """A pass whose measures are taken when they are first read, which most never are."""
    comparison, verdict = object.__new__(Comparison), "identical" if identical else "close"
    vars(comparison).update(
        check=check, verdict=verdict, subject=subject, notes=notes, parts=(), _make=measure
    )
    return comparison


def lazy_parts(check: str, identical: bool, make_parts: Callable[[], Any]) -> Comparison:
    """A pass of a nested output, whose parts are made when they are first read."""
    comparison, verdict = object.__new__(Comparison), "identical" if identical else "close"
    vars(comparison).update(check=check, verdict=verdict, measures=(), _make=make_parts)
    return comparison


def at_path(comparison: Comparison, path: str) -> Comparison:
    """As `dataclasses.replace`, which would read the measures."""
    moved = object.__new__(Comparison)
    vars(moved).update(vars(comparison), path=path)
    return moved


class Draft:
    """A `Comparison` in the making. A check makes one for each leaf, and each of its stages adds to it.

    The verdict follows from what it holds: one finding, or one measure past its limit, fails it.
    """

    def __init__(self, check: str, subject: str = "") -> None:
        self.check, self.subject = check, subject
        self.measures: list[Measure] = []
        self.findings: list[str] = []
        self.hints: list[str] = []
        self.notes: list[str] = []
        self.error_map: ErrorMap | None = None

    @property
    def passed(self) -> bool:
        return not self.findings and all(measure.passed for measure in self.measures)

    def count(self, name: str, observed: int, allowed: int = 0) -> None:
        """Add a count of faults as a measure, unless it is 0."""
        if observed:
            self.measures.append(Measure(name, observed, allowed))

    def fail(self, finding: str) -> Comparison:
        """Finish now, with this finding."""
        self.findings.append(finding)
        return self.finish()

    def finish(self, *, identical: bool = False) -> Comparison:
        """A hint or a note that was added several times appears once."""
        verdict: Verdict = "close"
        if not self.passed:
            verdict = "differs"
        elif identical:
            verdict = "identical"
        sentences = tuple(self.findings), tuple(dict.fromkeys(self.hints)), tuple(dict.fromkeys(self.notes))
        return Comparison(
            self.check, verdict, self.subject, "", (*self.measures,), *sentences, self.error_map
        )


class EquivalenceError(AssertionError):
    """A check failed. It is an `AssertionError`, so pytest reports it as a failure.

    Args:
        comparison: the failed `Comparison`, with every measure. It is kept as the attribute `comparison`.
        message: the error's text. The default is the printed comparison.

    Example:
        >>> try:
        ...     assert_exact([1, 2], [1, 3])
        ... except EquivalenceError as error:
        ...     print(error.comparison.measures[0])
        unequal: 1 (allowed 0)
    """

    __module__ = "pytest_gpuequiv"  # where users import it from, and so how tracebacks name it

    def __init__(self, comparison: Comparison, message: str | None = None) -> None:
        super().__init__(message or str(comparison))
        self.comparison = comparison

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.comparison, str(self))


class LooseToleranceWarning(UserWarning):
    """A check's limits are too wide for its pass to mean much: an output of zeros would have met them.

    Example:
        To fail such checks, make it an error:

        >>> import warnings
        >>> warnings.simplefilter("error", LooseToleranceWarning)
    """


def warn_loose(message: str) -> None:
    """Give a `LooseToleranceWarning` at the line that called the check."""
    frame, level = inspect.currentframe(), 1
    between = f"{__package__}.", "numpy."  # `np.errstate` decorates some of our functions
    while frame and frame.f_globals.get("__name__", "").startswith(between):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LooseToleranceWarning, stacklevel=level)


def combine(check: str, parts: list[Comparison]) -> Comparison:
    """One comparison with the worst verdict of `parts`. No parts at all is a failure."""
    if not parts:
        return Draft(check).fail("nothing was compared: the output is empty.")
    if len(parts) == 1 and not parts[0].path:
        return parts[0]
    worst = max({part.verdict for part in parts}, key=("identical", "close", "differs").index)
    return Comparison(check, worst, parts=tuple(parts))


def figure(value: float) -> str:
    """A measure as reports print it: counts in full, the rest to two digits."""
    if isinstance(value, int) and abs(value) >= _LONGEST_COUNT:
        return f"{Decimal(value):.1e}"  # a float may not hold it, and str() refuses over 4,300 digits
    if isinstance(value, int) or value == 0:
        return f"{int(value):,}"
    return f"{value:.1e}"


def at(where: str) -> str:
    """What names a place in a sentence: " at row 17", or nothing if there is none."""
    if not where:
        return ""
    return f" at {where}"
