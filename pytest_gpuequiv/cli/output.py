"""How every verb that yields a report prints it, writes it and exits."""

import argparse
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from ..report import digest, findings
from ..report.annotations import annotations
from ..report.model import Report
from ..report.terminal import failure_text, passing_notes, summary_lines
from ..report.text import counted, one_line

MAX_FAILURES = 20


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the report as one HTML page")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the report as Markdown")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write the report as JUnit XML")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every test and every failure")


def finish(report: Report, args: argparse.Namespace) -> int:
    """Write the report's files, and print it. Returns 0 if it passed, and 1 if not."""
    unwritten: list[str] = []
    if args.markdown or args.html or args.junit:
        from ..report.saving import write_or_explain  # the other views are slow to import

        unwritten = write_or_explain(report, None, args.markdown, args.html, args.junit)
        report.problems += unwritten
    if args.json:
        from ..report.files import to_json

        text = to_json(report)
    else:
        width = shutil.get_terminal_size((120, 24)).columns
        summary = "\n".join(summary_lines(report, width=width, verbose=args.verbose))
        blocks = list(_failures(report, args.verbose))
        if len(report.tests) == 1:  # of a whole suite, there would be too many
            blocks.append("\n".join(passing_notes(report, verbose=args.verbose)))
        text = "\n\n".join(filter(None, (*blocks, summary)))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    for line in annotations(report, Path.cwd()):
        print(line, file=sys.stderr)  # GitHub reads both streams, and the other may hold JSON
    if unwritten:
        raise OSError(unwritten[0])
    return 0 if report.passed else 1


def _failures(report: Report, verbose: bool) -> Iterator[str]:
    failed = [(test, calls) for test in report.tests if (calls := digest.failing_calls(test))]
    repeats = findings.repeats(report, findings.find(report))
    shown = failed if verbose else [pair for pair in failed if pair[0].id not in repeats][:MAX_FAILURES]
    for test, calls in shown:
        if [call.name for call in calls] != [test.id]:
            yield f"FAILED {one_line(test.id)}"
        yield from (failure_text(call, report.targets) for call in calls)
    if len(shown) < len(failed):
        yield f"and {counted(len(failed) - len(shown), 'more failure')}: --verbose shows them all."
