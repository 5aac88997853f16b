"""Seeds one random fault into the source of one Triton kernel, hand-written or Inductor's."""

import ast
import random
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import triton

_SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult}


def mutated(source: str, seed: int) -> str:
    """A function's source with one fault. It may not compile, or may change nothing that runs."""
    rng, tree = random.Random(seed), ast.parse(source)
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    stores = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "tl.store"]
    operations = [
        node for node in nodes if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in _SWAPS
    ]
    kind = rng.choice(["operator", "operator", "gain", "one block", "skipped block"])
    if kind == "operator" and operations:
        operation = rng.choice(operations)
        operation.op = _SWAPS[type(operation.op)]()
        return ast.unparse(tree)
    store = rng.choice(stores)
    text, value = ast.unparse(store), ast.unparse(store.args[1])
    is_last = "(tl.program_id(0) == tl.num_programs(0) - 1)"
    if kind == "skipped block":
        line = re.compile(rf"^( *){re.escape(text)}$", re.MULTILINE)
        return line.sub(lambda at: f"{at[1]}if not {is_last}:\n{at[1]}    {text}", ast.unparse(tree), count=1)
    factor = rng.choice([0.9, 1.05, 1.25]) if kind == "gain" else f"tl.where({is_last}, 0.5, 1.0)"
    store.args[1] = ast.parse(f"(({value}) * {factor}).to(({value}).dtype)", mode="eval").body
    return ast.unparse(tree)


@contextmanager
def seeded(kernel: str, seed: int) -> Iterator[set[str]]:
    """Inside it, the kernel of that name has a fault. Gives the names of the kernels that are launched."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    launched: set[str] = set()
    sources: dict[int, tuple[Any, str]] = {}  # by id, since a kernel's hash follows its source
    mutants: dict[Any, Any] = {}
    run, run_compiled = triton.JITFunction.run, CachingAutotuner.run

    def rewrite(function: Any, source: str) -> None:
        function._unsafe_update_src(source)
        function.device_caches.clear()

    def run_written(function: Any, *args: Any, **kwargs: Any) -> Any:
        launched.add(function.__name__)
        if function.__name__ == kernel and id(function) not in sources:
            sources[id(function)] = function, function.src
            rewrite(function, mutated(function.src, seed))
        return run(function, *args, **kwargs)

    def run_inductors(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        name = tuner.inductor_meta["kernel_name"]
        launched.add(name)
        if name == kernel and tuner not in mutants:
            head, body = Path(tuner.filename).read_text().split("@triton.jit\ndef triton_")
            text = f"{head}@triton.jit\n{mutated(f'def triton_{body}', seed)}\n"
            module = sys.modules["torch._inductor.codecache"].PyCodeCache.load(text)
            mutants[tuner] = getattr(module, f"triton_{body.partition('(')[0]}")
        return run_compiled(mutants.get(tuner, tuner), *args, **kwargs)

    try:
        with (
            mock.patch.object(triton.JITFunction, "run", run_written),
            mock.patch.object(CachingAutotuner, "run", run_inductors),
        ):
            yield launched
    finally:
        for function, source in sources.values():
            rewrite(function, source)
