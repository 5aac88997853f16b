"""A request to check a call's outputs. It is data, so that it can be applied now or stored in a recording."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ..compare.registry import bound_options, check_named, known_check, name_of
from ..recording.store import Store
from ..recording.values import Unrecordable, encode

Method = Literal["assert_equivalent", "assert_each", "assert_repeatable", "wrap"]


@dataclass(frozen=True)
class CheckRequest:
    """One call of an assertion of `Runs`, with its arguments as the test gave them."""

    method: Method
    check: Any  # a function; or a mapping from the names of outputs to functions, or to None
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # with `expected`, `within` and `noise`


# The check of a wrapped test: its own asserts have judged each run, and this holds them across targets.
WRAP = CheckRequest("wrap", None)


class UnknownCheck(LookupError):
    """A recording names a check that is not registered in this process."""


def stored(request: CheckRequest, store: Store) -> dict[str, Any]:
    """As a recording holds it. Of one that cannot be stored, `custom` says which part."""
    if request is WRAP:
        return {"method": request.method}
    try:
        return {
            "method": request.method,
            "check": _stored_check(request.check, store),
            "args": encode(list(request.args), store),
            "options": encode(request.options, store),
        }
    except Unrecordable as error:
        return {"method": request.method, "custom": str(error)}


def _stored_check(check: Any, store: Store) -> Any:
    if check is None:
        return None
    if isinstance(check, Mapping):
        return {
            "by_name": [[encode(name, store), _stored_check(item, store)] for name, item in check.items()]
        }
    known = known_check(check)
    if known is None or (isinstance(check, functools.partial) and check.args):
        raise Unrecordable(f"the custom check {name_of(check)}")
    return {"name": known.name, "options": encode(bound_options(check), store)}


def restored(data: Mapping[str, Any], decode: Callable[[Any], Any]) -> CheckRequest:
    """The request that `stored` gave `data` for."""
    if data["method"] not in get_args(Method):
        raise KeyError(data["method"])
    if data["method"] == WRAP.method:
        return WRAP
    if "check" not in data:
        return CheckRequest(data["method"], _restored_check({"name": "assert_aggregate_close"}, decode))
    check = _restored_check(data["check"], decode)
    return CheckRequest(data["method"], check, tuple(decode(data["args"])), dict(decode(data["options"])))


def _restored_check(data: Any, decode: Callable[[Any], Any]) -> Any:
    if data is None:
        return None
    if "by_name" in data:
        return {decode(name): _restored_check(item, decode) for name, item in data["by_name"]}
    known = check_named(data["name"])
    if known is None:
        raise UnknownCheck(data["name"])
    options = decode(data.get("options"))
    if options:
        return functools.partial(known.function, **options)
    return known.function
