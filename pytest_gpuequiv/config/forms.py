"""Checks what users write, with msgspec, and says in their terms what is wrong.

A table of settings is described by a dict from each key to its parser. A parser is a `Form`, or any function that
returns the value or raises ValueError or TypeError. For example, `parse_table({"gpus": 0}, {"gpus": COUNT},
"preflight")` raises "preflight.gpus=0: it must be a whole number, 1 or more".
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from ..suggest import did_you_mean

Parser = Callable[[Any], Any]


class InvalidSetting(ValueError, TypeError):
    """A setting is unknown, or has a value that will not do."""


@dataclass(frozen=True)
class Form:
    """A type that msgspec can convert to, and the words that tell a user what to write."""

    kind: Any
    description: str  # completes "it must be ..."
    from_text: Callable[[str], Any] | None = None  # reads the value if it is written as text

    def __call__(self, value: Any) -> Any:
        if hasattr(value, "tolist"):  # NumPy's scalars and arrays
            value = value.tolist()
        try:
            if self.from_text and isinstance(value, str):
                value = self.from_text(value)
            return msgspec.convert(value, self.kind)
        except msgspec.ValidationError:
            raise InvalidSetting(f"it must be {self.description}") from None
        except ValueError as error:
            raise InvalidSetting(f"it must be {self.description} ({error})") from None


def matching(pattern: str) -> Any:
    """The type of text that matches a regular expression from start to end."""
    return Annotated[str, msgspec.Meta(pattern=rf"\A(?:{pattern})\Z")]


def one_of(*choices: str) -> Form:
    return Form(matching("|".join(choices)), f"one of {', '.join(choices)}")


Count = Annotated[int, msgspec.Meta(ge=1)]

COUNT = Form(Count, "a whole number, 1 or more")
SECONDS = Form(Annotated[float, msgspec.Meta(gt=0)], "a number of seconds above 0", from_text=float)
SWITCH = Form(bool, "true or false")
TEXT = Form(str, "a string")
TABLE = Form(dict[str, Any], "a table")


def parse_value(name: str, value: Any, parser: Parser) -> Any:
    """What `parser` makes of the value. An error starts with `name=value`."""
    try:
        return parser(value)
    except (ValueError, TypeError) as error:
        problem = str(error).split(f"={value!r}: ", 1)[-1]  # some parsers quote the value themselves
        raise InvalidSetting(f"{name}={value!r}: {problem}") from None


def parse_table(table: Any, parsers: Mapping[str, Parser], place: str = "") -> dict[str, Any]:
    """The parsed value of each key that is set to anything but None. `place` names the table, as in "slurm"."""
    parsed = {}
    for key, value in parse_value(place or "gpuequiv", table, TABLE).items():
        if key not in parsers:
            raise InvalidSetting(
                f"{place or 'gpuequiv'} has no setting {key!r}{did_you_mean(key, parsers)}: "
                f"choose from {', '.join(parsers)}"
            )
        if value is not None:
            parsed[key] = parse_value(f"{place}.{key}" if place else key, value, parsers[key])
    return parsed
