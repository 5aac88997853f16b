"""CTest and GoogleTest: how each lists its cases, runs one of them, and says how that one ended."""

import json
import mmap
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

RESULTS = "${case_results}"  # the placeholder for the file in which a harness reports
_LONGEST_MESSAGE = 300  # characters


@dataclass(frozen=True)
class CaseResult:
    """What a harness wrote of one case. It passed if both are empty."""

    skip: str = ""
    failure: str = ""


class Harness:
    """A program that holds many test cases."""

    name: str
    list_flags: tuple[str, ...]

    def cases(self, results: Path, log: str) -> list[str]:
        """The names that a run with `list_flags` gave. Raises ValueError if it gave no list."""
        raise NotImplementedError

    def case_flags(self, case: str) -> list[str]:
        """What follows the user's own arguments, to run one case and report it as JUnit XML."""
        raise NotImplementedError

    def name_of(self, element: ElementTree.Element) -> str:
        """The name of a `<testcase>`."""
        return element.get("name", "")

    def result(self, results: Path, case: str) -> CaseResult | None:
        """None if the harness reported nothing of that case, as when it crashed."""
        for element in _testcases(results):
            if self.name_of(element) != case:
                continue
            failure, skipped = element.find("failure"), element.find("skipped")
            if failure is not None:
                return CaseResult(failure=_message(failure) or "see its output")
            if skipped is not None or element.get("result") == "skipped":
                return CaseResult(skip=_message(skipped) or "it skipped itself")
            if element.get("status") in ("disabled", "notrun"):
                return CaseResult(skip="it is disabled")
            return CaseResult()
        return None


class CTest(Harness):
    """It needs CMake 3.21 or later, which can write JUnit XML."""

    name = "ctest"
    list_flags = ("--show-only=json-v1",)

    def cases(self, results: Path, log: str) -> list[str]:
        start = re.search(r"^\{", log, re.MULTILINE)
        if start is None:
            raise ValueError("ctest printed no list of tests")
        listing, _ = json.JSONDecoder().raw_decode(log, start.start())
        return [test["name"] for test in listing.get("tests", ())]

    def case_flags(self, case: str) -> list[str]:
        pattern = re.sub(r"[][^$.*+?|()\\]", r"\\\g<0>", case)
        return ["--tests-regex", f"^{pattern}$", "--output-on-failure", "--output-junit", RESULTS]


class GoogleTest(Harness):
    name = "gtest"
    list_flags = ("--gtest_list_tests", f"--gtest_output=xml:{RESULTS}")

    def cases(self, results: Path, log: str) -> list[str]:
        root = _parsed(results)
        if root is None:
            raise ValueError("the program wrote no list of tests, as GoogleTest 1.10 or later would")
        return [
            f"{suite.get('name')}.{case.get('name')}" for suite in root for case in suite.iter("testcase")
        ]

    def case_flags(self, case: str) -> list[str]:
        return [f"--gtest_filter={case}", f"--gtest_output=xml:{RESULTS}"]

    def name_of(self, element: ElementTree.Element) -> str:
        return f"{element.get('classname')}.{element.get('name')}"


HARNESSES: dict[str, Harness] = {harness.name: harness for harness in (CTest(), GoogleTest())}


def harness_of(argv: Sequence[str]) -> Harness | None:
    """CTest is known by its name, and a GoogleTest program by the flag or the library that its file names."""
    if os.path.basename(argv[0]) == "ctest":
        return HARNESSES["ctest"]
    with (
        suppress(OSError, ValueError),
        open(shutil.which(argv[0]) or argv[0], "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        if content.find(b"libgtest") >= 0 or content.find(b"GTEST_SHARD_INDEX") >= 0:
            return HARNESSES["gtest"]
    return None


def _parsed(results: Path) -> ElementTree.Element | None:
    try:
        # A case's output is quoted there, in whatever bytes it printed.
        return ElementTree.fromstring(results.read_text(encoding="utf-8", errors="replace"))
    except (OSError, ElementTree.ParseError):
        return None


def _testcases(results: Path) -> list[ElementTree.Element]:
    root = _parsed(results)
    return [] if root is None else list(root.iter("testcase"))


def _message(element: ElementTree.Element | None) -> str:
    if element is None:
        return ""
    return " ".join(element.get("message", "").split())[:_LONGEST_MESSAGE]
