"""Reads JSON Lines with pyarrow, and undoes its guesses: rounded ids, and text taken for times."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from .buffers import values_of
from .cells import EXACT_FLOAT, InexactError, require_exact
from .marks import Printed
from .options import repeated
from .streams import LINE_LIMIT, BadLineError, TextFile

_COMMENT = re.compile(rb"(?m)^[ \t]*(?:#|//)[^\n]*")
_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16}")
_PRINTF = re.compile(rb'"(?:[^"\\]++|\\.)*+"|-?nan|inf')
_SPELLED = {b"nan": b"NaN", b"-nan": b"NaN", b"inf": b"Infinity"}
_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list"}


def without_comments(data: bytes) -> bytes:
    return _COMMENT.sub(b"", data) if b"#" in data or b"//" in data else data


def read_json_lines(file: TextFile) -> pa.Table:
    data = b"".join(map(without_comments, file.blocks(quotes=False)))
    table = _parse(data, None)
    if any(pa.types.is_timestamp(field.type) for field in table.schema):
        times = [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]
        table = _parse(data, pa.schema(times)).select(table.column_names)
    columns = [_exact(data, *named) for named in zip(table.column_names, table.columns, strict=True)]
    fields = [Printed().field(name, c.type) for name, c in zip(table.column_names, columns, strict=True)]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _parse(data: bytes, schema: pa.Schema | None) -> pa.Table:
    try:
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=2 * LINE_LIMIT),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )
    except pa.ArrowException:
        return _parse_slowly(data)


def _parse_slowly(data: bytes) -> pa.Table:
    """Python's parser takes NaN and Infinity, and can name the line at fault."""
    kinds: dict[str, str] = {}
    records = []
    for line, record in _records(data):
        for name, value in record.items():
            kind = _KINDS.get(type(value), "an object")
            if value is not None and kinds.setdefault(name, kind) != kind:
                raise BadLineError(
                    line, f"has {value!r:.80} for {name!r}, which was {kinds[name]} until then"
                )
        records.append(record)
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        try:
            if kinds.get(name) == "a number" and any(
                isinstance(v, int) and abs(v) > EXACT_FLOAT for v in values
            ):
                values = [value if value is None else float(value) for value in values]  # made exact later
            columns[name] = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise ValueError(f"the values of {name!r} have no one type: {error}") from None
    return pa.table(columns)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"it has the key {repeated(name for name, _ in pairs)!r} twice")
    return record


def _records(data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(data.split(b"\n"), start=1):
        if text.strip():
            try:
                record = json.loads(
                    _PRINTF.sub(lambda m: _SPELLED.get(m[0], m[0]), text), object_pairs_hook=_object
                )
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise BadLineError(
                    line, f"is not a whole JSON object ({cause}): {text.decode()!r:.80}"
                ) from None
            if not isinstance(record, dict):
                raise BadLineError(line, f"is not a JSON object: {text.decode()!r:.80}")
            yield line, record


def _exact(data: bytes, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with every digit of its integers, which pyarrow rounds if one is past int64."""
    flat = column.type == pa.float64()
    if flat and not (np.abs(values_of(column)) >= EXACT_FLOAT).any():
        return column
    if "double" not in str(column.type) or not _LONG_INTEGER.search(data):
        return column
    found = [(line, record.get(name)) for line, record in _records(data)]
    integers = [value for _, value in found if isinstance(value, int)]
    if flat and len(integers) == len(found) - column.null_count:
        for kind, low, high in ((pa.int64(), -(2**63), 2**63), (pa.uint64(), 0, 2**64)):
            if low <= min(integers) <= max(integers) < high:
                return pa.chunked_array([pa.array([value for _, value in found], kind)])
        if max(map(abs, integers)) >= 2**64:
            return pa.chunked_array([pa.array([None if value is None else str(value) for _, value in found])])
    for line, value in found:
        try:
            require_exact(list(_integers_in(value)))
        except InexactError as error:
            problem = f"has {error.value} for {name!r}, which no one type holds along with its other values"
            raise BadLineError(line, problem) from None
    return column


def _integers_in(value: Any) -> Iterator[int]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _integers_in(item)
    elif isinstance(value, int):
        yield value
