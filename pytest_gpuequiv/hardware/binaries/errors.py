"""How a file is refused, and the limits past which it is."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_IMAGE_BYTES = 1 << 30  # one cubin or PTX module, decompressed
MAX_UNPACKED_BYTES = 32 << 30  # all images of one file, or all members of one wheel, decompressed
MAX_HEADERS = 200_000  # fatbin headers in one file; members in one archive
MAX_FALSE_STARTS = 1_000  # places in one file's data that begin like device code and are not


class UnreadableBinary(ValueError):
    """A file is truncated, malformed, past a limit, or of a kind that holds no code."""


class TooLarge(UnreadableBinary):
    """A file is past one of the limits."""


def require_bytes(what: str, end: int, available: int) -> None:
    if end > available:
        raise UnreadableBinary(f"truncated: {what} ends at byte {end:,}, and there are only {available:,}")


def malformed(why: str) -> UnreadableBinary:
    return UnreadableBinary(f"malformed: {why}")


def require_within(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise TooLarge(f"too large or malformed: {amount:,} {what}, and the limit is {limit:,}")


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Put the file's name before any refusal raised inside."""
    try:
        yield
    except UnreadableBinary as error:
        raise type(error)(f"{source}: {error}") from None
