"""Reports as files: JSON both ways, Markdown, HTML and JUnit."""

import json as jsonlib
from pathlib import Path

from .findings import find
from .junit import to_junit
from .kernels import kernel_rows
from .markdown import to_markdown
from .model import OUTCOMES, Report
from .page import to_html
from .plain import exact_integers, from_plain, to_plain

FORMAT = "gpuequiv-report"
VERSION = 1
SCHEMA = Path(__file__).with_name("report.schema.json")


def to_json(report: Report, *, summed_up: bool = True) -> str:
    """Strict JSON in ASCII, as `SCHEMA` describes it. `summed_up` adds the findings and the table of kernels."""
    document = {"format": FORMAT, "version": VERSION, "passed": report.passed, **to_plain(report)}
    if summed_up:
        document |= to_plain({"findings": find(report), "kernels": kernel_rows(report)})
    return jsonlib.dumps(document, allow_nan=False)


def from_json(text: str) -> Report:
    """Read a saved JSON report. Fields that a later release added are ignored.

    Args:
        text: what `--gpuequiv-json` wrote, or what a `gpuequiv` command printed with `--json`.

    Raises:
        ValueError: it is no report, is damaged, or has another version of the format.
    """
    try:
        data = jsonlib.loads(text.removeprefix("\ufeff"), object_hook=exact_integers)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not a gpuequiv report: it is not JSON, or is cut short ({error}).") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(
            f'not a gpuequiv report: it lacks "format": "{FORMAT}". Write one with --gpuequiv-json.'
        )
    if data.get("version") != VERSION:
        raise ValueError(
            f"the report has version={data.get('version')!r}, and this release reads version {VERSION}: "
            "read it with the release of pytest-gpuequiv that wrote it."
        )
    try:
        report = from_plain(data, Report)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the report is damaged: {error}.") from None
    for test in report.tests:
        if test.outcome not in OUTCOMES:
            raise ValueError(f"the report is damaged: {test.id!r} has outcome={test.outcome!r}.")
    return report


def write_reports(
    report: Report,
    *,
    json: Path | None = None,
    markdown: Path | None = None,
    html: Path | None = None,
    junit: Path | None = None,
) -> None:
    """Write each view that is given a path. Missing folders are created, and existing files are replaced.

    Args:
        report: the results to draw.
        json: where to write the JSON view, which `from_json` reads back.
        markdown: where to write the Markdown view.
        html: where to write the HTML page.
        junit: where to write the JUnit view.

    Raises:
        OSError: a file could not be written. The others have been written all the same.
    """
    errors = []
    views = (
        (json, lambda report: to_json(report) + "\n"),
        (markdown, to_markdown),
        (html, to_html),
        (junit, to_junit),
    )
    for path, view in views:
        if path is None:
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Written in place: the path may be /dev/stdout, or the file that a CI runner has open.
            path.write_bytes(view(report).encode(errors="backslashreplace"))
        except OSError as error:
            errors.append(f"cannot write the report {path}: {error}")
    if errors:
        raise OSError("; ".join(errors))
