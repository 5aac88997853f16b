import pytest

from pytest_gpuequiv.report.markdown import to_markdown
from pytest_gpuequiv.report.model import Case, Rate, Report, TargetInfo
from pytest_gpuequiv.report.text import one_line
from tests.report.samples import AWKWARD, UNWRITTEN, awkward_report, suite

MIB = 1 << 20


def test_the_verdict_then_failures_then_passes():
    text = to_markdown(suite(2, 1))
    assert text.startswith("## ❌ gpuequiv: 1 failed, 2 passed on 4 targets\n")
    row = "| `tests/test_ops.py::test_bad[0]` | **failed** | baseline | identical | **differs** | close |"
    assert text.index("### 1 finding") < text.index(row) < text.rindex(UNWRITTEN) < text.index("test_op0[0]")
    assert "NVIDIA B200, recorded" in text and "commit abc123" in text
    assert to_markdown(Report()).startswith("## ⚠️")


def test_a_huge_report_fits_a_job_summary_and_says_what_is_left_out():
    report = suite(5000, 2000)
    for number, test in enumerate(report.tests):
        test.id = f"tests/test_ops.py::test_{number}"  # each failure is a finding
    wide = "€" * 5000
    report.problems = report.notes = [wide] * 100
    report.rates = [Rate(wide, wide, 1, 2)] * 100
    report.targets = [*report.targets, *(TargetInfo(f"t{n}", "", "", wide) for n in range(10))]
    report.tests += [Case(f"s{n}", "skipped", f"{n}{wide}") for n in range(100)]
    text = to_markdown(report)
    assert MIB / 2 < len(text.encode()) < MIB
    assert "more failures did not fit" in text and "more tests did not fit" in text
    assert text.count("<details") == text.count("</details>")


@pytest.mark.parametrize(
    "text", [AWKWARD, "a\\|b", "`", "# h\n\n    code\n- item", "~~x~~ _y_ ![i](u) &amp; <b>"]
)
def test_users_text_stays_text(text):
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"])

    def tokens(report):
        return [inner for token in parser.parse(to_markdown(report)) for inner in token.children or [token]]

    awkward, plain = tokens(awkward_report(text)), tokens(awkward_report("plain"))
    assert [token.type for token in awkward] == [token.type for token in plain]
    assert one_line(text) in [token.content for token in awkward if token.type == "code_inline"]
    markup = [[t.content.count("<") for t in found if t.type == "html_block"] for found in (awkward, plain)]
    assert markup[0] == markup[1]
