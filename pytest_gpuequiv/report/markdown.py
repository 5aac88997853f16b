"""The Markdown view, sized for a GitHub job summary."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from ..model.states import Outcome
from . import audit, digest, findings, kernels
from .failure import failure_text
from .model import FAILING, Case, Report
from .text import counted, joined, many_lines, one_line, shorten

# GitHub drops a job summary over 1 MiB. Each part has its own share of bytes, so none crowds out another.
SMALL_PART = 30_000
FAILED_ROWS = 150_000
FINDINGS = 60_000
FAILURES = 300_000
OTHER_ROWS = 250_000
LONGEST_TEXT, LONGEST_FAILURE = 2_000, 20_000  # characters, so that one item cannot use up a share
OPEN_FAILURES, OPEN_ROWS = 5, 30  # past these, the reader clicks to unfold
_MARKS = {"passed": "✅", "failed": "❌", "skipped": "⚠️"}


def to_markdown(report: Report) -> str:
    tests = digest.failures_first(report)
    failed = [test for test in tests if test.outcome == Outcome.FAILED]
    others = tests[len(failed) :]
    found = findings.find(report)
    repeats = findings.repeats(report, found)
    distinct = [test for test in failed if test.id not in repeats]
    labels = [target.label for target in digest.columns(report)]
    others_title = counted(len(others), "other test" if failed else "test")
    rates = ([_prose(rate.name), _code(rate.target), digest.rate_text(rate)] for rate in report.rates)
    blocks = [
        f"## {_MARKS[report.outcome]} {_prose(report.title)}: {digest.tally(report)}",
        _bullets((f"**Problem:** {_prose(problem)}" for problem in report.problems), "problem"),
        _findings(found),
        _table(["Rate", "Target", "Share"], rates, SMALL_PART, "rate"),
        _grid(failed, labels, FAILED_ROWS),
        _within(_failures(distinct, report), FAILURES, "failure", "\n\n"),
        _fold(others_title, _grid(others, labels, OTHER_ROWS), start_open=len(others) <= OPEN_ROWS),
        _targets(report),
        _kernels(report),
        _unlaunched(report),
        _bullets((f"{_prose(kind)}: {_prose(text)}" for kind, text in digest.reasons(report)), "reason"),
        _audit(report),
        _bullets((f"Note: {_prose(note)}" for note in report.notes), "note"),
    ]
    return joined("\n\n", *blocks) + "\n"


def _findings(found: list[findings.Finding]) -> str:
    def item(finding: findings.Finding) -> str:
        details = "".join(f"\n  - {_prose(line)}" for line in finding.details)
        return f"- **{_prose(finding.heading).strip()}:** {_prose(finding.text)}{details}"

    if not found:
        return ""
    return f"### {findings.headline(found)}\n\n{_within(map(item, found), FINDINGS, 'finding')}"


def _kernels(report: Report) -> str:
    cards = kernels.cards(report)
    rows = ([_code(row.title), *map(row.text, cards)] for row in kernels.kernel_rows(report))
    body = _table(["Kernel", *(_code(card.label) for card in cards)], rows, SMALL_PART, "kernel")
    return body and f"{body}\n\n{_prose(kernels.LEGEND)}"


def _unlaunched(report: Report) -> str:
    body = _bullets(map(_code, kernels.unlaunched_titles(report)), "kernel")
    return _fold(kernels.unlaunched_heading(report), body, start_open=False)


def _grid(tests: list[Case], labels: list[str], budget: int) -> str:
    def row(test: Case) -> list[str]:
        found = digest.words(test)
        words = [digest.outcome_word(test), *(found.get(label, "") for label in labels)]
        return [_code(test.id), *(f"**{word}**" if word in FAILING else word for word in words)]

    return _table(["Test", "Result", *map(_code, labels)], map(row, tests), budget, "test")


def _targets(report: Report) -> str:
    totals, evidence = digest.totals(report), digest.evidence(report)
    rows = (
        [
            _code(target.label),
            _prose(digest.origin(target)),
            digest.totals_text(totals[target.label]),
            _prose(evidence.get(target.label, "")),
            _prose(", ".join(f"{name} {value}" for name, value in target.provenance.items())),
        ]
        for target in digest.columns(report)
    )
    return _table(["Target", "Device", "Tests", "Evidence", "Provenance"], rows, SMALL_PART, "target")


def _audit(report: Report) -> str:
    if not report.audit:
        return ""
    rows = ([_code(site), *map(_prose, rest)] for site, *rest in audit.rows(report))
    return joined(
        "\n\n", f"### {_prose(audit.headline(report))}", _table(audit.HEADERS, rows, SMALL_PART, "line")
    )


def _failures(failed: list[Case], report: Report) -> Iterator[str]:
    for number, test in enumerate(failed):
        texts = [failure_text(call, report.targets) for call in digest.failing_calls(test)]
        text = shorten(joined("\n\n", "\n".join(many_lines(test.message)), *texts), LONGEST_FAILURE)
        if not text:
            continue
        fence = _backticks(text, 3)
        name = html.escape(shorten(one_line(test.id), LONGEST_TEXT))  # <summary> holds HTML, not Markdown
        yield _fold(
            f"<code>{name}</code>", f"{fence}text\n{text}\n{fence}", start_open=number < OPEN_FAILURES
        )


def _fold(summary: str, body: str, *, start_open: bool) -> str:
    if not body:
        return ""
    tag = "<details>"
    if start_open:
        tag = "<details open>"
    return f"{tag}<summary>{summary}</summary>\n\n{body}\n\n</details>"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], budget: int, noun: str) -> str:
    head = f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|\n"
    body = _within((f"| {' | '.join(row)} |" for row in rows), budget - len(head.encode()), noun)
    if not body:
        return ""
    return head + body


def _bullets(items: Iterable[str], noun: str) -> str:
    return _within((f"- {item}" for item in items), SMALL_PART, noun)


def _within(items: Iterable[str], budget: int, noun: str, separator: str = "\n") -> str:
    """As many whole items as fit in `budget` bytes, and a count of the rest."""
    kept, left_out = [], 0
    for item in items:
        budget -= len(item.encode()) + len(separator)
        if budget >= 0:
            kept.append(item)
        else:
            left_out += 1
    text = separator.join(kept)
    if left_out:
        text += f"\n\n{counted(left_out, f'more {noun}')} did not fit here: see the HTML or JSON report."
    return text


def _backticks(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """A code span for a table cell. Nothing in it becomes a link, a mention or an emoji."""
    text = shorten(one_line(text), LONGEST_TEXT).replace("|", "\\|")
    ticks = _backticks(text, 1)
    if len(ticks) > 1 or text != text.strip() or not text:
        text = f" {text} "  # Markdown takes one space off each end
    return f"{ticks}{text}{ticks}"


def _prose(text: str) -> str:
    """A sentence on one line, with everything that Markdown would act on escaped."""
    line = shorten(" ".join(many_lines(text)), LONGEST_TEXT)
    return re.sub(r"[\\`*_\[\]<>|&~#$!@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", line)
