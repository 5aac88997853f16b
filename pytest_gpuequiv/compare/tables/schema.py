"""Checks that two tables have the same columns, and brings those they share to comparable types."""

import pyarrow as pa

from ...formats.tables.buffers import numpy_type
from ...formats.tables.marks import Printed
from ...formats.tables.options import listed
from .columns import is_number, is_text, plain
from .plan import Plan
from .remarks import Remarks

_LISTED = 8


def align_schemas(
    actual: pa.Table, expected: pa.Table, plan: Plan, remarks: Remarks
) -> tuple[pa.Table, pa.Table]:
    """Both tables with only the columns that can be compared, in expected's order."""
    _judge_names(actual.column_names, expected.column_names, plan.schema, remarks)
    shared = set(actual.column_names)
    sides: tuple[dict[str, pa.ChunkedArray], ...] = ({}, {})
    changes = []
    for name in (name for name in expected.column_names if name in shared):
        fields = actual.field(name), expected.field(name)
        pair = comparable(actual, expected, name)
        resized = plan.schema == "same" and _resized(*fields)
        if pair is None or resized:
            changes.append(f"{name!r} is {_kind(fields[0])} in actual and {_kind(fields[1])} in expected.")
        if pair is not None:
            sides[0][name], sides[1][name] = pair
            if resized and not remarks.hints:
                remarks.hints.append('schema="names" lets the order and the width of columns change.')
    remarks.count("columns of another type", len(changes))
    remarks.findings += changes[:_LISTED]
    return with_columns(actual, sides[0]), with_columns(expected, sides[1])


def with_columns(table: pa.Table, columns: dict[str, pa.ChunkedArray]) -> pa.Table:
    """These columns, with what `table` knows of their printing."""
    fields = [
        table.field(name).with_type(column.type).with_nullable(True) for name, column in columns.items()
    ]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


def _judge_names(ours: list[str], theirs: list[str], rule: str, remarks: Remarks) -> None:
    shared = set(ours) & set(theirs)
    missing, extra = ([name for name in names if name not in shared] for names in (theirs, ours))
    sentences = [
        f"only {side} has the column{'s' * (len(names) > 1)} {listed(names)}."
        for side, names in (("expected", missing), ("actual", extra))
        if names
    ]
    if rule == "common":
        remarks.notes += sentences
    elif sentences:
        remarks.count("missing columns", len(missing))
        remarks.count("extra columns", len(extra))
        remarks.findings += sentences
        remarks.hints.append('schema="common" compares only the columns that both have.')
    elif rule == "same" and ours != theirs:
        place = next(place for place, name in enumerate(ours) if name != theirs[place])
        remarks.findings.append(
            f"the columns are in another order: column {place + 1} is {ours[place]!r} in actual and "
            f"{theirs[place]!r} in expected."
        )
        remarks.hints.append('schema="names" lets the order and the width of columns change.')


def comparable(
    actual: pa.Table, expected: pa.Table, name: str
) -> tuple[pa.ChunkedArray, pa.ChunkedArray] | None:
    """The two columns as numbers, or in one type; None if they hold different kinds of thing."""
    ours, theirs = plain(actual[name]), plain(expected[name])
    if ours.type == theirs.type or (is_number(ours.type) and is_number(theirs.type)):
        return ours, theirs
    if (cast := _cast(ours, actual.field(name), theirs.type)) is not None:
        return cast, theirs
    if (cast := _cast(theirs, expected.field(name), ours.type)) is not None:
        return ours, cast
    return None


def _cast(column: pa.ChunkedArray, field: pa.Field, kind: pa.DataType) -> pa.ChunkedArray | None:
    """A text file has no types of its own, so its column may take the other side's: a date, say."""
    if column.null_count == len(column) and (column.type == pa.null() or Printed.of(field) is not None):
        return pa.chunked_array([pa.nulls(len(column), kind)])
    related = column.type.id == kind.id  # times in another unit
    from_text = Printed.of(field) is not None and not (is_number(kind) or is_text(kind))
    if related or (from_text and (is_text(column.type) or pa.types.is_decimal(kind))):
        try:
            return column.cast(kind)
        except pa.ArrowException:
            return None
    return None


def _resized(first: pa.Field, second: pa.Field) -> bool:
    """Whether two typed sources disagree on a number's type. In text, 64 may be an integer or a float."""
    typed = all(Printed.of(field) is None and is_number(field.type) for field in (first, second))
    return typed and first.type != second.type


def _kind(field: pa.Field) -> str:
    if is_text(field.type):
        return "text"
    if is_number(field.type):
        return "numeric" if Printed.of(field) is not None else numpy_type(field.type).name
    return str(field.type)
