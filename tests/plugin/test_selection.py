"""Options, devices and targets, on mock GPUs."""

import pytest

from pytest_gpuequiv.hardware.archs import parse_archs

A100, H100, H200, B200 = "80:Mock A100", "90:Mock H100", "90:Mock H200", "100:Mock B200"
SIMPLE = """
import mock_gpu, pytest
from pytest_gpuequiv import current_target

def body():
    mock_gpu.launch()
    return 1.0

def test_it(gpuequiv): gpuequiv.run(body).assert_equivalent()
"""


@pytest.mark.parametrize(
    "text",
    ["sm90", "sm_90", "SM90", "90", "9.0", "9.0+PTX", "sm90a", "compute_90", "h100", "H200; 9.0a, 90 "],
)
def test_spellings(text):
    assert parse_archs(text) == ["sm90"]


def test_a_geforce_name_gives_its_arch():
    assert parse_archs("rtx2080 RTX2050 rtx4090 rtx5070") == ["sm75", "sm86", "sm89", "sm120"]


@pytest.mark.parametrize("name", ["rtx2000", "rtx3000", "rtx4000", "rtx4500", "RTX5000", "rtx6000"])
def test_a_workstation_name_is_ambiguous(name):
    with pytest.raises(ValueError, match=r"ambiguous.*sm75 for a Quadro"):
        parse_archs(name)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--gpuequiv-archs=h10o", "did you mean 'h100'"),
        ("--gpuequiv-archs=", "empty"),
        ("--gpuequiv-archs=sm90", "sm90 is required but missing (no GPU is visible"),
        ("--gpuequiv-modes=jit", "unknown mode 'jit'"),
        ("--gpuequiv-timeout=soon", "timeout='soon'"),
        ("--gpuequiv-evidence=yes", "one of off, check, strict"),
        ("--gpuequiv-baseline=sm80/native", "not among the archs"),
        ("--gpuequiv-devices=7", "'7' is not 'all'"),
        ("--gpuequiv-record=rec", "nothing to record"),
        ("--gpuequiv-replay=nowhere", "does not exist"),
        ("--gpuequiv-shard=3/2", "not a shard"),
    ],
)
def test_usage_errors(project, flag, words):
    result = project.pytest(flag)
    assert result.code == 4 and words in result.out, result


def test_unused_it_loads_and_prints_nothing(project):
    source = """
    import sys
    def test_it():
        ours = sorted(name for name in sys.modules if name.startswith(("pytest_gpuequiv", "numpy", "pynvml")))
        assert ours == ["pytest_gpuequiv", "pytest_gpuequiv.plugin"]
    """
    project.write("test_it.py", source)
    result = project.pytest(
        "-q", "-p", "pytest_gpuequiv.plugin", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, report=False
    )
    assert result.code == 0 and "gpuequiv" not in result.out, result


@pytest.mark.parametrize("request_it", ["gpuequiv", "request"])
def test_with_no_gpu_a_test_skips_with_the_reason(project, request_it):
    source = f"def test_it({request_it}, request_=0):\n    "
    source += "gpuequiv" if request_it == "gpuequiv" else "request.getfixturevalue('gpuequiv')"
    project.write("test_it.py", source + ".run(abs, 1)")
    result = project.pytest(report=False)
    assert result.code == 0 and "1 skipped" in result.out and "no GPU is visible" in result.out, result


def test_named_archs_that_no_test_used_fail_the_session(project):
    project.write("test_it.py", "def test_it(): assert True")
    result = project.pytest("--gpuequiv-archs=cpu")
    assert result.code == 1 and "no test ran on it" in result.out
    assert project.pytest("--gpuequiv-archs=sm90", "--collect-only").code == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "pytest.ini",
            "[pytest]\ngpuequiv_archs = sm90,cpu\ngpuequiv_allow_missing = true\ngpuequiv_timeout = 50",
        ),
        (
            "pyproject.toml",
            '[tool.pytest.ini_options]\ngpuequiv_archs = ["sm90", "cpu"]\ngpuequiv_allow_missing = true',
        ),
        (
            "pyproject.toml",
            '[tool.pytest]\ngpuequiv_archs = [90, "cpu"]\ngpuequiv_allow_missing = true\ngpuequiv_timeout = 50',
        ),
    ],
)
def test_ini_twins_and_allow_missing(project, name, text):
    if "[tool.pytest]" in text and pytest.version_tuple < (9,):
        pytest.skip("native TOML came with pytest 9")
    (project.path / "pytest.ini").unlink()
    project.write(name, text)
    project.write("test_it.py", "def test_it(gpuequiv): gpuequiv.run(abs, 1).assert_equivalent()")
    result = project.pytest()
    assert result.code == 0, result
    assert result.verdicts("test_it") == {
        "cpu/native": "identical",
        "cpu/baseline": "identical",
        "sm90": "missing",
    }


@pytest.mark.parametrize(
    ("gpus", "flags", "labels"),
    [
        ([B200, H100, H100], [], "sm90/native sm100/native"),
        ([H100, H200], [], "sm90/native@h100 sm90/native@h200"),
        ([H100, H100], ["--gpuequiv-devices=all"], "sm90/native@gpu0 sm90/native@gpu1"),
        ([A100, H100, B200], ["--gpuequiv-archs=b200;cpu"], "cpu/native sm100/native"),
        ([A100, H100, B200], ["--gpuequiv-devices=0,GPU-00000002"], "sm80/native sm100/native"),
    ],
)
def test_labels(project, mock_gpus, gpus, flags, labels):
    project.write(
        "test_it.py",
        SIMPLE.replace("mock_gpu.launch()", "current_target().arch == 'cpu' or mock_gpu.launch()"),
    )
    result = project.pytest("--gpuequiv-modes=native", *flags, env=mock_gpus(*gpus))
    assert result.code == 0 and list(result.cells("test_it")) == labels.split(), result
    assert result.test("test_it")["calls"][0]["baseline"] == labels.split()[0]


