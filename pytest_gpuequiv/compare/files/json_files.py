"""Compares JSON documents. Each column of numbers is judged as an array, and all else must be equal."""

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ...formats.json_files import Document
from ..quantities.column import Limits
from ..quantities.documents import compare_structure, number_columns
from ..quantities.judge import judge_columns
from ..result import Comparison, Draft
from ..wording import NOTHING, counted
from .options import BY_NAME, OutputOptions
from .parts import CHECK, as_unstable


def compare_json(documents: Sequence[Document], options: OutputOptions) -> Comparison:
    """`documents` are actual, expected, and its reruns. The order of an object's keys does not count."""
    general, patterns, named = options.take_general(), options.line_patterns(), options.named_parts()
    own_of = cache(lambda name: options.take_for_path(name, *BY_NAME) if named else {})
    if patterns or named:
        documents = [_without_ignored(document, own_of, patterns) for document in documents]
    ours, theirs, *reruns = documents
    size = sum(leaves.values.size for leaves in ours.values())
    draft = Draft(CHECK, f"JSON, {counted(size, 'value')}")
    changed = compare_structure(ours, theirs, draft)
    if not changed and all(leaves.is_blank for leaves in theirs.values()):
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
    kept = {}
    for key, leaves in document.items():
        if patterns:
            name = next((part for part in reversed(leaves.form) if isinstance(part, str)), "")
            lines = (f'"{name}": {leaves.text(leaf)}' for leaf in range(leaves.values.size))
            ignored = [any(each.search(line) for each in patterns) for line in lines]
            leaves = leaves.select(~np.array(ignored))
        if "ignore" not in own_of(leaves.name) and leaves.values.size:
            kept[key] = leaves
    return kept
