"""Lists the Triton kernels that the user's modules hold, so that a report can name those that no test launched."""

import ast
import inspect
import sys
import textwrap
from types import FunctionType

from ...model.kernels import KernelSource
from .source import kernel_place

_FRAMEWORKS = ("triton", "torch", "pytest_gpuequiv")  # their kernels are not the user's to test


class ImportedKernels:
    """Looks at each module of this process once. It imports nothing, and does not touch the kernels."""

    def __init__(self) -> None:
        self._modules: set[str] = set()
        self._functions: set[FunctionType] = set()
        self._named: set[str] = set()  # by the code of any Triton function

    def new(self) -> list[KernelSource]:
        """The kernels that were imported since the last call.

        `@triton.jit` also marks helpers, which are never launched. A helper returns a value, or another Triton
        function names it.
        """
        if "triton.runtime.jit" not in sys.modules or len(sys.modules) == len(self._modules):
            return []
        names = sys.modules.keys() - self._modules
        self._modules = set(sys.modules)
        functions = {function for name in names for function in _functions_in(name)} - self._functions
        self._functions |= functions
        self._named.update(name for function in functions for name in function.__code__.co_names)
        kernels = [
            each for each in functions if each.__name__ not in self._named and not _returns_a_value(each)
        ]
        return [KernelSource(function.__name__, kernel_place(function)) for function in kernels]


def _functions_in(module: str) -> list[FunctionType]:
    """The Python functions under that module's `@triton.jit`, `@triton.autotune` and `@triton.heuristics`."""
    if _is_frameworks(module):
        return []
    interface = sys.modules["triton.runtime.jit"].KernelInterface
    functions = []
    for value in list(getattr(sys.modules.get(module), "__dict__", {}).values()):
        # `isinstance` would wake a lazy module's proxies.
        if not issubclass(type(value), interface):
            continue
        while issubclass(type(value), interface):
            value = getattr(value, "fn", None)
        if isinstance(value, FunctionType) and not _is_frameworks(value.__module__ or ""):
            functions.append(value)
    return functions


def _is_frameworks(module: str) -> bool:
    return module.partition(".")[0] in _FRAMEWORKS


def _returns_a_value(function: FunctionType) -> bool:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return True  # with no source, it has no place to show either
    return any(isinstance(node, ast.Return) and node.value for node in ast.walk(tree))
