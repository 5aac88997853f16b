"""Reads an XML document as tables of records, so that elements can be paired by a key."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa

from .decoding import Text
from .errors import PastLimit, UnreadableFile, reading
from .limits import TOO_DEEP, require_columns_fit, require_size
from .tables.cells import BadCell, convert
from .tables.marks import printed_field
from .tree import MAX_DEPTH

WITHIN = "(in)"  # the column that says which element holds a record
_START = re.compile(rb"\s*<[?!A-Za-z]")

Record = dict[str, str]


def xml_tables(paths: Sequence[Path], texts: Sequence[Text], key: Sequence[str]) -> list[dict[str, pa.Table]]:
    """Return a table for each path of tags in each text, such as "tripinfos/tripinfo".

    An element is a row. Its attributes, its text, and children that hold only text are the columns.
    The list is empty unless expected, the second text, is XML in which some element has the key.
    """
    if not (key and _START.match(texts[1])):
        return []
    try:
        expected = _records(paths[1], texts[1], key)
    except UnreadableFile:
        return []
    if not any(name in row for rows in expected.values() for row in rows for name in key):
        return []
    documents = []
    for index, (path, text) in enumerate(zip(paths, texts, strict=True)):
        records = expected if index == 1 else _records(path, text, key)
        with reading(path, ()):
            documents.append({tags: _table(rows, key, len(text)) for tags, rows in records.items()})
    return documents


def _records(path: Path, text: Text, key: Sequence[str]) -> dict[str, list[Record]]:
    tables: dict[str, list[Record]] = defaultdict(list)

    def add(element: ElementTree.Element, tags: list[str], within: str, position: int) -> None:
        if len(tags) > MAX_DEPTH:
            raise PastLimit(TOO_DEEP)
        row, nested = dict(element.attrib), []
        counts = Counter(_tag(child) for child in element)
        for child in element:
            is_field = counts[_tag(child)] == 1 and not (len(child) or child.attrib or _tag(child) in row)
            if is_field:
                row[_tag(child)] = child.text or ""
            else:
                nested.append(child)
        row["(text)"] = "".join([element.text or "", *(child.tail or "" for child in element)])
        identity = ", ".join(f"{name}={row[name].strip()}" for name in key if name in row)
        address = f"{within}/{tags[-1]}[{identity or position}]"
        tables["/".join(tags)].append(row | {WITHIN: within if identity else address})
        seen: Counter[str] = Counter()
        for child in nested:
            add(child, [*tags, _tag(child)], address, seen[_tag(child)])
            seen[_tag(child)] += 1

    with reading(path, (ElementTree.ParseError, ValueError), " cannot be read as XML"):
        # The text is UTF-8 by now, whatever its declaration says; an older encoding is left to the parser.
        source: str | bytes = bytes(text).lstrip()
        with suppress(UnicodeDecodeError):
            source = text.decode().lstrip()
        root = ElementTree.fromstring(source)
        add(root, [_tag(root)], "", 0)
    return tables


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]  # without its namespace


def _table(rows: Sequence[Record], key: Sequence[str], stored: int) -> pa.Table:
    names = sorted({name for row in rows for name in row})
    require_columns_fit(len(names), "different attributes")
    require_size(8 * len(names) * len(rows), stored)
    fields, columns = [], []
    for name in names:
        cells = [row.get(name, "").strip() or None for row in rows]
        if not any(cells) and name != WITHIN:
            continue
        column = pa.chunked_array([pa.array(cells, pa.string())])
        if name not in (*key, WITHIN):
            with suppress(BadCell):  # words among numbers: the column is text
                column = convert(name, column, ".", len(cells))
        fields.append(printed_field(name, column.type, filter(None, cells[:200])))
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))
