"""Reads the numbers in a failure's text. Some say which failure it is, and some say how large it is."""

import math
import re
import sys

from ..model.failures import Figures
from ..report.text import gist, without_figures

# Starts the name of a number in a sentence, of which it is not known whether more is worse.
NUMBERED = "figure"
ASSERTIONS = ("AssertionError", "Failed")  # the classes of exception that a test raises on purpose

_NUMBER = r"(?:[-+]?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?|\bnan\b|\binf\b)"
# As PyTorch, NumPy and most hand-written helpers print an error. A relative one is left out: it is as large as
# the smallest element happens to be small.
_NAMED_ERROR = re.compile(
    r"\b(mismatched elements|(?<!relative )diff(?:erence)?|err(?:or)?|ratio|rel L2|worst \w+)"
    rf"(?: among violations)? ?[:=] ?({_NUMBER})",
    re.IGNORECASE,
)
_ASSERTED = re.compile(rf"\bassert (?:[\w.]+\()?({_NUMBER})[^<>\n]*? ([<>=])=? (?:[\w.]+\()?({_NUMBER})")
_FOLDERS = re.compile(r"(?<![\w.])/[^\s'\"]*/")  # of an absolute path, which may be temporary
_EXCEPTION = re.compile(r"(?:^|(?<=[,:] ))[A-Z]\w*[a-z]: ")  # the name of its class
# What changes from run to run, or with an edit elsewhere: an address, a line, a process, an array's values.
_PASSING = re.compile(
    r"0x[0-9a-f]+|(?<=[\w)]):\d+|\b(?:line|pid|process|port|seed)[ =]\d+|\bat \d+(?=:\d)|\b(?:tensor|array)\(\[.*",
    re.IGNORECASE,
)
# A whole number that counts nothing, as in "head size 96". "12 elements", "3 of 900" and "20 MiB" are sizes.
_LABEL = re.compile(
    r"(?<![\w.,+/-])(-?\d+)(?![\w%]|[.,]\d| ?/| (?:of|out|[KMGT]i?B|m?s|(?!is|was|has)\w+s)\b)"
)
_CODE = re.compile(r"(?<=\bcode )(\d+)")


def wording(text: str) -> str:
    """The first line, with N for each number that may change while the failure stays the same.

    The labels in an exception's text stay, since error 700 is not error 719. So does an exit code. An assertion
    quotes the values that it compared, so it has no labels.
    """
    line = _steady_line(text)
    exception = _EXCEPTION.search(line)
    has_labels = exception and not exception[0].startswith(ASSERTIONS)
    start = exception.end() if exception and has_labels else len(line)
    return (_keeping(_CODE, line[:start]) + _keeping(_LABEL, line[start:])).rstrip(".")


def _steady_line(text: str) -> str:
    line = _FOLDERS.sub("", gist(text.strip()))
    return _PASSING.sub(lambda match: re.sub(r"0x\w+|\[.*|\d+", "N", match[0]), line)


def _keeping(kept: re.Pattern[str], text: str) -> str:
    parts = kept.split(text)  # every second one is a match
    return "".join(part if place % 2 else without_figures(part) for place, part in enumerate(parts))


def named_figures(message: str) -> Figures:
    """The sizes that a failure printed, where their words say that more is worse."""
    figures: Figures = {}
    for name, number in _NAMED_ERROR.findall(message):
        figures[name.lower()] = max(size(number), figures.get(name.lower(), 0))
    asserted = _ASSERTED.search(message)
    if asserted:
        left, relation, right = _signed(asserted[1]), asserted[2], _signed(asserted[3])
        figures["asserted"] = size(left if relation == "<" else left - right)
    return figures


def numbered_figures(sentence: str) -> Figures:
    """Every number of a sentence, by its place."""
    numbers = re.findall(rf"(?<![\w.]){_NUMBER}", sentence)
    return {f"{NUMBERED} {place}": size(number) for place, number in enumerate(numbers, 1)}


def exceptions_figures(text: str) -> Figures:
    """The numbers in the first line of an exception's text, which `text` quotes after the name of its class."""
    line = _steady_line(text)
    exception = _EXCEPTION.search(line)
    return numbered_figures(line[exception.end() :]) if exception else {}


def _signed(number: str) -> float:
    return float(number.replace(",", ""))


def size(number: str | float) -> float:
    """NaN is worse than any number."""
    magnitude = abs(_signed(number) if isinstance(number, str) else number)
    return float(magnitude) if magnitude <= sys.float_info.max else math.inf
