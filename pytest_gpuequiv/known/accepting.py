"""Holds a test's failures against the known ones, and works out what a run changes in the file."""

from collections.abc import Iterable
from pathlib import Path

from ..compare.result import figure
from ..model.failures import FailureRecord, KnownChanges
from ..model.kernels import Reach
from ..model.states import CellVerdict
from ..report import digest
from ..report.model import Case, Cell
from ..report.text import counted, one_line
from .describing import DIFFERS, kernel_kind
from .file import Key, read_known, update_known
from .numbers import NUMBERED

KNOWN = "a known failure"  # why it is expected
MUCH_WORSE = 3  # times. An error's size moves less than this with other random inputs.
_MOST_MENDED = 20  # listed in a note
_RAN_TO_ITS_END = (CellVerdict.DIFFERS, CellVerdict.CLOSE, CellVerdict.IDENTICAL, CellVerdict.PASSED)


class KnownFailures:
    """The file as it was when the session began. With `accepts`, any failure counts as known, and is written."""

    def __init__(self, path: Path, *, accepts: bool, prefix: str) -> None:
        self.path, self._accepts, self._prefix = path, accepts, prefix
        self._tests: dict[str, dict[Key, FailureRecord]] = {}
        if not path.exists():
            if accepts:
                return
            raise ValueError(f"{prefix}known: there is no file {path}. Add {prefix}accept to write it")
        for key, line in read_known(path).lines.items():
            self._tests.setdefault(line.record.test, {})[key] = line.record

    def covers(self, failure: FailureRecord) -> bool:
        return self._accepts or self._is_listed(failure)

    def _is_listed(self, failure: FailureRecord) -> bool:
        known = self._known(failure)
        return known is not None and not _growth(known, failure)

    def _known(self, failure: FailureRecord) -> FailureRecord | None:
        return self._tests.get(failure.test, {}).get(failure.key)

    def objections(self, failures: Iterable[FailureRecord]) -> list[str]:
        """Why these failures are not covered, where the file knows of another in the same test and target."""
        sentences = []
        for failure in failures:
            if self.covers(failure):
                continue
            known = self._known(failure)
            others = [
                each for each in self._tests.get(failure.test, {}).values() if each.target == failure.target
            ]
            if known:
                sentences.append(
                    f"{failure.target}: this is known, but much worse: {_growth(known, failure)}."
                )
            elif others:
                sentences.append(
                    f"{failure.target}: `{failure.kind}` is new. What is known is `{others[0].kind}`."
                )
        return sentences

    def mended(
        self, test: Case, failures: list[FailureRecord], modes: tuple[str, ...]
    ) -> list[FailureRecord]:
        """Of a test that ran to its end with only these failures. `modes` added their runs to each stand-in."""
        present = {failure.key for failure in failures}
        mended = []
        for known in self._tests.get(one_line(test.id), {}).values():
            cells = [
                cell for call in test.calls for cell in call.cells if one_line(cell.target) == known.target
            ]
            has_run = bool(cells) and all(_could_show(cell, known) for cell in cells)
            if known.kind.startswith(DIFFERS):  # with no baseline, nothing differs
                has_run = has_run and any(cell.judgements for cell in cells)
            if has_run and set(known.modes) <= set(modes) and known.key not in present:
                mended.append(known)
        return mended

    def conclude(self, tests: Iterable[KnownChanges]) -> list[str]:
        """Write the file if failures are being accepted, and return the notes for the session's report.

        Raises:
            OSError, ValueError: the file could not be rewritten.
        """
        accepted, mended = [], []
        for test in tests:
            accepted += test.accepted
            mended += test.mended
        if self._accepts:
            changed = [failure for failure in accepted if self._needs_writing(failure)]
            changes: dict[Key, FailureRecord | None] = dict.fromkeys(failure.key for failure in mended)
            update_known(self.path, changes | {failure.key: failure for failure in changed})
            kept = len(accepted) - len(changed)
            counts = (
                f"{len(changed):,} new or changed, {len(mended):,} mended and taken out, {kept:,} as before"
            )
            return [f"{self.path} now accepts this run's failures: {counts}."]
        notes = []
        if accepted:
            notes.append(f"{self.path} accepts {counted(len(accepted), 'failure')} of this run.")
        if mended:
            lines = [f"{each.test} on {each.target}: {each.kind}" for each in mended[:_MOST_MENDED]]
            count = f"{counted(len(mended), 'known failure')} {'is' if len(mended) == 1 else 'are'}"
            notes.append("\n".join([f"{count} mended. {self._prefix}accept updates {self.path}.", *lines]))
        return notes

    def _needs_writing(self, failure: FailureRecord) -> bool:
        """A line stays as it is while its failure is of about that size, so it cannot creep up run by run."""
        known = self._known(failure)
        if known is None or _growth(known, failure):
            return True
        shrunk = [
            name
            for name, size in known.figures.items()
            if size > MUCH_WORSE * failure.figures.get(name, size)
        ]
        return bool(shrunk) or failure.count < known.count


def _could_show(cell: Cell, known: FailureRecord) -> bool:
    """Where a card's code was only compiled, the one failure that could have shown is that of a kernel's build."""
    if cell.verdict in (CellVerdict.COMPILES, CellVerdict.UNTRIED):
        built = [kernel for kernel in digest.kernels_of(cell) if kernel.reach != Reach.UNTRIED]
        return any(known.kind.startswith(kernel_kind(kernel)) for kernel in built)
    return cell.verdict in _RAN_TO_ITS_END


def _growth(known: FailureRecord, failure: FailureRecord) -> str:
    """How a failure is much worse than the one that is known; empty if it is not."""
    if failure.count > known.count:
        return f"it happens {failure.count:,} times, and {known.count:,} was accepted"
    for name, size in failure.figures.items():
        accepted = known.figures.get(name, failure.limits.get(name, 0))
        is_worse = size > MUCH_WORSE * accepted
        if name.startswith(NUMBERED):
            is_worse = is_worse or accepted > MUCH_WORSE * size
            # An accuracy or a cosine is as bad as it is far below 1.
            is_worse = is_worse or (accepted < 1 and 1 - size > MUCH_WORSE * (1 - accepted))
        if is_worse:
            return f"{name} is {figure(size)}, and {figure(accepted)} was accepted"
    return ""
