"""The patches of Triton that instruments name. Each first checks the version, since the others import its internals."""

import re
import sys
from collections.abc import Callable
from typing import Any

from ...model.states import RunStatus
from ...patching import wraps
from ...probe.inside import explained
from ..card import posed_card

OLDEST = (3, 3)  # older releases compile from other objects, and for fewer archs


def compile_for_card() -> None:
    if not _is_supported():
        _refuse_launches()
        return
    from . import stand_in, tuning

    stand_in.install(posed_card())
    tuning.compile_in_parallel()
    tuning.store_no_timings()


def drive_without_gpu() -> None:
    if _is_supported():
        from . import host_driver

        host_driver.install()


def sweep_configs() -> None:
    if not _is_supported():
        _refuse_launches()
        return
    from . import sweeping, tuning

    tuning.compile_in_parallel()
    sweeping.take_turns()


def compile_for_jit() -> None:
    if _is_supported():
        from . import compiling

        compiling.wrap_compile(compiling.as_ptx)


def _is_supported() -> bool:
    version = re.findall(r"\d+", sys.modules["triton"].__version__)[:2]
    return tuple(map(int, version)) >= OLDEST


def _refuse_launches() -> None:
    """The import is not refused, since PyTorch imports Triton for programs that launch none of its kernels."""
    triton = sys.modules["triton"]

    @wraps(triton.JITFunction, "run")
    def run(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        oldest = ".".join(map(str, OLDEST))
        text = (
            f"stand-ins and the mode configs need Triton {oldest} or later, and this is {triton.__version__}"
        )
        raise explained(RuntimeError(text), RunStatus.ERROR, f"{text}.")
