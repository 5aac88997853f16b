"""Workflow commands that make GitHub Actions mark the line of each finding."""

import os
from pathlib import Path

from .findings import Finding, find
from .model import Report
from .text import one_line

_GIT_SECONDS = 30


def annotations(report: Report, root: Path) -> list[str]:
    """One line for each finding; none unless this is a job of GitHub Actions. Test ids start at `root`."""
    findings = find(report) if os.environ.get("GITHUB_ACTIONS") == "true" else []
    if not findings:
        return []
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    tracked = _tracked_files(workspace)
    lines = []
    for finding in findings:
        properties = _place(finding, root, workspace, tracked) | {"title": f"gpuequiv: {finding.heading}"}
        listed = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
        message = "%0A".join(_data(line) for line in (finding.text, *finding.details))
        lines.append(f"::error {listed}::{message}")
    return lines


def _place(finding: Finding, root: Path, workspace: Path, tracked: list[str]) -> dict[str, str]:
    """The finding's own line if that is in the repository, and otherwise its first test's file."""
    file = finding.file and _in_repository(finding.file, root, workspace, tracked)
    if file:
        return {"file": file, "line": str(finding.line or 1)}
    file = _in_repository(finding.tests[0].partition("::")[0], root, workspace, tracked)
    return {"file": file} if file else {}


def _in_repository(file: str, root: Path, workspace: Path, tracked: list[str]) -> str:
    """The path from the top of the checkout. It is also found from a bare name, or an installed copy's path."""
    for folder in (Path.cwd(), root):
        path = Path(os.path.realpath(folder / file))
        if os.path.isfile(path) and path.is_relative_to(workspace) and "site-packages" not in path.parts:
            return str(path.relative_to(workspace))
    ending = "/" + file.rpartition("/site-packages/")[2]
    matches = [name for name in tracked if f"/{name}".endswith(ending)]
    return matches[0] if len(matches) == 1 else ""


def _tracked_files(workspace: Path) -> list[str]:
    import subprocess  # a slow import, which only a job with findings needs

    try:
        listed = subprocess.run(
            ["git", "ls-files", "-z"], cwd=workspace, capture_output=True, timeout=_GIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return os.fsdecode(listed.stdout).split("\0")


def _data(text: str) -> str:
    return one_line(text).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
