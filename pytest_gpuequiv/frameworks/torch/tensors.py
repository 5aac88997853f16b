"""Describes a launch's arguments to the tracer: tensors as memory, and the rest as text or as Python source."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...tracing.buffers import ON_HOST, Buffer

Named = Iterable[tuple[str, Any]]  # arguments, each with its name
_LONGEST_FACT = 80


class NoSource(ValueError):
    """An argument cannot be written as Python."""


def buffer_of(value: Any) -> Buffer | None:
    """None for anything but an ordinary dense tensor that has elements."""
    torch = sys.modules.get("torch")
    if not (torch and type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided):
        return None
    if not (value.is_cuda or value.is_cpu) or value.is_nested or value.is_quantized:
        return None
    if not (torch._C._has_storage(value) and value.numel() and value.data_ptr()):
        return None
    dtype = str(value.dtype).removeprefix("torch.")
    device = value.get_device() if value.is_cuda else ON_HOST
    return Buffer(value.data_ptr(), tuple(value.shape), value.stride(), dtype, value.element_size(), device)


def is_on_default_stream() -> bool:
    """Whether that is where this thread's next launch will go."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized() and hasattr(torch._C, "_cuda_getCurrentRawStream")):
        return False
    return not torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())


def flattened(arguments: Named) -> Iterator[tuple[str, Any]]:
    """Each item of a list of tensors is an argument of its own, and a tensor descriptor stands for its tensor."""
    for name, value in arguments:
        if isinstance(value, list | tuple) and not all(isinstance(item, int | float) for item in value):
            yield from flattened((f"{name}[{index}]", item) for index, item in enumerate(value))
        elif type(value).__name__ == "TensorDescriptor":
            yield name, value.base
        else:
            yield name, value


def buffers_of(arguments: Named) -> dict[str, Buffer]:
    return {name: buffer for name, value in flattened(arguments) if (buffer := buffer_of(value))}


def facts_of(arguments: Named) -> dict[str, str]:
    """The arguments that are plain values."""
    plain = int, float, str, list, tuple, type(None)
    return {
        name: str(value)[:_LONGEST_FACT] for name, value in flattened(arguments) if isinstance(value, plain)
    }


def source_of(name: str, value: Any, other: Callable[[str, Any], str] | None = None) -> str:
    """An argument as a replay writes it. `other` writes the kinds that only one framework has."""
    torch = sys.modules["torch"]
    if buffer_of(value):
        return f"arrays[{name!r}]"
    if isinstance(value, list | tuple):
        items = "".join(f"{source_of(f'{name}[{index}]', item, other)}, " for index, item in enumerate(value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if type(value) is float and value - value != 0:
        return f"float({str(value)!r})"
    if type(value) in (bool, int, float, complex, str, type(None)):
        return repr(value)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value)
    if isinstance(value, torch.device):
        return f"torch.device({str(value)!r})"
    if type(value) is torch.Tensor and not value.numel():
        return f"torch.empty({tuple(value.shape)}, dtype={value.dtype}, device={str(value.device)!r})"
    if other:
        return other(name, value)
    raise NoSource(name)
