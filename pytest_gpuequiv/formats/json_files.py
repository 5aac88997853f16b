"""Reads a JSON document by column: all the leaves whose paths differ only in the indices of lists."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .decoding import read_start, read_text, same_bytes
from .digits import Padding
from .errors import PastLimit, reading
from .limits import TOO_DEEP
from .series import FIRST_ROWS, MOST_LABELS, MOST_QUANTITIES, WIDEST_TABLE, quantity_numbers
from .tree import MAX_DEPTH, Keys, path_of

_CONTAINER = re.compile(rb'\s*+(\{\s*+["}]|\[\s*+([\[\]{"]|[-+.\w]++\s*+[,\]]))')
_LONGEST_INTEGER = 2**53  # a longer one would lose digits as a float, so it is kept as text
_PADDING_SAMPLE = 256
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"\s*+(?P<colon>:)?')  # with a colon, it is a key
_text_of = json.JSONEncoder(ensure_ascii=False, default=str).encode


class Leaves(NamedTuple):
    """The numbers, or else the other leaves, whose paths have one form."""

    form: Keys  # with ... for each list's index
    indices: Array  # a row for each leaf, with its index in each list
    values: Array  # floats; or objects, each the JSON text of a leaf
    integers: Array  # which of the numbers were integers
    padding: Padding = Padding()

    def select(self, kept: Array) -> "Leaves":
        return Leaves(self.form, self.indices[kept], self.values[kept], self.integers[kept], self.padding)

    def keys(self, leaf: int) -> Keys:
        indices = iter(self.indices[leaf].tolist())
        return tuple(next(indices) if key is ... else key for key in self.form)

    def text(self, leaf: int) -> str:
        value = self.values[leaf]
        if isinstance(value, str):
            return value
        return json.dumps(int(value) if self.integers[leaf] else value)

    @property
    def name(self) -> str:
        return name_of_form(self.form)

    @property
    def are_numbers(self) -> bool:
        return self.values.dtype.kind != "O"

    def split(self, apart: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Yield a label and the leaves of each quantity. Those that `apart` numbers differently are kept apart.

        A quantity runs along the outermost long list, or else the outermost. So 40 rows of [time, value] are
        two, and so is [times, values] with 40 items in each.
        """
        if len(self.indices) == 1:
            yield (*self.indices[0, 1:].tolist(), int(apart[0])), np.zeros(1, int)
            return
        lengths = self.indices.max(axis=0) + 1
        along = int((lengths > MOST_QUANTITIES).argmax())
        across = [axis for axis, length in enumerate(lengths) if axis != along and length <= WIDEST_TABLE]
        labels = [*(self.indices[:, axis] for axis in across), apart]
        if not across and apart.min() == apart.max():
            yield (int(apart[0]),), np.arange(apart.size, dtype=np.int32)
            return
        order = np.lexsort(labels[::-1]).astype(np.int32)
        changes = np.any([label[order[1:]] != label[order[:-1]] for label in labels], axis=0)
        for rows in np.split(order, np.flatnonzero(changes) + 1):
            yield tuple(int(label[rows[0]]) for label in labels), rows


def name_of_form(form: Keys) -> str:
    """Options know the `y` of every item of `points` as `points.y`."""
    return path_of(tuple(key for key in form if key is not ...))


Lone = float | str  # a number, or else the JSON text of a leaf


class Document(NamedTuple):
    """The leaves inside lists make columns. The others are lone, as in `{"loss": 0.5}`, and each has its own name."""

    columns: dict[tuple[Keys, bool], Leaves]  # by form, and by whether they are numbers
    # By JSON Pointer, such as "/run/loss", which takes less memory than a tuple of keys.
    lone: dict[str, Lone]

    @property
    def size(self) -> int:
        return len(self.lone) + sum(leaves.values.size for leaves in self.columns.values())

    @property
    def is_blank(self) -> bool:
        texts = (leaves.values for leaves in self.columns.values())
        return all(value in ("[]", "{}", "null") for value in chain(self.lone.values(), *texts))


def keys_of(pointer: str) -> tuple[str, ...]:
    keys = pointer.split("/")[1:]
    return tuple([key.replace("~1", "/").replace("~0", "~") for key in keys] if "~" in pointer else keys)


def lone_text(value: Lone) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def padding_shown(numbers: Iterable[Any]) -> Padding:
    """Return the padding that these numbers had in their file."""
    return Padding.shown_by(number.spelling for number in numbers if isinstance(number, _PaddedFloat))


def named_quantities(document: Document) -> dict[tuple[Keys, int], Array]:
    """Number the items of each list by their text, as in `[{"name": "lr", "value": 1e-4}, ...]`.

    The result is keyed by the items' form and their count.
    """
    labels = defaultdict(list)
    for leaves in document.columns.values():
        if not leaves.are_numbers and 1 < len({*leaves.values[:FIRST_ROWS]}) <= MOST_LABELS:
            distinct, indices = np.unique(leaves.values, return_inverse=True)
            labels[leaves.form[:-1], indices.size].append((distinct.tolist(), indices))
    return {items: quantity_numbers(items[1], columns) for items, columns in labels.items()}


class _PaddedFloat(float):
    """A number whose spelling has zeros that its value does not show."""

    __slots__ = ("spelling",)
    spelling: str


def read_json(paths: Sequence[Path], named: Collection[str]) -> list[Document] | None:
    """Return None unless each file is one JSON object or list whose keys are unique."""
    documents: list[Document] = []
    for path in paths:
        if documents and same_bytes(paths[0], path):
            documents.append(documents[0])
            continue
        with reading(path, (ValueError,)):
            start = read_start(path, 256)
            value = _parse(path) if b"{" in start or b"[" in start or start.isspace() else None
            if value is None:
                return None
            documents.append(by_column(value, named))
            del value  # before the next is parsed
    return documents


