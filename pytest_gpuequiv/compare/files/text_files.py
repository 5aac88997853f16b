"""Compares two texts in the way that suits them: as JSON, XML records, a table, blocks of rows, or line by line."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...formats.decoding import Text, blank_lines, read_text
from ...formats.errors import UnreadableFile, reading
from ...formats.json_files import Document, keys_of, lone_text, read_json
from ...formats.text.blocks import TextBlock, split_blocks
from ...formats.tree import Keys, path_of
from ...formats.xml_records import xml_tables
from ..quantities.column import Limits
from ..quantities.documents import number_columns
from ..quantities.judge import judge_columns
from ..quantities.structure import compare_structure
from ..result import Comparison, Draft, at_path
from ..suggestions import with_hint
from ..tables.columns import is_number
from ..tables.keys import RowPairs
from ..wording import NOTHING, counted
from .options import BY_NAME, OutputOptions
from .parts import CHECK, as_unstable, gather
from .raw import compare_unknown
from .tables import compare_table_files, compare_tables, compare_xml, read_table_file
from .text import compare_texts

_ONLY_FOR_TABLES = ("read", "schema", "false_alarm")
_NOT_FOR_TEXT = (*BY_NAME, "where", "group_by")  # where they name a column of a block
_LINE_THAT_IS_NO_COMMENT = re.compile(rb"^[ \t]*[^#\s]", re.MULTILINE)
_ID = re.compile(rb"\sid[\s=]")
_HINTS = {
    "ignore_lines": "if these lines are timings or dates, leave them out: --ignore-lines '{}' (ignore_lines=).",
    "key": "the records are in another order: --key {} (key=) pairs them.",
}


def compare_text_files(paths: Sequence[Path], options: OutputOptions) -> Comparison:
    """`paths` are actual, expected and its reruns. An option is offered only if the files then pass."""
    result = _compare(paths, options)
    hints = [(_HINTS[option].format(value), (option, value)) for option, value in options.suggestions.items()]
    return with_hint(result, hints, lambda change: _compare(paths, options.with_option(*change)))


def _compare(paths: Sequence[Path], options: OutputOptions) -> Comparison:
    documents = None if options.has(*_ONLY_FOR_TABLES) else read_json(paths, options.named_parts())
    if documents:
        options.kind = "JSON"
        return _compare_json(documents, options)
    whole = []
    for path in paths:
        with reading(path, (ValueError,)):
            whole.append(read_text(path, strict=False))
        if not whole[-1].endswith(b"\n"):
            whole[-1] += b"\n"
    if any(b"\0" in text for text in whole[:2]):
        options.kind = "text with binary data in it, which is compared as bytes"
        return compare_unknown(paths[0], paths[1], paths[2:])

    options.kind = "text"
    if not options.has("key") and _ID.search(whole[1], 0, 1 << 16):
        options.suggestions["key"] = "id"
    patterns = options.line_patterns()
    texts = [blank_lines(text, patterns) for text in whole]
    before, after = (
        len(_LINE_THAT_IS_NO_COMMENT.findall(side[0])) if patterns else 0 for side in (whole, texts)
    )
    result = _compare_by_layout(paths, texts, options)
    note = f"ignore_lines left out {before - after:,} of {counted(before, 'line')}."
    return replace(result, notes=(*result.notes, note)) if 2 * after < before and not result.parts else result


def _compare_json(documents: Sequence[Document], options: OutputOptions) -> Comparison:
    """Each column of numbers is judged as an array, and all else must be equal, but for the order of keys."""
    general, patterns, named = options.take_general(), options.line_patterns(), options.named_parts()

    def own_of(name: str) -> Limits:
        return options.take_for_path(name, *BY_NAME) if named else {}

    if patterns or named:
        documents = [_without_ignored(document, own_of, patterns) for document in documents]
    ours, theirs, *reruns = documents
    draft = Draft(CHECK, f"JSON, {counted(ours.size, 'value')}")
    changed = compare_structure(ours, theirs, draft)
    if not changed and theirs.is_blank:
        return draft.fail(f"{NOTHING}: both documents are empty, all null or all ignored.")
    for rerun in reruns if changed else ():
        between = Draft(CHECK, draft.subject)
        if compare_structure(rerun, theirs, between):
            return as_unstable(between.finish())
    same = judge_columns(lambda: number_columns(documents, general, own_of), draft, changed)
    return draft.finish(identical=same)


def _without_ignored(
    document: Document, own_of: Callable[[str], Limits], patterns: Sequence[re.Pattern[str]]
) -> Document:
    """`ignore_lines` sees each leaf as the line that it has in an indented file: `"key": value`."""

    def is_ignored(keys: Keys, text: str) -> bool:
        name = next((key for key in reversed(keys) if isinstance(key, str)), "")
        return any(pattern.search(f'"{name}": {text}') for pattern in patterns)

    kept = Document({}, {})
    for pointer, value in document.lone.items():
        keys = keys_of(pointer)
        if "ignore" not in own_of(path_of(keys)) and not (patterns and is_ignored(keys, lone_text(value))):
            kept.lone[pointer] = value
    for key, leaves in document.columns.items():
        if patterns:
            ignored = [is_ignored(leaves.form, leaves.text(leaf)) for leaf in range(leaves.values.size)]
            leaves = leaves.select(~np.array(ignored))
        if "ignore" not in own_of(leaves.name) and leaves.values.size:
            kept.columns[key] = leaves
    return kept


def _compare_by_layout(paths: Sequence[Path], texts: list[Text], options: OutputOptions) -> Comparison:
    if records := xml_tables(paths, texts, options.named_parts(["key"])):
        options.kind = "XML"
        return compare_xml(records, options)
    names = options.named_parts()
    blocks, rest = split_blocks(texts[1], names)
    # A heading and its rows, with nothing but comments beside them, are a table like any other.
    is_plain = not blocks or (len(blocks) == 1 and len(_LINE_THAT_IS_NO_COMMENT.findall(rest)) <= 1)
    if is_plain and _reads_as_table(paths[1], texts[1], options):
        options.kind = "a table"
        return compare_table_files(paths[0], paths[1], paths[2:], options)
    if blocks:
        split = [split_blocks(text, names) for text in texts]
        in_order, columns = None, {name for block in blocks for name in block.names}
        if not (
            paths[2:] or options.has(*_ONLY_FOR_TABLES) or columns & {*options.named_parts(_NOT_FOR_TEXT)}
        ):
            in_order = _in_order_of(split[0][0], blocks, texts[1], options)
        if in_order is None:
            return _compare_blocks(paths, split, options)
        texts[1] = in_order
    with reading(paths[0], ()):
        return compare_texts(texts, options)


def _in_order_of(
    ours: list[TextBlock], theirs: list[TextBlock], expected: Text, options: OutputOptions
) -> Text | None:
    """`expected`, with each block's rows in actual's order of keys. None if they do not all pair."""
    if [block.names for block in ours] != [block.names for block in theirs]:
        return None
    text = bytearray(expected)
    for own, other in zip(ours, theirs, strict=True):
        key = list(options.take_for_columns("key", other.names))
        try:
            pairs = RowPairs(other.table(key), own.table(key), key)
        except ValueError:
            return None
        if not pairs.complete:
            return None
        if pairs.ours is not None:
            rows = other.reordered(pairs.ours)
            if len(rows) != len(other.rows):  # the reader of tables passed over a line
                return None
            text[other.start : other.start + len(rows)] = rows
    return text


def _reads_as_table(path: Path, text: Text, options: OutputOptions) -> bool:
    """Whether the options ask for a table, and this is one that they suit."""
    names = options.named_parts()
    wanted = [name for name in names if name.encode(errors="replace") in text or name.startswith("column_")]
    if not (wanted or options.has(*_ONLY_FOR_TABLES) or (names and options.is_alone)):
        return False
    try:
        table = read_table_file(path, options)
    except UnreadableFile as error:
        if any(map(options.is_own, _ONLY_FOR_TABLES)):
            raise
        options.problem = f"As a table, {error}"
        return False
    options.parts |= dict.fromkeys(table.column_names)
    if table.column_names[:1] == ["column_1"]:
        options.problem = f"Read as a table, {path.name} has no header"
    if {*names} & {*table.column_names} or any(map(options.is_own, _ONLY_FOR_TABLES)):
        return True
    return options.has(*_ONLY_FOR_TABLES) and any(is_number(field.type) for field in table.schema)


def _compare_blocks(
    paths: Sequence[Path], split: Sequence[tuple[list[TextBlock], Text]], options: OutputOptions
) -> Comparison:
    """The blocks pair in their order, as the frames of a trajectory do. `split` has each text's, and its rest."""
    parts = [compare_texts([rest for _, rest in split], options, "the text around the rows")]
    counts = [len(blocks) for blocks, _ in split]
    if counts[0] != counts[1]:
        finding = f"actual has {counts[0]:,} blocks of rows, and expected {counts[1]:,}."
        parts.append(Comparison(CHECK, "differs", path="blocks", findings=(finding,)))
    for index in range(min(counts[:2])):
        tables = []
        for path, (blocks, _) in zip(paths, split, strict=True):
            for block in blocks[index : index + 1]:
                with reading(path, (ValueError,), f", in the rows under line {block.line:,}"):
                    tables.append(block.table())
        result = compare_tables(tables, options)
        parts.append(at_path(result, f"rows under line {split[0][0][index].line:,}"))
    if not counts[0]:
        options.take_all()  # the difference matters more than an option that it left unused
    return gather(parts)
