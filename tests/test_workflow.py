"""The copyable GitHub Actions workflow, and the project's own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

WORKFLOW = Path(__file__).parents[1] / "examples" / "github-actions.yml"
NO_GPU_WORKFLOW = WORKFLOW.with_name("github-actions-no-gpu.yml")
OWN_WORKFLOW = Path(__file__).parents[1] / ".github" / "workflows" / "ci.yml"
TEXT = WORKFLOW.read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize(
    "workflow", [WORKFLOW, NO_GPU_WORKFLOW, OWN_WORKFLOW], ids=["example", "no-gpu", "own"]
)
def test_it_passes_actionlint(workflow):
    done = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_projects_own_workflow_calls_the_ci_script():
    assert "run: .ci/run\n" in OWN_WORKFLOW.read_text()
    assert os.access(OWN_WORKFLOW.parents[2] / ".ci" / "run", os.X_OK)


def test_the_comparison_requires_every_arch_of_the_matrix():
    matrix = re.search(r"arch: \[(.*)\]", TEXT)[1].split(", ")
    assert matrix == re.search(r"ARCHS: (.*)", TEXT)[1].split(",") == ["sm80", "sm86", "sm90", "sm100"]


def test_its_commands_record_and_compare(tmp_path):
    """With `cpu` for the arch, and a move for the upload and the download."""
    doctor, record, compare = re.findall(r"run: ((?:gpuequiv|pytest) .*)", TEXT)
    (tmp_path / "test_a.py").write_text(
        "def test_a(gpuequiv):\n    gpuequiv.run(abs, -1.5).assert_equivalent()\n"
    )
    summary = tmp_path / "summary"

    def shell(command, archs="cpu"):
        env = {
            "ARCH": archs,
            "ARCHS": archs,
            "RUNNER_TEMP": str(tmp_path),
            "GITHUB_STEP_SUMMARY": str(summary),
        }
        env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return subprocess.run(["bash", "-ec", command], cwd=tmp_path, env=os.environ | env).returncode

    assert (
        shell(f"{doctor}\n{record}\nmkdir recordings\nmv recording recordings/recording-cpu\n{compare}") == 0
    )
    assert "1 passed on 2 targets" in summary.read_text() and (tmp_path / "report.html").exists()
    assert shell(compare, "cpu,sm100") == 1
    assert "sm100" in summary.read_text()
