"""The flags that `gpuequiv compare` and `gpuequiv run` turn into options that concern tables."""

import argparse
import re
from contextlib import suppress
from typing import Any

# Flag, placeholder and help. Each may be repeated.
_LIST_FLAGS = (
    ("--key", "COLUMN", "pair rows by these columns, in any order"),
    ("--exact", "COLUMN", "require these columns, datasets or JSON leaves to be equal"),
    ("--ignore", "NAME", "ignore these columns, or the datasets, JSON leaves and outputs that match a glob"),
    ("--group-by", "COLUMN", "judge the aggregates for each value of these columns"),
    ("--rtol", "[COLUMN=]X", "set the relative tolerance of all floats, or of one column or dataset"),
    ("--atol", "[COLUMN=]X", "set the absolute tolerance of all floats, or of one column or dataset"),
    ("--where", "TEST", "judge only these rows: active=2, mode=car,bus or 'time>0'"),
    (
        "--aggregate",
        "COLUMN:STATISTIC[=LIMIT]",
        "judge statistics, not pairs: time:mean=1e-3,p95=1e-2, or time:mean for limits from reruns. "
        "* stands for every array, and every column of a text",
    ),
)
TABLE_FLAGS = (
    *("key", "exact", "ignore", "group_by", "rtol", "atol", "where", "aggregate", "false_alarm", "schema"),
    *("separator", "decimal", "encoding", "skip", "header", "text"),
)
_CONDITION = re.compile(r"(.+?)\s*(==|!=|<=|>=|=|<|>)\s*(.*)", re.DOTALL)


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "tables", "Repeat a flag, or separate its columns with commas."
    ).add_argument
    for flag, placeholder, summary in _LIST_FLAGS:
        add(flag, action="append", metavar=placeholder, help=summary)
    add(
        "--false-alarm",
        type=float,
        metavar="P",
        help="set the chance of a false alarm, for limits from reruns (default: 0.001)",
    )
    schemas = "'names' lets columns change order and width, and 'common' also lets them come and go"
    add("--schema", choices=("same", "names", "common"), help=schemas)

    add = parser.add_argument_group(
        "reading tables", "You need these only where a file is ambiguous."
    ).add_argument
    add("--separator", metavar="CHAR", help="split fields at this character, or at 'tab' or 'whitespace'")
    add("--decimal", metavar="MARK", help="take '.' or ',' as the decimal mark")
    add("--encoding", metavar="NAME", help="read text in this encoding, such as cp1252")
    add("--skip", type=int, metavar="N", help="skip this many lines at the top")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="say whether the first row has the columns' names",
    )
    add("--text", action="append", metavar="COLUMN", help="keep these columns as text")


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the named flags that were given, with their values."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def table_options(args: argparse.Namespace) -> dict[str, Any]:
    """Only the options that were given, as plain data. Raises ValueError for one that cannot be read."""
    options = given(args, "false_alarm", "schema")
    for name, values in given(args, "key", "exact", "ignore", "group_by").items():
        options[name] = _names(values)
    for name, values in given(args, "rtol", "atol").items():
        options[name] = _tolerance(f"--{name}", values)
    if args.where:
        options["where"] = _where(args.where)
    if args.aggregate:
        options["aggregates"] = _aggregates(args.aggregate)
    read = given(args, "separator", "decimal", "encoding", "skip", "header")
    if args.text:
        read["text"] = _names(args.text)
    if read:
        options["read"] = read
    return options


def _items(text: str) -> list[str]:
    """Split at commas. A backslash keeps one that is part of a name."""
    return [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", text)]


def _names(values: list[str]) -> list[str]:
    return [name for value in values for name in _items(value)]


def _number(flag: str, whole: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{flag} {whole!r}: {text!r} is not a number, such as 1e-3") from None


def _tolerance(flag: str, values: list[str]) -> float | dict[str, float]:
    limits = {}
    for item in _names(values):
        column, _, text = item.rpartition("=")
        limits[column.strip()] = _number(flag, item, text)
    if "" in limits and len(limits) > 1:
        raise ValueError(f"{flag} {values!r}: give one number for every float column, or COLUMN=X for each")
    return limits.get("", limits)


def _value(text: str) -> Any:
    """A number if it prints back the same; other text is converted once the column's type is known."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(text)) == text and text[-1].isdigit():
                return kind(text)
    return text or None


def _where(tests: list[str]) -> dict[str, Any]:
    where: dict[str, Any] = {}
    for test in tests:
        match = _CONDITION.fullmatch(test.strip())
        if not match:
            raise ValueError(f"--where {test!r}: give a column, one of = != < <= > >=, and a value: active=2")
        operator = {"=": "=="}.get(match[2], match[2])
        where.setdefault(match[1], {}).setdefault(operator, []).extend(map(_value, _items(match[3])))
    for column, found in where.items():
        found.update({operator: values[0] for operator, values in found.items() if len(values) == 1})
        if list(found) == ["=="]:
            where[column] = found["=="]
    return where


def _aggregates(requests: list[str]) -> dict[str, Any]:
    aggregates: dict[str, dict[str, float | None]] = {}
    for request in requests:
        column, _, statistics = request.rpartition(":")
        if not column or not statistics:
            raise ValueError(
                f"--aggregate {request!r}: give a column and statistics, as in time:mean=1e-3,p95=1e-2"
            )
        for item in _items(statistics):
            name, equals, text = item.partition("=")
            limit = _number("--aggregate", request, text) if equals else None
            aggregates.setdefault(column.strip(), {})[name.strip()] = limit
    without_limits = {
        name: list(limits) for name, limits in aggregates.items() if set(limits.values()) == {None}
    }
    return {**aggregates, **without_limits}
