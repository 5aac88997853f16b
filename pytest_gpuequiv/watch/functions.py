"""Puts a watched twin in the place of each comparison function, under every name that it was imported by."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ..frameworks.adapters import FRAMEWORKS
from ..frameworks.torch.comparisons import has_torch_function, is_being_traced
from ..patching import after_import
from .arguments import Parameters, compared_by_approx
from .watcher import Watched, watcher

# By the module that holds them. A function that calls one of these is listed so that its caller's line counts.
_FUNCTIONS = {
    "math": ("isclose",),
    "unittest": ("TestCase.assertAlmostEqual",),
    **{module: names for adapter in FRAMEWORKS.values() for module, names in adapter.comparisons.items()},
}
# PyTorch's compiled functions do not tell theirs.
_ALLCLOSE = inspect.signature(lambda input, other, rtol=1e-5, atol=1e-8, equal_nan=False: None)
_NUMPYS_DISPATCH = np.ndarray.__array_function__


class _Twin:
    """Equal to its original, since NumPy's and PyTorch's overrides look functions up in tables."""

    def __init__(self, original: Any, name: str = "", owner: Any = None) -> None:
        """`name` is the "module:function" under which `owner`, a module or a class, will hold the twin."""
        functools.update_wrapper(self, original)
        self._original, self._name, self._owner = original, name, owner
        try:
            signature = inspect.signature(original)
        except ValueError:
            signature = _ALLCLOSE
        module, _, path = name.partition(":")
        self._is_frameworks = module in _FUNCTIONS
        is_basic = self._is_frameworks and path.endswith("isclose")
        self._watched = Watched(original, Parameters(signature).compared, is_basic)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if is_being_traced():  # the compiler must see the plain call
            return self._original(*args, **kwargs)
        function = self._original
        if self._is_frameworks and _has_override((*args, *kwargs.values())):
            function = self._call_as_original
        return watcher.call(self._watched, function, sys._getframe(1), args, kwargs)

    def _call_as_original(self, *args: Any, **kwargs: Any) -> Any:
        """An override is handed the original, and may ask whether it `is np.allclose`. So it is, for this call."""
        __tracebackhide__ = True
        attribute = self._name.replace(":", ".").rpartition(".")[2]
        if vars(self._owner).get(attribute) is not self:
            return self._original(*args, **kwargs)
        setattr(self._owner, attribute, self._original)
        try:
            return self._original(*args, **kwargs)
        finally:
            setattr(self._owner, attribute, self)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None or not hasattr(self._original, "__get__"):
            return self
        return MethodType(self, instance)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (self._name,)


def _has_override(arguments: tuple[Any, ...]) -> bool:
    """Whether NumPy or PyTorch may hand the call to an argument's class, or to a mode."""
    for value in arguments:
        if getattr(type(value), "__array_function__", _NUMPYS_DISPATCH) is not _NUMPYS_DISPATCH:
            return True
    return has_torch_function(arguments)


@functools.cache
def watch_frameworks() -> None:
    """Each as it is imported. None is imported for this."""
    for module, names in _FUNCTIONS.items():
        after_import(module, functools.partial(_watch_in, module, names, was_imported=module in sys.modules))
    after_import("pytest", _watch_approx)


def _watch_in(module: str, names: Sequence[str], *, was_imported: bool) -> None:
    for name in names:
        if hasattr(sys.modules[module], name.partition(".")[0]):
            twin = _replace(f"{module}:{name}")
            if was_imported and "." not in name:
                _replace_imported(twin, functools.partial(_is_same, twin._original), spare=module)
    if module in FRAMEWORKS:
        FRAMEWORKS[module].after_watching()


def _watch_approx() -> None:
    """`pytest.approx` compares in `==`, and has a class for each kind of value."""
    approx = sys.modules["pytest"].approx
    kinds: set[Any] = {type(approx(example)) for example in (1.0, [1.0], {"": 1.0}, np.ones(1))}
    for kind in kinds:
        kind.__eq__ = _watched_equals(kind.__eq__)


def _watched_equals(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    watched = Watched(original, lambda args, _: compared_by_approx(*args), is_basic=True)

    @functools.wraps(original)
    def equals(approx: Any, actual: Any) -> Any:
        __tracebackhide__ = True
        caller = sys._getframe(1)
        while "__unittest" in caller.f_globals and caller.f_back:  # as in `self.assertEqual(x, approx(y))`
            caller = caller.f_back
        return watcher.call(watched, original, caller, (approx, actual), {})

    return equals


def watch_helpers(names: Sequence[str], folder: Path) -> None:
    """The suite's own, as "module:function". Call it once the tests are imported. `folder` may hold the modules."""
    sys.path.append(str(folder))
    try:
        for name in names:
            try:
                twin = _replace(name)
            except (ImportError, AttributeError, TypeError) as error:
                raise ValueError(f"watch: {name} names no function: {error}") from None
            _replace_imported(twin, functools.partial(_is_same, twin._original))
    finally:
        sys.path.pop()


def _replace(name: str) -> _Twin:
    module, _, path = name.partition(":")
    classes, _, last = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{classes}")
    original = getattr(owner, last)
    if isinstance(original, _Twin):
        return original
    twin = _Twin(original, name, owner)
    is_static = isinstance(inspect.getattr_static(owner, last, None), staticmethod | classmethod)
    setattr(owner, last, staticmethod(twin) if is_static else twin)
    return twin


def _is_same(original: Any, value: Any) -> bool:
    """pytest may have imported a helper's file under another name, which made a second function of it."""
    if type(value) is FunctionType and type(original) is FunctionType:
        is_copy = value.__code__.co_filename == original.__code__.co_filename
        return is_copy and value.__qualname__ == original.__qualname__
    return value is original


def _replace_imported(twin: _Twin, matches: Callable[[Any], bool], spare: str = "") -> None:
    """In every module but those of the package that `spare` belongs to."""
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == spare.partition(".")[0]:
            continue
        members = getattr(module, "__dict__", {})
        for name, value in list(members.items()):
            if matches(value):
                members[name] = twin if value is twin._original else _Twin(value)
