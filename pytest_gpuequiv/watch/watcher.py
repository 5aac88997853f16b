"""Keeps an `Observation` of each comparison that the running test makes."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ..compare.close.operands import Source
from ..formats.arrays import framework_of
from ..frameworks.torch.comparisons import Unnoticed
from ..model.observations import Gap, Observation, Observations
from .arguments import Compared, measurable_pairs, tolerance
from .measuring import is_readable, measure
from .reading import call_text, float_literals, loads_arrays
from .sampling import LEAST_BITS, sample

MOST_OCCURRENCES = 1000  # of one line in one test. Past that, only the worst is kept.


@dataclass(frozen=True)
class Watched:
    """A function that compares."""

    original: Callable[..., Any]
    compared: Callable[[tuple[Any, ...], dict[str, Any]], Compared | None]  # from a call's arguments
    # Libraries build their other comparisons on it, as on `isclose`. It counts only where the project calls it.
    is_basic: bool = False


@dataclass(frozen=True, eq=False)
class WatchedTest:
    """What the watcher knows of the running test."""

    root: Path
    test_file: Path
    loads: bool = False  # its code loads arrays from files
    audits: bool = False
    pairs: bool = True  # its comparisons will be held against those of other targets


class _Site(NamedTuple):
    place: str
    code: str
    file: str


class _Call(threading.local):
    """The outermost watched call of this thread. What it calls in turn is known by its line."""

    site: _Site | None = None
    observed = 0


class Watcher:
    """There is one in a process. It looks on only between `start` and `stop`."""

    def __init__(self) -> None:
        self.last_refused: tuple[Any, ...] = ()  # the arrays of the latest comparison, if that failed
        self.refusal: Observation | None = None  # what was measured of those
        self.trouble = ""  # about a comparison of this test that passed, and was not observed
        self.in_shared_fixture = False
        # If this is true of a watched function, a call of it passes without being made.
        self.is_excused: Callable[[Callable[..., Any]], bool] = lambda function: False
        self._seen: dict[object, list[Observation]] = {}
        self._test: WatchedTest | None = None
        self._call = _Call()

    def start(self, test: WatchedTest) -> None:
        self._seen, self._test = {}, test

    def stop(self) -> Observations:
        items = tuple(item for items in self._seen.values() for item in items)
        self._seen, self._test = {}, None
        self.last_refused, self.refusal, self.trouble = (), None, ""
        return Observations(items)

    def times_made(self, item: Observation) -> int:
        """How often this test has compared such arrays at that line, up to `MOST_OCCURRENCES`."""
        return len(self._seen.get(item.key, ()))

    def call(
        self,
        watched: Watched,
        function: Callable[..., Any],
        caller: FrameType,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Call `function`, which runs the watched one. Observe the call, unless it has made a watched call itself."""
        __tracebackhide__ = True
        if self.is_excused(watched.original):
            return function(*args, **kwargs) | True if watched.is_basic else True
        test, outer, observed = self._test, self._call.site, self._call.observed
        site = _site_of(caller, test) if test else None
        if outer and (site or not watched.is_basic):
            site = outer
        if test is None or site is None:
            return function(*args, **kwargs)
        self._call.site, result, raised = site, None, True
        try:
            result = function(*args, **kwargs)
            raised = False
            return result
        finally:
            self._call.site = outer
            if self._call.observed == observed:
                try:
                    with Unnoticed():
                        passed = not (raised or _is_no(result, watched))
                        self._observe(test, site, passed, watched, watched.compared(args, kwargs))
                except Exception as error:  # whatever the arguments are, the test must go on as it would have
                    if not raised and result is not False:
                        self.trouble = f"the comparison at {site.place} could not be measured: {error!r:.200}"

    def _observe(
        self, test: WatchedTest, site: _Site, passed: bool, watched: Watched, sides: Compared | None
    ) -> None:
        if sides is None:
            return
        self.last_refused = () if passed else (sides.first, sides.second)
        self.refusal = None
        loads = test.loads or loads_arrays(site.file)
        for first, second in measurable_pairs(sides.first, sides.second):
            rtol, atol = tolerance(watched.original, sides.arguments, first, second)
            gap = measure(first, second, rtol, audits=test.audits, pairs=test.pairs)
            if gap:
                self._call.observed += 1
                self._keep(
                    Observation(
                        site.place,
                        site.code,
                        passed,
                        rtol,
                        atol,
                        gap,
                        sides.reference,
                        loads or _is_pasted(gap, test.test_file),
                        self.in_shared_fixture,
                    )
                )

    def _keep(self, item: Observation) -> None:
        if not item.passed:
            self.refusal = max(self.refusal or item, item, key=_badness)
        items = self._seen.setdefault(item.key, [])
        if len(items) < MOST_OCCURRENCES:
            items.append(item)
        elif _badness(item) > _badness(items[-1]):
            items[-1] = replace(item, is_worst_of_rest=True)


watcher = Watcher()


def _is_pasted(gap: Gap, test_file: Path) -> bool:
    """Whether both sides equal numbers in the test's file, as a loss does that was copied from an earlier run.

    Values with few bits, such as 1.0, are more likely known than measured.
    """
    if gap.max_error or gap.bits < LEAST_BITS or not gap.samples[0]:
        return False
    return float_literals(test_file).issuperset(map(abs, gap.samples[0]))


def _badness(item: Observation) -> tuple[bool, int, float]:
    return item.passed, -item.gap.finite, item.gap.relative_error


def _site_of(caller: FrameType, test: WatchedTest) -> _Site | None:
    """Returns None if the caller is a library, whose comparisons are its own affair."""
    file = caller.f_code.co_filename
    name = name_of(file, test.root, test.test_file)
    if not name:
        return None
    return _Site(f"{name}:{caller.f_lineno}", call_text(caller), file)


@functools.cache
def name_of(file: str, root: Path, test_file: Path) -> str:
    """A file's name, which is the same on every machine. It is empty for a file that is not the project's."""
    path = Path(file)
    if path.is_relative_to(root) and not {"site-packages", "dist-packages"}.intersection(path.parts):
        return path.relative_to(root).as_posix()
    return path.name if path.parent == test_file.parent else ""


def _is_no(result: Any, watched: Watched) -> bool:
    """`isclose` answers for each element, and a test may allow a few misses. It says no if most of a sample miss."""
    if isinstance(result, bool | np.bool_):
        return not result
    if not (framework_of(result) and "bool" in str(result.dtype) and is_readable(result)):
        return False
    if result.ndim and not watched.is_basic:
        return False
    answers = sample(Source(result, "result")).values
    return 2 * int(np.count_nonzero(answers)) < answers.size
