"""What gpuequiv puts on pytest's reports, which xdist and pytest-forked carry between processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
import pytest

from ..model.failures import KnownChanges
from ..model.kernels import KernelSource
from ..model.observations import Observations
from ..report.model import Rating

_ATTRIBUTE = "gpuequiv"  # plugin.py looks for it too


@dataclass
class Payload:
    """A report holds this as builtins, since xdist can send nothing else.

    Attributes:
        row: a report of this test alone, as JSON.
        shared: for each call of a shared fixture that the test used, whether the call is judged.
        notes: for the session's report.
        ratings: the audit of the test's comparisons.
        imported: the Triton kernels that were imported since the last test.
        known: what the test showed of the known failures.
        observations: in a target's pytest, the test's comparisons.
        cause: in a target's pytest, the headline of a failure.
    """

    row: str = ""
    shared: dict[str, bool] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ratings: list[Rating] = field(default_factory=list)
    imported: list[KernelSource] = field(default_factory=list)
    known: KnownChanges | None = None
    observations: Observations | None = None
    cause: str = ""


def take_payload(report: pytest.TestReport) -> Payload:
    """Remove a report's payload and return it. pytest keeps its reports to the end, and a payload may be large."""
    return msgspec.convert(vars(report).pop(_ATTRIBUTE, {}), Payload)


@contextmanager
def editing_payload(report: pytest.TestReport) -> Iterator[Payload]:
    """Give a report's payload to the block, and put it back with the block's changes."""
    payload = take_payload(report)
    yield payload
    vars(report)[_ATTRIBUTE] = msgspec.to_builtins(payload)
