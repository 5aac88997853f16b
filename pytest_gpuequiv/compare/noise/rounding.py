"""Measures a function's own rounding: it is run again, with its float inputs moved by a last bit.

A valid implementation on another card rounds differently at each step. Moving the inputs sets off differences
of the same size, which the function magnifies in the same way.
"""

import copy
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ...formats.arrays import Array, dtype_of, framework_of, from_numpy, on_gpu, reads_in_parts, to_numpy
from ...formats.tree import MAX_DEPTH, Keys, children, follow, leaves
from ..defaults import validate_options, with_defaults
from ..elements import builtin, float_info, kind_of
from ..nested import converted
from ..precision import are_fills, epsilon_of
from ..sparse import is_sparse
from .prediction import RoundingReruns

RERUNS = 4
# What a value's step is drawn from. Moving one in four is as large, in RMS, as two roundings differ.
# Each rerun draws alike and turns this list on by two places, so every value is moved in just one of them.
_DIRECTIONS = (1, -1, 0, 0, 0, 0, 0, 0)
_AT_ONCE = 1 << 18  # elements, which bounds the memory
_EMPTY_CELL = types.CellType()  # of a variable that has not been given a value yet
_KERNEL_LIBRARIES = {"cupy", "jax", "jaxlib", "numba", "numpy", "torch", "triton"}  # they compile, and cache
_OTHER_LIBRARIES = sys.stdlib_module_names - {"collections"} | {"_pytest", "pytest_gpuequiv", "pandas"}


def rounding_reruns(
    function: Callable[..., Any], /, *args: Any, precision: Any = None, **kwargs: Any
) -> list[Any]:
    """Run `function` as it is, and four times with its float inputs moved by a last bit, for `noise=`.

    This is what `assert_equivalent(noise="rounding")` does on the baseline, for use without the fixture.
    Each run gets its own copy of the arrays and the same random numbers, and the moves are seeded.

    Args:
        function: the trusted implementation. If it is a PyTorch module, or uses one, its parameters move too.
        *args: its arguments. Arrays may be nested in lists, tuples, dicts and objects.
        precision: as for the check: the arithmetic, where it is coarser than the output's type. Inputs then
            move by its step.
        **kwargs: its keyword arguments.

    Returns:
        The outputs, as a list that `assert_aggregate_close` knows. Pass it on unchanged.

    Example:
        >>> from scipy.linalg import inv
        >>> matrix = np.vander(np.linspace(1, 2, 5, dtype="float32") ** 0.5)
        >>> assert_aggregate_close(inv(matrix.T).T, inv(matrix), noise=rounding_reruns(inv, matrix)).verdict
        'close'
    """
    if not callable(function):
        raise TypeError(f"function={function!r:.80}: pass the function itself, then its arguments")

    def run(move: Move) -> Any:
        try:
            with _same_random_numbers():
                return converted(move.call(function, *args, **kwargs), _host_copy)
        except Exception as error:
            if move.coarsest:
                error.add_note("It ran on your inputs, and raised this when they were moved by a last bit.")
            raise

    return gather_reruns(run, seed=0, precision=precision)


@contextmanager
def _same_random_numbers() -> Iterator[None]:
    """Puts the global generators back, or a dropout's other draws would count as rounding."""
    torch = sys.modules.get("torch")
    with ExitStack() as stack:
        stack.callback(np.random.set_state, np.random.get_state())
        if torch:
            devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            stack.enter_context(torch.random.fork_rng(list(devices)))
        yield


def _host_copy(value: Any, _: Keys) -> Any:
    """A copy of an array, which the next run cannot overwrite."""
    if framework_of(value) and not is_sparse(value):
        return to_numpy(value).copy()
    return value


def gather_reruns(run: Callable[["Move"], Any], seed: int, precision: Any) -> RoundingReruns:
    """`run` calls the function under a `Move`, and gives its output.

    An input must not move for an output that is finer than it, so outputs of each precision get their own runs.
    """
    control = run(Move(0, 0.0))
    levels = {keys: _level(leaf, precision) for keys, leaf in leaves(control)}
    runs = {
        level: [run(Move(seed, *level, number)) for number in range(RERUNS)]
        for level in sorted({level for level in levels.values() if level})
    }

    def rerun(number: int) -> Any:
        def pick(value: Any, keys: Keys) -> Any:
            level = levels.get(keys)
            return follow(runs[level][number], keys) if level else value

        return converted(control, pick)

    return RoundingReruns([control, *map(rerun, range(RERUNS))])


