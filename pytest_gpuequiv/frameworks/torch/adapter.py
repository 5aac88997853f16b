"""How PyTorch's objects and state reach a worker."""

import functools
import gc
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from ...formats.arrays import from_numpy, on_gpu, reads_in_parts, to_numpy
from ...formats.unusual import is_packed
from ..base import Framework, FrameworkSetting, Recipe
from ..numpy.adapter import GPU_ALIGNMENT, HOST_ALIGNMENT, Memory, target_has_gpu

# Attributes of `torch.backends`. The older switches for TF32 come first, since setting one moves the newer.
_BACKEND_FLAGS = (
    "cudnn.allow_tf32",
    "fp32_precision",
    "cuda.matmul.fp32_precision",
    "cudnn.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
)
_ATTENTION_BACKENDS = ("flash", "mem_efficient", "math", "cudnn")


class Torch(Framework):
    name = "torch"
    comparisons: ClassVar = {
        "torch": ("allclose", "Tensor.allclose", "isclose", "Tensor.isclose"),
        "torch.testing": ("assert_close", "assert_allclose"),
        "torch.testing._internal.common_utils": ("TestCase.assertEqual",),
    }

    def versions(self) -> dict[str, str]:
        versions = super().versions()
        if self.module.backends.cuda.is_built() and self.module.version.cuda:
            versions["torch CUDA"] = str(self.module.version.cuda)
        return versions

    def reduce(self, value: Any, *, is_argument: bool) -> Recipe | None:
        torch = self.module
        if isinstance(value, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
            return _operator, (str(value),)
        # Other subclasses pickle themselves, and come back here with the tensors inside them.
        plain = type(value) is torch.Tensor or (is_argument and type(value) is torch.nn.Parameter)
        if plain and is_packed(value):
            return torch.Tensor.view, (value.view(torch.uint8), value.dtype)
        if not plain or not reads_in_parts(value):
            return None
        if not is_argument:
            return _tensor, (Memory(to_numpy(value), keep_gaps=False),)
        alignment = GPU_ALIGNMENT if on_gpu(value) else HOST_ALIGNMENT
        memory = Memory(to_numpy(value), keep_gaps=True, misalignment=value.data_ptr() % alignment)
        arguments = memory, on_gpu(value), value.requires_grad, value.is_leaf, type(value) is not torch.Tensor
        grad = value.grad if value.is_leaf else None
        return _tensor, arguments, (grad, vars(value)), None, None, _set_attributes

    def stays_in_process(self, value: Any) -> bool:
        compiled = type(value).__name__ == "function" and hasattr(value, "_torchdynamo_orig_callable")
        return compiled or type(value).__name__ == "CustomOpDef"

    @functools.cache  # noqa: B019 (there is one instance)
    def settings(self) -> dict[str, FrameworkSetting]:
        torch = self.module
        settings = {
            "libraries": FrameworkSetting(lambda: sorted(torch.ops.loaded_libraries), self._load_libraries),
            "dtype": FrameworkSetting(lambda: str(torch.get_default_dtype()), self._set_dtype),
            "device": FrameworkSetting(lambda: torch.get_default_device().type, self._set_device),
            "grad": FrameworkSetting(torch.is_grad_enabled, torch.set_grad_enabled),
            "inference": FrameworkSetting(
                torch.is_inference_mode_enabled, lambda on: None
            ),  # see `around_call`
            "deterministic": FrameworkSetting(self._deterministic, self._set_deterministic),
            "matmul": FrameworkSetting(
                torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
            ),
        }
        for path in _BACKEND_FLAGS:
            settings[path] = _flag(torch.backends, path)
        for name in _ATTENTION_BACKENDS:
            if hasattr(torch.backends.cuda, f"enable_{name}_sdp"):
                get_and_set = operator.attrgetter(f"{name}_sdp_enabled", f"enable_{name}_sdp")
                settings[f"{name} attention"] = FrameworkSetting(*get_and_set(torch.backends.cuda))
        for device in ("cpu", "cuda"):
            settings[f"autocast on {device}"] = FrameworkSetting(
                functools.partial(self._autocast, device), functools.partial(self._set_autocast, device)
            )
        return settings

    def _load_libraries(self, paths: list[str]) -> None:
        """Those with operators, such as `load_inline(is_python_module=False)` builds."""
        for path in sorted(set(paths) - self.module.ops.loaded_libraries):
            self.module.ops.load_library(path)

    def _set_dtype(self, name: str) -> None:
        self.module.set_default_dtype(getattr(self.module, name.removeprefix("torch.")))

    def _set_device(self, kind: str) -> None:
        if kind == "cpu" or (kind == "cuda" and not target_has_gpu()):
            self.module.set_default_device(None)
        else:
            self.module.set_default_device(kind)

    def _deterministic(self) -> tuple[bool, bool]:
        torch = self.module
        return (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )

    def _set_deterministic(self, state: tuple[bool, bool]) -> None:
        self.module.use_deterministic_algorithms(state[0], warn_only=state[1])

    def _autocast(self, device: str) -> tuple[bool, str]:
        return self.module.is_autocast_enabled(device), str(self.module.get_autocast_dtype(device))

    def _set_autocast(self, device: str, state: tuple[bool, str]) -> None:
        self.module.set_autocast_enabled(device, state[0])
        self.module.set_autocast_dtype(device, getattr(self.module, state[1].removeprefix("torch.")))

    @contextmanager
    def around_call(self, state: Mapping[str, Any]) -> Iterator[None]:
        try:
            if state.get("inference"):
                with self.module.inference_mode():
                    yield
            else:
                yield
        finally:
            self.module.clear_autocast_cache()  # or it would keep this call's weights

    def seed(self, seed: int, *, on_gpu: bool) -> None:
        self.module.default_generator.manual_seed(seed)
        if on_gpu:
            self.module.cuda.manual_seed_all(seed)

    def random_state(self) -> list[bytes]:
        return [generator.get_state().numpy().tobytes() for generator in self._generators()]

    def set_random_state(self, state: list[bytes]) -> None:
        if len(state) > 1 and target_has_gpu():
            self.module.cuda.init()  # a new worker must draw what the others draw
        for generator, data in zip(self._generators(), state, strict=False):
            generator.set_state(self.module.frombuffer(bytearray(data), dtype=self.module.uint8))

    def _generators(self) -> list[Any]:
        """The GPUs have none until CUDA has started."""
        return [self.module.default_generator, *self.module.cuda.default_generators]

    def drew_gpu_random(self) -> bool:
        cuda = self.module.cuda
        return bool(cuda.is_initialized()) and any(item.get_offset() for item in cuda.default_generators)

    def synchronize(self) -> None:
        if self.module.cuda.is_initialized():
            self.module.cuda.synchronize()

    def release_memory(self, idle_bytes: int) -> None:
        cuda = self.module.cuda
        if not cuda.is_initialized():
            return
        # `memory_reserved` would flatten and sort all of the statistics, which takes longer than a short test.
        statistics = map(cuda.memory_stats_as_nested_dict, range(len(cuda.default_generators)))
        if any(each["reserved_bytes"]["all"]["current"] > idle_bytes for each in statistics):
            if cuda.memory_allocated() > idle_bytes:
                gc.collect()
            cuda.empty_cache()

    def after_watching(self) -> None:
        """TorchScript knows its operators by their identity."""
        torch = self.module
        torch.jit._builtins._register_builtin(torch.allclose, "aten::allclose")
        torch.jit._builtins._register_builtin(torch.isclose, "aten::isclose")

    def can_read(self, array: Any) -> bool:
        """Reading a distributed, fake or sparse tensor could hang, fail or fill the memory."""
        torch = self.module
        if type(array) not in (torch.Tensor, torch.nn.Parameter) or array.layout != torch.strided:
            return False
        if array.is_meta or array.is_nested or array.is_quantized:
            return False
        if torch._C._functorch.is_functorch_wrapped_tensor(array):
            return False
        return not (array.is_cuda and torch.cuda.is_current_stream_capturing())


def _flag(backends: Any, path: str) -> FrameworkSetting:
    *owners, name = path.split(".")

    def owner() -> Any:
        return functools.reduce(getattr, owners, backends)

    return FrameworkSetting(lambda: getattr(owner(), name), lambda value: setattr(owner(), name, value))


def _operator(name: str) -> Any:
    import torch

    return operator.attrgetter(name)(torch.ops)


def _tensor(
    memory: Memory, gpu: bool = False, requires_grad: bool = False, leaf: bool = True, parameter: bool = False
) -> Any:
    import torch

    flat = from_numpy(memory.flat(), "torch", gpu=gpu and target_has_gpu())
    layout = memory.shape, [step // memory.dtype.itemsize for step in memory.strides], memory.padding
    if parameter:
        return torch.nn.Parameter(flat.as_strided(*layout), requires_grad)
    if leaf:
        return flat.as_strided(*layout).requires_grad_(requires_grad)
    # Its history cannot travel. As a copy of a leaf it may still be changed in place, and differentiated.
    with torch.enable_grad():
        return flat.requires_grad_().clone().as_strided(*layout)


def _set_attributes(tensor: Any, state: tuple[Any, dict[str, Any]]) -> None:
    grad, attributes = state
    if grad is not None:
        tensor.grad = grad
    vars(tensor).update(attributes)
