"""Writes docs/api.md from the docstrings of the public API. Run it with `make docs`.

The source is parsed and never imported, so the page does not depend on the version of Python or of any library.
Docstrings are in Google style.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/api.md"
MODULES = ("pytest_gpuequiv", "pytest_gpuequiv.strategies")
WIDTH = 88  # longer lists of parameters are wrapped
INTRODUCTION = """\
<!-- Written by docs/make_api.py: edit the docstrings, then run `make docs`. -->
<!-- fmt:off -->
# API reference

This page lists every public name. Python's `help()` gives each one's types, errors and an example. Flags and the config
file are in [options](options.md)."""

# The page that explains a name's arguments, which are then not repeated here. A class's page covers its methods.
TOPICS = {
    "Build": "commands.md",
    "GpuEquiv": "running.md",
    "GpuEquiv.run_command": "commands.md",
    "Runs": "running.md",
    "Runs.assert_equivalent": "running.md",
    "assert_aggregate_close": "tolerances.md",
    "assert_covers": "inspect.md",
    "assert_exact": "checks.md#assert_exact",
    "assert_files_close": "files.md",
    "assert_set_equal": "checks.md#assert_set_equal",
    "assert_tables_close": "tables.md",
    "assert_topk_equal": "checks.md#assert_topk_equal",
    "assert_topk_valid": "checks.md#assert_topk_valid",
    "read_table": "tables.md#reading-a-table",
    "rounding_reruns": "noise.md",
}
INTERNAL = {"Target.extra_modes"}

# A title, and what is indented under it.
_SECTION = re.compile(r"^([A-Z][a-z]+):\n((?:(?: .*)?\n)+)", re.MULTILINE)
_ITEM = re.compile(r"^(\S[^:\n]*): (.*)", re.MULTILINE)

Definition = ast.FunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Source:
    """One parsed module."""

    path: Path
    tree: ast.Module

    @classmethod
    def at(cls, stem: Path) -> "Source":
        path = stem / "__init__.py"
        if not path.exists():
            path = stem.with_suffix(".py")
        return cls(path, ast.parse(path.read_text(encoding="utf-8")))

    def imports(self) -> Iterator[tuple[ast.ImportFrom, ast.alias]]:
        for node in ast.walk(self.tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                yield from ((node, alias) for alias in node.names)

    def constant(self, name: str) -> ast.expr | None:
        """The value of a top-level name, if it is written as a literal."""
        for node in self.tree.body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                if isinstance(node.value, ast.Constant | ast.Tuple | ast.List):
                    return node.value
                return None
        for node, alias in self.imports():
            if alias.name == name and name.isupper():
                return self.imported(node).constant(name)
        return None

    def imported(self, node: ast.ImportFrom) -> "Source":
        package = self.path.parents[node.level - 1]
        return Source.at(package.joinpath(*(node.module or "").split(".")))

    def exports(self) -> list[str]:
        """The names in `__all__`, or where that is computed, those imported as `name as name`."""
        listed = self.constant("__all__")
        if listed:
            return sorted(ast.literal_eval(listed))
        return sorted(alias.name for _, alias in self.imports() if alias.asname == alias.name)

    def definition(self, name: str) -> tuple["Source", Definition]:
        """Follows imports to the `def` or `class` of a name. Of overloads, it is the last."""
        for node in reversed(self.tree.body):
            if isinstance(node, Definition) and node.name == name:
                return self, node
        for node, alias in self.imports():
            if (alias.asname or alias.name) == name:
                return self.imported(node).definition(alias.name)
        raise LookupError(f"{self.path}: {name} is public, so it must be defined with `def` or `class`")


def parameters(source: Source, function: ast.FunctionDef) -> list[str]:
    """The parameters without types, `self` or `cls`, and with named constants replaced by their values."""

    def parameter(argument: ast.arg, default: ast.expr | None) -> str:
        if default is None:
            return argument.arg
        return f"{argument.arg}={ast.unparse(source.constant(ast.unparse(default)) or default)}"

    args = function.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    found = list(map(parameter, positional, defaults))
    if args.posonlyargs:
        found.insert(len(args.posonlyargs), "/")
    if args.vararg:
        found.append(f"*{parameter(args.vararg, None)}")
    elif args.kwonlyargs:
        found.append("*")
    found += map(parameter, args.kwonlyargs, args.kw_defaults)
    if args.kwarg:
        found.append(f"**{parameter(args.kwarg, None)}")
    return [text for text in found if text not in ("self", "cls")]


def signature(source: Source, name: str, function: ast.FunctionDef) -> str:
    text = f"{name}({', '.join(parameters(source, function))})"
    text = textwrap.fill(text, WIDTH, subsequent_indent="    ")
    if function.returns:
        text += " -> " + ast.unparse(function.returns).replace("'", "")
    return text


def prose(node: Definition) -> str:
    """The docstring without its sections."""
    return _SECTION.sub("", f"{ast.get_docstring(node) or ''}\n").strip()


def described(node: Definition) -> dict[str, str]:
    """What the docstring says of each argument or attribute."""
    sections = dict(_SECTION.findall(f"{ast.get_docstring(node) or ''}\n"))
    body = textwrap.dedent(sections.get("Args") or sections.get("Attributes", ""))
    return dict(_ITEM.findall(re.sub(r"\n +", " ", body)))


def bullets(items: dict[str, str]) -> str:
    return "\n".join(f"- `{name}`: {text[0].lower()}{text[1:]}" for name, text in items.items())


def entry(heading: str, code: str, *paragraphs: str) -> str:
    return "\n\n".join(filter(None, [heading, f"```py\n{code}\n```", *paragraphs]))


def summary(name: str, node: Definition) -> str:
    """The docstring's first paragraph, and a link to the page that says the rest."""
    first = prose(node).partition("\n\n")[0]
    if name not in TOPICS:
        return first
    return f"{first} See [{TOPICS[name].partition('.')[0]}]({TOPICS[name]})."


