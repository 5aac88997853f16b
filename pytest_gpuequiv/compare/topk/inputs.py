"""Reads the arguments of both Top-K checks: an answer, the kernel's promises, and the bounds of each row."""

import itertools
import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from ...formats.arrays import Array, dtype_of, framework_of, host_array
from ...formats.tree import children, require_shallow
from ..elements import Index, Tolerance, kind_of, read, slabs, sliceable
from ..validation import require_choice, require_flag, require_integer, require_number
from .scores import Ranking

Order = Literal["value", "index"] | None
NanPolicy = Literal["error", "skip", "largest", "smallest", "signed"]

_NAN_POLICIES = get_args(NanPolicy)
_FORMS = "indices, (values, indices), or a mapping or dataclass with those two names"
_PICKS_AT_ONCE = 1 << 18  # bounds the memory that judging takes
_ROWS_AT_ONCE = 1 << 16  # likewise, where k is small
_UNBOUNDED = 1 << 62  # past every index, and safe to subtract from


class Answer(NamedTuple):
    """What a kernel returned. Either part may be None, and may be on a GPU."""

    values: Any = None
    indices: Any = None

    @property
    def parts(self) -> dict[str, Any]:
        return {name: part for name, part in zip(self._fields, self, strict=True) if part is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.values if self.indices is None else self.indices).shape)

    @property
    def subject(self) -> str:
        return _subject(self.shape, *[(name, dtype_of(part)) for name, part in self.parts.items()])

    def misshapen(self, shape: tuple[int, ...]) -> list[str]:
        """A sentence for each part that does not have this shape."""
        wrong = (item for item in self.parts.items() if item[1].shape != shape)
        return [f"{name} have shape {tuple(part.shape)}, not {shape}." for name, part in wrong]

    def of_rows(self, index: Index) -> "Answer":
        """Some of its rows, as matrices on the host."""
        k = self.shape[-1]
        return Answer(**{name: read(part, index).reshape(-1, k) for name, part in self.parts.items()})


@lru_cache  # a dtype's name is slow
def _subject(shape: tuple[int, ...], *parts: tuple[str, np.dtype[Any]]) -> str:
    return " and ".join(f"{dtype.name} {name}" for name, dtype in parts) + f", {'×'.join(map(str, shape))}"


def read_answer(name: str, result: Any, scores: Any, axis: int) -> Answer:
    """`result`, in any of the forms that kernels return. `scores` may be None."""
    values, indices = _split(name, result, scores)
    if values is not None:
        values = real_array(f"{name}'s values", values, axis)
    elif indices is None:
        raise TypeError(f"{name}={result!r} holds no array: pass {_FORMS}")
    if indices is not None:
        indices = real_array(f"{name}'s indices", indices, axis)
        if dtype_of(indices).kind not in "iu" and 0 not in indices.shape:
            raise TypeError(f"{name}'s indices are {dtype_of(indices).name}, not integers: pass {_FORMS}")
    return Answer(values, indices)


def real_array(name: str, value: Any, axis: int) -> Any:
    """`value` as a `sliceable` array of real numbers, with `axis` moved to the end."""
    array = sliceable(sorted(value) if isinstance(value, (set, frozenset)) else host_array(value))
    dtype = dtype_of(array)
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name} cannot be a masked array: fill it, or give each row's starts= and ends=")
    if kind_of(dtype) not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"{name} must be real numbers of up to 64 bits, not {dtype.name}: got {value!r:.80}")
    if not len(array.shape):
        raise ValueError(f"{name} must have an axis to pick along, but got the scalar {value!r}")
    if type(axis) is int and axis == -1:
        return array
    axes = list(range(len(array.shape)))
    if not -len(axes) <= require_integer("axis", axis) < len(axes):
        raise ValueError(f"axis={axis} is not an axis of {name}, whose shape is {tuple(array.shape)}")
    axes.append(axes.pop(axis))
    return array.permute(axes) if framework_of(array) == "torch" else array.transpose(axes)


def _split(name: str, result: Any, scores: Any) -> Answer:
    if isinstance(result, tuple | list) and _is_pair(result, scores):
        return Answer(*result)
    items = children(result)
    if items is None or isinstance(result, tuple | list):
        return Answer(indices=result)
    require_shallow(result)
    if not {"values", "indices"} & set(items):
        raise TypeError(f"{name} has the parts {list(items)}: pass {_FORMS}")
    return Answer(items.get("values"), items.get("indices"))


def _is_pair(items: Any, scores: Any) -> bool:
    """Whether these are values and indices, and not two indices or two rows of them."""
    if len(items) != 2:
        return False
    if items[0] is None or items[1] is None:
        return True
    if isinstance(items, tuple) and getattr(items[1], "ndim", False):  # spares converting them
        return True
    first, second = map(sliceable, items)
    if not len(second.shape):
        return False
    if isinstance(items, tuple) or kind_of(dtype_of(first)) != kind_of(dtype_of(second)):
        return True
    if scores is None:
        return framework_of(items[1]) is not None
    return len(second.shape) != len(scores.shape) - 1  # or else the scores have an axis for two rows


