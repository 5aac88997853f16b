"""The views of a real pytest run, under xdist, on a mock GPU."""

import json
from xml.etree import ElementTree

import jsonschema
import pytest

from pytest_gpuequiv.report.files import SCHEMA

TESTS = """
    import mock_gpu, numpy as np, pytest
    from pytest_gpuequiv import current_target

    def kernel(fault):
        mock_gpu.launch("FAT sm90" if fault == "no-ptx" else mock_gpu.EVERYWHERE)
        result = np.ones((8, 8), "float32")
        if current_target().mode == "ptx":
            assert fault != "raises"
            result[7] = np.nan if fault == "nan" else 1
        return result

    @pytest.mark.parametrize("fault", ["none", "nan", "raises", "no-ptx"])
    def test_kernel(gpuequiv, fault):
        gpuequiv.run(kernel, fault).assert_equivalent(expected=np.ones((8, 8), "float32"))
"""


def test_every_view_holds_every_test(project, mock_gpus):
    pytest.importorskip("xdist")
    project.write("test_it.py", TESTS)
    flags = ["--gpuequiv-html=out/r.html", "--gpuequiv-markdown=out/r.md", "--junitxml=out/r.xml"]
    result = project.pytest("-n2", *flags, env=mock_gpus("90:Mock H100"))
    jsonschema.validate(result.report, json.loads(SCHEMA.read_text()))
    for text in (result.out, *((project.path / "out" / name).read_text() for name in ("r.html", "r.md"))):
        assert "2 failed, 2 passed on 2 targets" in text
    properties = ElementTree.parse(project.path / "out/r.xml").findall(".//*[@name='gpuequiv:sm90/ptx']")
    assert sorted(item.get("value") for item in properties) == [
        "differs",
        "error",
        "identical",
        "unavailable",
    ]
