"""Runs pytest and the `gpuequiv` command as real processes, in a project of a test's own."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
# For a conftest.py. pytest-forked 1.7.5 cannot send the reports of pytest 9.2, which hold their id as an object.
MEND_FORKED = """
import pytest_forked
def serialize(report, original=pytest_forked.serialize_report):
    return {name: value for name, value in original(report).items() if name != "_id"} | {"nodeid": report.nodeid}
pytest_forked.serialize_report = serialize
"""


@dataclass
class Result:
    code: int
    out: str
    report: dict | None = None

    def test(self, name):
        (found,) = [test for test in self.report["tests"] if test["id"].rpartition("::")[2] == name]
        return found

    def outcome(self, name):
        return self.test(name)["outcome"]

    def cells(self, name, call=0):
        return {cell["target"]: cell for cell in self.test(name)["calls"][call]["cells"]}

    def verdicts(self, name, call=0):
        return {label: cell["verdict"] for label, cell in self.cells(name, call).items()}

    def __repr__(self):
        return f"exit {self.code}\n{self.out}"


class Project:
    """A folder to write tests into. `env` applies to everything run there; None unsets."""

    def __init__(self, path, env=None):
        self.path = Path(path)
        self.temp = self.path.parent / f"{self.path.name}-tmp"
        for folder in (self.path, self.temp):
            folder.mkdir(parents=True, exist_ok=True)
        self.env = {"TMPDIR": str(self.temp), "COLUMNS": "160", "GPUEQUIV_COMMIT": "c0ffee", **(env or {})}
        # Locating reruns each failure in new processes, so only the tests of it turn it on.
        self.env.setdefault("PYTEST_ADDOPTS", "-o gpuequiv_locate=0")
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text, *, executable=False):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        if executable:
            path.chmod(0o755)
        return path

    def start(self, *argv, env=None, **options):
        unwanted = ("PYTEST_", "PYTHONDONTWRITEBYTECODE")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        merged = {
            name: value
            for name, value in {**inherited, **self.env, **(env or {})}.items()
            if value is not None
        }
        command = [sys.executable, "-P", *map(str, argv)]
        return subprocess.Popen(
            command, cwd=self.path, env=merged, text=True, stdout=subprocess.PIPE, **options
        )

    def python(self, *argv, env=None):
        process = self.start(*argv, env=env, stderr=subprocess.STDOUT)
        out, _ = process.communicate(timeout=900)
        return Result(process.returncode, out)

    def pytest(self, *args, env=None, report=True):
        path = self.temp / "report.json"
        path.unlink(missing_ok=True)
        flags = [f"--gpuequiv-json={path}"] if report else []
        result = self.python("-m", "pytest", "-p", "no:cacheprovider", "-ra", *flags, *args, env=env)
        result.report = json.loads(path.read_text()) if path.exists() else None
        return result

    def gpuequiv(self, *args, env=None):
        process = self.start("-m", "pytest_gpuequiv", *args, env=env, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=900)
        return Result(process.returncode, out + err, json.loads(out) if "--json" in args and out else None)
