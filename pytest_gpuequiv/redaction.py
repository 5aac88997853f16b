"""Keeps secrets from the environment out of the text that we write: recordings, reports and logs.

A secret is the value of a variable whose name says so, or the password of a URL. With HF_TOKEN set, pytest's
`token = 'hf_abcdefghi...uvwxyz'` becomes `token = '<HF_TOKEN hidden>...<HF_TOKEN hidden>'`.
This module needs only the standard library.
"""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from .cache import publishing

_SECRET_NAME = re.compile(
    r"(?i)(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|COOKIE|WEBHOOK|JWT|CONNECTION_STRING"
    r"|(API|ACCESS|PRIVATE|SECRET)_?KEYS?|(^|_)(PASS|PAT|AUTH|AUTHORIZATION)|_PWD)\d*($|_)"
)
_KEY_NAME = re.compile(r"(?i)(^|_)KEY\d*($|_)")  # SORT_KEY is no secret, so the value must be long as well
_SHORTEST_KEY = 16
_NO_SECRET = re.compile(r"(?is).{0,3}|\d{1,7}|true|false|none|null")
# A value such as "postgres" is an ordinary word too. It is hidden only where it stands as a value.
_WORD = re.compile(r"(?s).{0,7}|[a-z]{8,11}")
_BEFORE_A_VALUE = r"""(?i:token|secret|pass\w{0,6}|pwd|key|auth)['"]?\s?[=: ]\s?"""
# A URL's password, or a token that it has in the place of a user's name.
_IN_A_URL = re.compile(r"""://(?:[^\s/:@'"]*:(?P<password>[^\s/'"<]+)|(?P<token>[\w-]{20,}))@(?!sha256:)""")

_SHORTEST_PIECE = 12  # this much of a secret is hidden wherever it stands
_SHORTEST_END = 4  # and this much of its start or end, where "..." shows that the rest was cut
_ANCHOR = _SHORTEST_PIECE // 2
_SHORT_TEXT = 300  # characters. In a longer one, `str.find` is quicker than a pattern of many words.
_BLOCK = 1 << 20  # characters of a log to hold at a time

_names: dict[str, str] = {}  # each secret's variable
_last_environ: dict[bytes, bytes] = {}


def learn_secrets(env: Mapping[str, str] = os.environ) -> None:
    """Remember the secrets of an environment, so that they stay hidden even once their variables are unset."""
    if env is os.environ:  # a target looks after each phase of a test, so only what has changed is decoded
        env = _changes_to_environ()
    for name, value in env.items():
        for secret in _secrets_in(name, value.strip()):
            # As it is, and as a repr and a URL spell it.
            for spelling in (secret, repr(secret)[1:-1], quote(secret, safe="", errors="replace")):
                _names.setdefault(spelling, name)


def _changes_to_environ() -> dict[str, str]:
    encoded: dict[bytes, bytes] = vars(os.environ)["_data"].copy()
    changes = [(name, value) for name, value in encoded.items() if _last_environ.get(name) != value]
    _last_environ.update(changes)
    return {os.fsdecode(name): os.fsdecode(value) for name, value in changes}


def _secrets_in(name: str, value: str) -> tuple[str, ...]:
    in_urls = [match[match.lastgroup or 0] for match in _IN_A_URL.finditer(value)]
    found = [*in_urls, *map(unquote, in_urls)]
    is_named = _SECRET_NAME.search(name) or (_KEY_NAME.search(name) and len(value) >= _SHORTEST_KEY)
    is_path = value.startswith("/") and (
        os.path.exists(value) or name.upper().endswith(("PATH", "FILE", "DIR"))
    )
    if is_named and not is_path:
        found.append(value)
    return tuple(secret for secret in found if not _NO_SECRET.fullmatch(secret))


def redact(text: str) -> str:
    """The text with each secret, and each long piece of one, replaced by its variable's name."""
    if len(text) <= _SHORT_TEXT and not _signs_of(tuple(_names)).search(text):  # a report holds many such
        return text
    spans = [
        (start, end, name) for secret, name in _names.copy().items() for start, end in _places(secret, text)
    ]
    if "://" in text:
        spans += [(*match.span(match.lastgroup or 0), "password") for match in _IN_A_URL.finditer(text)]
    if not spans:
        return text
    parts = []
    position = 0
    for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= position:
            parts += [text[position:start], f"<{name} hidden>"]
        position = max(position, end)
    return "".join([*parts, text[position:]])


@functools.lru_cache(maxsize=1)
def _signs_of(secrets: tuple[str, ...]) -> re.Pattern[str]:
    """Matches every text in which `redact` would hide something."""
    signs = {"://", "..."}
    for secret in secrets:
        signs.update(secret[offset : offset + _ANCHOR] for offset in _anchor_offsets(secret))
    return re.compile("|".join(map(re.escape, signs)))


def _anchor_offsets(secret: str) -> range:
    return range(0, max(len(secret) - _ANCHOR, 0) + 1, _ANCHOR)


def _places(secret: str, text: str) -> Iterator[tuple[int, int]]:
    if not _WORD.fullmatch(secret):
        yield from _pieces(secret, text)
    elif secret in text:
        word = re.escape(secret)
        for match in re.finditer(rf"""['"]({word})['"]|{_BEFORE_A_VALUE}({word})(?!\w)""", text):
            yield match.span(match.lastindex or 0)


def _pieces(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Search for short anchors, of which every piece that counts holds one, and grow each match both ways."""
    anchors = [(offset, _ANCHOR) for offset in _anchor_offsets(secret)]
    if "..." in text:
        anchors += [(0, _SHORTEST_END), (len(secret) - _SHORTEST_END, _SHORTEST_END)]
    for offset, length in anchors:
        anchor = secret[offset : offset + length]
        found = text.find(anchor)
        while found >= 0:
            shift = found - offset  # secret[i] lies against text[shift + i]
            first, last = offset, offset + length
            while first > 0 and shift + first > 0 and text[shift + first - 1] == secret[first - 1]:
                first -= 1
            while last < len(secret) and text.startswith(secret[last], shift + last):
                last += 1
            start, end = shift + first, shift + last
            is_long = last - first >= min(len(secret), _SHORTEST_PIECE)
            is_cut_start = first == 0 and text.startswith("...", end)
            is_cut_end = last == len(secret) and text.endswith("...", 0, start)
            if is_long or is_cut_start or is_cut_end:
                yield start, end
            found = text.find(anchor, found + 1)


def redact_within(data: Any) -> Any:
    """Plain data, with `redact` applied to each string that is a value."""
    if isinstance(data, str):
        return redact(data)
    if isinstance(data, list | tuple):
        return [redact_within(item) for item in data]
    if isinstance(data, dict):
        return {key: redact_within(item) for key, item in data.items()}
    return data


def redact_file(log: Path) -> None:
    """Hide the secrets in a log that nothing writes to any more. One that has none is left untouched."""
    if all(redact(block) is block for block in _blocks(log)):
        return
    with (
        publishing(log) as draft,
        open(draft, "w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        file.writelines(map(redact, _blocks(log)))


def _blocks(log: Path) -> Iterator[str]:
    """Each ends with a line, unless that line is very long."""
    with open(log, encoding="utf-8", errors="surrogateescape", newline="") as file:
        while block := file.read(_BLOCK):
            yield block + file.readline(_BLOCK)


learn_secrets()  # before a conftest.py or a test can unset any
