"""What is kept of the comparisons that a wrapped test makes: a few numbers each, however large the arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Structure(NamedTuple):
    """How an error is spread over an array. The measures are those of `assert_aggregate_close`.

    Where all are far within its default limits, they may be upper bounds, and their places are 0.
    """

    gain: float
    row: float
    column: float
    element: float
    row_at: int  # the worst line of the array's `Layout`
    column_at: int
    element_at: int
    rows: float  # with the next two, the array's `Shares`
    columns: float
    elements: float


@dataclass(frozen=True)
class Gap:
    """How far apart two arrays are, over the elements that are finite in both. Either may be the reference."""

    dtype: str  # the coarser of the two
    shape: Sequence[int]
    finite: int  # how many elements the rest is about
    unmatched: int  # how many are NaN or infinite on one side, and something else on the other
    bits: int  # of mantissa that the values have, which is fewer than the dtype's after an upcast
    rms: Sequence[float]  # of each side
    peak: float  # the largest magnitude
    effective_size: float  # how many elements carry the arrays' weight
    samples: Sequence[Sequence[float]]  # a few values of each side, to tell whether two runs had one input
    rms_error: float
    max_error: float
    tight_rtol: float  # a few steps of the dtype, unless the test's own is tighter
    needed_atol: float  # one that passes beside `tight_rtol`. Only an audit looks for the least.
    structure: Structure | None = None  # None for a single value, and in an old recording

    @property
    def subject(self) -> str:
        """As messages name the arrays: "float32, 64×100"."""
        return ", ".join(filter(None, [self.dtype, "×".join(map(str, self.shape))]))

    @property
    def relative_error(self) -> float:
        return self.rms_error / (max(self.rms) or 1)


@dataclass(frozen=True)
class Observation:
    """One call of a watched function, or one leaf of its nested arguments."""

    site: str  # "tests/test_softmax.py:41"
    code: str  # the call, on one line
    passed: bool
    rtol: float | None  # None, with `atol`, for a helper whose tolerance is not of this form
    atol: float | None
    gap: Gap
    reference: int | None = None  # which side is the reference, if the function's parameters say so
    loads: bool = False  # the reference may be a saved output: the test loads arrays, or spells it out
    shared: bool = False  # a fixture that outlives the test made it, so another run of the test may not
    is_worst_of_rest: bool = False  # it stands for the calls of its line that were too many to keep

    @property
    def key(self) -> tuple[str, str, tuple[int, ...]]:
        """The observations of one test that share a key are told apart by their order."""
        return self.site, self.gap.dtype, tuple(self.gap.shape)


@dataclass(frozen=True)
class Observations:
    """The output of one run of a wrapped test. A recording keeps only the `items`."""

    items: tuple[Observation, ...] = ()
    # If the test was watched and compared nothing: its functions that may be helpers, as "module:function".
    unwatched: tuple[str, ...] | None = None
    is_cut_short: bool = False  # the run failed, so these are only the first of the test's comparisons
