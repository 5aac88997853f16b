"""With no GPU, keeps every tensor on the host, and shows the user's code `cuda` for those that it put there.

Each storage is marked with the side that it would be on. An operator's result is on the host if all its inputs are.
A storage with no mark, such as a gradient's, counts as the device's.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from ...model.events import NoteKind
from ...patching import caller, is_in, module_of, wraps
from ...probe.garbage import LARGEST_LAUNCH, garbage
from ...probe.inside import note, settings

__tracebackhide__ = True

_CUDA = torch.device("cuda", 0)
_MARK = "gpuequiv_on_device"
_PINNED = "gpuequiv_pinned"
_ANSWERS = {
    torch.Tensor.device.__get__: _CUDA,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
    torch.Tensor.get_device: 0,
}
_ALLOCATORS = {
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
}


class _CudaOnHost(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _ANSWERS and _is_posed_to() and is_on_device(args[0]):
            note_use()
            return _ANSWERS[function]
        translate: Callable[..., Any] = _TRANSLATIONS.get(function, _call)
        return translate(function, *args, **kwargs or {})


def install() -> None:
    """A mode belongs to one thread, and is off inside each call that it handles. So it is turned on again."""
    _CudaOnHost().__enter__()
    wraps(threading.Thread, "_bootstrap_inner")(call_posing)
    wraps(torch.autograd, "_engine_run_backward")(call_posing)

    @wraps(DeviceContext, "__torch_function__")
    def with_default_device(
        original: Callable[..., Any],
        context: Any,
        function: Any,
        types: Any,
        args: Any = (),
        kwargs: Any = None,
    ) -> Any:
        # `set_default_device` puts this mode beneath ours, so the device that it adds is still to be translated.
        kwargs = kwargs or {}
        if function in _device_constructors() and kwargs.get("device") is None and not _is_posing():
            return _call(function, *args, **kwargs | {"device": context.device})
        return original(context, function, types, args, kwargs)

    @wraps(torch, "from_numpy")
    def from_numpy(original: Callable[..., Any], array: Any) -> Any:
        return _marked(original(array), on_device=False)

    torch.serialization.register_package(0, lambda storage: None, _loaded_onto_device)


def call_posing(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's code from a place where the mode may be off."""
    with nullcontext() if _is_posing() else _CudaOnHost():
        return function(*args, **kwargs)


def _is_posing() -> bool:
    return any(isinstance(mode, _CudaOnHost) for mode in _get_current_function_mode_stack())


def note_use() -> None:
    note(NoteKind.NEEDS_CUDA, "", "")


def _is_posed_to() -> bool:
    """PyTorch's code and ours must know where a tensor really is. Autocast picks what to cast by its device."""
    frame = caller()
    while frame.f_back and frame.f_code.co_name == "__torch_function__":  # another mode, or a subclass
        frame = caller(frame.f_back)
    return not is_in(frame, "torch", "pytest_gpuequiv") or module_of(frame).startswith("torch.amp")


def _storage(tensor: Any) -> Any:
    """None for a tensor that has none of its own, such as a sparse one."""
    with torch._C.DisableTorchFunction(), suppress(RuntimeError):
        if tensor.is_cpu:
            return tensor.untyped_storage()
    return None


def is_on_device(tensor: Any) -> bool:
    storage = _storage(tensor)
    return storage is not None and getattr(storage, _MARK, True)


def is_reachable(storage: Any) -> bool:
    """Whether a kernel could use this memory."""
    return getattr(storage, _MARK, True) or hasattr(storage, _PINNED)


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], float)):
        for item in value:
            yield from tensors_in(item)


def _marked(result: Any, *, on_device: bool) -> Any:
    """A view, or a tensor that was changed in place, keeps the mark that it has."""
    for tensor in tensors_in(result):
        storage = _storage(tensor)
        if storage is not None:
            vars(storage).setdefault(_MARK, on_device)
    return result


