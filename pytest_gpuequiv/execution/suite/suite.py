"""What the tests of one wrapped suite share, in the user's own pytest."""

from dataclasses import dataclass, field
from typing import Any

from .company import Company
from .file_use import FileWriters
from .messages import Invocation
from .siblings import Siblings


@dataclass
class WrappedSuite:
    """Every target starts a test from the same random states: those that the first target's last test left.

    A test that is to have a new process, or that follows a crash, starts from those that collection left.
    """

    invocation: Invocation
    company: Company
    siblings: Siblings
    writers: FileWriters = field(default_factory=FileWriters)
    collected_states: dict[str, Any] | None = None
    latest_states: dict[str, Any] | None = None
