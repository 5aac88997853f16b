"""The JUnit view of a `gpuequiv` command. pytest writes its own."""

from xml.etree import ElementTree

from ..model.states import Outcome
from . import digest
from .failure import cause_line, failure_text
from .model import Case, Report
from .text import joined, many_lines, one_line, shorten

_LONGEST_FAILURE = 40_000  # characters


def to_junit(report: Report) -> str:
    """A test case for each row. A problem of the whole session is one more, so that the file is never green."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=one_line(report.title))
    for test in report.tests:
        _add_test(suite, test, report)
    if report.problems:
        session = ElementTree.SubElement(suite, "testcase", classname=one_line(report.title), name="session")
        error = ElementTree.SubElement(session, "error", message=one_line(report.problems[0]))
        error.text = "\n".join(many_lines("\n".join(report.problems)))
    suite.set("tests", str(len(suite)))
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    text = ElementTree.tostring(suites, encoding="unicode", xml_declaration=True)
    return text.replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff") + "\n"  # XML has no such characters


def _add_test(suite: ElementTree.Element, test: Case, report: Report) -> None:
    seconds = sum(cell.seconds for call in test.calls for cell in call.cells)
    names = {"classname": one_line(report.title), "name": one_line(test.id)}
    case = ElementTree.SubElement(suite, "testcase", names, time=f"{seconds:.3f}")
    properties = ElementTree.SubElement(case, "properties")
    for label, verdict in test.verdicts().items():
        ElementTree.SubElement(properties, "property", name=one_line(f"gpuequiv:{label}"), value=str(verdict))
    if test.outcome == Outcome.SKIPPED:
        ElementTree.SubElement(case, "skipped", message=one_line(test.message))
    elif test.outcome == Outcome.FAILED:
        calls = digest.failing_calls(test)
        cause = next(filter(None, map(cause_line, calls)), test.message.partition("\n")[0])
        texts = [failure_text(call, report.targets) for call in calls]
        failure = ElementTree.SubElement(case, "failure", message=one_line(cause))
        failure.text = shorten(joined("\n\n", "\n".join(many_lines(test.message)), *texts), _LONGEST_FAILURE)