@pytest.mark.parametrize(
    ("env", "archs"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0", "MOCK_REVERSED": "1"}, ["sm103"]),
        ({"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ["sm120"]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-00000001,nonsense,GPU-00000000"}, ["sm103"]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-0000000"}, []),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, []),
        (
            {
                "CUDA_VISIBLE_DEVICES": "MIG-00000001-0000-0000-0000-000000000000",
                "MOCK_GPUS": "120:A,90:B MIG",
            },
            ["sm90"],
        ),
    ],
)
def test_visible_devices(project, mock_gpus, env, archs):
    result = project.gpuequiv(
        "doctor", "--json", "--modes=ptx", env=mock_gpus("120:Mock 5090", "103:Mock B300") | env
    )
    assert [gpu["arch"] for gpu in result.report["gpus"]] == archs
    assert [item["status"] for item in result.report["launches"]] == ["ok"] * len(archs)


def test_a_worker_on_the_wrong_card_is_an_error(suite, mock_gpus):
    result = suite(SIMPLE, "--gpuequiv-archs=sm90", env={**mock_gpus(H100, B200), "MOCK_WRONG_CARD": "1"})
    assert "but CUDA gave it sm100" in result.cells("test_it")["sm90/native"]["reason"]


def test_markers_baselines_own_modes_and_limits(suite, mock_gpus):
    source = (
        SIMPLE
        + """
import os, sys, numpy as np
def by_arch(): return body() * np.full(8, 1 + 1e-3 * (current_target().arch == "sm100"), "float32")

def test_across(gpuequiv): gpuequiv.run(lambda: by_arch().astype("float64")).assert_equivalent()
def test_within(gpuequiv): gpuequiv.run(lambda: by_arch().astype("float64")).assert_equivalent(within="arch")
def test_limits(gpuequiv): gpuequiv.run(by_arch).assert_equivalent()
def test_no_baseline(gpuequiv):
    gpuequiv.run(lambda: mock_gpu.launch("FAT sm90 sm100")).assert_equivalent()

@pytest.mark.gpuequiv(min_arch="10.0")
def test_min_arch(gpuequiv): gpuequiv.run(body).assert_equivalent()

@pytest.mark.gpuequiv(modes="no_tf32", archs="sm90")
def test_own_mode(gpuequiv):
    assert dict(gpuequiv.run(lambda: body() and os.environ["NVIDIA_TF32_OVERRIDE"])) == {"sm90/no_tf32": "0"}

@pytest.mark.gpuequiv(gpus=2, modes="native")
def test_two_gpus(gpuequiv):
    (cards,) = gpuequiv.run(lambda: body() and os.environ["CUDA_VISIBLE_DEVICES"]).values()
    assert cards.count("GPU-") == 2
"""
    )
    config = "[modes.no_tf32]\nNVIDIA_TF32_OVERRIDE = 0\n[limits.b200.float32]\nrel_l2 = 2e-3"
    result = suite(
        source,
        "--gpuequiv-baseline=10.0/ptx",
        env=mock_gpus(H100, H100, B200),
        files={"gpuequiv.toml": config},
    )
    assert "Mock B200 (sm100, capability 10.0, 80 GiB, driver 580.0" in result.out
    assert list(result.verdicts("test_across").values()) == ["differs", "differs", "identical", "identical"]
    assert "the baseline sm100/ptx did not run" in result.test("test_no_baseline")["message"]
    assert list(result.cells("test_min_arch")) == ["sm100/native", "sm100/ptx"]
    assert "too few GPUs" in result.cells("test_two_gpus")["sm100"]["reason"]
    failed = [test["id"].partition("::")[2] for test in result.report["tests"] if test["outcome"] != "passed"]
    assert failed == ["test_across", "test_no_baseline"], result


def test_nothing_to_compare_is_a_skip_where_no_arch_was_named(suite, mock_gpus):
    result = suite(SIMPLE, "--gpuequiv-modes=native", env=mock_gpus(H100))
    assert result.outcome("test_it") == "skipped" and "nothing to compare" in result.out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("limit = 1", "did you mean 'limits'"),
        ('archs = "sm90"', "gpuequiv_archs"),
        ("[limits.float32]\nrel_l2 = -1", "rel_l2=-1"),
        ("[modes.ptx]\nA = 1", "cannot be called 'ptx'"),
        ("[modes.configs]\nA = 1", "cannot be called 'configs'"),
        ("[preflight]\nmin_driver = '570.86'", "not a CUDA version"),
        ("max_workers = ", "gpuequiv.toml"),
    ],
)
def test_a_bad_config_is_a_usage_error(project, text, words):
    project.write("gpuequiv.toml", text)
    result = project.pytest(report=False)
    assert result.code == 4 and words in result.out, result


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_reads_however_it_was_saved(tmp_path, encoding):
    from pytest_gpuequiv.config.file import load_config

    (tmp_path / "gpuequiv.toml").write_text("# größe\r\nmax_workers = 3\r\n", encoding, newline="")
    assert load_config(tmp_path / "below").max_workers == 3
