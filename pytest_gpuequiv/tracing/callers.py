"""Reads the call stack of a launch: which of its frames are the user's, and whether it belongs to a check."""

import enum
import sys
from types import FrameType
from typing import NamedTuple

from ..patching import module_of
from .records import SourceLine

_OURS = __name__.partition(".")[0]
_DEEPEST = 12  # frames of the user's that are kept, with the outermost among them


class _Role(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()  # passed over
    CHECK = enum.auto()  # what it launches only reads the user's results
    COMPILER = enum.auto()  # what it launches is no part of the program
    PYTEST = enum.auto()  # the user's frames end here
    WORKER = enum.auto()  # likewise


# The first that a module's name starts with decides.
_ROLES = (
    (_Role.CHECK, ("torch.testing._comparison", "numpy.testing", "cupy.testing._array")),
    (_Role.CHECK, tuple(f"{_OURS}.{name}" for name in ("watch", "compare", "formats"))),
    (_Role.CHECK, (f"{_OURS}.execution.function.pickling",)),
    (_Role.COMPILER, ("torch._dynamo.convert_frame", "torch._inductor.compile_fx")),
    (_Role.PYTEST, ("_pytest",)),
    (_Role.WORKER, (f"{_OURS}.execution", f"{_OURS}.pytest_hooks")),
    (_Role.LIBRARY, (_OURS, "torch", "triton", "cupy", "cupyx", "jax", "numpy", "numba", "cloudpickle")),
)
_roles: dict[str, _Role] = {}  # by file


class Callers(NamedTuple):
    stack: tuple[SourceLine, ...]  # the user's frames, the innermost first
    is_check: bool


def _role_of(frame: FrameType) -> _Role:
    module = module_of(frame)
    for role, names in _ROLES:
        if any(f"{module}.".startswith(f"{name}.") for name in names):
            return role
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    is_generated = not module or frame.f_code.co_filename.startswith(("<frozen", "<eval_with_key"))
    if is_standard or is_generated:
        return _Role.LIBRARY
    return _Role.USER


def callers() -> Callers | None:
    """None for a launch that is not the program's: a compiler's, or pytest's as it prints a tensor."""
    stack: list[SourceLine] = []
    is_check = False
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        role = _roles.get(code.co_filename) or _roles.setdefault(code.co_filename, _role_of(frame))
        if role is _Role.LIBRARY:
            pass
        elif role is _Role.USER:
            stack.append(SourceLine(code.co_filename, frame.f_lineno or 0, code.co_name))
        elif role is _Role.CHECK:
            is_check = is_check or not stack
        elif role is _Role.COMPILER or (role is _Role.PYTEST and not (stack or is_check)):
            return None
        else:
            break
        frame = frame.f_back
    del stack[_DEEPEST - 1 : -1]
    return Callers(tuple(stack), is_check)
