"""Hands a table the options that concern it, for `assert_tables_close` to apply."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...formats.decoding import blank_lines, is_blank_file
from ...formats.tables import read_table
from ...formats.tables.options import ReadOptions
from ...formats.tables.sources import load
from ...formats.xml_records import WITHIN
from ..apply import verdict_of
from ..defaults import LIMIT_NAMES
from ..result import Comparison, Draft
from ..tables import assert_tables_close
from ..tables.assert_tables import read_options
from ..wording import NOTHING
from .options import OutputOptions
from .parts import CHECK, gather


def read_table_file(source: Any, options: OutputOptions) -> pa.Table:
    """As `read` says, and without the lines that are ignored."""
    read = read_options(options.peek("read"))
    if not (options.has("ignore_lines") and isinstance(source, os.PathLike)):
        return read_table(source, **read)
    return load(source, ReadOptions.of(**read), lambda text: blank_lines(text, options.line_patterns()))


def compare_table_files(
    actual: Path, expected: Any, reruns: Sequence[Path], options: OutputOptions
) -> Comparison:
    if all(isinstance(side, Path) and is_blank_file(side) for side in (actual, expected)):
        options.take_all(only_own=True)
        return Draft(CHECK, "table").fail(f"{NOTHING}: both files are empty.")
    ours, theirs = read_table_file(actual, options), read_table_file(expected, options)
    sources: Sequence[Any] = reruns  # the check reads them one at a time
    if options.has("ignore_lines"):
        sources = [read_table_file(rerun, options) for rerun in reruns]
    return compare_tables(ours, theirs, sources, options, **options.take("read"))


def compare_tables(
    actual: Any, expected: Any, reruns: Sequence[Any], options: OutputOptions, **chosen: Any
) -> Comparison:
    actual, expected = read_table(actual), read_table(expected)
    chosen |= _table_options(actual, expected, reruns, options)
    return verdict_of(assert_tables_close, actual, expected, **chosen)


def compare_xml(documents: Sequence[dict[str, pa.Table]], options: OutputOptions) -> Comparison:
    """`documents` are actual, expected and its reruns. Records pair by their key within the element that holds them."""
    parts = []
    for tags in documents[1] | documents[0]:
        tables = [document[tags] for document in documents if tags in document]
        if tags not in documents[0] or tags not in documents[1]:
            part = Draft(CHECK).fail(f"only {'actual' if tags in documents[0] else 'expected'} has it.")
        else:
            chosen = _table_options(tables[0], tables[1], tables[2:], options)
            chosen["key"].append(WITHIN)
            part = verdict_of(assert_tables_close, tables[0], tables[1], **chosen)
        parts.append(replace(part, path=tags))
    return gather(parts)


def compare_records(actual: Any, expected: Any, reruns: Sequence[Any], options: OutputOptions) -> Comparison:
    """As tables; but statistics of one field excuse no other, as those of one dataset excuse no other."""
    actual, expected = read_table(actual), read_table(expected)
    chosen = _table_options(actual, expected, reruns, options)
    result = verdict_of(assert_tables_close, actual, expected, **chosen)
    summarised = {*(chosen["aggregates"] or ())} - {*chosen["key"]}
    rest = {*expected.column_names} - summarised - {*chosen["key"], *chosen["ignore"]}
    if not (result.passed and chosen["aggregates"] and rest):
        return result

    for name in ("rtol", "atol"):
        if isinstance(chosen[name], dict):
            chosen[name] = {
                column: chosen[name][column] for column in chosen[name].keys() - summarised
            } or None
    chosen["exact"] = [column for column in chosen["exact"] if column not in summarised]
    chosen |= {"aggregates": None, "group_by": [], "ignore": [*chosen["ignore"], *sorted(summarised)]}
    others = verdict_of(assert_tables_close, actual, expected, **chosen)
    if not others.passed:
        note = "fields that aggregates= does not name are compared too."
        return replace(others, notes=(*_without_left_out(others), note))
    verdict = result.verdict if others.verdict == "identical" else others.verdict
    return replace(result, verdict=verdict, notes=_without_left_out(result) + _without_left_out(others))


def _without_left_out(result: Comparison) -> tuple[str, ...]:
    """Its notes, less the list of columns that were left to the other comparison."""
    return tuple(note for note in result.notes if not note.startswith("not compared:"))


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
