"""Keeps an `Observation` of each comparison that the running test makes."""

import functools
import inspect
import linecache
import numbers
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from ..formats.arrays import framework_of
from ..formats.tree import pairs
from ..model.observations import Observation, Observations
from .measuring import dtype_name, measure

MOST_OCCURRENCES = 1000  # of one line in one test. Past that, only the worst is kept.
_LONGEST_CODE = 160
_NOT_COMPARED = ("self", "cls", "rtol", "atol")
# What torch.testing.assert_close allows by default, as (rtol, atol).
_TORCH_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


class _Call(threading.local):
    """The outermost watched call of this thread. What it calls in turn is known by its line."""

    site: tuple[str, str] | None = None
    observed = 0


class Watcher:
    """There is one in a process. It looks on only between `start` and `stop`."""

    def __init__(self) -> None:
        self.last_refused: tuple[Any, ...] = ()  # the arrays of the latest comparison, if that said no
        self.trouble = ""  # about a comparison of this test that passed, and was not observed
        self._seen: dict[object, list[Observation]] | None = None
        self._root = self._test_file = Path()
        self._call = _Call()

    def start(self, root: Path, test_file: Path) -> None:
        self._seen, self._root, self._test_file = {}, root, test_file

    def stop(self) -> Observations:
        seen, self._seen, self.last_refused = self._seen or {}, None, ()
        self.trouble = ""
        return Observations(tuple(item for items in seen.values() for item in items))

    def call(
        self,
        function: Callable[..., Any],
        signature: inspect.Signature,
        caller: FrameType,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Call a watched function, and observe it unless it has called another."""
        __tracebackhide__ = True
        outer, observed = self._call.site, self._call.observed
        site = outer or self._site(caller)
        if site is None:
            return function(*args, **kwargs)
        self._call.site, passed = site, False
        try:
            result = function(*args, **kwargs)
            passed = not _is_no(result)
            return result
        finally:
            self._call.site = outer
            if self._call.observed == observed:
                try:
                    with _unnoticed():
                        self._observe(site, passed, signature.bind(*args, **kwargs), function)
                except Exception as error:  # whatever the arguments are, the test must go on as it would have
                    if passed:
                        self.trouble = f"the comparison at {site[0]} could not be measured: {error!r:.200}"

    def _site(self, caller: FrameType) -> tuple[str, str] | None:
        """The caller's place and its code; None if it is a library's, whose comparisons are its own affair."""
        name = self._seen is not None and _name_of(caller.f_code.co_filename, self._root, self._test_file)
        if not name:
            return None
        code = linecache.getline(caller.f_code.co_filename, caller.f_lineno).strip()
        return f"{name}:{caller.f_lineno}", code[:_LONGEST_CODE]

    def _observe(
        self, site: tuple[str, str], passed: bool, bound: inspect.BoundArguments, function: Any
    ) -> None:
        bound.apply_defaults()
        arguments = {**bound.arguments, **bound.kwargs}
        first, second = _operands(bound)
        self.last_refused = () if passed else (first, second)
        for pair in pairs(first, second):
            rtol, atol = _tolerances(function, arguments, pair.actual, pair.expected)
            gap = measure(pair.actual, pair.expected, rtol)
            if gap:
                self._call.observed += 1
                self._keep(Observation(*site, passed, rtol, atol, gap))

    def _keep(self, item: Observation) -> None:
        assert self._seen is not None
        items = self._seen.setdefault(item.key, [])
        if len(items) < MOST_OCCURRENCES:
            items.append(item)
        elif item.passed and item.gap.relative_error > items[-1].gap.relative_error:
            items[-1] = item


watcher = Watcher()


@contextmanager
def _unnoticed() -> Iterator[None]:
    """The test may be looking out for warnings, or counting PyTorch's operators."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if "torch" in sys.modules:
            stack.enter_context(sys.modules["torch"]._C.DisableTorchFunction())
            stack.enter_context(sys.modules["torch"]._C._DisableTorchDispatch())
        yield


@functools.cache
def _name_of(file: str, root: Path, test_file: Path) -> str:
    """The same on every machine. Empty for a file that is not the project's."""
    path = Path(file)
    if path.is_relative_to(root) and not {"site-packages", "dist-packages"}.intersection(path.parts):
        return path.relative_to(root).as_posix()
    return path.name if path.parent == test_file.parent else ""


def _is_no(result: Any) -> bool:
    is_boolean = isinstance(result, bool) or "bool" in str(getattr(result, "dtype", ""))
    return is_boolean and getattr(result, "ndim", 0) == 0 and not result


def _operands(bound: inspect.BoundArguments) -> list[Any]:
    """The first two arguments that hold numbers. `self` counts if it is an array."""
    values = []
    for name, value in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            values += value
        elif kind is not inspect.Parameter.VAR_KEYWORD and (name not in _NOT_COMPARED or framework_of(value)):
            values.append(value)
    holders = (numbers.Number, list, tuple, Mapping)
    return [
        item
        for item in values
        if isinstance(item, holders) or hasattr(item, "__array__") or framework_of(item)
    ][:2]


def _tolerances(
    function: Any, arguments: Mapping[str, Any], first: Any, second: Any
) -> tuple[float, float] | tuple[None, None]:
    rtol, atol = arguments.get("rtol"), arguments.get("atol")
    if isinstance(rtol, numbers.Real) and isinstance(atol, numbers.Real):
        return float(rtol), float(atol)
    module = getattr(function, "__module__", None) or ""
    if module.startswith("numpy.testing") and "decimal" in arguments:
        return 0.0, 1.5 * 10.0 ** -arguments["decimal"]
    if module.startswith("torch.testing"):
        names = [dtype_name(side if framework_of(side) else np.asarray(side)) for side in (first, second)]
        # It compares in the wider of the two dtypes.
        return min(
            (_TORCH_TOLERANCES[name] for name in names if name in _TORCH_TOLERANCES), default=(0.0, 0.0)
        )
    return None, None
