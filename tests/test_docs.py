"""The manual's examples run, its links lead somewhere, it names every flag, and its API page is current."""

import functools
import importlib
import importlib.util
import inspect
import re
import runpy
import shlex

import pytest

import pytest_gpuequiv
from pytest_gpuequiv import plugin
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"(<!-- not run -->\s*)?^```(python|sh|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)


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


def comparable(output):
    """Without the spacing, which follows the terminal's width, or the last digits, which may follow the CPU."""
    return re.sub(r"(\.\d{4})\d+", r"\1", " ".join(output.split()))


def test_the_guide_shows_what_its_commands_print(project):
    """Python goes at the end of the test file, where it replaces any earlier definition of the same name."""
    source, results, shown = "", [], 0
    _, walk = (ROOT / "docs/index.md").read_text().split("## Tests of your own")
    for excused, language, text in STEP.findall(walk):
        if excused:
            continue
        if language == "python":
            source += f"{text}\n\n"
            project.write("test_kernel.py", source)
        elif language == "sh":
            commands = {"pytest": project.pytest, "gpuequiv": project.gpuequiv}
            results = [commands[program](*args) for program, *args in map(shlex.split, text.splitlines())]
        else:
            assert comparable(text) in comparable(results[-1].out), results[-1]
            assert {result.code for result in results} == {int("EquivalenceError" in text)}, results
            shown += 1
    assert shown == 3


@pytest.fixture(scope="module")
def make_api():
    return runpy.run_path(str(ROOT / "docs/make_api.py"))


def test_the_api_page_is_current(make_api):
    assert make_api["PAGE"].read_text(encoding="utf-8") == make_api["page"](), "run `make docs`"


@pytest.mark.parametrize("module", ["pytest_gpuequiv", "pytest_gpuequiv.strategies"])
def test_the_api_page_has_every_public_name_member_and_parameter(make_api, module):
    """The page is made without importing anything, so it is held against what importing gives."""
    pytest.importorskip("hypothesis")
    module = importlib.import_module(module)
    page = make_api["page"]()
    entries = dict(re.findall(r"^### `(.*?)`\n(.*?)(?=^#{2,3} |\Z)", page, re.MULTILINE | re.DOTALL))
    for public in module.__all__:
        value = getattr(module, public)
        if not inspect.isclass(value):
            listed = re.findall(r"[(, *]([a-z]\w*)(?=[=,)])", entries[public].partition(" ->")[0])
            assert listed == list(inspect.signature(value).parameters)
            continue
        ours = [kind for kind in value.__mro__ if kind.__module__.startswith("pytest_gpuequiv")]
        members = {member for kind in ours for member in (*vars(kind), *inspect.get_annotations(kind))}
        listed = re.findall(rf"^(?:- `|#### `{public}\.)(\w+)`", entries[public], re.MULTILINE)
        absent = {f"{public}.{name}" for name in members if name[0] != "_" and name not in listed}
        assert absent <= make_api["INTERNAL"]


def test_a_topic_page_names_every_option_that_the_api_page_leaves_to_it(make_api):
    for public, link in make_api["TOPICS"].items():
        function = functools.reduce(getattr, public.split("."), pytest_gpuequiv)
        text = (ROOT / "docs" / link.partition("#")[0]).read_text()
        parameters = inspect.signature(function).parameters.values()
        options = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        if not inspect.isclass(function):
            assert [option for option in options if not re.search(rf"`{option}[`=]", text)] == [], public


def test_a_google_style_docstring_becomes_markdown(make_api, tmp_path):
    (tmp_path / "sample.py").write_text('''
_LIMIT = 3

def pick(a, /, b: "int" = _LIMIT, *, c=None, **more) -> str:
    """Pick one.

    Args:
        a: the first,
            which goes on: here.
        **more: the rest.

    Returns:
        Text.

    Example:
        >>> pick(1)
    """
''')
    entry = make_api["function_entry"](*make_api["Source"].at(tmp_path / "sample").definition("pick"))
    assert entry.split("\n\n") == [
        "### `pick`",
        "```py\npick(a, /, b=3, *, c=None, **more) -> str\n```",
        "Pick one.",
        "- `a`: the first, which goes on: here.\n- `**more`: the rest.",
    ]
