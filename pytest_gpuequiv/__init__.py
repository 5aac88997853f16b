"""Check that GPU code gives the same answer on every architecture and JIT mode.

pytest imports this package in every session, so each public name loads on first use.

A target imports it before starting pytest, which then warns unless it finds this word: PYTEST_DONT_REWRITE.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .compare.close.check import assert_aggregate_close as assert_aggregate_close
    from .compare.exact import assert_exact as assert_exact
    from .compare.files.assert_files import assert_files_close as assert_files_close
    from .compare.noise.rounding import rounding_reruns as rounding_reruns
    from .compare.registry import register_check as register_check
    from .compare.result import Comparison as Comparison
    from .compare.result import EquivalenceError as EquivalenceError
    from .compare.result import LooseToleranceWarning as LooseToleranceWarning
    from .compare.result import Measure as Measure
    from .compare.sets.assert_set import assert_set_equal as assert_set_equal
    from .compare.tables.assert_tables import assert_tables_close as assert_tables_close
    from .compare.topk.equal import assert_topk_equal as assert_topk_equal
    from .compare.topk.valid import assert_topk_valid as assert_topk_valid
    from .current import current_target as current_target
    from .execution.command.build import Build as Build
    from .formats.readers import register_reader as register_reader
    from .formats.tables import read_table as read_table
    from .hardware.binaries.covers import assert_covers as assert_covers
    from .judging.runs import Runs as Runs
    from .model.results import CommandResult as CommandResult
    from .model.targets import Target as Target
    from .pytest_hooks.fixture import GpuEquiv as GpuEquiv

_HOMES = {
    "Build": "execution.command.build",
    "CommandResult": "model.results",
    "Comparison": "compare.result",
    "EquivalenceError": "compare.result",
    "GpuEquiv": "pytest_hooks.fixture",
    "LooseToleranceWarning": "compare.result",
    "Measure": "compare.result",
    "Runs": "judging.runs",
    "Target": "model.targets",
    "assert_aggregate_close": "compare.close.check",
    "assert_covers": "hardware.binaries.covers",
    "assert_exact": "compare.exact",
    "assert_files_close": "compare.files.assert_files",
    "assert_set_equal": "compare.sets.assert_set",
    "assert_tables_close": "compare.tables.assert_tables",
    "assert_topk_equal": "compare.topk.equal",
    "assert_topk_valid": "compare.topk.valid",
    "current_target": "current",
    "read_table": "formats.tables",
    "register_check": "compare.registry",
    "register_reader": "formats.readers",
    "rounding_reruns": "compare.noise.rounding",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
