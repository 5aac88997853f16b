"""Where and from what a run was made."""

import os
import platform
import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_COMMIT_VARIABLES = ("GITHUB_SHA", "CI_COMMIT_SHA")


def _git(root: Path, *arguments: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        git = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return subprocess.run(git, capture_output=True, text=True, check=True, timeout=30).stdout.strip()
    return ""


def commit_of(root: Path) -> str:
    """The commit that is checked out; empty if nothing says. GPUEQUIV_COMMIT serves a copy without .git."""
    from_ci = next(filter(None, map(os.environ.get, _COMMIT_VARIABLES)), "")
    return os.environ.get("GPUEQUIV_COMMIT") or _git(root, "rev-parse", "HEAD") or from_ci


def software(root: Path) -> dict[str, str]:
    """What every live target of a session has in common."""
    found = {"python": platform.python_version(), "host arch": platform.machine(), "commit": commit_of(root)}
    with suppress(PackageNotFoundError):
        found["pytest-gpuequiv"] = version("pytest-gpuequiv")
    if _git(root, "status", "--porcelain", "--untracked-files=no"):
        found["uncommitted changes"] = "yes"
    return {name: text for name, text in found.items() if text}
