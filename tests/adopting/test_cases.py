"""`gpuequiv run` over real CTest and GoogleTest."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.conftest import FAKES
from tests.support import Project

CTEST = """
add_test(launches "{python}" "{fakes}/mock_gpu.py")
add_test("a+b (x)" "{python}" "{fakes}/mock_gpu.py")
add_test(no_image "{python}" "{fakes}/mock_gpu.py" "FAT sm120" --unchecked)
add_test(fails sh -c "echo wrong sum; exit 1")
add_test(absent ./no-such-program)
add_test(skips sh -c "exit 77")
add_test(disabled false)
add_test(on_the_cpu true)
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(disabled PROPERTIES DISABLED TRUE)
"""
GTEST = """
#include <gtest/gtest.h>
TEST(Sum, Right) {}
TEST(Sum, Wrong) { EXPECT_EQ(1, 2); }
TEST(Sum, Crashes) { abort(); }
TEST(Sum, Leaves) { exit(0); }
TEST(Sum, Skips) { GTEST_SKIP() << "needs float8"; }
TEST(Sum, DISABLED_Old) { FAIL(); }
struct Sizes : testing::TestWithParam<int> {};
TEST_P(Sizes, Fits) {}
INSTANTIATE_TEST_SUITE_P(All, Sizes, testing::Values(7));
"""


def outcomes(result):
    return {test["id"]: test["outcome"] for test in result.report["tests"]}


@pytest.fixture(scope="module")
def ctest(tmp_path_factory, mock_gpus):
    if not shutil.which("ctest"):
        pytest.skip("needs CTest")
    project = Project(tmp_path_factory.mktemp("ctest") / "project", mock_gpus("90:Mock H100"))
    project.write("build/CTestTestfile.cmake", CTEST.format(python=sys.executable, fakes=FAKES))
    return project


def run_ctest(project, *filters):
    flags = "--modes=native", "--json", "--junit=r.xml"
    return project.gpuequiv("run", *flags, "--", "ctest", "--test-dir", "build", *filters)


@pytest.mark.slow
def test_ctest_has_a_row_for_each_case(ctest):
    result = run_ctest(ctest)
    assert outcomes(result) == {
        **dict.fromkeys(["launches", "a+b (x)", "on_the_cpu"], "passed"),
        **dict.fromkeys(["no_image", "fails", "absent"], "failed"),
        **dict.fromkeys(["skips", "disabled"], "skipped"),
    }, result
    assert result.code == 1 and result.verdicts("on_the_cpu") == {"sm90/native": "unchecked"}
    assert result.cells("a+b (x)")["sm90/native"]["evidence"]["launches"] == 1
    assert [finding["tests"] for finding in result.report["findings"]] == [
        ["no_image"],
        ["fails"],
        ["absent"],
    ]
    suite = ElementTree.parse(ctest.path / "r.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["8", "3", "2"]
    assert "wrong sum" in suite.find("testcase[@name='fails']/failure").text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "code", "words"),
    [
        ("launches|skips", 0, '"launches"'),
        ("skips", 1, "every case was skipped"),
        ("cpu", 1, "no case used its GPU"),
        ("nothing", 2, "lists no test"),
    ],
)
def test_exit_0_means_that_a_case_was_checked(ctest, pattern, code, words):
    result = run_ctest(ctest, "-R", pattern)
    assert result.code == code and words in result.out, result


def test_gtest_has_a_row_for_each_case(project):
    project.write("sum.cc", GTEST)
    build = "c++ sum.cc -lgtest -lgtest_main -pthread -o sum"
    if subprocess.run(build, shell=True, cwd=project.path, capture_output=True).returncode:
        pytest.skip("needs GoogleTest")
    result = project.gpuequiv("run", "--archs=cpu", "--modes=native", "--json", "--", "./sum")
    assert outcomes(result) == {
        **dict.fromkeys(["Sum.Right", "All/Sizes.Fits/0"], "passed"),
        **dict.fromkeys(["Sum.Wrong", "Sum.Crashes", "Sum.Leaves"], "failed"),
        **dict.fromkeys(["Sum.Skips", "Sum.DISABLED_Old"], "skipped"),
    }, result
    assert "needs float8" in result.test("Sum.Skips")["message"]
    assert "Expected equality" in result.cells("Sum.Wrong")["cpu/native"]["reason"]
