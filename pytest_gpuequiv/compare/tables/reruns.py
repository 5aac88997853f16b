"""Reads the tables of one comparison, and learns from the baseline's reruns what varies by itself."""

import inspect
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...formats.tables import read_table
from ...formats.tables.options import listed
from ..prediction import count_interval
from ..samples import Limits
from ..statistics import check_reruns
from .columns import is_number
from .gaps import column_gaps, selected_pairs
from .keys import Match, match_rows
from .plan import SHARES, Plan
from .remarks import Remarks
from .schema import comparable, with_columns

_READ_OPTIONS = [name for name in inspect.signature(read_table).parameters if name not in ("path", "columns")]
_USUAL_STATISTICS = ("mean", "std", "median")
_FEW_CATEGORIES = 50


class Reader:
    def __init__(self, options: Mapping[str, Any] | None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f'read={options!r}: give options of read_table, such as {{"decimal": ","}}')
        self.options = dict(options or {})
        for name in self.options:
            if name not in _READ_OPTIONS:
                raise ValueError(f"read= has {name!r}: choose from {', '.join(_READ_OPTIONS)}")

    def load(self, source: Any, columns: Sequence[str] | None = None) -> pa.Table:
        return read_table(source, columns=columns, **self.options)


class Reruns:
    """Reruns are read one at a time, and only the columns that are needed."""

    def __init__(self, noise: Any, reader: Reader) -> None:
        if isinstance(noise, str) and noise == "repeats":
            raise ValueError("noise='repeats' needs runs.assert_equivalent; here, give a list of the reruns")
        if not isinstance(noise, list | tuple | None):
            what = repr(noise) if isinstance(noise, str | os.PathLike) else f"<{type(noise).__name__}>"
            raise TypeError(f"noise={what}: give a list of reruns, each a table or its path")
        self.sources, self.reader = list(noise or ()), reader
        if noise is not None and not self.sources:
            raise ValueError("noise=[] holds no rerun: give at least 2. In a test, use repeats=3 or more")
        check_reruns(len(self.sources))

    def __len__(self) -> int:
        return len(self.sources)

    def tables(self, expected: pa.Table, names: Sequence[str]) -> Iterator[pa.Table]:
        """These columns of each rerun, in types comparable with expected's."""
        for place, source in enumerate(self.sources):
            try:
                table = self.reader.load(source, names)
            except ValueError as error:
                raise ValueError(
                    f"noise[{place}]: {str(error).replace('columns= names', 'expected has')}"
                ) from None
            columns = {}
            for name in names:
                pair = comparable(table, expected, name)
                if pair is None or expected[name].type not in (pair[1].type, pa.null()):
                    raise ValueError(
                        f"noise[{place}] is no rerun of expected: its {name!r} holds {table[name].type}"
                    )
                columns[name] = pair[0]
            yield with_columns(table, columns)

    def unmatched_allowed(self, expected: pa.Table, plan: Plan) -> int:
        """How many keys may be missing or extra: none, unless the reruns' keys differ too."""
        counts = [
            match_rows(rerun, expected, plan.key).unmatched for rerun in self.tables(expected, plan.key)
        ]
        if not any(counts):
            return 0
        reach = count_interval(counts, plan.false_alarm, can_vary=True).reach
        return math.floor(sum(counts) / len(counts) + reach)

    def plan_from_noise(self, expected: pa.Table, plan: Plan, remarks: Remarks) -> Plan:
        """With no `aggregates`, a column that fails pairing between reruns is judged by its statistics."""
        named = plan.named_for_pairing()
        open_names = [name for name in plan.paired(expected.column_names) if name not in named]
        varying: set[str] = set()
        needed = list(dict.fromkeys([*plan.needed(), *open_names]))
        for rerun in self.tables(expected, needed) if open_names else ():
            varying |= _varying(rerun, expected, [name for name in open_names if name not in varying], plan)
        names = [name for name in open_names if name in varying]
        usual = {name: limits for name in names if (limits := _usual_statistics(expected[name]))}
        if usual:
            remarks.notes.append(
                f"these differ between reruns, so statistics judge them: {listed(list(usual), 16)}."
            )
        unjudged = [name for name in names if name not in usual]
        if unjudged and not usual and len(unjudged) == len(plan.paired(expected.column_names)):
            remarks.findings.append(
                f"nothing was compared: {listed(unjudged)} is text that differs between reruns."
            )
        return replace(plan, aggregates=usual, ignore=(*plan.ignore, *unjudged))


def _varying(rerun: pa.Table, expected: pa.Table, names: Sequence[str], plan: Plan) -> set[str]:
    if not plan.key and rerun.num_rows != expected.num_rows:
        return set(names)
    match = match_rows(rerun, expected, plan.key) if plan.key else Match(rerun.num_rows)
    blank = {name for name in names if rerun[name].type != expected[name].type == pa.null()}
    selected = selected_pairs(rerun, expected, match, plan)
    results = column_gaps(
        rerun, expected, [name for name in names if name not in blank], match, plan, selected
    )
    return blank | {gaps.name for gaps in results if gaps.failures}


def _usual_statistics(column: pa.ChunkedArray) -> Limits:
    if column.type == pa.null():
        return {}
    if is_number(column.type):
        return dict.fromkeys(_USUAL_STATISTICS)
    return {SHARES: None} if pc.count_distinct(column).as_py() <= _FEW_CATEGORIES else {}
