import re
import tomllib

import pytest

from pytest_gpuequiv.slurm.settings import ArchRequest, read_settings


def requests(text, arch_names=()):
    return read_settings(tomllib.loads(text), arch_names).requests


def test_an_archs_own_settings_win_and_setup_lines_add_up():
    found = requests("""
        account = "ml"
        partition = "gpu"
        shards = 2
        setup = ["module load cuda"]
        sbatch = { exclusive = true, mail-type = "FAIL" }
        [archs.H100]
        partition = "hopper"
        gres = "gpu:h100:1"
        account = ""
        time = "1:30:00"
        setup = ["make"]
        sbatch = { exclusive = false, nice = 0 }
    """)
    options = {"time": "1:30:00", "partition": "hopper", "gres": "gpu:h100:1", "mail_type": "FAIL", "nice": 0}
    assert found == {"sm90": ArchRequest("sm90", options, ("module load cuda", "make"), None, 2)}


@pytest.mark.parametrize(
    ("text", "gres"),
    [
        ("[archs.sm90]", "gpu:1"),
        ("[archs.cpu]", None),
        ("[archs.sm90]\ngres = ''", None),
        ("[archs.sm90]\nsbatch = { gpus-per-node = 2 }", None),
    ],
)
def test_a_gpu_arch_asks_for_one_gpu_unless_told_otherwise(text, gres):
    (request,) = requests(text).values()
    assert request.options.get("gres") == gres


def test_other_vendors_archs():
    assert list(requests('[archs.xcore1000]\n[archs."8.0"]', ["xcore1000"])) == ["xcore1000", "sm80"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no arch has Slurm settings: add [tool.gpuequiv.slurm.archs.sm90]"),
        ("archs = ['sm90']", "slurm.archs=['sm90']: it must be a table"),
        ("archs.sm90 = 'hopper'", "slurm.archs.sm90='hopper': it must be a table"),
        ("[sm90]\npartition = 'a'", "slurm.sm90: an arch's table is slurm.archs.NAME"),
        ("[archs.9.0]", 'slurm.archs."9.0"'),
        ("[archs.sn90]", "did you mean 'sm90'"),
        ("[archs.sm90]\n[archs.h100]", "sm90 has two"),
        (
            "[archs.sm90]\npartion = 'a'",
            "slurm.archs.sm90 has no setting 'partion' (did you mean 'partition'?)",
        ),
        ("[archs.sm90]\nnice = 1", "sbatch = { nice = ... }"),
        ('[archs.sm90]\npartition = "a\\nb"', "one line of text"),
        ("[archs.sm90]\ntime = '2h'", "time='2h': it must be a number of minutes"),
        ("[archs.sm90]\ntime = 01:30:00", 'text such as "1:30:00"'),
        ("[archs.sm90]\nmem = 32", 'mem=32: it must be text such as "32G"'),
        ("[archs.sm90]\nshards = true", "shards=True"),
        ("[archs.sm90]\nshards = 100000", "1 to 256"),
        ("[archs.sm90]\nsetup = 'module load cuda'", "a list of shell commands"),
        ("[archs.sm90]\nsbatch = { --exclusive = true }", "without its leading dashes"),
        ("[archs.sm90]\nsbatch = { job-name = 'x' }", "cannot follow its jobs"),
        ("folder = 3\n[archs.sm90]", "slurm.folder=3"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        requests(text)