def _level(output: Any, precision: Any) -> tuple[float, float] | None:
    """The `coarsest` and `least` of the moves for one output; None if it holds no floats."""
    if isinstance(output, float | complex | np.generic | list):
        output = np.asarray(output)
    if not framework_of(output) or kind_of(dtype_of(output)) not in "fc":
        return None
    dtype = dtype_of(output)
    named = with_defaults(dtype.name, validate_options({"precision": precision}), widened=True).get(
        "precision"
    )
    least = epsilon_of(named) if named else 0.0
    return max(float(float_info(dtype).eps), least), least


class Move:
    """One way to move a call's inputs. It is made for one run, and can be pickled.

    Inputs whose epsilon is over `coarsest` stay as they are. The others move by their own step, or by `least`
    of their size if that is more. With one seed, each `rerun` moves another quarter of the values.
    """

    def __init__(self, seed: int, coarsest: float, least: float = 0.0, rerun: int = 0) -> None:
        self.seed, self.coarsest, self.least, self.rerun = seed, coarsest, least, rerun

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        function, args, kwargs = _Copier(self).copy((function, args, kwargs))
        return function(*args, **kwargs)

    def applied(self, values: Array, random: np.random.Generator) -> Array:
        """A copy of `values`, with some of them one step up or down."""
        moved = values.copy(order="K")
        if kind_of(values.dtype) not in "fc" or float_info(values.dtype).eps > self.coarsest:
            return moved
        flat = np.asarray(moved).ravel(order="K")
        if flat.dtype.kind == "c":
            flat = flat.view(flat.real.dtype)
        info = float_info(flat.dtype)
        if info.bits not in (8, 16, 32, 64) or not info.nmant or not flat.dtype.isnative:
            return moved

        def bits_of(size: float) -> int:
            return int(np.array(size, flat.dtype).view(f"i{flat.itemsize}"))

        # The magnitudes of floats are ordered like their bits, so a step is an addition.
        step = max(round(self.least / float(info.eps)), 1)
        parts = [flat[start : start + _AT_ONCE] for start in range(0, flat.size, _AT_ONCE)]
        least = bits_of(info.tiny)
        ceiling = min(bits_of(_movable_below(parts, float(info.max))), bits_of(info.max) - step)
        steps = np.roll(np.array(_DIRECTIONS, f"i{flat.itemsize}"), 2 * self.rerun) * step
        for part in parts:
            bits = part.view(steps.dtype)
            sizes = bits & np.iinfo(steps.dtype).max
            drawn = steps.take(random.integers(0, len(steps), part.size, np.uint8))
            bits += drawn * ((sizes >= least) & (sizes < ceiling))
        return moved


def _movable_below(parts: list[Array], ceiling: float) -> float:
    """The magnitude from which values stay as they are: that of a fill, or 0 for an array of whole numbers.

    Whole numbers are exact, as positions, labels and masks are.
    """
    cuts, whole = [], True
    for values in parts:
        part = builtin(values)
        whole = whole and not (np.floor(part) < part).any()
        cuts.append(np.abs(part[are_fills(part, values.dtype.name)]).min(initial=ceiling))
    return 0.0 if whole else float(min(cuts))


