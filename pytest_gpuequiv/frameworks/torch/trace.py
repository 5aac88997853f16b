"""Tells the tracer of each call of one of PyTorch's operators, and of each launch of one of Inductor's kernels."""

import enum
import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...patching import after_import, wraps
from ...tracing.buffers import ON_HOST, Buffer
from ...tracing.native import known_arrays
from ...tracing.records import Replay, Site, SourceLine
from ...tracing.tracer import Tracer, active
from .tensors import NoSource, buffer_of, buffers_of, facts_of, flattened, is_on_default_stream, source_of

__tracebackhide__ = True

_ALLOCATING = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_READING = {"_local_scalar_dense", "equal", "allclose", "is_nonzero"}
_WITHOUT_KERNEL = {"_unsafe_view", "record_stream", "is_pinned", "is_same_size", "resize_", "set_"}
# Results that hold no values of the program's, and may be left unwritten.
_OPAQUE_RESULTS = {"philox_seed", "philox_offset", "rng_state", "unused", "debug_attn_mask", "reserve"}
_MOST_FORWARD_STACKS = 200_000


class _Treatment(enum.Enum):
    LAUNCH = enum.auto()
    CUSTOM = enum.auto()  # on a GPU, the kernels that it launches are traced in its place
    READ = enum.auto()
    ALLOCATE = enum.auto()
    IGNORE = enum.auto()


class _Operator(NamedTuple):
    name: str  # "aten.mm"
    treatment: _Treatment
    arguments: Sequence[str] = ()
    changed: Sequence[str] = ()  # the arguments that it writes
    results: Sequence[str] = ("result",)  # empty text for one that is not traced


@functools.cache
def _operator(function: Any) -> _Operator:
    if not isinstance(function, torch._ops.OpOverload):  # a higher-order operator, such as flex_attention
        return _Operator(function.name(), _Treatment.LAUNCH, [f"argument {n}" for n in range(1, 100)])
    schema, (library, _, name) = function._schema, function._schema.name.partition("::")
    treatment = _Treatment.LAUNCH if library == "aten" else _Treatment.CUSTOM
    is_view = function.is_view or torch.Tag.inplace_view in function.tags
    if is_view or library in ("prim", "profiler") or name in _WITHOUT_KERNEL:
        treatment = _Treatment.IGNORE
    elif library == "aten" and name in _ALLOCATING:
        treatment = _Treatment.ALLOCATE
    elif library == "aten" and name in _READING:
        treatment = _Treatment.READ
    changed = [item.name for item in schema.arguments if item.alias_info and item.alias_info.is_write]
    results = []
    for index, item in enumerate(schema.returns):
        unnamed = f"result {index + 1}" if len(schema.returns) > 1 else "result"
        results.append("" if item.alias_info or item.name in _OPAQUE_RESULTS else item.name or unnamed)
    return _Operator(
        f"{library}.{name}", treatment, [item.name for item in schema.arguments], changed, results
    )