@dataclass
class Rules:
    """What the kernel promises of every row. `assert_topk_equal` describes the fields."""

    k: int | None
    largest: bool
    index_fill: int | None
    value_fill: float | None
    order: Order
    nan: NanPolicy
    min_recall: float | None
    nan_fill: int | None
    axis: int
    starts: Any
    ends: Any
    offsets: Any
    rtol: float = 0.0
    atol: float = 0.0

    def __post_init__(self) -> None:
        self.tolerance = Tolerance(self.rtol, self.atol)
        require_flag("largest", self.largest)
        require_choice("order", self.order, ("value", "index", None))
        require_choice("nan", self.nan, _NAN_POLICIES)
        self.ranking = Ranking(bool(self.largest), self.nan)
        if self.k is not None:
            require_integer("k", self.k, least=0)
        for name, fill in (("index_fill", self.index_fill), ("nan_fill", self.nan_fill)):
            if fill is not None:
                require_integer(name, fill)
        if self.nan_fill is not None and self.nan != "skip":
            raise ValueError(f'nan_fill={self.nan_fill} marks rows to leave out: pass nan="skip" too')
        if isinstance(self.value_fill, bool) or not isinstance(self.value_fill, numbers.Real | None):
            raise TypeError(f"value_fill={self.value_fill!r}: give a number")
        if self.min_recall is not None and not 0 < require_number("min_recall", self.min_recall) <= 1:
            raise ValueError(f"min_recall={self.min_recall!r}: give a share above 0 and up to 1, like 0.95")

    @property
    def are_plain(self) -> bool:
        """Whether the kernel promises nothing but the k largest."""
        promises = self.index_fill, self.value_fill, self.order, self.min_recall, self.nan_fill
        has_bounds = not (self.starts is self.ends is self.offsets is None)
        return self.largest and promises.count(None) == len(promises) and not (has_bounds or self.atol)

    def shape_of(self, answer: Answer, scores: Any) -> tuple[int, ...]:
        """The shape that an answer must have."""
        batch = (answer if scores is None else scores).shape[:-1]
        return *batch, answer.shape[-1] if self.k is None else int(self.k)


@dataclass(frozen=True)
class Rows:
    """Where rows start and end, and what is added to their indices: for the whole batch, or one run of it."""

    batch: tuple[int, ...]
    starts: Array
    ends: Array
    offsets: Array
    index: Index = (...,)  # of the run, into the batch axes
    first: int = 0  # the run's first row, counted in C order

    @property
    def span(self) -> slice:
        """Of a run, among all the rows in C order."""
        return slice(self.first, self.first + len(self.starts))

    def counts(self, k: int) -> Array:
        """How many picks each row must have."""
        return np.asarray(np.minimum(self.ends - self.starts, k))

    def name(self, row: int) -> str:
        if len(self.batch) < 2:
            return f"row {self.first + row}"
        return f"row {tuple(int(part) for part in np.unravel_index(self.first + row, self.batch))}"

    def runs(self, k: int, most_rows: int = _ROWS_AT_ONCE) -> Iterator["Rows"]:
        """Every row once, in runs that are judged together. A run's arrays are vectors."""
        first = 0
        for index in slabs(self.batch, max(min(_PICKS_AT_ONCE // k, _ROWS_AT_ONCE, most_rows), 1)):
            starts, ends, offsets = (part[index].ravel() for part in (self.starts, self.ends, self.offsets))
            yield Rows(self.batch, starts, ends, offsets, index, first)
            first += len(starts)

    def split_around(self, marks: Array) -> Iterator["Rows"]:
        """This run in up to three, so that the marked rows share theirs with few others."""
        marked = np.flatnonzero(marks)
        if marked.size in (0, marks.size):
            yield self
            return
        *outer, along = self.index
        origin = along.start if isinstance(along, slice) else 0
        step = math.prod(self.batch[len(outer) + 1 :])  # rows, from one place along the cut axis to the next
        cuts = sorted({0, int(marked[0]) // step, int(marked[-1]) // step + 1, marks.size // step})
        for start, stop in itertools.pairwise(cuts):
            part, index = slice(start * step, stop * step), (*outer, slice(origin + start, origin + stop))
            bounds = self.starts[part], self.ends[part], self.offsets[part]
            yield Rows(self.batch, *bounds, index, self.first + part.start)


def read_rows(batch: tuple[int, ...], scores: Any, rules: Rules) -> Rows:
    """Without `scores`, indices are held only to the bounds that were given."""
    lowest, width = 0, _UNBOUNDED
    if scores is not None:
        width = scores.shape[-1]
    elif rules.starts is rules.ends is rules.offsets is None:
        lowest = -_UNBOUNDED
    starts, ends = _per_row("starts", lowest, batch, rules), _per_row("ends", width, batch, rules)
    rows = Rows(batch, starts, ends, _per_row("offsets", 0, batch, rules))
    if not math.prod(batch) or rules.starts is rules.ends is None:
        return rows
    if rows.starts.min() < lowest:
        raise ValueError(f"starts holds {rows.starts.min()}: a row cannot start before column 0")
    if scores is not None and rows.ends.max() > width:
        raise ValueError(f"ends holds {rows.ends.max()}, but the scores have only {width} columns")
    backward = rows.ends < rows.starts
    if backward.any():
        start, end = rows.starts[backward].flat[0], rows.ends[backward].flat[0]
        raise ValueError(f"a row has starts={start} and ends={end}: an end is a column, not a length")
    return rows


def _per_row(name: str, default: int, batch: tuple[int, ...], rules: Rules) -> Array:
    given = getattr(rules, name)
    if given is None:
        return np.broadcast_to(np.int64(default), batch)
    values = read(sliceable(given))
    if values.size and values.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {values.dtype.name}: got {given!r:.80}")
    if values.ndim == len(batch) + 1 and values.shape[rules.axis] == 1:
        values = values.squeeze(rules.axis)
    try:
        return np.broadcast_to(values.astype(np.int64, copy=False), batch)
    except ValueError:
        message = f"{name} has shape {values.shape}: pass one integer, or one for each row: {batch}"
        raise ValueError(message) from None
