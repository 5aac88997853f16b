"""How large a file may be once it is expanded, so that a small damaged one cannot take the machine."""

from .errors import PastLimit
from .tree import MAX_DEPTH

MAX_COLUMNS = 20_000  # each column costs time of its own: anything wider is an array
MAX_ITEMS = 200_000  # datasets, attributes or files, each of which is compared by itself
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, the limit"

# Numbers compress about threefold, and rarely past twentyfold.
_ALWAYS_FITS, _MOST_RATIO = 512 << 20, 100
# What is read in blocks costs only time. A field that is nearly all zero compresses a thousandfold.
_STREAMED_FACTOR = 10


def expansion_limit(stored: int, *, streamed: bool = False) -> int:
    """The most bytes that a file of `stored` bytes may hold."""
    limit = max(_ALWAYS_FITS, _MOST_RATIO * stored)
    if streamed:
        return _STREAMED_FACTOR * limit
    return limit


def require_size(expanded: int, stored: int, *, streamed: bool = False) -> None:
    limit = expansion_limit(stored, streamed=streamed)
    if expanded > limit:
        raise PastLimit(
            f"it expands to more than {limit >> 20:,} MiB, the limit for a file of {stored:,} bytes. If it "
            "is sound, store it without compression"
        )


def require_columns_fit(count: int, what: str = "columns") -> None:
    if count > MAX_COLUMNS:
        raise PastLimit(f"it has {count:,} {what}, and the limit is {MAX_COLUMNS:,}: compare arrays")


def require_items_fit(count: int, what: str) -> None:
    if count > MAX_ITEMS:
        raise PastLimit(f"it holds more than {MAX_ITEMS:,} {what}, the limit")
