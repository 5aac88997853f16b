"""The target that this process runs."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

from .model.events import ModelShown
from .model.targets import Target
from .probe.inside import emit_once

EXEC_TARGET = "GPUEQUIV_EXEC_TARGET"  # the variable in which `gpuequiv exec` describes it, as JSON

_current: Target | None = None
_drives_targets = False


def current_target() -> Target:
    """The target that this process runs: in a wrapped test, or in the function given to `gpuequiv.run`.

    It can be used in the condition of an `xfail` or `skipif` mark. Under plain pytest it is the first visible GPU,
    or else the host, in the mode "default".

    Raises:
        RuntimeError: in the body of a test that uses the `gpuequiv` fixture, which runs on no one target.

    Example:
        >>> @pytest.mark.xfail(current_target().shown_arch == "sm80", reason="the split-K path is wrong")
        ... def test_gemm(): ...
    """
    if _current and _current.card:
        emit_once(ModelShown())
    return running_target()


def running_target() -> Target:
    """The same, for this package's own use. The user's code learns nothing of the card by it."""
    if _current:
        return _current
    if _drives_targets:
        raise RuntimeError(
            "in a test that uses the gpuequiv fixture, current_target() only works inside a function that "
            "gpuequiv.run() is running"
        )
    return _plain_target()


@functools.cache
def _plain_target() -> Target:
    import msgspec

    from .hardware.devices import HOST, discover

    if EXEC_TARGET in os.environ:
        return msgspec.json.decode(os.environ[EXEC_TARGET], type=Target)
    return Target(discover().devices[:1] or (HOST,), "default")


def set_current_target(target: Target) -> None:
    global _current
    _current = target


@contextmanager
def driving_targets(drives: bool) -> Iterator[None]:
    """If `drives`, the block is the body of a test that has several targets run its functions."""
    global _drives_targets
    before, _drives_targets = _drives_targets, drives
    try:
        yield
    finally:
        _drives_targets = before
