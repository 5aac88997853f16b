"""Checks that two tables have the same columns, and brings those that they share to comparable types."""

import contextlib

import pyarrow as pa

from ...formats.tables.buffers import numpy_type
from ...formats.tables.marks import UNORDERED, field_padding
from ...formats.tables.options import listed
from ..quantities.judge import LISTED
from ..result import Draft

_TEXT = pa.string(), pa.large_string(), pa.string_view()


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def is_text(kind: pa.DataType) -> bool:
    return kind in _TEXT


def align_schemas(
    actual: pa.Table, expected: pa.Table, schema: str, draft: Draft
) -> tuple[pa.Table, pa.Table]:
    """Both tables with only the columns that can be compared, in expected's order."""
    if actual.schema == expected.schema and all(map(is_number, expected.schema.types)):
        return actual, expected
    is_unordered = any(UNORDERED in (table.schema.metadata or {}) for table in (actual, expected))
    order = sorted if is_unordered else list
    _judge_names(order(actual.column_names), order(expected.column_names), schema, draft)
    shared = set(actual.column_names)
    ours, theirs, changes = {}, {}, []
    for name in filter(shared.__contains__, expected.column_names):
        fields, pair = (actual.field(name), expected.field(name)), comparable(actual, expected, name)
        # In text, 64 may be an integer or a float, so only typed sources can disagree on a number's type.
        typed = all(field_padding(field) is None and is_number(field.type) for field in fields)
        resized = schema == "same" and typed and fields[0].type != fields[1].type
        if pair is None or resized:
            changes.append(f"{name!r} is {_kind(fields[0])} in actual and {_kind(fields[1])} in expected.")
        if pair is not None:
            ours[name], theirs[name] = pair
    draft.count("columns of another type", len(changes))
    draft.findings += changes[:LISTED]
    return with_columns(actual, ours), with_columns(expected, theirs)


def with_columns(table: pa.Table, columns: dict[str, pa.ChunkedArray]) -> pa.Table:
    """These columns, with what `table` knows of their printing."""
    fields = [table.field(name).with_type(columns[name].type).with_nullable(True) for name in columns]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


def _judge_names(ours: list[str], theirs: list[str], schema: str, draft: Draft) -> None:
    shared = set(ours) & set(theirs)
    missing, extra = ([name for name in names if name not in shared] for names in (theirs, ours))
    sentences = []
    for side, names in (("expected", missing), ("actual", extra)):
        if names:
            sentences.append(
                f"only {side} has the {'columns' if len(names) > 1 else 'column'} {listed(names)}."
            )
    if schema == "common":
        draft.notes += sentences
    elif sentences:
        draft.count("missing columns", len(missing))
        draft.count("extra columns", len(extra))
        draft.findings += sentences
    elif schema == "same" and ours != theirs:
        place = next(place for place, name in enumerate(ours) if name != theirs[place])
        draft.findings.append(
            f"the columns are in another order: column {place + 1} is {ours[place]!r} in actual and "
            f"{theirs[place]!r} in expected."
        )


def comparable(actual: pa.Table, expected: pa.Table, name: str) -> tuple[pa.ChunkedArray, ...] | None:
    """The two columns as numbers, or in one type; None if they hold different kinds of thing."""
    ours, theirs = _plain(actual[name]), _plain(expected[name])
    kinds = ours.type, theirs.type
    if kinds[0] == kinds[1] or all(map(is_number, kinds)) or all(map(pa.types.is_nested, kinds)):
        return ours, theirs
    ours = _cast_if_sound(ours, actual.field(name), theirs.type)
    theirs = _cast_if_sound(theirs, expected.field(name), ours.type)
    if ours.type != theirs.type:
        return None
    return ours, theirs


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the encodings that do not change a value."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        parts = [_plain(pa.chunked_array([part.dictionary])).take(part.indices) for part in column.chunks]
        empty = _plain(pa.chunked_array([], kind.value_type))
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks], empty.type)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(pa.chunked_array([part.storage for part in column.chunks], kind.storage_type))
    if kind == pa.binary_view():
        return column.cast(pa.large_binary())
    if is_text(kind):
        return column.cast(pa.large_string())
    return column


def _cast_if_sound(column: pa.ChunkedArray, field: pa.Field, kind: pa.DataType) -> pa.ChunkedArray:
    """A text file has no types of its own, so its column may take the other side's: a date, say."""
    from_text = field_padding(field) is not None
    if column.null_count == len(column) and (column.type == pa.null() or from_text):
        return pa.chunked_array([pa.nulls(len(column), kind)])
    related = column.type.id == kind.id  # times in another unit
    parsable = pa.types.is_decimal(kind) or (is_text(column.type) and not (is_number(kind) or is_text(kind)))
    if related or (from_text and parsable):
        with contextlib.suppress(pa.ArrowException):
            return column.cast(kind)
    return column


def _kind(field: pa.Field) -> str:
    if is_text(field.type):
        return "text"
    if not is_number(field.type):
        return str(field.type)
    if field_padding(field) is None:
        return numpy_type(field.type).name
    return "numeric"