class _Copier:
    """Copies a call's arrays, moved, and whatever holds them. Everything else is shared with the original."""

    def __init__(self, move: Move) -> None:
        self._move, self._random = move, np.random.default_rng(move.seed)
        self._copies: dict[int, tuple[Any, Any]] = {}  # by id, with the original, which keeps the id in use
        self._home: dict[str, Any] | None = None  # the globals of the user's function
        self._depth = 0

    def copy(self, value: Any) -> Any:
        if id(value) not in self._copies and self._depth < MAX_DEPTH:
            self._copies[id(value)] = value, value  # what a reference back to it gets
            self._depth += 1
            self._copies[id(value)] = value, self._copy(value)
            self._depth -= 1
        return self._copies.get(id(value), (value, value))[1]

    def _copy(self, value: Any) -> Any:
        if framework_of(value):
            return self._array(value)
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return copy.deepcopy(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(
                self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords)
            )
        if isinstance(value, list | tuple):
            return self._sequence(value)
        if isinstance(value, dict):
            return self._holder(value, value, operator.setitem)
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(value, torch.nn.Module):
            # Its buffers are tables and running statistics, which every implementation reads alike.
            buffers = value._buffers
            self._copies[id(buffers)] = buffers, _Copier(Move(0, 0.0)).copy(buffers)
        elif _is_machinery(value):
            return value
        return self._holder(value, _attributes(value), object.__setattr__)

    def _sequence(self, value: Any) -> Any:
        if isinstance(value, list) and children(value) is None:
            return value  # Python's numbers are settings, not data
        items = [self.copy(item) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)

    def _holder(self, value: Any, items: dict[Any, Any], store: Callable[[Any, Any, Any], None]) -> Any:
        changed = self._changed(items)
        if not changed:
            return value
        copied = copy.copy(value)
        for name, item in changed.items():
            store(copied, name, item)
        return copied

    def _changed(self, items: dict[Any, Any]) -> dict[Any, Any]:
        copies = {name: self.copy(item) for name, item in list(items.items())}
        return {name: item for name, item in copies.items() if item is not items[name]}

    def _function(self, function: types.FunctionType) -> Any:
        """With its closure and defaults, and the globals that it names if it is from the user's own module."""
        if self._home is None and not str(function.__module__).startswith("pytest_gpuequiv."):
            self._home = function.__globals__
        names = _names_in(function.__code__) if function.__globals__ is self._home else []
        used = self._changed(
            {name: function.__globals__[name] for name in names if name in function.__globals__}
        )
        closure = dict(enumerate(function.__closure__ or ()))
        cells = self._changed({at: cell.cell_contents for at, cell in closure.items() if cell != _EMPTY_CELL})
        defaults = self.copy(function.__defaults__)
        if not (used or cells) and defaults is function.__defaults__:
            return function
        closure |= {at: types.CellType(value) for at, value in cells.items()}
        scope = function.__globals__ | used if used else function.__globals__
        copied = types.FunctionType(
            function.__code__, scope, function.__name__, defaults, (*closure.values(),)
        )
        copied.__kwdefaults__ = function.__kwdefaults__
        return copied

    def _array(self, value: Any) -> Any:
        framework = framework_of(value)
        if framework == "torch":
            return self._tensor(value)
        if framework is None or framework == "dlpack":
            return value
        moved = self._move.applied(to_numpy(value), self._random)
        if framework == "jax":
            return sys.modules["jax"].device_put(moved, value.sharding)
        return from_numpy(moved, framework, gpu=on_gpu(value))

    def _tensor(self, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        if (
            type(tensor) not in (torch.Tensor, torch.nn.Parameter)
            or tensor.is_meta
            or not reads_in_parts(tensor)
        ):
            return tensor
        moved = from_numpy(self._move.applied(to_numpy(tensor), self._random), "torch").to(tensor.device)
        if isinstance(tensor, torch.nn.Parameter):
            moved = torch.nn.Parameter(moved, tensor.requires_grad)
        elif tensor.is_leaf:
            moved.requires_grad_(tensor.requires_grad)
        else:  # the function may change it in place, which a leaf does not allow
            with torch.enable_grad():
                moved = moved.requires_grad_().clone()
        vars(moved).update(vars(tensor))
        return moved


def _attributes(value: Any) -> dict[str, Any]:
    slots = [each for kind in type(value).__mro__ for each in vars(kind).values()]
    names = [each.__name__ for each in slots if isinstance(each, types.MemberDescriptorType)]
    held = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return held | getattr(value, "__dict__", {})


def _is_machinery(value: Any) -> bool:
    """Objects that hold no inputs, and may lead to everything in the process."""
    if isinstance(value, types.SimpleNamespace):
        return False
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, type) or (callable(value) and library in _KERNEL_LIBRARIES):
        return True
    return library in _OTHER_LIBRARIES


def _names_in(code: types.CodeType) -> list[str]:
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _names_in(constant)
    return names
