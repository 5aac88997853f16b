"""Reads JSON Lines with pyarrow, and undoes its guesses: rounded ids, and text taken for times."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from ..decoding import LINE_LIMIT, BadLineError, Text
from ..errors import PastLimit
from ..limits import TOO_DEEP, expansion_limit, require_columns_fit
from ..tree import MAX_DEPTH
from .buffers import Column, arrow_copy, values_of
from .cells import LARGEST_EXACT_FLOAT, float_would_round
from .marks import UNORDERED, printed_field
from .options import repeated
from .rows import contains

Records = dict[int, dict[str, Any]]  # by line

_COMMENT = rb"[ \t]*(?:#|//)[^\n]*"
_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16}")  # as long as the first that a float rounds
_KEY = re.compile(rb'"([^"\n]*+)"\s*+:')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NOT_BRACKETS = bytes(sorted({*range(256)} - {*b"[]{}"}))
_KEY_BLOCK = 1 << 22
_CELL_BYTES = 8
_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list"}
# Python's parser takes NaN and Infinity, which printf spells otherwise. Strings are matched to be left alone.
_STRING_OR_NOT_FINITE = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?nan|inf')
_NOT_FINITE = {"nan": "NaN", "-nan": "NaN", "inf": "Infinity"}


def is_json_lines(text: Text) -> bool:
    """Whether the text starts with an object. Raises ValueError for one JSON document over several lines."""
    gap = rb"(?:(?m:^)" + _COMMENT + rb"|\s)*+"
    if re.match(gap + rb'\{\s*["}]', text):
        return True
    if re.match(gap + rb'(\[\s*\{\s*"|[\[{]\s*\Z)', text):
        raise ValueError("it is a JSON document: write one object on each line (JSON Lines)")
    return False


def read_json_lines(text: Text) -> pa.Table:
    if contains(text, b"#", b"//"):
        text = re.sub(rb"(?m)^" + _COMMENT, b"", text)
    _require_limits(text)
    records: Records = {}
    try:
        columns = _parse_with_arrow(text)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Python's parser is slower, but it takes NaN and Infinity, and can name the line at fault.
        records = _parse_records(text)
        columns = _columns_of(records)
    for name, column in columns.items():
        if _may_hold_rounded_ids(column) and _LONG_INTEGER.search(text):
            records = records or _parse_records(text)
            columns[name] = _with_every_digit(name, column, records)
    fields = [printed_field(name, column.type) for name, column in columns.items()]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields, {UNORDERED: b""}))


def _require_limits(text: Text) -> None:
    """Every key becomes a column with a cell for every line, so sparse keys cost their square."""
    _require_shallow(text)
    keys: set[bytes] = set()
    start, view = 0, memoryview(text).toreadonly()
    while start < len(text):
        stop = text.find(b"\n", start + _KEY_BLOCK) + 1 or len(text)
        keys.update(_KEY.findall(bytes(view[start:stop])))
        require_columns_fit(len(keys), "different keys")
        start = stop
    rows = text.count(b"\n")
    if _CELL_BYTES * rows * len(keys) > expansion_limit(len(text)):
        raise ValueError(
            f"its {len(keys):,} different keys on {rows:,} lines make a table of more than "
            f"{expansion_limit(len(text)) >> 20:,} MiB, the limit: use the same keys on every line"
        )


def _require_shallow(text: Text) -> None:
    """The parsers recurse, and pyarrow's has no limit."""
    if text.count(b"[") + text.count(b"{") - text.count(b"}\n{") <= MAX_DEPTH:
        return
    brackets = np.frombuffer(_STRING.sub(b"", text).translate(None, _NOT_BRACKETS), np.uint8)
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise PastLimit(TOO_DEEP)


def _parse_with_arrow(text: Text) -> dict[str, Column]:
    source = arrow_copy(text)
    blocks = pyarrow.json.ReadOptions(block_size=2 * LINE_LIMIT)
    table = pyarrow.json.read_json(pa.BufferReader(source), blocks)
    names = table.column_names
    times = [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]
    if times:
        as_text = pyarrow.json.ParseOptions(explicit_schema=pa.schema(times))
        table = pyarrow.json.read_json(pa.BufferReader(source), blocks, as_text)
    return {name: table[name] for name in names}


def _parse_records(text: Text) -> Records:
    records = {}
    for line, row in enumerate(text.decode().split("\n"), start=1):
        if not row.strip():
            continue
        respelled = _STRING_OR_NOT_FINITE.sub(lambda match: _NOT_FINITE.get(match[0], match[0]), row)
        try:
            records[line] = json.loads(respelled, object_pairs_hook=_object, parse_float=_float)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise BadLineError(line, f"is not a whole JSON object ({cause}): {row!r:.80}") from None
        if not isinstance(records[line], dict):
            raise BadLineError(line, f"is not a JSON object: {row!r:.80}")
    return records


def _float(text: str) -> float:
    if math.isinf(float(text)):
        raise ValueError(f"{text} is too large for a float")
    return float(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"it has the key {repeated(name for name, _ in pairs)!r} twice")
    return record


def _columns_of(records: Records) -> dict[str, Column]:
    kinds: dict[str, str] = {}
    for line, record in records.items():
        for name, value in record.items():
            kind = _KINDS.get(type(value), "an object")
            if value is not None and kinds.setdefault(name, kind) != kind:
                problem = f"has {value!r:.80} for {name!r}, which was {kinds[name]} until then"
                raise BadLineError(line, problem)
    columns = {}
    for name in dict.fromkeys(name for record in records.values() for name in record):
        values = [record.get(name) for record in records.values()]
        try:
            if any(isinstance(value, int) and abs(value) > LARGEST_EXACT_FLOAT for value in values):
                # Rounded, as pyarrow's parser does. `_with_every_digit` then finds a type that holds them.
                values = [None if value is None else float(value) for value in values]
            columns[name] = pa.array(values)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"the values of {name!r} have no one type: {error}") from None
    return columns


def _may_hold_rounded_ids(column: Column) -> bool:
    if column.type == pa.float64():
        return bool((np.abs(values_of(column)) >= LARGEST_EXACT_FLOAT).any())
    return "double" in str(column.type)  # inside lists or objects


def _with_every_digit(name: str, column: Column, records: Records) -> Column:
    """A column of floats as integers, or as text if they are too long. Among fractions, none may round."""
    values = [record.get(name) for record in records.values()]
    if all(isinstance(value, int | None) for value in values):
        for kind in (pa.int64(), pa.uint64()):
            with suppress(OverflowError, pa.ArrowInvalid):
                return pa.array(values, kind)
        if any(abs(value or 0) >= 2**64 for value in values):
            return pa.array([None if value is None else str(value) for value in values])
    for line, value in zip(records, values, strict=True):
        for integer in filter(float_would_round, _integers_in(value)):
            problem = f"has {integer} for {name!r}, which no one type holds along with its other values"
            raise BadLineError(line, problem)
    return column


def _integers_in(value: Any) -> Iterator[int]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _integers_in(item)
    elif isinstance(value, int):
        yield value
