"""Lets the mode `bounds` move PyTorch's blocks: from the very first, but not those of a private pool."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ...model.states import RunStatus
from ...patching import wraps
from ...probe.inside import explained, library

# CUDA graphs and `torch.cuda.use_mem_pool` look their blocks up by address.
_POOL_CALLS = {
    "_cuda_beginAllocateCurrentStreamToPool": 1,
    "_cuda_beginAllocateCurrentThreadToPool": 1,
    "_cuda_beginAllocateToPool": 1,
    "_cuda_endAllocateCurrentStreamToPool": -1,
    "_cuda_endAllocateToPool": -1,
}


def install() -> None:
    probe = library()
    if probe is None:
        return
    probe.gpuequiv_watch_pytorch()

    def call_and_pause(change: int, original: Callable[..., Any], *args: Any) -> Any:
        result = original(*args)
        probe.gpuequiv_pause_bounds(change)
        return result

    torch = sys.modules["torch"]

    @wraps(torch.UntypedStorage, "_share_cuda_")
    def share(original: Callable[..., Any], *args: Any) -> Any:
        try:
            return original(*args)
        except RuntimeError as error:
            reason = "it shares device memory with another process, which guarded memory cannot do."
            raise explained(error, RunStatus.UNAVAILABLE, reason) from None

    for module in (torch._C, torch.cuda.memory):
        for name, change in _POOL_CALLS.items():
            if hasattr(module, name):
                wraps(module, name)(functools.partial(call_and_pause, change))