def _parse(path: Path) -> Any:
    text = read_text(path, strict=False)
    if not _CONTAINER.match(text):
        return None
    decoded = text.decode(errors="surrogateescape")
    del text
    try:
        return _decode(decoded, _float)
    except RecursionError:
        raise PastLimit(TOO_DEEP) from None
    except ValueError:
        return None


def parse_json(content: bytes) -> Any:
    """Return the object or list of a document in ASCII, without its numbers' spellings; None for anything else."""
    try:
        return _decode(content.decode("ascii")) if _CONTAINER.match(content) else None
    except (RecursionError, ValueError):
        return None


def _float(spelling: str) -> float:
    if not (spelling[-1] == "0" or "e" in spelling or "E" in spelling or "0.0000" in spelling):
        return float(spelling)
    number = _PaddedFloat(spelling)
    if math.isinf(number):
        raise ValueError("a number is too large for a float")
    number.spelling = spelling
    return number if any(Padding.shown_by([spelling])) else float(number)


def _decode(text: str, parse_float: Callable[[str], float] = float) -> Any:
    """Raises ValueError for a repeated key. Counting keys takes a third less memory than `object_pairs_hook`."""
    kept = 0

    def count(items: dict[str, Any]) -> dict[str, Any]:
        nonlocal kept
        kept += len(items)
        return items

    value = json.loads(text, object_hook=count, parse_float=parse_float)
    if kept < text.count(":") and kept < sum(bool(match["colon"]) for match in _STRING.finditer(text)):
        raise ValueError("a key is repeated, and one of its values would be lost")
    return value


def by_column(value: Any, named: Collection[str] = ()) -> Document:
    """Split dicts and lists into columns. A list's item that a path in `named` picks, as `t[0]` does, is its own."""
    document = Document({}, {})
    _add(document, "", value, 0, [path for path in named if "[" in path])
    return document


def _add(document: Document, pointer: str, item: Any, depth: int, picks: Sequence[str]) -> None:
    if depth > MAX_DEPTH:
        raise PastLimit(TOO_DEEP)
    kind = _kind(item)
    if kind is dict:
        for key, child in item.items():
            _add(document, f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}", child, depth + 1, picks)
    elif kind is list:
        for leaves in _items(keys_of(pointer), [item], np.zeros((1, 0), np.int32), picks):
            document.columns[leaves.form, leaves.are_numbers] = leaves
    else:
        document.lone[pointer] = item if kind is float else _text_of(item)


def _kind(item: Any) -> type:
    if isinstance(item, float) or (type(item) is int and abs(item) < _LONGEST_INTEGER):
        return float
    if isinstance(item, dict | list | tuple) and item:
        return dict if isinstance(item, dict) else list
    return str


def _columns(form: Keys, items: list[Any], indices: Array, picks: Sequence[str]) -> Iterator[Leaves]:
    """`items` are all the values whose path has this form, and `indices` has a row for each."""
    if len(form) > MAX_DEPTH:
        raise PastLimit(TOO_DEEP)
    if {*map(type, items)} == {float}:  # the usual case, and many times quicker
        yield Leaves(form, indices, np.array(items), np.zeros(len(items), bool))
        return
    kinds = list(map(_kind, items))
    for kind in dict.fromkeys(kinds):
        own, at = items, indices
        if kinds.count(kind) < len(items):
            own = [item for item, each in zip(items, kinds, strict=True) if each is kind]
            at = indices[[each is kind for each in kinds]]
        if kind is dict:
            yield from _fields(form, own, at, picks)
        elif kind is list:
            yield from _items(form, own, at, picks)
        elif kind is float:
            integers = np.array([type(item) is int for item in own])
            yield Leaves(form, at, np.array(own, float), integers, padding_shown(own[:_PADDING_SAMPLE]))
        else:
            yield Leaves(form, at, np.array([*map(_text_of, own)], object), np.zeros(len(own), bool))


def _fields(form: Keys, objects: list[Any], indices: Array, picks: Sequence[str]) -> Iterator[Leaves]:
    values: dict[str, list[Any]] = defaultdict(list)
    for fields in objects:
        for key, value in fields.items():
            values[key].append(value)
    owners: dict[str, list[int]] = {key: [] for key in values if len(values[key]) < len(objects)}
    for owner, fields in enumerate(objects if owners else ()):
        for key in filter(owners.__contains__, fields):
            owners[key].append(owner)
    for key, items in values.items():
        at = indices[owners[key]] if key in owners else indices
        yield from _columns((*form, key), items, at, picks)


def _items(form: Keys, lists: list[Any], indices: Array, picks: Sequence[str]) -> Iterator[Leaves]:
    lengths = np.fromiter(map(len, lists), np.int32, len(lists))
    places = np.arange(lengths.sum(), dtype=np.int32)
    places -= np.repeat(np.cumsum(lengths, dtype=np.int32) - lengths, lengths)
    indices = np.column_stack([np.repeat(indices, lengths, axis=0), places])
    items = list(chain.from_iterable(lists))
    del places
    matches = (re.match(re.escape(path_of(form)) + r"\[(\d+)\]", path) for path in picks)
    for index in {int(match[1]) for match in matches if match}:
        is_picked = indices[:, -1] == index
        if is_picked.any():
            yield from _columns(
                (*form, index), [items.pop(is_picked.argmax())], indices[is_picked, :-1], picks
            )
            indices = indices[~is_picked]
    yield from _columns((*form, ...), items, indices, picks)
