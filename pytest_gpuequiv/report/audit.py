"""What every view says of the audit of a suite's tolerances."""

from .model import GAIN, Rating, Report
from .text import counted, one_line, table

HEADERS = ["line", "dtype", "calls", "would pass", "rtol, atol", "the data supports"]
MAX_ROWS = 15  # in the terminal, without -v


def headline(report: Report) -> str:
    """'Audit of 1,713 comparisons: zeros would pass 114, and a 5% gain 453'."""
    ratings = report.audit
    total = sum(rating.comparisons for rating in ratings)
    empty = sum(rating.nothing_finite for rating in ratings)
    unrated = sum(rating.comparisons - rating.nothing_finite for rating in ratings if rating.atol is None)
    parts = ["none could be rated"]
    if empty + unrated < total:
        zeros = sum(rating.zeros_pass for rating in ratings)
        gains = sum(rating.gain_passes for rating in ratings)
        parts = [f"zeros would pass {zeros:,}, and a {GAIN:.0%} gain {gains:,}"]
    if empty:
        parts.append(f"{empty:,} compared nothing finite")
    if unrated:
        parts.append(f"{unrated:,} {'has' if unrated == 1 else 'have'} no rtol and atol to rate")
    return f"Audit of {counted(total, 'comparison')}: {'; '.join(parts)}"


def rows(report: Report) -> list[list[str]]:
    """Under `HEADERS`."""
    return [
        [one_line(rating.site), rating.dtype, f"{rating.comparisons:,}", _faults(rating), *_limits(rating)]
        for rating in report.audit
    ]


def _faults(rating: Rating) -> str:
    counts = {
        "nothing finite": rating.nothing_finite,
        "zeros": rating.zeros_pass,
        f"{GAIN:.0%} gain": rating.gain_passes,
    }
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items() if count) or "-"


def _limits(rating: Rating) -> tuple[str, str]:
    """The line's own, and the tighter one if there is such."""
    tighter = f"{rating.tighter_rtol:g}, {rating.tighter_atol:g}"
    if rating.nothing_finite == rating.comparisons:
        tighter = "-"
    if rating.rtol is None or rating.atol is None:
        return "unknown", tighter
    if rating.tighter_atol > rating.atol or (rating.tighter_rtol, rating.tighter_atol) == (
        rating.rtol,
        rating.atol,
    ):
        tighter = "-"
    return f"{rating.rtol:g}, {rating.atol:g}", tighter


def lines(report: Report, *, verbose: bool) -> list[str]:
    """For the terminal."""
    if not report.audit:
        return []
    body = rows(report)
    shown = body if verbose else body[:MAX_ROWS]
    more = (
        [f"and {counted(len(body) - len(shown), 'more line')}: -v lists them."]
        if len(shown) < len(body)
        else []
    )
    return [f"{headline(report)}.", *table(shown, HEADERS), *more]
