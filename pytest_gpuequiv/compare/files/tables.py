"""Hands a table the options that concern it, for `assert_tables_close` to apply."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...formats.decoding import blank_lines, is_blank_file, same_bytes
from ...formats.tables import read_table
from ...formats.tables.sources import load
from ...formats.xml_records import WITHIN
from ..defaults import LIMIT_NAMES
from ..result import Comparison, Draft, at_path
from ..tables.assert_tables import compare_by_plan
from ..tables.plan import TablePlan, read_options
from ..wording import NOTHING
from .options import OutputOptions
from .parts import CHECK, gather


def read_table_file(source: Any, options: OutputOptions) -> pa.Table:
    """As `read` says, and without the lines that are ignored."""
    edit = (lambda text: blank_lines(text, options.line_patterns())) if options.has("ignore_lines") else None
    return load(source, read_options(options.peek("read")), edit)


def compare_table_files(
    actual: Path, expected: Any, reruns: Sequence[Path], options: OutputOptions
) -> Comparison:
    if all(isinstance(side, Path) and is_blank_file(side) for side in (actual, expected)):
        options.take_all(only_own=True)
        return Draft(CHECK, "table").fail(f"{NOTHING}: both files are empty.")
    ours = theirs = read_table_file(actual, options)
    if not (isinstance(expected, Path) and same_bytes(actual, expected)):
        theirs = read_table_file(expected, options)
    sources: Sequence[Any] = reruns  # the check reads them one at a time
    if options.has("ignore_lines"):
        sources = [read_table_file(rerun, options) for rerun in reruns]
    plan = TablePlan(_table_options(ours, theirs, sources, options) | options.take("read"))
    return compare_by_plan(ours, theirs, plan)


def compare_tables(sides: Sequence[Any], options: OutputOptions, *, of_records: bool = False) -> Comparison:
    """`sides` are actual, expected and its reruns. Statistics of one field `of_records` excuse no other."""
    actual, expected = map(read_table, sides[:2])
    plan = TablePlan(_table_options(actual, expected, sides[2:], options), excuses_nothing=of_records)
    return compare_by_plan(actual, expected, plan)


def compare_xml(documents: Sequence[dict[str, pa.Table]], options: OutputOptions) -> Comparison:
    """`documents` are actual, expected and its reruns. Records pair by their key within the element that holds them."""
    parts = []
    for tags in documents[1] | documents[0]:
        tables = [document[tags] for document in documents if tags in document]
        if tags not in documents[0] or tags not in documents[1]:
            part = Draft(CHECK).fail(f"only {'actual' if tags in documents[0] else 'expected'} has it.")
        else:
            plan = TablePlan(_table_options(tables[0], tables[1], tables[2:], options))
            part = compare_by_plan(tables[0], tables[1], plan.but(key=(*plan.key, WITHIN)))
        parts.append(at_path(part, tags))
    return gather(parts)


def _table_options(
    actual: pa.Table, expected: pa.Table, reruns: Sequence[Any], options: OutputOptions
) -> dict[str, Any]:
    """An option that names columns applies to those of them that this table has."""
    columns = dict.fromkeys([*expected.column_names, *actual.column_names])
    chosen = options.take("schema", "false_alarm", *({*LIMIT_NAMES} - {"rtol", "atol"}))
    if reruns and options.take("noise"):
        chosen["noise"] = list(reruns)
    for name in ("key", "exact", "ignore"):
        chosen[name] = list(options.take_for_columns(name, columns))
    for name in ("where", "aggregates", "rtol", "atol"):
        chosen[name] = options.take_for_columns(name, columns) or None
    if chosen["aggregates"] or reruns:
        chosen["group_by"] = list(options.take_for_columns("group_by", columns))

    for name, limit in options.take("rtol", "atol").items():
        if chosen[name]:  # the check takes one number or a mapping, and not both
            taken = {*chosen["key"], *chosen["exact"], *chosen["ignore"], *(chosen["aggregates"] or ())}
            floats = [field.name for field in expected.schema if pa.types.is_floating(field.type)]
            limit = {column: limit for column in floats if column not in taken} | chosen[name]
        chosen[name] = limit
    return chosen