class _TracingMode(TorchDispatchMode):  # type: ignore[misc]
    """It is on for the life of the process. Autograd's threads take it over from the thread that calls them."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._forward_stacks: dict[int, tuple[SourceLine, ...]] = {}  # by the number of the autograd node

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would run its functions uncompiled."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """That would import Dynamo, which takes seconds. `_hide_from_dynamo` does it if the user does."""
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operator, tracer = _operator(function), active()
        if tracer is None or operator.treatment is _Treatment.IGNORE:
            return function(*args, **kwargs)
        if operator.treatment is _Treatment.ALLOCATE:
            return _allocated(function(*args, **kwargs), tracer.pattern)
        if types:  # a subclass of Tensor goes first, and the operators that it calls come back here
            return (
                NotImplemented if isinstance(function, torch._ops.OpOverload) else function(*args, **kwargs)
            )
        named = [*zip(operator.arguments, args, strict=False), *kwargs.items()]
        if operator.treatment is _Treatment.CUSTOM and _is_on_gpu(named):
            with self:
                return function.redispatch(
                    torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args, **kwargs
                )
        site = self._site(tracer, operator)
        launch = site and tracer.begin(
            site, lambda: buffers_of(named), on_default_stream=is_on_default_stream()
        )
        if not launch:
            return function(*args, **kwargs)
        results: list[tuple[str, Any]] = []
        try:
            result = function(*args, **kwargs)
            results = _named_results(operator, result)
            return result
        finally:
            for _, value in flattened(results):
                _make_known(value)
            changed = [(name, value) for name, value in named if name in operator.changed]
            tracer.end(
                launch,
                lambda: buffers_of(changed + results),
                lambda: facts_of(named),
                lambda: _replay(function, named[: len(args)], kwargs),
            )

    def _site(self, tracer: Tracer, operator: _Operator) -> Site | None:
        """An operator that autograd itself calls has no line of its own, so it gets that of the forward pass."""
        site = tracer.site(operator.name, is_read=operator.treatment is _Treatment.READ)
        if site is None:
            return None
        node = torch._C._current_autograd_node()
        if node is None:
            if len(self._forward_stacks) < _MOST_FORWARD_STACKS:
                self._forward_stacks.setdefault(torch.autograd._get_sequence_nr() - 1, site.stack)
            return site
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return site
        stack = self._forward_stacks.get(node._sequence_nr(), ())
        return msgspec.structs.replace(site, stack=stack, backward_of=node.name())


def _named_results(operator: _Operator, result: Any) -> list[tuple[str, Any]]:
    if len(operator.results) == 1:
        return [(name, result) for name in operator.results if name]
    named = zip(operator.results, result or (), strict=False)
    # A run of bytes beside other results is a library's workspace.
    return [(name, value) for name, value in named if name and not _is_workspace(value)]


def _is_workspace(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype is torch.uint8 and value.dim() == 1


def _is_on_gpu(named: Sequence[tuple[str, Any]]) -> bool:
    return any(buffer.device != ON_HOST for buffer in buffers_of(named).values())


def _make_known(tensor: Any) -> None:
    buffer = buffer_of(tensor) if getattr(tensor, "is_cuda", False) else None
    if buffer:
        known_arrays.add(buffer, weakref.ref(tensor.untyped_storage()))


def _allocated(tensor: Any, pattern: int) -> Any:
    """Fresh memory on the host gets the pattern that poison gives it on a GPU."""
    _make_known(tensor)
    buffer = buffer_of(tensor)
    if buffer and buffer.device == ON_HOST and pattern:
        span = buffer.read()
        span[: span.size // 2 * 2].view(np.uint16).fill(pattern)
    return tensor


def _replay(function: Any, positional: Sequence[tuple[str, Any]], kwargs: dict[str, Any]) -> Replay | None:
    """Only PyTorch's own operators can be called without knowing what defines them."""
    if not str(function).startswith("aten."):
        return None
    try:
        arguments = [source_of(name, value) for name, value in positional]
        arguments += [f"{name}={source_of(name, value)}" for name, value in kwargs.items()]
    except NoSource:
        return None
    call = f"torch.ops.{function}({', '.join(arguments)})"
    setup = [f"torch.set_float32_matmul_precision({torch.get_float32_matmul_precision()!r})"]
    return Replay(f"keep_results(arrays, {list(_operator(function).results)}, {call})", setup)


def install() -> None:
    _TracingMode().__enter__()
    torch.cuda.manual_seed_all(0)  # or a test with no seed would draw other numbers on each side
    after_import("torch._dynamo", _hide_from_dynamo)
    for method in ("numpy", "tolist"):
        wraps(torch.Tensor, method)(_read_on_host)


def _hide_from_dynamo() -> None:
    """Between the graphs of a compiled function, it would try to compile the tracer too."""
    dynamo = sys.modules["torch._dynamo"]
    dynamo.trace_rules.add(__name__.partition(".")[0])
    _TracingMode.__torch_dispatch__ = dynamo.disable(_TracingMode.__torch_dispatch__)  # type: ignore[method-assign]


def _read_on_host(original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    tracer, buffer = active(), buffer_of(tensor)
    if tracer and buffer:
        tracer.read(f"Tensor.{original.__name__}", buffer)
    return original(tensor, *args, **kwargs)


def trace_inductor() -> None:
    wraps(sys.modules["torch._inductor.runtime.triton_heuristics"].CachingAutotuner, "run")(_run_compiled)


def _run_compiled(original: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
    tracer = active()
    site = tracer and tracer.site(kernel.inductor_meta.get("kernel_name") or kernel.fn.__name__)
    if not (tracer and site):
        return original(kernel, *args, **kwargs)
    signature = kernel.triton_meta.get("signature", {})
    named = list(zip((str(name) for name in signature if signature[name] != "constexpr"), args, strict=False))

    def arrays(leave_out: str) -> dict[str, Buffer]:
        """Inductor names an argument by its use."""
        return buffers_of((name, value) for name, value in named if not name.startswith(leave_out))

    def facts() -> dict[str, str]:
        configs = [launcher.config for launcher in kernel.launchers[:1]]
        return facts_of([*named, *(item for config in configs for item in config.all_kwargs().items())])

    # Where a mutation is fused in, an `out_ptr` may be written only in part, so its old contents count too.
    launch = tracer.begin(
        site,
        lambda: buffers_of(named) if kernel.mutated_arg_names else arrays("out_ptr"),
        on_default_stream=is_on_default_stream(),
    )
    try:
        return original(kernel, *args, **kwargs)
    finally:
        if launch:
            tracer.end(
                launch, lambda: buffers_of(named) if kernel.mutated_arg_names else arrays("in_ptr"), facts
            )
