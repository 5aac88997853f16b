"""The planted Triton bugs of reference_kernels/ are found with no GPU, and their healthy twins pass."""

import shutil

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

CARDS = "a100", "rtx4090", "h100"
# For each example: the cards that must fail, and words of the cause.
BUGS = {
    "test_too_much_shared_memory": (["rtx4090"], "needs 147456 bytes of shared memory", "limit is 101376"),
    "test_missing_dtype": (["a100"], "widen_kernel (triton_ops.py:", "does not compile for sm80", "fp8e4nv"),
    "test_missing_instruction": (["a100", "rtx4090"], "negate_kernel", "requires .target sm_90"),
    "test_branch_by_capability": (["a100", "rtx4090"],),
    "test_branch_by_name": (["rtx4090"],),
    "test_branch_by_shared_memory": (["rtx4090"],),
    "test_sm_count": (["a100", "rtx4090"],),
    "test_bad_config": (list(CARDS), "tuned_sum_kernel", "BLOCK=8"),
    "test_unwritten_tail": (list(CARDS), "unwritten in 232 of 1,000"),
}
# One session runs each example both ways, since most of its time goes to starting.
BOTH_WAYS = """
import pytest

@pytest.fixture(params=[True, False], ids=["planted", "healthy"])
def planted(request):
    return request.param
"""


@pytest.fixture(scope="module")
def result(host_project):
    shutil.copytree(ROOT / "reference_kernels/other_cards", host_project.path / "other_cards")
    host_project.write("other_cards/conftest.py", BOTH_WAYS)
    flags = f"--gpuequiv-as={','.join(CARDS)}", "--gpuequiv-archs=cpu", "--gpuequiv-modes=configs"
    return host_project.pytest(
        "other_cards/test_plain_triton.py", "--gpuequiv-wrap", "--gpuequiv-locate=0", *flags
    )


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_fails_on_its_cards_with_its_cause(result, name):
    cards, *words = BUGS[name]
    verdicts = result.verdicts(f"{name}[planted]")
    failing = [label for label, verdict in verdicts.items() if verdict in ("differs", "error")]
    assert failing == [f"cpu/as-{card}" for card in cards], result
    assert all(word in str(result.test(f"{name}[planted]")["calls"]) for word in words), result


@pytest.mark.parametrize("name", BUGS)
def test_its_healthy_twin_passes(result, name):
    verdicts = result.verdicts(f"{name}[healthy]")
    assert result.outcome(f"{name}[healthy]") == "passed", result
    assert set(verdicts.values()) <= {"identical", "close", "passed", "compiles"}, result


def test_nothing_looks_like_a_gpu_run(result):
    assert {target["arch"] for target in result.report["targets"]} == {"cpu"}
    assert "ran in Triton's interpreter" in result.out and "ran as on that card" not in result.out, result
    assert result.report["problems"] == []
