"""What is kept of the comparisons that a wrapped test makes: a few numbers each, however large the arrays."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Gap:
    """How far apart two arrays are, over the elements that are finite in both. Either may be the reference."""

    dtype: str  # the coarser of the two
    shape: Sequence[int]
    finite: int  # how many elements the rest is about
    unmatched: int  # how many are finite on one side only
    bits: int  # of mantissa that the values have, which is fewer than the dtype's after an upcast
    rms: Sequence[float]  # of each side
    peak: float  # the largest magnitude on either side
    effective_size: float  # how many elements carry the arrays' weight
    samples: Sequence[Sequence[float]]  # a few values of each side, to tell whether two runs had one input
    rms_error: float
    max_error: float
    tight_rtol: float  # a few steps of the dtype, unless the test's own is tighter
    needed_atol: float  # the least that passes beside `tight_rtol`

    @property
    def relative_error(self) -> float:
        return self.rms_error / (max(self.rms) or 1)


@dataclass(frozen=True)
class Observation:
    """One call of a watched function, or one leaf of its nested arguments."""

    site: str  # "tests/test_softmax.py:41"
    code: str  # that line
    passed: bool
    rtol: float | None  # None, with `atol`, for a helper whose tolerance is not of this form
    atol: float | None
    gap: Gap

    @property
    def key(self) -> tuple[str, str, tuple[int, ...]]:
        """Those of one test with one key are told apart by their order."""
        return self.site, self.gap.dtype, tuple(self.gap.shape)


@dataclass(frozen=True)
class Observations:
    """The output of one run of a wrapped test."""

    items: tuple[Observation, ...] = ()
