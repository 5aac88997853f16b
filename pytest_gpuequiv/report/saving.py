"""Keeps report files true when a run is killed, or when one of them cannot be written."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .files import write_reports
from .model import Report

UNFINISHED = "the run has not finished: it is still going, was killed, or could not start."


def void_old_reports(
    problem: str, json: Path | None, markdown: Path | None, html: Path | None, junit: Path | None = None
) -> None:
    """Put a failure in place of an earlier run's reports, which would otherwise still say that all is well."""
    paths = {"json": json, "markdown": markdown, "html": html, "junit": junit}
    old = {view: path for view, path in paths.items() if path and _is_old_report(path)}
    with suppress(OSError):  # it is reported at the end, when the real report fails too
        write_reports(Report(problems=[problem]), **old)


def _is_old_report(path: Path) -> bool:
    """Not a stream such as /dev/stdout, which may lead to a file too."""
    return os.path.isfile(path) and not os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))


def write_or_explain(
    report: Report, json: Path | None, markdown: Path | None, html: Path | None, junit: Path | None = None
) -> list[str]:
    """Write each view. If one cannot be written, the others say so too, and that problem is returned."""
    try:
        write_reports(report, json=json, markdown=markdown, html=html, junit=junit)
    except OSError as error:
        problem = f"a report could not be written: {error}"
        with suppress(OSError):
            failed = replace(report, problems=[*report.problems, problem])
            write_reports(failed, json=json, markdown=markdown, html=html, junit=junit)
        return [problem]
    return []
