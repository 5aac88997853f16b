"""A failure as the file of known failures describes it."""

from dataclasses import dataclass, field

Figures = dict[str, float]  # by name. A greater one is worse.


@dataclass(frozen=True)
class FailedStatement:
    """An exception that failed a wrapped test on one target.

    Attributes:
        code: the statements of the test and its helpers that raised it, with any compared arrays' dtype and shape.
        error: the name of the exception's class.
        message: the exception's text.
        figures: the size of the error, if that statement compared arrays.
    """

    code: str
    error: str
    message: str
    figures: Figures = field(default_factory=dict)


@dataclass(frozen=True)
class FailureRecord:
    """One kind of failure of one test on one target.

    Attributes:
        test: the test's id.
        target: the target's label.
        kind: what went wrong, in words that hold no measured figure and no line number.
        figures: how large it is.
        count: how many of the test's outputs or statements fail in this way.
        modes: on a stand-in, the modes that added their runs to it, such as "bounds".
        limits: what a passing run may have, for the figures that have a limit. No file keeps these.
    """

    test: str
    target: str
    kind: str
    figures: Figures = field(default_factory=dict)
    count: int = 1
    modes: tuple[str, ...] = ()
    limits: Figures = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.test, self.target, self.kind


@dataclass
class KnownChanges:
    """What one test showed of the known failures.

    Attributes:
        accepted: the failures that did not fail it.
        mended: the known failures that it could have had, and did not.
    """

    accepted: list[FailureRecord] = field(default_factory=list)
    mended: list[FailureRecord] = field(default_factory=list)
