"""With no GPU, makes `torch.cuda` find one. It works with PyTorch's CPU build, and a CUDA build with no driver."""

import collections
import time
import types
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from ...model.cards import Card
from ...patching import caller, is_in, wraps
from ..card import posed_card
from ..host_nvml import MEMORY
from . import host_operators, host_tensors

_CUDA_VERSION = "12.8"  # the first that knows every card of `common`


def install() -> None:
    _start_cuda(posed_card())
    _replace_streams()
    _replace_generator()
    _autocast_on_host()
    _name_the_accelerator()
    host_tensors.install()
    host_operators.install()


def _answering(value: Any) -> Callable[..., Any]:
    def answer(*args: Any, **kwargs: Any) -> Any:
        if not is_in(caller(), "pytest_gpuequiv"):
            host_tensors.note_use()
        return value

    return answer


def _start_cuda(card: Card) -> None:
    """Replace what `torch.cuda` calls in C++, so that its Python functions work under every name that they have."""
    properties = _properties(card)
    statistics: dict[str, Any] = {
        side: {"all": collections.defaultdict(int)} for side in ("allocated_bytes", "reserved_bytes")
    }
    for name in ("setDevice", "synchronize", "emptyCache", "ipc_collect", "sleep", "clearCublasWorkspaces"):
        setattr(torch._C, f"_cuda_{name}", lambda *args: None)
    for name in ("resetPeakMemoryStats", "resetAccumulatedMemoryStats"):
        setattr(torch._C, f"_cuda_{name}", lambda *args: None)
    torch._C._cuda_getDeviceCount = lambda: 1
    torch._C._cuda_getDevice = lambda: 0
    torch._C._cuda_getCurrentRawStream = lambda device: 0
    torch._C._cuda_getArchFlags = lambda: f"sm_{card.number}"
    torch._C._cuda_memoryStats = lambda device: statistics
    cuda = torch.cuda
    cuda._initialized = True
    cuda._device_count_nvml = lambda: 1
    cuda._exchange_device = lambda device: 0
    cuda._maybe_exchange_device = lambda device: 0
    cuda._get_device_properties = _answering(properties)
    cuda._cudart = types.SimpleNamespace(cudaMemGetInfo=lambda device: (properties.total_memory,) * 2)
    cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
    cuda.nvtx._nvtx = types.SimpleNamespace(
        **dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), lambda *args: 0)
    )
    cuda.default_generators = (torch.default_generator,)
    torch.version.cuda = torch.version.cuda or _CUDA_VERSION


def _properties(card: Card) -> Any:
    major, minor = card.capability
    return types.SimpleNamespace(
        name=card.title,
        major=major,
        minor=minor,
        multi_processor_count=card.sms,
        max_threads_per_multi_processor=card.threads_per_sm,
        max_threads_per_block=1024,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=card.shared_memory,
        shared_memory_per_multiprocessor=card.shared_memory_per_sm,
        regs_per_multiprocessor=65536,
        warp_size=32,
        total_memory=card.memory or MEMORY,
        L2_cache_size=4 << 20,
        is_integrated=0,
        is_multi_gpu_board=0,
        gcnArchName=card.title,
        uuid=uuid.UUID(int=0),
    )


class _HostEvent:
    """The host does its work at once, so an event has always happened."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._time = time.perf_counter()

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "_HostEvent") -> float:
        return (end._time - self._time) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class _HostStream:
    """Likewise, a stream is always idle."""

    device = torch.device("cuda", 0)
    device_index = cuda_stream = stream_id = priority = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        host_tensors.note_use()

    def __enter__(self) -> "_HostStream":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def record_event(self, event: _HostEvent | None = None) -> _HostEvent:
        event = event or _HostEvent()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Any) -> None:
        pass

    def wait_stream(self, stream: Any) -> None:
        pass

    def synchronize(self) -> None:
        pass


def _replace_streams() -> None:
    cuda, stream = torch.cuda, _HostStream()
    cuda.Stream = cuda.streams.Stream = _HostStream
    cuda.Event = cuda.streams.Event = _HostEvent
    # Dynamo refuses one function under two names.
    cuda.current_stream = _answering(stream)
    cuda.default_stream = _answering(stream)
    cuda.set_stream = _answering(None)
    cuda.stream = _answering(nullcontext())


def _replace_generator() -> None:
    real = torch.Generator

    class AnyGenerator(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return real("cpu" if host_tensors.names_cuda(device) else device)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

    torch.Generator = AnyGenerator("Generator", (), {"__module__": "torch"})


def _autocast_on_host() -> None:
    def set_both(original: Callable[..., Any], *args: Any) -> None:
        original(*args)
        if args[0] == "cuda":
            original("cpu", *args[1:])

    wraps(torch, "set_autocast_enabled")(set_both)
    wraps(torch, "set_autocast_dtype")(set_both)


def _name_the_accelerator() -> None:
    """PyTorch's own code would go on to C++ with these answers, so it gets none."""
    answers = {
        "is_available": True,
        "current_accelerator": torch.device("cuda"),
        "device_count": 1,
        "current_device_index": 0,
        "set_device_index": None,
        "synchronize": None,
        "empty_cache": None,
    }
    for_pytorch = {"is_available": False, "device_count": 0}

    def replace(name: str) -> None:
        @wraps(torch.accelerator, name)
        def answer(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return for_pytorch.get(name) if is_in(caller(), "torch") else answers[name]

    for name in answers:
        if hasattr(getattr(torch, "accelerator", None), name):
            replace(name)