def _loaded_onto_device(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    setattr(storage, _MARK, True)
    return storage


def names_cuda(device: Any) -> bool:
    return type(device) is int or str(device).startswith("cuda")


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    if kwargs.get("pin_memory"):
        return _pin(function, _call(function, *args, **kwargs | {"pin_memory": False}))
    if device is None:
        result = function(*args, **kwargs)
        on_device = any(map(is_on_device, tensors_in([*args, *kwargs.values()])))
        if not on_device:
            _marked(result, on_device=False)
    else:
        on_device = names_cuda(device)
        if on_device:
            note_use()
            kwargs["device"] = "cpu"
        result = _marked(function(*args, **kwargs), on_device=on_device)
    if on_device and function in _ALLOCATORS:
        _fill_fresh(result)
    return result


def _pin(function: Any, tensor: Any, /, *args: Any) -> Any:
    storage = _storage(tensor)
    if storage is not None:
        setattr(storage, _PINNED, True)
    return tensor


def _fill_fresh(tensor: Any) -> None:
    """With poison, as on a GPU. Once nothing is compared, zeros are the likeliest to let the test go on."""
    storage = _storage(tensor)
    if storage is None or not 0 < storage.nbytes() <= LARGEST_LAUNCH:
        return  # no launch will read it, and memory that is never touched costs nothing
    pattern = 0 if garbage.why else int(settings("poison").get("pattern", 0))
    ctypes.memset(storage.data_ptr(), 0, storage.nbytes())
    if pattern:
        _words(storage).fill_(pattern)


def _words(storage: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return torch.empty(0, dtype=torch.int16).set_(storage, 0, (storage.nbytes() // 2,))


def clear_poison(storage: Any) -> None:
    """Put zeros where a launch that was left out would probably have written."""
    pattern = int(settings("poison").get("pattern", 0))
    with torch._C.DisableTorchFunction():
        words = _words(storage)
        if pattern and len(words) and words[-1] == pattern:
            words.masked_fill_(words == pattern, 0)


def _to(function: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`Tensor.to`, which copies when it changes sides."""
    device = kwargs.pop("device", None)
    if args and isinstance(args[0], str | int | torch.device):
        device, args = args[0], args[1:]
    elif args and isinstance(args[0], torch.Tensor):
        device, args = _CUDA if is_on_device(args[0]) else args[0].device, (args[0].dtype, *args[1:])
    on_device = is_on_device(tensor) if device is None else names_cuda(device)
    if on_device:
        note_use()
    if on_device != is_on_device(tensor):
        kwargs["copy"] = True
    if device is not None:
        args = ("cpu" if on_device else device, *args)
    return _marked(torch.Tensor.to(tensor, *args, **kwargs), on_device=on_device)


def _cuda(
    function: Any, tensor: Any, /, device: Any = None, non_blocking: bool = False, **kwargs: Any
) -> Any:
    return _to(function, tensor, _CUDA, **kwargs)


def _cpu(function: Any, tensor: Any, /, **kwargs: Any) -> Any:
    return _to(function, tensor, "cpu", **kwargs)


def _type_as(function: Any, tensor: Any, /, other: Any) -> Any:
    return _to(function, tensor, other)


def _as_tensor(function: Any, data: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It shares its argument's memory where it can, which a tensor on the device never would."""
    device = kwargs.pop("device", None)
    tensor = _call(function, data, *args, **kwargs)
    return _to(function, tensor, device=device)


def _equal(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return bool(garbage.why) or function(*args, **kwargs)


def _device(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is int:
        return function("cuda", *args)
    return function(*args, **kwargs)


def _parse_to(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """How `Module.to` reads its arguments. It then calls `Tensor.to` with the device."""
    if args and type(args[0]) is int:
        args = (_CUDA, *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs["device"] = _CUDA
    return function(*args, **kwargs)


_TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.Tensor.to: _to,
    torch.Tensor.cuda: _cuda,
    torch.Tensor.cpu: _cpu,
    torch.Tensor.type_as: _type_as,
    torch.Tensor.pin_memory: _pin,
    torch.Tensor.record_stream: lambda function, tensor, stream: None,
    torch.equal: _equal,
    torch.Tensor.equal: _equal,
    torch.as_tensor: _as_tensor,
    torch.device: _device,
    torch._C._nn._parse_to: _parse_to,
}
