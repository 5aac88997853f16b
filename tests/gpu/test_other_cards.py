"""Each planted bug passes a plain run and fails with its true cause. Its healthy twin passes on every stand-in."""

import shutil

import pytest

from pytest_gpuequiv.hardware.cards import CARDS
from tests.support import ROOT, Project

PLANTED = {"PLANT_ALL": "1"}
EVERYTHING = "--gpuequiv-as=a100,rtx4090,b200", "--gpuequiv-modes=native,configs"

# For each example: the modes that must fail, and words of the cause.
TRITON_BUGS = {
    "test_too_much_shared_memory": (["as-rtx4090"], "matmul_kernel (triton_ops.py:", "limit is 101376"),
    "test_missing_dtype": (
        ["as-a100"],
        "widen_kernel (triton_ops.py:",
        "does not compile for sm80",
        "fp8e4nv",
    ),
    "test_missing_instruction": (["as-a100", "as-rtx4090"], "negate_kernel", "requires .target sm_90"),
    "test_branch_by_capability": (["as-a100", "as-rtx4090"],),
    "test_branch_by_name": (["as-rtx4090"],),
    "test_branch_by_shared_memory": (["as-rtx4090"],),
    "test_sm_count": (["as-a100", "as-rtx4090", "as-b200"],),
    "test_bad_config": (["configs", "as-a100", "as-rtx4090", "as-b200"], "tuned_sum_kernel", "BLOCK=8"),
    "test_unwritten_tail": (["native", "as-a100", "as-rtx4090", "as-b200"], "unwritten in 232 of 1,000"),
}
CUDA_BUGS = {
    "test_cuda[too_much_shared_memory]": (["as-rtx4090"], "through_shared", "143360", "101376"),
    "test_cuda[missing_feature]": (["as-a100", "as-rtx4090"], "scale", "cluster"),
    "test_cuda[branch_by_cuda_arch]": (["as-a100", "as-rtx4090"],),
    "test_cuda[branch_in_host_code]": (["as-a100", "as-rtx4090"],),
    "test_cuda[sm_count]": (["as-a100", "as-rtx4090"], "in_two_phases", "cooperative"),
    "test_cuda[uncleared_accumulator]": (["native", "as-a100", "as-rtx4090", "as-b200"], "unwritten"),
}
EXAMPLES = {"test_triton.py": TRITON_BUGS, "test_cuda.py": CUDA_BUGS}
EXAMPLES |= {"test_plain_triton.py": TRITON_BUGS, "test_plain_cuda.py": CUDA_BUGS}


@pytest.fixture
def run(tmp_path, gpu):
    if gpu.arch != "sm90" or not shutil.which("nvcc"):
        pytest.skip("the bugs hide on sm90, and some need nvcc")
    pytest.importorskip("triton")
    project = Project(tmp_path / "project")
    shutil.copytree(ROOT / "reference_kernels/other_cards", project.path / "other_cards")

    def run(file, *flags, env=None):
        wrap = ["--gpuequiv-wrap"] if "plain" in file else []
        return project.pytest(f"other_cards/{file}", *wrap, *flags, env=env)

    return run


def failing_modes(result, name):
    verdicts = result.verdicts(name)
    modes = [label.removeprefix("sm90/") for label in verdicts if verdicts[label] in ("differs", "error")]
    # A wrapped test that fails its own assert everywhere does so in the mode configs too.
    return [mode for mode in modes if mode != "configs" or "native" not in modes]


@pytest.mark.parametrize("file", EXAMPLES)
def test_planted_bugs_pass_a_plain_run(run, file):
    result = run(file, "--gpuequiv-modes=native", "--gpuequiv-poison=off", env=PLANTED)
    assert [result.outcome(name) for name in EXAMPLES[file]] == ["passed"] * len(EXAMPLES[file]), result


@pytest.mark.parametrize("file", EXAMPLES)
def test_planted_bugs_fail_with_their_causes(run, file):
    result = run(file, *EVERYTHING, env=PLANTED)
    found = {name: failing_modes(result, name) for name in EXAMPLES[file]}
    assert found == {name: modes for name, (modes, *_) in EXAMPLES[file].items()}, result
    for name, (_, *words) in EXAMPLES[file].items():
        assert all(word in str(result.test(name)["calls"]) for word in words), (name, result)
    assert "plain" not in file or "pytest_gpuequiv/frameworks/" not in result.out, result


@pytest.mark.parametrize(
    ("file", "cards"),
    [
        (file, ",".join(list(CARDS)[start::3]))
        for file in ("test_triton.py", "test_cuda.py")
        for start in range(3)
    ]
    + [(file, "a100,rtx4090,b200") for file in ("test_plain_triton.py", "test_plain_cuda.py")],
)
def test_healthy_twins_pass_on_every_stand_in(run, file, cards):
    result = run(file, f"--gpuequiv-as={cards}", "--gpuequiv-modes=native,configs")
    assert [result.outcome(name) for name in EXAMPLES[file]] == ["passed"] * len(EXAMPLES[file]), result
    for name in EXAMPLES[file]:
        verdicts = result.verdicts(name)
        assert all(verdicts[f"sm90/as-{card}"] != "unavailable" for card in cards.split(",")), result
