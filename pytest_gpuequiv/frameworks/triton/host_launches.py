"""With no GPU, runs a launch in Triton's interpreter if it is small enough, and otherwise leaves it out.

The interpreter runs in a forked child, since it patches `triton.language` in ways that break the compiler. The
child leaves what the launch wrote in a cache, under a digest of its code and its inputs. So the other cards, and
later sessions, pay only for the launches in which they differ.
"""

import ctypes
import functools
import hashlib
import marshal
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import triton

from ...cache import publishing
from ...probe.garbage import LARGEST_LAUNCH, garbage
from ...probe.inside import run_number, settings
from .children import run_in_children

_LEAST_SECONDS_A_BLOCK = 2e-4
_TOO_LARGE = "is too large for the interpreter's budget"
_ASSERTED = "device-side assert triggered"
# What a kernel's IR may hold that the interpreter would get wrong without saying so.
_BEYOND_THE_INTERPRETER = {
    r"f8E\dM\d": "uses float8, which the interpreter rounds wrongly",
    r"\btt\.int_to_ptr\b": "makes pointers from integers, which the interpreter cannot follow",
}

_spent: dict[int, float] = {}  # seconds of the budget, by the number of the run


class _Interpreted(NamedTuple):
    """What the interpreter made of one launch."""

    seconds: float  # that it took; or, if it was too large, that it would take at least
    why_not: str  # empty if it ran
    written: dict[int, bytes]  # the storages that changed, by their place among the launch's


def interpret(kernel: Any, name: str, grid: tuple[int, int, int], arguments: Sequence[Any]) -> str:
    """Run a launch. If it is left out, give the reason, and note that the run now has garbage.

    It raises where a GPU would: for a tensor on the host, and for a failed `tl.device_assert`.
    """
    storages = list({each.data_ptr(): each for each in _storages_in(arguments) if each.nbytes()}.values())
    if not garbage.why:
        why_not = _run(kernel, grid, arguments, storages)
        if not why_not:
            return ""
        garbage.add(f"{name} {why_not}")
    if storages:
        from ..torch.host_tensors import clear_poison

        for storage in storages:
            clear_poison(storage)
    return garbage.why


def _run(kernel: Any, grid: tuple[int, int, int], arguments: Sequence[Any], storages: list[Any]) -> str:
    own = settings("no_gpu")
    if not float(own.get("seconds", 0)):
        return own.get("why_off", "was only compiled, since the interpreter is off")
    _require_reachable(kernel, storages)
    seconds = float(own["seconds"]) - _spent.get(run_number(), 0)
    size = sum(storage.nbytes() for storage in storages)
    if size > LARGEST_LAUNCH or math.prod(grid) * _LEAST_SECONDS_A_BLOCK > seconds:
        return _TOO_LARGE
    code = kernel.asm.get("ttir")
    if code is None:
        return "is not in Triton's own language"
    for pattern, why in _BEYOND_THE_INTERPRETER.items():
        if re.search(pattern, code):
            return why

    try:
        from . import interpreter  # here, so that each child need not
    except ImportError as error:  # a command's own Python may lack ml_dtypes
        return f"cannot run in the interpreter ({error})"
    memories = [_memory(storage) for storage in storages]
    path = Path(own["cache"], _digest(code, grid, arguments, storages))
    result = _read(path)
    if result is None or (result.why_not == _TOO_LARGE and result.seconds < seconds):
        task = functools.partial(interpreter.run, kernel, grid, arguments, seconds)
        (ending,) = run_in_children([functools.partial(_in_child, task, memories, path)])
        result = _read(path) or _Interpreted(0, f"crashed the interpreter ({ending.crash or 'an error'})", {})
    if result.why_not.startswith(_ASSERTED):
        raise RuntimeError(f"{kernel.name}: {result.why_not}")
    if result.why_not:
        return result.why_not
    if result.seconds > seconds:
        return _TOO_LARGE
    # A result from the cache is charged too, so that a warm session runs what a cold one did.
    _spent[run_number()] = _spent.get(run_number(), 0) + result.seconds
    for index, data in result.written.items():
        memories[index][:] = data
    return ""


def _require_reachable(kernel: Any, storages: list[Any]) -> None:
    from ..torch.host_tensors import is_reachable

    if not all(map(is_reachable, storages)):
        raise ValueError(f"{kernel.name}: a pointer argument cannot be accessed from Triton (cpu tensor?)")


def _leaves(value: Any) -> Iterator[Any]:
    """A launch's tensors and plain values, from within tuples, tensor descriptors and `triton.reinterpret`."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    elif type(value).__name__ in ("TensorDescriptor", "TensorWrapper"):
        yield from _leaves(list(vars(value).values()))
    else:
        yield value


def _storages_in(arguments: Sequence[Any]) -> Iterator[Any]:
    return (leaf.untyped_storage() for leaf in _leaves(arguments) if hasattr(leaf, "untyped_storage"))


def _memory(storage: Any) -> memoryview:
    return memoryview((ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())).cast("B")


def _digest(code: str, grid: tuple[int, int, int], arguments: Sequence[Any], storages: list[Any]) -> str:
    """Of all that decides what a launch writes. The kernel's IR holds its types and its constants."""
    places = {storage.data_ptr(): index for index, storage in enumerate(storages)}
    facts: list[object] = [_version(), code, grid, [storage.nbytes() for storage in storages]]
    for leaf in _leaves(arguments):
        if hasattr(leaf, "untyped_storage"):
            facts.append((places.get(leaf.untyped_storage().data_ptr()), leaf.storage_offset()))
        elif isinstance(leaf, int | float | str):
            facts.append(leaf)
    digest = hashlib.sha256(ascii(facts).encode())
    for storage in storages:
        digest.update(_memory(storage))
    return digest.hexdigest()


@functools.cache
def _version() -> tuple[str, str]:
    """Triton's, and that of our changes to its interpreter."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("interpreter*.py")))
    return triton.__version__, hashlib.sha256(sources).hexdigest()


def _read(path: Path) -> _Interpreted | None:
    with suppress(OSError, EOFError, ValueError, TypeError):
        result = _Interpreted(*marshal.loads(path.read_bytes()))
        os.utime(path)  # the cache drops what has been unused the longest
        return result
    return None


def _in_child(launch: Callable[[], float], memories: list[memoryview], path: Path) -> None:
    from . import interpreter

    before = [bytes(memory) for memory in memories]
    try:
        taken = launch()
    except interpreter.OverBudget as over:
        result = _Interpreted(over.seconds, _TOO_LARGE, {})
    except interpreter.FailedDeviceAssert as failed:
        result = _Interpreted(0, f"{_ASSERTED}: {failed}", {})
    except Exception as error:
        result = _Interpreted(0, f"cannot run in the interpreter ({interpreter.summary_of(error)})", {})
    else:
        after = enumerate(map(bytes, memories))
        result = _Interpreted(taken, "", {index: data for index, data in after if data != before[index]})
    with publishing(path) as draft:
        draft.write_bytes(marshal.dumps(tuple(result)))
