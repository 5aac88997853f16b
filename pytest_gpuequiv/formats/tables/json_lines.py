"""Reads JSON Lines with pyarrow, and undoes its guesses: rounded ids, and text taken for times."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json

from .cells import InexactError, may_have_rounded, require_exact
from .marks import Printed
from .streams import LINE_LIMIT, BadLineError, TextFile

_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list"}


def read_json_lines(file: TextFile) -> pa.Table:
    data = b"".join(file.blocks(quotes=False))
    table = _parse(data, None)
    if any(pa.types.is_timestamp(field.type) for field in table.schema):
        times = [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]
        table = _parse(data, pa.schema(times)).select(table.column_names)
    columns = [
        _exact(data, name, column) if column.type == pa.float64() and may_have_rounded(column) else column
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    fields = [Printed().field(name, c.type) for name, c in zip(table.column_names, columns, strict=True)]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _parse(data: bytes, schema: pa.Schema | None) -> pa.Table:
    try:
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=2 * LINE_LIMIT),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )
    except pa.ArrowException as error:
        _name_the_line(data)
        raise ValueError(f"it is not JSON Lines of one shape: {error}") from None


def _records(data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(data.split(b"\n"), start=1):
        if text.strip():
            try:
                record = json.loads(text)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "too large")
                raise BadLineError(
                    line, f"is not a whole JSON object ({cause}): {text.decode()!r:.80}"
                ) from None
            if not isinstance(record, dict):
                raise BadLineError(line, f"is not a JSON object: {text.decode()!r:.80}")
            yield line, record


def _name_the_line(data: bytes) -> None:
    kinds: dict[str, str] = {}
    for line, record in _records(data):
        for name, value in record.items():
            kind = _KINDS.get(type(value), "an object")
            if value is not None and kinds.setdefault(name, kind) != kind:
                raise BadLineError(
                    line, f"has {value!r:.80} for {name!r}, which was {kinds[name]} until then"
                )


def _exact(data: bytes, name: str, floats: pa.ChunkedArray) -> pa.ChunkedArray:
    values = [record.get(name) for _, record in _records(data)]
    integers = [value for value in values if isinstance(value, int)]
    if len(integers) == len(values) - floats.null_count and 0 <= min(integers) <= max(integers) < 2**64:
        return pa.chunked_array([pa.array(values, pa.uint64())])
    try:
        require_exact(integers)
    except InexactError as error:
        line = next(line for line, record in _records(data) if record.get(name) == error.value)
        problem = f"has {error.value} for {name!r}, which no one type holds along with its other values"
        raise BadLineError(line, problem) from None
    return floats
