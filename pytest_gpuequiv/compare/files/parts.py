"""Joins the verdicts on the parts of a file, or on the files of a folder."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ..defaults import MANY_PARTS
from ..result import Comparison, Verdict, combine
from ..wording import NOTHING

CHECK = "assert_files_close"
UNSTABLE = "the baseline's reruns differ among themselves"

# An empty output may be an answer. NaN throughout is none, and a filter that leaves nothing is a mistake.
_BLANK = re.compile(rf"{NOTHING}: (it is a link|(both|every|the output) .*(empty|blank|no rows))")


def gather(parts: list[Comparison]) -> Comparison:
    """A part that is empty on both sides is only noted, as long as another held something to compare."""
    if not all(map(is_blank, parts)):
        parts = [_as_noted(part) if part.findings and is_blank(part) else part for part in parts]
    passed = [part for part in parts if part.passed]
    if len(passed) > MANY_PARTS:
        parts = [part for part in parts if part.notes or not part.passed]
        if quiet := [part.verdict for part in passed if not part.notes]:
            verdict: Verdict = "close" if "close" in quiet else "identical"
            parts.append(Comparison(CHECK, verdict, path=f"{len(quiet):,} others"))
    return combine(CHECK, parts)


def is_blank(part: Comparison) -> bool:
    return len(part.findings) == 1 and bool(_BLANK.match(part.findings[0]))


def _as_noted(part: Comparison) -> Comparison:
    return replace(part, verdict="identical", findings=(), hints=(), notes=(*part.notes, *part.findings))


def blames_reruns(leaf: Comparison) -> bool:
    """Whether `as_unstable` made it."""
    return any(finding.startswith(UNSTABLE) for finding in leaf.findings)


def as_unstable(between_reruns: Comparison) -> Comparison:
    """Takes the place of a verdict on `actual`, which nothing steady could be held against."""
    finding = f"{UNSTABLE}, in a way that noise= cannot measure. One of them, against the first:"
    return replace(between_reruns, findings=(finding, *between_reruns.findings))


def unless_unstable(result: Comparison, between_reruns: Iterable[Comparison]) -> Comparison:
    """`result`; but where it is a failure, the first failure between the reruns takes its place."""
    failures = (as_unstable(each) for each in between_reruns if not each.passed)
    return result if result.passed else next(failures, result)
