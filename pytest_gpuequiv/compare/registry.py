"""The checks that are known by name: ours, and those that users register."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

Check = Callable[..., Any]
AnyCheck = TypeVar("AnyCheck", bound=Check)

# Where each of ours is defined. It registers itself when that module is first imported.
_BUILT_IN = {
    "assert_aggregate_close": "close.check",
    "assert_exact": "exact",
    "assert_files_close": "files.assert_files",
    "assert_set_equal": "sets.assert_set",
    "assert_tables_close": "tables.assert_tables",
    "assert_topk_equal": "topk.equal",
    "assert_topk_valid": "topk.valid",
}


@dataclass(frozen=True)
class KnownCheck:
    """A registered check. A recording stores its `name`, so that it can be applied on another machine."""

    name: str
    function: Check
    takes_paths: bool  # whether it opens files itself; if not, it is given what they hold

    @property
    def built_in(self) -> bool:
        return self.name in _BUILT_IN

    @functools.cached_property
    def options(self) -> tuple[str, ...]:
        """The names of its parameters; empty if it takes any name."""
        parameters = inspect.signature(self.function).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return ()
        return tuple(parameter.name for parameter in parameters)


_checks: dict[str, KnownCheck] = {}


def register_check(check: AnyCheck, *, name: str | None = None, takes_paths: bool = False) -> AnyCheck:
    """Make a check of your own known by name, so that recordings can hold it. It works as a decorator too.

    `gpuequiv compare` can then apply it with no test at hand. List its module under `plugins` in the
    config file, so that the command imports it.

    Args:
        check: `check(actual, expected, **options)`, which raises AssertionError or returns False to say no.
        name: what recordings call it. The default is the function's name.
        takes_paths: give it a command's output files as paths. By default it gets what they hold.

    Returns:
        `check`, unchanged.

    Example:
        >>> @register_check
        ... def same_sign(actual, expected):
        ...     assert (np.sign(actual) == np.sign(expected)).all()
    """
    name = name or name_of(check)
    if not callable(check) or not name.isidentifier():
        raise TypeError(f"check={check!r:.80}, name={name!r}: give a function, and name it as one is named")
    earlier = check_named(name)
    if earlier and _home(earlier.function) != _home(check):
        raise ValueError(f"a check called {name!r} is registered already: pass another name=")
    _checks[name] = KnownCheck(name, check, takes_paths)
    return check


def _home(check: Check) -> tuple[Any, Any]:
    """The same for a function whose module was run twice."""
    return getattr(check, "__module__", None), getattr(check, "__qualname__", id(check))


def check_named(name: str) -> KnownCheck | None:
    if name in _BUILT_IN and name not in _checks:
        import_module(f"{__package__}.{_BUILT_IN[name]}")
    return _checks.get(name)


def known_check(check: Any) -> KnownCheck | None:
    """The entry of a check, which may have options bound by `functools.partial`; None if it has none."""
    for entry in _checks.values():
        if entry.function is check:
            return entry
    if isinstance(check, functools.partial):
        return known_check(check.func)
    return None


def bound_options(check: Any) -> dict[str, Any]:
    """The options that `functools.partial` has bound to a check."""
    if isinstance(check, functools.partial):
        return dict(check.keywords)
    return {}


def name_of(function: Any) -> str:
    """What reports call a check, or any other function."""
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))
