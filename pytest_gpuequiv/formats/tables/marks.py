"""What a reader knows of a text file beyond its values. It travels in the table's metadata."""

from collections.abc import Iterable

import pyarrow as pa

from ..digits import Padding

UNORDERED = b"gpuequiv.unordered"  # marks a table whose columns are the keys of objects
_PRINTED = b"gpuequiv.printed"
_OPEN_ENDED = b"gpuequiv.open_ended"


def printed_field(name: str, kind: pa.DataType, spellings: Iterable[str] = ()) -> pa.Field:
    """Return a field that says that its column came from text, and what padding its first cells show."""
    padding = Padding.shown_by(spellings if pa.types.is_floating(kind) else ())
    return pa.field(name, kind, metadata={_PRINTED: f"{padding.decimals} {padding.digits}"})


def field_padding(field: pa.Field) -> Padding | None:
    """Return None for a column that did not come from text."""
    mark = (field.metadata or {}).get(_PRINTED)
    if mark is None:
        return None
    return Padding(*map(int, mark.split()))


def mark_open_ended(table: pa.Table) -> pa.Table:
    return table.replace_schema_metadata({_OPEN_ENDED: b""})


def is_open_ended(table: pa.Table) -> bool:
    """Whether the file's last line had no line end, so that its last value may have been cut."""
    return _OPEN_ENDED in (table.schema.metadata or {})
