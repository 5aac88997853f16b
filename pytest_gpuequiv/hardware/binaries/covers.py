"""The check that a binary holds code for the archs it is meant for."""

import os
from collections.abc import Iterable

from ...compare.result import Comparison, EquivalenceError, Measure
from ..archs import parse_version
from . import read_binary
from .audit import Audit
from .names import name_some
from .requirements import Archs, RequirementResult, count_kernels, judge, library_note, parse_requirements
from .summary import describe


def assert_covers(
    path: str | os.PathLike[str],
    *,
    native: Archs | None = None,
    jit: Archs | None = None,
    runs_on: Archs | None = None,
    no_jit: bool = False,
    driver: str | None = None,
    ignore: str | Iterable[str] = (),
) -> Comparison:
    """Check that every kernel of a binary has code for the archs named. Needs no GPU and no toolkit.

    Args:
        path: an executable, library, object, fatbin, cubin, PTX file, wheel or folder, or the name of an
            installed package.
        native: archs that need a cubin built for exactly that arch.
        jit: archs that need PTX they can compile.
        runs_on: archs on which anything that loads will do.
        no_jit: `runs_on` takes any compatible cubin, and no PTX.
        driver: the CUDA version of the driver, such as "12.4". Code too new for it does not count.
        ignore: shell patterns for kernels, or for files in a package, that may lack an arch.

    Returns:
        A `Comparison` that says what the binary holds.

    Raises:
        EquivalenceError: a kernel lacks what was asked for. The message gives the compiler flag to add.
        ValueError: nothing was asked for, or the file is damaged.

    Example:
        >>> assert_covers("build/libsolver.so", native="sm80,sm90", jit="sm100")
    """
    __tracebackhide__ = True
    if no_jit and runs_on is None:
        raise ValueError("no_jit=True changes only runs_on: add runs_on='sm90'")
    requirements = parse_requirements(native, jit, runs_on, no_jit)
    if not requirements:
        raise ValueError(
            "assert_covers has nothing to check: pass native, jit or runs_on, such as native='sm90'"
        )
    version, patterns = _driver_version(driver), _patterns(ignore)
    audit = Audit(read_binary(path), driver=version, ignore=patterns, thorough=True)
    outcomes = [judge(audit, requirement) for requirement in requirements]
    unmet = [outcome for outcome in outcomes if not outcome.met]
    comparison = Comparison(
        "assert_covers",
        "differs" if unmet else "close",
        subject=audit.binary.name,
        measures=(
            Measure("kernels", audit.kernel_count),
            Measure("requirements unmet", len(unmet), 0),
            *map(_measure, outcomes),
        ),
        findings=tuple(outcome.finding for outcome in unmet),
        hints=tuple(dict.fromkeys(outcome.hint for outcome in unmet)),
        notes=(
            f"It holds {describe(audit.binary)}.",
            *library_note(audit),
            *(_ignored(o) for o in outcomes if o.ignored),
        ),
    )
    if unmet:
        title = f"{comparison.subject}: {len(unmet)} of {len(outcomes)} arch requirements unmet"
        raise EquivalenceError(comparison, "\n  ".join([title, *comparison.findings, *comparison.hints]))
    return comparison


def _measure(outcome: RequirementResult) -> Measure:
    return Measure(f"kernels without {outcome.requirement}", len({gap.kernel for gap in outcome.missing}), 0)


def _ignored(outcome: RequirementResult) -> str:
    names = name_some(gap.kernel for gap in outcome.ignored)
    return f"Ignored {count_kernels(outcome.ignored)} without {outcome.requirement}: {names}."


def _driver_version(driver: str | None) -> tuple[int, int] | None:
    if driver is None:
        return None
    try:
        return parse_version(str(driver))
    except ValueError as error:
        raise ValueError(f"driver={driver!r}: {error}") from None


def _patterns(ignore: str | Iterable[str]) -> list[str]:
    patterns = list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"ignore={ignore!r} is not a list of shell patterns: write ignore=['*_sm90_*']")
    return patterns
