"""The `gpuequiv` fixture's object."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import pytest

from ..compare.defaults import use_limits
from ..compare.noise.rounding import Move
from ..compare.registry import name_of
from ..config.file import Config
from ..config.settings import CallOptions
from ..current import running_target
from ..execution.command.build import Argv, Build
from ..execution.command.job import CommandJob, Inputs, Outputs, Patterns
from ..execution.command.logs import Pattern
from ..execution.function.job import FunctionJob
from ..execution.function.patches import Patch
from ..judging.runs import Runs
from ..model.targets import Target
from ..recording import fingerprint
from ..session.ledger import Ledger, NothingToDo, Work


class RunningTest(Protocol):
    """What the fixture needs to know of whichever test is running."""

    def ledger(self, *, for_new_call: bool = False) -> Ledger: ...

    def options(self) -> CallOptions:
        """Those of its markers."""

    def patches(self) -> list[Patch]: ...


class GpuEquiv:
    """The `gpuequiv` fixture: runs a function or a command on every target.

    One object serves all the tests of a session, so Hypothesis and fixtures of any scope can use it.

    Example:
        >>> def test_softmax(gpuequiv):
        ...     gpuequiv.run(softmax, x).assert_equivalent()
    """

    def __init__(self, test: RunningTest, overrides: Sequence[Mapping[str, Any]] = ()) -> None:
        self._test = test
        self._overrides = overrides

    def __repr__(self) -> str:
        return "gpuequiv"

    def using(self, **options: Any) -> "GpuEquiv":
        """The same fixture, with other options.

        Args:
            **options: any that `@pytest.mark.gpuequiv` takes, in place of the marker's; and `name`, which
                is what reports call the call.

        Example:
            >>> gpuequiv.using(repeats=3, name="forward").run(forward, x)
        """
        __tracebackhide__ = True
        narrowed = GpuEquiv(self._test, [*self._overrides, options])
        narrowed._options()
        return narrowed

    @property
    def targets(self) -> tuple[Target, ...]:
        """The live targets that a call would run on."""
        return tuple(self._test.ledger().session.targets(self._options()))

    def run(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Runs:
        """Call `fn(*args, **kwargs)` on every target, in that target's own process.

        Each run gets its own copy of the arguments, and the same seeds. The test is skipped if no target
        can run it.

        Args:
            fn: any function. Inside it, `current_target()` says where it is running.
            *args: its arguments. An array on a GPU arrives on the target's GPU.
            **kwargs: its keyword arguments.

        Returns:
            Each target's output, on the host.

        Example:
            >>> gpuequiv.run(torch.softmax, x, dim=1).assert_equivalent()
        """
        __tracebackhide__ = True
        if not callable(fn):
            raise TypeError(f"fn={fn!r:.80}: pass the function itself, then its arguments")
        ledger, options = self._test.ledger(for_new_call=True), self._options()
        session, function = ledger.session, fn
        if session.config.limits:
            function = functools.partial(_within_limits, session.config, fn)

        def job(move: Move | None = None) -> FunctionJob:
            return FunctionJob(
                functools.partial(move.call, function) if move else function,
                args,
                kwargs,
                seed=int(ledger.key[:8], 16),
                isolate=options.isolate,
                setup=session.settings.worker_setup,
                root=session.root,
                patched=self._test.patches(),
            )

        inputs = functools.partial(fingerprint.of_function, fn, args, kwargs, session.root)
        return self._call(
            ledger, Work(name_of(fn), job, inputs, line=_calling_line(), moved_job=job), options
        )

    def run_command(
        self,
        argv: Argv,
        *,
        inputs: Inputs | None = None,
        outputs: Outputs = (),
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, object] | None = None,
        build: Build | Argv | None = None,
        require: Patterns = (),
        forbid: Patterns = (),
        metrics: Mapping[str, str | Pattern] | None = None,
    ) -> Runs:
        """Run a program on every target, each time in a private folder. No shell is involved.

        Placeholders such as `${arch}` are filled in the arguments, inputs, outputs and variables. Relative
        paths start at pytest's rootdir.

        Args:
            argv: the program and its arguments.
            inputs: names in the working directory, each with a `Path` to stage or the text or bytes to write.
            outputs: names and globs of the files to compare, or a list of globs.
            cwd: run in this folder instead, one target at a time. Not together with `inputs`.
            env: variables to set, or with None to unset.
            build: a `Build`, or its command, to run for each target first.
            require: regular expressions that the log must match.
            forbid: regular expressions that the log must not match.
            metrics: names, each with a regular expression whose first group is a number in the log. The last
                match counts, or with a name such as "energy[]" every match.

        Returns:
            A `CommandResult` for each target.

        Example:
            >>> gpuequiv.run_command(["./sim"], outputs="result.csv", forbid="fallback").assert_equivalent()
        """
        __tracebackhide__ = True
        ledger = self._test.ledger(for_new_call=True)
        job = CommandJob(
            argv, ledger.root, inputs=inputs, outputs=outputs, cwd=cwd, env=env, build=build,
            require=require, forbid=forbid, metrics=metrics,
        )  # fmt: skip
        return self._call(ledger, Work.of_command(job, _calling_line()), self._options())

    def _options(self) -> CallOptions:
        __tracebackhide__ = True
        options = self._test.options()
        for override in self._overrides:
            options = options.updated(override, self._test.ledger().session.config)
        return options

    def _call(self, ledger: Ledger, work: Work, options: CallOptions) -> Runs:
        __tracebackhide__ = True
        try:
            results, log = ledger.call(work, options)
        except NothingToDo as reason:
            pytest.skip(str(reason))
        return Runs(results, log, self._test.ledger)


def _calling_line() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _within_limits(config: Config, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Checks that run in the worker follow the config file too."""
    with use_limits(config.limits_for(running_target().arch)):
        return function(*args, **kwargs)
