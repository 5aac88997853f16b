"""`Runs`: the outputs of one call on every target, and the assertions that judge them."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

from ..compare.close.check import assert_aggregate_close
from ..compare.defaults import OPTION_NAMES
from ..compare.exact import assert_exact
from ..compare.registry import Check, known_check, name_of
from ..model.results import CallResults, CommandResult
from ..suggest import did_you_mean
from .cells import report_call, told_failure
from .command_outputs import BY_KIND
from .outcome import CallLog
from .outputs import Checks
from .request import CheckRequest
from .rounding import is_rounding, takes_rounding


class Keeper(Protocol):
    """What keeps the books of the running test."""

    @property
    def root(self) -> Path:
        """Where a command's `expected` files are."""

    def own(self, log: CallLog) -> CallLog:
        """This test's log of a call, which a fixture may have made for several tests."""

    def apply(self, request: CheckRequest, results: CallResults, log: CallLog) -> None:
        """Judge the results, and add the findings to the log."""

    def goes_on_after(self, log: CallLog) -> bool:
        """Whether the call's failures are all known, so that the test's later checks must still be made."""


class Runs(Mapping[str, Any]):
    """What `run` and `run_command` return: a read-only mapping from each target's label to its output.

    It holds the targets that ran, and of a repeated call the first output of each. Judge it with one of its
    assertions, or read the outputs and assert on them yourself: a test that does neither fails. Each assertion
    judges every target before it raises.

    Example:
        >>> runs = gpuequiv.run(softmax, x)
        >>> runs.assert_equivalent()
        >>> runs["sm90/native"].shape
        (4096, 1024)
    """

    def __init__(self, results: CallResults, log: CallLog, keeper: Callable[[], Keeper]) -> None:
        self._results = results
        self._ran = {result.target.label: result for result in results.ran}
        self._origin = log
        self._keeper = keeper

    def __iter__(self) -> Iterator[str]:
        return iter(self._ran)

    def __len__(self) -> int:
        return len(self._ran)

    def __contains__(self, label: object) -> bool:
        return label in self._ran

    def __getitem__(self, label: str) -> Any:
        __tracebackhide__ = True
        return self.repeats(label)[0]

    def __repr__(self) -> str:
        cells = ", ".join(f"{cell.target}: {cell.verdict}" for cell in report_call(self._origin).cells)
        return f"<Runs of {self._results.name}: {cells}>"

    def repeats(self, label: str) -> list[Any]:
        """Every output of one target, in the order of its runs.

        Raises:
            KeyError: that target gave no output.
        """
        __tracebackhide__ = True
        log = self._keeper().own(self._origin)
        if label in self._ran:
            log.read = True
            return [run.output for run in self._ran[label].runs]
        _raise_if_failed(log)
        why = ""
        for result in self._results.targets:
            if result.target.label == label:
                why = f" ({result.last.status}: {result.last.reason})"
        raise KeyError(f"{label} has no output{why}; these have: {', '.join(self._ran)}")

    def assert_equivalent(
        self,
        check: Checks = assert_aggregate_close,
        /,
        *,
        expected: Any = ...,
        within: Literal["arch"] | None = None,
        **options: Any,
    ) -> None:
        """Hold every run of every target against the baseline's first run, or against `expected`.

        Args:
            check: `check(actual, expected, **options)`, which raises AssertionError or returns False to say
                no. A mapping gives each named output its own: a name left out gets the default, and None
                gets no check. For a command the default is `assert_files_close`.
            expected: the right answer. For a command, a path or a mapping from output names to paths.
            within: "arch" gives each arch its own baseline, so that only its modes and repeats are compared.
            **options: passed to the check. `noise="repeats"` hands it the baseline's reruns, and
                `noise="rounding"` reruns whose float inputs were moved by a last bit. The default check makes
                those by itself when a target misses the fixed limits, unless `noise=None`.

        Raises:
            EquivalenceError: a target differs, or ended in an error.

        Example:
            >>> runs.assert_equivalent(expected=reference(x), precision="tf32")
            >>> runs.assert_equivalent({"indices": assert_set_equal, "seconds": None})
        """
        __tracebackhide__ = True
        self._require_check(check, options, "to compare with a value, pass expected=")
        if callable(expected):
            raise TypeError(f"expected={name_of(expected)}: call it, and pass what it returns")
        if within not in (None, "arch") or (within and expected is not ...):
            raise ValueError(f'within={within!r}: it can only be "arch", and not together with expected=')
        known = known_check(check)
        if self._of_command:
            expected = _as_files(expected, self._keeper().root)
        elif isinstance(expected, str) and known and known.takes_paths:
            expected = _as_files(expected, Path.cwd())
        options["within"] = within
        if expected is not ...:
            options["expected"] = expected
        self._apply(CheckRequest("assert_equivalent", check, (), options))

    def assert_each(self, check: Check, /, *args: Any, **kwargs: Any) -> None:
        """Judge each output by itself: call `check(output, *args, **kwargs)` for every run of every target.

        Raises:
            EquivalenceError: the check said no to a target, or a target ended in an error.

        Example:
            >>> runs.assert_each(assert_topk_valid, scores, k=64)
        """
        __tracebackhide__ = True
        if not callable(check):
            raise TypeError(f"check={check!r:.80}: it must be a function that takes an output")
        self._apply(CheckRequest("assert_each", check, args, kwargs))

    def assert_repeatable(self, check: Checks = assert_exact, /, **options: Any) -> None:
        """Hold each target's repeats against its own first run. The call needs `repeats=2` or more.

        Args:
            check: as for `assert_equivalent`. By default the values must be equal.
            **options: passed to the check.

        Raises:
            EquivalenceError: a repeat differs, a target ended in an error, or there were no repeats.

        Example:
            >>> gpuequiv.using(repeats=3).run(reduce, x).assert_repeatable()
        """
        __tracebackhide__ = True
        self._require_check(check, options, "it compares the repeats with each other")
        self._apply(CheckRequest("assert_repeatable", check, (), options))

    def _apply(self, request: CheckRequest) -> None:
        __tracebackhide__ = True
        keeper = self._keeper()
        log = keeper.own(self._origin)
        keeper.apply(request, self._results, log)
        if not keeper.goes_on_after(log):
            _raise_if_failed(log)

    @property
    def _of_command(self) -> bool:
        return any(isinstance(result.last.output, CommandResult) for result in self._ran.values())

    def _require_check(self, check: Any, options: Mapping[str, Any], hint: str) -> None:
        """Find wrong arguments now: with one target, the check itself may never be called."""
        checks = [check]
        if isinstance(check, Mapping):
            checks = [item for item in check.values() if item is not None]
        if not all(map(callable, checks)):
            raise TypeError(
                f"the check must be a function, or a mapping from output names to functions: {hint}"
            )
        if callable(options.get("check")):
            raise TypeError(f"pass {name_of(options['check'])} as the first argument, without check=")
        if is_rounding(options.get("noise")):
            options = {name: value for name, value in options.items() if name != "noise"}
            if self._of_command or (known_check(check) and not takes_rounding(check, options)):
                raise ValueError(
                    'noise="rounding" is for a function\'s outputs under the default check, with no rtol=, atol=, '
                    'truth= or aggregates=. For a command or a table, use noise="repeats"'
                )
        for known in filter(None, map(known_check, checks)):
            allowed = known.options
            if self._of_command and known.name in BY_KIND:
                allowed += (*OPTION_NAMES, "outputs")
            for name in options:
                if allowed and name not in allowed:
                    raise TypeError(f"{known.name} has no option {name!r}{did_you_mean(name, allowed)}")


def _raise_if_failed(log: CallLog) -> None:
    __tracebackhide__ = True
    if log.failed:
        raise told_failure(log)


def _as_files(value: Any, root: Path) -> Any:
    """Names of files as paths from `root`, so that a recording stores what they hold."""
    if isinstance(value, Mapping):
        return {name: _as_files(item, root) for name, item in value.items()}
    if not isinstance(value, str | os.PathLike):
        return value
    if not (root / value).is_file():
        raise ValueError(f"expected={os.fspath(value)!r}: there is no file {root / value}")
    return root / value
