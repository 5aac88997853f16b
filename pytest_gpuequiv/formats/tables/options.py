"""The options of `read_table`, validated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...suggest import nearest

WHITESPACE = " "  # the separator that stands for any run of spaces and tabs
_SPELLED = {"whitespace": WHITESPACE, "tab": "\t", "\\t": "\t"}


@dataclass
class ReadOptions:
    """The keywords of one call of `read_table`, which documents them. Making one validates them."""

    columns: tuple[str, ...] | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    names: tuple[str, ...] | None = None
    skip: int = 0
    text: tuple[str, ...] = ()

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """From keywords as users write them, where one name may stand for a list."""
        for option in ("columns", "names"):
            if given.get(option) is not None:
                given[option] = column_names(option, given[option])
        given["text"] = column_names("text", given.get("text", ()))
        return cls(**given)

    def __post_init__(self) -> None:
        if self.separator is not None:
            given = self.separator
            self.separator = mark = _SPELLED.get(str(given), str(given))
            if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
                raise ValueError(f'separator={given!r}: give one punctuation mark, "tab" or "whitespace"')
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal={self.decimal!r}: give "." or ","')
        if self.header is not None and not isinstance(self.header, bool):
            raise TypeError(f"header={self.header!r}: give True or False; skip= passes over lines above it")
        if isinstance(self.skip, bool) or not isinstance(self.skip, int) or self.skip < 0:
            raise ValueError(f"skip={self.skip!r}: give a number of lines, 0 or more")
        if self.columns == ():
            raise ValueError("columns=[]: name at least one column")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError):
            raise ValueError(f'encoding={self.encoding!r}: give a text encoding, such as "cp1252"') from None


def column_names(option: str, value: Any) -> tuple[str, ...]:
    """None, one name or several, as a tuple."""
    names: tuple[Any, ...] = () if value is None else (value,)
    if isinstance(value, Iterable) and not isinstance(value, str):
        names = tuple(value)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option}={value!r}: give a column's name, or a list of names")
    twice = repeated(names)
    if twice is not None:
        raise ValueError(f"{option}={value!r} names {twice!r} twice")
    return names


def repeated(names: Iterable[str]) -> str | None:
    """The first name that comes a second time."""
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def require_columns(option: str, wanted: Iterable[str], present: Sequence[str]) -> None:
    known = set(present)
    for name in wanted:
        if name not in known:
            problem = f"{option}= names the column {name!r}, which does not exist."
            guess = nearest(name, present)
            if guess:
                problem += f" Did you mean {guess!r}?"
            raise ValueError(f"{problem} The columns are {listed(present, 30)}")


def listed(names: Sequence[str], most: int = 8) -> str:
    """Quoted names for a message."""
    text = ", ".join(f"{name!r:.80}" for name in names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text
