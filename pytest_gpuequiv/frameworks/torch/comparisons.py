"""What watching a suite's comparisons must know of PyTorch. These functions also work where it is not imported."""

import sys
from collections.abc import Sequence
from typing import Any

# What torch.testing.assert_close allows by default, as (rtol, atol).
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


def default_tolerance(dtypes: Sequence[str]) -> tuple[float, float]:
    """The `rtol` and `atol` of `assert_close`, which compares in the widest of the dtypes."""
    return min((_TOLERANCES[name] for name in dtypes if name in _TOLERANCES), default=(0.0, 0.0))


def is_being_traced() -> bool:
    """Whether torch.compile is tracing this call."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_compiling()


def has_torch_function(arguments: tuple[Any, ...]) -> bool:
    """Whether PyTorch may hand a call to an argument's class, or to a mode."""
    core = getattr(sys.modules.get("torch"), "_C", None)
    return core is not None and bool(core._has_torch_function(arguments))


class Unnoticed:
    """Hides our reading of tensors from a test that counts PyTorch's operators."""

    def __enter__(self) -> None:
        self._guards: list[Any] = []
        if "torch" in sys.modules:
            core = sys.modules["torch"]._C
            self._guards = [core.DisableTorchFunction(), core._DisableTorchDispatch()]
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *error: object) -> None:
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)
