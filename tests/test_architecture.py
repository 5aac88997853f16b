"""Each package imports only those below it, no modules import in a circle, and no class name is used twice."""

import ast
import collections
import graphlib
import subprocess
import sys

import pytest

import pytest_gpuequiv
from tests.support import ROOT

PACKAGE = ROOT / "pytest_gpuequiv"
BELOW_ALL = (
    "current",
    "patching",
    "model",
    "cache",
    "redaction",
    "suggest",
)  # every package may import these
MAY_IMPORT = {
    "model": "",
    "formats": "hardware.driver",
    "hardware": "compare.result",
    "compare": "formats hardware",
    "probe": "hardware",
    "tracing": "compare.cuda formats hardware probe",
    "frameworks": "formats hardware probe tracing",
    "instruments": "formats hardware probe",
    "execution": "compare.result formats frameworks hardware instruments probe",
    "recording": "execution formats frameworks",
    "report": "compare.result",
    "config": "compare.defaults execution hardware",
    "watch": "compare formats frameworks report.model",
    "judging": "compare config execution formats hardware instruments recording report watch",
    "locating": "compare execution formats instruments judging report tracing",
    "session": "compare config execution formats hardware instruments judging known locating recording report",
    "known": "compare.result report watch.limits",
    "doctor": "config execution hardware session",
    "samples": "config execution hardware judging report session",
    "pytest_hooks": "compare config doctor execution formats frameworks hardware instruments judging known "
    "locating plugin probe recording report session watch",
    "slurm": "config hardware report session",
    "cli": "compare config doctor execution formats hardware judging probe recording report samples session slurm",
}


def modules():
    """Each module's file, by its name as `imports` spells it."""
    names = {path: path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py")}
    return {".".join(["", *parts]).removesuffix(".__init__"): path for path, parts in names.items()}


def imports(path):
    """Every name that a module imports, with ours relative to the package and led by a dot."""
    package = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.removeprefix("pytest_gpuequiv") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["", *package[: len(package) + 1 - node.level]] if node.level else []
            for alias in node.names:
                yield ".".join([*base, *filter(None, [node.module]), alias.name]).removeprefix(
                    "pytest_gpuequiv"
                )


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_import_directions(layer):
    allowed = tuple(f".{name}." for name in (layer, *BELOW_ALL, *MAY_IMPORT[layer].split()))
    found = [(path.name, name) for path in (PACKAGE / layer).rglob("*.py") for name in imports(path)]
    assert [item for item in found if item[1].startswith(".") and not f"{item[1]}.".startswith(allowed)] == []
    assert layer == "pytest_hooks" or not [item for item in found if item[1].partition(".")[0] == "pytest"]


def test_no_modules_import_in_a_circle():
    """An import inside a function counts too."""
    files = modules()
    graph = graphlib.TopologicalSorter()
    for module, path in files.items():
        for name in imports(path):
            imported = name if name in files else name.rpartition(".")[0]
            if name.startswith("."):
                graph.add(module, imported)
    graph.prepare()  # raises CycleError, which lists the circle


def test_no_class_name_is_used_twice():
    homes = collections.defaultdict(list)
    for module, path in modules().items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_every_package_has_a_rule():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == {*MAY_IMPORT}


def test_every_public_name_loads():
    assert [
        getattr(pytest_gpuequiv, name).__name__ for name in pytest_gpuequiv.__all__
    ] == pytest_gpuequiv.__all__


@pytest.mark.parametrize(
    "module",
    ["probe.inside", "frameworks.triton.entry", "frameworks.cupy.compiling", "frameworks.torch.pose"],
)
def test_what_runs_in_a_users_interpreter_needs_only_the_standard_library(module):
    subprocess.run(
        [sys.executable, "-S", "-E", "-c", f"import pytest_gpuequiv.{module}"], cwd=ROOT, check=True
    )
