"""The manual's examples run, its links lead somewhere, and it names every flag."""

import importlib.util
import re

import pytest

from pytest_gpuequiv import plugin
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return "\n".join(code for excused, code in BLOCK.findall(page.read_text()) if not excused)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples_run(project, page):
    source = examples(page)
    for framework in ("torch", "jax"):
        if f"import {framework}" in source and not importlib.util.find_spec(framework):
            pytest.skip(f"needs {framework}")
    (project.path / "test_page.py").write_text(f"{source}\n\ndef test_the_page_ran_to_its_end(): pass\n")
    flags = ["--gpuequiv-archs=cpu"] if re.search(r"def test_\w+\(gpuequiv", source) else []
    result = project.pytest(*flags, report=False)
    assert result.code == 0 and "skipped" not in result.out.splitlines()[-1], result


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_every_flag_and_page_is_listed():
    options, readme = (ROOT / "docs/options.md").read_text(), PAGES[0].read_text()
    assert [flag for flag in plugin._OPTIONS if f"--gpuequiv-{flag.replace('_', '-')}" not in options] == []
    assert [name(page) for page in PAGES[1:] if f"({name(page)})" not in readme] == []
