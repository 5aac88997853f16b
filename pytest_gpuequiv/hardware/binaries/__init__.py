"""Reads the CUDA device code in files and packages, with no GPU and no toolkit."""

from .errors import UnreadableBinary
from .model import Binary
from .reader import read_binary
from .summary import summarise

__all__ = ["Binary", "UnreadableBinary", "read_binary", "summarise"]
