"""Recognises timings and dates, which differ between any two runs, in order to suggest leaving them out."""

import re

_PHRASE = re.compile(r"[A-Za-z]+(?:[ _][A-Za-z]+)*")
_ABOUT_TIME = re.compile(
    r"(?<![a-z])(elapsed|clock|took|seconds|secs?|ms|date|timestamp|started|finished|created"
    r"|(wall|cpu|history)(?![ _.]?[a-z]{2})"  # and not wall_shear or history.loss
    r"|(wall|cpu|loop|total|run|execution|kernel|compute|average|real|user)[ _]?time|time (per|taken)"
    r"|(?P<rates>performance|throughput))(?![a-z])",
    re.IGNORECASE,
)
_CLOCKS = (r"\d+:\d\d:\d\d", r"\d{4}-\d\d-\d\d")
_CLOCK = re.compile(rf"({'|'.join(_CLOCKS)})(\.\d+)?")
_FLOAT = re.compile(r"\d*\.\d+")
_LONGEST_PHRASE = 30  # characters


def is_timing(text: str) -> bool:
    """Whether a name or a value looks like that of a timing or a date."""
    return bool(_ABOUT_TIME.search(text) or _CLOCK.search(text))


def timing_pattern(ours: str, theirs: str) -> str | None:
    """Return a regular expression that matches two lines, if they hold a timing or a date and no other result."""
    floats = [_FLOAT.findall(_CLOCK.sub("", line)) for line in (ours, theirs)]
    if {*floats[0]} & {*floats[1]} or (floats[0] and _CLOCK.search(ours)):
        return None
    if floats[0] and _FLOAT.sub("", ours).split() != _FLOAT.sub("", theirs).split():
        return None  # a count or a checksum differs too
    phrases = [phrase for phrase in _PHRASE.findall(ours) if phrase in theirs]
    for phrase in phrases:
        match = _ABOUT_TIME.search(phrase)
        if not match or (len(floats[0]) > 1 and not match["rates"]):
            continue
        if len(phrase) > _LONGEST_PHRASE:
            return match[0]
        return str(phrase if len(phrase) > len("ms") else max(phrases, key=len))
    return next((clock for clock in _CLOCKS if re.search(clock, ours) and re.search(clock, theirs)), None)
