"""Reports as files: JSON both ways, Markdown and HTML."""

import json as jsonlib
import math
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from ..compare.result import ErrorMap, Measure
from .model import VERDICTS, Case, Cell, Rate, Report, TargetInfo

FORMAT = "gpuequiv-report"
VERSION = 1
SCHEMA = Path(__file__).with_name("report.schema.json")
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def to_json(report: Report) -> str:
    """Strict JSON in ASCII. A number that is not finite is the string "NaN", "Infinity" or "-Infinity"."""
    document = {"format": FORMAT, "version": VERSION, "passed": report.passed, **strict(report)}
    return jsonlib.dumps(document, allow_nan=False)


def strict(value: Any) -> Any:
    """`value` in the types that every JSON parser accepts."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else jsonlib.dumps(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, dict):
        return {strict(str(key)): strict(item) for key, item in value.items()}
    if is_dataclass(value):
        return {field.name: strict(getattr(value, field.name)) for field in fields(value)}
    return strict(value.tolist() if hasattr(value, "tolist") else str(value))


def from_json(text: str) -> Report:
    """Read what `to_json` wrote. Fields that a later release added are ignored."""
    try:
        data = jsonlib.loads(text.removeprefix("\ufeff"))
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
        return Report(
            targets=[TargetInfo(**_known(TargetInfo, item)) for item in data["targets"]],
            tests=[_case(item) for item in data["tests"]],
            problems=list(data["problems"]),
            notes=list(data["notes"]),
            rates=[Rate(**_known(Rate, item)) for item in data["rates"]],
            title=data["title"],
        )
    except KeyError as error:
        raise ValueError(f"the report is damaged: the field {error} is missing.") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"the report is damaged: {error}.") from None


def _known(kind: Any, item: dict[str, Any]) -> dict[str, Any]:
    return {field.name: item[field.name] for field in fields(kind)}


def _case(data: dict[str, Any]) -> Case:
    if data["outcome"] not in ("passed", "failed", "skipped"):
        raise ValueError(f"{data['id']!r} has outcome={data['outcome']!r}")
    for call in data["calls"]:
        call["cells"] = [_known(Cell, cell) for cell in call["cells"]]
        for cell in call["cells"]:
            if cell["verdict"] not in VERDICTS:
                raise ValueError(f"{data['id']!r} has verdict={cell['verdict']!r}")
            for judgement in cell["judgements"]:
                _restore_numbers(judgement["comparison"])
    return Case.from_dict(data)


def _restore_numbers(comparison: dict[str, Any]) -> None:
    def number(value: Any) -> Any:
        return _NOT_FINITE.get(value, value)

    comparison["measures"] = [
        {**_known(Measure, item), "observed": number(item["observed"]), "allowed": number(item["allowed"])}
        for item in comparison["measures"]
    ]
    if found := comparison["error_map"]:
        tiles = [[*map(number, row)] for row in found["tiles"]]
        edges = [*map(number, found["edges"])]
        comparison["error_map"] = {**_known(ErrorMap, found), "tiles": tiles, "edges": edges}
    for part in comparison["parts"]:
        _restore_numbers(part)


def write_reports(
    report: Report, *, json: Path | None = None, markdown: Path | None = None, html: Path | None = None
) -> None:
    """Write each view that has a path. One that cannot be written does not cost the others."""
    errors = []
    for path, view in ((json, _json_file), (markdown, _markdown_file), (html, _html_file)):
        if path is not None:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                # Written in place: the path may be /dev/stdout, or the file that a CI runner has open.
                path.write_bytes(view(report).encode(errors="backslashreplace"))
            except OSError as error:
                errors.append(f"cannot write the report {path}: {error}")
    if errors:
        raise OSError("; ".join(errors))


def _json_file(report: Report) -> str:
    return to_json(report) + "\n"


def _markdown_file(report: Report) -> str:
    from .markdown import to_markdown

    return to_markdown(report)


def _html_file(report: Report) -> str:
    from .page import to_html

    return to_html(report)
