"""Names a Triton kernel, and the line of it that an error is about."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from ...model.kernels import CardKernel, Reach
from ..card import source_place

_LONGEST_LOG = 2000
_INDUCTORS_FILES = "torch._inductor.runtime.compile_tasks"  # how the names of their modules start
_ERROR_LINE = re.compile(r"(?:error|ERROR|fatal)\s*:\s*(.+)|(Assertion .+ failed)")


def kernel_name(kernel: Any, error: BaseException | None = None) -> str:
    """Such as "matmul (ops.py:88)". `kernel` may be wrapped in an autotuner, heuristics or an `ASTSource`."""
    kernel = function_of(kernel)
    if not inspect.isfunction(kernel):
        return os.path.basename(str(kernel))  # a file of IR
    # A compiler's error counts lines from the `def`.
    line = _definition_line(kernel) + getattr(getattr(error, "node", None), "lineno", 1) - 1
    return f"{kernel.__name__} ({os.path.basename(kernel.__code__.co_filename)}:{line})"


def kernel_record(kernel: Any, reach: Reach, why: str = "") -> CardKernel:
    """Its record, with no figures."""
    function = function_of(kernel)
    if not inspect.isfunction(function):
        return CardKernel(os.path.basename(str(function)), str(function), reach, why)
    if str(function.__module__).startswith(_INDUCTORS_FILES):  # each card's version has another file
        return CardKernel(function.__name__, "torch.compile", reach, why)
    return CardKernel(function.__name__, kernel_place(function), reach, why)


def kernel_place(function: Callable[..., Any]) -> str:
    """Such as "src/ops.py:88", for the Python function of a kernel."""
    return source_place(function.__code__.co_filename, _definition_line(function))


def function_of(kernel: Any) -> Any:
    """The Python function inside a kernel."""
    while hasattr(kernel, "fn") and not inspect.isfunction(kernel):
        kernel = kernel.fn
    if inspect.isfunction(kernel) and str(kernel.__module__).startswith(_INDUCTORS_FILES):
        return _copied_by_inductor(kernel)
    return kernel


def _copied_by_inductor(copy: Any) -> Any:
    """Inductor compiles a copy of the user's kernel, in a file of its own. This finds the original, if there is one."""
    module = sys.modules.get("torch._higher_order_ops.triton_kernel_wrap")
    if module is None:
        return copy
    traced = {function_of(kernel) for kernel in module.kernel_side_table.id_to_kernel.values()}
    originals = [function for function in traced if function.__name__ == copy.__name__]
    return originals[0] if len(originals) == 1 else copy


@functools.cache
def _definition_line(function: Callable[..., Any]) -> int:
    lines, first = inspect.getsourcelines(function)
    return first + next((index for index, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)


def from_first_error(log: str) -> str:
    """The part of a compiler's output that starts with the cause. A whole module may be dumped after that."""
    error = _ERROR_LINE.search(log)
    if error is None:
        return log[-_LONGEST_LOG:]
    start = log.rfind("\n", 0, error.start()) + 1
    return log[start : start + _LONGEST_LOG]


def cause_of(error: BaseException) -> str:
    """The one line of a compiler's error that says what is wrong."""
    while error.__cause__ and hasattr(error, "node"):
        error = error.__cause__
    if hasattr(error, "node"):
        return str(getattr(error, "error_message", None) or type(error).__name__)
    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    found = [match[1] or match[2] for match in _ERROR_LINE.finditer(text)]
    telling = [line for line in found if "Internal Triton PTX codegen error" not in line]
    return (telling or text.splitlines() or [type(error).__name__])[0]