def function_entry(source: Source, node: ast.FunctionDef) -> str:
    heading, code = f"### `{node.name}`", signature(source, node.name, node)
    if node.name in TOPICS:
        return entry(heading, code, summary(node.name, node))
    return entry(heading, code, prose(node), bullets(described(node)))


def class_entries(source: Source, node: ast.ClassDef) -> Iterator[str]:
    """The class with a list of its attributes and properties, and then each of its methods."""
    attributes, methods = described(node), {}
    for item in node.body:
        if isinstance(item, ast.AnnAssign) and isinstance(item.value, ast.Constant) and item.value.value:
            attributes[ast.unparse(item.target)] += f" The default is `{ast.unparse(item.value)}`."
        if not isinstance(item, ast.FunctionDef) or item.name.startswith("_"):
            continue
        if any(ast.unparse(decorator).endswith("property") for decorator in item.decorator_list):
            attributes[item.name] = prose(item)
        else:
            methods[f"{node.name}.{item.name}"] = item
    attributes = {name: text for name, text in attributes.items() if f"{node.name}.{name}" not in INTERNAL}

    code = f"class {node.name}"
    if node.bases:
        code += f"({', '.join(map(ast.unparse, node.bases))})"
    text = summary(node.name, node) if node.name in TOPICS else prose(node)
    yield entry(f"### `{node.name}`", code, text, bullets(attributes))
    for name, method in methods.items():
        yield entry(f"#### `{name}`", signature(source, method.name, method), summary(name, method))


def page() -> str:
    blocks = [INTRODUCTION]
    for module in MODULES:
        package = Source.at(ROOT.joinpath(*module.split(".")))
        blocks.append(f"## `{module}`")
        for name in package.exports():
            source, node = package.definition(name)
            if isinstance(node, ast.ClassDef):
                blocks += class_entries(source, node)
            else:
                blocks.append(function_entry(source, node))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
