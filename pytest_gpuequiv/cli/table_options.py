"""The flags that `gpuequiv compare` and `gpuequiv run` turn into options of `assert_tables_close`."""

import argparse
import re
from typing import Any

_NAME_LISTS = {
    "key": "pair rows by these columns, in any order",
    "exact": "columns that must be equal",
    "ignore": "columns whose values do not count",
    "group-by": "judge the aggregates for each value of these columns",
}
_CONDITION = re.compile(r"(.+?)\s*(==|!=|<=|>=|=|<|>)\s*(.*)", re.DOTALL)
_READ_FLAGS = ("separator", "decimal", "encoding", "skip", "header")


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tables", "Repeat a flag, or separate its columns with commas.")
    for name, summary in _NAME_LISTS.items():
        group.add_argument(f"--{name}", action="append", metavar="COLUMN", help=summary)
    for name, kind in (("rtol", "relative"), ("atol", "absolute")):
        group.add_argument(
            f"--{name}",
            action="append",
            metavar="[COLUMN=]X",
            help=f"{kind} tolerance of floats, or of one column",
        )
    group.add_argument(
        "--where",
        action="append",
        metavar="TEST",
        help="judge only these rows: active=2, mode=car,bus or 'time>0'",
    )
    group.add_argument(
        "--aggregate",
        action="append",
        metavar="COLUMN:STATISTIC[=LIMIT]",
        help="judge statistics, not pairs: time:mean=1e-3,p95=1e-2, or time:mean for limits from reruns",
    )
    group.add_argument(
        "--false-alarm", type=float, metavar="P", help="of limits from reruns (default: 0.001)"
    )
    group.add_argument(
        "--schema",
        choices=("same", "names", "common"),
        help="names: columns may change order and width; common: they may also come and go",
    )
    reading = parser.add_argument_group("reading tables", "Needed only where a file is ambiguous.")
    reading.add_argument("--separator", metavar="CHAR", help="one character, 'tab' or 'whitespace'")
    reading.add_argument("--decimal", metavar="MARK", help="'.' or ','")
    reading.add_argument("--encoding", metavar="NAME", help="such as cp1252")
    reading.add_argument("--skip", type=int, metavar="N", help="lines to pass over at the top")
    reading.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row is names"
    )
    reading.add_argument("--text", action="append", metavar="COLUMN", help="columns to keep as text")


def table_options(args: argparse.Namespace) -> dict[str, Any]:
    """Only the options that were given, as plain data. Raises ValueError for one that cannot be read."""
    read = {name: getattr(args, name) for name in _READ_FLAGS} | {"text": _names(args.text)}
    options = {name.replace("-", "_"): _names(getattr(args, name.replace("-", "_"))) for name in _NAME_LISTS}
    return _given(
        {
            **options,
            "rtol": _tolerance("--rtol", args.rtol),
            "atol": _tolerance("--atol", args.atol),
            "where": _where(args.where or ()) or None,
            "aggregates": _aggregates(args.aggregate or ()) or None,
            "false_alarm": args.false_alarm,
            "schema": args.schema,
            "read": _given(read) or None,
        }
    )


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _items(text: str) -> list[str]:
    """Split at commas. A backslash keeps one that is part of a name."""
    return [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", text)]


def _names(values: list[str] | None) -> list[str] | None:
    return values and [name for value in values for name in _items(value)]


def _number(flag: str, whole: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{flag} {whole!r}: {text!r} is not a number, such as 1e-3") from None


def _tolerance(flag: str, values: list[str] | None) -> float | dict[str, float] | None:
    limits = {}
    for item in _names(values) or ():
        column, _, text = item.rpartition("=")
        limits[column.strip()] = _number(flag, item, text)
    if "" in limits and len(limits) > 1:
        raise ValueError(f"{flag} {values!r}: give one number for every float column, or COLUMN=X for each")
    return limits.get("", limits or None)


def _value(text: str) -> Any:
    """A number if it prints back the same; other text is converted once the column's type is known."""
    for kind in (int, float):
        try:
            if str(number := kind(text)) == text and text[-1].isdigit():
                return number
        except ValueError:
            continue
    return text or None


def _where(tests: Any) -> dict[str, Any]:
    where: dict[str, dict[str, list[Any]]] = {}
    for test in tests:
        if not (match := _CONDITION.fullmatch(test.strip())):
            raise ValueError(f"--where {test!r}: give a column, one of = != < <= > >=, and a value: active=2")
        operator = "==" if match[2] == "=" else match[2]
        where.setdefault(match[1], {}).setdefault(operator, []).extend(map(_value, _items(match[3])))
    tidy = {
        column: {operator: values[0] if len(values) == 1 else values for operator, values in found.items()}
        for column, found in where.items()
    }
    return {column: found["=="] if list(found) == ["=="] else found for column, found in tidy.items()}


def _aggregates(requests: Any) -> dict[str, Any]:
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
    return {
        column: list(limits) if set(limits.values()) == {None} else limits
        for column, limits in aggregates.items()
    }
